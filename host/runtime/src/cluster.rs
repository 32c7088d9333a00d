//! Acts on what the hosts that share a database tell each other.

use stepbox_core::protocol::{Drain, Input};
use stepbox_store::Notice;

use crate::runs::context::RunContext;

/// The tenant that `notice` is about, unless it is about all.
pub(crate) fn addressee(notice: &Notice) -> Option<&str> {
    match notice {
        Notice::Settled { tenant, .. }
        | Notice::Wanted { tenant, .. }
        | Notice::Flow { tenant, .. }
        | Notice::Removed { tenant } => Some(tenant),
        Notice::Due | Notice::Missed => None,
    }
}

pub(crate) fn act_on(notice: &Notice, runs: &RunContext) {
    let now = runs.env.clock().now();
    match notice {
        Notice::Settled { runs: settled, .. } => {
            for id in settled {
                runs.events.settled(*id);
            }
        }
        Notice::Wanted { run, urgent, .. } => {
            let drain = if *urgent { Drain::HandOverNow } else { Drain::HandOver };
            runs.live.send_if_live(*run, Input::Drain(drain));
        }
        Notice::Flow { name, .. } => runs.catalog.flows.forget(name),
        Notice::Removed { .. } => runs.catalog.components.forget_signatures(),
        Notice::Due => runs.alarm.ring_no_later_than(now),
        Notice::Missed => {
            runs.events.wake_all_watchers();
            runs.catalog.flows.forget_all();
            runs.catalog.components.forget_signatures();
            runs.alarm.ring_no_later_than(now);
        }
    }
}

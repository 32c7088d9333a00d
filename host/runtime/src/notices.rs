//! Acts on what the hosts that share a database tell each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use stepbox_store::Notice;

use crate::driver::Message;
use crate::tenant::Space;

pub(crate) fn hear(notice: &Notice, tenants: &BTreeMap<String, Arc<Space>>) {
    let concerned: Vec<_> = match notice {
        Notice::Settled { tenant, .. }
        | Notice::Wanted { tenant, .. }
        | Notice::Flow { tenant, .. }
        | Notice::Removed { tenant } => tenants.get(tenant).into_iter().collect(),
        Notice::Due | Notice::Missed => tenants.values().collect(),
    };
    for space in concerned {
        match notice {
            Notice::Settled { runs, .. } => {
                let watched = space.watched.lock();
                runs.iter().filter_map(|run| watched.get(run)).for_each(|watch| watch.send_replace(()));
            }
            Notice::Wanted { run, .. } => {
                space.held.lock().get(run).into_iter().for_each(|driver| _ = driver.send(Message::Wanted))
            }
            Notice::Flow { name, .. } => space.flow_changed(Some(name)),
            Notice::Removed { .. } => space.forget_signatures(),
            Notice::Due => space.alarm.no_later_than(Timestamp::now()),
            Notice::Missed => {
                space.watched.lock().values().for_each(|watch| watch.send_replace(()));
                space.flow_changed(None);
                space.forget_signatures();
                space.alarm.no_later_than(Timestamp::now());
            }
        }
    }
}

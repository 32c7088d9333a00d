//! Acts on what the hosts that share a database tell each other.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::protocol::{Drain, Input};
use stepbox_core::units::after;
use stepbox_store::{Notice, Outstanding, Registry};

use crate::env::HostEnv;
use crate::runs::context::RunContext;
use crate::runs::driver::activate;

/// How often a host asks the store for the work that no notice has told it of.
pub(crate) const LOOK_EVERY: Duration = Duration::from_secs(2);

pub(crate) async fn outstanding(env: &HostEnv) -> Outstanding {
    env.store.outstanding(after(env.clock.now(), LOOK_EVERY)).await.unwrap_or_else(|error| {
        // It is the writer that reports a store that is away.
        tracing::debug!(%error, "cannot look for runs that are due");
        Outstanding::default()
    })
}

/// Has each tenant's scheduler look at what is due. A run that is under way usually has its driver already, but a
/// failover can lose the commit with which one left.
pub(crate) fn take_up(outstanding: Outstanding, runs_of: impl Fn(&str) -> Option<Arc<RunContext>>) {
    for (tenant, wake) in outstanding.wakes {
        if let Some(runs) = runs_of(&tenant) {
            runs.alarm.ring_no_later_than(wake);
        }
    }
    for runs in outstanding.with_events.iter().filter_map(|tenant| runs_of(tenant)) {
        runs.env.backlog.look_at_events();
    }
    for runs in outstanding.with_queues.iter().filter_map(|tenant| runs_of(tenant)) {
        runs.env.backlog.queues.look_everywhere();
    }
    for (tenant, id) in outstanding.under_way {
        if let Some(runs) = runs_of(&tenant) {
            activate(&runs, id);
        }
    }
}

/// The tenant that `notice` is about, unless it is about all.
pub(crate) fn addressee(notice: &Notice) -> Option<&str> {
    match notice {
        Notice::Settled { tenant, .. }
        | Notice::Wanted { tenant, .. }
        | Notice::Flow { tenant, .. }
        | Notice::Plugin { tenant, .. }
        | Notice::Registered { tenant, .. }
        | Notice::Removed { tenant } => Some(tenant),
        Notice::Due | Notice::Missed => None,
    }
}

pub(crate) fn act_on(notice: &Notice, runs: &RunContext) {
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
        Notice::Plugin { path, .. } => runs.catalog.plugins.forget(path),
        Notice::Registered { kind, name, .. } => follow_registry(runs, *kind, name),
        Notice::Removed { .. } => runs.catalog.components.forget_signatures(),
        // The host looks for all its tenants at once.
        Notice::Due => {}
        Notice::Missed => {
            runs.events.wake_all_watchers();
            runs.catalog.flows.forget_all();
            runs.catalog.plugins.forget_all();
            runs.env.backlog.look_everywhere();
            follow_registry(runs, Registry::Tokens, "");
            follow_registry(runs, Registry::Secrets, "");
            runs.catalog.components.forget_signatures();
        }
    }
}

fn follow_registry(runs: &RunContext, kind: Registry, name: &str) {
    let env = &runs.env;
    match kind {
        Registry::Pauses => runs.catalog.flows.forget_pause(name),
        Registry::Schedules => env.backlog.schedules.add(name.into()),
        Registry::Tokens => env.tokens_changed.send_replace(()),
        Registry::Secrets => {
            let access = env.access();
            env.spawn_until_stopped(async move { access.learn_secrets(None).await });
        }
        // The host sees to that.
        Registry::Policy => {}
    }
}

//! Keeps the schedules and consumers of each unpaused flow's newest version at work, as far as the policy grants them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use stepbox_core::flow::Trigger;
use stepbox_core::policy::Policy;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{cron, jetstream};
use crate::backlog::Scope;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::runs::context::RunContext;

const AFTER_ERROR: Duration = Duration::from_secs(1);

/// The version of a flow whose triggers are at work, until this is dropped.
struct Armed {
    version: u32,
    _stop_on_drop: DropGuard,
}

pub(crate) async fn supervise(runs: Arc<RunContext>) {
    let env = &runs.env;
    let mut armed = HashMap::new();
    let mut policy = env.policy();
    let mut must_look_at_all = true;
    loop {
        if !Arc::ptr_eq(&policy, &env.policy()) {
            armed.clear();
            must_look_at_all = true;
            policy = env.policy();
        }
        let mut changes = runs.catalog.flows.changes.take();
        if std::mem::take(&mut must_look_at_all) {
            changes = Scope::Everywhere;
        }
        let grants_any = policy.triggers.cron || !policy.triggers.jetstream.is_empty();
        if grants_any && let Err(error) = arm_changed(&runs, &policy, changes, &mut armed).await {
            tracing::error!(tenant = &*env.name, %error, "cannot set up triggers");
            env.clock().sleep(AFTER_ERROR).await;
            must_look_at_all = true;
            continue;
        }
        tokio::select! {
            () = env.policy_changed.notified() => {}
            () = runs.catalog.flows.changes.added() => {}
        }
    }
}

async fn arm_changed(
    runs: &Arc<RunContext>,
    policy: &Policy,
    changes: Scope<String>,
    armed: &mut HashMap<String, Armed>,
) -> Result<()> {
    let flows = &runs.catalog.flows;
    let names: BTreeSet<String> = match changes {
        Scope::Only(names) => names,
        Scope::Everywhere => {
            flows.all().await?.into_iter().map(|flow| flow.name).chain(armed.keys().cloned()).collect()
        }
    };
    for name in names {
        let newest = if flows.is_paused(&name).await? { None } else { flows.newest_version(&name).await? };
        if armed.get(&name).map(|armed| armed.version) == newest {
            continue;
        }
        armed.remove(&name);
        let Some(version) = newest else { continue };
        let stop = runs.env.stop.child_token();
        if flows.has_triggers(&name, version).await? {
            match flows.get(&name, Some(version)).await {
                Ok(flow) => arm(runs, policy, &flow, &stop),
                Err(error @ Error::Unavailable(_)) => return Err(error),
                Err(error) => {
                    let tenant = &*runs.env.name;
                    tracing::error!(tenant, flow = name, %error, "a flow cannot be loaded, so its triggers are off");
                }
            }
        }
        armed.insert(name, Armed { version, _stop_on_drop: stop.drop_guard() });
    }
    Ok(())
}

fn arm(runs: &Arc<RunContext>, policy: &Policy, flow: &Arc<LoadedFlow>, stop: &CancellationToken) {
    let name = &flow.flow.name;
    for trigger in &flow.flow.triggers {
        if let Some(lacks) = trigger.denied(name, policy) {
            tracing::warn!(tenant = &*runs.env.name, flow = name, "a trigger is off until the policy has {lacks}");
            continue;
        }
        let work = run_trigger(runs.clone(), flow.clone(), trigger.clone());
        runs.env.tasks.spawn(stop.clone().run_until_cancelled_owned(work));
    }
}

async fn run_trigger(runs: Arc<RunContext>, flow: Arc<LoadedFlow>, trigger: Trigger) {
    match trigger {
        Trigger::Cron(cron) => cron::run(&runs, &flow, &cron).await,
        Trigger::JetStream(trigger) => jetstream::run(&runs, &flow, &trigger).await,
        // These wait for their requests and events.
        Trigger::Hook(_) | Trigger::Event(_) => {}
    }
}

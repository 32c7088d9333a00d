//! Starts runs from schedules, webhooks and JetStream. Each run has an idempotency key that names its cause, so any
//! number of hosts can do this side by side.

mod cron;
mod hook;
mod jetstream;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use stepbox_core::check;
use stepbox_core::flow::Trigger;
use stepbox_core::policy::Policy;
use tokio_util::sync::DropGuard;

pub use self::hook::Hook;

use crate::tenant::Space;
use crate::{Error, Result};

const AFTER_ERROR: Duration = Duration::from_secs(1);

/// By flow: the version whose triggers are at work, until this is dropped.
type Armed = HashMap<String, (u32, DropGuard)>;

/// Keeps the schedules and consumers of each flow's newest version at work, as far as the policy grants them.
pub(crate) async fn supervise(space: Arc<Space>) {
    let (mut armed, mut policy) = (Armed::new(), space.policy());
    loop {
        if !Arc::ptr_eq(&policy, &space.policy()) {
            (armed, policy) = (Armed::new(), space.policy());
        }
        if (policy.triggers.cron || !policy.triggers.jetstream.is_empty())
            && let Err(error) = arm(&space, &policy, &mut armed).await
        {
            tracing::error!(tenant = &*space.name, %error, "cannot set up triggers");
            tokio::time::sleep(AFTER_ERROR).await;
        } else {
            space.triggers_changed.notified().await;
        }
    }
}

async fn arm(space: &Arc<Space>, policy: &Policy, armed: &mut Armed) -> Result<()> {
    let store = &space.host.store;
    let newest: BTreeMap<_, _> = store
        .flows(&space.name, None)
        .await
        .map_err(Error::store)?
        .into_iter()
        .rev()
        .map(|row| (row.name, row.version))
        .collect();
    armed.retain(|name, (version, _)| newest.get(name) == Some(version));
    for (name, version) in newest {
        if armed.contains_key(&name) {
            continue;
        }
        // Loading a flow reads all its components, so only one that has triggers is loaded.
        let source = store.flow(&space.name, &name, Some(version)).await.map_err(Error::store)?;
        let stop = space.stop.child_token();
        if space.checking(move || source.is_some_and(|(_, text)| check::outline(&text).has_triggers)).await? {
            match space.deployed(&name, Some(version)).await {
                Ok(deployed) => {
                    for trigger in deployed.flow.triggers.iter().cloned() {
                        if let Some(lacks) = trigger.denied(&name, policy) {
                            tracing::warn!(
                                tenant = &*space.name,
                                flow = name,
                                "a trigger is off until the policy has {lacks}"
                            );
                            continue;
                        }
                        let (space, deployed, tasks) = (space.clone(), deployed.clone(), &space.tasks);
                        tasks.spawn(stop.clone().run_until_cancelled_owned(async move {
                            match trigger {
                                Trigger::Cron(cron) => cron::run(&space, &deployed, &cron).await,
                                Trigger::JetStream(trigger) => jetstream::run(&space, &deployed, &trigger).await,
                                Trigger::Hook(_) => {}
                            }
                        }));
                    }
                }
                Err(error @ Error::Unavailable(_)) => return Err(error),
                Err(error) => {
                    tracing::error!(tenant = &*space.name, flow = name, %error, "a flow cannot be loaded, so its triggers are off")
                }
            }
        }
        armed.insert(name, (version, stop.drop_guard()));
    }
    Ok(())
}

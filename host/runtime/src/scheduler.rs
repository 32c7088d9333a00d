//! Takes up a tenant's stored runs when their time comes, and removes old ones.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::units::{after, until};
use stepbox_store::RunId;

use crate::error::{Error, Result};
use crate::runs::context::RunContext;
use crate::runs::driver::activate;

const BATCH: usize = 512;
/// Before looking again at runs that are due but still being taken up, or that there is no room for.
const BUSY: Duration = Duration::from_millis(5);
/// The wall clock can jump, and timers do not follow it.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// Other hosts set timers too, and change what the tenant has used.
const LONGEST_SHARED_SLEEP: Duration = Duration::from_secs(2);
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// To be called before the tenant can start anything, so that no run which the last host left has a driver yet.
pub(crate) async fn start(runs: &Arc<RunContext>) -> Result<()> {
    let env = &runs.env;
    let abandoned = env.store().abandoned(&env.name).await.map_err(Error::store)?;
    env.spawn_until_stopped(wake_runs(runs.clone(), abandoned));
    env.spawn_until_stopped(sweep_runs(runs.clone()));
    Ok(())
}

/// `abandoned` are the runs that the last host left under way.
async fn wake_runs(runs: Arc<RunContext>, mut abandoned: Vec<RunId>) {
    let env = &runs.env;
    let clock = env.clock();
    let mut last_compared = clock.instant();
    loop {
        if env.store().is_shared() && clock.instant() - last_compared >= LONGEST_SHARED_SLEEP {
            compare_with_store(&runs).await;
            last_compared = clock.instant();
        }
        runs.alarm.unset();
        let without_room = abandoned.len().saturating_sub(runs.live.room());
        for id in abandoned.drain(without_room..) {
            activate(&runs, id);
        }
        let sleep = match activate_due(&runs).await {
            _ if !abandoned.is_empty() => BUSY,
            Ok(sleep) => sleep,
            Err(error) => {
                tracing::error!(tenant = &*env.name, %error, "cannot look for runs that are due");
                AFTER_ERROR
            }
        };
        runs.alarm.set_for(after(clock.now(), sleep));
        tokio::select! {
            () = clock.sleep(sleep) => {}
            () = runs.alarm.rung() => {}
        }
        // Timers that are set in a burst are looked at together.
        clock.sleep(sleep.min(BUSY)).await;
    }
}

/// Takes up the runs that a shared store says are this host's, but that have no driver. A failover can lose the
/// commit with which one left.
async fn compare_with_store(runs: &Arc<RunContext>) {
    let env = &runs.env;
    // The look for due runs that follows reports a store that is away.
    for id in env.store().abandoned(&env.name).await.unwrap_or_default() {
        activate(runs, id);
    }
    runs.quotas.refresh().await;
}

/// Returns how long nothing more will be due.
async fn activate_due(runs: &Arc<RunContext>) -> stepbox_store::Result<Duration> {
    let env = &runs.env;
    let now = env.clock().now();
    let longest = if env.store().is_shared() { LONGEST_SHARED_SLEEP } else { LONGEST_SLEEP };
    match env.store().next_wake(&env.name).await? {
        None => Ok(longest),
        Some(wake) if wake > now => Ok(until(now, wake).min(longest)),
        Some(_) => {
            let limit = BATCH.min(runs.live.room()) as u32;
            for id in env.store().claim_due(&env.name, now, limit).await? {
                activate(runs, id);
            }
            Ok(BUSY)
        }
    }
}

async fn sweep_runs(runs: Arc<RunContext>) {
    let env = &runs.env;
    loop {
        let keep = env.policy().limits.keep;
        let now = env.clock().now();
        let cutoff = now.checked_sub(keep).unwrap_or(Timestamp::MIN);
        let may_be_more = env.store().sweep(&env.name, cutoff, now).await.unwrap_or_else(|error| {
            tracing::error!(tenant = &*env.name, %error, "cannot remove old runs");
            false
        });
        if may_be_more {
            runs.quotas.refresh().await;
        } else {
            env.clock().sleep((keep / 2).clamp(Duration::from_millis(100), Duration::from_secs(60))).await;
        }
    }
}

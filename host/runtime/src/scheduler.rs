//! Takes up a tenant's stored runs when their time comes, as far as it has room for them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::units::{after, until};
use stepbox_store::RunId;

use crate::account::memory::Lane;
use crate::clock::LONGEST_SLEEP;
use crate::error::{Error, Result};
use crate::runs::context::RunContext;
use crate::runs::driver::activate;

const BATCH: usize = 512;
/// Before looking again at runs that are due but still being taken up, or that there is no room for.
const BUSY: Duration = Duration::from_millis(5);
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// To be called before the tenant can start anything, so that no run which the last host left has a driver yet.
pub(crate) async fn start(runs: &Arc<RunContext>) -> Result<()> {
    let env = &runs.env;
    let abandoned = env.store().abandoned(&env.name).await.map_err(Error::store)?;
    env.spawn_until_stopped(wake_runs(runs.clone(), abandoned));
    Ok(())
}

/// `abandoned` are the runs that the last host left under way.
async fn wake_runs(runs: Arc<RunContext>, mut abandoned: Vec<RunId>) {
    let env = &runs.env;
    let clock = env.clock();
    loop {
        runs.alarm.unset();
        let without_room = abandoned.len().saturating_sub(room(&runs));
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
        // On a shared store the host looks at all its tenants' timers together, and rings shortly before each.
        if env.store().is_shared() && sleep == LONGEST_SLEEP {
            runs.alarm.set_for(Timestamp::MAX);
            runs.alarm.rung().await;
        } else {
            runs.alarm.set_for(after(clock.now(), sleep));
            tokio::select! {
                () = clock.sleep(sleep) => {}
                () = runs.alarm.rung() => {}
            }
        }
        // Timers that are set in a burst are looked at together.
        clock.sleep(sleep.min(BUSY)).await;
    }
}

/// How many more runs may be taken up now.
fn room(runs: &RunContext) -> usize {
    if runs.env.account.memory.admits(Lane::Runs) { BATCH.min(runs.live.room()) } else { 0 }
}

/// Returns how long nothing more will be due.
async fn activate_due(runs: &Arc<RunContext>) -> stepbox_store::Result<Duration> {
    let env = &runs.env;
    let room = room(runs);
    if room == 0 {
        return Ok(BUSY);
    }
    let now = env.clock().now();
    match env.store().next_wake(&env.name).await? {
        None => Ok(LONGEST_SLEEP),
        Some(wake) if wake > now => Ok(until(now, wake).min(LONGEST_SLEEP)),
        Some(_) => {
            for id in env.store().claim_due(&env.name, now, room as u32).await? {
                activate(runs, id);
            }
            Ok(BUSY)
        }
    }
}

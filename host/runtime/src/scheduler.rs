//! Takes up a tenant's stored runs when their time comes, and removes old ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use stepbox_core::units::until;
use stepbox_store::RunId;
use tokio::sync::Notify;

use crate::tenant::Space;

const BATCH: u32 = 512;
/// Before looking again at runs that are due but still being taken up, or that there is no room for.
const BUSY: Duration = Duration::from_millis(5);
/// The wall clock can jump, and Tokio's timers do not follow it.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// Other hosts set timers too, and change what the tenant has used.
const LONGEST_SHARED_SLEEP: Duration = Duration::from_secs(2);
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// Wakes the scheduler when a run is due before it meant to look again.
#[derive(Default)]
pub(crate) struct Alarm {
    /// `None` while it is looking.
    set_for: Mutex<Option<Timestamp>>,
    bell: Notify,
}

impl Alarm {
    pub(crate) fn no_later_than(&self, time: Timestamp) {
        if self.set_for.lock().is_none_or(|set_for| time < set_for) {
            self.bell.notify_one();
        }
    }
}

/// `abandoned` are the runs that the last host left under way.
pub(crate) async fn wake_runs(space: Arc<Space>, mut abandoned: Vec<RunId>) {
    let mut compared = Instant::now();
    loop {
        if space.host.store.is_shared() && compared.elapsed() >= LONGEST_SHARED_SLEEP {
            // A run whose commit a failover lost is still this host's, but has no driver. Those that have one keep it.
            space.host.store.abandoned(&space.name).await.into_iter().flatten().for_each(|id| space.take_up(id));
            space.refresh_usage().await;
            compared = Instant::now();
        }
        *space.alarm.set_for.lock() = None;
        let from = abandoned.len().saturating_sub(space.room());
        abandoned.drain(from..).for_each(|id| space.take_up(id));
        let sleep = match take_up_due(&space).await {
            _ if !abandoned.is_empty() => BUSY,
            Ok(sleep) => sleep,
            Err(error) => {
                tracing::error!(tenant = &*space.name, %error, "cannot look for runs that are due");
                AFTER_ERROR
            }
        };
        *space.alarm.set_for.lock() = Some(stepbox_core::units::after(Timestamp::now(), sleep));
        let _ = tokio::time::timeout(sleep, space.alarm.bell.notified()).await;
        // Timers that are set in a burst are looked at together.
        tokio::time::sleep(sleep.min(BUSY)).await;
    }
}

/// Returns how long nothing more will be due.
async fn take_up_due(space: &Arc<Space>) -> stepbox_store::Result<Duration> {
    let (store, now) = (&space.host.store, Timestamp::now());
    let longest = if store.is_shared() { LONGEST_SHARED_SLEEP } else { LONGEST_SLEEP };

    match store.next_wake(&space.name).await? {
        Some(wake) if wake <= now => {
            store
                .claim_due(&space.name, now, BATCH.min(space.room() as u32))
                .await?
                .into_iter()
                .for_each(|id| space.take_up(id));
            Ok(BUSY)
        }
        wake => Ok(wake.map_or(longest, |wake| until(now, wake).min(longest))),
    }
}

pub(crate) async fn sweep_runs(space: Arc<Space>) {
    loop {
        let (keep, now) = (space.policy().limits.keep, Timestamp::now());
        match space.host.store.sweep(&space.name, now.checked_sub(keep).unwrap_or(Timestamp::MIN), now).await {
            Ok(true) => space.refresh_usage().await,
            swept => {
                if let Err(error) = swept {
                    tracing::error!(tenant = &*space.name, %error, "cannot remove old runs");
                }
                tokio::time::sleep((keep / 2).clamp(Duration::from_millis(100), Duration::from_secs(60))).await;
            }
        }
    }
}

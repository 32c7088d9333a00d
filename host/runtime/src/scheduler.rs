//! Takes up a tenant's stored runs when their time comes, and removes old ones.

use std::sync::Arc;
use std::time::Duration;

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
    loop {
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
    let now = Timestamp::now();
    let first = space.host.store.next_due(&space.name, 1).await?;
    let next = if first.iter().any(|(_, wake)| *wake <= now) {
        space.host.store.next_due(&space.name, BATCH).await?
    } else {
        first
    };
    let due = next.partition_point(|(_, wake)| *wake <= now);
    next[..due].iter().take(space.room()).for_each(|(id, _)| space.take_up(*id));
    Ok(match next.first() {
        Some(_) if due > 0 => BUSY,
        Some((_, wake)) => until(now, *wake).min(LONGEST_SLEEP),
        None => LONGEST_SLEEP,
    })
}

pub(crate) async fn sweep_runs(space: Arc<Space>) {
    loop {
        let (keep, now) = (space.policy().limits.keep, Timestamp::now());
        match space.host.store.sweep(&space.name, now.checked_sub(keep).unwrap_or(Timestamp::MIN), now).await {
            Ok(true) => space.refresh_usage(),
            swept => {
                if let Err(error) = swept {
                    tracing::error!(tenant = &*space.name, %error, "cannot remove old runs");
                }
                tokio::time::sleep((keep / 2).clamp(Duration::from_millis(100), Duration::from_secs(60))).await;
            }
        }
    }
}

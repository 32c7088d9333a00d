//! Schedules. Nothing is stored for them: a tick's run has the tick in its key.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::flow::{Cron, Overlap};
use stepbox_core::machine::Start;
use stepbox_core::units::until;
use stepbox_store::Filter;

use super::AFTER_ERROR;
use crate::tenant::Space;
use crate::tenant::flows::Deployed;
use crate::{Error, Result, RunStatus, RunSummary, StartOptions};

/// A tick this late is on time, even with no catching up.
const ON_TIME: Duration = Duration::from_secs(5);
/// The wall clock can jump, and Tokio's timers do not follow it.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) async fn run(space: &Arc<Space>, deployed: &Arc<Deployed>, cron: &Cron) {
    let mut done = deployed.version.deployed_at;
    loop {
        // Past `keep`, a tick's run may have been removed, and its key with it.
        let (now, window) = (Timestamp::now(), cron.catch_up.min(space.policy().limits.keep).max(ON_TIME));
        if let Some(tick) = cron.latest(now).filter(|tick| *tick > done && until(*tick, now) < window) {
            if let Err(error) = start(space, deployed, cron, tick).await {
                tracing::error!(tenant = &*space.name, flow = deployed.flow.name, %tick, %error, "a tick cannot start its run yet");
                tokio::time::sleep(AFTER_ERROR).await;
                continue;
            }
            done = tick;
        }
        tokio::time::sleep(
            cron.next(now).map_or(LONGEST_SLEEP, |next| until(Timestamp::now(), next).min(LONGEST_SLEEP)),
        )
        .await;
    }
}

async fn start(space: &Arc<Space>, deployed: &Arc<Deployed>, cron: &Cron, tick: Timestamp) -> Result<()> {
    let (flow, prefix) = (&deployed.flow.name, format!("cron:{}:{}:", deployed.flow.name, cron.id));
    let key = Some(format!("{prefix}{tick}"));
    if cron.overlap == Overlap::Skip {
        // A tick that is being caught up on may have been skipped in its time, for a run that has ended since.
        let is_late = until(tick, Timestamp::now()) > ON_TIME;
        let statuses = if is_late { Vec::new() } else { vec![RunStatus::Running, RunStatus::Waiting] };
        let overlaps = |run: &&RunSummary| {
            run.key != key && run.ended_at.map_or(run.status != RunStatus::Parked, |ended| ended > tick)
        };
        let filter =
            Filter { statuses, flow: Some(flow.clone()), key_prefix: Some(prefix), limit: 1, ..Filter::default() };
        if let Some(earlier) =
            space.host.store.runs(&space.name, &filter).await.map_err(Error::store)?.first().filter(overlaps)
        {
            tracing::warn!(tenant = &*space.name, flow, %tick, run = earlier.id, "a tick is skipped, since an earlier one's run goes on");
            return Ok(());
        }
    }
    let input = space.admit(deployed, cron.input_at(tick), &StartOptions::default())?;
    space.start(deployed.clone(), input, Start { key, ..Start::default() }).await.map(drop)
}

//! Schedules. Nothing is stored for them: a tick's run has the tick in its key.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::flow::{Cron, Overlap};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::machine::Start;
use stepbox_core::units::until;
use stepbox_store::Filter;

use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::runs::context::RunContext;
use crate::runs::start;

const AFTER_ERROR: Duration = Duration::from_secs(1);
/// A tick this late is on time, even with no catching up.
const ON_TIME: Duration = Duration::from_secs(5);
/// The wall clock can jump, and Tokio's timers do not follow it.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) async fn run(runs: &Arc<RunContext>, deployed: &Arc<LoadedFlow>, cron: &Cron) {
    let mut done = deployed.version.deployed_at;
    loop {
        // Past `keep`, a tick's run may have been removed, and its key with it.
        let (now, window) = (runs.env.clock().now(), cron.catch_up.min(runs.env.policy().limits.keep).max(ON_TIME));
        if let Some(tick) = cron.latest(now).filter(|tick| *tick > done && until(*tick, now) < window) {
            if let Err(error) = start_tick(runs, deployed, cron, tick).await {
                tracing::error!(tenant = &*runs.env.name, flow = deployed.flow.name, %tick, %error, "a tick cannot start its run yet");
                runs.env.clock().sleep(AFTER_ERROR).await;
                continue;
            }
            done = tick;
        }
        runs.env
            .clock()
            .sleep(cron.next(now).map_or(LONGEST_SLEEP, |next| until(runs.env.clock().now(), next).min(LONGEST_SLEEP)))
            .await;
    }
}

async fn start_tick(runs: &Arc<RunContext>, deployed: &Arc<LoadedFlow>, cron: &Cron, tick: Timestamp) -> Result<()> {
    let (flow, prefix) = (&deployed.flow.name, format!("cron:{}:{}:", deployed.flow.name, cron.id));
    let key = Some(format!("{prefix}{tick}"));
    if cron.overlap == Overlap::Skip {
        // A tick that is being caught up on may have been skipped in its time, for a run that has ended since.
        let is_late = until(tick, runs.env.clock().now()) > ON_TIME;
        let statuses = if is_late { Vec::new() } else { vec![RunStatus::Running, RunStatus::Waiting] };
        let overlaps = |run: &&RunSummary| {
            run.key != key && run.ended_at.map_or(run.status != RunStatus::Parked, |ended| ended > tick)
        };
        let filter =
            Filter { statuses, flow: Some(flow.clone()), key_prefix: Some(prefix), limit: 1, ..Filter::default() };
        if let Some(earlier) =
            runs.env.store().runs(&runs.env.name, &filter).await.map_err(Error::store)?.first().filter(overlaps)
        {
            tracing::warn!(tenant = &*runs.env.name, flow, %tick, run = earlier.id, "a tick is skipped, since an earlier one's run goes on");
            return Ok(());
        }
    }
    let input = start::admit(runs, deployed, cron.input_at(tick), &Start::default())?;
    start::start(runs, deployed.clone(), input, Start { key, ..Start::default() }).await.map(drop)
}

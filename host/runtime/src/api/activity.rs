//! A flow's runs, failures and duration over time.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{RunStatus, milliseconds};
use stepbox_core::units::{after, until};
use stepbox_store::{Filter, RunId};

use super::tenant::Tenant;
use crate::catalog::flows::no_flow;
use crate::error::Result;

/// In seconds. The shortest that gives at most `MAX_PERIODS` is taken.
const PERIOD_LENGTHS: [u64; 8] = [60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400];
const MAX_PERIODS: u64 = 60;
/// Counting reads only an index, so this takes milliseconds.
const MAX_COUNTED: u32 = 100_000;
/// A duration needs the run's row.
const MAX_TIMED: u32 = 100;

/// The stored runs of a flow, by when they started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Activity {
    /// The length of each period, from a minute to a week.
    pub period_seconds: u64,
    /// Oldest first. The last has not ended yet.
    pub periods: Vec<ActivityPeriod>,
}

/// The runs that started in one period. Counting stops at 100,000.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ActivityPeriod {
    /// When it begins.
    pub from: Timestamp,
    /// How many there are.
    pub runs: u64,
    /// How many of them are now failed or parked.
    pub failures: u64,
    /// Whether there are more than `runs` says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub count_is_capped: bool,
    /// The median time from start to end of the newest 100 that have completed, in milliseconds.
    pub median_ms: Option<f64>,
}

impl Tenant {
    /// How many runs of `flow` have started and failed since `since`, and how long they took. It goes back 60 weeks at
    /// most, and counts only the runs that are still stored.
    pub async fn activity(&self, flow: &str, since: Timestamp) -> Result<Activity> {
        self.state.catalog.flows.newest_version(flow).await?.ok_or_else(|| no_flow(flow, None))?;
        let now = self.state.env.clock().now();
        let span = until(since, now).as_secs();
        let longest = PERIOD_LENGTHS[PERIOD_LENGTHS.len() - 1];
        let period_seconds = PERIOD_LENGTHS.into_iter().find(|length| span / length < MAX_PERIODS).unwrap_or(longest);

        // Periods begin on multiples of their length, so that a chart stands still between two reads.
        let current = now.as_second().unsigned_abs() / period_seconds;
        let first = current.saturating_sub((span / period_seconds).min(MAX_PERIODS - 1));
        let start_of = |period: u64| after(Timestamp::UNIX_EPOCH, Duration::from_secs(period * period_seconds));
        let mut periods = Vec::new();
        for period in first..=current {
            periods.push(self.activity_between(flow, start_of(period), start_of(period + 1)).await?);
        }
        Ok(Activity { period_seconds, periods })
    }

    async fn activity_between(&self, flow: &str, from: Timestamp, to: Timestamp) -> Result<ActivityPeriod> {
        let env = &self.state.env;
        let filter = |statuses: &[RunStatus], limit| Filter {
            statuses: statuses.into(),
            flow: Some(flow.into()),
            since: Some(from),
            before: Some(RunId::at(to)),
            limit,
            ..Filter::default()
        };
        let count = async |statuses: &[RunStatus]| {
            let filter = filter(statuses, MAX_COUNTED + 1);
            env.read(env.store().count_matching(self.name(), &filter)).await
        };

        let counted = count(&[]).await?;
        let runs = counted.min(MAX_COUNTED.into());
        let mut period = ActivityPeriod { from, runs, failures: 0, count_is_capped: counted > runs, median_ms: None };
        if runs == 0 {
            return Ok(period);
        }
        period.failures = count(&[RunStatus::Failed, RunStatus::Parked]).await?.min(runs);

        let newest = filter(&[RunStatus::Completed], MAX_TIMED);
        let completed = env.read(env.store().runs(self.name(), &newest)).await?;
        let mut durations: Vec<_> =
            completed.iter().filter_map(|run| Some(until(run.started_at, run.ended_at?))).collect();
        durations.sort();
        period.median_ms = durations.get(durations.len() / 2).copied().map(milliseconds);
        Ok(period)
    }
}

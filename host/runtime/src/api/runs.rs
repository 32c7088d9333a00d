//! Reading runs, and hearing of them. All of it shows only what is committed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{Run, RunStatus, RunSummary, Visit};
use stepbox_store::{Filter, RunId};

use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::events::Events;
use crate::mask::{mask_summary, mask_visit, masked};
use crate::runs::stored::{self, no_run, parse_id};

/// The most runs, or entries of a history, in one answer.
const PAGE: u32 = 1000;

/// Which runs to list. The default is the newest hundred.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunFilter {
    /// Any of these, or any at all if it is empty.
    pub status: Vec<RunStatus>,
    /// Runs of this flow.
    pub flow: Option<String>,
    /// Runs whose error is at this step.
    pub step: Option<String>,
    /// Runs whose error has this code.
    pub code: Option<String>,
    /// The run with this idempotency key.
    pub key: Option<String>,
    /// Runs that started at or after this time.
    pub since: Option<Timestamp>,
    /// Only runs with unsettled writes.
    pub unsettled: bool,
    /// The `cursor` of the page before.
    pub cursor: Option<String>,
    /// How many, up to 1,000.
    pub limit: Option<u32>,
}

/// Some runs, newest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<RunSummary>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// A run, with the newest 1,000 entries of its history, or as many as fit in 64 MiB.
    pub async fn run(&self, id: &str) -> Result<Run> {
        let env = &self.state.env;
        Ok(masked(stored::unmasked(env, parse_id(id)?, PAGE).await?, &env.access()))
    }

    /// Up to `limit` entries of a run's history from the place `from` on, and at most 1,000.
    pub async fn steps(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Visit>> {
        let env = &self.state.env;
        let run = parse_id(id)?;
        if env.store().tenant_of(run).await.map_err(Error::store)?.as_deref() != Some(self.name()) {
            return Err(no_run(id));
        }
        let places = from..from.saturating_add(limit.min(PAGE).into());
        let mut visits = env.store().visits(run, places).await.map_err(Error::store)?;
        let access = env.access();
        for visit in &mut visits {
            mask_visit(visit, &access);
        }
        Ok(visits)
    }

    /// One page of the runs that `filter` matches.
    pub async fn runs(&self, filter: &RunFilter) -> Result<RunPage> {
        let env = &self.state.env;
        let RunFilter { status, flow, step, code, key, since, unsettled, cursor, limit } = filter.clone();
        let before = match cursor {
            Some(cursor) => {
                Some(RunId::parse(&cursor).ok_or_else(|| Error::Invalid("this cursor is not valid".into()))?)
            }
            None => None,
        };
        let limit = limit.unwrap_or(100).clamp(1, PAGE);
        // One more shows whether there is another page.
        let filter = Filter {
            statuses: status,
            flow,
            step,
            code,
            key,
            since,
            unsettled,
            before,
            limit: limit + 1,
            ..Filter::default()
        };
        let mut runs = env.store().runs(self.name(), &filter).await.map_err(Error::store)?;
        let has_more = runs.len() > limit as usize;
        runs.truncate(limit as usize);
        let access = env.access();
        for run in &mut runs {
            mask_summary(run, &access);
        }
        let cursor = runs.last().filter(|_| has_more).map(|run| run.id.clone());
        Ok(RunPage { runs, cursor })
    }

    /// Waits until a run has ended or parked.
    pub async fn finished(&self, id: &str) -> Result<Run> {
        let run = parse_id(id)?;
        let mut watch = self.state.runs.events.watch(run);
        loop {
            let status = stored::unmasked(&self.state.env, run, 0).await?.status;
            if status.has_ended() || status == RunStatus::Parked {
                return self.run(id).await;
            }
            watch.changed().await?;
        }
    }

    /// Hears of every commit that this host makes of the tenant's runs.
    pub fn subscribe(&self) -> Events {
        self.state.runs.events.subscribe()
    }
}

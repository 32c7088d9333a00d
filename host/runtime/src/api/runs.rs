//! Reading runs, and hearing of them. All of it shows only what is committed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{Run, RunStatus, RunSummary, Visit};
use stepbox_store::{Filter, RunId};

use super::serving::Serving;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::events::Events;
use crate::mask::mask_summary;
use crate::runs::stored::PAGE;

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
        Ok(Serving(self).run(id).await?.map(Run::from).await?.value)
    }

    /// Up to `limit` entries of a run's history from the place `from` on, and at most 1,000.
    pub async fn steps(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Visit>> {
        let visits = Serving(self).steps(id, from, limit).await?;
        Ok(visits.map(|visits| visits.into_iter().map(Visit::from).collect()).await?.value)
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
        let mut runs = env.account.read(env.store().runs(self.name(), &filter)).await.map_err(Error::store)?;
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
        Serving(self).until_at_rest(id).await?;
        self.run(id).await
    }

    /// Hears of every commit that this host makes of the tenant's runs.
    pub fn subscribe(&self) -> Events {
        self.state.runs.events.subscribe()
    }
}

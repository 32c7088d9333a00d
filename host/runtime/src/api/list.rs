//! Listing runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_store::{Filter, RunId};

use super::tenant::Tenant;
use crate::error::{Error, Result};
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
}

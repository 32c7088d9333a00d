//! Cancelling runs in bulk.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use stepbox_store::Filter;

use super::list::RunFilter;
use super::resume::OPERATED_AT_ONCE;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::runs::stored::{self, parse_id};

/// What [`Tenant::cancel_runs`] did with one page of runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cancelled {
    /// The runs that were cancelled, or in a dry run would be. They may still be unwinding.
    pub cancelled: Vec<String>,
    /// By id, why each of the others was not.
    pub skipped: BTreeMap<String, String>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// Cancels one page of the runs that `filter` matches. Without a status, it matches those that have not ended. A
    /// dry run only says what it would do.
    pub async fn cancel_runs(&self, filter: &RunFilter, dry_run: bool) -> Result<Cancelled> {
        let mut filter = filter.clone();
        if filter.status.is_empty() {
            filter.status = Filter::unfinished().statuses;
        }
        let page = self.uncounted_runs(&filter).await?;
        let cancels: Vec<_> = page.runs.iter().map(|run| self.cancel_one(&run.id, dry_run)).collect();
        let results: Vec<_> = stream::iter(cancels).buffered(OPERATED_AT_ONCE).collect().await;
        let mut done = Cancelled { cursor: page.cursor, ..Cancelled::default() };
        for (run, result) in page.runs.into_iter().zip(results) {
            match result {
                Ok(()) => done.cancelled.push(run.id),
                Err(why) => {
                    done.skipped.insert(run.id, why.to_string());
                }
            }
        }
        Ok(done)
    }

    async fn cancel_one(&self, id: &str, dry_run: bool) -> Result<()> {
        if dry_run {
            return stored::restore(&self.state.env, parse_id(id)?).await?.can_cancel().map_err(Error::rejected);
        }
        self.cancel(id).await
    }
}

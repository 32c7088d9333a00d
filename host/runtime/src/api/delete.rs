//! Deleting runs, one at a time or in bulk.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stepbox_store::RunId;

use super::list::RunFilter;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::retention;
use crate::runs::stored::{self, parse_id};

/// What [`Tenant::delete_runs`] did with one page of runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Deleted {
    /// The runs that were deleted, or in a dry run would be.
    pub deleted: Vec<String>,
    /// By id, why each of the others was not.
    pub skipped: BTreeMap<String, String>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// Deletes a run that has ended, with its history and values, and gives its room back. A run that has not ended, or
    /// that has unsettled writes, gives [`Error::Conflict`].
    ///
    /// Its idempotency key stays until `limits.keep` has passed since its end, so that a request which comes again
    /// starts no second run.
    pub async fn delete_run(&self, id: &str) -> Result<()> {
        let run = parse_id(id)?;
        let status = stored::version(&self.state.env, run).await?.status;
        let delete = async {
            let deleted = retention::delete(&self.state.env, &self.state.quotas, vec![(run, status)]).await?;
            if deleted.is_empty() { Err(self.why_not_deleted(run).await) } else { Ok(()) }
        };
        self.audited("delete", format!("runs/{id}"), delete).await
    }

    /// Deletes one page of the runs that `filter` matches, as [`Tenant::delete_run`] would. Those that cannot
    /// be deleted are listed as skipped. A dry run only says what it would do.
    pub async fn delete_runs(&self, filter: &RunFilter, dry_run: bool) -> Result<Deleted> {
        let mut filter = filter.clone();
        let page = self.uncounted_runs(&filter).await?;
        let ended = page.runs.iter().filter(|run| run.status.has_ended());
        let ended: Vec<_> = ended.map(|run| Ok((parse_id(&run.id)?, run.status))).collect::<Result<_>>()?;
        let mut ids: BTreeSet<RunId> = ended.iter().map(|(id, _)| *id).collect();
        if dry_run {
            // Those of this page that have unsettled writes are all on the first page of such runs.
            filter.unsettled = true;
            for run in self.uncounted_runs(&filter).await?.runs {
                ids.remove(&parse_id(&run.id)?);
            }
        } else if !ended.is_empty() {
            let delete = retention::delete(&self.state.env, &self.state.quotas, ended);
            let deleted =
                self.audited_with_detail("delete", "runs".into(), delete, |ids| describe_deleted(ids)).await?;
            ids = deleted.into_iter().collect();
        }

        let mut done = Deleted { cursor: page.cursor, ..Deleted::default() };
        for run in page.runs {
            let id = parse_id(&run.id)?;
            if ids.contains(&id) {
                done.deleted.push(run.id);
            } else {
                done.skipped.insert(run.id, self.why_not_deleted(id).await.to_string());
            }
        }
        Ok(done)
    }

    async fn why_not_deleted(&self, id: RunId) -> Error {
        let run = match stored::unmasked(&self.state.env, id, 0).await {
            Ok(run) => run.value,
            Err(error) => return error,
        };
        Error::Conflict(if !run.status.has_ended() {
            format!("the run is {}; cancel it before deleting it", run.status)
        } else if run.unsettled.is_empty() {
            format!("the run has changed meanwhile, and is now {}", run.status)
        } else {
            "the run has unsettled writes; find out what happened, then use `resolve`".into()
        })
    }
}

/// The filter is left out of the audit log, since a label may be just what was to be erased.
fn describe_deleted(ids: &[RunId]) -> Option<String> {
    let (oldest, newest) = ids.iter().min().zip(ids.iter().max())?;
    Some(format!("{} of the runs from {oldest} to {newest}", ids.len()))
}

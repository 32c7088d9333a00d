//! Resuming runs, one at a time or in bulk.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use stepbox_core::flow::expr::InPlace;
use stepbox_core::history::RunStatus;
use stepbox_core::machine::{Env, Operation, Upgrade};

use super::list::RunFilter;
use super::tenant::Tenant;
use crate::catalog::upgrade::{self, ComponentUpgrade};
use crate::error::{Error, Result};
use crate::runs::stored::{self, parse_id};

/// Enough for their commits to share an fsync.
pub(super) const OPERATED_AT_ONCE: usize = 32;

/// What [`Tenant::resume_all`] did with one page of runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Resumed {
    /// The runs that were resumed, or in a dry run would be.
    pub resumed: Vec<String>,
    /// By id, why each of the others was not.
    pub skipped: BTreeMap<String, String>,
    /// By id, the components that an upgrade replaced, or would. A run for which nothing is newer is left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub upgrades: BTreeMap<String, Vec<ComponentUpgrade>>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

#[derive(Clone, Copy)]
struct ResumeRequest {
    upgrade: bool,
    dry_run: bool,
    in_bulk: bool,
}

impl Tenant {
    /// Tries the step again, with its full count of retries, in a parked run or in a failed one where no
    /// compensation or `finally` has run. It never touches a step that is in doubt.
    ///
    /// With `upgrade`, the run first takes newer code for each component: the newer of what its flow's latest version
    /// pins and what was last uploaded under that name, outside a deploy. The flow must still pass the checker, and
    /// gain no effect. Other runs and the deployed flow stay as they are.
    pub async fn resume(&self, id: &str, upgrade: bool) -> Result<()> {
        self.resume_one(id, ResumeRequest { upgrade, dry_run: false, in_bulk: false }).await?;
        Ok(())
    }

    /// Changes nothing, but fails as [`Tenant::resume`] would. It returns the components that an upgrade would replace.
    pub async fn resume_dry_run(&self, id: &str, upgrade: bool) -> Result<Vec<ComponentUpgrade>> {
        self.resume_one(id, ResumeRequest { upgrade, dry_run: true, in_bulk: false }).await
    }

    /// Resumes one page of the parked and failed runs that `filter` matches, but none that has been rerun or dismissed.
    /// A dry run only says what it would do.
    pub async fn resume_all(&self, filter: &RunFilter, upgrade: bool, dry_run: bool) -> Result<Resumed> {
        let mut filter = filter.clone();
        if filter.status.is_empty() {
            filter.status = vec![RunStatus::Parked, RunStatus::Failed];
        }
        let page = self.uncounted_runs(&filter).await?;
        let request = ResumeRequest { upgrade, dry_run, in_bulk: true };
        let resumes: Vec<_> = page.runs.iter().map(|run| self.resume_one(&run.id, request)).collect();
        let results: Vec<_> = stream::iter(resumes).buffered(OPERATED_AT_ONCE).collect().await;

        let mut done = Resumed { cursor: page.cursor, ..Resumed::default() };
        for (run, result) in page.runs.into_iter().zip(results) {
            match result {
                Ok(upgrades) => {
                    if !upgrades.is_empty() {
                        done.upgrades.insert(run.id.clone(), upgrades);
                    }
                    done.resumed.push(run.id);
                }
                Err(why) => {
                    done.skipped.insert(run.id, why.to_string());
                }
            }
        }
        Ok(done)
    }

    async fn resume_one(&self, id: &str, request: ResumeRequest) -> Result<Vec<ComponentUpgrade>> {
        let mut newer = Vec::new();
        let mut upgrade = None;
        if request.upgrade {
            let catalog = &self.state.catalog;
            let machine = stored::restore(&self.state.env, parse_id(id)?).await?;
            // A repeat must be answered as the first was, whatever has been uploaded since.
            if self.requester.idempotency_key.as_ref().is_some_and(|key| machine.has_receipt(key)) {
                upgrade = Some(Upgrade::default());
            } else {
                newer = upgrade::find_newer(catalog, &machine).await?;
                upgrade = Some(upgrade::prepare(catalog, &machine, &newer).await?);
            }
        }
        let operation = Operation::Resume { upgrade, in_bulk: request.in_bulk };
        if request.dry_run {
            self.try_on_a_copy(id, operation).await?;
        } else {
            self.operate(id, operation).await?;
            self.admit_if_queued(id).await;
        }
        Ok(newer)
    }

    async fn try_on_a_copy(&self, id: &str, operation: Operation) -> Result<()> {
        let state = &self.state;
        let mut copy = stored::restore(&state.env, parse_id(id)?).await?;
        state.catalog.flows.bind(&mut copy).await?;
        let policy = state.env.policy();
        let now = state.env.clock().now();
        let storage = state.quotas.storage(policy.limits.storage);
        let requester = self.requester.clone();
        let operate = move || {
            let env = Env { now, policy: &policy, public_url: "", storage, long_work: &InPlace };
            copy.advance(&env);
            copy.operate(operation, requester, &env).map_err(Error::rejected)
        };
        state.env.account.cpu.run(operate).await?
    }
}

//! What needs a person.

use serde::{Deserialize, Serialize};
use stepbox_core::history::{RunStatus, RunSummary};

use super::tenant::Tenant;
use crate::error::Result;
use crate::mask::mask_summary;
use crate::runs::degraded::Degraded;

/// A tenant's troubles. Each list has the newest 100 causes among the newest 10,000 runs of its kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attention {
    /// Parked runs, those in doubt among them.
    pub parked: Vec<Cause>,
    /// Failed runs.
    pub failed: Vec<Cause>,
    /// Runs of any status that have unsettled writes. Those that are parked, or failed and not dismissed, are in the lists
    /// above too.
    pub unsettled: Vec<Cause>,
    /// Steps whose fallback has answered on this host in the last hour.
    pub degraded: Vec<Degraded>,
    /// The parked runs that others are queued behind.
    #[serde(default)]
    pub blocking: Vec<Blocker>,
}

/// A parked run that keeps its place under a concurrency key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Blocker {
    /// Its id.
    pub run: String,
    /// The name of its flow.
    pub flow: String,
    /// The concurrency key.
    pub key: String,
    /// How many runs are queued under that key.
    pub queued: u64,
}

/// Runs of one flow and one status whose errors have one step and one code. All or none of them are dismissed, and
/// all or none are parked at a compensation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Cause {
    /// How many there are.
    pub count: u64,
    /// The newest of them.
    pub newest: RunSummary,
}

impl Tenant {
    /// What needs a person, grouped by cause.
    pub async fn attention(&self) -> Result<Attention> {
        Ok(Attention {
            parked: self.causes(Some(RunStatus::Parked)).await?,
            failed: self.causes(Some(RunStatus::Failed)).await?,
            unsettled: self.causes(None).await?,
            degraded: self.state.runs.degraded.recent(self.state.env.clock().now()),
            blocking: self.blockers().await?,
        })
    }

    async fn blockers(&self) -> Result<Vec<Blocker>> {
        let env = &self.state.env;
        let mut blockers = Vec::new();
        for stepbox_store::Blocker { run, flow, mut key, queued } in env.read(env.store().blockers(self.name())).await?
        {
            env.access().mask(&mut key);
            blockers.push(Blocker { run: run.to_string(), flow, key, queued });
        }
        Ok(blockers)
    }

    /// Of the runs with `status`, or else of those with unsettled writes.
    async fn causes(&self, status: Option<RunStatus>) -> Result<Vec<Cause>> {
        let env = &self.state.env;
        let mut causes = Vec::new();
        for (count, mut newest) in env.read(env.store().causes(self.name(), status)).await? {
            mask_summary(&mut newest, &env.access());
            causes.push(Cause { count, newest });
        }
        Ok(causes)
    }
}

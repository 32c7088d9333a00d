//! What needs a person.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stepbox_core::units::until;

use super::Tenant;
use crate::{Error, Result, RunStatus, RunSummary};

/// A step that has not fallen back for this long is well again.
const REMEMBERED: Duration = Duration::from_secs(3600);
const MAX_DEGRADED: usize = 1000;

/// A tenant's troubles. Each list has the newest 100 causes among the newest 10,000 runs of its kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Attention {
    /// Parked runs, those in doubt among them.
    pub parked: Vec<Cause>,
    /// Failed runs.
    pub failed: Vec<Cause>,
    /// Runs of any status that have unsettled writes.
    pub unsettled: Vec<Cause>,
    /// Steps whose fallback has answered on this host in the last hour.
    pub degraded: Vec<Degraded>,
}

/// Runs of one flow whose errors have one step and one code.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Cause {
    /// How many there are.
    pub count: u64,
    /// The newest of them.
    pub newest: RunSummary,
}

/// A step that runs on its fallback.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Degraded {
    /// Its flow.
    pub flow: String,
    /// Its id.
    pub step: String,
    /// How often, since it last went an hour without.
    pub count: u64,
    /// The latest run in which it did.
    pub run: String,
    /// When.
    pub at: Timestamp,
}

#[derive(Default)]
pub(crate) struct DegradedSteps(Mutex<BTreeMap<(String, String), Degraded>>);

impl DegradedSteps {
    pub(crate) fn note(&self, flow: &str, step: &str, run: &str) {
        let (mut steps, key, at) = (self.0.lock(), (flow.to_owned(), step.to_owned()), Timestamp::now());
        let count =
            steps.remove(&key).filter(|earlier| until(earlier.at, at) < REMEMBERED).map_or(0, |earlier| earlier.count)
                + 1;
        if steps.len() >= MAX_DEGRADED {
            let oldest = steps.values().map(|step| step.at).min();
            steps.retain(|_, step| Some(step.at) > oldest);
        }
        steps.insert(key, Degraded { flow: flow.into(), step: step.into(), count, run: run.into(), at });
    }
}

impl Tenant {
    /// What needs a person, grouped by cause.
    pub async fn attention(&self) -> Result<Attention> {
        let causes = async |status| {
            let groups = self.space.host.store.causes(self.name(), status).await.map_err(Error::store)?;
            let cause = |(count, mut newest): (u64, RunSummary)| {
                newest.error.iter_mut().for_each(|error| self.space.access().mask_failure(error));
                Cause { count, newest }
            };
            Ok::<_, Error>(groups.into_iter().map(cause).collect())
        };
        let degraded = self
            .space
            .degraded
            .0
            .lock()
            .values()
            .filter(|step| until(step.at, Timestamp::now()) < REMEMBERED)
            .cloned()
            .collect();
        Ok(Attention {
            parked: causes(Some(RunStatus::Parked)).await?,
            failed: causes(Some(RunStatus::Failed)).await?,
            unsettled: causes(None).await?,
            degraded,
        })
    }
}

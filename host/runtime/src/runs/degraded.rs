//! The steps whose fallback has lately answered on this host.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stepbox_core::units::until;

/// A step that has not fallen back for this long is well again.
const REMEMBERED: Duration = Duration::from_secs(3600);
const MAX_DEGRADED: usize = 1000;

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

impl Degraded {
    fn is_recent(&self, now: Timestamp) -> bool {
        until(self.at, now) < REMEMBERED
    }
}

/// By flow and step.
#[derive(Default)]
pub(crate) struct DegradedSteps(Mutex<BTreeMap<(String, String), Degraded>>);

impl DegradedSteps {
    pub(crate) fn note(&self, flow: &str, step: &str, run: &str, at: Timestamp) {
        let mut steps = self.0.lock();
        let key = (flow.to_owned(), step.to_owned());
        let earlier = steps.remove(&key).filter(|earlier| earlier.is_recent(at));
        let count = earlier.map_or(0, |earlier| earlier.count) + 1;
        if steps.len() >= MAX_DEGRADED {
            let oldest = steps.values().map(|step| step.at).min();
            steps.retain(|_, step| Some(step.at) > oldest);
        }
        steps.insert(key, Degraded { flow: flow.into(), step: step.into(), count, run: run.into(), at });
    }

    pub(crate) fn recent(&self, now: Timestamp) -> Vec<Degraded> {
        self.0.lock().values().filter(|step| step.is_recent(now)).cloned().collect()
    }
}

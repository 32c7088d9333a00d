//! One tenant's registry, audit log and costs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stepbox_core::metering::{Cost, Meter};

use crate::model::{CostQuery, CostRow, Dimension, ENTRY_OVERHEAD, Registry, RunId, registered_size};

#[derive(Debug, Clone, Default)]
pub(super) struct Admin {
    pub registry: BTreeMap<(Registry, String), String>,
    pub audit: BTreeMap<RunId, String>,
    pub costs: BTreeMap<Meter, Cost>,
}

impl Admin {
    /// What it counts for in the tenant's usage.
    pub(super) fn bytes(&self) -> i64 {
        let registry: i64 = self.registry.iter().map(|((_, name), value)| registered_size(name, Some(value))).sum();
        registry + self.audit.values().map(|entry| ENTRY_OVERHEAD + entry.len() as i64).sum::<i64>()
    }

    pub(super) fn registered(&self, kind: Registry, name: &str) -> Option<String> {
        self.registry.get(&(kind, name.into())).cloned()
    }

    pub(super) fn list_registered(&self, kind: Registry, after: &str, limit: u32) -> Vec<(String, String)> {
        let later = self.registry.iter().filter(|((other, name), _)| *other == kind && name.as_str() > after);
        later.take(limit as usize).map(|((_, name), value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn audit_entries(&self, before: Option<RunId>, limit: u32) -> Vec<(RunId, String)> {
        let earlier = self.audit.iter().rev().filter(|(id, _)| before.is_none_or(|before| **id < before));
        earlier.take(limit as usize).map(|(id, entry)| (*id, entry.clone())).collect()
    }

    pub(super) fn costs(&self, query: &CostQuery) -> Vec<CostRow> {
        let mut sums = BTreeMap::<_, Cost>::new();
        for (meter, cost) in &self.costs {
            let value_of = |dimension: &Dimension| match dimension {
                Dimension::Flow => &meter.flow,
                Dimension::Component => &meter.component,
                Dimension::Owner => &meter.owner,
            };
            if query.time.contains(&meter.period)
                && query.only.iter().all(|(dimension, value)| value_of(dimension) == value)
            {
                *sums.entry(query.by.iter().map(value_of).cloned().collect()).or_default() += *cost;
            }
        }
        sums.into_iter().collect()
    }

    pub(super) fn sweep(&mut self, cutoff: Timestamp) {
        self.audit.retain(|id, _| *id >= RunId::at(cutoff));
        self.costs.retain(|meter, _| meter.period >= cutoff);
    }
}

//! Hosts, their leases, and the runs that each may take up.

use std::sync::Arc;

use jiff::Timestamp;

use super::MemoryDatabase;
use crate::model::{EventStage, Outstanding, RunId};

impl MemoryDatabase {
    /// The number of a new host, which has a live lease.
    pub fn join(&mut self) -> i64 {
        self.last_host += 1;
        self.hosts.insert(self.last_host);
        self.last_host
    }

    /// Ends the lease of `host`, frees its runs, and raises their revisions.
    pub fn expire(&mut self, host: i64) {
        if !self.hosts.remove(&host) {
            return;
        }
        for tenant in self.tenants.values_mut() {
            for run in tenant.runs_of(host) {
                run.disown();
                run.revision += 1;
            }
        }
    }

    pub fn release(&mut self, host: i64, tenant: &str) {
        if let Some(tenant) = self.tenants.get_mut(tenant) {
            for run in tenant.runs_of(host) {
                run.disown();
            }
        }
    }

    /// The runs that `host` may take up, each with its time.
    fn wakes(&self, host: i64, tenant: &str) -> impl Iterator<Item = (Timestamp, RunId)> {
        let free = self.runs_of(tenant).filter(move |(_, run)| !self.is_held_elsewhere(host, run));
        free.filter_map(|(id, run)| Some((run.wake?, id)))
    }

    pub fn next_wake(&self, host: i64, tenant: &str) -> Option<Timestamp> {
        self.wakes(host, tenant).map(|(wake, _)| wake).min()
    }

    pub fn claim_due(&mut self, host: i64, tenant: &str, now: Timestamp, limit: u32) -> Vec<RunId> {
        let mut due: Vec<_> = self.wakes(host, tenant).filter(|(wake, _)| *wake <= now).collect();
        due.sort_unstable();
        let claimed: Vec<_> = due.into_iter().take(limit as usize).map(|(_, id)| id).collect();
        for id in &claimed {
            if let Some(run) = self.tenants.get_mut(tenant).and_then(|tenant| tenant.runs.get_mut(id)) {
                Arc::make_mut(run).owner = Some(host);
            }
        }
        claimed
    }

    pub fn outstanding(&self, host: i64, until: Timestamp) -> Outstanding {
        let mut outstanding = Outstanding::default();
        for tenant in self.tenants.keys() {
            if let Some(wake) = self.next_wake(host, tenant).filter(|wake| *wake <= until) {
                outstanding.wakes.push((tenant.to_string(), wake));
            }
            let coordination = self.coordination(tenant);
            if coordination.queued().next().is_some() {
                outstanding.with_queues.push(tenant.to_string());
            }
            let has_events_at = |stage| !coordination.events_at(stage).is_empty();
            if has_events_at(EventStage::ToWake) || has_events_at(EventStage::ToTrigger) {
                outstanding.with_events.push(tenant.to_string());
            }
            for id in self.abandoned(host, tenant) {
                outstanding.under_way.push((tenant.to_string(), id));
            }
        }
        outstanding
    }

    pub fn abandoned(&self, host: i64, tenant: &str) -> Vec<RunId> {
        self.runs_of(tenant)
            .filter(|(_, run)| run.owner == Some(host) && run.wake.is_none())
            .map(|(id, _)| id)
            .collect()
    }
}

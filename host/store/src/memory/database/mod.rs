//! The data that hosts share, as a plain value.

mod commit;
mod hosts;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use stepbox_core::coordination::Event;
use stepbox_core::history::RunStatus;
use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan, Transaction};

use super::admin::Admin;
use super::blobs::MemoryBlobs;
use super::catalog::Catalog;
use super::coordination::MemoryCoordination;
use super::run::Run;
use super::tenant::Tenant;
use crate::judge;
use crate::model::{
    Blocker, CopyId, CostQuery, CostRow, MAX_CAUSES, MAX_RUNS_IN_CAUSES, Registry, Result, RunId, StoredBlob,
};

/// A shared store with no clock, threads or I/O: the same calls always give the same answers. A clone shares its runs
/// with the original until one of them writes.
///
/// Its methods are those of the store's traits, with the number of the calling `host` where that matters.
#[derive(Debug, Clone, Default)]
pub struct MemoryDatabase {
    /// The hosts whose leases are live.
    hosts: BTreeSet<i64>,
    last_host: i64,
    tenants: BTreeMap<Arc<str>, Tenant>,
}

impl MemoryDatabase {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn has_lease(&self, host: i64) -> bool {
        self.hosts.contains(&host)
    }

    fn is_held_elsewhere(&self, host: i64, run: &Run) -> bool {
        run.owner.is_some_and(|owner| owner != host && self.has_lease(owner))
    }

    /// Oldest first.
    fn runs_of(&self, tenant: &str) -> impl DoubleEndedIterator<Item = (RunId, &Run)> {
        self.tenants.get(tenant).into_iter().flat_map(|tenant| &tenant.runs).map(|(id, run)| (*id, &**run))
    }

    fn run(&self, tenant: &str, id: RunId) -> Option<&Run> {
        self.tenants.get(tenant)?.runs.get(&id).map(Arc::as_ref)
    }

    fn run_of_any_tenant(&self, id: RunId) -> Option<&Run> {
        self.tenants.values().find_map(|tenant| tenant.runs.get(&id)).map(Arc::as_ref)
    }
}

/// Places and events.
impl MemoryDatabase {
    pub fn coordination(&self, tenant: &str) -> &MemoryCoordination {
        static EMPTY: LazyLock<MemoryCoordination> = LazyLock::new(MemoryCoordination::default);
        self.tenants.get(tenant).map_or(&EMPTY, |tenant| &tenant.coordination)
    }

    pub fn change_coordination(&mut self, tenant: &str, change: impl FnOnce(&mut MemoryCoordination)) {
        if let Some(tenant) = self.tenants.get_mut(tenant) {
            change(&mut tenant.coordination);
        }
    }

    pub fn wake_waiters(&mut self, tenant: &str, events: &[Event]) {
        if let Some(tenant) = self.tenants.get_mut(tenant) {
            tenant.wake(tenant.coordination.waiters(events));
        }
    }

    pub(super) fn fingerprint(&self, tenant: &str, stored_key: &str) -> Option<String> {
        Some(self.coordination(tenant).aliases.get(stored_key)?.fingerprint.clone())
    }

    pub(super) fn blockers(&self, tenant: &str) -> Vec<Blocker> {
        let parked = self.runs_of(tenant).rev().filter(|(_, run)| run.summary.status == RunStatus::Parked);
        let blocker = |(id, run): (RunId, &Run)| {
            let (flow, key) = (run.summary.flow.clone(), run.summary.concurrency_key.clone()?);
            let queued = self.coordination(tenant).queued().filter(|line| *line == (&*flow, &*key)).count() as u64;
            (queued > 0).then_some(Blocker { run: id, flow, key, queued })
        };
        parked.take(MAX_RUNS_IN_CAUSES).filter_map(blocker).take(MAX_CAUSES).collect()
    }
}

/// Keys and the cache.
impl MemoryDatabase {
    pub fn get(&self, tenant: &str, key: &str) -> Option<Bytes> {
        self.tenants.get(tenant)?.values.get(key).cloned()
    }

    pub fn keys(&self, tenant: &str, scan: &Scan) -> Vec<String> {
        let Some(tenant) = self.tenants.get(tenant) else { return Vec::new() };
        let keys = tenant.values.range(judge::first_key_of(scan)..).map(|(key, _)| key);
        keys.take_while(|key| scan.covers(key)).take(scan.limit as usize).cloned().collect()
    }

    pub fn reads_are_current(&self, tenant: &str, transaction: &Transaction) -> bool {
        // Reading from memory cannot fail.
        matches!(judge::reads_are_current(self, tenant, transaction), Ok(true))
    }

    pub fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Option<String> {
        let entry = self.tenants.get(tenant)?.cache.get(&key)?;
        (entry.expires > now).then(|| entry.output.clone())
    }
}

/// Blobs.
impl MemoryDatabase {
    pub fn blob(&self, tenant: &str, digest: &Digest) -> Option<StoredBlob> {
        self.tenants.get(tenant)?.blobs.find(digest)
    }

    pub fn change_blobs<T>(&mut self, tenant: &str, change: impl FnOnce(&mut MemoryBlobs) -> T) -> T {
        self.tenants.entry(tenant.into()).or_default().change_blobs(change)
    }

    pub fn expire_blobs(&mut self, tenant: &str, now: Timestamp) -> bool {
        self.tenants.get_mut(tenant).is_some_and(|tenant| tenant.blobs.expire(now, &self.hosts))
    }

    pub fn discarded_blobs(&self, tenant: &str) -> Vec<CopyId> {
        self.tenants.get(tenant).map(|tenant| tenant.blobs.discarded()).unwrap_or_default()
    }
}

/// The registry, the audit log and the costs.
impl MemoryDatabase {
    pub fn costs(&self, tenant: &str, query: &CostQuery) -> Vec<CostRow> {
        self.read_admin(tenant, |admin| admin.costs(query))
    }

    pub(super) fn read_admin<T: Default>(&self, tenant: &str, read: impl FnOnce(&Admin) -> T) -> T {
        self.tenants.get(tenant).map(|tenant| read(&tenant.admin)).unwrap_or_default()
    }

    pub(super) fn change_admin<T>(&mut self, tenant: &str, change: impl FnOnce(&mut Admin) -> T) -> T {
        self.tenants.entry(tenant.into()).or_default().change_admin(change)
    }

    pub(super) fn find_registered(&self, kind: Registry, name: &str) -> Vec<(String, String)> {
        self.tenants
            .iter()
            .filter_map(|(owner, tenant)| Some((owner.to_string(), tenant.admin.registered(kind, name)?)))
            .collect()
    }

    fn is_marked(&self, tenant: &str, marker: &str) -> bool {
        self.read_admin(tenant, |admin| admin.registered(Registry::Policy, "")).as_deref() == Some(marker)
    }

    pub(super) fn erase(&mut self, tenant: &str, marker: &str) {
        if self.is_marked(tenant, marker)
            && let Some(tenant) = self.tenants.get_mut(tenant)
        {
            tenant.erase();
        }
    }

    pub(super) fn forget_tenant(&mut self, tenant: &str, marker: &str) {
        if self.is_marked(tenant, marker) {
            self.tenants.remove(tenant);
        }
    }
}

/// Components and flows.
impl MemoryDatabase {
    pub(super) fn catalog(&self, tenant: &str) -> Arc<Catalog> {
        self.tenants.get(tenant).map(|tenant| tenant.catalog.clone()).unwrap_or_default()
    }

    /// Keeps the tenant's usage in step with what `change` does. After an error nothing has changed.
    pub(super) fn change_catalog<T>(
        &mut self,
        tenant: &str,
        change: impl FnOnce(&mut Catalog) -> Result<T>,
    ) -> Result<T> {
        let mut catalog = Catalog::clone(&self.catalog(tenant));
        let bytes_before = catalog.bytes();
        let changed = change(&mut catalog)?;
        let tenant = self.tenants.entry(tenant.into()).or_default();
        tenant.usage.bytes += catalog.bytes() - bytes_before;
        tenant.catalog = Arc::new(catalog);
        Ok(changed)
    }
}

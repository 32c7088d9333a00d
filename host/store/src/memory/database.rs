//! The data that hosts share, as a plain value.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::LazyLock;

use jiff::Timestamp;
use stepbox_core::coordination::Event;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan, Transaction};
use stepbox_core::label::Tag;
use stepbox_core::machine::{KeyOwner, SHOWN_TABLES};
use stepbox_core::protocol::StoredVersion;
use stepbox_core::stored::{Contents, Needs};

use super::admin::Admin;
use super::blobs::MemoryBlobs;
use super::catalog::Catalog;
use super::coordination::MemoryCoordination;
use super::run::{Run, read_history};
use super::tenant::Tenant;
use crate::judge::{self, KeyView, Revision, View};
use crate::model::{
    Assembly, Commit, CommitError, CopyId, Error, Filter, MAX_CAUSES, MAX_RUNS_IN_CAUSES, Outstanding, Piece, Result,
    Retention, RunId, RunWrite, StoredBlob, StoredRun, StoredVisit, Usage, run_key,
};
use crate::model::{Blocker, EventStage};
use crate::model::{CostQuery, CostRow, Registry};
use crate::places::PlaceView;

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

/// Hosts and their leases.
impl MemoryDatabase {
    pub fn new() -> Self {
        Self::default()
    }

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

    pub fn has_lease(&self, host: i64) -> bool {
        self.hosts.contains(&host)
    }

    pub fn release(&mut self, host: i64, tenant: &str) {
        if let Some(tenant) = self.tenants.get_mut(tenant) {
            for run in tenant.runs_of(host) {
                run.disown();
            }
        }
    }

    fn is_held_elsewhere(&self, host: i64, run: &Run) -> bool {
        run.owner.is_some_and(|owner| owner != host && self.has_lease(owner))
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
            let wake = self.next_wake(host, tenant).filter(|wake| *wake <= until);
            outstanding.wakes.extend(wake.map(|wake| (tenant.to_string(), wake)));
            let coordination = self.coordination(tenant);
            outstanding.with_queues.extend(coordination.queued().next().map(|_| tenant.to_string()));
            let has_events = [EventStage::ToWake, EventStage::ToTrigger]
                .into_iter()
                .any(|stage| !coordination.events_at(stage).is_empty());
            outstanding.with_events.extend(has_events.then(|| tenant.to_string()));
            outstanding.under_way.extend(self.abandoned(host, tenant).into_iter().map(|id| (tenant.to_string(), id)));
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

/// Runs.
impl MemoryDatabase {
    pub fn commit(&mut self, host: i64, commit: Commit) -> Result<Usage, CommitError> {
        if !self.has_lease(host) {
            return Err(Error::no_lease().into());
        }
        let changes = judge::judge(self, &commit)?;
        let tenant = self.tenants.entry(commit.tenant.clone()).or_default();
        tenant.usage += changes.usage;
        let answered = tenant.coordination.apply(&commit, &changes);
        for (key, value) in changes.values {
            match value {
                Some(value) => tenant.values.insert(key.into(), value),
                None => tenant.values.remove(key),
            };
        }
        tenant.pieces.extend(changes.pieces.into_iter().map(|piece| (piece.digest, piece.clone())));
        for hold in changes.blob_holds {
            tenant.blobs.hold(hold);
        }
        for entry in changes.cache {
            tenant.cache.insert(entry.key, Arc::new(entry.clone()));
        }
        for write in commit.runs {
            for (meter, cost) in &write.checkpoint.costs {
                *tenant.admin.costs.entry(meter.clone()).or_default() += *cost;
            }
            if write.is_new
                && let Some(key) = write.stored_key()
            {
                tenant.runs_by_key.insert(key.into_owned(), write.id);
            }
            let run = tenant.runs.entry(write.id).or_insert_with(|| Arc::new(Run::new(&write)));
            Arc::make_mut(run).write(host, write);
        }
        tenant.wake(answered);
        Ok(tenant.usage)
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

    pub fn newest_id(&self) -> RunId {
        self.tenants.values().filter_map(|tenant| tenant.runs.keys().next_back()).max().copied().unwrap_or(RunId(0))
    }

    pub fn tenant_of(&self, id: RunId) -> Option<String> {
        self.tenants.iter().find(|(_, tenant)| tenant.runs.contains_key(&id)).map(|(name, _)| name.to_string())
    }

    pub fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Option<RunId> {
        let runs_by_key = &self.tenants.get(tenant)?.runs_by_key;
        let own = run_key::in_namespace(owner, key).iter().find_map(|form| runs_by_key.get(form)).copied();
        own.or_else(|| Some(self.coordination(tenant).aliases.get(&*run_key::stored(owner, key))?.run))
    }

    pub fn state(&self, host: i64, tenant: &str, id: RunId) -> Option<StoredRun> {
        self.run(tenant, id).map(|run| self.stored(host, run))
    }

    fn stored(&self, host: i64, run: &Run) -> StoredRun {
        StoredRun {
            revision: run.revision,
            held_elsewhere: self.is_held_elsewhere(host, run),
            state: run.state.clone(),
            parts: run.parts().collect(),
            visits: Vec::new(),
        }
    }

    pub fn version(&self, tenant: &str, id: RunId) -> Option<StoredVersion> {
        self.run(tenant, id).map(|run| StoredVersion { status: run.summary.status, revision: run.revision })
    }

    pub fn shown(&self, host: i64, tenant: &str, id: RunId, visits: u32) -> Option<StoredRun> {
        let run = self.run(tenant, id)?;
        let mut shown = self.stored(host, run);
        shown.parts.retain(|part| SHOWN_TABLES.contains(&part.table.as_str()));
        shown.visits = read_history(run.history.values().rev().take(visits as usize));
        shown.visits.reverse();
        Some(shown)
    }

    pub fn visits(&self, id: RunId, places: Range<u64>) -> Vec<StoredVisit> {
        match self.run_of_any_tenant(id) {
            Some(run) if !places.is_empty() => read_history(run.history.range(places).map(|(_, entry)| entry)),
            _ => Vec::new(),
        }
    }

    pub fn recording(&self, id: RunId, number: u64) -> Option<String> {
        self.run_of_any_tenant(id)?.recording(number)
    }

    pub fn pieces(&self, tenant: &str, digests: &[Digest]) -> Vec<Piece> {
        digests.iter().filter_map(|digest| self.tenants.get(tenant)?.pieces.get(digest).cloned()).collect()
    }

    /// The contents that `documents` name.
    pub fn contents<'a>(&self, tenant: &str, documents: impl IntoIterator<Item = &'a str>) -> Result<Contents> {
        let needs = Needs::of(documents)?;
        let mut assembly = Assembly::default();
        for _ in 0..Assembly::ROUNDS {
            assembly.add(self.pieces(tenant, &assembly.lacking(&needs)));
        }
        assembly.contents(&needs)
    }

    pub fn runs(&self, tenant: &str, filter: &Filter) -> Vec<RunSummary> {
        let matching = self.runs_of(tenant).rev().filter(|(id, run)| run.matches(*id, filter));
        matching.take(filter.limit as usize).map(|(_, run)| run.summary.clone()).collect()
    }

    pub fn flows_with_paused_runs(&self, tenant: &str) -> Vec<String> {
        let paused = self.runs_of(tenant).filter(|(_, run)| run.tags.contains(&Tag::paused(&run.summary.flow)));
        BTreeSet::from_iter(paused.map(|(_, run)| run.summary.flow.clone())).into_iter().collect()
    }

    pub fn wake_paused(&mut self, tenant: &str, flow: &str) -> bool {
        let tag = Tag::paused(flow);
        let runs = self.tenants.get_mut(tenant).into_iter().flat_map(|tenant| tenant.runs.values_mut());
        let mut found_any = false;
        for run in runs.filter(|run| run.tags.contains(&tag)).map(Arc::make_mut) {
            run.tags.remove(&tag);
            if run.summary.status == RunStatus::Queued {
                run.wake = Some(run.summary.started_at);
            }
            found_any = true;
        }
        found_any
    }

    pub fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Vec<(u64, RunSummary)> {
        let is_wanted = |run: &Run| {
            status
                .map_or(run.has_unsettled, |status| run.summary.status == status && run.summary.dismissed_at.is_none())
        };
        let mut groups = BTreeMap::new();
        for (id, run) in self.runs_of(tenant).rev().filter(|(_, run)| is_wanted(run)).take(MAX_RUNS_IN_CAUSES) {
            let (_, size, _) = groups.entry((&run.summary.flow, run.step(), run.code())).or_insert((id, 0, run));
            *size += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|(newest, ..)| Reverse(*newest));
        groups.into_iter().take(MAX_CAUSES).map(|(_, size, newest)| (size, newest.summary.clone())).collect()
    }

    pub fn count(&self, tenant: &str, status: RunStatus) -> i64 {
        self.runs_of(tenant).filter(|(_, run)| run.summary.status == status).count() as i64
    }

    /// Says whether there may be more to remove.
    pub fn sweep(&mut self, tenant: &str, retention: &Retention) -> bool {
        self.tenants.get_mut(tenant).is_some_and(|tenant| tenant.sweep(retention))
    }

    pub fn delete(&mut self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Vec<RunId> {
        let Some(tenant) = self.tenants.get_mut(tenant) else { return Vec::new() };
        let deleted = runs.iter().filter(|(id, status)| {
            tenant.runs.get(id).is_some_and(|run| run.summary.status == *status) && tenant.delete(*id, cutoff)
        });
        deleted.map(|(id, _)| *id).collect()
    }

    pub fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Vec<Digest> {
        self.run(tenant, id).into_iter().flat_map(|run| &run.holds).take(limit as usize).copied().collect()
    }

    pub fn usage(&self, tenant: &str) -> Usage {
        self.tenants.get(tenant).map(|tenant| tenant.usage).unwrap_or_default()
    }

    pub fn tenants(&self) -> Vec<String> {
        self.tenants.keys().map(ToString::to_string).filter(|name| name != crate::model::ENGINES).collect()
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

impl KeyView for MemoryDatabase {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        Ok(self.get(tenant, key))
    }

    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>> {
        Ok(Some(MemoryDatabase::keys(self, tenant, scan)))
    }
}

impl View for MemoryDatabase {
    fn places(&self, tenant: &str) -> &impl PlaceView {
        self.coordination(tenant)
    }

    fn last_event(&self, tenant: &str) -> Result<i64> {
        Ok(self.coordination(tenant).events().next_back().map_or(0, |event| event.sequence))
    }
    fn revision(&self, run: &RunWrite) -> Result<Revision> {
        Ok(self.run_of_any_tenant(run.id).map_or(Revision::Absent, |stored| Revision::At(stored.revision)))
    }

    fn has_run_with_key(&self, tenant: &str, key: &str) -> Result<bool> {
        Ok(self.tenants.get(tenant).is_some_and(|tenant| {
            tenant.runs_by_key.contains_key(key) || tenant.coordination.aliases.contains_key(key)
        }))
    }

    fn value_size(&self, tenant: &str, key: &str) -> Result<Option<i64>> {
        Ok(judge::size_of_value(&self.get(tenant, key)))
    }

    fn has_piece(&self, tenant: &str, digest: &Digest) -> Result<bool> {
        Ok(self.tenants.get(tenant).is_some_and(|tenant| tenant.pieces.contains_key(digest)))
    }

    fn blob_size(&self, tenant: &str, digest: &Digest) -> Result<Option<u64>> {
        Ok(self.blob(tenant, digest).map(|blob| blob.size))
    }

    fn unfinished(&self, tenant: &str) -> Result<i64> {
        Ok(self.usage(tenant).unfinished)
    }

    fn cached_size(&self, tenant: &str, key: &[u8; 32]) -> Result<Option<i64>> {
        Ok(self.tenants.get(tenant).and_then(|tenant| tenant.cache.get(key)).map(|entry| entry.output.len() as i64))
    }
}

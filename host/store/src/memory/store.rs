//! One host's way into a [`MemoryDatabase`], with faults that a test can ask for.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use stepbox_core::coordination::{AwaitedEvent, Event};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan, Transaction};
use stepbox_core::machine::KeyOwner;
use stepbox_core::protocol::StoredVersion;
use tokio::sync::mpsc;

use super::blobs::MemoryBlobs;
use super::catalog::Catalog;
use super::database::MemoryDatabase;
use crate::model::{Blocker, EventStage, InLine, Line, Rival, run_key};
use crate::model::{
    Cause, Commit, CommitError, CommitResult, ComponentRow, CopyId, Error, Filter, FlowRow, Holder, Installation,
    Notice, Outstanding, Piece, Receipt, Result, Retention, RunId, StoredBlob, StoredRun, StoredVisit, Usage,
};
use crate::model::{CostQuery, CostRow, Registry};
use crate::objects::Objects;
use crate::traits::AdminStore;
use crate::traits::{BlobIndex, CatalogStore, ClusterStore, KeyStore, RunStore, Store};
use crate::traits::{EventStore, PlaceStore};

/// How a call is made to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("an injected outage")]
    Outage,
    #[error("injected damage")]
    Damage,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let cause = Cause::new(fault.to_string(), fault);
        match fault {
            Fault::Outage => Self::Unavailable(cause),
            Fault::Damage => Self::Damaged(cause),
        }
    }
}

/// A fault for some of the next calls.
#[derive(Default)]
struct PlannedFault(Option<(Fault, usize)>);

impl PlannedFault {
    fn strike(&mut self) -> Result<(), Fault> {
        match &mut self.0 {
            Some((fault, calls @ 1..)) => {
                *calls -= 1;
                Err(*fault)
            }
            _ => Ok(()),
        }
    }
}

/// A store in memory is seen only by its own process, so a count tells it from the others.
struct InstallationNumber(u64);

impl Default for InstallationNumber {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Default)]
struct Cluster {
    installation: InstallationNumber,
    database: MemoryDatabase,
    listeners: Vec<mpsc::UnboundedSender<Notice>>,
}

impl Cluster {
    fn announce(&mut self, notice: &Notice) {
        self.listeners.retain(|listener| listener.send(notice.clone()).is_ok());
    }

    fn expire(&mut self, host: i64) {
        self.database.expire(host);
        self.announce(&Notice::Due);
    }
}

#[derive(Default)]
struct Host {
    number: i64,
    is_closed: bool,
    notices: Option<mpsc::UnboundedReceiver<Notice>>,
    commit_fault: PlannedFault,
    read_fault: PlannedFault,
    answers_to_lose: usize,
    component_reads: usize,
    flow_reads: usize,
}

/// A store that is gone when its last host is dropped. Faults and counts are each host's own.
pub struct MemoryStore {
    /// Where both are locked, this one is locked first.
    host: Mutex<Host>,
    cluster: Arc<Mutex<Cluster>>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryStore {
    /// The first host of an empty store.
    pub fn new() -> Self {
        Self::join(Arc::default())
    }

    /// A new host on the same data.
    pub fn another_host(&self) -> Self {
        Self::join(self.cluster.clone())
    }

    fn join(cluster: Arc<Mutex<Cluster>>) -> Self {
        let (listener, notices) = mpsc::unbounded_channel();
        cluster.lock().listeners.push(listener);
        let number = cluster.lock().database.join();
        Self { host: Mutex::new(Host { number, notices: Some(notices), ..Host::default() }), cluster }
    }

    /// Makes the next `count` commits fail and write nothing. A count of 0 ends the fault.
    pub fn fail_commits(&self, count: usize, fault: Fault) {
        self.host.lock().commit_fault = PlannedFault(Some((fault, count)));
    }

    /// Makes the next `count` reads fail, of whatever kind. A count of 0 ends the fault.
    pub fn fail_reads(&self, count: usize, fault: Fault) {
        self.host.lock().read_fault = PlannedFault(Some((fault, count)));
    }

    /// Applies the next `count` commits that pass, but answers [`CommitError::Unknown`]. As on PostgreSQL, the host has
    /// lost its lease by then, and has joined again.
    pub fn lose_answers(&self, count: usize) {
        self.host.lock().answers_to_lose = count;
    }

    /// Ends this host's lease. As on PostgreSQL, its next commit fails, and it then joins again under a new number.
    pub fn expire_lease(&self) {
        let host = self.host.lock();
        self.cluster.lock().expire(host.number);
    }

    /// How often [`CatalogStore::component_bytes`] has been called.
    pub fn component_reads(&self) -> usize {
        self.host.lock().component_reads
    }

    /// How often [`CatalogStore::flow`] has been called.
    pub fn flow_reads(&self) -> usize {
        self.host.lock().flow_reads
    }

    /// Runs `work` with this host's number, unless the store is closed.
    fn write<T>(&self, work: impl FnOnce(&mut Cluster, i64) -> Result<T>) -> Result<T> {
        let host = self.host.lock();
        if host.is_closed {
            return Err(Error::closed());
        }
        work(&mut self.cluster.lock(), host.number)
    }

    async fn read<T>(&self, work: impl FnOnce(&mut MemoryDatabase, i64) -> T) -> Result<T> {
        // Other tasks run while a real store reads, and tests of what they do meanwhile depend on it.
        tokio::task::yield_now().await;
        self.host.lock().read_fault.strike()?;
        self.write(|cluster, host| Ok(work(&mut cluster.database, host)))
    }

    fn change_catalog<T>(
        &self,
        tenant: &str,
        notice: Option<Notice>,
        change: impl FnOnce(&mut Catalog) -> Result<T>,
    ) -> Result<T> {
        self.write(|cluster, _| {
            let changed = cluster.database.change_catalog(tenant, change)?;
            if let Some(notice) = &notice {
                cluster.announce(notice);
            }
            Ok(changed)
        })
    }

    fn change_blobs<T>(&self, tenant: &str, change: impl FnOnce(&mut MemoryBlobs, i64) -> T) -> Result<T> {
        self.write(|cluster, host| Ok(cluster.database.change_blobs(tenant, |blobs| change(blobs, host))))
    }

    fn commit_now(&self, commit: Commit) -> CommitResult {
        let mut host = self.host.lock();
        if host.is_closed {
            return Err(Error::closed().into());
        }
        host.commit_fault.strike().map_err(Error::from)?;

        let mut cluster = self.cluster.lock();
        let tenant = commit.tenant.clone();
        let settled: Vec<_> = commit.settled_runs().collect();
        let mut result = cluster.database.commit(host.number, commit);
        if result.is_ok() && !settled.is_empty() {
            cluster.announce(&Notice::Settled { tenant: tenant.to_string(), runs: settled });
        }
        if result.is_ok() && host.answers_to_lose > 0 {
            host.answers_to_lose -= 1;
            cluster.expire(host.number);
            result = Err(CommitError::Unknown);
        }
        if !cluster.database.has_lease(host.number) {
            host.number = cluster.database.join();
        }
        result
    }
}

#[async_trait]
impl RunStore for MemoryStore {
    fn commit(&self, commit: Commit) -> Receipt {
        let (reply, receipt) = Receipt::pending();
        reply.send(self.commit_now(commit));
        receipt
    }

    async fn newest_id(&self) -> Result<RunId> {
        self.read(|database, _| database.newest_id()).await
    }

    async fn tenant_of(&self, id: RunId) -> Result<Option<String>> {
        self.read(|database, _| database.tenant_of(id)).await
    }

    async fn fingerprint_of_start(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<String>> {
        self.read(|database, _| database.fingerprint(tenant, &run_key::stored(owner, key))).await
    }

    async fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<RunId>> {
        self.read(|database, _| database.run_with_key(tenant, owner, key)).await
    }

    async fn state(&self, tenant: &str, id: RunId) -> Result<Option<StoredRun>> {
        self.read(|database, host| database.state(host, tenant, id)).await
    }

    async fn shown(&self, tenant: &str, id: RunId, visits: u32) -> Result<Option<StoredRun>> {
        self.read(|database, host| database.shown(host, tenant, id, visits)).await
    }

    async fn visits(&self, id: RunId, places: Range<u64>) -> Result<Vec<StoredVisit>> {
        self.read(|database, _| database.visits(id, places)).await
    }

    async fn version(&self, tenant: &str, id: RunId) -> Result<Option<StoredVersion>> {
        self.read(|database, _| database.version(tenant, id)).await
    }

    async fn pieces(&self, tenant: &str, digests: &[Digest]) -> Result<Vec<Piece>> {
        self.read(|database, _| database.pieces(tenant, digests)).await
    }

    async fn runs(&self, tenant: &str, filter: &Filter) -> Result<Vec<RunSummary>> {
        self.read(|database, _| database.runs(tenant, filter)).await
    }

    async fn count_matching(&self, tenant: &str, filter: &Filter) -> Result<u64> {
        Ok(self.runs(tenant, filter).await?.len() as u64)
    }

    async fn flows_with_paused_runs(&self, tenant: &str) -> Result<Vec<String>> {
        self.read(|database, _| database.flows_with_paused_runs(tenant)).await
    }

    async fn wake_paused(&self, tenant: &str, flow: &str) -> Result<bool> {
        self.write(|cluster, _| Ok(cluster.database.wake_paused(tenant, flow)))
    }

    async fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Result<Vec<(u64, RunSummary)>> {
        self.read(|database, _| database.causes(tenant, status)).await
    }

    async fn count(&self, tenant: &str, status: RunStatus) -> Result<i64> {
        self.read(|database, _| database.count(tenant, status)).await
    }

    async fn next_wake(&self, tenant: &str) -> Result<Option<Timestamp>> {
        self.read(|database, host| database.next_wake(host, tenant)).await
    }

    async fn claim_due(&self, tenant: &str, now: Timestamp, limit: u32) -> Result<Vec<RunId>> {
        self.read(|database, host| database.claim_due(host, tenant, now, limit)).await
    }

    async fn abandoned(&self, tenant: &str) -> Result<Vec<RunId>> {
        self.read(|database, host| database.abandoned(host, tenant)).await
    }

    async fn sweep(&self, tenant: &str, retention: &Retention) -> Result<bool> {
        self.write(|cluster, _| Ok(cluster.database.sweep(tenant, retention)))
    }

    async fn delete(&self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Result<Vec<RunId>> {
        self.write(|cluster, _| Ok(cluster.database.delete(tenant, runs, cutoff)))
    }

    async fn recording(&self, id: RunId, number: u64) -> Result<Option<String>> {
        self.read(|database, _| database.recording(id, number)).await
    }

    async fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Result<Vec<Digest>> {
        self.read(|database, _| database.holdings(tenant, id, limit)).await
    }

    /// Nothing is staged here.
    async fn release_staged(&self, _tenant: &str, _stager: i64) -> Result<()> {
        Ok(())
    }

    /// Deleting leaves nothing here.
    async fn purge(&self, _tenant: &str) -> Result<bool> {
        Ok(false)
    }

    async fn usage(&self, tenant: &str) -> Result<Usage> {
        self.read(|database, _| database.usage(tenant)).await
    }

    async fn tenants(&self) -> Result<Vec<String>> {
        self.read(|database, _| database.tenants()).await
    }
}

#[async_trait]
impl PlaceStore for MemoryStore {
    async fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<InLine>> {
        self.read(|database, _| database.coordination(line.tenant).line(line, limit)).await
    }

    async fn debounced(&self, line: Line<'_>) -> Result<Option<RunId>> {
        self.read(|database, _| database.coordination(line.tenant).debounced(line)).await
    }

    async fn next_flow_with_queue(&self, tenant: &str, from: &str) -> Result<Option<String>> {
        self.read(|database, _| {
            let flows = database.coordination(tenant).queued().map(|(flow, _)| flow);
            flows.filter(|flow| *flow >= from).min().map(String::from)
        })
        .await
    }

    async fn next_key_with_queue(&self, from: Line<'_>) -> Result<Option<String>> {
        self.read(|database, _| {
            let later = database
                .coordination(from.tenant)
                .queued()
                .filter(|(flow, key)| *flow == from.flow && *key >= from.key);
            later.map(|(_, key)| key).min().map(String::from)
        })
        .await
    }

    async fn holding(&self, tenant: &str, flow: &str) -> Result<u32> {
        self.read(|database, _| database.coordination(tenant).holders(flow).count() as u32).await
    }

    async fn rivals(&self, tenant: &str, flow: &str) -> Result<Vec<Rival>> {
        self.read(|database, _| database.coordination(tenant).rivals(flow)).await
    }

    async fn settle_rival(&self, tenant: &str, run: RunId) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.change_coordination(tenant, |coordination| coordination.settle_rival(run));
            Ok(())
        })
    }

    async fn blockers(&self, tenant: &str) -> Result<Vec<Blocker>> {
        self.read(|database, _| database.blockers(tenant)).await
    }
}

#[async_trait]
impl EventStore for MemoryStore {
    async fn next_event(&self, tenant: &str, awaited: &AwaitedEvent) -> Result<Option<Event>> {
        self.read(|database, _| database.coordination(tenant).next_event(awaited)).await
    }

    async fn events(&self, tenant: &str, name: &str, key: Option<&str>, before: i64, limit: u32) -> Result<Vec<Event>> {
        let is_wanted =
            |event: &&Event| event.name == name && key.is_none_or(|key| event.key == key) && event.sequence < before;
        self.read(|database, _| {
            database.coordination(tenant).events().rev().filter(is_wanted).take(limit as usize).cloned().collect()
        })
        .await
    }

    async fn fingerprint_of_event(&self, tenant: &str, key: &str) -> Result<Option<String>> {
        self.read(|database, _| database.fingerprint(tenant, &run_key::of_event(key))).await
    }

    async fn events_at(&self, tenant: &str, stage: EventStage) -> Result<Vec<Event>> {
        self.read(|database, _| database.coordination(tenant).events_at(stage)).await
    }

    async fn wake_waiters(&self, tenant: &str, events: &[Event]) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.wake_waiters(tenant, events);
            Ok(())
        })
    }

    async fn move_events(&self, tenant: &str, last: i64, from: EventStage, to: EventStage) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.change_coordination(tenant, |coordination| coordination.move_events(last, from, to));
            Ok(())
        })
    }
}

#[async_trait]
impl KeyStore for MemoryStore {
    async fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        self.read(|database, _| database.get(tenant, key)).await
    }

    async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>> {
        self.read(|database, _| database.keys(tenant, range)).await
    }

    async fn reads_are_current(&self, tenant: &str, transaction: &Transaction) -> Result<bool> {
        self.read(|database, _| database.reads_are_current(tenant, transaction)).await
    }

    async fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>> {
        self.read(|database, _| database.cached(tenant, key, now)).await
    }
}

#[async_trait]
impl CatalogStore for MemoryStore {
    async fn installation(&self) -> Result<Installation> {
        let number = self.cluster.lock().installation.0;
        Ok(Installation { id: format!("{number:016x}"), had_flows_in_format_1: false })
    }

    async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>> {
        self.read(|database, _| database.catalog(tenant).components(name)).await
    }

    async fn add_component(&self, tenant: &str, row: &ComponentRow, bytes: &[u8]) -> Result<ComponentRow> {
        self.change_catalog(tenant, Notice::of_plugin(tenant, &row.name), |catalog| {
            Ok(catalog.add_component(row, bytes))
        })
    }

    async fn newest_components(
        &self,
        tenant: &str,
        prefix: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<ComponentRow>> {
        self.read(|database, _| database.catalog(tenant).newest_components(prefix, after, limit)).await
    }

    async fn component_size(&self, tenant: &str, digest: &str) -> Result<Option<u64>> {
        self.read(|database, _| database.catalog(tenant).component_size(digest)).await
    }

    async fn remove_version(&self, tenant: &str, name: &str, version: u32) -> Result<()> {
        self.change_catalog(tenant, Notice::of_plugin(tenant, name), |catalog| catalog.remove_version(name, version))
    }

    async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        self.host.lock().component_reads += 1;
        self.read(|database, _| database.catalog(tenant).component_bytes(digest)).await
    }

    async fn remove_component(&self, tenant: &str, name: &str) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Removed { tenant: tenant.into() }), |catalog| {
            catalog.remove_component(name)
        })
    }

    async fn signature(&self, tenant: &str, digest: &str) -> Result<Option<String>> {
        self.read(|database, _| database.catalog(tenant).signature(digest)).await
    }

    async fn add_signature(&self, tenant: &str, digest: &str, signature: &str) -> Result<()> {
        self.change_catalog(tenant, None, |catalog| {
            catalog.add_signature(digest, signature);
            Ok(())
        })
    }

    async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>> {
        self.read(|database, _| database.catalog(tenant).flows(name)).await
    }

    async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>> {
        self.host.lock().flow_reads += 1;
        self.read(|database, _| database.catalog(tenant).flow(name, version)).await
    }

    async fn add_flow(&self, tenant: &str, name: &str, source: &str, pins: &str, at: Timestamp) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Flow { tenant: tenant.into(), name: name.into() }), |catalog| {
            catalog.add_flow(name, source, pins, at)
        })
    }

    async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Flow { tenant: tenant.into(), name: name.into() }), |catalog| {
            catalog.remove_flow(name)
        })
    }
}

#[async_trait]
impl BlobIndex for MemoryStore {
    async fn blob(&self, tenant: &str, digest: &Digest) -> Result<Option<StoredBlob>> {
        self.read(|database, _| database.blob(tenant, digest)).await
    }

    async fn begin_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<()> {
        self.change_blobs(tenant, |blobs, host| blobs.begin(host, copy, size, now))
    }

    async fn extend_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<bool> {
        self.change_blobs(tenant, |blobs, _| blobs.extend(copy, size, now))
    }

    async fn publish_blob(
        &self,
        tenant: &str,
        copy: CopyId,
        digest: &Digest,
        holder: Holder,
        now: Timestamp,
    ) -> Result<bool> {
        self.change_blobs(tenant, |blobs, host| blobs.publish(host, copy, digest, holder, now))
    }

    async fn discard_draft(&self, tenant: &str, copy: CopyId) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.discard_draft(copy))
    }

    async fn release_blobs(&self, tenant: &str, holder: Holder) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.release(holder))
    }

    async fn expire_blobs(&self, tenant: &str, now: Timestamp) -> Result<bool> {
        self.write(|cluster, _| Ok(cluster.database.expire_blobs(tenant, now)))
    }

    async fn discarded_blobs(&self, tenant: &str) -> Result<Vec<CopyId>> {
        self.read(|database, _| database.discarded_blobs(tenant)).await
    }

    async fn forget_blobs(&self, tenant: &str, copies: &[CopyId]) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.forget(copies))
    }
}

#[async_trait]
impl AdminStore for MemoryStore {
    async fn registered(&self, tenant: &str, kind: Registry, name: &str) -> Result<Option<String>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.registered(kind, name))).await
    }

    async fn list_registered(
        &self,
        tenant: &str,
        kind: Registry,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.list_registered(kind, after, limit))).await
    }

    async fn count_registered(&self, tenant: &str, kind: Registry) -> Result<u64> {
        Ok(self.list_registered(tenant, kind, "", u32::MAX).await?.len() as u64)
    }

    async fn find_registered(&self, kind: Registry, name: &str) -> Result<Vec<(String, String)>> {
        self.read(|database, _| database.find_registered(kind, name)).await
    }

    async fn register(
        &self,
        tenant: &str,
        kind: Registry,
        name: &str,
        seen: Option<&str>,
        value: Option<&str>,
    ) -> Result<()> {
        self.write(|cluster, _| {
            if cluster.database.read_admin(tenant, |admin| admin.registered(kind, name)).as_deref() != seen {
                return Err(Error::changed_meanwhile());
            }
            cluster.database.change_admin(tenant, |admin| match value {
                Some(value) => admin.registry.insert((kind, name.into()), value.into()),
                None => admin.registry.remove(&(kind, name.into())),
            });
            cluster.announce(&Notice::Registered { tenant: tenant.into(), kind, name: name.into() });
            Ok(())
        })
    }

    async fn put_audit_entry(&self, tenant: &str, id: RunId, entry: Option<&str>) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.change_admin(tenant, |admin| match entry {
                Some(entry) => admin.audit.insert(id, entry.into()),
                None => admin.audit.remove(&id),
            });
            Ok(())
        })
    }

    async fn audit_entries(&self, tenant: &str, before: Option<RunId>, limit: u32) -> Result<Vec<(RunId, String)>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.audit_entries(before, limit))).await
    }

    async fn costs(&self, tenant: &str, query: &CostQuery) -> Result<Vec<CostRow>> {
        self.read(|database, _| database.costs(tenant, query)).await
    }

    /// One call leaves nothing here.
    async fn erase(&self, tenant: &str, marker: &str) -> Result<bool> {
        self.write(|cluster, _| {
            cluster.database.erase(tenant, marker);
            Ok(false)
        })
    }

    async fn forget_tenant(&self, tenant: &str, marker: &str) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.forget_tenant(tenant, marker);
            Ok(())
        })
    }
}

#[async_trait]
impl ClusterStore for MemoryStore {
    fn is_shared(&self) -> bool {
        true
    }

    fn host(&self) -> Option<u16> {
        Some(self.host.lock().number as u16)
    }

    fn lease(&self) -> Option<i64> {
        let host = self.host.lock();
        self.cluster.lock().database.has_lease(host.number).then_some(host.number)
    }

    fn notices(&self) -> Option<mpsc::UnboundedReceiver<Notice>> {
        self.host.lock().notices.take()
    }

    async fn outstanding(&self, until: Timestamp) -> Result<Outstanding> {
        self.read(|database, host| database.outstanding(host, until)).await
    }

    async fn ask_for(&self, tenant: &str, run: RunId, urgent: bool) -> Result<()> {
        self.write(|cluster, _| {
            cluster.announce(&Notice::Wanted { tenant: tenant.into(), run, urgent });
            Ok(())
        })
    }

    async fn release(&self, tenant: &str) -> Result<()> {
        self.write(|cluster, host| {
            cluster.database.release(host, tenant);
            cluster.announce(&Notice::Due);
            Ok(())
        })
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn backup(&self, _file: &Path, _objects: &Objects) -> Result<()> {
        Err(Error::Unusable("a store in memory cannot be backed up".into()))
    }

    async fn shrink(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {
        self.host.lock().is_closed = true;
        self.expire_lease();
    }
}

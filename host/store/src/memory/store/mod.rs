//! One host's way into a [`MemoryDatabase`], with faults that a test can ask for. The modules here add the traits.

mod admin;
mod blobs;
mod catalog;
mod coordination;
mod keys;
mod runs;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::database::MemoryDatabase;
use crate::model::{Cause, Error, Notice, Outstanding, Result, RunId};
use crate::objects::Objects;
use crate::traits::{ClusterStore, Store};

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

    /// Applies the next `count` commits that pass, but answers [`crate::CommitError::Unknown`]. As on PostgreSQL,
    /// the host has lost its lease by then, and has joined again.
    pub fn lose_answers(&self, count: usize) {
        self.host.lock().answers_to_lose = count;
    }

    /// Ends this host's lease. As on PostgreSQL, its next commit fails, and it then joins again under a new number.
    pub fn expire_lease(&self) {
        let host = self.host.lock();
        self.cluster.lock().expire(host.number);
    }

    /// How often [`crate::CatalogStore::component_bytes`] has been called.
    pub fn component_reads(&self) -> usize {
        self.host.lock().component_reads
    }

    /// How often [`crate::CatalogStore::flow`] has been called.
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

    /// A change of the database that cannot be refused, and that no other host is told of.
    fn change<T>(&self, work: impl FnOnce(&mut MemoryDatabase) -> T) -> Result<T> {
        self.write(|cluster, _| Ok(work(&mut cluster.database)))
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

//! What an attempt under way asks of its run and of the store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use stepbox_core::effect::Isolation;
use stepbox_core::failure::Failure;
use stepbox_core::kv::{Bytes, Scan, Transaction, owner_prefix};
use stepbox_core::machine::AttemptSpec;
use stepbox_core::protocol::{AttemptStart, OutsideWrite, intent_holds};
use stepbox_sandbox::{AttemptHost, BlobHost};
use tokio::sync::OwnedSemaphorePermit;

use super::blobs::AttemptBlobs;
use super::contract::{Aborted, RunLink};
use crate::account::memory::Reservation;
use crate::env::TenantEnv;
use crate::kv::Keys;
use crate::limits::quotas::Quotas;
use crate::retry::Outages;

/// The parts of a tenant that its attempts reach.
pub(crate) struct AttemptParts {
    pub env: Arc<TenantEnv>,
    pub keys: Arc<Keys>,
    pub quotas: Arc<Quotas>,
    pub outages: Arc<Outages>,
}

impl AttemptParts {
    pub(crate) fn new(env: Arc<TenantEnv>, quotas: Arc<Quotas>) -> Self {
        Self { env, keys: Arc::default(), quotas, outages: Arc::default() }
    }

    pub(super) fn before_handling(&self, bytes: u64) -> impl Future<Output = ()> {
        self.env.account.cpu.before_handling(bytes)
    }
}

pub(crate) fn without_prefix(mut keys: Vec<String>, prefix: &str) -> Vec<String> {
    for key in &mut keys {
        key.drain(..prefix.len());
    }
    keys
}

pub(super) struct RunningAttempt {
    pub parts: Arc<AttemptParts>,
    pub spec: Arc<AttemptSpec>,
    pub run: RunLink,
    /// What goes before its keys, if it calls a plug-in.
    pub key_prefix: Option<String>,
    has_unflushed_writes: AtomicBool,
    has_unflushed_outputs: AtomicBool,
    has_written: AtomicBool,
    /// Made on first use.
    blobs: OnceLock<AttemptBlobs>,
    memory: Mutex<Option<Reservation>>,
    /// See [`stepbox_sandbox::Access::wait_near_origin`].
    pub seats: Mutex<Vec<OwnedSemaphorePermit>>,
}

/// An intent that the run has been told of. It is withdrawn on drop, unless its write has begun.
struct PendingIntent<'a> {
    run: &'a RunLink,
    write: Option<OutsideWrite>,
}

impl Drop for PendingIntent<'_> {
    fn drop(&mut self) {
        if let Some(write) = self.write.take() {
            self.run.withdraw(write);
        }
    }
}

impl From<Aborted> for Failure {
    fn from(_: Aborted) -> Self {
        Self::temporary("unreachable", "the attempt was stopped")
    }
}

#[async_trait::async_trait]
impl AttemptHost for RunningAttempt {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, Failure> {
        self.flush_if(&self.has_unflushed_writes).await?;
        let prefixed = self.key_prefix.as_ref().map(|prefix| format!("{prefix}{key}"));
        let key = prefixed.as_deref().unwrap_or(key);
        // A queued write may yet fail, so only an attempt whose reads are checked in its commit may see one.
        if self.spec.callee.isolation() == Isolation::Serializable
            && let Some(queued) = self.parts.keys.queued(key)
        {
            return Ok(queued);
        }
        let env = &self.parts.env;
        self.read_store(|| env.store().get(&env.name, key)).await
    }

    async fn keys(&self, scan: &Scan) -> Result<Vec<String>, Failure> {
        self.flush_if(&self.has_unflushed_writes).await?;
        let env = &self.parts.env;
        let prefix = self.key_prefix.as_deref().unwrap_or_default();
        let scan = scan.within(prefix);
        Ok(without_prefix(self.read_store(|| env.store().keys(&env.name, &scan)).await?, prefix))
    }

    fn has_had_turn(&self) {
        self.seats.lock().clear();
    }

    fn has_room(&self) -> bool {
        self.spec.is_compensation || self.parts.quotas.check_storage(0).is_ok()
    }

    async fn before_outside_read(&self) -> Result<(), Failure> {
        self.flush_if(&self.has_unflushed_outputs).await
    }

    async fn before_handling(&self, bytes: u64) {
        self.parts.before_handling(bytes).await;
    }

    fn hold_memory(&self, bytes: u64) {
        *self.memory.lock() = Some(self.parts.env.account.memory.charge(None, bytes));
    }

    fn blobs(&self) -> Option<&dyn BlobHost> {
        let is_owners_code = self.spec.plugin.as_ref().is_some_and(|call| call.own().is_some());
        Some(self.blobs.get_or_init(|| AttemptBlobs::new(self.run.blobs.clone(), is_owners_code)))
    }

    async fn intend(&self, effect: &str, target: &str) -> Result<(), Failure> {
        let store = self.parts.env.store();
        let write = self.masked_write(effect, target);
        loop {
            let lease_before = store.lease();
            let mut intent = PendingIntent { run: &self.run, write: Some(write.clone()) };
            self.run.intend(write.clone()).await?;
            if intent_holds(lease_before, store.lease()) {
                intent.write = None;
                self.has_written.store(true, Ordering::Relaxed);
                return Ok(());
            }
        }
    }

    fn withdraw(&self, effect: &str, target: &str) {
        self.run.withdraw(self.masked_write(effect, target));
    }
}

impl RunningAttempt {
    pub(super) fn new(parts: Arc<AttemptParts>, start: &AttemptStart, spec: Arc<AttemptSpec>, run: RunLink) -> Self {
        Self {
            parts,
            key_prefix: spec.plugin.as_ref().map(|call| owner_prefix(&call.path)),
            spec,
            run,
            has_unflushed_writes: start.has_unflushed_writes.into(),
            has_unflushed_outputs: start.has_unflushed_outputs.into(),
            has_written: false.into(),
            blobs: OnceLock::new(),
            seats: Mutex::default(),
            memory: Mutex::default(),
        }
    }

    /// Why a blob that it needed could not be read.
    pub(super) fn blob_fault(&self) -> Option<&Failure> {
        self.blobs.get()?.fault.get()
    }

    /// Whether it has begun an outside write.
    pub(super) fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    /// Whether an attempt that only read saw the keys as they all were at one moment.
    pub(super) async fn reads_are_consistent(&self, read: &Transaction) -> Result<bool, Failure> {
        if read.reads.len() + read.scans.len() <= 1 {
            return Ok(true);
        }
        let env = &self.parts.env;
        self.read_store(|| env.store().reads_are_current(&env.name, read)).await
    }

    async fn flush_if(&self, is_needed: &AtomicBool) -> Result<(), Failure> {
        if is_needed.load(Ordering::Relaxed) {
            self.run.flush().await?;
            self.has_unflushed_writes.store(false, Ordering::Relaxed);
            self.has_unflushed_outputs.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Waits out a store that is away, since that is not the step's fault.
    async fn read_store<T, F: Future<Output = stepbox_store::Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let result = self.parts.outages.retry_while_unavailable(self.parts.env.clock(), read).await;
        result.map_err(|why| Failure::defect("unreachable", why.to_string()))
    }

    fn masked_write(&self, effect: &str, target: &str) -> OutsideWrite {
        let mut target = target.to_owned();
        self.parts.env.access().mask(&mut target);
        OutsideWrite { effect: effect.into(), target }
    }
}

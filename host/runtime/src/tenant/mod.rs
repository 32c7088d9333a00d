//! One tenant: the public handle, and all that the host keeps for it. Tenants share none of this.

pub(crate) mod attention;
pub(crate) mod components;
pub(crate) mod flows;
mod operations;
pub(crate) mod runs;
pub(crate) mod start;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use stepbox_core::signature::Signature;
use stepbox_sandbox::{Access, Artifacts};
use stepbox_store::{RunId, Usage};
use tokio::sync::{Notify, Semaphore, broadcast, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::flows::Flows;
use crate::builder::Mode;
use crate::driver::{self, Message};
use crate::gates::{Bucket, Gate};
use crate::host::Shared;
use crate::keys::Keys;
use crate::metrics::Counters;
use crate::scheduler::{self, Alarm};
use crate::{Error, Host, Policy, Result, RunEvent};

/// How many of a tenant's runs are held in memory. Further ones wait their turn in the store.
const MAX_HELD: usize = 10_000;
/// How many events a subscriber may fall behind.
const EVENT_BACKLOG: usize = 4096;
const CHECKS_AT_ONCE: usize = 2;

/// A handle on one tenant. Clones share the tenant.
#[derive(Clone)]
pub struct Tenant {
    pub(crate) space: Arc<Space>,
    actor: Option<String>,
    /// Keeps the host running.
    _host: Host,
}

impl Tenant {
    pub(crate) fn new(host: Host, space: Arc<Space>) -> Self {
        Self { space, actor: None, _host: host }
    }

    /// The tenant's name.
    pub fn name(&self) -> &str {
        &self.space.name
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        Policy(self.space.policy())
    }

    /// A handle whose cancels, resumes, verdicts and signals the history credits to `who`.
    #[must_use]
    pub fn acting_as(self, who: &str) -> Self {
        Self { actor: Some(who.into()), ..self }
    }
}

impl std::fmt::Debug for Tenant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name()).finish_non_exhaustive()
    }
}

pub(crate) struct Space {
    pub host: Arc<Shared>,
    pub name: Arc<str>,
    /// Stands for the tenant wherever tenants take turns.
    pub lane: u64,
    access: RwLock<Arc<Access>>,
    pub artifacts: Artifacts,
    pub keys: Keys,
    gates: Mutex<HashMap<String, Arc<Gate>>>,
    pub counters: Counters,
    pub degraded: attention::DegradedSteps,
    usage: Mutex<Usage>,
    starts: Bucket,

    /// One change to components or flows at a time.
    catalog: tokio::sync::Mutex<()>,
    checks: Arc<Semaphore>,
    signatures: Mutex<HashMap<String, Arc<Signature>>>,
    flows: Mutex<Flows>,

    /// The runs that a driver holds. No run has two drivers.
    pub held: Mutex<HashMap<RunId, mpsc::UnboundedSender<Message>>>,
    /// Told of each commit of the runs that someone waits for.
    pub watched: Mutex<HashMap<RunId, watch::Sender<()>>>,
    pub events: broadcast::Sender<Arc<RunEvent>>,
    pub alarm: Alarm,
    /// When the store last failed one of its runs.
    pub outage: Mutex<Option<std::time::Instant>>,
    /// Rung when a flow or the policy has changed.
    pub triggers_changed: Notify,
    pub stop: CancellationToken,
    pub tasks: TaskTracker,
}

impl Space {
    pub(crate) async fn open(host: Arc<Shared>, name: &str, policy: Policy) -> Result<Arc<Self>> {
        static LANES: AtomicU64 = AtomicU64::new(0);
        let access = Access::new(name.into(), policy.0, host.settings.secrets.clone());
        access.learn_secrets(None).await;
        let artifacts = host.settings.artifact_dir.clone().unwrap_or_else(|| host.settings.data_dir.join("artifacts"));
        let space = Arc::new(Self {
            name: name.into(),
            lane: LANES.fetch_add(1, Ordering::Relaxed),
            access: RwLock::new(access.into()),
            artifacts: Artifacts::new(artifacts.join(name), &host.sandbox),
            keys: Keys::default(),
            gates: Mutex::default(),
            counters: host.metrics.counters(name),
            usage: host.store.usage(name).await.map_err(Error::store)?.into(),
            starts: Bucket::default(),
            degraded: Default::default(),
            catalog: Default::default(),
            checks: Semaphore::new(CHECKS_AT_ONCE).into(),
            outage: Mutex::default(),
            signatures: Mutex::default(),
            flows: Mutex::default(),
            held: Mutex::default(),
            watched: Mutex::default(),
            events: broadcast::Sender::new(EVENT_BACKLOG),
            alarm: Alarm::default(),
            triggers_changed: Notify::new(),
            stop: host.stop.child_token(),
            tasks: TaskTracker::new(),
            host,
        });
        if space.host.settings.mode == Mode::All {
            // Listed before the tenant can start anything, so that none of them has a driver.
            let abandoned = space.host.store.abandoned(name).await.map_err(Error::store)?;
            space
                .tasks
                .spawn(space.stop.clone().run_until_cancelled_owned(scheduler::wake_runs(space.clone(), abandoned)));
            space.tasks.spawn(space.stop.clone().run_until_cancelled_owned(scheduler::sweep_runs(space.clone())));
            space.tasks.spawn(space.stop.clone().run_until_cancelled_owned(crate::triggers::supervise(space.clone())));
        }
        Ok(space)
    }

    pub(crate) async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        // If this fails, they are freed with the lease.
        let _ = self.host.store.release(&self.name).await;
        self.host.code.forget(self.lane, None);
    }

    /// Reads the tenant's flows or components off the runtime's threads. The turn goes with the work, which cannot be
    /// stopped, so that no tenant fills the threads that all need.
    pub(crate) async fn checking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let turn = self.checks.clone().acquire_owned().await;
        crate::error::blocking(move || (work(), turn).0).await
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        self.access.read().clone()
    }

    pub(crate) fn policy(&self) -> Arc<stepbox_core::policy::Policy> {
        self.access.read().policy().clone()
    }

    pub(crate) async fn set_policy(&self, policy: Policy) {
        let access = Access::new(self.name.to_string(), policy.0, self.host.settings.secrets.clone());
        access.learn_secrets(Some(&self.access())).await;
        *self.access.write() = access.into();
        self.triggers_changed.notify_one();
    }

    pub(crate) fn gate(&self, component: &str) -> Arc<Gate> {
        self.gates.lock().entry(component.into()).or_insert_with(|| Gate::new().into()).clone()
    }

    pub(crate) fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub(crate) fn set_usage(&self, usage: Usage) {
        *self.usage.lock() = usage;
    }

    pub(crate) async fn refresh_usage(&self) {
        self.host.store.usage(&self.name).await.into_iter().for_each(|usage| self.set_usage(usage));
    }

    /// Refuses to store `more` bytes past the tenant's quota.
    pub(crate) fn check_storage(&self, more: u64) -> Result<()> {
        let limit = self.policy().limits.storage;
        if self.usage().bytes.max(0) as u64 + more >= limit {
            let message =
                format!("the tenant's storage is full: `limits.storage` is {}", stepbox_core::units::show_size(limit));
            return Err(Error::OverQuota { message, retry_after: std::time::Duration::from_secs(60) });
        }
        Ok(())
    }

    pub(crate) fn check_payload(&self, what: &str, value: &Value) -> Result<()> {
        let (size, limit) = (stepbox_core::value::size(value), self.policy().limits.payload);
        if size > limit {
            return Err(Error::TooLarge(format!("{what} is {size} bytes, and `limits.payload` allows {limit}")));
        }
        Ok(())
    }

    /// How many more runs may be held.
    pub(crate) fn room(&self) -> usize {
        MAX_HELD.saturating_sub(self.held.lock().len())
    }

    /// Sees that a driver holds the stored run `id`.
    pub(crate) fn take_up(self: &Arc<Self>, id: RunId) {
        self.tell(id, None);
    }

    /// Gives `message` to the driver of run `id`. While the tenant is stopping, it may be dropped.
    pub(crate) fn tell(self: &Arc<Self>, id: RunId, message: Option<Message>) {
        let mut held = self.held.lock();
        if !self.stop.is_cancelled() {
            let mailbox = held.entry(id).or_insert_with(|| driver::resume(self.clone(), id));
            message.into_iter().for_each(|message| _ = mailbox.send(message));
        }
    }
}

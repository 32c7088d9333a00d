//! A host: its store, what its tenants share, and the tenants themselves.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use stepbox_core::policy::Policy;
use stepbox_sandbox::Interfaces;
use stepbox_store::{Database, MemoryStore, Notice, Registry, Store};
use tokio::sync::{Notify, OwnedMutexGuard, RwLockReadGuard, Semaphore, mpsc};
use tokio_util::sync::DropGuard;

use crate::account::cpu::blocking;
use crate::clock::SystemClock;
use crate::cluster;
use crate::credentials::Credentials;
use crate::env::HostEnv;
use crate::error::{Error, Result, check_name};
use crate::prune::prune_if_full;
use crate::settings::{Mode, Settings};
use crate::tenant::{SharedParts, TenantState};

/// For how many seconds a value that nothing holds stays in memory, at least. It goes within twice that.
const UNUSED_VALUES_STAY: u32 = 30;
const TOKEN_READS_AT_ONCE: usize = 4;

/// Every so many looks for work, a host goes through all tenants' queues.
const LOOKS_BETWEEN_QUEUES: u32 = 15;

#[derive(Clone, PartialEq)]
pub(crate) enum Source {
    /// The embedder, or a file.
    Configured,
    Stored(StoredPolicy),
}

/// A tenant's policy as the registry has it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredPolicy {
    /// `None` while the tenant is being erased.
    pub text: Option<String>,
    /// Tells the tenant from an erased one of the same name.
    pub since: Timestamp,
}

/// The tenants whose stored policies may have changed. `None` stands for all.
pub(crate) type StaleTenants = mpsc::UnboundedReceiver<Option<String>>;

/// A lock for each name.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub(crate) async fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            // Whoever holds a lock, or waits for it, has a clone.
            prune_if_full(&mut locks, |lock| Arc::strong_count(lock) > 1);
            locks.entry(name.into()).or_default().clone()
        };
        // Tokio could otherwise put a task off before it has taken its place in line.
        tokio::task::coop::unconstrained(lock.lock_owned()).await
    }
}

pub(crate) struct HostState {
    pub env: Arc<HostEnv>,
    pub shared: SharedParts,
    pub tenants: RwLock<BTreeMap<String, Arc<TenantState>>>,
    pub credentials: RwLock<Credentials>,
    /// Anyone can send a token, so looking for one may take only a part of what the store serves at once.
    pub token_reads: Semaphore,
    /// Where each tenant's policy comes from.
    pub sources: Mutex<HashMap<String, Source>>,
    /// By name. A stored policy is read and applied in one turn.
    pub syncing: Turns,
    /// By name. Changes of one tenant go in order, and wait for no other tenant's.
    changing: Turns,
    /// Each change holds it for reading, and a shutdown for writing.
    changes_under_way: tokio::sync::RwLock<()>,
    _stop_on_drop: DropGuard,
}

impl HostState {
    pub(crate) async fn open(settings: Settings, interfaces: Interfaces) -> Result<(Arc<Self>, StaleTenants)> {
        let store = open_store(&settings).await?;
        let shared = SharedParts::new(&settings, interfaces)?;
        let env = HostEnv::new(settings, store, Arc::new(SystemClock)).await?;
        let host = Arc::new(Self {
            shared,
            tenants: RwLock::default(),
            credentials: RwLock::default(),
            token_reads: Semaphore::new(TOKEN_READS_AT_ONCE),
            sources: Mutex::default(),
            syncing: Turns::default(),
            changing: Turns::default(),
            changes_under_way: Default::default(),
            _stop_on_drop: env.stop.clone().drop_guard(),
            env,
        });
        let stop = &host.env.stop;
        let may_be_due = Arc::new(Notify::new());
        let (stale, stale_tenants) = mpsc::unbounded_channel();
        if let Some(notices) = host.env.store.notices() {
            tokio::spawn(follow_notices(Arc::downgrade(&host), notices, may_be_due.clone(), stale));
            if host.env.settings.mode == Mode::All {
                tokio::spawn(stop.clone().run_until_cancelled_owned(look_for_work(Arc::downgrade(&host), may_be_due)));
            }
        }
        tokio::spawn(stop.clone().run_until_cancelled_owned(drop_unused_values(Arc::downgrade(&host))));
        Ok((host, stale_tenants))
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<Arc<TenantState>> {
        let tenant = self.tenants.read().get(name).cloned();
        tenant.ok_or_else(|| Error::no_tenant(name))
    }

    pub(crate) async fn set_tenant(&self, name: &str, policy: Arc<Policy>) -> Result<Arc<TenantState>> {
        check_name("a tenant", name)?;
        // Before any wait, so that a revoked token stops working at once.
        self.credentials.write().set(name, &policy)?;
        let _turn = self.turn_to_change(name).await;
        if self.env.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        if let Ok(tenant) = self.tenant(name) {
            tenant.env.set_policy(policy).await;
            return Ok(tenant);
        }
        let opened = TenantState::open(self.env.clone(), &self.shared, name, policy.clone()).await;
        if opened.is_err() {
            self.credentials.write().remove_if_from(name, &policy);
            self.shared.metrics.forget_tenant(name);
        }
        let tenant = Arc::new(opened?);
        self.tenants.write().insert(name.into(), tenant.clone());
        Ok(tenant)
    }

    pub(crate) async fn remove_tenant(&self, name: &str) -> Result<()> {
        self.credentials.write().remove(name);
        let _turn = self.turn_to_change(name).await;
        let tenant = self.tenant(name)?;
        self.tenants.write().remove(name);
        self.shared.metrics.forget_tenant(name);
        tenant.close(&self.shared).await;
        Ok(())
    }

    async fn turn_to_change(&self, name: &str) -> (OwnedMutexGuard<()>, RwLockReadGuard<'_, ()>) {
        (self.changing.take(name).await, self.changes_under_way.read().await)
    }

    pub(crate) async fn shutdown(&self) {
        self.env.stop.cancel();
        let _no_changes = self.changes_under_way.write().await;
        let tenants: Vec<_> = self.tenants.read().values().cloned().collect();
        for tenant in tenants {
            tenant.close(&self.shared).await;
        }
        self.env.store.close().await;
    }
}

async fn open_store(settings: &Settings) -> Result<Arc<dyn Store>> {
    if settings.is_in_memory {
        return Ok(Arc::new(MemoryStore::new()));
    }
    let folder = settings.data_dir.clone();
    let opened = match (&settings.database, settings.mode) {
        (Some(_), Mode::ReadOnly) => {
            return Err(Error::Setup("`read_only` is for a data folder; with a database, use `paused`".into()));
        }
        (Some(url), _) => {
            let database = Database { url: url.clone(), lease: settings.lease };
            stepbox_store::connect(&database).await
        }
        (None, Mode::ReadOnly) => blocking(move || stepbox_store::open_read_only(&folder)).await?,
        (None, _) => blocking(move || stepbox_store::open(&folder)).await?,
    };
    opened.map_err(Error::store)
}

/// Holds the host weakly, so that dropping its last handle still stops it.
async fn follow_notices(
    host: Weak<HostState>,
    mut notices: mpsc::UnboundedReceiver<Notice>,
    may_be_due: Arc<Notify>,
    stale: mpsc::UnboundedSender<Option<String>>,
) {
    while let Some(notice) = notices.recv().await {
        // A host that does not follow stored policies has dropped the receiver.
        let _ = match &notice {
            Notice::Registered { tenant, kind: Registry::Policy, .. } => stale.send(Some(tenant.clone())),
            Notice::Missed => stale.send(None),
            _ => Ok(()),
        };
        if matches!(notice, Notice::Due | Notice::Missed) {
            may_be_due.notify_one();
        }
        if notice == Notice::Due {
            continue;
        }
        let Some(host) = host.upgrade() else { return };
        let tenants = host.tenants.read();
        match cluster::addressee(&notice) {
            Some(name) => {
                if let Some(tenant) = tenants.get(name) {
                    cluster::act_on(&notice, &tenant.runs);
                }
            }
            None => {
                for tenant in tenants.values() {
                    cluster::act_on(&notice, &tenant.runs);
                }
            }
        }
    }
}

/// Other hosts set timers too, and die. One request asks for all tenants, so that idle ones cost the store nothing.
async fn look_for_work(host: Weak<HostState>, may_be_due: Arc<Notify>) {
    for look in (1..=LOOKS_BETWEEN_QUEUES).cycle() {
        let may_have_lost_a_host = tokio::time::timeout(cluster::LOOK_EVERY, may_be_due.notified()).await.is_ok();
        let Some(env) = host.upgrade().map(|host| host.env.clone()) else { return };
        let mut outstanding = cluster::outstanding(&env).await;
        // A host that frees a place sees to its queue, unless it dies first or is paused. Going through all queues
        // takes long.
        if !may_have_lost_a_host && look != LOOKS_BETWEEN_QUEUES {
            outstanding.with_queues.clear();
        }
        let Some(host) = host.upgrade() else { return };
        cluster::take_up(outstanding, |name| Some(host.tenant(name).ok()?.runs.clone()));
    }
}

async fn drop_unused_values(host: Weak<HostState>) {
    for second in (1..=UNUSED_VALUES_STAY).cycle() {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let Some(host) = host.upgrade() else { return };
        if host.env.resources.memory.is_full() {
            for tenant in host.tenants.read().values() {
                tenant.env.account.memory.drop_unused_values();
            }
        } else if second == UNUSED_VALUES_STAY {
            for tenant in host.tenants.read().values() {
                tenant.env.account.memory.age_values();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_the_locks_in_use_are_kept() {
        let turns = Turns::default();
        let _held = turns.take("held").now_or_never().unwrap();
        for name in 0..1000 {
            assert!(turns.take(&name.to_string()).now_or_never().is_some());
        }
        assert!(turns.0.lock().len() < 20);
        assert!(turns.take("held").now_or_never().is_none());
    }
}

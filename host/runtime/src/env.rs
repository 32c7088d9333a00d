//! What every part of a host, and of a tenant, is built on: the store, the clock, the settings and the policy.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use stepbox_core::policy::Policy;
use stepbox_sandbox::{Access, SecretStore, StandIn};
use stepbox_store::{MemoryStore, Objects, RunId, Store};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::account::fair::TenantId;
use crate::account::{Account, Resources};
use crate::backlog::Backlog;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::settings::{Mode, Settings};
use crate::vault::Vault;

const BLOBS_DELETED_AT_ONCE: usize = 8;

pub(crate) struct HostEnv {
    pub settings: Settings,
    pub store: Arc<dyn Store>,
    pub objects: Objects,
    pub vault: Arc<Vault>,
    secrets: Option<SecretStore>,
    /// Takes the place of all that is outside, in a test or a backtest.
    stand_in: Option<Arc<dyn StandIn>>,
    pub clock: Arc<dyn Clock>,
    pub resources: Resources,
    pub stop: CancellationToken,
    newest_id: Mutex<RunId>,
}

impl HostEnv {
    pub(crate) async fn new(settings: Settings, store: Arc<dyn Store>, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        let newest_id = store.newest_id().await.map_err(Error::store)?;
        let objects = if settings.is_in_memory {
            Objects::in_memory()
        } else {
            Objects::open(settings.blobs.as_deref(), &settings.data_dir).map_err(Error::store)?
        };
        store.unpack_blobs(&objects).await.map_err(Error::store)?;
        let vault = Arc::new(Vault::new(&settings.secret_keys)?);
        let secrets = vault.behind(settings.secrets.clone(), store.clone());
        let resources = Resources::new(settings.working_memory);
        Ok(Arc::new(Self {
            settings,
            store,
            objects,
            vault,
            secrets,
            stand_in: None,
            clock,
            resources,
            stop: CancellationToken::new(),
            newest_id: newest_id.into(),
        }))
    }

    /// A host with this one's threads and memory, an empty store, and no way out but `stand_in`.
    pub(crate) fn isolated(
        &self,
        clock: Arc<dyn Clock>,
        stand_in: Arc<dyn StandIn>,
        secrets: SecretStore,
    ) -> Arc<Self> {
        let Settings { public_url, classifier, .. } = &self.settings;
        Arc::new(Self {
            settings: Settings {
                public_url: public_url.clone(),
                classifier: classifier.clone(),
                ..Settings::default()
            },
            store: Arc::new(MemoryStore::new()),
            objects: Objects::in_memory(),
            vault: self.vault.clone(),
            secrets: Some(secrets),
            stand_in: Some(stand_in),
            newest_id: RunId::at(clock.now()).into(),
            clock,
            resources: self.resources.clone(),
            stop: self.stop.child_token(),
        })
    }

    /// Deletes their objects and then their rows. Says whether there were any.
    pub(crate) async fn delete_some_discarded_blobs(&self, tenant: &str) -> stepbox_store::Result<bool> {
        let copies = self.store.discarded_blobs(tenant).await?;
        if copies.is_empty() {
            return Ok(false);
        }
        let delete = |copy| self.objects.delete(tenant, copy);
        stream::iter(copies.clone()).map(Ok).try_for_each_concurrent(BLOBS_DELETED_AT_ONCE, delete).await?;
        self.store.forget_blobs(tenant, &copies).await?;
        Ok(true)
    }

    pub(crate) fn next_run_id(&self, now: Timestamp) -> RunId {
        let host = self.store.host().unwrap_or_else(|| fastrand::u16(..));
        let mut newest = self.newest_id.lock();
        *newest = newest.next(now, host);
        *newest
    }
}

pub(crate) struct TenantEnv {
    pub host: Arc<HostEnv>,
    pub name: Arc<str>,
    pub id: TenantId,
    pub account: Account,
    access: RwLock<Arc<Access>>,
    pub policy_changed: Notify,
    /// Told when one of its tokens may have been revoked.
    pub tokens_changed: watch::Sender<()>,
    pub backlog: Backlog,
    /// Notified when a sweep may find more than the last one did.
    pub retention_changed: Notify,
    pub stop: CancellationToken,
    /// The tasks that a shutdown waits for.
    pub tasks: TaskTracker,
}

impl TenantEnv {
    pub(crate) async fn new(host: Arc<HostEnv>, name: &str, policy: Arc<Policy>) -> Arc<Self> {
        Self::with_id(host, name, policy, TenantId::unique()).await
    }

    /// Those with one `id` share their turns at threads and slots.
    pub(crate) async fn with_id(host: Arc<HostEnv>, name: &str, policy: Arc<Policy>, id: TenantId) -> Arc<Self> {
        let account = Account::new(&host.resources, id, policy.limits.working_memory);
        let mut access = Access::new(name.into(), policy, host.secrets.clone());
        if let Some(stand_in) = &host.stand_in {
            access.use_stand_in(stand_in.clone());
        }
        access.learn_secrets(None).await;
        Arc::new(Self {
            name: name.into(),
            id,
            account,
            access: RwLock::new(access.into()),
            policy_changed: Notify::new(),
            tokens_changed: watch::Sender::default(),
            backlog: Backlog::default(),
            retention_changed: Notify::new(),
            stop: host.stop.child_token(),
            tasks: TaskTracker::new(),
            host,
        })
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.host.store
    }

    /// Makes a read of the store in the tenant's turn.
    pub(crate) async fn read<T>(&self, read: impl Future<Output = stepbox_store::Result<T>>) -> Result<T> {
        self.account.read(read).await.map_err(Error::store)
    }

    pub(crate) fn clock(&self) -> &dyn Clock {
        &*self.host.clock
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.host.settings
    }

    /// The policy in force, with the tenant's connections and secrets.
    pub(crate) fn access(&self) -> Arc<Access> {
        self.access.read().clone()
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.access.read().policy().clone()
    }

    /// Whether the policy grants schedules, and this host starts triggers.
    pub(crate) fn ticks_schedules(&self) -> bool {
        self.policy().triggers.cron && self.settings().mode == Mode::All
    }

    pub(crate) async fn set_policy(&self, policy: Arc<Policy>) {
        let keeps = |policy: &Policy| (policy.limits.keep, policy.limits.keep_failed, policy.limits.keep_events);
        let changes_retention = keeps(&policy) != keeps(&self.policy());
        let mut access = Access::new(self.name.to_string(), policy, self.host.secrets.clone());
        access.keep_counting_requests(&self.access());
        access.learn_secrets(Some(&self.access())).await;
        self.account.memory.set_limit(access.policy().limits.working_memory);
        *self.access.write() = access.into();
        self.policy_changed.notify_one();
        self.tokens_changed.send_replace(());
        if changes_retention {
            self.retention_changed.notify_one();
        }
    }

    /// Keeps the tenant from being closed, and so from being erased, until the token is dropped. A request that has
    /// outlasted its tenant must store nothing, since another tenant may have the name by now.
    pub(crate) fn hold_open(&self) -> Result<TaskTrackerToken> {
        let token = self.tasks.token();
        if self.stop.is_cancelled() { Err(Error::stopping()) } else { Ok(token) }
    }

    /// Runs `work` in the background, until the tenant stops.
    pub(crate) fn spawn_until_stopped(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }
}

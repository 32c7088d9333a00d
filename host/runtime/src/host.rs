//! A host: its store, what its tenants share, and the tenants themselves.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use stepbox_core::policy::Policy;
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_sandbox::Interfaces;
use stepbox_store::{Database, Notice, Store};
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::clock::SystemClock;
use crate::cluster;
use crate::env::HostEnv;
use crate::error::{Error, Result};
use crate::limits::checks::blocking;
use crate::settings::{Mode, Settings};
use crate::tenant::{SharedParts, TenantState};

pub(crate) struct HostState {
    pub env: Arc<HostEnv>,
    pub shared: SharedParts,
    pub tenants: RwLock<BTreeMap<String, Arc<TenantState>>>,
    /// One change of tenants at a time.
    changing: tokio::sync::Mutex<()>,
    _stop_on_drop: DropGuard,
}

impl HostState {
    pub(crate) async fn open(settings: Settings, interfaces: Interfaces) -> Result<Arc<Self>> {
        let store = open_store(&settings).await?;
        let shared = SharedParts::new(&settings, interfaces)?;
        let env = HostEnv::new(settings, store, Arc::new(SystemClock)).await?;
        let host = Arc::new(Self {
            shared,
            tenants: RwLock::default(),
            changing: Default::default(),
            _stop_on_drop: env.stop.clone().drop_guard(),
            env,
        });
        if let Some(notices) = host.env.store.notices() {
            tokio::spawn(follow_notices(Arc::downgrade(&host), notices));
        }
        Ok(host)
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<Arc<TenantState>> {
        let tenant = self.tenants.read().get(name).cloned();
        tenant.ok_or_else(|| Error::NotFound(format!("there is no tenant {}", quote(name))))
    }

    pub(crate) async fn set_tenant(&self, name: &str, policy: Arc<Policy>) -> Result<Arc<TenantState>> {
        if !is_name(name) {
            return Err(Error::Invalid(format!("{} cannot name a tenant: {NAME_RULE}", quote(name))));
        }
        let _changing = self.changing.lock().await;
        if self.env.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        self.refuse_shared_tokens(name, &policy)?;
        if let Ok(tenant) = self.tenant(name) {
            tenant.env.set_policy(policy).await;
            return Ok(tenant);
        }
        let tenant = Arc::new(TenantState::open(self.env.clone(), &self.shared, name, policy).await?);
        self.tenants.write().insert(name.into(), tenant.clone());
        Ok(tenant)
    }

    fn refuse_shared_tokens(&self, name: &str, policy: &Policy) -> Result<()> {
        for (other, tenant) in self.tenants.read().iter().filter(|(other, _)| *other != name) {
            if tenant.env.policy().hashes().any(|theirs| policy.hashes().any(|own| own == theirs)) {
                return Err(Error::Conflict(format!("tenants `{name}` and `{other}` have a token in common")));
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_tenant(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let tenant = self.tenant(name)?;
        self.tenants.write().remove(name);
        tenant.close(&self.shared).await;
        Ok(())
    }

    pub(crate) async fn shutdown(&self) {
        self.env.stop.cancel();
        let _changing = self.changing.lock().await;
        let tenants: Vec<_> = self.tenants.read().values().cloned().collect();
        for tenant in tenants {
            tenant.close(&self.shared).await;
        }
        self.env.store.close().await;
    }
}

async fn open_store(settings: &Settings) -> Result<Arc<dyn Store>> {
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
async fn follow_notices(host: Weak<HostState>, mut notices: mpsc::UnboundedReceiver<Notice>) {
    while let Some(notice) = notices.recv().await {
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

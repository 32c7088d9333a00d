//! The host: the store, the sandbox and what tenants take turns at.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use sha2::{Digest, Sha256};
use stepbox_core::machine::Operation;
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_core::types::Type;
use stepbox_sandbox::{Interfaces, Sandbox};
use stepbox_store::{Database, RunId, Store};
use subtle::ConstantTimeEq;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::builder::{Mode, Settings};
use crate::code::Code;
use crate::error::blocking;
use crate::fair::Fair;
use crate::metrics::Metrics;
use crate::tenant::Space;
use crate::{Error, HostBuilder, Policy, Result, Role, RunStatus, Tenant};

/// What all tenants of a host use.
pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Arc<dyn Store>,
    pub sandbox: Sandbox,
    pub code: Code,
    pub slots: Fair,
    /// Turns on a thread, for work that has shown itself to be long.
    pub cpu: Fair,
    pub metrics: Metrics,
    pub stop: CancellationToken,
    newest_id: Mutex<RunId>,
}

impl Shared {
    pub(crate) fn next_id(&self, now: Timestamp) -> RunId {
        let mut newest = self.newest_id.lock();
        *newest = newest.next(now, self.store.host().unwrap_or_else(|| fastrand::u16(..)));
        *newest
    }
}

/// Runs flows for its tenants. Clones share one host.
///
/// Call [`Host::shutdown`] before the runtime ends. Dropping the last handle begins the same, without waiting.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    tenants: RwLock<BTreeMap<String, Arc<Space>>>,
    /// One change of tenants at a time.
    changing: tokio::sync::Mutex<()>,
    _stop: DropGuard,
}

/// What an unused signal link delivers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SignalLink {
    /// The signal's name.
    pub signal: String,
    /// The name of the run's flow.
    pub flow: String,
    payload: Type,
    limit: u64,
}

impl SignalLink {
    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn payload(&self) -> (&Type, u64) {
        (&self.payload, self.limit)
    }
}

impl Host {
    /// Begins to set up a host.
    pub fn builder() -> HostBuilder {
        HostBuilder::new()
    }

    pub(crate) async fn open(HostBuilder { settings, mut tenants, interfaces }: HostBuilder) -> Result<Self> {
        let mut registry = Interfaces::default();
        interfaces
            .into_iter()
            .try_for_each(|interface| registry.register(&interface.name, interface.embedded))
            .map_err(Error::Setup)?;
        let (folder, read_only) = (settings.data_dir.clone(), settings.mode == Mode::ReadOnly);
        let store = match settings.database.clone() {
            Some(_) if read_only => {
                return Err(Error::Setup("`read_only` is for a data folder; with a database, use `paused`".into()));
            }
            Some(url) => {
                stepbox_store::connect(&Database { url, lease: settings.lease, tls: stepbox_sandbox::client_config })
                    .await
            }
            None => {
                blocking(
                    move || {
                        if read_only { stepbox_store::open_read_only(&folder) } else { stepbox_store::open(&folder) }
                    },
                )
                .await?
            }
        };
        let store = store.map_err(Error::store)?;
        if read_only {
            let stored = store.tenants().await.map_err(Error::store)?;
            tenants.splice(..0, stored.into_iter().map(|name| (name, Policy::local())));
        }
        let stop = CancellationToken::new();
        let shared = Shared {
            sandbox: Sandbox::new(settings.slots, registry)
                .map_err(|why| Error::Setup(format!("the sandbox cannot be set up: {why:#}")))?,
            code: Code::new(),
            slots: Fair::new(settings.slots, settings.slots / 8),
            cpu: Fair::new(tokio::runtime::Handle::current().metrics().num_workers() as u32, 0),
            metrics: Metrics::new(),
            stop: stop.clone(),
            newest_id: store.newest_id().await.map_err(Error::store)?.into(),
            store,
            settings,
        };
        let host = Self(Arc::new(Inner {
            shared: shared.into(),
            tenants: RwLock::default(),
            changing: Default::default(),
            _stop: stop.drop_guard(),
        }));
        if let Some(mut notices) = host.0.shared.store.notices() {
            let host = Arc::downgrade(&host.0);
            tokio::spawn(async move {
                while let Some((notice, host)) = notices.recv().await.zip(host.upgrade()) {
                    crate::notices::hear(&notice, &host.tenants.read());
                }
            });
        }
        for (name, policy) in tenants {
            host.set_tenant(&name, policy).await?;
        }
        Ok(host)
    }

    /// The tenant called `name`.
    pub fn tenant(&self, name: &str) -> Result<Tenant> {
        let space = self.0.tenants.read().get(name).cloned();
        space
            .map(|space| Tenant::new(self.clone(), space))
            .ok_or_else(|| Error::NotFound(format!("there is no tenant {}", quote(name))))
    }

    /// Every tenant, by name.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.0.tenants.read().values().map(|space| Tenant::new(self.clone(), space.clone())).collect()
    }

    /// Adds a tenant, or changes its policy. The new policy applies to every attempt that starts from now on.
    pub async fn set_tenant(&self, name: &str, policy: Policy) -> Result<Tenant> {
        if !is_name(name) {
            return Err(Error::Invalid(format!("{} cannot name a tenant: {NAME_RULE}", quote(name))));
        }
        let _changing = self.0.changing.lock().await;
        if self.0.shared.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        let shares_token = |other: &Tenant| other.space.policy().hashes().any(|a| policy.0.hashes().any(|b| a == b));
        if let Some(other) = self.tenants().iter().find(|other| other.name() != name && shares_token(other)) {
            return Err(Error::Conflict(format!("tenants `{name}` and `{}` have a token in common", other.name())));
        }
        match self.tenant(name) {
            Ok(tenant) => tenant.space.set_policy(policy).await,
            Err(_) => {
                let space = Space::open(self.0.shared.clone(), name, policy).await?;
                self.0.tenants.write().insert(name.into(), space);
            }
        }
        self.tenant(name)
    }

    /// Stops a tenant's runs as [`Host::shutdown`] does. Its data stays, and its runs go on if it is added again.
    pub async fn remove_tenant(&self, name: &str) -> Result<()> {
        let _changing = self.0.changing.lock().await;
        let tenant = self.tenant(name)?;
        self.0.tenants.write().remove(name);
        tenant.space.close().await;
        Ok(())
    }

    /// The tenant whose policy lists `token`, acting under the token's name, and the token's role.
    pub fn authenticate(&self, token: &str) -> Option<(Tenant, Role)> {
        let (hash, mut found) = (Sha256::digest(token), None);
        // Every entry is compared, in constant time.
        for space in self.0.tenants.read().values() {
            for known in space.policy().tokens.iter().filter(|known| known.sha256.ct_eq(&hash).into()) {
                found = Some((Tenant::new(self.clone(), space.clone()).acting_as(&known.name), known.role));
            }
        }
        found
    }

    /// What the link with `token`, the last part of a `{signals.NAME.url}`, would deliver.
    pub async fn signal_link(&self, token: &str) -> Result<SignalLink> {
        let (tenant, id) = self.link_owner(token).await?;
        let (mut machine, _) = tenant.space.restored(id).await?;
        if !machine.may_know_link(token) {
            return Err(no_link());
        }
        tenant
            .space
            .bind(&mut machine)
            .await
            .map_err(|why| if let Error::Unavailable(_) = why { why } else { no_link() })?;
        let (signal, payload) = machine.link(token).ok_or_else(no_link)?;
        Ok(SignalLink { signal, flow: machine.pinned().0.into(), payload, limit: tenant.space.policy().limits.payload })
    }

    /// Delivers a signal through its link, which then stops working.
    pub async fn use_signal_link(&self, token: &str, payload: Value) -> Result<()> {
        self.signal_link(token).await?;
        let (tenant, id) = self.link_owner(token).await?;
        tenant.space.check_payload("the payload", &payload)?;
        tenant.space.operate(id, Operation::Link { token: token.into(), payload }, None).await
    }

    async fn link_owner(&self, token: &str) -> Result<(Tenant, RunId)> {
        let id = token.split('.').next().and_then(RunId::parse).ok_or_else(no_link)?;
        let name = self.0.shared.store.tenant_of(id).await.map_err(Error::store)?;
        Ok((name.and_then(|name| self.tenant(&name).ok()).ok_or_else(no_link)?, id))
    }

    /// The host's metrics, in the OpenMetrics text format that Prometheus reads. They name tenants.
    pub async fn metrics(&self) -> Result<String> {
        let Shared { store, metrics, .. } = &*self.0.shared;
        for tenant in self.tenants() {
            for status in [RunStatus::Parked, RunStatus::Failed] {
                metrics.set_stored(
                    tenant.name(),
                    status,
                    store.count(tenant.name(), status).await.map_err(Error::store)?,
                );
            }
            metrics.set_usage(tenant.name(), tenant.space.usage());
        }
        Ok(metrics.encode())
    }

    /// Writes a consistent copy of the store, components included, to a new file. Runs go on meanwhile.
    pub async fn backup(&self, file: impl AsRef<Path>) -> Result<()> {
        self.0.shared.store.backup(file.as_ref()).await.map_err(Error::store)
    }

    /// Stops without leaving anything in doubt: attempts that have begun an outside write finish, within their
    /// timeouts, and all others are dropped and made again by the next host. It then gives up the data folder
    /// or its lease.
    pub async fn shutdown(&self) {
        self.0.shared.stop.cancel();
        let _changing = self.0.changing.lock().await;
        for tenant in self.tenants() {
            tenant.space.close().await;
        }
        self.0.shared.store.close().await;
    }

    /// Resolves once a shutdown has begun.
    pub async fn stopping(&self) {
        self.0.shared.stop.cancelled().await;
    }
}

fn no_link() -> Error {
    Error::NotFound("this link is not valid, or has been used".into())
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("data_dir", &self.0.shared.settings.data_dir).finish_non_exhaustive()
    }
}

//! The handle on a host.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::history::RunStatus;
use stepbox_core::policy::Role;
use subtle::ConstantTimeEq;

use super::policy::Policy;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::host::HostState;
use crate::tenant::TenantState;

/// Runs flows for its tenants. Clones share one host.
///
/// Call [`Host::shutdown`] before the runtime ends. Dropping the last handle begins the same, without waiting.
#[derive(Clone)]
pub struct Host(pub(super) Arc<HostState>);

impl Host {
    fn handle(&self, tenant: Arc<TenantState>) -> Tenant {
        Tenant::new(self.0.clone(), tenant)
    }

    /// The tenant called `name`.
    pub fn tenant(&self, name: &str) -> Result<Tenant> {
        Ok(self.handle(self.0.tenant(name)?))
    }

    /// Every tenant, by name.
    pub fn tenants(&self) -> Vec<Tenant> {
        self.0.tenants.read().values().map(|tenant| self.handle(tenant.clone())).collect()
    }

    /// Adds a tenant, or changes its policy. The new policy applies to every attempt that starts from now on.
    pub async fn set_tenant(&self, name: &str, policy: Policy) -> Result<Tenant> {
        Ok(self.handle(self.0.set_tenant(name, policy.0).await?))
    }

    /// Stops a tenant's runs as [`Host::shutdown`] does. Its data stays, and its runs go on if it is added again.
    pub async fn remove_tenant(&self, name: &str) -> Result<()> {
        self.0.remove_tenant(name).await
    }

    /// The tenant whose policy lists `token`, acting under the token's name, and the token's role.
    pub fn authenticate(&self, token: &str) -> Option<(Tenant, Role)> {
        let hash = Sha256::digest(token);
        let mut found = None;
        // Every entry is compared, in constant time.
        for tenant in self.0.tenants.read().values() {
            for known in &tenant.env.policy().tokens {
                if known.sha256.ct_eq(&hash).into() {
                    found = Some((self.handle(tenant.clone()).acting_as(&known.name), known.role));
                }
            }
        }
        found
    }

    /// The host's metrics, in the OpenMetrics text format that Prometheus reads. They name tenants.
    pub async fn metrics(&self) -> Result<String> {
        let metrics = &self.0.shared.metrics;
        for tenant in self.tenants() {
            for status in [RunStatus::Parked, RunStatus::Failed] {
                let count = self.0.env.store.count(tenant.name(), status).await.map_err(Error::store)?;
                metrics.set_stored(tenant.name(), status, count);
            }
            metrics.set_usage(tenant.name(), tenant.state.quotas.usage());
        }
        Ok(metrics.encode())
    }

    /// Writes a consistent copy of the store, components included, to a new file. Runs go on meanwhile.
    pub async fn backup(&self, file: impl AsRef<Path>) -> Result<()> {
        self.0.env.store.backup(file.as_ref()).await.map_err(Error::store)
    }

    /// Stops without leaving anything in doubt: attempts that have begun an outside write finish, within their
    /// timeouts, and all others are dropped and made again by the next host. It then gives up the data folder
    /// or its lease.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }

    /// Resolves once a shutdown has begun.
    pub async fn stopping(&self) {
        self.0.env.stop.cancelled().await;
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("data_dir", &self.0.env.settings.data_dir).finish_non_exhaustive()
    }
}

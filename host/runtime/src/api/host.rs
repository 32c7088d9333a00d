//! The handle on a host.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::history::RunStatus;
use stepbox_core::policy::Role;

use super::policy::Policy;
use super::tenant::Tenant;
use crate::error::{Error, Result};
use crate::host::HostState;
use crate::tenancy;
use crate::tenant::TenantState;

/// Runs flows for its tenants. Clones share one host.
///
/// Call [`Host::shutdown`] before the runtime ends. Dropping the last handle begins the same, without waiting.
#[derive(Clone)]
pub struct Host(pub(super) Arc<HostState>);

impl Host {
    pub(super) fn handle(&self, tenant: Arc<TenantState>) -> Tenant {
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

    /// Adds a tenant, or changes its policy. The new policy applies to every attempt that starts from now on,
    /// and a token that it lacks stops working before this waits for anything.
    pub async fn set_tenant(&self, name: &str, policy: Policy) -> Result<Tenant> {
        Ok(self.handle(tenancy::configure(&self.0, name, policy.0).await?))
    }

    /// Stops a tenant's runs as [`Host::shutdown`] does. Its data stays, and its runs go on if it is added again.
    pub async fn remove_tenant(&self, name: &str) -> Result<()> {
        tenancy::unconfigure(&self.0, name).await
    }

    /// The tenant whose policy lists `token`, acting under the token's name, and the token's role. [`Host::identify`]
    /// knows stored tokens too.
    pub fn authenticate(&self, token: &str) -> Option<(Tenant, Role)> {
        let hash: [u8; 32] = Sha256::digest(token).into();
        let credentials = self.0.credentials.read();
        let holder = credentials.tokens.get(&hash)?;
        Some((self.tenant(&holder.tenant).ok()?.acting_as(&holder.name), holder.role))
    }

    /// The host's metrics, in the OpenMetrics text format that Prometheus reads. They name tenants.
    pub async fn metrics(&self) -> Result<String> {
        let metrics = &self.0.shared.metrics;
        for tenant in self.tenants() {
            let (name, state) = (tenant.name(), &tenant.state);
            let parked = self.0.env.store.count(name, RunStatus::Parked).await.map_err(Error::store)?;
            let failed = self.0.env.store.count(name, RunStatus::Failed).await.map_err(Error::store)?;
            state.quotas.refresh_if_old().await;
            let usage = state.quotas.usage();
            let memory = state.env.account.memory.used();
            // Under the lock, so that a tenant which is removed meanwhile does not get its series back.
            let tenants = self.0.tenants.read();
            if tenants.contains_key(name) {
                metrics.set_stored(name, RunStatus::Parked, parked);
                metrics.set_stored(name, RunStatus::Failed, failed);
                metrics.set_usage(name, usage, memory);
            }
        }
        Ok(metrics.encode())
    }

    /// Writes a consistent copy of the store, components and blobs included, to a new file. Runs go on meanwhile.
    pub async fn backup(&self, file: impl AsRef<Path>) -> Result<()> {
        self.0.env.store.backup(file.as_ref(), &self.0.env.objects).await.map_err(Error::store)
    }

    /// Stops without leaving anything in doubt: attempts that have begun an outside write finish, within their
    /// timeouts, and all others are dropped and made again by the next host. It then gives up the data folder
    /// or its lease.
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }

    /// Fails if the host is stopping, or if its store does not answer within two seconds.
    pub async fn check_ready(&self) -> Result<()> {
        let env = &self.0.env;
        if env.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        // Anyone can ask, so it takes no more of the store than looking for tokens does.
        let ask = async {
            let _permit = self.0.token_reads.acquire().await;
            env.store.newest_id().await
        };
        match tokio::time::timeout(std::time::Duration::from_secs(2), ask).await {
            Ok(answer) => answer.map(drop).map_err(Error::store),
            Err(_) => Err(Error::Unavailable("the store has not answered within two seconds".into())),
        }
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

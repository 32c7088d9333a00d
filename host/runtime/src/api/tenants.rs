//! Tenants whose policies are kept in the store, so that all hosts follow them.

use serde::{Deserialize, Serialize};
use stepbox_core::document;
use stepbox_store::Registry;

use super::host::Host;
use super::tenant::Tenant;
use crate::audit::Auditor;
use crate::error::{Error, Result, check_name};
use crate::host::StoredPolicy;
use crate::task::to_completion;
use crate::tenancy;

/// A tenant, as a host's operator sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TenantInfo {
    /// Its name.
    pub name: String,
    /// The TOML of its stored policy. `None` if a file, or the embedder, gives it its policy.
    pub policy: Option<String>,
    /// What it counts against `limits.storage`, in bytes.
    pub storage: u64,
}

impl Host {
    /// Adds a tenant or changes its policy, in the store. Every host on that store follows it, also after a restart.
    /// Relative paths in `policy` start at each host's current folder. A tenant that [`Host::set_tenant`] or the
    /// builder has set up cannot be changed this way.
    pub async fn store_tenant(&self, name: &str, policy: &str) -> Result<Tenant> {
        self.check_stored_tenant(name)?;
        let text = document::source(policy).to_owned();
        let parsed = tenancy::parse_policy(&text)?;
        self.0.credentials.read().check(name, &parsed)?;
        let seen = tenancy::stored_policy(&self.0, name).await?;
        if seen.as_ref().is_some_and(|(_, stored)| stored.text.is_none()) {
            return Err(Error::Conflict(format!("tenant `{name}` is being erased")));
        }
        let since = seen.as_ref().map_or_else(|| self.0.env.clock.now(), |(_, stored)| stored.since);
        let stored = StoredPolicy { text: Some(text), since };
        let change = self.replace_policy(name, seen.map(|(entry, _)| entry), Some(stored));
        self.auditor(name).record("set", format!("tenants/{name}"), change, |()| Some(String::new())).await?;
        tenancy::sync(&self.0, name).await?;
        self.tenant(name)
    }

    /// What this host knows of a tenant.
    pub async fn tenant_info(&self, name: &str) -> Result<TenantInfo> {
        check_name("a tenant", name)?;
        let mut policy = None;
        if !tenancy::is_configured(&self.0, name) {
            let stored = tenancy::stored_policy(&self.0, name).await?.and_then(|(_, stored)| stored.text);
            policy = Some(stored.ok_or_else(|| Error::no_tenant(name))?);
        }
        let usage = self.0.env.store.usage(name).await.map_err(Error::store)?;
        Ok(TenantInfo { name: name.into(), policy, storage: usage.bytes.max(0) as u64 })
    }

    /// Removes a stored policy, and stops the tenant on every host. Its data stays, and is there again
    /// if it is stored again.
    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        self.check_stored_tenant(name)?;
        let seen = tenancy::stored_policy(&self.0, name).await?.filter(|(_, stored)| stored.text.is_some());
        let (entry, _) = seen.ok_or_else(|| Error::no_tenant(name))?;
        let change = self.replace_policy(name, Some(entry), None);
        self.auditor(name).record("delete", format!("tenants/{name}"), change, |()| Some(String::new())).await?;
        tenancy::sync(&self.0, name).await.map(drop)
    }

    /// As [`Host::delete_tenant`], and removes all that the tenant has stored, unfinished runs included. Nothing is
    /// compensated. It works for a tenant that has only data left, and goes on after a crash.
    pub async fn erase_tenant(&self, name: &str) -> Result<()> {
        self.check_stored_tenant(name)?;
        let store = &self.0.env.store;
        let seen = tenancy::stored_policy(&self.0, name).await?;
        if seen.is_none() && !store.tenants().await.map_err(Error::store)?.iter().any(|known| known == name) {
            return Err(Error::no_tenant(name));
        }
        if seen.as_ref().is_none_or(|(_, stored)| stored.text.is_some()) {
            let marker = StoredPolicy { text: None, since: self.0.env.clock.now() };
            self.replace_policy(name, seen.map(|(entry, _)| entry), Some(marker)).await?;
        }
        tracing::info!(tenant = name, "erasing a tenant");
        tenancy::sync_and_erase(&self.0, name).await
    }

    fn check_stored_tenant(&self, name: &str) -> Result<()> {
        check_name("a tenant", name)?;
        if !tenancy::follows_store(&self.0) {
            return Err(Error::Conflict("a host that is read-only, or on demand, has no stored tenants".into()));
        }
        if tenancy::is_configured(&self.0, name) {
            return Err(Error::Conflict(format!(
                "tenant `{name}` has its policy from a file, or from the host's own program"
            )));
        }
        Ok(())
    }

    async fn replace_policy(&self, name: &str, seen: Option<String>, policy: Option<StoredPolicy>) -> Result<()> {
        let host = self.0.clone();
        let name = name.to_owned();
        // This host must follow the change even if the caller leaves, or the answer is lost.
        let replacing = async move {
            let entry = policy.map(|policy| serde_json::json!(policy).to_string());
            let stored = host.env.store.register(&name, Registry::Policy, "", seen.as_deref(), entry.as_deref()).await;
            tenancy::spawn_sync(&host, Some(name));
            stored.map_err(Error::store)
        };
        to_completion(replacing).await?
    }

    fn auditor<'a>(&'a self, tenant: &'a str) -> Auditor<'a> {
        Auditor { host: &self.0.env, tenant, by: Some("the host") }
    }
}

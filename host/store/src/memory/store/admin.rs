//! The registry, the audit log, the costs, and erasing a tenant.

use async_trait::async_trait;

use super::MemoryStore;
use crate::model::{CostQuery, CostRow, Error, Notice, Registry, Result, RunId};
use crate::traits::AdminStore;

#[async_trait]
impl AdminStore for MemoryStore {
    async fn registered(&self, tenant: &str, kind: Registry, name: &str) -> Result<Option<String>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.registered(kind, name))).await
    }

    async fn list_registered(
        &self,
        tenant: &str,
        kind: Registry,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.list_registered(kind, after, limit))).await
    }

    async fn count_registered(&self, tenant: &str, kind: Registry) -> Result<u64> {
        Ok(self.list_registered(tenant, kind, "", u32::MAX).await?.len() as u64)
    }

    async fn find_registered(&self, kind: Registry, name: &str) -> Result<Vec<(String, String)>> {
        self.read(|database, _| database.find_registered(kind, name)).await
    }

    async fn register(
        &self,
        tenant: &str,
        kind: Registry,
        name: &str,
        seen: Option<&str>,
        value: Option<&str>,
    ) -> Result<()> {
        self.write(|cluster, _| {
            if cluster.database.read_admin(tenant, |admin| admin.registered(kind, name)).as_deref() != seen {
                return Err(Error::changed_meanwhile());
            }
            cluster.database.change_admin(tenant, |admin| match value {
                Some(value) => admin.registry.insert((kind, name.into()), value.into()),
                None => admin.registry.remove(&(kind, name.into())),
            });
            cluster.announce(&Notice::Registered { tenant: tenant.into(), kind, name: name.into() });
            Ok(())
        })
    }

    async fn put_audit_entry(&self, tenant: &str, id: RunId, entry: Option<&str>) -> Result<()> {
        self.write(|cluster, _| {
            cluster.database.change_admin(tenant, |admin| match entry {
                Some(entry) => admin.audit.insert(id, entry.into()),
                None => admin.audit.remove(&id),
            });
            Ok(())
        })
    }

    async fn audit_entries(&self, tenant: &str, before: Option<RunId>, limit: u32) -> Result<Vec<(RunId, String)>> {
        self.read(|database, _| database.read_admin(tenant, |admin| admin.audit_entries(before, limit))).await
    }

    async fn costs(&self, tenant: &str, query: &CostQuery) -> Result<Vec<CostRow>> {
        self.read(|database, _| database.costs(tenant, query)).await
    }

    /// One call leaves nothing here.
    async fn erase(&self, tenant: &str, marker: &str) -> Result<bool> {
        self.change(|database| database.erase(tenant, marker))?;
        Ok(false)
    }

    async fn forget_tenant(&self, tenant: &str, marker: &str) -> Result<()> {
        self.change(|database| database.forget_tenant(tenant, marker))
    }
}

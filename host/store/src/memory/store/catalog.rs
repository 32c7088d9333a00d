//! Tenants' components and flows.

use async_trait::async_trait;
use jiff::Timestamp;

use super::MemoryStore;
use crate::memory::catalog::Catalog;
use crate::model::{ComponentRow, ExpectedVersion, FlowRow, Installation, Notice, Result};
use crate::traits::CatalogStore;

impl MemoryStore {
    fn change_catalog<T>(
        &self,
        tenant: &str,
        notice: Option<Notice>,
        change: impl FnOnce(&mut Catalog) -> Result<T>,
    ) -> Result<T> {
        self.write(|cluster, _| {
            let changed = cluster.database.change_catalog(tenant, change)?;
            if let Some(notice) = &notice {
                cluster.announce(notice);
            }
            Ok(changed)
        })
    }
}

#[async_trait]
impl CatalogStore for MemoryStore {
    async fn installation(&self) -> Result<Installation> {
        let number = self.cluster.lock().installation.0;
        Ok(Installation { id: format!("{number:016x}"), had_flows_in_format_1: false })
    }

    async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>> {
        self.read(|database, _| database.catalog(tenant).components(name)).await
    }

    async fn add_component(
        &self,
        tenant: &str,
        row: &ComponentRow,
        bytes: &[u8],
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        self.change_catalog(tenant, Notice::of_plugin(tenant, &row.name), |catalog| {
            catalog.add_component(row, bytes, expected)
        })
    }

    async fn newest_components(
        &self,
        tenant: &str,
        prefix: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<ComponentRow>> {
        self.read(|database, _| database.catalog(tenant).newest_components(prefix, after, limit)).await
    }

    async fn component_size(&self, tenant: &str, digest: &str) -> Result<Option<u64>> {
        self.read(|database, _| database.catalog(tenant).component_size(digest)).await
    }

    async fn remove_version(&self, tenant: &str, name: &str, version: u32) -> Result<()> {
        self.change_catalog(tenant, Notice::of_plugin(tenant, name), |catalog| catalog.remove_version(name, version))
    }

    async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        self.host.lock().component_reads += 1;
        self.read(|database, _| database.catalog(tenant).component_bytes(digest)).await
    }

    async fn remove_component(&self, tenant: &str, name: &str) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Removed { tenant: tenant.into() }), |catalog| {
            catalog.remove_component(name)
        })
    }

    async fn signature(&self, tenant: &str, digest: &str) -> Result<Option<String>> {
        self.read(|database, _| database.catalog(tenant).signature(digest)).await
    }

    async fn add_signature(&self, tenant: &str, digest: &str, signature: &str) -> Result<()> {
        self.change_catalog(tenant, None, |catalog| {
            catalog.add_signature(digest, signature);
            Ok(())
        })
    }

    async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>> {
        self.read(|database, _| database.catalog(tenant).flows(name)).await
    }

    async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>> {
        self.host.lock().flow_reads += 1;
        self.read(|database, _| database.catalog(tenant).flow(name, version)).await
    }

    async fn add_flow(
        &self,
        tenant: &str,
        name: &str,
        source: &str,
        pins: &str,
        at: Timestamp,
        expected: ExpectedVersion,
    ) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Flow { tenant: tenant.into(), name: name.into() }), |catalog| {
            catalog.add_flow(name, source, pins, at, expected)
        })
    }

    async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()> {
        self.change_catalog(tenant, Some(Notice::Flow { tenant: tenant.into(), name: name.into() }), |catalog| {
            catalog.remove_flow(name)
        })
    }
}

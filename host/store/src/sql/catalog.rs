//! Tenants' components and flows.

use async_trait::async_trait;
use jiff::Timestamp;

use super::backend::{ADD_USAGE, Backend};
use super::value::query;
use crate::model::{ComponentRow, FlowRow, Notice, Result};
use crate::traits::CatalogStore;

/// A component's bytes are written in pieces of this size, so that no upload holds up commits for long.
const CHUNK: usize = 512 << 10;

/// The first and last name to list. Every name sorts before `~`.
fn name_range(name: Option<&str>) -> (&str, &str) {
    name.map_or(("", "~"), |name| (name, name))
}

#[async_trait]
impl<B: Backend> CatalogStore for B {
    async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>> {
        let sql = "SELECT name, version, digest, size, at FROM components WHERE tenant = ?1 AND name BETWEEN ?2 AND ?3 \
            ORDER BY name, version DESC";
        let (first, last) = name_range(name);
        self.read(query!(sql, tenant, first, last)).await?.all()
    }

    async fn add_component(&self, tenant: &str, row: &ComponentRow, bytes: &[u8]) -> Result<()> {
        let ComponentRow { name, version, digest, size, at } = row;
        let known = query!("SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2 LIMIT 1", tenant, digest);
        if self.read(known).await?.is_empty() {
            for (number, chunk) in bytes.chunks(CHUNK).enumerate() {
                let sql = "INSERT INTO chunks VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
                self.write(vec![query!(sql, tenant, digest, number as i64, chunk)], None).await?;
            }
        }
        let queries = vec![
            query!("INSERT INTO components VALUES (?1, ?2, ?3, ?4, ?5, ?6)", tenant, name, version, digest, size, at),
            query!(ADD_USAGE, tenant, size, 0_i64),
        ];
        self.write(queries, None).await
    }

    async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM chunks WHERE tenant = ?1 AND digest = ?2 \
            AND EXISTS (SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2) ORDER BY number";
        let chunks: Vec<Vec<u8>> = self.read(query!(sql, tenant, digest)).await?.all()?;
        Ok((!chunks.is_empty()).then(|| chunks.concat()))
    }

    async fn remove_component(&self, tenant: &str, name: &str) -> Result<()> {
        let free = "UPDATE usage SET bytes = bytes - \
            (SELECT coalesce(sum(size), 0) FROM components WHERE tenant = ?1 AND name = ?2) WHERE tenant = ?1";
        let unused =
            "DELETE FROM chunks WHERE tenant = ?1 AND digest NOT IN (SELECT digest FROM components WHERE tenant = ?1)";
        let queries = vec![
            query!(free, tenant, name),
            query!("DELETE FROM components WHERE tenant = ?1 AND name = ?2", tenant, name),
            query!(unused, tenant),
        ];
        self.write(queries, Some(Notice::Removed { tenant: tenant.into() })).await
    }

    async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>> {
        let sql = "SELECT name, version, at, pins FROM flows WHERE tenant = ?1 AND name BETWEEN ?2 AND ?3 \
            AND source IS NOT NULL ORDER BY name, version DESC";
        let (first, last) = name_range(name);
        self.read(query!(sql, tenant, first, last)).await?.all()
    }

    async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>> {
        let sql = "SELECT name, version, at, pins, source FROM flows WHERE tenant = ?1 AND name = ?2 \
            AND version BETWEEN ?3 AND ?4 AND source IS NOT NULL ORDER BY version DESC LIMIT 1";
        self.find(query!(sql, tenant, name, version.unwrap_or(0), version.unwrap_or(u32::MAX))).await?.first()
    }

    async fn add_flow(&self, tenant: &str, name: &str, source: &str, pins: &str, at: Timestamp) -> Result<()> {
        let sql = "INSERT INTO flows SELECT ?1, ?2, coalesce(max(version), 0) + 1, ?3, ?4, ?5 FROM flows \
            WHERE tenant = ?1 AND name = ?2";
        let queries =
            vec![query!(sql, tenant, name, at, pins, source), query!(ADD_USAGE, tenant, source.len() as i64, 0_i64)];
        self.write(queries, Some(Notice::Flow { tenant: tenant.into(), name: name.into() })).await
    }

    async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()> {
        let free = "UPDATE usage SET bytes = bytes - \
            (SELECT coalesce(sum(octet_length(source)), 0) FROM flows WHERE tenant = ?1 AND name = ?2) WHERE tenant = ?1";
        let queries = vec![
            query!(free, tenant, name),
            query!("UPDATE flows SET source = NULL, pins = '' WHERE tenant = ?1 AND name = ?2", tenant, name),
        ];
        self.write(queries, Some(Notice::Flow { tenant: tenant.into(), name: name.into() })).await
    }
}

//! Tenants' components and flows. The caller makes one change at a time for each tenant.

use jiff::Timestamp;

use crate::sql::{ADD_USAGE, Row, query};
use crate::{Notice, Result, Store, Usage};

const CHUNK: usize = 512 << 10;

#[derive(Debug, Clone, PartialEq)]
pub struct ComponentRow {
    pub name: String,
    pub version: u32,
    pub digest: String,
    pub size: i64,
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FlowRow {
    pub name: String,
    pub version: u32,
    pub at: Timestamp,
    /// JSON.
    pub pins: String,
}

impl Store {
    pub async fn usage(&self, tenant: &str) -> Result<Usage> {
        let row = self.db.find(query!("SELECT bytes, unfinished FROM usage WHERE tenant = ?1", tenant)).await?;
        row.map_or(Ok(Usage::default()), |row| Ok(Usage { bytes: row.get(0)?, unfinished: row.get(1)? }))
    }

    /// Every tenant that has stored something.
    pub async fn tenants(&self) -> Result<Vec<String>> {
        self.db.read(query!("SELECT tenant FROM usage ORDER BY tenant")).await?.iter().map(|row| row.get(0)).collect()
    }

    /// Every version of one component, or of all, by name and then newest first.
    pub async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>> {
        let sql = "SELECT name, version, digest, size, at FROM components WHERE tenant = ?1 AND name BETWEEN ?2 AND ?3 ORDER BY name, version DESC";
        let read = |row: &Row| {
            Ok(ComponentRow {
                name: row.get(0)?,
                version: row.get(1)?,
                digest: row.get(2)?,
                size: row.get(3)?,
                at: row.time(4)?.unwrap_or_default(),
            })
        };
        self.db.read(query!(sql, tenant, name.unwrap_or(""), name.unwrap_or("~"))).await?.iter().map(read).collect()
    }

    pub async fn add_component(&self, tenant: &str, row: &ComponentRow, bytes: &[u8]) -> Result<()> {
        let known = query!("SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2 LIMIT 1", tenant, row.digest);
        let is_new = self.db.read(known).await?.is_empty();
        for (number, chunk) in bytes.chunks(CHUNK).enumerate().filter(|_| is_new) {
            self.db
                .write(vec![query!(
                    "INSERT INTO chunks VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
                    tenant,
                    row.digest,
                    (number as i64),
                    chunk
                )])
                .await?;
        }
        let ComponentRow { name, version, digest, size, at } = row;
        let add = query!(
            "INSERT INTO components VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            tenant,
            name,
            version,
            digest,
            size,
            at.as_microsecond()
        );
        self.db.write(vec![add, query!(ADD_USAGE, tenant, size, 0)]).await.map(drop)
    }

    /// `None` unless one of the tenant's components has this digest.
    pub async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM chunks WHERE tenant = ?1 AND digest = ?2 \
            AND EXISTS (SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2) ORDER BY number";
        let chunks = self
            .db
            .read(query!(sql, tenant, digest))
            .await?
            .into_iter()
            .map(|row| row.get(0))
            .collect::<Result<Vec<Vec<u8>>>>()?;
        Ok((!chunks.is_empty()).then(|| chunks.concat()))
    }

    /// Removes every version, and any bytes that no component has, such as those of a broken-off upload.
    pub async fn remove_component(&self, tenant: &str, name: &str) -> Result<()> {
        let queries = vec![
            query!(
                "UPDATE usage SET bytes = bytes - (SELECT coalesce(sum(size), 0) FROM components WHERE tenant = ?1 AND name = ?2) WHERE tenant = ?1",
                tenant,
                name
            ),
            query!("DELETE FROM components WHERE tenant = ?1 AND name = ?2", tenant, name),
            query!(
                "DELETE FROM chunks WHERE tenant = ?1 AND digest NOT IN (SELECT digest FROM components WHERE tenant = ?1)",
                tenant
            ),
        ];
        self.write_and_tell(queries, &Notice::Removed { tenant: tenant.into() }).await
    }

    /// Every version of one flow, or of all, by name and then newest first.
    pub async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>> {
        let sql = "SELECT name, version, at, pins FROM flows WHERE tenant = ?1 AND name BETWEEN ?2 AND ?3 AND source IS NOT NULL ORDER BY name, version DESC";
        self.db.read(query!(sql, tenant, name.unwrap_or(""), name.unwrap_or("~"))).await?.iter().map(flow_row).collect()
    }

    /// One version of a flow, or else its newest, with its text.
    pub async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>> {
        let sql = "SELECT name, version, at, pins, source FROM flows WHERE tenant = ?1 AND name = ?2 AND version BETWEEN ?3 AND ?4 \
            AND source IS NOT NULL ORDER BY version DESC LIMIT 1";
        let row = self.db.find(query!(sql, tenant, name, version.unwrap_or(0), version.unwrap_or(u32::MAX))).await?;
        row.map(|row| Ok((flow_row(&row)?, row.get(4)?))).transpose()
    }

    /// Adds the next version of a flow.
    pub async fn add_flow(&self, tenant: &str, name: &str, source: &str, pins: &str, at: Timestamp) -> Result<()> {
        let sql = "INSERT INTO flows SELECT ?1, ?2, coalesce(max(version), 0) + 1, ?3, ?4, ?5 FROM flows WHERE tenant = ?1 AND name = ?2";
        let queries = vec![
            query!(sql, tenant, name, at.as_microsecond(), pins, source),
            query!(ADD_USAGE, tenant, (source.len() as i64), 0),
        ];
        self.write_and_tell(queries, &Notice::Flow { tenant: tenant.into(), name: name.into() }).await
    }

    pub async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()> {
        let queries = vec![
            query!(
                "UPDATE usage SET bytes = bytes - (SELECT coalesce(sum(octet_length(source)), 0) FROM flows WHERE tenant = ?1 AND name = ?2) WHERE tenant = ?1",
                tenant,
                name
            ),
            query!("UPDATE flows SET source = NULL, pins = '' WHERE tenant = ?1 AND name = ?2", tenant, name),
        ];
        self.write_and_tell(queries, &Notice::Flow { tenant: tenant.into(), name: name.into() }).await
    }
}

fn flow_row(row: &Row) -> Result<FlowRow> {
    Ok(FlowRow { name: row.get(0)?, version: row.get(1)?, at: row.time(2)?.unwrap_or_default(), pins: row.get(3)? })
}

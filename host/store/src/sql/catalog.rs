//! Tenants' components and flows.

use async_trait::async_trait;
use jiff::Timestamp;

use super::backend::{ADD_USAGE, Backend, CatalogChange, free_usage};
use super::row::Rows;
use super::value::{Query, query};
use crate::model::{ComponentRow, Error, ExpectedVersion, FlowRow, Installation, Notice, PLUGIN_MARK, Result};
use crate::pins::{Listing, Pins};
use crate::traits::CatalogStore;

/// A component's bytes are written in pieces of this size, so that no upload holds up commits for long.
const CHUNK: usize = 512 << 10;

/// The first and last name to list.
fn name_range(name: Option<&str>) -> (&str, &str) {
    name.map_or(("", PLUGIN_MARK), |name| (name, name))
}

fn components_query(tenant: &str, name: Option<&str>) -> Query {
    let sql = "SELECT name, version, digest, size, at, for_deploy FROM components WHERE tenant = ?1 \
        AND name BETWEEN ?2 AND ?3 ORDER BY name, version DESC";
    let (first, last) = name_range(name);
    query!(sql, tenant, first, last)
}

fn flows_query(tenant: &str, name: Option<&str>) -> Query {
    let sql = "SELECT name, version, at, pins FROM flows WHERE tenant = ?1 AND name BETWEEN ?2 AND ?3 \
        AND source IS NOT NULL ORDER BY name, version DESC";
    let (first, last) = name_range(name);
    query!(sql, tenant, first, last)
}

fn flow_query(tenant: &str, name: &str, version: Option<u32>) -> Query {
    let sql = "SELECT name, version, at, pins, source FROM flows WHERE tenant = ?1 AND name = ?2 \
        AND version BETWEEN ?3 AND ?4 AND source IS NOT NULL ORDER BY version DESC LIMIT 1";
    query!(sql, tenant, name, version.unwrap_or(0), version.unwrap_or(u32::MAX))
}

fn listing_queries(tenant: &str) -> Vec<Query> {
    vec![components_query(tenant, None), flows_query(tenant, None)]
}

/// Reads the answers to [`listing_queries`].
fn listing(mut answers: Vec<Rows>) -> Result<Listing> {
    Ok(Listing { components: answers.remove(0).all()?, flows: answers.remove(0).all()? })
}

/// Select just what `pins` names, so that a deploy does not cost more the more the tenant has: first the components,
/// one query for each, and then the flows.
fn pinned_queries(tenant: &str, pins: &Pins) -> Vec<Query> {
    let component =
        "SELECT name, version, digest, size, at, for_deploy FROM components WHERE tenant = ?1 AND digest = ?2 LIMIT 1";
    let flow = "SELECT name, version, at, pins FROM flows \
        WHERE tenant = ?1 AND name = ?2 AND version = ?3 AND source IS NOT NULL";
    let components = pins.components.values().map(|digest| query!(component, tenant, digest));
    components.chain(pins.flows.values().map(|(name, version)| query!(flow, tenant, name, version))).collect()
}

/// Reads the answers to [`pinned_queries`].
fn pinned_listing(pins: &Pins, mut components: Vec<Rows>) -> Result<Listing> {
    let flows = components.split_off(pins.components.len());
    Ok(Listing {
        components: components.into_iter().filter_map(|rows| rows.first().transpose()).collect::<Result<_>>()?,
        flows: flows.into_iter().filter_map(|rows| rows.first().transpose()).collect::<Result<_>>()?,
    })
}

/// Deletes `components`, which is that table with a `WHERE` clause, and the bytes and signatures that meet `unused`.
fn component_removals(components: &str, unused: &str) -> [String; 5] {
    // The slow part comes first, since the tenant's commits wait once its usage is written.
    [
        format!("DELETE FROM chunks WHERE {unused}"),
        free_usage("octet_length(wit)", &format!("signatures WHERE {unused}")),
        format!("DELETE FROM signatures WHERE {unused}"),
        free_usage("size", components),
        format!("DELETE FROM {components}"),
    ]
}

/// The bytes of a component on their way into the store.
struct Upload<'a> {
    tenant: &'a str,
    digest: &'a str,
    bytes: &'a [u8],
}

impl Upload<'_> {
    fn stored_chunks_query(&self) -> Query {
        query!("SELECT number FROM chunks WHERE tenant = ?1 AND digest = ?2", self.tenant, self.digest)
    }

    /// A statement for each chunk that is not among the `stored`.
    fn missing_chunks(&self, stored: Vec<i64>) -> impl Iterator<Item = Query> + Send {
        let sql = "INSERT INTO chunks VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        let missing = (0_i64..).zip(self.bytes.chunks(CHUNK)).filter(move |(number, _)| !stored.contains(number));
        missing.map(move |(number, chunk)| query!(sql, self.tenant, self.digest, number, chunk))
    }

    /// Deletes its chunks, unless a component has the same bytes.
    fn discard_query(&self) -> Query {
        let sql = "DELETE FROM chunks WHERE tenant = ?1 AND digest = ?2 \
            AND NOT EXISTS (SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2)";
        query!(sql, self.tenant, self.digest)
    }
}

#[async_trait]
impl<B: Backend> CatalogStore for B {
    async fn installation(&self) -> Result<Installation> {
        let row = self.read(query!("SELECT id, had_flows_in_format_1 = 1 FROM installation")).await?.first()?;
        let (id, had_flows_in_format_1) =
            row.ok_or_else(|| Error::Damaged("the table `installation` is empty".into()))?;
        Ok(Installation { id, had_flows_in_format_1 })
    }

    async fn components(&self, tenant: &str, name: Option<&str>) -> Result<Vec<ComponentRow>> {
        self.read(components_query(tenant, name)).await?.all()
    }

    async fn newest_components(
        &self,
        tenant: &str,
        prefix: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<ComponentRow>> {
        let sql = "SELECT name, version, digest, size, at, for_deploy FROM components WHERE tenant = ?1 AND name > ?2 \
            AND name < ?3 AND NOT EXISTS (SELECT 1 FROM components AS later WHERE later.tenant = ?1 \
            AND later.name = components.name AND later.version > components.version) ORDER BY name LIMIT ?4";
        // A prefix ends in `/`, and `0` comes next.
        let end = format!("{}0", prefix.trim_end_matches('/'));
        self.read(query!(sql, tenant, after.max(prefix), end, limit)).await?.all()
    }

    async fn component_size(&self, tenant: &str, digest: &str) -> Result<Option<u64>> {
        self.read(query!("SELECT size FROM components WHERE tenant = ?1 AND digest = ?2 LIMIT 1", tenant, digest))
            .await?
            .first()
    }

    async fn add_component(
        &self,
        tenant: &str,
        row: &ComponentRow,
        bytes: &[u8],
        expected: ExpectedVersion,
    ) -> Result<ComponentRow> {
        let upload = Upload { tenant, digest: &row.digest, bytes };
        let stored = self.read(upload.stored_chunks_query()).await?.all()?;
        for chunk in upload.missing_chunks(stored) {
            self.write(vec![chunk]).await?;
        }

        let mut added = row.clone();
        let mut refusal = None;
        let reads = vec![upload.stored_chunks_query(), components_query(tenant, Some(&row.name))];
        let decide = |mut answers: Vec<Rows>| {
            // Until the component has its row, any delete takes its chunks for those of a broken-off upload.
            let mut writes: Vec<_> = upload.missing_chunks(answers.remove(0).all()?).collect();
            match answers.remove(0).first::<ComponentRow>()? {
                Some(newest) if newest.covers(&row.digest, row.for_deploy) => added = newest,
                newest => {
                    let newest = newest.map(|newest| newest.version);
                    if let Err(conflict) = expected.check(&row.name, newest) {
                        // The chunks are written already, and no quota counts them.
                        refusal = Some(conflict);
                        return Ok(CatalogChange { writes: vec![upload.discard_query()], notice: None });
                    }
                    added.version = newest.unwrap_or(0) + 1;
                    let ComponentRow { name, version, digest, size, at, for_deploy } = &added;
                    let sql = "INSERT INTO components VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
                    writes.push(query!(sql, tenant, name, version, digest, size, at, for_deploy));
                    writes.push(query!(ADD_USAGE, tenant, size, 0_i64));
                }
            }
            Ok(CatalogChange { writes, notice: Notice::of_plugin(tenant, &row.name) })
        };
        self.change_catalog(tenant, reads, decide).await?;
        refusal.map_or(Ok(added), Err)
    }

    async fn component_bytes(&self, tenant: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM chunks WHERE tenant = ?1 AND digest = ?2 \
            AND EXISTS (SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2) ORDER BY number";
        let chunks: Vec<Vec<u8>> = self.read(query!(sql, tenant, digest)).await?.all()?;
        Ok((!chunks.is_empty()).then(|| chunks.concat()))
    }

    async fn remove_component(&self, tenant: &str, name: &str) -> Result<()> {
        let unused = "tenant = ?1 AND digest NOT IN (SELECT digest FROM components WHERE tenant = ?1 AND name <> ?2)";
        let decide = |answers| {
            listing(answers)?.check_removing_component(name)?;
            let removals = component_removals("components WHERE tenant = ?1 AND name = ?2", unused);
            let writes = removals.map(|sql| query!(sql, tenant, name)).into();
            Ok(CatalogChange { writes, notice: Some(Notice::Removed { tenant: tenant.into() }) })
        };
        self.change_catalog(tenant, listing_queries(tenant), decide).await
    }

    async fn remove_version(&self, tenant: &str, name: &str, version: u32) -> Result<()> {
        let this = "components WHERE tenant = ?1 AND name = ?2 AND version = ?3";
        let unused = format!(
            "tenant = ?1 AND digest IN (SELECT digest FROM {this}) AND NOT EXISTS (SELECT 1 FROM components AS other \
             WHERE other.tenant = ?1 AND other.digest IN (SELECT digest FROM {this}) \
             AND (other.name, other.version) <> (?2, ?3))"
        );
        let reads =
            vec![components_query(tenant, None), flows_query(tenant, None), components_query(tenant, Some(name))];
        let decide = |mut answers: Vec<Rows>| {
            let versions: Vec<ComponentRow> = answers.remove(2).all()?;
            let mut listing = listing(answers)?;
            listing.components.extend(versions.into_iter().filter(|row| row.version == version));
            listing.check_removing_component(name)?;
            let writes = component_removals(this, &unused).map(|sql| query!(sql, tenant, name, version)).into();
            Ok(CatalogChange { writes, notice: Notice::of_plugin(tenant, name) })
        };
        self.change_catalog(tenant, reads, decide).await
    }

    async fn signature(&self, tenant: &str, digest: &str) -> Result<Option<String>> {
        self.read(query!("SELECT wit FROM signatures WHERE tenant = ?1 AND digest = ?2", tenant, digest)).await?.first()
    }

    async fn add_signature(&self, tenant: &str, digest: &str, signature: &str) -> Result<()> {
        let is_lacking = "SELECT 1 FROM components WHERE tenant = ?1 AND digest = ?2 \
            AND NOT EXISTS (SELECT 1 FROM signatures WHERE tenant = ?1 AND digest = ?2) LIMIT 1";
        let decide = |answers: Vec<Rows>| {
            if answers.iter().all(Rows::is_empty) {
                return Ok(CatalogChange::default());
            }
            let writes = vec![
                query!("INSERT INTO signatures VALUES (?1, ?2, ?3)", tenant, digest, signature),
                query!(ADD_USAGE, tenant, signature.len() as i64, 0_i64),
            ];
            Ok(CatalogChange { writes, notice: None })
        };
        self.change_catalog(tenant, vec![query!(is_lacking, tenant, digest)], decide).await
    }

    async fn flows(&self, tenant: &str, name: Option<&str>) -> Result<Vec<FlowRow>> {
        self.read(flows_query(tenant, name)).await?.all()
    }

    async fn flow(&self, tenant: &str, name: &str, version: Option<u32>) -> Result<Option<(FlowRow, String)>> {
        self.find(flow_query(tenant, name, version)).await?.first()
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
        let insert = "INSERT INTO flows SELECT ?1, ?2, coalesce(max(version), 0) + 1, ?3, ?4, ?5 FROM flows \
            WHERE tenant = ?1 AND name = ?2";
        let mut reads = vec![flow_query(tenant, name, None)];
        let pinned: Pins = serde_json::from_str(pins)?;
        reads.extend(pinned_queries(tenant, &pinned));
        let decide = |mut answers: Vec<Rows>| {
            let newest: Option<(FlowRow, String)> = answers.remove(0).first()?;
            if newest.as_ref().is_some_and(|(row, text)| row.pins == pins && text == source) {
                return Ok(CatalogChange::default());
            }
            expected.check(name, newest.map(|(row, _)| row.version))?;
            pinned_listing(&pinned, answers)?.check_adding_flow(pins)?;
            let writes = vec![
                query!(insert, tenant, name, at, pins, source),
                query!(ADD_USAGE, tenant, (source.len() + pins.len()) as i64, 0_i64),
            ];
            Ok(CatalogChange { writes, notice: Some(Notice::Flow { tenant: tenant.into(), name: name.into() }) })
        };
        self.change_catalog(tenant, reads, decide).await
    }

    async fn remove_flow(&self, tenant: &str, name: &str) -> Result<()> {
        let free = free_usage("octet_length(source) + octet_length(pins)", "flows WHERE tenant = ?1 AND name = ?2");
        let decide = |answers| {
            listing(answers)?.check_removing_flow(name)?;
            let writes = vec![
                query!(free, tenant, name),
                query!("UPDATE flows SET source = NULL, pins = '' WHERE tenant = ?1 AND name = ?2", tenant, name),
            ];
            Ok(CatalogChange { writes, notice: Some(Notice::Flow { tenant: tenant.into(), name: name.into() }) })
        };
        self.change_catalog(tenant, listing_queries(tenant), decide).await
    }
}

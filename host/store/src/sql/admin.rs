//! The registry, the audit log, the costs, and erasing a tenant.

use async_trait::async_trait;
use stepbox_core::metering::Cost;

use super::backend::{ADD_USAGE, Backend, CatalogChange, delete_and_free};
use super::row::Rows;
use super::value::{Query, query};
use crate::model::{CostQuery, CostRow, ENTRY_OVERHEAD, Error, Notice, Registry, Result, RunId, registered_size};
use crate::traits::{AdminStore, RunStore};

/// The tables that have a column `tenant`, each with the rest of its key and how many rows one transaction erases.
const ERASED_TABLES: &[(&str, &str, u32)] = &[
    ("flows", "name, version", 50),
    ("components", "name, version", 500),
    ("signatures", "digest", 50),
    ("chunks", "digest, number", 4),
    ("kv", "key", 50),
    ("cache", "key", 50),
    ("holdings", "holder, digest", 500),
    ("pieces", "digest", 50),
    ("blob_holds", "holder, digest", 500),
    ("costs", "period, flow, component, owner", 500),
    ("audit", "id", 500),
    ("places", "run", 500),
    ("aliases", "key", 500),
    ("events", "sequence", 50),
    ("waits", "name, key, run", 500),
];

/// Whether the policy of tenant `?1` is `?2`.
const IS_MARKED: &str = "EXISTS (SELECT 1 FROM registry WHERE tenant = ?1 AND kind = 'policy' AND value = ?2)";

fn registered_query(tenant: &str, kind: Registry, name: &str) -> Query {
    query!("SELECT value FROM registry WHERE tenant = ?1 AND kind = ?2 AND name = ?3", tenant, kind.as_str(), name)
}

#[async_trait]
impl<B: Backend> AdminStore for B {
    async fn registered(&self, tenant: &str, kind: Registry, name: &str) -> Result<Option<String>> {
        self.find(registered_query(tenant, kind, name)).await?.first()
    }

    async fn list_registered(
        &self,
        tenant: &str,
        kind: Registry,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        let sql =
            "SELECT name, value FROM registry WHERE tenant = ?1 AND kind = ?2 AND name > ?3 ORDER BY name LIMIT ?4";
        self.read(query!(sql, tenant, kind.as_str(), after, limit)).await?.all()
    }

    async fn count_registered(&self, tenant: &str, kind: Registry) -> Result<u64> {
        let sql = "SELECT count(*) FROM registry WHERE tenant = ?1 AND kind = ?2";
        Ok(self.read(query!(sql, tenant, kind.as_str())).await?.first()?.unwrap_or(0))
    }

    async fn find_registered(&self, kind: Registry, name: &str) -> Result<Vec<(String, String)>> {
        self.find(query!("SELECT tenant, value FROM registry WHERE kind = ?1 AND name = ?2", kind.as_str(), name))
            .await?
            .all()
    }

    async fn register(
        &self,
        tenant: &str,
        kind: Registry,
        name: &str,
        seen: Option<&str>,
        value: Option<&str>,
    ) -> Result<()> {
        let decide = |mut answers: Vec<Rows>| {
            if answers.remove(0).first::<String>()?.as_deref() != seen {
                return Err(Error::changed_meanwhile());
            }
            let mut writes = vec![query!(
                "DELETE FROM registry WHERE tenant = ?1 AND kind = ?2 AND name = ?3",
                tenant,
                kind.as_str(),
                name
            )];
            if let Some(value) = value {
                writes.push(query!("INSERT INTO registry VALUES (?1, ?2, ?3, ?4)", tenant, kind.as_str(), name, value));
            }
            writes.push(query!(ADD_USAGE, tenant, registered_size(name, value) - registered_size(name, seen), 0_i64));
            Ok(CatalogChange {
                writes,
                notice: Some(Notice::Registered { tenant: tenant.into(), kind, name: name.into() }),
            })
        };
        self.change_catalog(tenant, vec![registered_query(tenant, kind, name)], decide).await
    }

    async fn put_audit_entry(&self, tenant: &str, id: RunId, entry: Option<&str>) -> Result<()> {
        let mut writes = remove_audit_entries(&query!("id = ?2", tenant, id));
        if let Some(entry) = entry {
            writes.push(query!("INSERT INTO audit VALUES (?1, ?2, ?3)", tenant, id, entry));
            writes.push(query!(ADD_USAGE, tenant, ENTRY_OVERHEAD + entry.len() as i64, 0_i64));
        }
        self.remove(tenant, writes).await?;
        Ok(())
    }

    async fn audit_entries(&self, tenant: &str, before: Option<RunId>, limit: u32) -> Result<Vec<(RunId, String)>> {
        let sql = "SELECT id, entry FROM audit WHERE tenant = ?1 AND id < ?2 ORDER BY id DESC LIMIT ?3";
        self.read(query!(sql, tenant, before.unwrap_or(RunId(i64::MAX)), limit)).await?.all()
    }

    async fn costs(&self, tenant: &str, asked: &CostQuery) -> Result<Vec<CostRow>> {
        let mut query = query!("", tenant, asked.time.start, asked.time.end);
        let mut conditions = String::from("tenant = ?1 AND period >= ?2 AND period < ?3");
        for (dimension, value) in &asked.only {
            conditions += &format!(" AND {} = {}", dimension.column(), query.bind(value));
        }
        let groups: String = asked.by.iter().map(|dimension| format!(", {}", dimension.column())).collect();
        let sums = ["attempts", "fuel", "micros"].map(|column| format!("CAST(sum({column}) AS bigint)")).join(", ");
        query.sql = format!(
            "SELECT {sums}{groups} FROM costs WHERE {conditions} GROUP BY tenant{groups} ORDER BY tenant{groups}"
        )
        .into();
        let mut rows = Vec::new();
        for mut row in self.read(query).await?.0 {
            let cost = Cost { attempts: row.read()?, fuel: row.read()?, micros: row.read()? };
            rows.push((asked.by.iter().map(|_| row.read()).collect::<Result<_>>()?, cost));
        }
        Ok(rows)
    }

    async fn erase(&self, tenant: &str, marker: &str) -> Result<bool> {
        let removes_any = async |sql: String| {
            let answers =
                self.remove(tenant, vec![query!(format!("{sql} AND {IS_MARKED} RETURNING 1"), tenant, marker)]).await?;
            Ok::<_, Error>(!answers.iter().all(Rows::is_empty))
        };
        // Purging takes each run's history with it. Once it is marked, no host can commit to it.
        let runs = format!(
            "SELECT id FROM {} WHERE tenant = ?1 LIMIT 200{}",
            B::runs_through("runs_by_status"),
            B::SKIP_LOCKED
        );
        if removes_any(format!(
            "UPDATE runs SET status = 'deleting', key = NULL, unsettled = 0, wake = NULL WHERE id IN ({runs})"
        ))
        .await?
        {
            while self.purge(tenant).await? {}
            return Ok(true);
        }
        for (table, key, limit) in ERASED_TABLES {
            let some = format!("SELECT {key} FROM {table} WHERE tenant = ?1 LIMIT {limit}");
            if removes_any(format!("DELETE FROM {table} WHERE tenant = ?1 AND ({key}) IN ({some})")).await? {
                return Ok(true);
            }
        }
        let entries = "SELECT kind, name FROM registry WHERE tenant = ?1 AND kind <> 'policy' LIMIT 200";
        if removes_any(format!("DELETE FROM registry WHERE tenant = ?1 AND (kind, name) IN ({entries})")).await? {
            return Ok(true);
        }
        let copies = "SELECT copy FROM blobs WHERE tenant = ?1 AND (digest IS NOT NULL OR expires <> 0) LIMIT 500";
        removes_any(format!(
            "UPDATE blobs SET digest = NULL, host = NULL, expires = 0 WHERE tenant = ?1 AND copy IN ({copies})"
        ))
        .await
    }

    async fn forget_tenant(&self, tenant: &str, marker: &str) -> Result<()> {
        let forget = |table| query!(format!("DELETE FROM {table} WHERE tenant = ?1 AND {IS_MARKED}"), tenant, marker);
        self.remove(tenant, vec![forget("usage"), forget("registry")]).await?;
        Ok(())
    }
}

/// Removes the entries of tenant `?1` that meet `condition`.
pub(super) fn remove_audit_entries(condition: &Query) -> Vec<Query> {
    let entries = format!("audit WHERE tenant = ?1 AND {}", condition.sql);
    delete_and_free(condition, &format!("{ENTRY_OVERHEAD} + octet_length(entry)"), &entries)
}

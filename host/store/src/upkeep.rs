//! Which runs are due, and which are old enough to remove.

use jiff::Timestamp;

use crate::sql::{Db, query};
use crate::{Result, RunId, Store};

/// Runs that retention removes in one transaction.
const SWEEP: i64 = 200;
/// In PostgreSQL: no live host but `?3` holds the run.
pub(crate) const OURS: &str =
    "(owner IS NULL OR owner = ?3 OR NOT EXISTS (SELECT 1 FROM hosts WHERE hosts.id = owner))";

impl Store {
    /// The earliest time at which a run must be taken up.
    pub async fn next_wake(&self, tenant: &str) -> Result<Option<Timestamp>> {
        let sql = |more: &str| {
            format!("SELECT wake FROM runs WHERE tenant = ?1 AND wake IS NOT NULL {more} ORDER BY wake LIMIT ?2")
        };
        let query = match &self.db {
            Db::Sqlite(_) => query!(sql(""), tenant, 1),
            Db::Postgres(db) => query!(sql(&format!("AND {OURS}")), tenant, 1, db.host()),
        };
        self.db.find(query).await?.map_or(Ok(None), |row| row.time(0))
    }

    /// Up to `limit` runs that are due at `now`. Other hosts then leave them to this one.
    pub async fn claim_due(&self, tenant: &str, now: Timestamp, limit: u32) -> Result<Vec<RunId>> {
        let query = match &self.db {
            Db::Sqlite(_) => query!(
                "SELECT id FROM runs WHERE tenant = ?1 AND wake <= ?2 ORDER BY wake LIMIT ?3",
                tenant,
                now.as_microsecond(),
                limit
            ),
            Db::Postgres(db) => {
                let due = format!(
                    "SELECT id FROM runs WHERE tenant = ?1 AND wake <= ?2 AND {OURS} ORDER BY wake LIMIT ?4 FOR UPDATE SKIP LOCKED"
                );
                query!(
                    format!("UPDATE runs SET owner = ?3 WHERE id = ANY (ARRAY({due})) RETURNING id"),
                    tenant,
                    now.as_microsecond(),
                    db.host(),
                    limit
                )
            }
        };
        self.db.read(query).await?.iter().map(|row| row.get(0).map(RunId)).collect()
    }

    /// The runs that are under way, and so have no time to wake at: those of the last host, or in a shared store those
    /// of this one. Other hosts' get a time when their leases end.
    pub async fn abandoned(&self, tenant: &str) -> Result<Vec<RunId>> {
        let query = match &self.db {
            Db::Sqlite(_) => query!(
                "SELECT id FROM runs INDEXED BY runs_by_status WHERE tenant = ?1 AND status = 'running' AND wake IS NULL",
                tenant
            ),
            Db::Postgres(db) => {
                query!("SELECT id FROM runs WHERE tenant = ?1 AND owner = ?2 AND wake IS NULL", tenant, db.host())
            }
        };
        self.db.read(query).await?.iter().map(|row| row.get(0).map(RunId)).collect()
    }

    /// Removes some of the completed and cancelled runs that ended before `cutoff`, and some of the cache
    /// entries that expired before `now`. Says whether there may be more.
    pub async fn sweep(&self, tenant: &str, cutoff: Timestamp, now: Timestamp) -> Result<bool> {
        let old = "WHERE tenant = ?1 AND status IN ('completed', 'cancelled') AND id < ?2 AND ended < ?3 LIMIT ?4";
        let expired = "WHERE tenant = ?1 AND expires < ?2 LIMIT ?3";
        let runs = |sql: String| query!(sql, tenant, RunId::at(cutoff).0, cutoff.as_microsecond(), SWEEP);
        let cache = |sql: String| query!(sql, tenant, now.as_microsecond(), SWEEP);
        let free = |bytes: &str, rows: &str| {
            format!("UPDATE usage SET bytes = bytes - (SELECT coalesce(sum({bytes}), 0) FROM {rows}) WHERE tenant = ?1")
        };
        let hint = if self.is_shared() { "" } else { "INDEXED BY runs_by_status" };
        let (old, expired) = (format!("SELECT id FROM runs {hint} {old}"), format!("SELECT key FROM cache {expired}"));
        if self.db.read_all(vec![runs(old.clone()), cache(expired.clone())]).await?.iter().all(Vec::is_empty) {
            return Ok(false);
        }
        let queries = if self.is_shared() {
            // Hosts sweep at the same time, so each frees just what it has itself removed.
            vec![
                runs(format!(
                    "WITH gone AS (DELETE FROM runs WHERE id IN ({old} FOR UPDATE SKIP LOCKED) RETURNING id, bytes), \
                     visits AS (DELETE FROM visits WHERE run IN (SELECT id FROM gone)), \
                     parts AS (DELETE FROM parts WHERE run IN (SELECT id FROM gone)) {}",
                    free("bytes", "gone")
                )),
                cache(format!(
                    "WITH gone AS (DELETE FROM cache WHERE tenant = ?1 AND key IN ({expired} FOR UPDATE SKIP LOCKED) RETURNING output) {}",
                    free("octet_length(output)", "gone")
                )),
            ]
        } else {
            let expired = format!("cache WHERE tenant = ?1 AND key IN ({expired})");
            vec![
                runs(free("bytes", &format!("runs WHERE id IN ({old})"))),
                runs(format!("DELETE FROM visits WHERE run IN ({old})")),
                runs(format!("DELETE FROM parts WHERE run IN ({old})")),
                runs(format!("DELETE FROM runs WHERE id IN ({old})")),
                cache(free("octet_length(output)", &expired)),
                cache(format!("DELETE FROM {expired}")),
            ]
        };
        self.db.write(queries).await.map(|_| true)
    }
}

//! Reads of runs.

use std::fmt;
use std::ops::Range;

use jiff::Timestamp;
use stepbox_core::history::{self, RunStatus, RunSummary, Visit};
use stepbox_core::machine::{Part, SHOWN_TABLES};

use crate::sql::{Db, Query, Row, query};
use crate::upkeep::OURS;
use crate::{Error, Result, Store};

/// The microsecond at which a run started, counted from 2020, and twelve low bits that tell hosts apart.
/// So ids sort by age, and new rows go at the end of every index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct RunId(pub(crate) i64);

impl RunId {
    const EPOCH: i64 = 1_577_836_800_000_000;
    const SHIFT: u32 = 12;

    /// The first id of the moment `time`.
    pub fn at(time: Timestamp) -> Self {
        Self((time.as_microsecond() - Self::EPOCH).clamp(0, i64::MAX >> Self::SHIFT) << Self::SHIFT)
    }

    /// The id for a run that starts `now`, later than this one even if the clock has gone back.
    #[must_use]
    pub fn next(self, now: Timestamp, host: u16) -> Self {
        let earliest = ((self.0 >> Self::SHIFT) + 1) << Self::SHIFT;
        Self(Self::at(now).0.max(earliest) | i64::from(host) & ((1 << Self::SHIFT) - 1))
    }

    pub fn parse(text: &str) -> Option<Self> {
        i64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.0 >= 0 && id.to_string() == text)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Debug)]
pub struct StoredRun {
    /// For [`crate::RunWrite::revision`].
    pub revision: i64,
    /// Whether another live host is driving it.
    pub held_elsewhere: bool,
    pub state: String,
    pub parts: Vec<Part>,
    /// The newest of its history, oldest first.
    pub visits: Vec<Visit>,
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Empty means any.
    pub statuses: Vec<RunStatus>,
    pub flow: Option<String>,
    pub step: Option<String>,
    pub code: Option<String>,
    pub key: Option<String>,
    /// What the key begins with.
    pub key_prefix: Option<String>,
    pub since: Option<Timestamp>,
    pub unsettled: bool,
    pub before: Option<RunId>,
    pub limit: u32,
}

impl Store {
    pub async fn newest_id(&self) -> Result<RunId> {
        let row = self.db.find(query!("SELECT coalesce(max(id), 0) FROM runs")).await?;
        row.map_or(Ok(0), |row| row.get(0)).map(RunId)
    }

    pub async fn tenant_of(&self, id: RunId) -> Result<Option<String>> {
        self.db.find(query!("SELECT tenant FROM runs WHERE id = ?1", id.0)).await?.map(|row| row.get(0)).transpose()
    }

    pub async fn run_with_key(&self, tenant: &str, key: &str) -> Result<Option<RunId>> {
        self.db
            .find(query!("SELECT id FROM runs WHERE tenant = ?1 AND key = ?2", tenant, key))
            .await?
            .map(|row| row.get(0).map(RunId))
            .transpose()
    }

    /// A run's whole state, with no history.
    pub async fn state(&self, tenant: &str, id: RunId) -> Result<Option<StoredRun>> {
        self.run(tenant, id, "SELECT name, key, value FROM parts WHERE run = ?1".into(), 0).await
    }

    /// What users see of a run, with up to `visits` entries of its history.
    pub async fn shown(&self, tenant: &str, id: RunId, visits: u32) -> Result<Option<StoredRun>> {
        let parts =
            format!("SELECT name, key, value FROM parts WHERE run = ?1 AND name IN ('{}')", SHOWN_TABLES.join("', '"));
        self.run(tenant, id, parts, visits).await
    }

    async fn run(&self, tenant: &str, id: RunId, parts: String, visits: u32) -> Result<Option<StoredRun>> {
        let run = match &self.db {
            Db::Sqlite(_) => query!("SELECT state, 0, 0 FROM runs WHERE id = ?1 AND tenant = ?2", id.0, tenant),
            Db::Postgres(db) => query!(
                format!("SELECT state, revision, NOT {OURS} FROM runs WHERE id = ?1 AND tenant = ?2"),
                id.0,
                tenant,
                db.host()
            ),
        };
        let queries = vec![
            run,
            query!(parts, id.0),
            query!(within_bytes("WHERE run = ?1 ORDER BY place DESC LIMIT ?2", "DESC"), id.0, visits),
        ];
        let [run, parts, visits] = &self.db.read_all(queries).await?[..] else { return Ok(None) };
        let Some(run) = run.first() else { return Ok(None) };
        let parts = parts.iter().map(|row| Ok(Part { table: row.get(0)?, key: row.get(1)?, row: row.get(2)? }));
        Ok(Some(StoredRun {
            state: run.get(0)?,
            revision: run.get(1)?,
            held_elsewhere: run.get(2)?,
            parts: parts.collect::<Result<_>>()?,
            visits: visits.iter().map(visit).collect::<Result<_>>()?,
        }))
    }

    /// The entries at `places` of a run's history, or as many of the first as fit in one answer.
    pub async fn visits(&self, id: RunId, places: Range<u64>) -> Result<Vec<Visit>> {
        let [from, to] = [places.start, places.end].map(|place| i64::try_from(place).unwrap_or(i64::MAX));
        self.db
            .read(query!(within_bytes("WHERE run = ?1 AND place >= ?2 AND place < ?3", ""), id.0, from, to))
            .await?
            .iter()
            .map(visit)
            .collect()
    }

    /// Newest first.
    pub async fn runs(&self, tenant: &str, filter: &Filter) -> Result<Vec<RunSummary>> {
        let since = filter.since.map_or(0, |since| RunId::at(since).0);
        let mut query = query!("", tenant, since, filter.before.map_or(i64::MAX, |id| id.0), filter.limit);
        let mut conditions = String::from(if filter.unsettled { " AND unsettled = 1" } else { "" });
        for (column, value) in
            [("flow", &filter.flow), ("step", &filter.step), ("code", &filter.code), ("key", &filter.key)]
        {
            if let Some(value) = value {
                query.params.push(value.clone().into());
                conditions += &format!(" AND {column} = ?{}", query.params.len());
            }
        }
        if let Some(prefix) = &filter.key_prefix {
            query.params.push(prefix.clone().into());
            conditions += &format!(" AND substr(key, 1, length(?{0})) = ?{0}", query.params.len());
        }
        // Left to itself, the planner would as soon walk all of a flow's runs as the few with one error.
        let chosen = [
            (filter.key.is_some(), "by_key"),
            (filter.unsettled, "unsettled"),
            (filter.code.is_some(), "by_code"),
            (filter.step.is_some(), "by_step"),
            (filter.flow.is_some(), "by_flow"),
        ];
        let index = chosen.iter().find(|(wanted, _)| *wanted).map_or("by_status", |(_, index)| index);
        let hint = if self.is_shared() { String::new() } else { format!("INDEXED BY runs_{index}") };
        // Each index is in the order of ids within one status, so each status gives its own newest few.
        let statuses =
            RunStatus::ALL.iter().filter(|status| filter.statuses.is_empty() || filter.statuses.contains(status));
        let newest = statuses.map(|status| {
            format!("SELECT * FROM (SELECT id FROM runs {hint} WHERE tenant = ?1 AND status = '{status}' AND id >= ?2 AND id < ?3{conditions} ORDER BY id DESC LIMIT ?4) AS newest")
        });
        let ids = newest.collect::<Vec<_>>().join(" UNION ALL ");
        let sql = format!(
            "SELECT id, flow, version, key, status, started, ended, error FROM runs WHERE id IN ({ids}) ORDER BY id DESC LIMIT ?4"
        );
        self.db.read(Query { sql: sql.into(), ..query }).await?.iter().map(summary).collect()
    }

    /// The newest 10,000 runs of `status`, or with unsettled writes, by flow and error. Each group has its size and its newest run.
    pub async fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Result<Vec<(u64, RunSummary)>> {
        let which = status.map_or("unsettled = 1".into(), |status| format!("status = '{status}'"));
        let recent =
            format!("SELECT id, flow, step, code FROM runs WHERE tenant = ?1 AND {which} ORDER BY id DESC LIMIT 10000");
        let groups = format!(
            "SELECT max(id) AS id, count(*) AS size FROM ({recent}) AS recent GROUP BY flow, step, code ORDER BY 1 DESC LIMIT 100"
        );
        let sql = format!(
            "SELECT id, flow, version, key, status, started, ended, error, size FROM ({groups}) AS causes JOIN runs USING (id) ORDER BY id DESC"
        );
        self.db
            .read(query!(sql, tenant))
            .await?
            .iter()
            .map(|row| Ok((row.get::<i64>(8)? as u64, summary(row)?)))
            .collect()
    }

    pub async fn count(&self, tenant: &str, status: RunStatus) -> Result<i64> {
        let rows = self
            .db
            .read(query!("SELECT count(*) FROM runs WHERE tenant = ?1 AND status = ?2", tenant, status.as_str()))
            .await?;
        rows.first().map_or(Ok(0), |row| row.get(0))
    }
}

/// Selects the visits that `which` names, oldest first. Going in `direction`, it stops once it has 64 MiB.
fn within_bytes(which: &str, direction: &str) -> String {
    let sizes = format!(
        "SELECT place, octet_length(visit) + coalesce(octet_length(compensation), 0) AS size FROM visits {which}"
    );
    let before =
        format!("SELECT place, sum(size) OVER (ORDER BY place {direction}) - size AS before FROM ({sizes}) AS sizes");
    format!(
        "SELECT visit, compensation FROM visits WHERE run = ?1 AND place IN (SELECT place FROM ({before}) AS sums WHERE before < 67108864) ORDER BY place"
    )
}

fn visit(row: &Row) -> Result<Visit> {
    let compensation = row.get::<Option<String>>(1)?.map(|json| serde_json::from_str(&json)).transpose()?;
    Ok(history::compensated(serde_json::from_str(&row.get::<String>(0)?)?, compensation))
}

fn summary(row: &Row) -> Result<RunSummary> {
    let error =
        row.get::<Option<String>>(7)?.map(|json| serde_json::from_str::<serde_json::Value>(&json)).transpose()?;
    let status: RunStatus = row.get::<String>(4)?.parse().map_err(Error::Unusable)?;
    Ok(serde_json::from_value(serde_json::json!({
        "id": RunId(row.get(0)?).to_string(),
        "flow": row.get::<String>(1)?,
        "version": row.get::<u32>(2)?,
        "key": row.get::<Option<String>>(3)?,
        "status": status,
        "startedAt": row.time(5)?,
        "endedAt": row.time(6)?,
        "error": error,
    }))?)
}

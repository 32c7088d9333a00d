//! The commits of many runs as one transaction. Each is judged and written in turn, so it sees those before it.

use std::collections::HashMap;
use std::sync::LazyLock;

use rusqlite::{Connection, OptionalExtension, params};
use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan};

use super::connection::run;
use crate::judge::{Changes, KeyView, Revision, View, judge};
use crate::model::{
    Commit, CommitError, CommitResult, CostTotals, Details, InLine, Line, Result, RunId, RunWrite, Usage,
};
use crate::places::{PlaceView, Queue, Totals};
use crate::sql::{ADD_USAGE, IS_NOT_DELETED, events, keys, places};

const UPDATE_RUN: &str = "UPDATE runs SET status = ?2, ended = ?3, wake = ?4, code = ?5, step = ?6, unsettled = ?7, \
    bytes = bytes + ?8, error = ?9, state = ?10, details = ?11, dismissed = ?12 WHERE id = ?1";
/// Takes the parameters of [`UPDATE_RUN`], and then those that never change.
const INSERT_RUN: &str =
    "INSERT INTO runs VALUES (?1, ?13, ?14, ?15, ?16, ?17, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)";
const PUT_VISIT: &str =
    "INSERT INTO visits VALUES (?1, ?2, ?3, NULL) ON CONFLICT (run, place) DO UPDATE SET visit = excluded.visit";
const PUT_VALUE: &str =
    "INSERT INTO kv VALUES (?1, ?2, ?3) ON CONFLICT (tenant, key) DO UPDATE SET value = excluded.value";
const ADD_COST: &str = "INSERT INTO costs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE \
    SET attempts = attempts + excluded.attempts, fuel = fuel + excluded.fuel, micros = micros + excluded.micros";
const PUT_BLOB_HOLD: &str = "INSERT INTO blob_holds (tenant, holder, digest, expires) VALUES (?1, ?2, ?3, ?4) \
    ON CONFLICT (tenant, holder, digest) DO UPDATE SET expires = max(expires, excluded.expires)";
/// If `?2` is a run that does not hold the blob yet.
const END_UPLOAD_HOLD: &str = "DELETE FROM blob_holds WHERE tenant = ?1 AND holder = 0 AND digest = ?3 \
    AND repeated = 0 AND ?2 > 0 \
    AND NOT EXISTS (SELECT 1 FROM blob_holds WHERE tenant = ?1 AND holder = ?2 AND digest = ?3)";
static RUN_EXISTS: LazyLock<String> =
    LazyLock::new(|| format!("SELECT 1 FROM runs WHERE id = ?1 AND {IS_NOT_DELETED}"));

/// An open transaction.
struct Batch<'a> {
    db: &'a Connection,
    /// What its commits have added to each tenant's usage, which is written once, at its end.
    added: HashMap<&'a str, Usage>,
}

/// After an error the transaction may still be open.
pub(super) fn write(db: &Connection, commits: &[Commit]) -> Result<Vec<CommitResult>> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let mut batch = Batch { db, added: HashMap::new() };
    let mut verdicts = Vec::with_capacity(commits.len());
    let mut costs = CostTotals::default();
    for commit in commits {
        // A commit is judged before any of it is written, so a refusal needs no rollback.
        verdicts.push(match judge(&batch, commit) {
            Ok(changes) => {
                apply(db, commit, &changes)?;
                costs.add(commit);
                *batch.added.entry(&commit.tenant).or_default() += changes.usage;
                Ok(&*commit.tenant)
            }
            Err(CommitError::Store(error)) => return Err(error),
            Err(refusal) => Err(refusal),
        });
    }
    for ((tenant, meter), cost) in costs.0 {
        let [attempts, fuel, micros] = [cost.attempts, cost.fuel, cost.micros].map(u64::cast_signed);
        let period = meter.period.as_microsecond();
        execute(
            db,
            ADD_COST,
            params![tenant, period, meter.flow, meter.component, meter.owner, attempts, fuel, micros],
        )?;
    }
    let mut totals = HashMap::with_capacity(batch.added.len());
    for (tenant, usage) in batch.added {
        totals.insert(tenant, add_usage(db, tenant, usage)?);
    }
    db.prepare_cached("COMMIT")?.execute([])?;
    Ok(verdicts.into_iter().map(|verdict| verdict.map(|tenant| totals[tenant])).collect())
}

impl KeyView for Batch<'_> {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        run(self.db, &keys::value_query(tenant, key))?.first()
    }

    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>> {
        keys::key_names(run(self.db, &keys::scan_query(tenant, scan))?).map(Some)
    }
}

impl PlaceView for Batch<'_> {
    fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<RunId>> {
        let front: Vec<InLine> = run(self.db, &places::front_query(line, limit))?.all()?;
        Ok(front.iter().map(|entry| entry.run).collect())
    }

    fn queue(&self, line: Line<'_>, max_queued: u32) -> Result<Queue> {
        Ok(run(self.db, &places::queue_query(line, max_queued))?.first()?.unwrap_or_default())
    }

    fn totals(&self, line: Line<'_>, total: u32) -> Result<Totals> {
        Ok(run(self.db, &places::totals_query(line, total))?.first()?.unwrap_or_default())
    }

    fn is_debounced(&self, line: Line<'_>) -> Result<bool> {
        Ok(!run(self.db, &places::debounced_query(line))?.is_empty())
    }
}

impl View for Batch<'_> {
    fn places(&self, _tenant: &str) -> &impl PlaceView {
        self
    }

    fn revision(&self, run: &RunWrite) -> Result<Revision> {
        // The one host never gives out an id twice, and the primary key would refuse it, so most commits need no
        // look-up. A stored run, though, may have been deleted since it was read.
        let exists = !run.is_new && self.db.prepare_cached(&RUN_EXISTS)?.exists([run.id.0])?;
        Ok(if exists { Revision::Uncounted } else { Revision::Absent })
    }

    fn has_run_with_key(&self, tenant: &str, key: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM runs WHERE tenant = ?1 AND key = ?2 \
            UNION ALL SELECT 1 FROM aliases WHERE tenant = ?1 AND key = ?2";
        Ok(self.db.prepare_cached(sql)?.exists([tenant, key])?)
    }

    fn last_event(&self, tenant: &str) -> Result<i64> {
        Ok(run(self.db, &events::last_event_query(tenant))?.first()?.unwrap_or(0))
    }

    fn value_size(&self, tenant: &str, key: &str) -> Result<Option<i64>> {
        let mut size = self.db.prepare_cached("SELECT length(value) FROM kv WHERE tenant = ?1 AND key = ?2")?;
        Ok(size.query_row(params![tenant, key.as_bytes()], |row| row.get(0)).optional()?)
    }

    fn has_piece(&self, tenant: &str, digest: &Digest) -> Result<bool> {
        let mut piece = self.db.prepare_cached("SELECT 1 FROM pieces WHERE tenant = ?1 AND digest = ?2")?;
        Ok(piece.exists(params![tenant, digest])?)
    }

    fn blob_size(&self, tenant: &str, digest: &Digest) -> Result<Option<u64>> {
        let mut size = self.db.prepare_cached("SELECT size FROM blobs WHERE tenant = ?1 AND digest = ?2")?;
        Ok(size.query_row(params![tenant, digest], |row| row.get(0)).optional()?.map(i64::cast_unsigned))
    }

    fn unfinished(&self, tenant: &str) -> Result<i64> {
        let mut stored = self.db.prepare_cached("SELECT unfinished FROM usage WHERE tenant = ?1")?;
        let stored = stored.query_row([tenant], |row| row.get(0)).optional()?.unwrap_or(0);
        Ok(stored + self.added.get(tenant).map_or(0, |added| added.unfinished))
    }

    fn cached_size(&self, tenant: &str, key: &[u8; 32]) -> Result<Option<i64>> {
        let mut size =
            self.db.prepare_cached("SELECT octet_length(output) FROM cache WHERE tenant = ?1 AND key = ?2")?;
        Ok(size.query_row(params![tenant, key], |row| row.get(0)).optional()?)
    }
}

fn execute(db: &Connection, sql: &str, params: &[&dyn rusqlite::ToSql]) -> Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}

/// Returns the tenant's new total.
fn add_usage(db: &Connection, tenant: &str, added: Usage) -> Result<Usage> {
    execute(db, ADD_USAGE, params![tenant, added.bytes, added.unfinished])?;
    let mut total = db.prepare_cached("SELECT bytes, unfinished FROM usage WHERE tenant = ?1")?;
    Ok(total.query_row([tenant], |row| Ok(Usage { bytes: row.get(0)?, unfinished: row.get(1)? }))?)
}

fn apply(db: &Connection, commit: &Commit, changes: &Changes<'_>) -> Result<()> {
    let tenant = &*commit.tenant;
    for run in &commit.runs {
        write_run(db, tenant, run)?;
        write_parts_and_history(db, run)?;
        for tag in &run.checkpoint.tags {
            execute(db, "INSERT OR IGNORE INTO tags VALUES (?1, ?2, ?3)", params![tenant, tag.as_str(), run.id.0])?;
        }
    }
    for write in changes.places.iter().map(places::write).chain(events::writes(commit, changes)) {
        run(db, &write)?;
    }
    for piece in &changes.pieces {
        let values = params![tenant, piece.digest, piece.stored_size(), &*piece.bytes];
        execute(db, "INSERT INTO pieces VALUES (?1, ?2, ?3, ?4)", values)?;
    }
    for (holder, digest) in commit.holdings() {
        execute(db, "INSERT OR IGNORE INTO holdings VALUES (?1, ?2, ?3)", params![tenant, holder, digest])?;
    }
    for (holder, digest) in commit.ended_holdings() {
        let sql = "DELETE FROM holdings WHERE tenant = ?1 AND holder = ?2 AND digest = ?3";
        execute(db, sql, params![tenant, holder, digest])?;
    }
    for hold in &changes.blob_holds {
        execute(db, END_UPLOAD_HOLD, params![tenant, hold.holder.number(), hold.digest])?;
        let expires = hold.expires.map(|time| time.as_microsecond());
        execute(db, PUT_BLOB_HOLD, params![tenant, hold.holder.number(), hold.digest, expires])?;
    }
    for (key, value) in &changes.values {
        match value {
            Some(value) => execute(db, PUT_VALUE, params![tenant, key.as_bytes(), &**value])?,
            None => execute(db, "DELETE FROM kv WHERE tenant = ?1 AND key = ?2", params![tenant, key.as_bytes()])?,
        }
    }
    for entry in &changes.cache {
        let values = params![tenant, entry.key, entry.expires.as_microsecond(), entry.output];
        execute(db, "REPLACE INTO cache VALUES (?1, ?2, ?3, ?4)", values)?;
    }
    Ok(())
}

fn write_run(db: &Connection, tenant: &str, run: &RunWrite) -> Result<()> {
    let checkpoint = &run.checkpoint;
    let summary = &checkpoint.summary;
    let error = summary.error.as_ref();
    let stored_key = run.stored_key();
    let values = params![
        run.id.0,
        summary.status.as_str(),
        summary.ended_at.map(|time| time.as_microsecond()),
        checkpoint.wake.map(|time| time.as_microsecond()),
        error.map(|error| &error.code),
        error.and_then(|error| error.step.as_ref()),
        checkpoint.has_unsettled,
        run.adds.bytes,
        error.map(serde_json::to_string).transpose()?,
        checkpoint.state,
        Details::json_of(summary)?,
        summary.dismissed_at.map(|time| time.as_microsecond()),
        tenant,
        summary.flow,
        summary.version,
        stored_key,
        summary.started_at.as_microsecond(),
    ];
    if run.is_new { execute(db, INSERT_RUN, values) } else { execute(db, UPDATE_RUN, &values[..12]) }
}

fn write_parts_and_history(db: &Connection, run: &RunWrite) -> Result<()> {
    let id = run.id.0;
    for part in &run.checkpoint.parts {
        match &part.row {
            Some(row) => {
                execute(db, "REPLACE INTO parts VALUES (?1, ?2, ?3, ?4)", params![id, part.table, part.key, row])?
            }
            None => {
                let sql = "DELETE FROM parts WHERE run = ?1 AND name = ?2 AND key = ?3";
                execute(db, sql, params![id, part.table, part.key])?;
            }
        }
    }
    let mut put_visit = db.prepare_cached(PUT_VISIT)?;
    for (place, visit) in &run.checkpoint.visits {
        put_visit.execute(params![id, *place as i64, visit])?;
    }
    for (place, visit) in &run.checkpoint.compensations {
        let sql = "UPDATE visits SET compensation = ?3 WHERE run = ?1 AND place = ?2";
        execute(db, sql, params![id, *place as i64, visit])?;
    }
    Ok(())
}

//! The one writer. It puts the commits that arrived during its last transaction into the next, so one
//! fsync serves them all.

use std::collections::HashMap;
use std::fs::File;
use std::sync::mpsc;

use rusqlite::{Connection, OptionalExtension, params};

use tokio::sync::oneshot;

use super::rows;
use crate::commit::Reply;
use crate::keys;
use crate::sql::{ADD_USAGE, Query, Row};
use crate::{Commit, CommitError, Result, RunWrite, Usage};

const MAX_BATCH: usize = 1024;
/// After a batch of this many, the host is short of CPU and not of time, and larger batches cost less of it.
const BUSY: usize = 4;
const GATHER: std::time::Duration = std::time::Duration::from_micros(700);

pub(super) enum Job {
    Commit(Box<Commit>, Reply),
    Write(Vec<Query>, oneshot::Sender<Result<Vec<Vec<Row>>>>),
    Close(oneshot::Sender<()>),
}

pub(super) fn run(mut connection: Connection, lock: File, jobs: &mpsc::Receiver<Job>) {
    let (mut held, mut last_batch) = (None, 0);
    while let Some(job) = held.take().or_else(|| jobs.recv().ok()) {
        match job {
            Job::Write(queries, reply) => _ = reply.send(super::transact(&mut connection, &queries)),
            Job::Close(reply) => {
                drop((connection, lock));
                return drop(reply);
            }
            Job::Commit(commit, reply) => {
                if last_batch >= BUSY {
                    std::thread::sleep(GATHER);
                }
                let (mut commits, mut replies) = (vec![*commit], vec![reply]);
                while commits.len() < MAX_BATCH && held.is_none() {
                    match jobs.try_recv() {
                        Ok(Job::Commit(commit, reply)) => (commits.push(*commit), replies.push(reply)).0,
                        Ok(other) => held = Some(other),
                        Err(_) => break,
                    }
                }
                last_batch = commits.len();
                let results = batch(&connection, &commits).unwrap_or_else(|error| {
                    tracing::error!(%error, "a commit failed");
                    // SQLite has rolled back by itself after some errors, and then this one fails harmlessly.
                    let _ = connection.execute_batch("ROLLBACK");
                    vec![Err(CommitError::Store(error)); commits.len()]
                });
                replies.into_iter().zip(results).for_each(|(reply, result)| _ = reply.send(result));
            }
        }
    }
}

fn batch(db: &Connection, commits: &[Commit]) -> Result<Vec<Result<Usage, CommitError>>> {
    db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    let mut usage = HashMap::<&str, Usage>::new();
    let mut refusals = Vec::with_capacity(commits.len());
    for commit in commits {
        // A commit is judged before any of it is written, so a refusal needs no rollback.
        let refusal = judge(db, commit)?;
        if refusal.is_none() {
            apply(db, commit, usage.entry(&commit.tenant).or_default())?;
        }
        refusals.push(refusal);
    }
    for (tenant, usage) in &mut usage {
        db.prepare_cached(ADD_USAGE)?.execute(params![tenant, usage.bytes, usage.unfinished])?;
        let mut total = db.prepare_cached("SELECT bytes, unfinished FROM usage WHERE tenant = ?1")?;
        *usage = total.query_row([tenant], |row| Ok(Usage { bytes: row.get(0)?, unfinished: row.get(1)? }))?;
    }
    db.prepare_cached("COMMIT")?.execute([])?;
    Ok(commits
        .iter()
        .zip(refusals)
        .map(|(commit, refusal)| refusal.map_or_else(|| Ok(usage[&*commit.tenant]), Err))
        .collect())
}

fn judge(db: &Connection, commit: &Commit) -> Result<Option<CommitError>> {
    for key in commit.new_keys() {
        if db.prepare_cached("SELECT 1 FROM runs WHERE tenant = ?1 AND key = ?2")?.exists([&*commit.tenant, key])? {
            return Ok(Some(CommitError::Duplicate));
        }
    }
    let answers = keys::checks(&commit.tenant, &commit.kv).map(|check| rows(db, &check)).collect::<Result<Vec<_>>>()?;
    Ok((!keys::agrees(&commit.kv, &answers)?).then_some(CommitError::Conflict))
}

fn apply(db: &Connection, commit: &Commit, usage: &mut Usage) -> Result<()> {
    let tenant = &*commit.tenant;
    for run in &commit.runs {
        write_run(db, tenant, run)?;
        usage.bytes += run.adds.bytes;
        usage.unfinished += run.adds.unfinished;
    }
    for (key, write) in &commit.kv.writes {
        let stored = || keys::value(&rows(db, &keys::get(tenant, key))?);
        let (new, growth) =
            keys::written(key, commit.kv.reads.get(key).cloned().map_or_else(stored, Ok)?.as_ref(), write);
        match &new {
            Some(value) => db.prepare_cached("REPLACE INTO kv VALUES (?1, ?2, ?3)")?.execute(params![
                tenant,
                key.as_bytes(),
                &**value
            ])?,
            None => db
                .prepare_cached("DELETE FROM kv WHERE tenant = ?1 AND key = ?2")?
                .execute(params![tenant, key.as_bytes()])?,
        };
        usage.bytes += growth;
    }
    for cached in &commit.cache {
        let mut remove =
            db.prepare_cached("DELETE FROM cache WHERE tenant = ?1 AND key = ?2 RETURNING octet_length(output)")?;
        let old: Option<i64> = remove.query_row(params![tenant, cached.key], |row| row.get(0)).optional()?;
        db.prepare_cached("INSERT INTO cache VALUES (?1, ?2, ?3, ?4)")?.execute(params![
            tenant,
            cached.key,
            cached.expires.as_microsecond(),
            cached.output
        ])?;
        usage.bytes += cached.output.len() as i64 - old.unwrap_or(0);
    }
    Ok(())
}

fn write_run(db: &Connection, tenant: &str, RunWrite { id, checkpoint, is_new, adds, .. }: &RunWrite) -> Result<()> {
    const UPDATE: &str = "UPDATE runs SET status = ?2, ended = ?3, wake = ?4, code = ?5, step = ?6, unsettled = ?7, \
        bytes = bytes + ?8, error = ?9, state = ?10 WHERE id = ?1";
    const INSERT: &str = "INSERT INTO runs VALUES (?1, ?11, ?12, ?13, ?14, ?15, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";
    let (id, run) = (id.0, &checkpoint.summary);
    let values = params![
        id,
        run.status.as_str(),
        run.ended_at.map(|time| time.as_microsecond()),
        checkpoint.wake.map(|time| time.as_microsecond()),
        run.error.as_ref().map(|error| &error.code),
        run.error.as_ref().and_then(|error| error.step.as_ref()),
        checkpoint.has_unsettled,
        adds.bytes,
        run.error.as_ref().map(serde_json::to_string).transpose()?,
        checkpoint.state,
        tenant,
        run.flow,
        run.version,
        run.key,
        run.started_at.as_microsecond(),
    ];
    if *is_new {
        db.prepare_cached(INSERT)?.execute(values)?
    } else {
        db.prepare_cached(UPDATE)?.execute(&values[..10])?
    };

    for part in &checkpoint.parts {
        match &part.row {
            Some(row) => db
                .prepare_cached("REPLACE INTO parts VALUES (?1, ?2, ?3, ?4)")?
                .execute(params![id, part.table, part.key, row])?,
            None => db
                .prepare_cached("DELETE FROM parts WHERE run = ?1 AND name = ?2 AND key = ?3")?
                .execute(params![id, part.table, part.key])?,
        };
    }
    let mut put = db.prepare_cached("REPLACE INTO visits VALUES (?1, ?2, ?3, NULL)")?;
    for (place, visit) in &checkpoint.visits {
        put.execute(params![id, *place as i64, visit])?;
    }
    for (place, visit) in &checkpoint.compensations {
        db.prepare_cached("UPDATE visits SET compensation = ?3 WHERE run = ?1 AND place = ?2")?.execute(params![
            id,
            *place as i64,
            visit
        ])?;
    }
    Ok(())
}

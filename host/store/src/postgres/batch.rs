//! The commits of many runs as one transaction of two round trips: one locks and reads, and the other writes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rusqlite::types::Value;
use stepbox_core::history::RunStatus;
use stepbox_core::kv::Bytes;

use super::wire::{Columns, Statement};
use crate::sql::Row;
use crate::{Cached, Commit, CommitError, Notice, Result, RunId, RunWrite, Usage, keys};

/// A notice holds at most 8,000 bytes.
const RUNS_PER_NOTICE: usize = 300;

const LOCK_TENANTS: &str =
    "SELECT pg_advisory_xact_lock(hashtext('stepbox'), hashtext(tenant)) FROM unnest($1::text[]) AS tenant";
const REVISIONS: &str = "SELECT id, revision FROM runs WHERE id = ANY ($1) ORDER BY id FOR UPDATE";
const TAKEN_KEYS: &str =
    "SELECT tenant, key FROM unnest($1::text[], $2::text[]) AS asked (tenant, key) JOIN runs USING (tenant, key)";
const VALUES: &str =
    "SELECT tenant, key, value FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN kv USING (tenant, key)";
const CACHED: &str = "SELECT tenant, key, octet_length(output) FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN cache USING (tenant, key)";

const PUT_RUNS: &str = "INSERT INTO runs SELECT * FROM unnest($1::int8[], $2::text[], $3::text[], $4::int8[], $5::text[], $6::int8[], \
    $7::text[], $8::int8[], $9::int8[], $10::text[], $11::text[], $12::int8[], $13::int8[], $14::text[], $15::text[], $16::int8[], $17::int8[]) \
    ON CONFLICT (id) DO UPDATE SET status = excluded.status, ended = excluded.ended, wake = excluded.wake, code = excluded.code, \
    step = excluded.step, unsettled = excluded.unsettled, bytes = runs.bytes + excluded.bytes, error = excluded.error, \
    state = excluded.state, owner = excluded.owner, revision = excluded.revision";
const PUT_PARTS: &str = "INSERT INTO parts SELECT * FROM unnest($1::int8[], $2::text[], $3::text[], $4::text[]) \
    ON CONFLICT (run, name, key) DO UPDATE SET value = excluded.value";
const DROP_PARTS: &str =
    "DELETE FROM parts WHERE (run, name, key) IN (SELECT * FROM unnest($1::int8[], $2::text[], $3::text[]))";
const PUT_VISITS: &str = "INSERT INTO visits SELECT * FROM unnest($1::int8[], $2::int8[], $3::text[]) \
    ON CONFLICT (run, place) DO UPDATE SET visit = excluded.visit";
const PUT_COMPENSATIONS: &str = "UPDATE visits SET compensation = new.visit FROM unnest($1::int8[], $2::int8[], $3::text[]) AS new (run, place, visit) \
    WHERE visits.run = new.run AND visits.place = new.place";
const PUT_VALUES: &str = "INSERT INTO kv SELECT * FROM unnest($1::text[], $2::bytea[], $3::bytea[]) \
    ON CONFLICT (tenant, key) DO UPDATE SET value = excluded.value";
const DROP_VALUES: &str = "DELETE FROM kv WHERE (tenant, key) IN (SELECT * FROM unnest($1::text[], $2::bytea[]))";
const PUT_CACHE: &str = "INSERT INTO cache SELECT * FROM unnest($1::text[], $2::bytea[], $3::int8[], $4::text[]) \
    ON CONFLICT (tenant, key) DO UPDATE SET expires = excluded.expires, output = excluded.output";
const ADD_USAGE: &str = "INSERT INTO usage SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[]) ON CONFLICT (tenant) DO UPDATE \
    SET bytes = usage.bytes + excluded.bytes, unfinished = usage.unfinished + excluded.unfinished RETURNING tenant, bytes, unfinished";

macro_rules! row {
    ($($value:expr),* $(,)?) => { [$(Value::from($value.to_owned())),*] };
}

pub(super) type Outcome = Result<Usage, CommitError>;

/// Why each commit is refused, if it is.
pub(super) struct Verdicts(Vec<Option<CommitError>>);

impl Verdicts {
    /// `usage` has each tenant's name, bytes and unfinished runs.
    pub(super) fn outcomes(self, commits: &[Commit], usage: &[Row]) -> Vec<Outcome> {
        let read = |row: &Row| {
            Some((row.get::<String>(0).ok()?, Usage { bytes: row.get(1).ok()?, unfinished: row.get(2).ok()? }))
        };
        let usage: HashMap<_, _> = usage.iter().filter_map(read).collect();
        commits
            .iter()
            .zip(self.0)
            .map(|(commit, refusal)| {
                refusal.map_or_else(|| Ok(usage.get(&*commit.tenant).copied().unwrap_or_default()), Err)
            })
            .collect()
    }
}

/// Whether it touches what other runs of its tenant touch too, so that hosts must take turns.
fn is_contended(commit: &Commit) -> bool {
    !commit.kv.is_empty() || !commit.cache.is_empty() || commit.new_keys().next().is_some()
}

/// What must be locked and read before `commits` can be judged.
pub(super) fn reads(commits: &[Commit]) -> Vec<Statement> {
    let [mut tenants, mut runs, mut new_keys, mut values, mut cached] = std::array::from_fn(|_| Columns::default());
    let contended: BTreeSet<&str> =
        commits.iter().filter(|commit| is_contended(commit)).map(|commit| &*commit.tenant).collect();
    contended.into_iter().for_each(|tenant| tenants.push(row![tenant]));
    let mut scans = Vec::new();
    for commit @ Commit { tenant, kv, .. } in commits {
        commit.runs.iter().for_each(|run| runs.push(row![run.id.0]));
        commit.new_keys().for_each(|key| new_keys.push(row![**tenant, key]));
        let unread = kv.writes.keys().filter(|key| !kv.reads.contains_key(*key));
        kv.reads.keys().chain(unread).for_each(|key| values.push(row![**tenant, key.as_bytes()]));
        commit.cache.iter().for_each(|entry| cached.push(row![**tenant, entry.key[..]]));
        scans.extend(kv.scans.iter().map(|(range, _)| keys::scan(tenant, range).into()));
    }
    let statements =
        [(tenants, LOCK_TENANTS), (runs, REVISIONS), (new_keys, TAKEN_KEYS), (values, VALUES), (cached, CACHED)];
    statements.into_iter().filter_map(|(columns, sql)| columns.statement(sql)).chain(scans).collect()
}

type Key = (String, Vec<u8>);

/// The store as the commits so far have left it.
#[derive(Default)]
struct Batch<'a> {
    revisions: HashMap<i64, i64>,
    taken: HashSet<(String, String)>,
    stored: HashMap<Key, Bytes>,
    cached_sizes: HashMap<Key, i64>,

    runs: Columns,
    parts: Columns,
    dropped_parts: Columns,
    visits: Columns,
    compensations: Columns,
    written: BTreeMap<(&'a str, &'a str), Option<Bytes>>,
    cache: BTreeMap<(&'a str, [u8; 32]), &'a Cached>,
    usage: BTreeMap<&'a str, Usage>,
    settled: BTreeMap<&'a str, Vec<RunId>>,
}

/// Judges `commits` by the `answers` to [`reads`], and gives the statements that write those that pass. The last of
/// these returns the tenants' usage.
pub(super) fn judge(commits: &[Commit], host: i64, answers: &[Vec<Row>]) -> Result<(Verdicts, Vec<Statement>)> {
    let mut answers = answers.iter().map(Vec::as_slice);
    let mut next_if = |asked: &dyn Fn(&Commit) -> bool| {
        commits.iter().any(asked).then(|| answers.next()).flatten().unwrap_or_default().iter()
    };
    next_if(&is_contended).for_each(drop);
    let mut batch = Batch {
        revisions: next_if(&|commit| !commit.runs.is_empty())
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .collect::<Result<_>>()?,
        taken: next_if(&|commit| commit.new_keys().next().is_some())
            .map(|row| Ok((row.get(0)?, row.get(1)?)))
            .collect::<Result<_>>()?,
        stored: next_if(&|commit| commit.kv.reads.len() + commit.kv.writes.len() > 0)
            .map(|row| Ok(((row.get(0)?, row.get(1)?), row.get::<Vec<u8>>(2)?.into())))
            .collect::<Result<_>>()?,
        cached_sizes: next_if(&|commit| !commit.cache.is_empty())
            .map(|row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))
            .collect::<Result<_>>()?,
        ..Batch::default()
    };
    let mut verdicts = Vec::with_capacity(commits.len());
    for commit in commits {
        let scanned = answers.by_ref().take(commit.kv.scans.len()).map(keys::names).collect::<Result<Vec<_>>>()?;
        let refusal = batch.refusal(commit, &scanned);
        if refusal.is_none() {
            batch.apply(commit, host)?;
        }
        verdicts.push(refusal);
    }
    Ok((Verdicts(verdicts), batch.statements()))
}

impl<'a> Batch<'a> {
    fn value(&self, tenant: &'a str, key: &'a str) -> Option<&Bytes> {
        self.written.get(&(tenant, key)).map_or_else(|| self.stored.get(&(tenant.into(), key.into())), Option::as_ref)
    }

    fn refusal(&self, commit: &'a Commit, scanned: &[Vec<String>]) -> Option<CommitError> {
        let tenant = &*commit.tenant;
        // A scan was read before this batch's writes, so any of them within its prefix may have changed it.
        let is_touched = |prefix: &'a str| {
            self.written
                .range((tenant, prefix)..)
                .next()
                .is_some_and(|((other, key), _)| *other == tenant && key.starts_with(prefix))
        };
        if commit.runs.iter().any(|run| self.revisions.get(&run.id.0) != (!run.is_new).then_some(&run.revision)) {
            Some(CommitError::Lost)
        } else if commit.new_keys().any(|key| self.taken.contains(&(tenant.into(), key.into()))) {
            Some(CommitError::Duplicate)
        } else if commit.kv.reads.iter().any(|(key, seen)| self.value(tenant, key) != seen.as_ref())
            || commit.kv.scans.iter().zip(scanned).any(|((range, seen), now)| seen != now || is_touched(&range.prefix))
        {
            Some(CommitError::Conflict)
        } else {
            None
        }
    }

    fn apply(&mut self, commit: &'a Commit, host: i64) -> Result<()> {
        let (tenant, mut adds) = (&*commit.tenant, Usage::default());
        self.taken.extend(commit.new_keys().map(|key| (tenant.into(), key.into())));
        for run in &commit.runs {
            self.write_run(tenant, run, host)?;
            adds = Usage { bytes: adds.bytes + run.adds.bytes, unfinished: adds.unfinished + run.adds.unfinished };
        }
        for (key, write) in &commit.kv.writes {
            let (new, growth) = keys::written(key, self.value(tenant, key), write);
            self.written.insert((tenant, key), new);
            adds.bytes += growth;
        }
        for entry in &commit.cache {
            let size = entry.output.len() as i64;
            adds.bytes += size - self.cached_sizes.insert((tenant.into(), entry.key.into()), size).unwrap_or(0);
            self.cache.insert((tenant, entry.key), entry);
        }
        let usage = self.usage.entry(tenant).or_default();
        *usage = Usage { bytes: usage.bytes + adds.bytes, unfinished: usage.unfinished + adds.unfinished };
        Ok(())
    }

    fn write_run(
        &mut self,
        tenant: &'a str,
        RunWrite { id, checkpoint, is_new, revision, adds }: &RunWrite,
        host: i64,
    ) -> Result<()> {
        let (run, error) = (&checkpoint.summary, checkpoint.summary.error.as_ref());
        let micros = |time: Option<jiff::Timestamp>| time.map(|time| time.as_microsecond());
        let owner = (run.status == RunStatus::Running && checkpoint.wake.is_none()).then_some(host);
        self.revisions.insert(id.0, revision + 1);
        self.runs.push(row![
            id.0,
            tenant,
            run.flow,
            run.version,
            run.key,
            run.started_at.as_microsecond(),
            run.status.as_str(),
            micros(run.ended_at),
            micros(checkpoint.wake),
            error.map(|error| error.code.clone()),
            error.and_then(|error| error.step.clone()),
            checkpoint.has_unsettled,
            adds.bytes,
            error.map(serde_json::to_string).transpose()?,
            checkpoint.state,
            owner,
            (revision + 1),
        ]);
        for part in &checkpoint.parts {
            match &part.row {
                Some(value) => self.parts.push(row![id.0, part.table, part.key, value]),
                None => self.dropped_parts.push(row![id.0, part.table, part.key]),
            }
        }
        checkpoint.visits.iter().for_each(|(place, visit)| self.visits.push(row![id.0, (*place as i64), visit]));
        checkpoint
            .compensations
            .iter()
            .for_each(|(place, visit)| self.compensations.push(row![id.0, (*place as i64), visit]));
        // Nobody on another host can be waiting for a run that is only now stored.
        if !is_new && (run.status.has_ended() || run.status == RunStatus::Parked) {
            self.settled.entry(tenant).or_default().push(*id);
        }
        Ok(())
    }

    fn statements(self) -> Vec<Statement> {
        let [mut values, mut dropped_values, mut cache, mut usage] = std::array::from_fn(|_| Columns::default());
        for ((tenant, key), value) in self.written {
            match value {
                Some(value) => values.push(row![tenant, key.as_bytes(), value[..]]),
                None => dropped_values.push(row![tenant, key.as_bytes()]),
            }
        }
        self.cache.into_iter().for_each(|((tenant, key), entry)| {
            cache.push(row![tenant, key[..], entry.expires.as_microsecond(), entry.output])
        });
        self.usage.into_iter().for_each(|(tenant, adds)| usage.push(row![tenant, adds.bytes, adds.unfinished]));
        let notices = self.settled.iter().flat_map(|(tenant, runs)| {
            runs.chunks(RUNS_PER_NOTICE)
                .map(|runs| Notice::Settled { tenant: tenant.to_string(), runs: runs.into() }.query().into())
        });
        // Usage comes last, since every host's batch for the tenant waits for that row.
        let writes = [
            (self.runs, PUT_RUNS),
            (self.parts, PUT_PARTS),
            (self.dropped_parts, DROP_PARTS),
            (self.visits, PUT_VISITS),
            (self.compensations, PUT_COMPENSATIONS),
            (values, PUT_VALUES),
            (dropped_values, DROP_VALUES),
            (cache, PUT_CACHE),
            (usage, ADD_USAGE),
        ];
        notices.chain(writes.into_iter().filter_map(|(columns, sql)| columns.statement(sql))).collect()
    }
}

//! The commits of many runs as one transaction of two round trips: one locks and reads, and the other writes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan, Write};

use super::coordination;
use super::notices::notify;
use super::wire::{Columns, Statement};
use crate::judge::{Changes, KeyView, Revision, View, first_key_of, judge, size_of_value};
use crate::model::{Cached, Commit, CommitError, Notice, Result, RunId, RunWrite, Usage};
use crate::model::{CostTotals, Details};
use crate::places::PlaceView;
use crate::sql::keys::{FetchedKeys, scan_query};
use crate::sql::{Query, events, places};
use crate::sql::{Rows, ToValue};

/// A notice holds at most 8,000 bytes.
const RUNS_PER_NOTICE: usize = 300;

const LOCK_TENANTS: &str =
    "SELECT pg_advisory_xact_lock(hashtext('stepbox'), hashtext(tenant)) FROM unnest($1::text[]) AS tenant";
/// A deleted run counts as absent.
const REVISIONS: &str = "SELECT id, revision FROM runs WHERE id = ANY ($1) AND status NOT IN ('deleting', 'deleted') \
    ORDER BY id FOR UPDATE";
const UNFINISHED: &str = "SELECT tenant, unfinished FROM usage WHERE tenant = ANY ($1)";
const PIECES: &str = "SELECT tenant, digest FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, digest) \
    JOIN pieces USING (tenant, digest)";
const BLOB_SIZES: &str = "SELECT tenant, digest, size FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, digest) \
    JOIN blobs USING (tenant, digest)";
const VALUE_SIZES: &str = "SELECT tenant, key, octet_length(value) FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) \
    JOIN kv USING (tenant, key)";
const TAKEN_KEYS: &str = "SELECT tenant, key FROM unnest($1::text[], $2::text[]) AS asked (tenant, key) JOIN runs USING (tenant, key) \
     UNION ALL SELECT tenant, key FROM unnest($1::text[], $2::text[]) AS asked (tenant, key) JOIN aliases USING (tenant, key)";
const VALUES: &str =
    "SELECT tenant, key, value FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN kv USING (tenant, key)";
const CACHED: &str = "SELECT tenant, key, octet_length(output) FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN cache USING (tenant, key)";

const PUT_RUNS: &str = "INSERT INTO runs SELECT * FROM unnest($1::int8[], $2::text[], $3::text[], $4::int8[], $5::text[], $6::int8[], \
    $7::text[], $8::int8[], $9::int8[], $10::text[], $11::text[], $12::int8[], $13::int8[], $14::text[], $15::text[], $16::int8[], $17::int8[], \
    $18::text[], $19::int8[]) \
    ON CONFLICT (id) DO UPDATE SET status = excluded.status, ended = excluded.ended, wake = excluded.wake, code = excluded.code, \
    step = excluded.step, unsettled = excluded.unsettled, bytes = runs.bytes + excluded.bytes, error = excluded.error, \
    state = excluded.state, owner = excluded.owner, revision = excluded.revision, \
    details = excluded.details, dismissed = excluded.dismissed";
const PUT_TAGS: &str =
    "INSERT INTO tags SELECT * FROM unnest($1::text[], $2::text[], $3::int8[]) ON CONFLICT DO NOTHING";
const ADD_COSTS: &str = "INSERT INTO costs SELECT * FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], $5::text[], \
    $6::int8[], $7::int8[], $8::int8[]) ON CONFLICT (tenant, period, flow, component, owner) DO UPDATE \
    SET attempts = costs.attempts + excluded.attempts, fuel = costs.fuel + excluded.fuel, micros = costs.micros + excluded.micros";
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
const PUT_PIECES: &str = "INSERT INTO pieces SELECT * FROM unnest($1::text[], $2::bytea[], $3::int8[], $4::bytea[])";
const PUT_HOLDINGS: &str =
    "INSERT INTO holdings SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[]) ON CONFLICT DO NOTHING";
const DROP_HOLDINGS: &str = "DELETE FROM holdings WHERE (tenant, holder, digest) IN (SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[]))";
const PUT_BLOB_HOLDS: &str = "INSERT INTO blob_holds (tenant, holder, digest, expires) SELECT tenant, holder, digest, max(expires) \
    FROM unnest($1::text[], $2::int8[], $3::bytea[], $4::int8[]) AS new (tenant, holder, digest, expires) GROUP BY 1, 2, 3 \
    ON CONFLICT (tenant, holder, digest) DO UPDATE SET expires = greatest(blob_holds.expires, excluded.expires)";
/// For the runs that do not hold their blobs yet.
const END_UPLOAD_HOLDS: &str = "DELETE FROM blob_holds WHERE holder = 0 AND repeated = 0 AND (tenant, digest) IN ( \
    SELECT tenant, digest FROM unnest($1::text[], $2::int8[], $3::bytea[]) AS new (tenant, holder, digest) WHERE holder > 0 \
    AND NOT EXISTS (SELECT 1 FROM blob_holds AS old WHERE (old.tenant, old.holder, old.digest) = (new.tenant, new.holder, new.digest)))";
const ADD_USAGE: &str = "INSERT INTO usage SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[]) ON CONFLICT (tenant) DO UPDATE \
    SET bytes = usage.bytes + excluded.bytes, unfinished = usage.unfinished + excluded.unfinished RETURNING tenant, bytes, unfinished";

macro_rules! row {
    ($($value:expr),* $(,)?) => { [$(ToValue::to_value(&$value)),*] };
}

/// What a statement of the first round trip asks.
pub(super) enum Question<'a> {
    Locks,
    Revisions,
    TakenKeys,
    Values,
    ValueSizes,
    CachedSizes,
    Pieces,
    BlobSizes,
    Unfinished,
    Scan(&'a str, &'a Scan),
    Coordination(coordination::Question<'a>),
}

/// Whether it touches what other runs of its tenant touch too, so that hosts must take turns.
fn is_contended(commit: &Commit) -> bool {
    !commit.kv.is_empty()
        || !commit.cache.is_empty()
        || commit.new_keys().next().is_some()
        || commit.holdings().next().is_some()
        || commit.blobs().next().is_some()
        || commit.max_unfinished.is_some()
        || coordination::is_contended(commit)
}

/// Adds to `statements` those that lock and read all that the judge needs for `commits`, and says what each asks.
pub(super) fn ask<'a>(commits: &'a [Commit], statements: &mut Vec<Statement>) -> Vec<Question<'a>> {
    // Every host takes its locks in the order of names, so none can deadlock.
    let contended: BTreeSet<&str> =
        commits.iter().filter(|commit| is_contended(commit)).map(|commit| &*commit.tenant).collect();
    let mut tenants = Columns::default();
    for tenant in contended {
        tenants.push(row![tenant]);
    }

    let mut runs = Columns::default();
    let mut new_keys = Columns::default();
    let mut values = Columns::default();
    let mut value_sizes = Columns::default();
    let mut cached = Columns::default();
    let mut pieces = Columns::default();
    let mut blobs = Columns::default();
    let mut limited = Columns::default();
    for commit in commits {
        let tenant = &*commit.tenant;
        for run in &commit.runs {
            runs.push(row![run.id]);
        }
        for key in commit.new_keys() {
            new_keys.push(row![tenant, *key]);
        }
        for key in commit.kv.reads.keys() {
            values.push(row![tenant, key.as_bytes()]);
        }
        for (key, write) in commit.kv.writes.iter().filter(|(key, _)| !commit.kv.reads.contains_key(*key)) {
            let wanted = if let Write::Add(_) = write { &mut values } else { &mut value_sizes };
            wanted.push(row![tenant, key.as_bytes()]);
        }
        for (_, digest) in commit.holdings() {
            pieces.push(row![tenant, digest[..]]);
        }
        for digest in commit.blobs() {
            blobs.push(row![tenant, digest[..]]);
        }
        if commit.max_unfinished.is_some() {
            limited.push(row![tenant]);
        }
        for entry in &commit.cache {
            cached.push(row![tenant, entry.key[..]]);
        }
    }

    let mut questions = Vec::new();
    for (question, statement) in [
        (Question::Locks, tenants.statement(LOCK_TENANTS)),
        (Question::Revisions, runs.statement(REVISIONS)),
        (Question::TakenKeys, new_keys.statement(TAKEN_KEYS)),
        (Question::Values, values.statement(VALUES)),
        (Question::ValueSizes, value_sizes.statement(VALUE_SIZES)),
        (Question::CachedSizes, cached.statement(CACHED)),
        (Question::Pieces, pieces.statement(PIECES)),
        (Question::BlobSizes, blobs.statement(BLOB_SIZES)),
        (Question::Unfinished, limited.statement(UNFINISHED)),
    ] {
        if let Some(statement) = statement {
            questions.push(question);
            statements.push(statement);
        }
    }
    for commit in commits {
        for (scan, _) in &commit.kv.scans {
            questions.push(Question::Scan(&commit.tenant, scan));
            statements.push(scan_query(&commit.tenant, scan).into());
        }
    }
    for question in coordination::Question::all_of(commits) {
        questions.push(Question::Coordination(question));
        statements.push(question.query().into());
    }
    questions
}

pub(super) struct Plan {
    /// Whether each commit is accepted.
    pub verdicts: Vec<Result<(), CommitError>>,
    /// Writes those that are. The last statement selects the usage of their tenants.
    pub writes: Vec<Statement>,
}

/// Judges `commits` by the answers to [`ask`].
pub(super) fn plan<'a>(
    commits: &'a [Commit],
    host: i64,
    answers: impl Iterator<Item = (Question<'a>, Rows)>,
) -> Result<Plan> {
    let mut view = BatchView::new(answers)?;
    let mut writes = Writes::default();
    let mut verdicts = Vec::with_capacity(commits.len());
    for commit in commits {
        verdicts.push(match judge(&view, commit) {
            Ok(changes) => {
                writes.add(commit, &changes, host)?;
                view.apply(commit, changes);
                Ok(())
            }
            Err(refusal) => Err(refusal),
        });
    }
    Ok(Plan { verdicts, writes: writes.into_statements(view.written) })
}

/// The values that a batch leaves, by tenant and key. `None` is a deleted key.
type WrittenValues<'a> = BTreeMap<(&'a str, &'a str), Option<Bytes>>;

/// What was read at the start of the transaction, with the commits that have been accepted since.
#[derive(Default)]
struct BatchView<'a> {
    revisions: HashMap<RunId, i64>,
    taken_keys: HashSet<(String, String)>,
    cached_sizes: HashMap<(String, Vec<u8>), i64>,
    value_sizes: HashMap<(String, Vec<u8>), i64>,
    pieces: HashSet<(String, Digest)>,
    blob_sizes: HashMap<(String, Digest), u64>,
    unfinished: HashMap<String, i64>,
    fetched: FetchedKeys,
    coordination: coordination::Fetched<'a>,
    written: WrittenValues<'a>,
}

impl<'a> BatchView<'a> {
    fn new(answers: impl Iterator<Item = (Question<'a>, Rows)>) -> Result<Self> {
        let mut view = Self::default();
        for (question, rows) in answers {
            match question {
                Question::Locks => {}
                Question::Coordination(question) => view.coordination.add(question, rows)?,
                Question::Revisions => view.revisions.extend(rows.all::<(RunId, i64)>()?),
                Question::TakenKeys => view.taken_keys.extend(rows.all::<(String, String)>()?),
                Question::CachedSizes => view.cached_sizes.extend(rows.all::<((String, Vec<u8>), i64)>()?),
                Question::ValueSizes => view.value_sizes.extend(rows.all::<((String, Vec<u8>), i64)>()?),
                Question::Pieces => view.pieces.extend(rows.all::<(String, Digest)>()?),
                Question::BlobSizes => view.blob_sizes.extend(rows.all::<((String, Digest), u64)>()?),
                Question::Unfinished => view.unfinished.extend(rows.all::<(String, i64)>()?),
                Question::Values => {
                    for (tenant, key, value) in rows.all()? {
                        view.fetched.add_value(tenant, key, value);
                    }
                }
                Question::Scan(tenant, scan) => view.fetched.add_scan(tenant, scan, rows)?,
            }
        }
        Ok(view)
    }

    fn apply(&mut self, commit: &'a Commit, changes: Changes<'a>) {
        let tenant = &*commit.tenant;
        self.coordination.apply(tenant, &changes);
        for run in &commit.runs {
            self.revisions.insert(run.id, run.revision + 1);
        }
        for key in commit.new_keys() {
            self.taken_keys.insert((tenant.into(), key.into()));
        }
        if changes.usage.unfinished != 0 {
            *self.unfinished.entry(tenant.into()).or_default() += changes.usage.unfinished;
        }
        self.pieces.extend(changes.pieces.iter().map(|piece| (tenant.into(), piece.digest)));
        for (key, value) in changes.values {
            self.written.insert((tenant, key), value);
        }
        for entry in changes.cache {
            self.cached_sizes.insert((tenant.into(), entry.key.into()), entry.output.len() as i64);
        }
    }
}

impl KeyView for BatchView<'_> {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        match self.written.get(&(tenant, key)) {
            Some(value) => Ok(value.clone()),
            None => self.fetched.value(tenant, key),
        }
    }

    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>> {
        let Some(fetched) = self.fetched.keys(tenant, scan)? else { return Ok(None) };
        let limit = scan.limit as usize;
        // If the answer was cut at its limit, nothing is known of the keys after its last.
        let horizon = fetched.last().filter(|_| fetched.len() == limit);
        let mut keys: BTreeSet<&str> = fetched.iter().map(String::as_str).collect();
        let first = first_key_of(scan);
        for ((owner, key), value) in self.written.range((tenant, first.as_str())..) {
            if *owner != tenant || !scan.covers(key) || horizon.is_some_and(|last| *key > last.as_str()) {
                break;
            }
            if value.is_some() {
                keys.insert(key);
            } else {
                keys.remove(key);
            }
        }
        if horizon.is_some() && keys.len() < limit {
            return Ok(None);
        }
        Ok(Some(keys.into_iter().take(limit).map(String::from).collect()))
    }
}

impl View for BatchView<'_> {
    fn places(&self, _tenant: &str) -> &impl PlaceView {
        &self.coordination
    }

    fn last_event(&self, tenant: &str) -> Result<i64> {
        Ok(self.coordination.last_event(tenant))
    }
    fn revision(&self, run: &RunWrite) -> Result<Revision> {
        Ok(self.revisions.get(&run.id).map_or(Revision::Absent, |revision| Revision::At(*revision)))
    }

    fn has_run_with_key(&self, tenant: &str, key: &str) -> Result<bool> {
        Ok(self.taken_keys.contains(&(tenant.into(), key.into())))
    }

    fn value_size(&self, tenant: &str, key: &str) -> Result<Option<i64>> {
        if let Some(value) = self.written.get(&(tenant, key)) {
            return Ok(size_of_value(value));
        }
        let fetched = size_of_value(&self.fetched.value(tenant, key)?);
        Ok(fetched.or_else(|| self.value_sizes.get(&(tenant.into(), key.into())).copied()))
    }

    fn has_piece(&self, tenant: &str, digest: &Digest) -> Result<bool> {
        Ok(self.pieces.contains(&(tenant.into(), *digest)))
    }

    fn blob_size(&self, tenant: &str, digest: &Digest) -> Result<Option<u64>> {
        Ok(self.blob_sizes.get(&(tenant.into(), *digest)).copied())
    }

    fn unfinished(&self, tenant: &str) -> Result<i64> {
        Ok(self.unfinished.get(tenant).copied().unwrap_or(0))
    }

    fn cached_size(&self, tenant: &str, key: &[u8; 32]) -> Result<Option<i64>> {
        Ok(self.cached_sizes.get(&(tenant.into(), key.into())).copied())
    }
}

/// The rows of the accepted commits.
#[derive(Default)]
struct Writes<'a> {
    runs: Columns,
    parts: Columns,
    dropped_parts: Columns,
    visits: Columns,
    compensations: Columns,
    pieces: Columns,
    holdings: Columns,
    ended_holdings: Columns,
    blob_holds: Columns,
    used_uploads: Columns,
    tags: Columns,
    coordination: Vec<Query>,
    costs: CostTotals<'a>,
    cache: BTreeMap<(&'a str, [u8; 32]), &'a Cached>,
    usage: BTreeMap<&'a str, Usage>,
    settled: BTreeMap<&'a str, Vec<RunId>>,
}

impl<'a> Writes<'a> {
    fn add(&mut self, commit: &'a Commit, changes: &Changes<'a>, host: i64) -> Result<()> {
        let tenant = &*commit.tenant;
        for run in &commit.runs {
            self.add_run(tenant, run, host)?;
        }
        for piece in &changes.pieces {
            self.pieces.push(row![tenant, piece.digest[..], piece.stored_size(), piece.bytes[..]]);
        }
        for (holder, digest) in commit.holdings() {
            self.holdings.push(row![tenant, holder, digest[..]]);
        }
        for (holder, digest) in commit.ended_holdings() {
            self.ended_holdings.push(row![tenant, holder, digest[..]]);
        }
        for hold in &changes.blob_holds {
            self.blob_holds.push(row![tenant, hold.holder.number(), hold.digest[..], hold.expires]);
            self.used_uploads.push(row![tenant, hold.holder.number(), hold.digest[..]]);
        }
        for id in commit.settled_runs() {
            self.settled.entry(tenant).or_default().push(id);
        }
        for entry in &changes.cache {
            self.cache.insert((tenant, entry.key), entry);
        }
        self.coordination.extend(changes.places.iter().map(places::write).chain(events::writes(commit, changes)));
        self.costs.add(commit);
        *self.usage.entry(tenant).or_default() += changes.usage;
        Ok(())
    }

    fn add_run(&mut self, tenant: &str, run: &RunWrite, host: i64) -> Result<()> {
        let checkpoint = &run.checkpoint;
        let summary = &checkpoint.summary;
        let error = summary.error.as_ref();
        self.runs.push(row![
            run.id,
            tenant,
            summary.flow,
            summary.version,
            run.stored_key().as_deref(),
            summary.started_at,
            summary.status.as_str(),
            summary.ended_at,
            checkpoint.wake,
            error.map(|error| &error.code),
            error.and_then(|error| error.step.as_ref()),
            checkpoint.has_unsettled,
            run.adds.bytes,
            error.map(serde_json::to_string).transpose()?,
            checkpoint.state,
            run.owner(host),
            (run.revision + 1),
            Details::json_of(summary)?,
            summary.dismissed_at,
        ]);
        for tag in &checkpoint.tags {
            self.tags.push(row![tenant, tag.as_str(), run.id]);
        }
        for part in &checkpoint.parts {
            match &part.row {
                Some(value) => self.parts.push(row![run.id, part.table, part.key, value]),
                None => self.dropped_parts.push(row![run.id, part.table, part.key]),
            }
        }
        for (place, visit) in &checkpoint.visits {
            self.visits.push(row![run.id, place, visit]);
        }
        for (place, visit) in &checkpoint.compensations {
            self.compensations.push(row![run.id, place, visit]);
        }
        Ok(())
    }

    fn into_statements(self, written: WrittenValues<'_>) -> Vec<Statement> {
        let mut values = Columns::default();
        let mut dropped_values = Columns::default();
        for ((tenant, key), value) in written {
            match value {
                Some(value) => values.push(row![tenant, key.as_bytes(), value[..]]),
                None => dropped_values.push(row![tenant, key.as_bytes()]),
            }
        }
        let mut cache = Columns::default();
        for ((tenant, key), entry) in self.cache {
            cache.push(row![tenant, key[..], entry.expires, entry.output]);
        }
        let mut costs = Columns::default();
        for ((tenant, meter), cost) in self.costs.0 {
            costs.push(row![
                tenant,
                meter.period,
                meter.flow,
                meter.component,
                meter.owner,
                cost.attempts,
                cost.fuel,
                cost.micros
            ]);
        }
        let mut usage = Columns::default();
        for (tenant, added) in self.usage {
            usage.push(row![tenant, added.bytes, added.unfinished]);
        }

        let mut statements = Vec::new();
        for (tenant, runs) in self.settled {
            for runs in runs.chunks(RUNS_PER_NOTICE) {
                statements.push(notify(&Notice::Settled { tenant: tenant.into(), runs: runs.into() }).into());
            }
        }
        let writes = [
            self.runs.statement(PUT_RUNS),
            self.parts.statement(PUT_PARTS),
            self.dropped_parts.statement(DROP_PARTS),
            self.visits.statement(PUT_VISITS),
            self.compensations.statement(PUT_COMPENSATIONS),
            self.pieces.statement(PUT_PIECES),
            self.holdings.statement(PUT_HOLDINGS),
            self.ended_holdings.statement(DROP_HOLDINGS),
            self.used_uploads.statement(END_UPLOAD_HOLDS),
            self.blob_holds.statement(PUT_BLOB_HOLDS),
            values.statement(PUT_VALUES),
            dropped_values.statement(DROP_VALUES),
            cache.statement(PUT_CACHE),
            self.tags.statement(PUT_TAGS),
            costs.statement(ADD_COSTS),
        ];
        statements.extend(writes.into_iter().flatten());
        statements.extend(self.coordination.into_iter().map(Statement::from));
        // Usage comes last, since every host's batch for the tenant waits for that row.
        statements.extend(usage.statement(ADD_USAGE));
        statements
    }
}

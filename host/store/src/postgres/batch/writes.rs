//! The second round trip of a batch: it writes the commits that the judge has accepted.

use std::collections::BTreeMap;

use stepbox_core::protocol::CacheEntry;

use super::view::WrittenValues;
use crate::judge::Changes;
use crate::model::{Commit, CostTotals, Details, Notice, Result, RunId, RunWrite, Usage};
use crate::postgres::notices::notify;
use crate::postgres::wire::{Columns, Statement, row};
use crate::sql::{Query, events, places};

/// A notice holds at most 8,000 bytes.
const RUNS_PER_NOTICE: usize = 300;

const PUT_RUNS: &str = "INSERT INTO runs SELECT * FROM unnest($1::int8[], $2::text[], $3::text[], $4::int8[], \
    $5::text[], $6::int8[], $7::text[], $8::int8[], $9::int8[], $10::text[], $11::text[], $12::int8[], $13::int8[], \
    $14::text[], $15::text[], $16::int8[], $17::int8[], $18::text[], $19::int8[]) ON CONFLICT (id) DO UPDATE \
    SET status = excluded.status, ended = excluded.ended, wake = excluded.wake, code = excluded.code, \
    step = excluded.step, unsettled = excluded.unsettled, bytes = runs.bytes + excluded.bytes, error = excluded.error, \
    state = excluded.state, owner = excluded.owner, revision = excluded.revision, details = excluded.details, \
    dismissed = excluded.dismissed";
const PUT_TAGS: &str =
    "INSERT INTO tags SELECT * FROM unnest($1::text[], $2::text[], $3::int8[]) ON CONFLICT DO NOTHING";
const ADD_COSTS: &str = "INSERT INTO costs SELECT * FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], \
    $5::text[], $6::int8[], $7::int8[], $8::int8[]) ON CONFLICT (tenant, period, flow, component, owner) DO UPDATE \
    SET attempts = costs.attempts + excluded.attempts, fuel = costs.fuel + excluded.fuel, \
    micros = costs.micros + excluded.micros";
const PUT_PARTS: &str = "INSERT INTO parts SELECT * FROM unnest($1::int8[], $2::text[], $3::text[], $4::text[]) \
    ON CONFLICT (run, name, key) DO UPDATE SET value = excluded.value";
const DROP_PARTS: &str =
    "DELETE FROM parts WHERE (run, name, key) IN (SELECT * FROM unnest($1::int8[], $2::text[], $3::text[]))";
const PUT_VISITS: &str = "INSERT INTO visits SELECT * FROM unnest($1::int8[], $2::int8[], $3::text[]) \
    ON CONFLICT (run, place) DO UPDATE SET visit = excluded.visit";
const PUT_COMPENSATIONS: &str = "UPDATE visits SET compensation = new.visit \
    FROM unnest($1::int8[], $2::int8[], $3::text[]) AS new (run, place, visit) WHERE visits.run = new.run \
    AND visits.place = new.place";
const PUT_VALUES: &str = "INSERT INTO kv SELECT * FROM unnest($1::text[], $2::bytea[], $3::bytea[]) \
    ON CONFLICT (tenant, key) DO UPDATE SET value = excluded.value";
const DROP_VALUES: &str = "DELETE FROM kv WHERE (tenant, key) IN (SELECT * FROM unnest($1::text[], $2::bytea[]))";
const PUT_CACHE: &str = "INSERT INTO cache SELECT * FROM unnest($1::text[], $2::bytea[], $3::int8[], $4::text[]) \
    ON CONFLICT (tenant, key) DO UPDATE SET expires = excluded.expires, output = excluded.output";
const PUT_PIECES: &str = "INSERT INTO pieces SELECT * FROM unnest($1::text[], $2::bytea[], $3::int8[], $4::bytea[])";
const PUT_HOLDINGS: &str =
    "INSERT INTO holdings SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[]) ON CONFLICT DO NOTHING";
const DROP_HOLDINGS: &str = "DELETE FROM holdings WHERE (tenant, holder, digest) IN \
    (SELECT * FROM unnest($1::text[], $2::int8[], $3::bytea[]))";
const PUT_BLOB_HOLDS: &str = "INSERT INTO blob_holds (tenant, holder, digest, expires) \
    SELECT tenant, holder, digest, max(expires) \
    FROM unnest($1::text[], $2::int8[], $3::bytea[], $4::int8[]) AS new (tenant, holder, digest, expires) \
    GROUP BY 1, 2, 3 \
    ON CONFLICT (tenant, holder, digest) DO UPDATE SET expires = greatest(blob_holds.expires, excluded.expires)";
/// For the runs that do not hold their blobs yet.
const END_UPLOAD_HOLDS: &str = "DELETE FROM blob_holds WHERE holder = 0 AND repeated = 0 AND (tenant, digest) IN ( \
    SELECT tenant, digest FROM unnest($1::text[], $2::int8[], $3::bytea[]) AS new (tenant, holder, digest) \
    WHERE holder > 0 AND NOT EXISTS (SELECT 1 FROM blob_holds AS old \
    WHERE (old.tenant, old.holder, old.digest) = (new.tenant, new.holder, new.digest)))";
const ADD_USAGE: &str = "INSERT INTO usage SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[]) \
    ON CONFLICT (tenant) DO UPDATE SET bytes = usage.bytes + excluded.bytes, \
    unfinished = usage.unfinished + excluded.unfinished RETURNING tenant, bytes, unfinished";

/// The rows of the accepted commits.
#[derive(Default)]
pub(super) struct Writes<'a> {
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
    cache: BTreeMap<(&'a str, [u8; 32]), &'a CacheEntry>,
    usage: BTreeMap<&'a str, Usage>,
    settled: BTreeMap<&'a str, Vec<RunId>>,
}

impl<'a> Writes<'a> {
    pub(super) fn add(&mut self, commit: &'a Commit, changes: &Changes<'a>, host: i64) -> Result<()> {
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

    pub(super) fn into_statements(self, written: WrittenValues<'_>) -> Vec<Statement> {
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

//! The first round trip of a batch: it takes the locks, and reads all that the judge will ask about.

use std::collections::BTreeSet;

use stepbox_core::kv::{Scan, Write};

use super::coordination;
use crate::model::Commit;
use crate::postgres::wire::{Columns, Statement, row};
use crate::sql::keys::scan_query;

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
const VALUE_SIZES: &str = "SELECT tenant, key, octet_length(value) \
    FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN kv USING (tenant, key)";
const TAKEN_KEYS: &str = "SELECT tenant, key FROM unnest($1::text[], $2::text[]) AS asked (tenant, key) \
    JOIN runs USING (tenant, key) \
    UNION ALL SELECT tenant, key FROM unnest($1::text[], $2::text[]) AS asked (tenant, key) \
    JOIN aliases USING (tenant, key)";
const VALUES: &str =
    "SELECT tenant, key, value FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN kv USING (tenant, key)";
const CACHED: &str = "SELECT tenant, key, octet_length(output) \
    FROM unnest($1::text[], $2::bytea[]) AS asked (tenant, key) JOIN cache USING (tenant, key)";

/// What a statement of the first round trip asks.
pub(crate) enum Question<'a> {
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
pub(crate) fn ask<'a>(commits: &'a [Commit], statements: &mut Vec<Statement>) -> Vec<Question<'a>> {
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

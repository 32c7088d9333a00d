//! The one validation of a commit. Each backend shows the judge what it holds, and writes what the judge accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stepbox_core::coordination::Event;
use stepbox_core::json::Digest;
use stepbox_core::kv::{self, Bytes, Scan, Transaction, Write};
use stepbox_core::protocol::CacheEntry;
use stepbox_core::stored::ROW_OVERHEAD;
use stepbox_core::units::after;

use crate::model::{BlobHold, Commit, CommitError, Holder, Piece, Result, RunWrite, StoredAlias, Usage, size_of_event};
use crate::places::{self, PlaceRow, PlaceView};

/// What a cache entry takes in a store besides its output, with its key and two index entries.
pub(crate) const CACHE_OVERHEAD: i64 = 150;
/// A blob outlasts its cache entry by this, so that a run that had the last hit can still commit it.
const AFTER_CACHE_HIT: Duration = Duration::from_secs(600);

/// The keys at one moment.
pub(crate) trait KeyView {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>>;

    /// `None` if the view cannot tell, which counts as a change.
    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>>;
}

/// The store as all earlier commits have left it, those of the same batch included.
pub(crate) trait View: KeyView {
    fn places(&self, tenant: &str) -> &impl PlaceView;

    fn revision(&self, run: &RunWrite) -> Result<Revision>;

    fn has_run_with_key(&self, tenant: &str, key: &str) -> Result<bool>;

    fn value_size(&self, tenant: &str, key: &str) -> Result<Option<i64>>;

    fn has_piece(&self, tenant: &str, digest: &Digest) -> Result<bool>;

    fn blob_size(&self, tenant: &str, digest: &Digest) -> Result<Option<u64>>;

    fn unfinished(&self, tenant: &str) -> Result<i64>;

    /// The sequence of the tenant's newest event, or else 0.
    fn last_event(&self, tenant: &str) -> Result<i64>;

    /// The size of a cache entry, expired or not.
    fn cached_size(&self, tenant: &str, key: &[u8; 32]) -> Result<Option<i64>>;
}

/// What a store has of a run.
pub(crate) enum Revision {
    Absent,
    At(i64),
    /// The run is in a store that one host owns, which has nobody to fence off and so counts no revisions.
    Uncounted,
}

/// What an accepted commit changes, besides the rows of its runs.
pub(crate) struct Changes<'a> {
    /// The new value of each key that it writes. `None` deletes the key.
    pub values: Vec<(&'a str, Option<Bytes>)>,
    /// One entry for each key.
    pub cache: Vec<&'a CacheEntry>,
    /// Those that the tenant does not have yet.
    pub pieces: Vec<&'a Piece>,
    pub blob_holds: Vec<BlobHold>,
    pub places: Vec<PlaceRow<'a>>,
    /// Each with the sequence that it gets.
    pub events: Vec<(i64, &'a Event)>,
    /// What it adds to the tenant's usage.
    pub usage: Usage,
}

/// Refuses `commit`, or says what it changes.
pub(crate) fn judge<'a>(view: &impl View, commit: &'a Commit) -> Result<Changes<'a>, CommitError> {
    for run in &commit.runs {
        if !builds_on(view.revision(run)?, run) {
            return Err(CommitError::Fenced);
        }
    }
    let mut new_keys = BTreeSet::new();
    for key in commit.new_keys() {
        if view.has_run_with_key(&commit.tenant, &key)? || !new_keys.insert(key) {
            return Err(CommitError::Duplicate);
        }
    }
    if !reads_are_current(view, &commit.tenant, &commit.kv)? {
        return Err(CommitError::Conflict);
    }
    let changes = changes(view, commit)?;
    if let Some(limit) = commit.max_unfinished
        && changes.usage.unfinished > 0
        && (view.unfinished(&commit.tenant)? + changes.usage.unfinished).max(0) as u64 > limit
    {
        return Err(CommitError::TooManyUnfinished);
    }
    // Without staging, a commit brings each piece that it comes to hold.
    for (_, digest) in commit.ended_holdings() {
        if !view.has_piece(&commit.tenant, digest)? {
            return Err(CommitError::PieceIsMissing);
        }
    }
    Ok(changes)
}

fn builds_on(stored: Revision, run: &RunWrite) -> bool {
    match stored {
        Revision::Absent => run.is_new,
        Revision::At(revision) => !run.is_new && revision == run.revision,
        Revision::Uncounted => !run.is_new,
    }
}

/// Whether reading again gives what the attempt saw. Comparing values, and not versions, is enough: an attempt sees
/// nothing but the values.
pub(crate) fn reads_are_current(view: &impl KeyView, tenant: &str, transaction: &Transaction) -> Result<bool> {
    for (key, seen) in &transaction.reads {
        if view.value(tenant, key)? != *seen {
            return Ok(false);
        }
    }
    for (scan, seen) in &transaction.scans {
        if view.keys(tenant, scan)?.as_ref() != Some(seen) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn changes<'a>(view: &impl View, commit: &'a Commit) -> Result<Changes<'a>, CommitError> {
    let mut usage = Usage::default();
    for run in &commit.runs {
        usage += run.adds;
    }

    let mut values = Vec::with_capacity(commit.kv.writes.len());
    for (key, write) in &commit.kv.writes {
        let old_size = match commit.kv.reads.get(key) {
            Some(current) => size_of_value(current),
            None => view.value_size(&commit.tenant, key)?,
        };
        let new = match write {
            Write::Set(value) => Some(value.clone()),
            Write::Add(delta) => Some(kv::added(view.value(&commit.tenant, key)?.as_deref(), *delta)),
            Write::Delete => None,
        };
        usage.bytes += stored_size(key, size_of_value(&new)) - stored_size(key, old_size);
        values.push((key.as_str(), new));
    }

    // The items of a fan-out can cache the same call. The last one stays.
    let mut cache = BTreeMap::new();
    for entry in &commit.cache {
        cache.insert(&entry.key, entry);
    }
    for (key, entry) in &cache {
        let replaced = view.cached_size(&commit.tenant, key)?.map_or(0, |size| CACHE_OVERHEAD + size);
        usage.bytes += CACHE_OVERHEAD + entry.output.len() as i64 - replaced;
    }

    // A run and one that it starts can bring the same piece.
    let mut pieces = BTreeMap::new();
    for piece in commit.pieces() {
        if !view.has_piece(&commit.tenant, &piece.digest)? && pieces.insert(&piece.digest, piece).is_none() {
            usage.bytes += piece.stored_size();
        }
    }
    usage.bytes += commit.events.iter().map(size_of_event).sum::<i64>();
    usage.bytes += commit.aliases.iter().map(StoredAlias::size).sum::<i64>();

    let cache = cache.into_values().collect();
    let pieces = pieces.into_values().collect();
    Ok(Changes {
        values,
        cache,
        pieces,
        blob_holds: blob_holds(view, commit)?,
        places: places::judge(view.places(&commit.tenant), commit)?,
        events: sequenced_events(view, commit)?,
        usage,
    })
}

/// Sequences rise in the order of commits, so a wait that has taken an event has seen all before it.
fn sequenced_events<'a>(view: &impl View, commit: &'a Commit) -> Result<Vec<(i64, &'a Event)>> {
    if commit.events.is_empty() {
        return Ok(Vec::new());
    }
    let mut last = view.last_event(&commit.tenant)?;
    let mut events = Vec::new();
    for event in &commit.events {
        last = event.sequence.max(last + 1);
        events.push((last, event));
    }
    Ok(events)
}

/// A sweep may have come first, and no run must name a blob that is gone.
fn blob_holds(view: &impl View, commit: &Commit) -> Result<Vec<BlobHold>, CommitError> {
    let mut holds = Vec::new();
    for run in &commit.runs {
        for &(digest, size) in &run.checkpoint.blobs {
            if view.blob_size(&commit.tenant, &digest)? != Some(size) {
                return Err(CommitError::BlobIsMissing { digest, size });
            }
            holds.push(BlobHold { holder: Holder::Run(run.id), digest, expires: None });
        }
    }
    for entry in &commit.cache {
        for &digest in &entry.blobs {
            if view.blob_size(&commit.tenant, &digest)?.is_some() {
                holds.push(BlobHold {
                    holder: Holder::Cache,
                    digest,
                    expires: Some(after(entry.expires, AFTER_CACHE_HIT)),
                });
            }
        }
    }
    Ok(holds)
}

pub(crate) fn size_of_value(value: &Option<Bytes>) -> Option<i64> {
    value.as_ref().map(|value| value.len() as i64)
}

/// The key is in an index too.
fn stored_size(key: &str, value_size: Option<i64>) -> i64 {
    value_size.map_or(0, |size| ROW_OVERHEAD as i64 + 2 * key.len() as i64 + size)
}

/// The lowest key that `scan` could give.
pub(crate) fn first_key_of(scan: &Scan) -> String {
    match &scan.after {
        // Nothing sorts between a key and that key with a zero added.
        Some(after) if *after >= scan.prefix => format!("{after}\0"),
        _ => scan.prefix.clone(),
    }
}

//! What the judge sees of the store during a batch.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan};

use super::coordination;
use super::questions::Question;
use crate::judge::{Changes, KeyView, Revision, View, first_key_of, size_of_value};
use crate::model::{Commit, Result, RunId, RunWrite};
use crate::places::PlaceView;
use crate::sql::Rows;
use crate::sql::keys::FetchedKeys;

/// The values that a batch leaves, by tenant and key. `None` is a deleted key.
pub(super) type WrittenValues<'a> = BTreeMap<(&'a str, &'a str), Option<Bytes>>;

/// What was read at the start of the transaction, with the commits that have been accepted since.
#[derive(Default)]
pub(super) struct BatchView<'a> {
    revisions: HashMap<RunId, i64>,
    taken_keys: HashSet<(String, String)>,
    cached_sizes: HashMap<(String, Vec<u8>), i64>,
    value_sizes: HashMap<(String, Vec<u8>), i64>,
    pieces: HashSet<(String, Digest)>,
    blob_sizes: HashMap<(String, Digest), u64>,
    unfinished: HashMap<String, i64>,
    fetched: FetchedKeys,
    coordination: coordination::Fetched<'a>,
    pub written: WrittenValues<'a>,
}

impl<'a> BatchView<'a> {
    pub(super) fn new(answers: impl Iterator<Item = (Question<'a>, Rows)>) -> Result<Self> {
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

    pub(super) fn apply(&mut self, commit: &'a Commit, changes: Changes<'a>) {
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

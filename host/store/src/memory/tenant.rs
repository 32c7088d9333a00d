//! All that one tenant has stored, and the removal of its runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use stepbox_core::history::RunStatus;
use stepbox_core::json::Digest;
use stepbox_core::kv::Bytes;
use stepbox_core::protocol::CacheEntry;
use stepbox_core::stored::RUN_OVERHEAD;

use super::admin::Admin;
use super::blobs::MemoryBlobs;
use super::catalog::Catalog;
use super::coordination::MemoryCoordination;
use super::run::Run;
use crate::judge::CACHE_OVERHEAD;
use crate::model::{Holder, MAX_SWEPT, Piece, Registry, Retention, RunId, Usage};

#[derive(Debug, Clone, Default)]
pub(super) struct Tenant {
    pub usage: Usage,
    pub runs: BTreeMap<RunId, Arc<Run>>,
    pub runs_by_key: BTreeMap<String, RunId>,
    /// The keys that outlive their runs, each with the time at which that ended.
    keys_of_deleted_runs: BTreeMap<String, Timestamp>,
    pub pieces: BTreeMap<Digest, Piece>,
    pub blobs: MemoryBlobs,
    pub values: BTreeMap<String, Bytes>,
    pub cache: BTreeMap<[u8; 32], Arc<CacheEntry>>,
    pub catalog: Arc<Catalog>,
    pub admin: Admin,
    pub coordination: MemoryCoordination,
}

fn size_of_kept_key(key: &str) -> i64 {
    RUN_OVERHEAD as i64 + 2 * key.len() as i64
}

impl Tenant {
    pub(super) fn runs_of(&mut self, host: i64) -> impl Iterator<Item = &mut Run> {
        self.runs.values_mut().filter(move |run| run.owner == Some(host)).map(Arc::make_mut)
    }

    /// Makes those of `runs` due that are at rest.
    pub(super) fn wake(&mut self, runs: Vec<RunId>) {
        for id in runs {
            if let Some(run) = self.runs.get_mut(&id)
                && matches!(run.summary.status, RunStatus::Waiting | RunStatus::Parked)
            {
                Arc::make_mut(run).wake = Some(run.summary.started_at);
            }
        }
    }

    /// Keeps the usage in step with what `change` does.
    pub(super) fn change_blobs<T>(&mut self, change: impl FnOnce(&mut MemoryBlobs) -> T) -> T {
        self.usage.bytes -= self.blobs.bytes();
        let changed = change(&mut self.blobs);
        self.usage.bytes += self.blobs.bytes();
        changed
    }

    /// Likewise.
    pub(super) fn change_admin<T>(&mut self, change: impl FnOnce(&mut Admin) -> T) -> T {
        self.usage.bytes -= self.admin.bytes();
        let changed = change(&mut self.admin);
        self.usage.bytes += self.admin.bytes();
        changed
    }

    /// Removes all but its policy, and the blobs whose objects are yet to be deleted.
    pub(super) fn erase(&mut self) {
        let mut erased = std::mem::take(self);
        erased.blobs.discard_all();
        self.change_blobs(|blobs| *blobs = erased.blobs);
        erased.admin.registry.retain(|(kind, _), _| *kind == Registry::Policy);
        self.change_admin(|admin| admin.registry = erased.admin.registry);
    }

    /// Says whether the run was there and could be deleted.
    pub(super) fn delete(&mut self, id: RunId, key_cutoff: Timestamp) -> bool {
        let Some((_, run)) = self.runs.extract_if(id..=id, |_, run| run.can_be_deleted()).next() else { return false };
        self.usage.bytes -= run.bytes;
        self.blobs.release(Holder::Run(id));
        match (&run.stored_key, run.summary.ended_at) {
            (Some(key), Some(ended)) if ended >= key_cutoff => {
                self.usage.bytes += size_of_kept_key(key);
                self.keys_of_deleted_runs.insert(key.clone(), ended);
            }
            (Some(key), _) => {
                self.runs_by_key.remove(key);
            }
            (None, _) => {}
        }
        for digest in &run.holds {
            if !self.runs.values().any(|other| other.holds.contains(digest)) {
                self.usage.bytes -= self.pieces.remove(digest).map_or(0, |piece| piece.stored_size());
            }
        }
        true
    }

    /// Says whether there may be more to remove.
    pub(super) fn sweep(&mut self, retention: &Retention) -> bool {
        self.change_admin(|admin| admin.sweep(retention.accounts_cutoff()));
        let freed = self.coordination.sweep(retention);
        self.usage.bytes -= freed;
        let mut removed_any = freed > 0;
        let expired = self.runs.iter().filter(|(_, run)| run.has_expired(retention)).map(|(id, _)| *id);
        for id in expired.take(MAX_SWEPT as usize).collect::<Vec<_>>() {
            removed_any |= self.delete(id, retention.cutoff);
        }
        for (key, _) in self.keys_of_deleted_runs.extract_if(.., |_, ended| *ended < retention.cutoff) {
            self.runs_by_key.remove(&key);
            self.usage.bytes -= size_of_kept_key(&key);
            removed_any = true;
        }
        for (_, entry) in self.cache.extract_if(.., |_, entry| entry.expires < retention.now).take(MAX_SWEPT as usize) {
            self.usage.bytes -= CACHE_OVERHEAD + entry.output.len() as i64;
            removed_any = true;
        }
        removed_any
    }
}

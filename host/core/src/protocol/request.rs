//! What the protocol asks the store to write, all together or not at all.

use jiff::Timestamp;

use crate::history::RunStatus;
use crate::json::Digest;
use crate::kv::Transaction;
use crate::machine::{AttemptId, Checkpoint, Machine, Spawn};

#[derive(Debug, Clone)]
pub struct CommitRequest {
    pub run: RunChange,
    /// The runs that must start in the same commit. See [`RunChange::spawned`].
    pub spawns: Vec<Spawn>,
    pub kv: Transaction,
    /// The attempt that `kv` came from, if it can be run again. Only then can the commit meet a conflict.
    pub rerunnable: Option<AttemptId>,
    pub cache: Vec<CacheEntry>,
}

/// A successful output, kept for later attempts with the same arguments.
#[derive(Debug, Clone)]
pub struct CacheEntry {
    pub key: [u8; 32],
    pub output: String,
    pub expires: Timestamp,
    /// Those that the output names. They are kept for as long as the entry.
    pub blobs: Vec<Digest>,
}

/// A run as the store has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoredVersion {
    pub status: RunStatus,
    /// Each commit raises it by one, and so does a takeover. The store refuses a commit that expects another.
    pub revision: i64,
}

/// One run's part of a commit.
#[derive(Debug, Clone)]
pub struct RunChange {
    pub checkpoint: Checkpoint,
    /// `None` for a run's first commit.
    pub replaces: Option<StoredVersion>,
}

impl RunChange {
    /// The first commit of a run that another one starts.
    /// Unless it needs a place, it is due at once, for whichever host has room.
    pub fn spawned(mut machine: Machine, now: Timestamp) -> serde_json::Result<Self> {
        machine.suspend();
        let mut checkpoint = machine.checkpoint()?;
        checkpoint.wake = Some(now).filter(|_| !machine.waits_for_place());
        Ok(Self { checkpoint, replaces: None })
    }

    /// What it adds to the tenant's count of unfinished runs: 1, 0 or -1.
    pub fn added_unfinished(&self) -> i64 {
        let was_unfinished = self.replaces.is_some_and(|stored| !stored.status.has_ended());
        let is_unfinished = !self.checkpoint.summary.status.has_ended();
        i64::from(is_unfinished) - i64::from(was_unfinished)
    }
}

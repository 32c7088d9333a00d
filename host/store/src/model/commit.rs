//! What one run asks to have written, all together or not at all.

use std::borrow::Cow;
use std::ops::AddAssign;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use stepbox_core::history::RunStatus;
use stepbox_core::kv::{Transaction, Write};
use stepbox_core::machine::Checkpoint;
pub use stepbox_core::protocol::CacheEntry as Cached;
use stepbox_core::protocol::{CommitOutcome, RunChange};
use tokio::sync::oneshot;

use super::error::Error;
use super::id::RunId;
use super::run_key;

#[derive(Debug, Clone)]
pub struct Commit {
    pub tenant: Arc<str>,
    /// The run itself, and any that it starts.
    pub runs: Vec<RunWrite>,
    pub kv: Transaction,
    pub cache: Vec<Cached>,
}

impl Commit {
    /// Roughly how many bytes it writes.
    pub(crate) fn size(&self) -> usize {
        let value_size = |write: &Write| if let Write::Set(value) = write { value.len() } else { 0 };
        let runs: usize = self.runs.iter().map(RunWrite::size).sum();
        let values: usize = self.kv.writes.values().map(value_size).sum();
        let cache: usize = self.cache.iter().map(|entry| entry.output.len()).sum();
        runs + values + cache
    }

    /// The idempotency keys of the runs that it starts, as they are stored.
    pub(crate) fn new_keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.runs.iter().filter(|run| run.is_new).filter_map(RunWrite::stored_key)
    }

    /// The runs that it ends or parks, and that someone on another host may be waiting for. Nobody there can be
    /// waiting for a run that is only now stored.
    pub(crate) fn settled_runs(&self) -> impl Iterator<Item = RunId> {
        let is_settled = |status: RunStatus| status.has_ended() || status == RunStatus::Parked;
        self.runs.iter().filter(move |run| !run.is_new && is_settled(run.checkpoint.summary.status)).map(|run| run.id)
    }
}

#[derive(Debug, Clone)]
pub struct RunWrite {
    pub id: RunId,
    pub checkpoint: Checkpoint,
    pub is_new: bool,
    /// What the run had when it was read, plus its commits since. A shared store refuses any other.
    pub revision: i64,
    /// What it adds to the tenant's usage.
    pub adds: Usage,
}

impl RunWrite {
    /// What its idempotency key is stored as, if this is its first commit. Later ones leave the key as it is.
    pub(crate) fn stored_key(&self) -> Option<Cow<'_, str>> {
        Some(run_key::stored(self.checkpoint.key_owner, self.checkpoint.summary.key.as_deref()?))
    }

    pub fn new(id: RunId, change: RunChange) -> Self {
        Self {
            id,
            is_new: change.replaces.is_none(),
            revision: change.replaces.map_or(0, |stored| stored.revision),
            adds: Usage { bytes: change.added_bytes(), unfinished: change.added_unfinished() },
            checkpoint: change.checkpoint,
        }
    }

    fn size(&self) -> usize {
        let Checkpoint { state, parts, visits, compensations, .. } = &self.checkpoint;
        let history: usize = visits.iter().chain(compensations).map(|(_, visit)| visit.len()).sum();
        let parts: usize = parts.iter().filter_map(|part| part.row.as_ref()).map(String::len).sum();
        state.len() + parts + history
    }

    /// The run's owner in a shared store once `host` has committed this. A run with a time to wake at has none.
    pub(crate) fn owner(&self, host: i64) -> Option<i64> {
        let is_under_way = self.checkpoint.summary.status == RunStatus::Running && self.checkpoint.wake.is_none();
        is_under_way.then_some(host)
    }
}

/// What a tenant has in the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: i64,
    pub unfinished: i64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.unfinished += other.unfinished;
    }
}

/// Why a commit is not known to be stored. After any of these but `Unknown`, nothing was written.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CommitError {
    #[error("something that the attempt read has changed")]
    Conflict,
    #[error("another run has the idempotency key")]
    Duplicate,
    /// The stored run is not the one that the commit builds on: another host has taken it, or it has been removed.
    #[error("another host has taken the run")]
    Fenced,
    /// The lease ran out before the database could say what became of the commit.
    #[error("the database went away during the commit, which may or may not have landed")]
    Unknown,
    #[error(transparent)]
    Store(#[from] Error),
}

impl CommitError {
    /// What it means to the run's protocol. `next_pause` is asked only after an outage.
    pub fn outcome(&self, next_pause: impl FnOnce() -> Duration) -> CommitOutcome {
        match self {
            Self::Conflict => CommitOutcome::Conflict,
            Self::Fenced => CommitOutcome::Fenced,
            Self::Unknown => CommitOutcome::Unknown,
            Self::Store(error) if error.is_outage() => CommitOutcome::Unavailable { retry_after: next_pause() },
            Self::Store(_) | Self::Duplicate => CommitOutcome::Refused,
        }
    }
}

/// The tenant's usage after a commit.
pub(crate) type CommitResult = Result<Usage, CommitError>;

/// Answers a [`Receipt`]. If it is dropped, the receipt says that the store is closed.
#[derive(Debug)]
pub(crate) struct Reply(oneshot::Sender<CommitResult>);

impl Reply {
    pub(crate) fn send(self, result: CommitResult) {
        // The commit stands or falls whether or not anyone still waits for it.
        let _ = self.0.send(result);
    }
}

/// Resolves once the commit is on disk, with the tenant's usage after it.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<CommitResult>);

impl Receipt {
    pub(crate) fn pending() -> (Reply, Self) {
        let (sender, receiver) = oneshot::channel();
        (Reply(sender), Self(receiver))
    }
}

impl Future for Receipt {
    type Output = Result<Usage, CommitError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|sent| sent.unwrap_or_else(|_| Err(Error::closed().into())))
    }
}

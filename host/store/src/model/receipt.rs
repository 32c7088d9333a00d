//! The store's answer to a commit.

use std::ops::AddAssign;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use stepbox_core::blob::show_digest;
use stepbox_core::json::Digest;
use stepbox_core::protocol::CommitOutcome;
use tokio::sync::oneshot;

use super::error::Error;
use super::id::RunId;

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
    #[error("the tenant has as many unfinished runs as it may")]
    TooManyUnfinished,
    #[error("run {0} has the concurrency key")]
    KeyIsFull(RunId),
    #[error("other runs have all the places that `total` allows, or come first")]
    FlowIsFull,
    #[error("as many runs are queued under this concurrency key as `maxQueued` allows")]
    QueueIsFull,
    #[error("another run has the debounce key")]
    AlreadyDebounced,
    /// A piece that was to be written ahead of it is not there. Sending it again may work.
    #[error("a large value could not be written; the disk may be full, or the database away")]
    PieceIsMissing,
    #[error(
        "the tenant has no blob `{}` of {size} bytes; an upload that no run has used is kept for a day",
        show_digest(.digest)
    )]
    BlobIsMissing { digest: Digest, size: u64 },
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
            Self::PieceIsMissing => CommitOutcome::Unavailable { retry_after: next_pause() },
            Self::Store(_)
            | Self::Duplicate
            | Self::TooManyUnfinished
            | Self::BlobIsMissing { .. }
            | Self::KeyIsFull(_)
            | Self::FlowIsFull
            | Self::QueueIsFull
            | Self::AlreadyDebounced => CommitOutcome::Refused,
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

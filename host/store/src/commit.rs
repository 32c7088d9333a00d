//! What one run asks to have written, all together or not at all.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use jiff::Timestamp;
use stepbox_core::kv::{Transaction, Write};
use stepbox_core::machine::Checkpoint;
use tokio::sync::oneshot;

use crate::{Error, RunId};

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
        let run = |RunWrite { checkpoint, .. }: &RunWrite| {
            let history = checkpoint.visits.iter().chain(&checkpoint.compensations).map(|(_, visit)| visit);
            history
                .chain(checkpoint.parts.iter().flat_map(|part| &part.row))
                .chain([&checkpoint.state])
                .map(String::len)
                .sum::<usize>()
        };
        let values = self.kv.writes.values().map(|write| if let Write::Set(value) = write { value.len() } else { 0 });
        self.runs.iter().map(run).chain(values).chain(self.cache.iter().map(|entry| entry.output.len())).sum()
    }

    /// The idempotency keys of the runs that it starts.
    pub(crate) fn new_keys(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().filter(|run| run.is_new).filter_map(|run| run.checkpoint.summary.key.as_deref())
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

#[derive(Debug, Clone)]
pub struct Cached {
    pub key: [u8; 32],
    pub output: String,
    pub expires: Timestamp,
}

/// What a tenant has in the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: i64,
    pub unfinished: i64,
}

#[derive(Debug, Clone)]
pub enum CommitError {
    /// Something that the attempt read has changed.
    Conflict,
    /// Another run has the idempotency key.
    Duplicate,
    /// Another host has taken the run, so nothing was written.
    Lost,
    /// The database went away during the commit, and the lease ran out before it could say whether it landed.
    Unknown,
    /// Nothing was written.
    Store(Error),
}

pub(crate) type Reply = oneshot::Sender<Result<Usage, CommitError>>;

/// Resolves once the commit is on disk, with the tenant's usage after it.
#[derive(Debug)]
pub struct Receipt(pub(crate) oneshot::Receiver<Result<Usage, CommitError>>);

impl Future for Receipt {
    type Output = Result<Usage, CommitError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|sent| sent.unwrap_or_else(|_| Err(CommitError::Store(crate::sql::closed()))))
    }
}

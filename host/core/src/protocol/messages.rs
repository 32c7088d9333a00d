//! What goes into the protocol, and what comes out.
//!
//! `R` is whatever the shell needs to answer a request: a channel in the host, a number in the simulation. The
//! protocol only hands it back. A request whose `R` is dropped without an answer has changed nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::keys::Claims;
use super::request::{CacheEntry, CommitRequest};
use crate::coordination::{AwaitedEvent, Event};
use crate::failure::Failure;
use crate::flow::rows::{BatchRequest, BatchResult};
use crate::history::{ExactVisit, RunStatus};
use crate::kv::Transaction;
use crate::machine::{AttemptId, AttemptResult, AttemptSpec, Operation, PluginVersion, Rejection, Requester};
use crate::recording::Recording;

#[derive(Debug, Clone)]
pub enum Input<R> {
    AttemptFinished(AttemptId, Box<AttemptOutcome>),
    /// The answer to an [`Action::ReadBatch`].
    BatchRead(AttemptId, Box<BatchResult>),
    /// The answer to an [`Action::ReadEvent`].
    EventRead(AttemptId, Box<Result<Option<Event>, Failure>>),
    /// Answers an attempt that only looks for a plug-in. `None` if the owner has none that fits.
    PluginFound(AttemptId, Option<PluginVersion>),
    /// An attempt wants to write outside. It is released once that intent is on disk.
    Intent(AttemptId, OutsideWrite, R),
    /// An intended write never left the host.
    Withdrawal(AttemptId, OutsideWrite),
    /// An attempt needs all that came before it to be on disk, and is released once it is.
    Flush(R),
    Operation(Box<Operation>, Requester, R),
    /// The store's answer to the last [`Action::Commit`].
    CommitFinished(CommitOutcome),
    /// Start no more attempts, and leave the run in the store for later.
    Drain(Drain),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutsideWrite {
    pub effect: String,
    pub target: String,
}

/// An attempt's result, and what must be committed with it.
#[derive(Debug, Clone)]
pub struct AttemptOutcome {
    pub result: AttemptResult,
    pub kv: Transaction,
    /// Whether it holds claims on keys, or writes a key that another attempt has claimed.
    pub is_contended: bool,
    pub cache: Option<CacheEntry>,
    pub recording: Option<Arc<Recording>>,
}

impl AttemptOutcome {
    /// Of an attempt that used no key.
    pub fn new(result: AttemptResult) -> Self {
        Self { result, kv: Transaction::default(), is_contended: false, cache: None, recording: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitOutcome {
    Committed,
    /// A key that the attempt read has changed, or one that it writes is claimed. Nothing was written.
    Conflict,
    /// The store is away. Nothing was written.
    Unavailable {
        retry_after: Duration,
    },
    /// Another host has taken the run. Nothing was written.
    Fenced,
    /// The store will never take this commit: it is damaged, another run has the idempotency key or the place, or a
    /// blob is not there.
    Refused,
    /// The answer was lost, so the commit may or may not be on disk.
    Unknown,
}

/// Why a run is put down while it has work to do. A later case overrides an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drain {
    /// This host has no room for the run, or makes no attempts at all.
    Postpone,
    /// Another host has an operation for the run. Attempts under way finish first, so that it cannot starve them.
    HandOver,
    /// Another host wants to cancel the run. Only attempts that have begun an outside write finish first.
    HandOverNow,
    /// This host is stopping. Only attempts that have begun an outside write finish first.
    Shutdown,
}

#[derive(Debug)]
pub enum Action<R> {
    /// To be answered with [`Input::CommitFinished`]. There is never more than one in flight.
    Commit(Box<CommitRequest>),
    /// A commit is on disk, so what it held may be shown.
    Publish(Published),
    StartAttempt(AttemptStart),
    /// The attempt has begun no outside write, and its result is no longer wanted.
    AbortAttempt(AttemptId),
    /// Reads rows of a blob. It changes nothing, so the run may be let go without its answer.
    ReadBatch(AttemptId, Box<BatchRequest>),
    /// Likewise reads the first event that a wait can take.
    ReadEvent(AttemptId, Box<AwaitedEvent>),
    /// Lets the attempt that sent an intent or a flush go on.
    Release(R),
    /// Answers an operation.
    Reply(R, Result<(), OperationError>),
}

#[derive(Debug)]
pub struct Published {
    /// The status before the commit. `None` if it was the run's first.
    pub previous_status: Option<RunStatus>,
    /// The history entries that changed, each with its place and whether it is a compensation.
    pub visits: Vec<(u64, bool, ExactVisit)>,
}

#[derive(Debug, Clone)]
pub struct AttemptStart {
    pub spec: Arc<AttemptSpec>,
    /// Whether it must send [`Input::Flush`] before it reads a key, since earlier steps' writes are not on disk.
    pub has_unflushed_writes: bool,
    /// Whether it must send [`Input::Flush`] before it reads outside, since earlier steps' outputs are not on disk.
    pub has_unflushed_outputs: bool,
    /// How often it has lost a conflict.
    pub conflicts: u32,
    /// After a conflict, the keys that it must claim before it runs.
    pub claims: Option<Arc<Claims>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum OperationError {
    Rejected(Rejection),
    /// The last [`Input::CommitFinished`] says why.
    CommitFailed,
}

/// What the shell does once it has carried out a step's actions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Pass on any inputs that have come, and step again.
    Step,
    /// Step again after an input, or after this long.
    Wait(Option<Duration>),
    /// All is on disk and nothing is under way. Let go of the run, unless an input has just come. The store has
    /// `wake` as the time to take it up again.
    Rest { wake: Option<Timestamp> },
    /// Abort every attempt and forget the run. Whoever takes it up next finds it as after a crash.
    Abandon,
}

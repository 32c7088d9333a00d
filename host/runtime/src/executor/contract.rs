//! What a run's driver and whatever makes its attempts expect of each other.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use stepbox_core::failure::Failure;
use stepbox_core::history;
use stepbox_core::machine::{AttemptId, AttemptResult};
use stepbox_core::protocol::{AttemptOutcome, AttemptStart, Input, OutsideWrite};
use tokio::sync::{mpsc, oneshot};

use super::blobs::RunBlobs;
use crate::account::memory::Reservation;
use crate::error::Result;
use crate::kv::ConflictLock;

pub(crate) trait Executor: Send + Sync {
    /// Makes one attempt. Dropping the future aborts it. Before each outside write, it waits for
    /// [`RunLink::intend`].
    fn execute(self: Arc<Self>, start: AttemptStart, run: RunLink) -> BoxFuture<'static, FinishedAttempt>;
}

pub(crate) struct FinishedAttempt {
    pub outcome: Box<AttemptOutcome>,
    /// To be held until its keys are committed.
    pub conflict_lock: Option<ConflictLock>,
    /// For a large outcome. To be held until the run has taken that in.
    pub memory: Option<Reservation>,
}

impl FinishedAttempt {
    /// Of an attempt that holds nothing.
    pub(crate) fn new(result: AttemptResult) -> Self {
        Self { outcome: AttemptOutcome::new(result).into(), conflict_lock: None, memory: None }
    }

    /// Of an attempt that has failed at the time `now`, outside any sandbox.
    pub(crate) fn failed(now: Timestamp, failure: Failure) -> Self {
        Self::new(AttemptResult::failed(history::attempt(now, Duration::ZERO, 0, String::new()), failure))
    }
}

/// Answers an intent, a flush or an operation. If it is dropped instead, the request has changed nothing.
pub(crate) type Reply = oneshot::Sender<Result<()>>;

/// What a run's driver is sent.
pub(crate) enum Message {
    AttemptFinished(AttemptId, FinishedAttempt),
    Input(Input<Reply>),
}

pub(crate) type Mailbox = mpsc::UnboundedSender<Message>;

/// The run no longer wants the attempt.
pub(crate) struct Aborted;

/// An attempt's line to its run.
pub(crate) struct RunLink {
    pub run_id: Arc<str>,
    pub attempt: AttemptId,
    pub mailbox: Mailbox,
    pub blobs: Arc<RunBlobs>,
}

impl RunLink {
    /// Returns once the intent to make `write` is on disk.
    pub(crate) async fn intend(&self, write: OutsideWrite) -> Result<(), Aborted> {
        self.ask(|reply| Input::Intent(self.attempt, write, reply)).await
    }

    pub(crate) fn withdraw(&self, write: OutsideWrite) {
        self.send(Input::Withdrawal(self.attempt, write));
    }

    /// Returns once the outputs and key writes of the run's earlier attempts are on disk.
    pub(crate) async fn flush(&self) -> Result<(), Aborted> {
        self.ask(Input::Flush).await
    }

    async fn ask(&self, request: impl FnOnce(Reply) -> Input<Reply>) -> Result<(), Aborted> {
        let (reply, answer) = oneshot::channel();
        self.send(request(reply));
        match answer.await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) | Err(_) => Err(Aborted),
        }
    }

    fn send(&self, input: Input<Reply>) {
        // Without a driver the input is dropped, and its reply with it.
        let _ = self.mailbox.send(Message::Input(input));
    }
}

//! The tasks that make one run's attempts.

use std::collections::HashMap;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::FutureExt;
use stepbox_core::machine::AttemptId;
use stepbox_core::protocol::AttemptStart;
use tokio::task::AbortHandle;
use tracing::{Instrument, Span};

use super::context::RunContext;
use crate::executor::contract::{FinishedAttempt, Message, RunLink};
use crate::kv::ConflictLock;

/// Dropping it aborts them all.
#[derive(Default)]
pub(super) struct AttemptTasks {
    /// The attempts whose results have not come yet. One that finished without ever waiting has no task.
    under_way: HashMap<AttemptId, Option<AbortHandle>>,
    /// Of attempts that have finished, until their keys are committed.
    conflict_locks: HashMap<AttemptId, ConflictLock>,
}

impl AttemptTasks {
    /// Starts an attempt, whose result comes to the run as a message.
    pub(super) fn start(&mut self, runs: &RunContext, start: AttemptStart, link: RunLink, span: Span) {
        let id = link.attempt;
        let mailbox = link.mailbox.clone();
        let report = move |finished| {
            // Without a driver, nobody wants the result.
            let _ = mailbox.send(Message::AttemptFinished(id, finished));
        };
        let mut attempt = runs.executor.clone().execute(start, link).instrument(span);

        // Most attempts finish without waiting for anything, and those need no task of their own. Several at
        // once go to tasks, so that they use every thread and no poll here is long.
        let began = Instant::now();
        if self.under_way.is_empty()
            && let Poll::Ready(finished) = attempt.poll_unpin(&mut Context::from_waker(Waker::noop()))
        {
            report(finished);
            self.under_way.insert(id, None);
            return;
        }
        let used = began.elapsed();
        let cpu = runs.env.account.cpu.clone();
        let task = tokio::spawn(async move { report(cpu.pace(used, Box::pin(attempt)).await) });
        self.under_way.insert(id, Some(task.abort_handle()));
    }

    pub(super) fn abort(&mut self, id: AttemptId) {
        if let Some(Some(task)) = self.under_way.remove(&id) {
            task.abort();
        }
        self.conflict_locks.remove(&id);
    }

    /// Notes that an attempt's result has come, and keeps its conflict lock unless it was aborted meanwhile.
    pub(super) fn finished(&mut self, id: AttemptId, finished: &mut FinishedAttempt) {
        let is_wanted = self.under_way.remove(&id).is_some();
        if is_wanted && let Some(lock) = finished.conflict_lock.take() {
            self.conflict_locks.insert(id, lock);
        }
    }

    pub(super) fn take_conflict_lock(&mut self, id: AttemptId) -> Option<ConflictLock> {
        self.conflict_locks.remove(&id)
    }
}

impl Drop for AttemptTasks {
    fn drop(&mut self) {
        for task in self.under_way.values().flatten() {
            task.abort();
        }
    }
}

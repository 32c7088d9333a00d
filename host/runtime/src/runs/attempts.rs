//! The tasks that make one run's attempts.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use stepbox_core::coordination::AwaitedEvent;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::BatchRequest;
use stepbox_core::machine::{AttemptId, AttemptSpec, PluginCall, PluginCode, PluginVersion};
use stepbox_core::protocol::{AttemptStart, Input};
use tokio::task::{AbortHandle, JoinSet};
use tracing::{Instrument, Span};

use super::context::RunContext;
use crate::error::Result;
use crate::executor::blobs::RunBlobs;
use crate::executor::contract::{FinishedAttempt, Mailbox, Message, RunLink};
use crate::kv::ConflictLock;
use crate::retry;

/// Dropping it aborts them all.
#[derive(Default)]
pub(super) struct AttemptTasks {
    /// The attempts whose results have not come yet. One that finished without ever waiting has no task.
    under_way: HashMap<AttemptId, Option<AbortHandle>>,
    /// Of attempts that have finished, until their keys are committed.
    conflict_locks: HashMap<AttemptId, ConflictLock>,
    /// Dropping it aborts them.
    reads: JoinSet<()>,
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

    /// Finds the code of a plug-in, which comes to the run as a message.
    pub(super) fn look_up_plugin(&mut self, runs: Arc<RunContext>, spec: Arc<AttemptSpec>, mailbox: Mailbox) {
        self.read(async move {
            let message = match find_plugin(&runs, &spec).await {
                Ok(found) => Message::Input(Input::PluginFound(spec.id, found)),
                Err(why) => {
                    let failure =
                        Failure::defect("invalid-component", format!("the plug-in cannot be looked up: {why}"));
                    Message::AttemptFinished(spec.id, FinishedAttempt::failed(runs.env.clock().now(), failure))
                }
            };
            // Without a driver, nobody wants it.
            let _ = mailbox.send(message);
        });
    }

    /// Reads the first event that a wait can take, which comes to the run as a message.
    pub(super) fn read_event(&mut self, runs: Arc<RunContext>, id: AttemptId, awaited: AwaitedEvent, mailbox: Mailbox) {
        self.read(async move {
            let env = &runs.env;
            let read = || env.account.read(env.store().next_event(&env.name, &awaited));
            let found = runs.outages.retry_while_unavailable(env.clock(), read).await;
            let found = found.map_err(|why| Failure::defect("damaged", format!("the events cannot be read: {why}")));
            // Without a driver, nobody wants it.
            let _ = mailbox.send(Message::Input(Input::EventRead(id, found.into())));
        });
    }

    /// For a read that mostly need not wait, and then needs no task.
    fn read(&mut self, read: impl Future<Output = ()> + Send + 'static) {
        let mut read = Box::pin(read);
        if read.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending() {
            while self.reads.try_join_next().is_some() {}
            self.reads.spawn(read);
        }
    }

    /// Reads a batch, which comes to the run as a message.
    pub(super) fn read_batch(&mut self, id: AttemptId, request: BatchRequest, blobs: Arc<RunBlobs>, mailbox: Mailbox) {
        while self.reads.try_join_next().is_some() {}
        let cpu = blobs.blobs.env.account.cpu.clone();
        let read = async move {
            let read = AssertUnwindSafe(blobs.batches.read(&blobs.blobs, request)).catch_unwind().await;
            let panicked =
                |_| Err(Failure::defect("host-error", "the host panicked while it read a blob; its log has the cause"));
            // Without a driver, nobody wants the rows.
            let _ = mailbox.send(Message::Input(Input::BatchRead(id, read.unwrap_or_else(panicked).into())));
        };
        self.reads.spawn(async move { cpu.pace(Duration::ZERO, Box::pin(read)).await });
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

/// Waits out a store that is away, since that is not the step's fault.
async fn find_plugin(runs: &RunContext, spec: &AttemptSpec) -> Result<Option<PluginVersion>> {
    let (Some(plugin), Some(PluginCall { path, code: PluginCode::Unknown(flow), .. })) =
        (spec.callee.plugin(), &spec.plugin)
    else {
        unreachable!("it is a look-up")
    };
    retry::while_unavailable(runs.env.clock(), || runs.catalog.plugins.choose(&plugin.name, path, flow)).await
}

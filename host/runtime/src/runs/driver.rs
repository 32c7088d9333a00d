//! The async shell round one run's [`Protocol`]. It decides nothing: it passes inputs in, and carries actions out.
//!
//! A driver lives while its run has work to do. A run that waits is left in the store.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stepbox_core::failure::Failure;
use stepbox_core::history::RunSummary;
use stepbox_core::machine::{Env, Machine};
use stepbox_core::protocol::{
    Action, AttemptStart, CommitOutcome, CommitRequest, Drain, Input, Moment, Next, OperationError, Protocol,
};
use stepbox_store::{CommitError, RunId};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::attempts::AttemptTasks;
use super::committer::Committer;
use super::context::RunContext;
use super::live::Inbox;
use super::load::{LoadedRun, load};
use super::publisher::{Acknowledgement, Publisher, Settled, send_event};
use super::quarantine::quarantine;
use super::residence::Residence;
use crate::account::cpu::{self, SLICE};
use crate::account::memory::Lane;
use crate::catalog::flows::LoadedFlow;
use crate::clock::IdleRun;
use crate::error::{Error, Result};
use crate::executor::blobs::RunBlobs;
use crate::executor::contract::{Message, Reply, RunLink};
use crate::retry::Backoff;
use crate::settings::Mode;

/// Drives a new run. The first answer comes with its first commit, and the second if it settles in this driver.
pub(crate) fn start(
    runs: &Arc<RunContext>,
    id: RunId,
    machine: Machine,
    flow: Arc<LoadedFlow>,
) -> (oneshot::Receiver<Acknowledgement>, oneshot::Receiver<Settled>) {
    runs.env.account.cpu.note_value(machine.weight());
    let mut protocol = Protocol::start(machine, runs.waits(), runs.env.clock().instant());
    if !runs.has_room() {
        protocol.receive(Input::Drain(Drain::Postpone));
    }
    let inbox = runs.live.enter(id, None).expect("a new id has no place yet");
    let mut driver = Driver::new(runs.clone(), id, LoadedRun { protocol, flow: Some(flow), memory: None }, inbox);
    let answers = driver.publisher.answer_starter();
    spawn(runs, id, Duration::ZERO, Box::pin(driver.run()));
    answers
}

/// Sees that a driver holds the stored run `id`.
pub(crate) fn activate(runs: &Arc<RunContext>, id: RunId) {
    send(runs, id, None);
}

/// Gives `input` to the driver of run `id`, which is started if need be. While the tenant stops, it is dropped.
pub(super) fn send(runs: &Arc<RunContext>, id: RunId, input: Option<Input<Reply>>) {
    // A shutdown that begins after the check then waits for the new driver.
    let _holds_off_shutdown = runs.env.tasks.token();
    if runs.env.stop.is_cancelled() {
        return;
    }
    let lane = if input.is_some() { Lane::Operations } else { Lane::Runs };
    let Some(mut inbox) = runs.live.enter(id, input) else { return };
    let context = runs.clone();
    let work = async move {
        match load(&context, id, lane, &mut inbox).await? {
            Some(loaded) => Driver::new(context, id, loaded, inbox).run().await,
            None => Ok(()),
        }
    };
    // Timers come due in crowds, so these take turns from the start.
    spawn(runs, id, SLICE, Box::pin(work));
}

fn spawn(runs: &Arc<RunContext>, id: RunId, used: Duration, work: BoxFuture<'static, Result<()>>) {
    let context = runs.clone();
    runs.env.tasks.spawn(async move {
        let cause = match AssertUnwindSafe(context.env.account.cpu.pace(used, work)).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Failure::defect("damaged", format!("the run cannot be read or committed: {error}")),
            Err(_) => Failure::defect("host-error", "the host panicked while it drove the run; its log has the cause"),
        };
        Box::pin(quarantine(&context, id, cause)).await;
    });
}

struct Driver {
    runs: Arc<RunContext>,
    id: RunId,
    attempts: AttemptTasks,
    /// Before `protocol`, so that the run has left the live ones by the time that its unanswered callers try again.
    inbox: Inbox,
    protocol: Protocol<Reply>,
    committer: Committer,
    publisher: Publisher,
    residence: Residence,
    blobs: Arc<RunBlobs>,
    has_seen_shutdown: bool,
    /// Why the last commit failed, if it did.
    commit_error: Option<CommitError>,
    /// There while the store is away.
    backoff: Option<Box<Backoff>>,
}

impl Driver {
    fn new(runs: Arc<RunContext>, id: RunId, loaded: LoadedRun, inbox: Inbox) -> Box<Self> {
        let LoadedRun { mut protocol, flow, memory: _until_it_is_charged_for } = loaded;
        if matches!(runs.env.settings().mode, Mode::Paused | Mode::ReadOnly) {
            protocol.receive(Input::Drain(Drain::Postpone));
        }
        Box::new(Self {
            publisher: Publisher::new(&runs, id, protocol.machine()),
            committer: Committer::new(id, flow),
            residence: Residence::new(&runs.env, &protocol),
            blobs: Arc::new(RunBlobs::new(runs.blobs())),
            runs,
            id,
            attempts: AttemptTasks::default(),
            inbox,
            protocol,
            has_seen_shutdown: false,
            commit_error: None,
            backoff: None,
        })
    }

    /// An error means that the run was left under way, and that trying again would not help.
    async fn run(mut self: Box<Self>) -> Result<()> {
        let span = self.publisher.spans.run.clone();
        self.drive().instrument(span).await
    }

    async fn drive(&mut self) -> Result<()> {
        let mut actions = Vec::new();
        loop {
            self.pass_on_inputs();
            let next = self.step(&mut actions);
            for action in actions.drain(..) {
                self.carry_out(action).await;
            }
            self.residence.update(&self.protocol);
            match next {
                Next::Step => cpu::pause().await,
                Next::Wait(limit) => self.wait(limit).await,
                Next::Rest { wake } if self.inbox.try_leave() => {
                    if let Some(wake) = wake {
                        self.runs.alarm.ring_no_later_than(wake);
                    }
                    return Ok(());
                }
                Next::Rest { .. } => {}
                Next::Abandon => return self.abandon(),
            }
        }
    }

    fn pass_on_inputs(&mut self) {
        if !self.has_seen_shutdown && self.runs.env.stop.is_cancelled() {
            self.has_seen_shutdown = true;
            self.protocol.receive(Input::Drain(Drain::Shutdown));
        }
        while let Ok(message) = self.inbox.receiver.try_recv() {
            self.pass_on(message);
        }
        if self.residence.must_leave(&self.runs.env) {
            self.protocol.receive(Input::Drain(Drain::Postpone));
        }
    }

    fn pass_on(&mut self, message: Message) {
        match message {
            Message::Input(input) => self.protocol.receive(input),
            Message::AttemptFinished(id, mut finished) => {
                self.attempts.finished(id, &mut finished);
                self.residence.attempt_has_finished(id, finished.memory);
                self.protocol.receive(Input::AttemptFinished(id, finished.outcome));
            }
        }
    }

    fn step(&mut self, actions: &mut Vec<Action<Reply>>) -> Next {
        let tenant = &self.runs.env;
        let policy = tenant.policy();
        let storage = self.runs.quotas.storage(policy.limits.storage);
        let env = Env {
            now: tenant.clock().now(),
            policy: &policy,
            public_url: &tenant.settings().public_url,
            storage,
            long_work: &tenant.account.cpu,
        };
        self.protocol.step(&Moment { env, instant: tenant.clock().instant() }, actions)
    }

    async fn wait(&mut self, limit: Option<Duration>) {
        let env = &self.runs.env;
        let describe = || IdleRun {
            id: self.id,
            attempts: self.protocol.awaited_attempts(),
            timer: self.protocol.machine().wake(),
            next_commit_in: self.protocol.next_commit_in(env.clock().instant()),
        };
        let timer = async { env.clock().idle(limit, &describe).await };
        let message = tokio::select! {
            biased;
            message = self.inbox.receiver.recv() => message,
            () = timer => None,
            () = env.stop.cancelled(), if !self.has_seen_shutdown => None,
        };
        if let Some(message) = message {
            self.pass_on(message);
        }
    }

    async fn carry_out(&mut self, action: Action<Reply>) {
        match action {
            Action::Commit(request) => {
                let result = self.commit(*request).await;
                let outcome = self.outcome_of(result);
                self.protocol.receive(Input::CommitFinished(outcome));
            }
            Action::Publish(commit) => self.publisher.publish(&self.runs, self.protocol.machine(), commit),
            Action::StartAttempt(start) if start.spec.is_look_up() => {
                self.attempts.look_up_plugin(self.runs.clone(), start.spec, self.inbox.sender.clone());
            }
            Action::StartAttempt(start) => self.start_attempt(start),
            Action::AbortAttempt(id) => self.attempts.abort(id),
            Action::ReadBatch(id, request) => {
                self.attempts.read_batch(id, *request, self.blobs.clone(), self.inbox.sender.clone());
            }
            Action::ReadEvent(id, awaited) => {
                self.attempts.read_event(self.runs.clone(), id, *awaited, self.inbox.sender.clone());
            }
            Action::Release(reply) => answer(reply, Ok(())),
            Action::Reply(reply, result) => answer(reply, result.map_err(|error| self.operation_error(error))),
        }
    }

    fn start_attempt(&mut self, start: AttemptStart) {
        let span = self.publisher.spans.attempt(&start.spec);
        let run_id = self.protocol.machine().id().into();
        let link =
            RunLink { run_id, attempt: start.spec.id, mailbox: self.inbox.sender.clone(), blobs: self.blobs.clone() };
        self.attempts.start(&self.runs, start, link, span);
    }

    async fn commit(&mut self, request: CommitRequest) -> Result<(), CommitError> {
        let conflict_lock = request.rerunnable.and_then(|attempt| self.attempts.take_conflict_lock(attempt));
        let spawned = self.committer.commit(&self.runs, self.protocol.machine(), request, conflict_lock).await?;
        for (id, summary) in spawned {
            announce_spawned(&self.runs, id, summary);
        }
        Ok(())
    }

    fn outcome_of(&mut self, result: Result<(), CommitError>) -> CommitOutcome {
        self.commit_error = result.err();
        let Some(error) = &self.commit_error else {
            self.backoff = None;
            return CommitOutcome::Committed;
        };
        error.outcome(|| {
            self.runs.outages.note(self.runs.env.clock().instant());
            self.backoff.get_or_insert_with(|| Box::new(Backoff::for_outage())).next_pause()
        })
    }

    fn operation_error(&self, error: OperationError) -> Error {
        match error {
            OperationError::Rejected(rejection) => Error::rejected(rejection),
            OperationError::CommitFailed => self.commit_error.clone().map_or_else(Error::stopping, Error::commit),
        }
    }

    fn abandon(&mut self) -> Result<()> {
        let Some(error) = self.commit_error.take() else { return Ok(()) };
        if self.publisher.refuse_start(error.clone()) {
            return Ok(());
        }
        match error {
            CommitError::Store(error) if !error.is_outage() => Err(Error::store(error)),
            CommitError::BlobIsMissing { .. } => Err(Error::commit(error)),
            // A scheduler takes it up again, on this host or another.
            _ => Ok(()),
        }
    }
}

/// For a run that another one's commit has just started.
fn announce_spawned(runs: &Arc<RunContext>, id: RunId, summary: RunSummary) {
    runs.counters.started.inc();
    let needs_place = summary.concurrency_key.is_some();
    send_event(runs, id, || summary, &[]);
    if needs_place {
        return;
    }
    if runs.has_room() {
        activate(runs, id);
    } else {
        runs.alarm.ring_no_later_than(runs.env.clock().now());
    }
}

fn answer(reply: Reply, result: Result<()>) {
    // Whoever asked may have gone.
    let _ = reply.send(result);
}

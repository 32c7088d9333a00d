//! The async shell round one run's [`Protocol`]. It decides nothing: it passes inputs in, and carries actions out.
//!
//! A driver lives while its run has work to do. A run that waits is left in the store.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use stepbox_core::failure::Failure;
use stepbox_core::history::{Run, RunSummary};
use stepbox_core::json::Json;
use stepbox_core::machine::{Env, Machine, Spawn, Start};
use stepbox_core::protocol::{
    Action, AttemptStart, CommitOutcome, CommitRequest, Drain, Input, Moment, Next, OperationError, Protocol, RunChange,
};
use stepbox_core::value;
use stepbox_store::{Commit, CommitError, RunId, RunWrite};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::attempts::AttemptTasks;
use super::context::RunContext;
use super::live::Inbox;
use super::load::{LoadedRun, load};
use super::publisher::{Acknowledgement, Publisher, send_event};
use super::quarantine::quarantine;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::executor::contract::{Message, Reply, RunLink};
use crate::limits::pace::{self, SLICE, paced};
use crate::retry::Backoff;
use crate::settings::Mode;

/// Drives a new run. The first answer comes with its first commit, and the second if it settles in this driver.
pub(super) fn start(
    runs: &Arc<RunContext>,
    id: RunId,
    machine: Machine,
    flow: Arc<LoadedFlow>,
) -> (oneshot::Receiver<Acknowledgement>, oneshot::Receiver<Run>) {
    let mut protocol = Protocol::start(machine, runs.waits(), runs.env.clock().instant());
    if runs.live.room() == 0 {
        protocol.receive(Input::Drain(Drain::Postpone));
    }
    let inbox = runs.live.enter(id, None).expect("a new id has no place yet");
    let mut driver = Driver::new(runs.clone(), id, LoadedRun { protocol, flow: Some(flow) }, inbox);
    let answers = driver.publisher.answer_starter();
    spawn(runs, id, Duration::ZERO, driver.run());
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
    let Some(mut inbox) = runs.live.enter(id, input) else { return };
    let context = runs.clone();
    let work = async move {
        match load(&context, id, &mut inbox).await? {
            Some(loaded) => Driver::new(context, id, loaded, inbox).run().await,
            None => Ok(()),
        }
    };
    // Timers come due in crowds, so these take turns from the start.
    spawn(runs, id, SLICE, Box::pin(work));
}

fn spawn(runs: &Arc<RunContext>, id: RunId, used: Duration, work: impl Future<Output = Result<()>> + Send + 'static) {
    let context = runs.clone();
    runs.env.tasks.spawn(async move {
        let cause = match AssertUnwindSafe(paced(&context.cpu, context.env.id, used, work)).catch_unwind().await {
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
    flow: Option<Arc<LoadedFlow>>,
    attempts: AttemptTasks,
    /// Before `protocol`, so that the run has left the live ones by the time that its unanswered callers try again.
    inbox: Inbox,
    protocol: Protocol<Reply>,
    publisher: Publisher,
    has_seen_shutdown: bool,
    /// Why the last commit failed, if it did.
    commit_error: Option<CommitError>,
    /// There while the store is away.
    backoff: Option<Box<Backoff>>,
}

impl Driver {
    fn new(runs: Arc<RunContext>, id: RunId, loaded: LoadedRun, inbox: Inbox) -> Box<Self> {
        let LoadedRun { mut protocol, flow } = loaded;
        if matches!(runs.env.settings().mode, Mode::Paused | Mode::ReadOnly) {
            protocol.receive(Input::Drain(Drain::Postpone));
        }
        Box::new(Self {
            publisher: Publisher::new(&runs, id, protocol.machine()),
            runs,
            id,
            flow,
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
            match next {
                Next::Step => pace::pause().await,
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
    }

    fn pass_on(&mut self, message: Message) {
        match message {
            Message::Input(input) => self.protocol.receive(input),
            Message::AttemptFinished(id, mut finished) => {
                self.attempts.finished(id, &mut finished);
                self.protocol.receive(Input::AttemptFinished(id, finished.outcome));
            }
        }
    }

    fn step(&mut self, actions: &mut Vec<Action<Reply>>) -> Next {
        let tenant = &self.runs.env;
        let policy = tenant.policy();
        let env = Env { now: tenant.clock().now(), policy: &policy, public_url: &tenant.settings().public_url };
        self.protocol.step(&Moment { env, instant: tenant.clock().instant() }, actions)
    }

    async fn wait(&mut self, limit: Option<Duration>) {
        let env = &self.runs.env;
        let timer = async {
            match limit {
                Some(limit) => env.clock().sleep(limit).await,
                None => std::future::pending().await,
            }
        };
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
            Action::StartAttempt(start) => self.start_attempt(start),
            Action::AbortAttempt(id) => self.attempts.abort(id),
            Action::Release(reply) => answer(reply, Ok(())),
            Action::Reply(reply, result) => answer(reply, result.map_err(|error| self.operation_error(error))),
        }
    }

    fn start_attempt(&mut self, start: AttemptStart) {
        let span = self.publisher.spans.attempt(&start.spec);
        let run_id = self.protocol.machine().id().into();
        let link = RunLink { run_id, attempt: start.spec.id, mailbox: self.inbox.sender.clone() };
        self.attempts.start(&self.runs, start, link, span);
    }

    async fn commit(&mut self, request: CommitRequest) -> Result<(), CommitError> {
        let CommitRequest { run, spawns, kv, rerunnable, cache } = request;
        let mut writes = vec![RunWrite::new(self.id, run)];
        for spawn in spawns {
            writes.extend(self.spawned_run(spawn)?);
        }
        let spawned: Vec<_> = writes[1..].iter().map(|run| (run.id, run.checkpoint.summary.clone())).collect();

        let runs = &self.runs;
        let commit = Commit { tenant: runs.env.name.clone(), runs: writes, kv, cache };
        let conflict_lock = rerunnable.and_then(|attempt| self.attempts.take_conflict_lock(attempt));
        let usage = runs.keys.commit(runs.env.store(), commit, rerunnable.is_some(), conflict_lock).await?;
        runs.quotas.set_usage(usage);
        for (id, summary) in spawned {
            announce_spawned(runs, id, summary);
        }
        Ok(())
    }

    fn spawned_run(&self, spawn: Spawn) -> Result<Option<RunWrite>, CommitError> {
        let machine = match spawn {
            Spawn::Rerun(machine) => Some(*machine),
            Spawn::Child { path, input } => self.child_run(&path, input),
        };
        let Some(machine) = machine else { return Ok(None) };
        let id = RunId::parse(machine.id()).expect("the host made the id");
        let change = RunChange::spawned(machine, self.runs.env.clock().now());
        Ok(Some(RunWrite::new(id, change.map_err(|why| CommitError::Store(why.into()))?)))
    }

    fn child_run(&self, path: &[String], input: Json) -> Option<Machine> {
        let child = self.flow.as_ref()?.descend(path)?;
        // An item from `json` that does not fit fails the new run where it is used, and is not lost.
        let input = value::conform(&input, &child.flow.input).unwrap_or(input);
        let trace = self.protocol.machine().trace();
        let start = Start { origin: Some(self.id.to_string()), trace, ..Start::default() };
        let (_, machine) = self.runs.new_run(child, input, start);
        Some(machine)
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
            // A scheduler takes it up again, on this host or another.
            _ => Ok(()),
        }
    }
}

/// For a run that another one's commit has just started.
fn announce_spawned(runs: &Arc<RunContext>, id: RunId, summary: RunSummary) {
    runs.counters.started.inc();
    send_event(runs, summary, &[]);
    if runs.live.room() > 0 {
        activate(runs, id);
    } else {
        runs.alarm.ring_no_later_than(runs.env.clock().now());
    }
}

fn answer(reply: Reply, result: Result<()>) {
    // Whoever asked may have gone.
    let _ = reply.send(result);
}

//! Drives one run: feeds its state machine, commits, and only then acts.
//!
//! A driver lives while its run has work to do. A run that waits is left in the store.

mod attempt;
mod commit;
mod journal;
mod spans;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stepbox_core::flow::Callee;
use stepbox_core::kv::Write;
use stepbox_core::machine::{Advance, AttemptId, AttemptSpec, Command, Env, Event, Machine, Operation, Urgency};
use stepbox_core::units::{after, until};
use stepbox_store::{Cached, CommitError, RunId, StoredRun};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tracing::Instrument;

use self::attempt::Finished;
use self::commit::{Carried, Landed};
use self::spans::Spans;
use crate::builder::Mode;
use crate::pace::{self, SLICE, paced};
use crate::tenant::Space;
use crate::tenant::flows::Deployed;
use crate::{Error, Result, Run, RunStatus, Visit};

/// Effect-free progress is committed at least this often.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
/// How long a commit that someone waits for may be put off, in case the run gets to its end meanwhile.
const GRACE: Duration = Duration::from_millis(2);
/// A wait this short costs less in memory than a trip through the store.
const SHORT_WAIT: Duration = Duration::from_millis(250);

/// How long the schedulers leave a run to the host that asked for it.
const HEAD_START: Duration = Duration::from_secs(1);

pub(crate) enum Message {
    Finished(AttemptId, Box<Finished>),
    /// An event of an attempt that goes on, and for an intent, whom to tell once it is on disk.
    Write(AttemptId, Box<Event>, Option<oneshot::Sender<()>>),
    Operation(Box<Operation>, Option<String>, oneshot::Sender<Result<()>>),
    /// An attempt wants to read keys, and is to be told once the next commit is on disk.
    Flush(oneshot::Sender<()>),
    /// Another host has an operation for the run.
    Wanted,
}

/// The run as its first commit left it, unless it has settled or is already long.
type Acknowledgement = Result<Option<Box<Run>>, Unstarted>;

pub(crate) enum Unstarted {
    Duplicate,
    Failed(Error),
}

struct InFlightAttempt {
    spec: Arc<AttemptSpec>,
    /// `None` if it finished without ever waiting.
    task: Option<AbortHandle>,
    writing: bool,
}

struct Mailbox {
    sender: mpsc::UnboundedSender<Message>,
    receiver: mpsc::UnboundedReceiver<Message>,
}

struct Driver {
    space: Arc<Space>,
    id: RunId,
    machine: Machine,
    deployed: Option<Arc<Deployed>>,
    mailbox: Mailbox,
    /// Messages that were taken out of the mailbox while the store was failing.
    set_aside: VecDeque<Message>,
    flights: HashMap<AttemptId, InFlightAttempt>,
    spans: Spans,
    /// Starts no attempt, and leaves the run for later as soon as it can.
    leaving: bool,
    /// Whether it leaves because another host asked.
    wanted: bool,

    /// The status on disk. `None` before the first commit.
    stored: Option<RunStatus>,
    revision: i64,
    /// When what has changed must be committed.
    commit_by: Option<Instant>,
    /// Outside writes, and reads of keys, that wait for the next commit.
    intents: Vec<oneshot::Sender<()>>,
    cache: Vec<Cached>,
    /// Of attempts that read no key. No conflict can refuse these, so they go with the next commit, as their outcomes do.
    blind_writes: BTreeMap<String, Write>,
    acknowledge: Option<oneshot::Sender<Acknowledgement>>,
    /// Whoever started the run, and its whole history for as long as that is short.
    starter: Option<(oneshot::Sender<Run>, Vec<Visit>)>,
}

/// The driver is done with the run.
struct Exit;

impl Mailbox {
    fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }

    /// Answers what waits for a run that could not be loaded.
    fn refuse(&mut self, error: &Error) {
        while let Ok(message) = self.receiver.try_recv() {
            if let Message::Operation(_, _, reply) = message {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}

/// Drives a new run. The first answer comes with its first commit, and the second if it settles in this driver.
pub(crate) fn start(
    space: &Arc<Space>,
    id: RunId,
    machine: Machine,
    deployed: Arc<Deployed>,
) -> (oneshot::Receiver<Acknowledgement>, oneshot::Receiver<Run>) {
    let ((acknowledge, acknowledged), (starter, settled)) = (oneshot::channel(), oneshot::channel());
    let mut driver = Driver::new(space.clone(), id, machine, Some(deployed), Mailbox::new());
    driver.leaving |= space.room() == 0;
    (driver.acknowledge, driver.starter) = (Some(acknowledge), Some((starter, Vec::new())));
    driver.commit_by = Some(Instant::now() + GRACE);
    space.held.lock().insert(id, driver.mailbox.sender.clone());
    let (cpu, lane) = (space.host.cpu.clone(), space.lane);
    space.tasks.spawn(async move { paced(&cpu, lane, Duration::ZERO, driver.run()).await });
    (acknowledged, settled)
}

/// Drives a stored run. The caller enters the mailbox in `held`, under the lock that it holds now.
pub(crate) fn resume(space: Arc<Space>, id: RunId) -> mpsc::UnboundedSender<Message> {
    let mut mailbox = Mailbox::new();
    let (sender, tasks, cpu, lane) = (mailbox.sender.clone(), space.tasks.clone(), space.host.cpu.clone(), space.lane);
    let work = async move {
        match load(&space, id, &mut mailbox).await {
            Ok(Some(Taken { machine, deployed, status, revision })) => {
                let mut driver = Driver::new(space, id, machine, deployed, mailbox);
                (driver.stored, driver.revision) = (Some(status), revision);
                driver.run().await;
            }
            Ok(None) => _ = space.held.lock().remove(&id),
            Err(error) => {
                if !matches!(error, Error::NotFound(_) | Error::Unavailable(_)) {
                    tracing::error!(tenant = &*space.name, run = %id, %error, "cannot take up a run");
                }
                space.held.lock().remove(&id);
                mailbox.refuse(&error);
            }
        }
    };
    // Timers come due in crowds, so these take turns from the start.
    tasks.spawn(async move { paced(&cpu, lane, SLICE, Box::pin(work)).await });
    sender
}

struct Taken {
    machine: Machine,
    deployed: Option<Arc<Deployed>>,
    /// As they are on disk.
    status: RunStatus,
    revision: i64,
}

/// `None` if another host holds the run.
async fn load(space: &Space, id: RunId, mailbox: &mut Mailbox) -> Result<Option<Taken>> {
    loop {
        let loaded = async {
            let (mut machine, StoredRun { revision, held_elsewhere, .. }) = space.restored(id).await?;
            let status = machine.status();
            if held_elsewhere {
                return Ok(None);
            }
            match space.bind(&mut machine).await {
                Ok(deployed) => {
                    machine.recover();
                    Ok(Some(Taken { machine, deployed: Some(deployed), status, revision }))
                }
                Err(error @ Error::Unavailable(_)) => Err(error),
                Err(error) => {
                    machine.park_unloadable(&error.to_string());
                    Ok(Some(Taken { machine, deployed: None, status, revision }))
                }
            }
        };
        match loaded.await {
            // Nothing else would ever come back for a run that was under way.
            Err(error @ Error::Unavailable(_)) if !space.stop.is_cancelled() => {
                mailbox.refuse(&error);
                tokio::time::sleep(COMMIT_EVERY).await;
            }
            loaded => return loaded,
        }
    }
}

impl Driver {
    fn new(
        space: Arc<Space>,
        id: RunId,
        machine: Machine,
        deployed: Option<Arc<Deployed>>,
        mailbox: Mailbox,
    ) -> Box<Self> {
        Box::new(Self {
            spans: Spans::new(&space, &machine),
            leaving: matches!(space.host.settings.mode, Mode::Paused | Mode::ReadOnly),
            space,
            id,
            machine,
            deployed,
            mailbox,
            set_aside: VecDeque::new(),
            flights: HashMap::new(),
            wanted: false,
            stored: None,
            revision: 0,
            commit_by: None,
            intents: Vec::new(),
            cache: Vec::new(),
            blind_writes: BTreeMap::new(),
            acknowledge: None,
            starter: None,
        })
    }

    async fn run(mut self: Box<Self>) {
        let span = self.spans.run.clone();
        let Err(Exit) = self.drive().instrument(span).await;
    }

    async fn drive(&mut self) -> Result<std::convert::Infallible, Exit> {
        let mut again = self.step().await?;
        loop {
            pace::pause().await;
            if (self.wanted || self.space.stop.is_cancelled()) && !self.leaving {
                self.leaving = true;
                self.flights
                    .extract_if(|_, flight| !flight.writing)
                    .flat_map(|(_, flight)| flight.task)
                    .for_each(|task| task.abort());
            }
            let overdue = self.commit_by.is_some_and(|time| time <= Instant::now());
            let message = if overdue {
                None
            } else {
                self.set_aside.pop_front().or_else(|| self.mailbox.receiver.try_recv().ok())
            };
            again = match message {
                Some(message) => self.handle(message).await?,
                None if overdue || !self.intents.is_empty() => {
                    self.commit_until_done(Carried::default()).await.map(|_| again)?
                }
                None if again && !self.leaving => self.step().await?,
                None if self.may_leave() => self.leave().await.map(|()| again)?,
                None => self.wait().await?,
            };
        }
    }

    fn may_leave(&self) -> bool {
        let soon = |wake| self.space.host.settings.mode == Mode::OnDemand || until(Timestamp::now(), wake) < SHORT_WAIT;
        self.flights.is_empty() && (self.leaving || !self.machine.wake().is_some_and(soon))
    }

    /// Lets go of the run, unless a message has just come.
    async fn leave(&mut self) -> Result<(), Exit> {
        let due = (self.machine.status() == RunStatus::Running)
            .then(|| after(Timestamp::now(), if self.wanted { HEAD_START } else { Duration::ZERO }));
        if due.is_some() {
            self.machine.suspend();
            self.commit_until_done(Carried { due, ..Carried::default() }).await?;
        }
        let mut held = self.space.held.lock();
        if !self.mailbox.receiver.is_empty() {
            return Ok(());
        }
        held.remove(&self.id);
        drop(held);
        due.or(self.machine.wake()).into_iter().for_each(|wake| self.space.alarm.no_later_than(wake));
        Err(Exit)
    }

    async fn wait(&mut self) -> Result<bool, Exit> {
        // Tokio's timers do not follow a wall clock that jumps.
        let wake = self
            .machine
            .wake()
            .filter(|_| !self.leaving)
            .map(|wake| Instant::now() + until(Timestamp::now(), wake).min(Duration::from_secs(30)));
        let timer = wake.into_iter().chain(self.commit_by).min();
        let message = tokio::select! {
            biased;
            message = self.mailbox.receiver.recv() => message,
            () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => None,
            () = self.space.stop.cancelled(), if !self.leaving => None,
        };
        match message {
            Some(message) => self.handle(message).await,
            None if wake.is_some_and(|wake| wake <= Instant::now()) => self.step().await,
            None => Ok(false),
        }
    }

    fn with_env<T>(&mut self, work: impl FnOnce(&mut Machine, &Env<'_>) -> T) -> T {
        let policy = self.space.policy();
        work(
            &mut self.machine,
            &Env { now: Timestamp::now(), policy: &policy, public_url: &self.space.host.settings.public_url },
        )
    }

    /// Advances the run, and says whether it wants to be advanced again.
    async fn step(&mut self) -> Result<bool, Exit> {
        let advance = self.with_env(Machine::advance);
        let urgency = match () {
            () if self.blind_writes.is_empty() => Urgency::Eventually,
            () if advance.commands.iter().all(stays_inside) => Urgency::Soon,
            () => Urgency::Now,
        };
        let within = match self.machine.urgency().max(urgency) {
            Urgency::Now => {
                self.commit_until_done(Carried::default()).await?;
                return Ok(self.carry_out(advance));
            }
            Urgency::Soon => Some(GRACE),
            Urgency::Eventually => (self.machine.status() == RunStatus::Running).then_some(COMMIT_EVERY),
        };
        self.commit_by = self.commit_by.into_iter().chain(within.map(|within| Instant::now() + within)).min();
        Ok(self.carry_out(advance))
    }

    async fn handle(&mut self, message: Message) -> Result<bool, Exit> {
        match message {
            Message::Finished(ticket, finished) => {
                if let Some(flight) = self.flights.remove(&ticket) {
                    return self.finish(flight.spec, *finished).await;
                }
            }
            Message::Write(ticket, event, reply) => {
                if let Some(flight) = self.flights.get_mut(&ticket)
                    && self.machine.apply(ticket, *event, Timestamp::now()).is_ok()
                {
                    flight.writing = true;
                    self.intents.extend(reply);
                }
            }
            Message::Flush(reply) => self.intents.push(reply),
            Message::Wanted => self.wanted = true,
            Message::Operation(operation, by, reply) => {
                let savepoint = self.machine.savepoint();
                let answer = match self.with_env(|machine, env| machine.operate(*operation, by, env)) {
                    Err(rejection) => Err(Error::rejected(rejection)),
                    Ok(()) => {
                        let advance = self.with_env(Machine::advance);
                        match self.commit(&mut Carried::default()).await {
                            Ok(()) => {
                                let _ = reply.send(Ok(()));
                                return Ok(self.carry_out(advance));
                            }
                            Err(CommitError::Fenced) => return Err(Exit),
                            Err(CommitError::Unknown) => {
                                let _ = reply.send(Err(commit::as_error(CommitError::Unknown)));
                                return Err(Exit);
                            }
                            Err(refusal) => Err(commit::as_error(refusal)),
                        }
                    }
                };
                self.machine.roll_back(savepoint);
                let _ = reply.send(answer);
                // Advancing a run that is not running would only ask for another commit.
                if self.machine.status() != RunStatus::Running {
                    return Ok(false);
                }
            }
        }
        self.step().await
    }

    async fn finish(
        &mut self,
        spec: Arc<AttemptSpec>,
        Finished { report, kv, turn, cache, can_lose }: Finished,
    ) -> Result<bool, Exit> {
        let is_blind = can_lose && kv.reads.is_empty() && kv.scans.is_empty() && !self.space.keys.is_contended();
        if !is_blind && !kv.is_empty() && !self.blind_writes.is_empty() {
            // They came first, so its reads are checked, and its writes made, after them.
            self.commit_until_done(Carried::default()).await?;
        }
        let savepoint = (!is_blind && !kv.is_empty()).then(|| self.machine.savepoint());
        let is_current = self.machine.apply(spec.id, Event::Finished(report), Timestamp::now()).is_ok();
        self.cache.extend(cache);
        let Some(savepoint) = savepoint.filter(|_| is_current) else {
            self.blind_writes.extend(kv.writes.into_iter().filter(|_| is_current));
            drop(turn);
            return self.step().await;
        };
        // The attempt's keys and all that follows from its outcome are committed together, or neither is.
        let advance = self.with_env(Machine::advance);
        match self.commit_until_done(Carried { kv, turn, can_lose, due: None }).await? {
            Landed::Yes => Ok(self.carry_out(advance)),
            Landed::Conflict => {
                self.machine.roll_back(savepoint);
                self.launch(spec, true);
                self.step().await
            }
        }
    }

    fn carry_out(&mut self, advance: Advance) -> bool {
        for command in advance.commands {
            match command {
                Command::Attempt(spec) => self.launch(spec, false),
                Command::Abort(ticket) => self
                    .flights
                    .remove(&ticket)
                    .and_then(|flight| flight.task)
                    .into_iter()
                    .for_each(|task| task.abort()),
            }
        }
        advance.again
    }

    fn launch(&mut self, spec: Arc<AttemptSpec>, lost_before: bool) {
        if self.leaving {
            return;
        }
        let job = attempt::Job {
            space: self.space.clone(),
            run: self.machine.id().into(),
            spec: spec.clone(),
            mailbox: self.mailbox.sender.clone(),
            lost_before,
            wrote: false.into(),
            behind: (!self.blind_writes.is_empty()).into(),
        };
        let mut work = Box::pin(job.run().instrument(self.spans.attempt(&spec)));
        // Most attempts finish without waiting for anything, and those need no task of their own. Several at
        // once go to tasks, so that they use every thread and no poll here is long.
        let began = Instant::now();
        let done =
            self.flights.is_empty() && work.as_mut().poll(&mut Context::from_waker(Waker::noop())) == Poll::Ready(());
        let (cpu, lane, used) = (self.space.host.cpu.clone(), self.space.lane, began.elapsed());
        let task = (!done).then(|| tokio::spawn(async move { paced(&cpu, lane, used, work).await }).abort_handle());
        self.flights.insert(spec.id, InFlightAttempt { spec, task, writing: false });
    }
}

/// Whether nothing outside the host can learn from `command` how far the run has come.
fn stays_inside(command: &Command) -> bool {
    let Command::Attempt(spec) = command else { return true };
    matches!(&spec.callee, Callee::Function(export) if export.signature.effects.iter().all(|effect| effect.kind.touches_only_keys()))
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.flights.values().flat_map(|flight| &flight.task).for_each(AbortHandle::abort);
        let mut held = self.space.held.lock();
        if held.get(&self.id).is_some_and(|mailbox| mailbox.same_channel(&self.mailbox.sender)) {
            held.remove(&self.id);
        }
    }
}

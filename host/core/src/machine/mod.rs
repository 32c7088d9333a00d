//! A run as a pure state machine.
//!
//! A driver gives it what happened ([`Machine::apply`], [`Machine::operate`]), then calls
//! [`Machine::advance`] with the time. That walks the tree of work under way, moves all that can move,
//! and says what to commit and which attempts to start. Walking again changes nothing, so a cancel, a
//! timer and a restart need no code path of their own: each alters the state, and the next walk follows.

mod batches;
mod call;
mod checkpoint;
mod condition;
mod cursor;
mod doubt;
mod evaluate;
mod events;
mod exploring;
mod fan_out;
mod footprint;
mod frame;
mod links;
mod operations;
mod parallel;
mod plain;
mod plugins;
mod queue;
mod receipts;
mod reopen;
mod resolve;
mod rows;
mod signals;
mod state;
mod table;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use self::checkpoint::{Checkpoint, Part, SHOWN_TABLES, Savepoint};
pub(crate) use self::exploring::{FAIL_STEP_MESSAGE, MAX_ITEMS, Question};
use self::footprint::Footprint;
pub use self::footprint::{Resize, RowSizes};
pub use self::links::LinkState;
pub use self::operations::{Operation, Rejection, Requester, StepRef, Upgrade};
pub use self::plugins::{PluginCall, PluginCode, PluginVersion};
pub use self::queue::LaterStart;
pub use self::resolve::Verdict;
pub use crate::coordination::KeyOwner;
use crate::coordination::{self, Alias, AwaitedEvent, PlaceChange};
use crate::flow::{CallRole, Site};
use crate::recording::Recording;

use self::state::{Frame, Head, Outcome, Phase, ROOT_FRAME, Tables, Task};
use self::walk::{Parked, Progress, Walk, WalkContext};
use crate::blob::{Blob, handles_in};
use crate::failure::{Failure, FailureClass};
use crate::flow::expr::LongWork;
use crate::flow::rows::BatchRequest;
use crate::flow::{Callee, Flow};
use crate::history::{Attempt, RunStatus};
use crate::json::Json;
use crate::label::{Labels, Tag};
use crate::metering::{Cost, Meter, period_of};
use crate::policy::{AttemptLimits, Policy};
use crate::trace::TraceContext;

/// A run commits once it has gathered this much, which bounds both its commits and what nobody is charged for.
const MAX_UNCOMMITTED: u64 = 512 << 10;
/// What holding one more blob counts for in that.
const HOLD_WEIGHT: u64 = 1 << 10;

/// The world outside the run, at one moment.
#[derive(Debug, Clone, Copy)]
pub struct Env<'a> {
    pub now: Timestamp,
    pub policy: &'a Policy,
    /// Where signal links point, without a final slash.
    pub public_url: &'a str,
    pub storage: Storage,
    pub long_work: &'a dyn LongWork,
}

/// How much of `limits.storage` the tenant has used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    HasRoom,
    /// Nothing new is taken on, but runs under way may finish.
    Full,
    /// It has stored twice the limit, so runs park.
    Exhausted,
}

impl Storage {
    /// Why a run parks once it is [`Storage::Exhausted`].
    pub fn failure() -> Failure {
        Failure::defect("storage", "the tenant has stored twice what `limits.storage` allows; delete runs, or raise it")
    }
}

/// What a run is given when it starts.
#[derive(Debug, Clone, Default)]
pub struct Start {
    pub id: String,
    pub version: u32,
    pub key: Option<String>,
    pub key_owner: KeyOwner,
    pub origin: Option<String>,
    /// Random. Signal links, idempotency keys and jitter derive from it.
    pub seed: [u8; 16],
    /// Steps whose attempts are made to fail.
    pub rehearse: BTreeMap<String, FailureClass>,
    pub trace: TraceContext,
    pub labels: Labels,
    /// Whether it is only stored for now: its flow is paused, or it is to queue for a place.
    pub is_queued: bool,
    pub concurrency_key: Option<String>,
    pub debounce_key: Option<String>,
    /// It is put off until then.
    pub begins_at: Option<Timestamp>,
    pub alias: Option<Alias>,
    /// The place in its chain of the event that starts it.
    pub chain: u32,
    /// Why its input was refused. The run then starts as failed, so that the input is kept with the cause.
    pub refusal: Option<Failure>,
}

/// Names one attempt. A result under any other id is stale.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    task: u64,
    serial: u64,
}

impl AttemptId {
    /// The place in the history of the entry that the attempt belongs to.
    pub fn place(self) -> u64 {
        self.task
    }

    /// No other attempt of the run that is committed has it, so it also numbers the attempt's recording.
    pub fn serial(self) -> u64 {
        self.serial
    }
}

#[derive(Debug, Clone)]
pub enum Command {
    Attempt(Arc<AttemptSpec>),
    /// The attempt's outcome is no longer wanted, and it has begun no outside write.
    Abort(AttemptId),
    /// To be answered with [`Machine::batch_was_read`].
    ReadBatch(AttemptId, Box<BatchRequest>),
    /// To be answered with [`Machine::event_was_read`].
    ReadEvent(AttemptId, Box<AwaitedEvent>),
}

/// One attempt to make.
#[derive(Debug, Clone)]
pub struct AttemptSpec {
    pub id: AttemptId,
    pub step: String,
    /// Which visit to the step it belongs to, and which item of a fan-out.
    pub visit: u32,
    pub item: Option<u64>,
    /// From 1.
    pub number: u32,
    pub idempotency_key: String,
    /// A function, a request or mail. Child flows run inside the machine.
    pub callee: Callee,
    pub args: Json,
    pub limits: AttemptLimits,
    pub is_fallback: bool,
    pub is_compensation: bool,
    pub cache: Option<Duration>,
    /// The flow that the attempt may add steps to, and its own step in it.
    pub may_grow: Option<(Arc<Flow>, String)>,
    pub plugin: Option<PluginCall>,
}

impl AttemptSpec {
    pub fn site(&self) -> Site {
        let role = match (self.is_compensation, self.is_fallback) {
            (true, _) => CallRole::Compensation,
            (false, true) => CallRole::Fallback,
            (false, false) => CallRole::Own,
        };
        Site { step: self.step.clone(), item: self.item, role }
    }

    /// Whether it only looks for a plug-in.
    pub fn is_look_up(&self) -> bool {
        self.plugin.as_ref().is_some_and(|call| matches!(call.code, PluginCode::Unknown(_)))
    }
}

/// How an attempt ended.
#[derive(Debug, Clone)]
pub struct AttemptResult {
    /// `None` for a cache hit.
    pub attempt: Option<Attempt>,
    pub result: Result<Json, Failure>,
    /// Whether the host ended it, so that the guest could not say what became of its writes.
    pub cut_short: bool,
    /// Why an outside write that may have left the host got no answer.
    pub lost_answer: Option<String>,
    /// Whether an HTTP write was answered 409, as one is while an earlier request with its key is still under way.
    pub met_conflict: bool,
    /// The flow with the attempt's additions, checked.
    pub grown: Option<Arc<Flow>>,
}

impl AttemptResult {
    /// Of a cache hit, for which no attempt was made.
    pub fn cached(output: impl Into<Json>) -> Self {
        Self {
            attempt: None,
            result: Ok(output.into()),
            cut_short: false,
            lost_answer: None,
            met_conflict: false,
            grown: None,
        }
    }

    /// Of an attempt that failed without being cut short.
    pub fn failed(attempt: Attempt, failure: Failure) -> Self {
        Self {
            attempt: Some(attempt),
            result: Err(failure),
            cut_short: false,
            lost_answer: None,
            met_conflict: false,
            grown: None,
        }
    }
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "an event is only ever an argument, and a box would cost each attempt")]
pub enum Event {
    Finished(AttemptResult),
    /// Answers the look-up of the plug-in `NAME/OWNER`. `None` if its owner has none that fits.
    PluginFound {
        path: String,
        found: Option<PluginVersion>,
    },
    /// The attempt wants to write outside. It may once the next commit is on disk.
    Intends {
        effect: String,
        target: String,
    },
    /// The write that it intended never left the host.
    Withdraws {
        effect: String,
        target: String,
    },
}

/// The attempt is not the one that the run is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stale;

/// When what has changed must be committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only effect-free work would be lost.
    Eventually,
    /// Before the driver next waits for anything.
    Soon,
    /// Before any command is carried out.
    Now,
}

#[derive(Debug, Clone)]
pub struct Advance {
    pub commands: Vec<Command>,
    /// It stopped to let others run, and should be advanced again at once.
    pub again: bool,
}

#[derive(Debug, Clone)]
pub struct Machine {
    head: Head,
    tables: Tables,
    /// Absent until it is bound, or if it could not be loaded.
    flow: Option<Arc<Flow>>,
    /// By frame, the flows that have had steps added.
    grown: BTreeMap<u64, Arc<Flow>>,
    /// By task.
    reads: BTreeMap<u64, batches::Read>,
    outbox: Outbox,
    footprint: Footprint,
    /// As of the last commit.
    tables_weight: u64,
    /// What the last walk found to be waiting for a person.
    parked: Vec<Parked>,
    /// Whether it was parked at a limit of the policy, and has gone on by itself because that now has room. Taking a run
    /// up for a resume does that, so the resume finds nothing parked.
    has_left_parking: bool,
    wake: Option<Timestamp>,
    /// There only while the run is being explored.
    explorer: Option<Box<exploring::Explorer>>,
}

/// What the next commit carries besides the state.
#[derive(Debug, Clone)]
struct Outbox {
    /// Tasks that can no longer change, and have left the state for the history.
    retired: Vec<(u64, Box<Task>)>,
    spawns: Vec<Spawn>,
    /// The handles that have come into the run, whose blobs it is to hold.
    blobs: Vec<Blob>,
    /// What the store is to find the run by from now on.
    tags: Vec<Tag>,
    /// Likewise, but needless if the run has ended.
    pins: Vec<Tag>,
    /// Of the attempts that have finished.
    costs: Vec<(Meter, Cost)>,
    /// With their numbers.
    recordings: Vec<(u64, Arc<Recording>)>,
    place: Option<PlaceChange>,
    aliases: Vec<Alias>,
    emitted: Vec<coordination::Event>,
    urgency: Urgency,
    /// Roughly the memory that the run has gathered since its last commit.
    growth: u64,
}

/// A run that starts in the same commit as this one's next.
#[derive(Debug, Clone)]
pub enum Spawn {
    /// Of the child flow that these names lead to.
    Child { path: Vec<String>, input: Json },
    /// The run that repeats this one.
    Rerun(Box<Machine>),
}

impl Outbox {
    fn new() -> Self {
        Self {
            retired: Vec::new(),
            spawns: Vec::new(),
            blobs: Vec::new(),
            tags: Vec::new(),
            pins: Vec::new(),
            costs: Vec::new(),
            recordings: Vec::new(),
            place: None,
            aliases: Vec::new(),
            emitted: Vec::new(),
            urgency: Urgency::Eventually,
            growth: 0,
        }
    }

    fn grow(&mut self, bytes: u64) {
        self.growth += bytes;
        if self.growth >= MAX_UNCOMMITTED {
            self.raise_urgency(Urgency::Now);
        }
    }

    fn hold(&mut self, blobs: Vec<Blob>) {
        self.grow(HOLD_WEIGHT * blobs.len() as u64);
        self.blobs.extend(blobs);
    }

    fn raise_urgency(&mut self, urgency: Urgency) {
        self.urgency = self.urgency.max(urgency);
    }
}

impl Machine {
    /// A new run. `input` has been checked against the flow's input type.
    pub fn start(flow: Arc<Flow>, input: impl Into<Json>, mut start: Start, now: Timestamp) -> Self {
        let refusal = start.refusal.take();
        let arrival = queue::Arrival::take_from(&mut start);
        let mut tables = Tables::default();
        let input = input.into();
        let input_weight = input.weight();
        let blobs = if refusal.is_some() { Vec::new() } else { handles_in(&input, &flow.input) };
        let root = Frame::open(ROOT_FRAME, &flow, input, &mut tables, now);
        let head = Head::new(flow.name.clone(), start, root, now);
        let mut machine = Self { flow: Some(flow), ..Self::unbound(head, tables) };
        machine.outbox.grow(input_weight);
        machine.outbox.hold(blobs);
        machine.outbox.tags = machine.head.labels.iter().map(|(name, value)| Tag::label(name, value)).collect();
        if refusal.is_some() {
            machine.head.status = RunStatus::Failed;
            machine.head.error = refusal;
            machine.head.root = None;
            machine.end(now);
            machine.outbox.raise_urgency(Urgency::Now);
        } else {
            machine.arrive(arrival, now);
        }
        machine
    }

    fn unbound(head: Head, tables: Tables) -> Self {
        Self {
            head,
            tables,
            flow: None,
            grown: BTreeMap::new(),
            reads: BTreeMap::new(),
            outbox: Outbox::new(),
            footprint: Footprint::default(),
            tables_weight: 0,
            parked: Vec::new(),
            has_left_parking: false,
            wake: None,
            explorer: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.head.id
    }

    pub fn status(&self) -> RunStatus {
        self.head.status
    }

    /// The name and version of its flow, and the digests that `resume --upgrade` swapped in.
    pub fn pinned(&self) -> (&str, u32, &BTreeMap<String, String>) {
        (&self.head.flow, self.head.version, &self.head.upgrades)
    }

    pub fn trace(&self) -> TraceContext {
        TraceContext { parent: self.head.trace.clone(), state: self.head.trace_state.clone() }
    }

    /// When it must be advanced even if nothing has happened.
    pub fn wake(&self) -> Option<Timestamp> {
        self.wake
    }

    /// When it must be taken up from the store, once it is at rest.
    pub fn due(&self) -> Option<Timestamp> {
        match self.head.status {
            RunStatus::Running => None,
            RunStatus::Queued => self.head.begins_at,
            _ => self.wake,
        }
    }

    /// Whether a visit to `site` is under way or waits: any, or else the one with this number.
    pub fn is_at(&self, site: &Site, visit: Option<u32>) -> bool {
        self.tables.tasks.iter().any(|(_, task)| {
            let role = if task.is_compensation {
                CallRole::Compensation
            } else if task.falling_back {
                CallRole::Fallback
            } else {
                CallRole::Own
            };
            let is_the_visit = visit.is_none_or(|visit| visit == task.visit.visit);
            !task.is_settled()
                && is_the_visit
                && site.covers(&Site { step: task.visit.id.clone(), item: task.visit.item, role })
        })
    }

    pub fn urgency(&self) -> Urgency {
        self.outbox.urgency
    }

    pub fn apply(&mut self, attempt_id: AttemptId, event: Event, now: Timestamp) -> Result<(), Stale> {
        // Asking for a task to change puts it in the next commit, so look first.
        let phase = self.tables.tasks.get(&attempt_id.task).map(|task| &task.phase);
        if !matches!(phase, Some(Phase::Attempting(serial)) if *serial == attempt_id.serial) {
            return Err(Stale);
        }
        let task = self.tables.tasks.get_mut(&attempt_id.task).ok_or(Stale)?;
        match event {
            Event::Finished(AttemptResult { attempt, result, cut_short, lost_answer, met_conflict, grown }) => {
                self.head.crashes = 0;
                let outcome_weight = result.as_ref().map_or_else(Failure::size, Json::weight);
                self.outbox.grow(outcome_weight + attempt.as_ref().map_or(0, Attempt::weight));
                if task.writes_in_attempt > 0 {
                    self.outbox.raise_urgency(Urgency::Soon);
                }
                match attempt {
                    Some(attempt) => task.record_attempt(attempt, result.as_ref().err()),
                    None => task.visit.cached = true,
                }
                if let Err(failure) = &result {
                    if let Some(cause) = lost_answer {
                        task.note_lost_answer(&cause);
                    } else if cut_short {
                        task.note_cut_short(&failure.message);
                    }
                }
                task.phase = Phase::Finished(Outcome { result, met_conflict, grown });
            }
            Event::PluginFound { path, found } => self.take_plugin(attempt_id, path, found),
            Event::Intends { effect, target } => {
                task.begin_write(effect, target, now);
                self.outbox.raise_urgency(Urgency::Soon);
            }
            Event::Withdraws { effect, target } => task.withdraw_write(&effect, &target),
        }
        Ok(())
    }

    /// Has the next commit carry the cost of an attempt whose result has just been applied.
    pub fn charge(&mut self, spec: &AttemptSpec, started_at: Timestamp, cost: Cost, has_failed: bool) {
        let own = spec.plugin.as_ref().filter(|call| call.own().is_some());
        let component = match spec.callee.plugin() {
            Some(plugin) if own.is_none() => &plugin.like,
            _ => spec.callee.component().unwrap_or_default(),
        };
        let owner = spec.plugin.as_ref().map(|call| call.owner.clone()).unwrap_or_default();
        let meter =
            Meter { period: period_of(started_at), flow: self.head.flow.clone(), component: component.into(), owner };
        // One that was refused, as by a breaker, never ran.
        if cost.fuel > 0 || cost.micros > 0 {
            self.outbox.costs.push((meter, cost));
        }
        self.outbox.tags.extend(own.filter(|_| has_failed).map(|call| Tag::failed_plugin(&call.path)));
    }

    /// Likewise for its recording.
    pub fn keep_recording(&mut self, attempt: AttemptId, recording: Arc<Recording>) {
        self.outbox.grow(recording.weight());
        self.outbox.recordings.push((attempt.serial, recording));
    }

    pub fn advance(&mut self, env: &Env<'_>) -> Advance {
        let mut advance = Advance { commands: Vec::new(), again: false };
        if self.head.status.has_ended() {
            return advance;
        }
        let Some(flow) = self.flow.clone() else { return advance };
        if self.must_stay_queued() {
            return advance;
        }
        let Some(mut root) = self.head.root.take() else { return advance };
        // Only in the first walk of a stored run has no walk yet found what is parked.
        let is_stored_as_parked = self.head.status == RunStatus::Parked && self.parked.is_empty();
        let context = WalkContext::root(&flow, self.head.cancel);
        let mut walk = Walk::new(self, env, &mut advance);
        let progress = walk.advance_frame(&mut root, &context);
        let Walk { busy, awaiting, awaiting_events, bytes_built, .. } = walk;
        self.outbox.grow(bytes_built.get());
        self.head.root = Some(root);
        self.head.awaiting = awaiting;
        self.head.awaiting_events = awaiting_events;
        self.has_left_parking = (self.has_left_parking || is_stored_as_parked) && self.parked.is_empty();
        let (status, error) = match progress {
            Progress::Pending if busy || advance.again => (RunStatus::Running, None),
            Progress::Pending => match self.parked.first() {
                Some(parked) => (RunStatus::Parked, Some(parked.failure.clone())),
                None => (RunStatus::Waiting, None),
            },
            Progress::Done(_) => (RunStatus::Completed, None),
            Progress::Failed(failed) => (RunStatus::Failed, Some(failed.failure)),
            Progress::Stopped => (RunStatus::Cancelled, None),
        };
        self.head.error = error.or_else(|| self.head.routed.clone());
        self.head.status = status;
        if status == RunStatus::Running {
            self.poll_for_events();
        } else {
            self.outbox.raise_urgency(Urgency::Now);
        }
        if status.has_ended() {
            self.end(env.now);
        }
        advance
    }

    fn end(&mut self, now: Timestamp) {
        self.head.ended_at = Some(now);
        self.wake = None;
        self.head.awaiting_events.clear();
        self.leave_place();
        // A failed run keeps its position, since it may be resumed.
        if self.head.status != RunStatus::Failed {
            self.head.root = None;
            self.head.routed = None;
            self.close_links();
            for id in self.tables.tasks.keys_where(|_| true) {
                self.list_unsettled_writes(id);
                if let Some(task) = self.tables.tasks.remove(&id) {
                    self.outbox.retired.push((id, task));
                }
            }
            self.tables.drop_working_state();
        }
    }

    /// Prepares a run that was loaded from the store: none of its attempts survived the host that last held it.
    pub fn recover(&mut self) {
        if self.head.status != RunStatus::Running {
            return;
        }
        if !self.head.suspended {
            self.head.crashes += 1;
        }
        self.head.suspended = false;
        for id in self.tables.tasks.keys_where(|task| matches!(task.phase, Phase::Attempting(_))) {
            if let Some(task) = self.tables.tasks.get_mut(&id) {
                task.phase = if task.writes_in_attempt > 0 { Phase::Interrupted } else { Phase::Ready };
            }
        }
        // The count must be on disk before the attempt that may bring this host down too.
        self.outbox.raise_urgency(Urgency::Now);
    }

    /// Marks a running run as stopped on purpose, so that loading it again does not count as a crash.
    pub fn suspend(&mut self) {
        self.head.suspended = self.head.status == RunStatus::Running;
    }
}

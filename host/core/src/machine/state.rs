//! What a run keeps. All of it is stored, so a change to a serialized name or shape changes the store's format.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::Start;
use super::batches::Rest;
use super::table::{Rows, Table};
use crate::coordination::{AwaitedEvent, KeyOwner};
use crate::failure::{Failure, FailureClass};
use crate::flow::rows::Batch;
use crate::flow::{Addition, Flow, Target};
use crate::history::PluginChoice;
use crate::history::{Action, Attempt, ExactVisit, RunStatus, StepStatus, Unsettled};
use crate::json::{Json, Object};
use crate::label::Labels;
use crate::units::after;

/// The frame of the flow that the run was started with.
pub(super) const ROOT_FRAME: u64 = 0;
/// How many different outside writes of one step are listed as unsettled.
const MAX_LISTED_WRITES: usize = 100;
/// How many attempts of one visit the history keeps: the first half and the newest half.
const MAX_LISTED_ATTEMPTS: usize = 200;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The part that every commit writes. Its size depends on the flow's shape, never on the run's length.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub id: String,
    pub flow: String,
    pub version: u32,
    pub status: RunStatus,
    pub started_at: Timestamp,
    /// The length of the history. A task's id is its place there.
    pub entries: u64,
    /// The last number given to a frame, a compensation or an attempt.
    pub serial: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_owner: KeyOwner,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace_state: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    /// The latest failure that the root flow's `onError` routed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routed: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
    /// Crashes since an attempt last finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended: bool,
    /// The size of the arguments of all registered compensations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo_bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rehearse: BTreeMap<String, FailureClass>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrades: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dismissed_at: Option<Timestamp>,
    /// There if its flow has `concurrency`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Box<Place>>,
    /// While it is put off or debounced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begins_at: Option<Timestamp>,
    /// While it is debounced, how far later starts may put it off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begins_by: Option<Timestamp>,
    /// The place in its chain of the event that started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting_events: Vec<AwaitedEvent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_awaited_events: bool,
    /// The latest run that repeats this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun: Option<String>,
    /// Whether the tables are stored row by row, and not beside the head.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spilled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Frame>,
}

impl Head {
    pub(super) fn new(flow: String, start: Start, root: Frame, now: Timestamp) -> Self {
        let Start { id, version, key, key_owner, origin, seed, rehearse, trace, labels, chain, .. } = start;
        Self {
            id,
            flow,
            version,
            status: RunStatus::Running,
            started_at: now,
            entries: 0,
            serial: 0,
            ended_at: None,
            key,
            key_owner,
            origin,
            trace: trace.parent,
            trace_state: trace.state,
            seed: hex::encode(seed),
            error: None,
            routed: None,
            awaiting: Vec::new(),
            cancel: false,
            crashes: 0,
            suspended: false,
            undo_bytes: 0,
            rehearse,
            upgrades: BTreeMap::new(),
            labels,
            dismissed_at: None,
            place: None,
            begins_at: None,
            begins_by: None,
            chain,
            awaiting_events: Vec::new(),
            has_awaited_events: false,
            rerun: None,
            spilled: false,
            root: Some(root),
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// A run's concurrency key, and what it has under that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Place {
    pub key: String,
    pub standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Standing {
    Outside,
    InQueue,
    Holding,
}

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $key:ty => $row:ty,)*) => {
        /// The parts that grow with the run. A commit writes only the rows that changed.
        #[derive(Debug, Clone, Default, Serialize, Deserialize)]
        pub(super) struct Tables {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Table::is_empty")] pub $name: Table<$key, $row>,)*
        }

        impl Tables {
            pub(super) fn all(&mut self) -> impl Iterator<Item = (&'static str, &mut dyn Rows)> {
                [$((stringify!($name), &mut self.$name as &mut dyn Rows)),*].into_iter()
            }
        }
    };
}

tables! {
    /// By frame.
    inputs: u64 => Json,
    records: u64 => Json,
    errors: u64 => Json,
    flow_outputs: u64 => Json,
    /// By frame and step.
    outputs: (u64, String) => Json,
    /// By a fan-out's first task.
    lists: u64 => Json,
    /// By a fan-out's first task, and item.
    results: (u64, u64) => Json,
    tasks: u64 => Box<Task>,
    /// How often each step has been visited.
    visits: String => u32,
    /// The registered compensations, oldest first.
    undo: u64 => Arc<Compensation>,
    /// By task.
    unsettled: u64 => Vec<Unsettled>,
    signals: String => Mailbox,
    stages: u64 => Stage,
    actions: u64 => Action,
    /// Of the operations that came with an idempotency key, oldest first.
    receipts: u64 => Receipt,
    /// By `NAME/OWNER`.
    plugins: String => PluginChoice,
    /// By `NAME/KEY`, the sequence of the last such event that a wait has taken.
    taken_events: String => i64,
}

impl Tables {
    /// Keeps only what a view of the run reads, and what answers a late link or a repeated operation.
    pub(super) fn drop_working_state(&mut self) {
        for (name, table) in self.all() {
            if !super::SHOWN_TABLES.contains(&name) && !["signals", "receipts"].contains(&name) {
                table.clear();
            }
        }
        self.inputs.remove_range(ROOT_FRAME + 1..);
        self.records.remove_range(ROOT_FRAME + 1..);
        self.flow_outputs.remove_range(ROOT_FRAME + 1..);
    }
}

/// One run of a flow: the root, or a child.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Frame {
    pub id: u64,
    pub main: Cursor,
    pub deadline: Option<Timestamp>,
    pub expired: bool,
    /// Whether the last walk found something parked in it, which holds its deadline off.
    pub parked: bool,
    pub closing: Option<Box<Closing>>,
}

impl Frame {
    pub(super) fn open(id: u64, flow: &Flow, input: Json, tables: &mut Tables, now: Timestamp) -> Self {
        tables.inputs.insert(id, input);
        tables.records.insert(id, Json::Object(Object::default()));
        let deadline = flow.deadline.map(|deadline| after(now, deadline));
        Self { id, main: Cursor::at(flow.first.clone()), deadline, expired: false, parked: false, closing: None }
    }

    /// Whether a compensation or `finally` has begun in it, or in a child that it still holds.
    pub(super) fn is_irreversible(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.irreversible) || self.main.holds_irreversible_frame()
    }
}

/// A frame whose main steps are over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Closing {
    pub ending: Ending,
    /// The compensation under way.
    pub undoing: Option<u64>,
    pub finally: Cursor,
    /// Whether a compensation or a `finally` step has begun, after which there is no way back.
    #[serde(rename = "touched")]
    pub irreversible: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Ending {
    Completed,
    Failed(Failure),
    Cancelled,
}

impl Ending {
    pub(super) fn status(&self) -> RunStatus {
        match self {
            Self::Completed => RunStatus::Completed,
            Self::Failed(_) => RunStatus::Failed,
            Self::Cancelled => RunStatus::Cancelled,
        }
    }
}

/// A position in a list of steps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub at: Target,
    pub work: Option<Work>,
    /// The step whose output is the list's.
    pub last: Option<String>,
}

impl Cursor {
    pub(super) fn at(at: Target) -> Self {
        Self { at, work: None, last: None }
    }

    fn holds_irreversible_frame(&self) -> bool {
        match &self.work {
            Some(Work::One { child: Some(child), .. }) => child.is_irreversible(),
            Some(Work::Parallel { branches, .. }) => branches.iter().any(Self::holds_irreversible_frame),
            Some(Work::FanOut(items)) => items.children.values().any(|child| child.is_irreversible()),
            _ => false,
        }
    }
}

/// A visit that is under way, or that has failed and may be resumed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Work {
    One {
        task: u64,
        child: Option<Box<Frame>>,
    },
    /// `winner` is the branch that has decided the step: by its success under `join: any`, or else by its failure.
    Parallel {
        task: u64,
        branches: Vec<Cursor>,
        winner: Option<usize>,
    },
    FanOut(Items),
}

/// The progress of a fan-out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Items {
    /// The task of the first item.
    pub first: u64,
    pub visit: u32,
    /// How many items have been started.
    pub started: u64,
    /// The tasks of the items that have no result yet.
    pub active: Vec<u64>,
    /// The size of the results so far.
    pub bytes: u64,
    /// How many more items may fail.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerated: u64,
    /// By task, the frames of the active items that are child flows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub children: BTreeMap<u64, Box<Frame>>,
    /// There if it walks a blob, and so has no list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<Rest>,
}

impl Items {
    /// Whether a further item is known to follow. `listed` is the length of its list.
    pub(super) fn has_next(&self, listed: usize) -> bool {
        self.started < listed as u64 || matches!(self.rest, Some(Rest::Next(_)))
    }

    /// Where its results are in [`Tables::results`].
    pub(super) fn result_keys(&self) -> Range<(u64, u64)> {
        (self.first, 0)..(self.first + 1, 0)
    }
}

/// One entry of the history while it can still change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Task {
    pub visit: ExactVisit,
    pub phase: Phase,
    /// Whether it is the compensation of the entry with its id.
    #[serde(rename = "undoes")]
    pub is_compensation: bool,
    /// The attempts that count against `retry`: those since it began or was last resumed.
    pub tries: u32,
    /// The fuel that those attempts burned.
    pub fuel: u64,
    /// When the first of those attempts started.
    #[serde(rename = "since")]
    pub first_try_at: Option<Timestamp>,
    #[serde(rename = "number")]
    pub total_attempts: u32,
    /// Whether its own attempts are over, and its fallback is being asked.
    pub falling_back: bool,
    /// Outside writes begun by any of its attempts.
    pub writes: Vec<Write>,
    /// How many outside writes the current attempt has begun.
    #[serde(rename = "writing")]
    pub writes_in_attempt: u32,
    /// It runs again even if the run is being stopped: a crash hid the outcome of its writes, or a person asked.
    #[serde(rename = "owed")]
    pub must_rerun: bool,
    /// A person has accepted its failure.
    pub dismissed: bool,
    /// Why it is unknown whether one of its outside writes took effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<String>,
    /// It has failed, and a person has said that its write happened all the same.
    #[serde(default, rename = "confirmed", skip_serializing_if = "is_default")]
    pub write_is_confirmed: bool,
    /// The signal that it waits for, if it is such a wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Option<String>,
    /// The memory that the large parts of its arguments take which were built for it alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub built: u64,
    /// Whether its step's `if` has held. That is asked once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub condition_held: bool,
    /// Where its rows are, if it is an item of a fan-out over a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Box<Batch>>,
    /// Whose plug-in it calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plugin_owner: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Write {
    pub what: Unsettled,
    pub times: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Phase {
    Ready,
    /// The attempt with this serial number is under way.
    Attempting(u64),
    /// Its child flow or its branches are running.
    Nested,
    /// Until `visit.next_attempt_at`, or a signal.
    Waiting,
    /// The host died after the attempt began an outside write.
    Interrupted,
    /// An attempt has ended, and the next walk decides what follows.
    #[serde(rename = "Answered")]
    Finished(Outcome),
    /// `visit.status` says how.
    Settled,
}

/// How an attempt ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub result: Result<Json, Failure>,
    #[serde(default)]
    pub met_conflict: bool,
    /// Taken by the walk that follows the attempt, so no commit ever sees it.
    #[serde(skip)]
    pub grown: Option<Arc<Flow>>,
}

impl Outcome {
    pub(super) fn of(result: Result<Json, Failure>) -> Self {
        Self { result, met_conflict: false, grown: None }
    }
}

impl Task {
    pub(super) fn new(id: String, visit: u32, item: Option<u64>) -> Box<Self> {
        let visit = ExactVisit {
            id,
            visit,
            item,
            digest: None,
            plugin: None,
            fallback_plugin: None,
            fallback_with: None,
            waiting_since: None,
            signal: None,
            prompt: None,
            answered_at: None,
            with: None,
            output: None,
            status: StepStatus::Running,
            attempts: Vec::new(),
            next_attempt_at: None,
            fallback: None,
            error: None,
            cached: false,
            compensation: None,
        };
        Box::new(Self {
            visit,
            phase: Phase::Ready,
            is_compensation: false,
            tries: 0,
            fuel: 0,
            first_try_at: None,
            total_attempts: 0,
            falling_back: false,
            writes: Vec::new(),
            writes_in_attempt: 0,
            must_rerun: false,
            dismissed: false,
            doubt: None,
            write_is_confirmed: false,
            awaits: None,
            built: 0,
            condition_held: false,
            batch: None,
            plugin_owner: None,
        })
    }

    /// Enters a finished attempt, or the fallback, in the history.
    pub(super) fn record_attempt(&mut self, mut attempt: Attempt, error: Option<&Failure>) {
        attempt.error = error.cloned();
        if self.falling_back {
            self.visit.fallback = Some(attempt);
            return;
        }
        self.tries += 1;
        self.total_attempts += 1;
        self.fuel = self.fuel.saturating_add(attempt.fuel);
        self.first_try_at.get_or_insert(attempt.started_at);
        if self.visit.attempts.len() >= MAX_LISTED_ATTEMPTS {
            self.visit.attempts.remove(MAX_LISTED_ATTEMPTS / 2);
        }
        self.visit.attempts.push(attempt);
    }

    /// Notes an outside write that the current attempt is about to begin.
    pub(super) fn begin_write(&mut self, effect: String, target: String, now: Timestamp) {
        self.writes_in_attempt += 1;
        if let Some(write) = self.find_write(&effect, &target) {
            write.times += 1;
        } else if self.writes.len() < MAX_LISTED_WRITES {
            let what = Unsettled {
                step: self.visit.id.clone(),
                effect,
                target,
                at: now,
                visit: None,
                item: None,
                compensation: false,
                in_doubt: false,
            };
            self.writes.push(Write { what, times: 1 });
        }
    }

    /// Takes back a write that never left the host.
    pub(super) fn withdraw_write(&mut self, effect: &str, target: &str) {
        self.writes_in_attempt = self.writes_in_attempt.saturating_sub(1);
        if let Some(write) = self.find_write(effect, target) {
            write.times -= 1;
        }
        self.writes.retain(|write| write.times > 0);
    }

    fn find_write(&mut self, effect: &str, target: &str) -> Option<&mut Write> {
        self.writes.iter_mut().find(|write| write.what.effect == effect && write.what.target == target)
    }

    pub(super) fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled)
    }

    /// Whether it has failed in doubt.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.visit.error.as_ref().is_some_and(|error| error.in_doubt)
    }

    pub(super) fn enter(&mut self, phase: Phase, status: StepStatus, until: Option<Timestamp>) {
        self.phase = phase;
        self.visit.status = status;
        self.visit.next_attempt_at = until;
    }
}

/// A registered compensation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Compensation {
    /// The frame that runs it if that unwinds. A child that completes hands its own to its parent.
    pub owner: u64,
    /// The frame, the flow and the step that registered it.
    pub frame: u64,
    pub path: Vec<String>,
    pub step: String,
    /// The entry that it undoes.
    pub task: u64,
    pub entry: VisitKey,
    pub args: Result<Json, Failure>,
    /// Whose plug-in it calls, if it calls one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin_owner: Option<Result<String, Failure>>,
}

/// What people know an entry of the history by. It is stored as a list of its three fields.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct VisitKey {
    pub label: String,
    pub visit: u32,
    pub item: Option<u64>,
}

impl Serialize for VisitKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.label, self.visit, self.item).serialize(serializer)
    }
}

/// The links of one signal, and its payloads that no step has taken yet.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mailbox {
    /// The number of its current link. That belongs to the oldest open wait, or else to the next one to open.
    pub generation: u32,
    /// The open wait that the current link belongs to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link_owner: Option<u64>,
    /// Those of its recent links whose waits ended without an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expired: Vec<u32>,
    pub queue: VecDeque<Json>,
}

/// Shows that an operation with an idempotency key has been carried out.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub key: String,
    /// A hash of the operation, which tells a repeat from another use of the key.
    pub fingerprint: String,
    /// The run that it started, if it was a rerun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<String>,
}

/// Steps that an attempt added to a frame's flow.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stage {
    pub frame: u64,
    pub path: Vec<String>,
    pub addition: Addition,
}

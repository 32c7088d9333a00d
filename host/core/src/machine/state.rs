//! What a run keeps. All of it is stored, so a change here is a change of the store's format.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::table::{Rows, Table};
use super::{MAX_LISTED_ATTEMPTS, Start};
use crate::failure::{Failure, FailureClass};
use crate::flow::{Addition, Flow, Target};
use crate::history::{Action, Attempt, RunStatus, StepStatus, Unsettled, Visit};
use crate::units::after;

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
    pub origin: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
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
    /// Whether the tables are stored row by row, and not beside the head.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spilled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Frame>,
}

impl Head {
    pub(super) fn new(flow: String, start: Start, root: Frame, now: Timestamp) -> Self {
        let Start { id, version, key, origin, seed, rehearse, trace, refusal: _ } = start;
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
            origin,
            trace,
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
            spilled: false,
            root: Some(root),
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident: $key:ty => $row:ty,)*) => {
        /// The parts that grow with the run. A commit writes only the rows that changed.
        #[derive(Debug, Clone, Default, Serialize, Deserialize)]
        pub(super) struct Tables {
            $($(#[$doc])* #[serde(default, skip_serializing_if = "Table::is_empty")] pub $name: Table<$key, $row>,)*
        }

        impl Tables {
            pub(super) fn each(&mut self) -> impl Iterator<Item = (&'static str, &mut dyn Rows)> {
                [$((stringify!($name), &mut self.$name as &mut dyn Rows)),*].into_iter()
            }
        }
    };
}

tables! {
    /// By frame.
    inputs: u64 => Arc<Value>,
    records: u64 => Arc<Value>,
    errors: u64 => Arc<Value>,
    /// By frame and step.
    outputs: (u64, String) => Arc<Value>,
    /// By a fan-out's first task.
    lists: u64 => Arc<Value>,
    /// By a fan-out's first task, and item.
    results: (u64, u64) => Arc<Value>,
    tasks: u64 => Box<Task>,
    /// How often each step has been visited.
    visits: String => u32,
    /// In the order of registration.
    undo: u64 => Arc<Undo>,
    /// By task.
    unsettled: u64 => Vec<Unsettled>,
    signals: String => Mailbox,
    stages: u64 => Stage,
    actions: u64 => Action,
}

impl Tables {
    pub(super) fn keep_only_shown(&mut self) {
        self.each().filter(|(name, _)| !super::SHOWN_TABLES.contains(name)).for_each(|(_, table)| table.clear());
        self.inputs.remove_range(1..);
        self.records.remove_range(1..);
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
    pub(super) fn open(id: u64, flow: &Flow, input: Arc<Value>, tables: &mut Tables, now: Timestamp) -> Self {
        tables.inputs.insert(id, input);
        tables.records.insert(id, Value::Object(Map::new()).into());
        let deadline = flow.deadline.map(|deadline| after(now, deadline));
        Self { id, main: Cursor::at(flow.first.clone()), deadline, expired: false, parked: false, closing: None }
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
    pub touched: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Ending {
    Completed,
    Failed(Failure),
    Cancelled,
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
}

/// A visit that is under way, or that has failed and may be resumed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Work {
    One { task: u64, child: Option<Box<Frame>> },
    Parallel { task: u64, branches: Vec<Cursor>, winner: Option<usize> },
    FanOut(Items),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Items {
    /// The task of the first item.
    pub first: u64,
    pub visit: u32,
    pub started: u64,
    pub active: Vec<u64>,
    /// The size of the results so far.
    pub bytes: u64,
}

/// One entry of the history while it can still change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Task {
    pub visit: Visit,
    pub phase: Phase,
    /// Whether it is the compensation of the entry with its id.
    pub undoes: bool,
    /// Attempts, their fuel and the first one's start, since it began or was resumed.
    pub tries: u32,
    pub fuel: u64,
    pub since: Option<Timestamp>,
    /// Attempts in all.
    pub number: u32,
    pub falling_back: bool,
    /// Outside writes begun by any of its attempts.
    pub writes: Vec<Write>,
    /// How many the current attempt has begun.
    pub writing: u32,
    /// A crash hid the outcome of its writes, so it runs again even if the run is being stopped.
    pub owed: bool,
    /// A person has accepted its failure.
    pub dismissed: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Write {
    pub what: Unsettled,
    pub times: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Phase {
    Ready,
    Attempting(u64),
    /// Its child flow or its branches are running.
    Nested,
    /// Until `visit.next_attempt_at`, or a signal.
    Waiting,
    /// The host died after the attempt began an outside write.
    Interrupted,
    Answered(Answer),
    /// `visit.status` says how.
    Settled,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Answer {
    pub result: Result<Arc<Value>, Failure>,
    pub cut_short: bool,
    /// Taken by the walk that follows the report, so no commit ever sees it.
    #[serde(skip)]
    pub grown: Option<Arc<Flow>>,
}

impl Task {
    pub(super) fn new(id: String, visit: u32, item: Option<u64>) -> Box<Self> {
        let visit = Visit {
            id,
            visit,
            item,
            digest: None,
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
            undoes: false,
            tries: 0,
            fuel: 0,
            since: None,
            number: 0,
            falling_back: false,
            writes: Vec::new(),
            writing: 0,
            owed: false,
            dismissed: false,
        })
    }

    /// Enters a finished attempt, or the fallback, in the history.
    pub(super) fn note(&mut self, mut attempt: Attempt, error: Option<&Failure>) {
        attempt.error = error.cloned();
        if self.falling_back {
            self.visit.fallback = Some(attempt);
            return;
        }
        self.tries += 1;
        self.number += 1;
        self.fuel = self.fuel.saturating_add(attempt.fuel);
        self.since.get_or_insert(attempt.started_at);
        if self.visit.attempts.len() >= MAX_LISTED_ATTEMPTS {
            self.visit.attempts.remove(MAX_LISTED_ATTEMPTS / 2);
        }
        self.visit.attempts.push(attempt);
    }

    pub(super) fn write(&mut self, effect: &str, target: &str) -> Option<&mut Write> {
        self.writes.iter_mut().find(|write| write.what.effect == effect && write.what.target == target)
    }

    pub(super) fn enter(&mut self, phase: Phase, status: StepStatus, until: Option<Timestamp>) {
        (self.phase, self.visit.status, self.visit.next_attempt_at) = (phase, status, until);
    }
}

/// A registered compensation.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Undo {
    /// The frame that runs it if that unwinds. A child that completes hands its own to its parent.
    pub owner: u64,
    /// The frame, the flow and the step that registered it.
    pub frame: u64,
    pub path: Vec<String>,
    pub step: String,
    /// The entry that it undoes, with its id, visit and item.
    pub task: u64,
    pub entry: (String, u32, Option<u64>),
    pub args: Result<Arc<Value>, Failure>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Mailbox {
    /// How many of its links have been used.
    pub generation: u32,
    pub queue: VecDeque<Arc<Value>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stage {
    pub frame: u64,
    pub path: Vec<String>,
    pub addition: Addition,
}

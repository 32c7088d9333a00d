//! What one walk over a run carries along, and how much it may begin.

use std::cell::Cell;
use std::sync::Arc;

use jiff::Timestamp;

use super::state::{ROOT_FRAME, Task};
use super::{Advance, Env, Machine, Storage};
use crate::coordination::AwaitedEvent;
use crate::failure::{Failure, FailureClass};
use crate::flow::expr::Spent;
use crate::flow::{Flow, Handling, Target};
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::types::Type;

/// How many visits one walk begins before it lets other runs have the thread.
const VISITS_PER_WALK: u32 = 256;
/// How many bytes of values one walk handles before it lets other runs have the thread.
const BYTES_PER_WALK: u64 = 1 << 20;
/// Likewise for the operations of expressions.
const OPERATIONS_PER_WALK: u64 = 16 << 10;
/// What a visit adds to the run, besides its values and attempts.
const VISIT_WEIGHT: u64 = 1 << 10;
/// If the host crashes this many times in a row while a run is executing, that run may be the cause.
pub(super) const MAX_CRASHES: u32 = 5;
/// Visits past the policy's limit that `finally` may make, so that a run at the limit can be cancelled.
const CLOSING_VISITS: u64 = 1000;

/// How far a piece of work has come.
#[derive(Debug, Clone)]
pub(super) enum Progress {
    Pending,
    Done(Success),
    Failed(StepFailure),
    /// It was told to stop, and has.
    Stopped,
}

impl Progress {
    /// A success that goes on to the step's own `next`.
    pub(super) fn done(output: Option<Json>) -> Self {
        Self::Done(Success { output, jump: None })
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Success {
    pub output: Option<Json>,
    /// Where to go in place of the step's `next`.
    pub jump: Option<Target>,
}

/// A failure on its way to whatever handles it.
#[derive(Debug, Clone)]
pub(super) struct StepFailure {
    pub failure: Failure,
    pub task: Option<u64>,
    /// Whether a person has accepted it.
    pub dismissed: bool,
}

impl StepFailure {
    /// Whether an outside write has an unknown outcome that no person has looked at.
    pub(super) fn in_doubt(&self) -> bool {
        self.failure.in_doubt && !self.dismissed
    }

    /// Of several failures at once, the one that most needs attention. Ties go to the first.
    pub(super) fn worst(failures: Vec<Self>) -> Option<Self> {
        let severity = |failed: &Self| (failed.in_doubt(), failed.failure.class == FailureClass::Defect);
        // Reversed, because `max_by_key` gives ties to the last.
        failures.into_iter().rev().max_by_key(severity)
    }
}

/// Something that waits for a person.
#[derive(Debug, Clone)]
pub(super) struct Parked {
    pub failure: Failure,
    pub task: Option<u64>,
    pub call: Option<ParkedCall>,
}

/// What a verdict needs to know of the call that a parked task makes.
#[derive(Debug, Clone)]
pub(super) struct ParkedCall {
    /// The type of the output that a person may supply.
    pub output: Type,
    pub is_idempotent: bool,
}

/// Where in the run the walk is, and what the frames and steps around it ask of the work there.
#[derive(Debug, Clone, Copy)]
pub(super) struct WalkContext<'a> {
    pub frame: u64,
    /// The frame's flow, without the steps that were added to it.
    pub flow: &'a Arc<Flow>,
    /// The child flows that lead here.
    pub path: &'a [String],
    /// What goes before a step's id in the history.
    pub prefix: &'a str,
    /// Begin nothing, and stop what can be stopped.
    pub stopping: bool,
    /// The failures from here that a `parallel` step around it, or a parent flow's step, deals with.
    pub handled: Handling,
    /// In `finally` or a compensation: how the frame ends.
    pub ending: Option<RunStatus>,
    /// Whether this frame or one around it is past its main steps.
    pub closing: bool,
    /// In a fan-out: the current item.
    pub item: Option<&'a Json>,
    /// In the child flow of a fan-out's item: which item that is.
    pub item_number: Option<u64>,
}

impl<'a> WalkContext<'a> {
    pub(super) fn root(flow: &'a Arc<Flow>, stopping: bool) -> Self {
        Self {
            frame: ROOT_FRAME,
            flow,
            path: &[],
            prefix: "",
            stopping,
            handled: Handling::default(),
            ending: None,
            closing: false,
            item: None,
            item_number: None,
        }
    }

    /// What the history calls a step of this frame.
    pub(super) fn label(&self, step: &str) -> String {
        format!("{}{step}", self.prefix)
    }

    /// The path of this frame's child flow `name`.
    pub(super) fn path_to(&self, name: &str) -> Vec<String> {
        let mut path = self.path.to_vec();
        path.push(name.to_owned());
        path
    }
}

/// One pass over the tree of work under way, which moves all that can move.
pub(super) struct Walk<'a> {
    pub machine: &'a mut Machine,
    pub env: &'a Env<'a>,
    pub advance: &'a mut Advance,
    /// Whether an attempt is under way.
    pub busy: bool,
    /// The signals that steps are waiting for.
    pub awaiting: Vec<String>,
    pub awaiting_events: Vec<AwaitedEvent>,
    visits_left: u32,
    /// What this walk has spent on values.
    pub spent: Spent,
    /// The memory that the values take which it has built.
    pub bytes_built: Cell<u64>,
}

/// How much a walk had found the run to be waiting for, at some point of it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Bookmark {
    parked: usize,
    awaiting: usize,
    awaiting_events: usize,
    questions: usize,
    busy: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(machine: &'a mut Machine, env: &'a Env<'a>, advance: &'a mut Advance) -> Self {
        machine.parked.clear();
        machine.wake = None;
        machine.truncate_questions(0);
        Self {
            machine,
            env,
            advance,
            busy: false,
            awaiting: Vec::new(),
            awaiting_events: Vec::new(),
            visits_left: VISITS_PER_WALK,
            spent: Spent::default(),
            bytes_built: Cell::new(0),
        }
    }

    pub(super) fn bookmark(&self) -> Bookmark {
        Bookmark {
            parked: self.machine.parked.len(),
            awaiting: self.awaiting.len(),
            awaiting_events: self.awaiting_events.len(),
            questions: self.machine.questions().len(),
            busy: self.busy,
        }
    }

    /// Forgets all that the run was found to be waiting for since `bookmark`.
    pub(super) fn rewind(&mut self, bookmark: Bookmark) {
        self.machine.parked.truncate(bookmark.parked);
        self.awaiting.truncate(bookmark.awaiting);
        self.awaiting_events.truncate(bookmark.awaiting_events);
        self.machine.truncate_questions(bookmark.questions);
        self.busy = bookmark.busy;
    }

    /// The frame's flow, with the steps that were added to it.
    pub(super) fn flow(&self, context: &WalkContext<'_>) -> Arc<Flow> {
        self.machine.grown.get(&context.frame).unwrap_or(context.flow).clone()
    }

    pub(super) fn task(&self, id: u64) -> &Task {
        self.machine.tables.tasks.get(&id).expect("work refers only to tasks that are in the table")
    }

    pub(super) fn task_mut(&mut self, id: u64) -> &mut Task {
        self.machine.tables.tasks.get_mut(&id).expect("work refers only to tasks that are in the table")
    }

    /// Whether `time` has come. If not, the run wakes then.
    pub(super) fn is_due(&mut self, time: Timestamp) -> bool {
        if time <= self.env.now {
            return true;
        }
        self.machine.wake = Some(self.machine.wake.map_or(time, |wake| wake.min(time)));
        false
    }

    /// Whether the run is suspected of crashing the host, and so must do no more work.
    pub(super) fn is_in_crash_loop(&self) -> bool {
        self.machine.head.crashes >= MAX_CRASHES
    }

    pub(super) fn park_for_crash_loop(&mut self, label: String) {
        let message = format!("the host went down {MAX_CRASHES} times running while this run was under way");
        self.park_run(Failure::defect("crash-loop", message), label);
    }

    /// Takes one visit from the run's and the walk's allowance, or else says that none may begin now.
    pub(super) fn admit_visit(&mut self, step: &str, context: &WalkContext<'_>) -> bool {
        let limit = self.env.policy.limits.visits;
        let extra = if context.closing { CLOSING_VISITS } else { 0 };
        if self.machine.head.entries >= limit + extra {
            // No `onError` is asked, since a route is itself a visit.
            let message = format!("the run has made the {limit} visits that `limits.visits` allows");
            self.park_run(Failure::defect("visits", message), context.label(step));
            return false;
        }
        if self.env.storage == Storage::Exhausted && !context.closing {
            self.park_run(Storage::failure(), context.label(step));
            return false;
        }
        // The first visit is always made, so that every walk gets somewhere.
        let is_first = self.visits_left == VISITS_PER_WALK;
        let has_spent_its_share =
            self.spent.bytes.get() > BYTES_PER_WALK || self.spent.operations.get() > OPERATIONS_PER_WALK;
        if self.visits_left == 0 || (!is_first && has_spent_its_share) {
            self.advance.again = true;
        }
        self.visits_left = self.visits_left.saturating_sub(1);
        if self.advance.again {
            return false;
        }
        if self.is_in_crash_loop() {
            self.park_for_crash_loop(context.label(step));
            return false;
        }
        true
    }

    /// Parks the run at the step `label`, for a reason that is no failure of any task.
    pub(super) fn park_run(&mut self, mut failure: Failure, label: String) {
        failure.step = Some(label);
        self.machine.parked.push(Parked { failure, task: None, call: None });
    }

    pub(super) fn park_step(&mut self, failed: StepFailure, call: Option<ParkedCall>) {
        self.set_status(&failed, StepStatus::Parked);
        self.machine.parked.push(Parked { failure: failed.failure, task: failed.task, call });
    }

    pub(super) fn set_status(&mut self, failed: &StepFailure, status: StepStatus) {
        // Asking for a task to change puts it in the next commit, so look first.
        if let Some(id) = failed.task
            && self.task(id).visit.status != status
        {
            self.task_mut(id).visit.status = status;
        }
    }

    /// Adds an entry to the history.
    pub(super) fn add_task(&mut self, task: Box<Task>) -> u64 {
        let id = self.machine.head.entries;
        self.machine.head.entries += 1;
        self.machine.outbox.grow(VISIT_WEIGHT);
        self.machine.tables.tasks.insert(id, task);
        id
    }
}

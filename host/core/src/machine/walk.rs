//! What one walk over a run carries along, and the moves that every kind of work shares.

use std::cell::Cell;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::state::{Frame, Phase, Task, Work};
use super::{Advance, Env, Machine};
use crate::failure::{Failure, FailureClass};
use crate::flow::{Flow, Target};
use crate::history::{RunStatus, StepStatus};
use crate::types::Type;

/// How many visits one walk begins before it lets other runs have the thread.
const VISITS_PER_WALK: u32 = 256;
const BYTES_PER_WALK: u64 = 1 << 20;
/// A run that was under way in this many crashes running may be their cause.
const MAX_CRASHES: u32 = 5;
/// Visits past the policy's limit that `finally` may make, so that a run at the limit can be cancelled.
const CLOSING_VISITS: u64 = 1000;

#[derive(Debug, Clone)]
pub(super) enum Progress {
    Pending,
    Done(Success),
    Failed(Fault),
    /// It was told to stop, and has.
    Stopped,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Success {
    pub output: Option<Arc<Value>>,
    /// Where to go in place of the step's `next`.
    pub jump: Option<Target>,
}

#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub failure: Failure,
    pub task: Option<u64>,
    pub dismissed: bool,
}

impl Fault {
    /// Whether an outside write has an unknown outcome that no person has looked at.
    pub(super) fn in_doubt(&self) -> bool {
        self.failure.in_doubt && !self.dismissed
    }

    /// Of several failures at once, the one that most needs attention goes on. Ties go to the first.
    pub(super) fn worst(faults: Vec<Self>) -> Option<Self> {
        faults.into_iter().rev().max_by_key(|fault| (fault.in_doubt(), fault.failure.class == FailureClass::Defect))
    }
}

/// Something that waits for a person.
#[derive(Debug, Clone)]
pub(super) struct Parked {
    pub failure: Failure,
    pub task: Option<u64>,
    /// The type of the output that a person may supply, if the step calls something.
    pub output: Option<Type>,
}

/// Where in the run the walk is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place<'a> {
    pub frame: u64,
    /// Without the steps that were added to it.
    pub flow: &'a Arc<Flow>,
    /// The child flows that lead here.
    pub path: &'a [String],
    /// What goes before a step's id in the history.
    pub prefix: &'a str,
    /// Begin nothing, and stop what can be stopped.
    pub stop: bool,
    /// Whether a parent flow's step handles a defect from here.
    pub caught: bool,
    /// In `finally` or a compensation: how the frame ends.
    pub ending: Option<RunStatus>,
    /// Whether this frame or one around it is past its main steps.
    pub closing: bool,
    pub item: Option<&'a Value>,
}

impl<'a> Place<'a> {
    pub(super) fn root(flow: &'a Arc<Flow>, stop: bool) -> Self {
        Self { frame: 0, flow, path: &[], prefix: "", stop, caught: false, ending: None, closing: false, item: None }
    }
}

pub(super) struct Walk<'a> {
    pub run: &'a mut Machine,
    pub env: &'a Env<'a>,
    pub out: &'a mut Advance,
    /// Whether an attempt is under way.
    pub busy: bool,
    pub awaiting: Vec<String>,
    visits_left: u32,
    /// The bytes of values that this walk has copied.
    pub copied: Cell<u64>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(run: &'a mut Machine, env: &'a Env<'a>, out: &'a mut Advance) -> Self {
        run.parked.clear();
        run.wake = None;
        run.guesses.iter_mut().for_each(|guesses| guesses.asked.clear());
        Self { run, env, out, busy: false, awaiting: Vec::new(), visits_left: VISITS_PER_WALK, copied: Cell::new(0) }
    }

    pub(super) fn flow(&self, place: &Place<'_>) -> Arc<Flow> {
        self.run.grown.get(&place.frame).unwrap_or(place.flow).clone()
    }

    pub(super) fn task(&self, id: u64) -> &Task {
        self.run.tables.tasks.get(&id).expect("work refers only to tasks that are in the table")
    }

    pub(super) fn task_mut(&mut self, id: u64) -> &mut Task {
        self.run.tables.tasks.get_mut(&id).expect("work refers only to tasks that are in the table")
    }

    /// Whether `time` has come. If not, the run wakes then.
    pub(super) fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.env.now {
            self.run.wake = Some(self.run.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.env.now
    }

    /// Parks the run if it keeps being caught in crashes.
    pub(super) fn may_work(&mut self, step: impl FnOnce() -> String) -> bool {
        if self.run.head.crashes >= MAX_CRASHES {
            let message = format!("the host went down {MAX_CRASHES} times running while this run was under way");
            self.halt(Failure::defect("crash-loop", message), step());
        }
        self.run.head.crashes < MAX_CRASHES
    }

    /// Whether another visit may begin now.
    pub(super) fn may_visit(&mut self, step: &str, place: &Place<'_>) -> bool {
        let (label, limit) = (|| format!("{}{step}", place.prefix), self.env.policy.limits.visits);
        if self.run.head.entries >= limit + if place.closing { CLOSING_VISITS } else { 0 } {
            // No `onError` is asked, since a route is itself a visit.
            self.halt(
                Failure::defect("visits", format!("the run has made the {limit} visits that `limits.visits` allows")),
                label(),
            );
            return false;
        }
        // The first visit is always made, so that every walk gets somewhere.
        self.out.again |=
            self.visits_left == 0 || (self.visits_left < VISITS_PER_WALK && self.copied.get() > BYTES_PER_WALK);
        self.visits_left = self.visits_left.saturating_sub(1);
        !self.out.again && self.may_work(label)
    }

    pub(super) fn halt(&mut self, failure: Failure, step: String) {
        self.run.parked.push(Parked { failure: Failure { step: Some(step), ..failure }, task: None, output: None });
    }

    /// Adds an entry to the history.
    pub(super) fn add_task(&mut self, task: Box<Task>) -> u64 {
        let id = self.run.head.entries;
        self.run.head.entries += 1;
        self.run.tables.tasks.insert(id, task);
        id
    }

    pub(super) fn succeed(&mut self, id: u64, output: Arc<Value>, status: StepStatus) -> Progress {
        let task = self.task_mut(id);
        task.enter(Phase::Settled, status, None);
        task.visit.output = Some(output.clone());
        self.run.tables.unsettled.remove(&id);
        Progress::Done(Success { output: Some(output), jump: None })
    }

    pub(super) fn fail(&mut self, id: u64, mut failure: Failure) -> Progress {
        let task = self.task_mut(id);
        failure.step.get_or_insert_with(|| task.visit.id.clone());
        task.visit.error = Some(failure);
        self.give_up(id, StepStatus::Failed)
    }

    pub(super) fn give_up(&mut self, id: u64, status: StepStatus) -> Progress {
        let task = self.task_mut(id);
        task.enter(Phase::Settled, status, None);
        let begun: Vec<_> = task.writes.iter().map(|write| write.what.clone()).collect();
        if !begun.is_empty() {
            self.run.tables.unsettled.insert(id, begun);
        }
        self.settled(id)
    }

    /// What a task in [`Phase::Settled`] came to.
    pub(super) fn settled(&self, id: u64) -> Progress {
        let task = self.task(id);
        match (task.visit.status, &task.visit.error) {
            (StepStatus::Failed | StepStatus::Parked, Some(failure)) => {
                Progress::Failed(Fault { failure: failure.clone(), task: Some(id), dismissed: task.dismissed })
            }
            (StepStatus::Cancelled, _) => Progress::Stopped,
            _ => Progress::Done(Success { output: task.visit.output.clone(), jump: None }),
        }
    }

    pub(super) fn park(&mut self, fault: Fault, output: Option<Type>) -> Progress {
        self.mark(&fault, StepStatus::Parked);
        self.run.parked.push(Parked { failure: fault.failure, task: fault.task, output });
        Progress::Pending
    }

    pub(super) fn mark(&mut self, fault: &Fault, status: StepStatus) {
        if let Some(id) = fault.task.filter(|id| self.task(*id).visit.status != status) {
            self.task_mut(id).visit.status = status;
        }
    }

    /// Moves a task that can no longer change out of the state.
    pub(super) fn retire(&mut self, id: u64) {
        let task = self.run.tables.tasks.remove(&id).map(|mut task| {
            if task.visit.status == StepStatus::Parked {
                task.visit.status = StepStatus::Failed;
            }
            (id, task)
        });
        self.run.outbox.retired.extend(task);
    }

    pub(super) fn discard(&mut self, work: Option<Work>) {
        match work {
            None => {}
            Some(Work::One { task, child }) => {
                self.retire(task);
                self.discard_frame(child);
            }
            Some(Work::Parallel { task, branches, .. }) => {
                self.retire(task);
                branches.into_iter().for_each(|branch| self.discard(branch.work));
            }
            Some(Work::FanOut(items)) => {
                items.active.iter().for_each(|task| self.retire(*task));
                self.run.tables.lists.remove(&items.first);
                self.run.tables.results.remove_range((items.first, 0)..(items.first + 1, 0));
            }
        }
    }

    pub(super) fn discard_frame(&mut self, frame: Option<Box<Frame>>) {
        let Some(Frame { id, main, closing, .. }) = frame.map(|frame| *frame) else { return };
        self.discard(main.work);
        self.discard(closing.and_then(|closing| closing.finally.work));
        let tables = &mut self.run.tables;
        // Steps that it added matter from here on only to their compensations.
        if self.run.grown.contains_key(&id) && !tables.undo.range(id..).any(|(_, undo)| undo.frame == id) {
            self.run.grown.remove(&id);
            tables
                .stages
                .keys_where(|stage| stage.frame == id)
                .iter()
                .for_each(|stage| _ = tables.stages.remove(stage));
        }
        for table in [&mut tables.inputs, &mut tables.records, &mut tables.errors] {
            table.remove(&id);
        }
        tables.outputs.remove_range((id, String::new())..(id + 1, String::new()));
    }
}

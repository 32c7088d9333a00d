//! How a task ends, and how it then leaves the state for the history.

use super::Machine;
use super::state::{Frame, Phase, Work};
use super::walk::{Progress, StepFailure, Walk};
use crate::failure::Failure;
use crate::history::StepStatus;
use crate::json::Json;

impl Walk<'_> {
    pub(super) fn succeed(&mut self, id: u64, output: Json) -> Progress {
        self.settle_with_output(id, output, StepStatus::Succeeded)
    }

    pub(super) fn settle_with_output(&mut self, id: u64, output: Json, status: StepStatus) -> Progress {
        let task = self.task_mut(id);
        task.enter(Phase::Settled, status, None);
        task.visit.output = Some(output.clone());
        self.machine.tables.unsettled.remove(&id);
        Progress::done(Some(output))
    }

    pub(super) fn fail(&mut self, id: u64, mut failure: Failure) -> Progress {
        let task = self.task_mut(id);
        failure.step.get_or_insert_with(|| task.visit.id.clone());
        task.visit.error = Some(failure);
        self.settle_without_output(id, StepStatus::Failed)
    }

    /// Stops a task. One that is in doubt fails instead, since what to undo depends on whether its write happened.
    pub(super) fn cancel(&mut self, id: u64) -> Progress {
        match self.task(id).doubt_failure(None) {
            Some(in_doubt) => self.fail(id, in_doubt),
            None => self.settle_without_output(id, StepStatus::Cancelled),
        }
    }

    /// The outside writes that the task began are listed as unsettled.
    fn settle_without_output(&mut self, id: u64, status: StepStatus) -> Progress {
        self.task_mut(id).enter(Phase::Settled, status, None);
        self.machine.reads.remove(&id);
        self.machine.list_unsettled_writes(id);
        self.settled_progress(id)
    }

    /// What a task in [`Phase::Settled`] came to.
    pub(super) fn settled_progress(&self, id: u64) -> Progress {
        let task = self.task(id);
        match (task.visit.status, &task.visit.error) {
            (StepStatus::Failed | StepStatus::Parked, Some(failure)) => {
                let failure = Failure { compensation: task.is_compensation, ..failure.clone() };
                Progress::Failed(StepFailure { failure, task: Some(id), dismissed: task.dismissed })
            }
            (StepStatus::Cancelled, _) => Progress::Stopped,
            _ => Progress::done(task.visit.output.clone()),
        }
    }

    /// Moves a task that can no longer change out of the state.
    pub(super) fn retire(&mut self, id: u64) {
        let Some(mut task) = self.machine.tables.tasks.remove(&id) else { return };
        self.machine.reads.remove(&id);
        if task.visit.status == StepStatus::Parked {
            task.visit.status = StepStatus::Failed;
        }
        self.machine.outbox.retired.push((id, task));
    }

    /// Retires the tasks of `work`, and drops the values that only it could read.
    pub(super) fn discard(&mut self, work: Option<Work>) {
        match work {
            None => {}
            Some(Work::One { task, child }) => {
                self.retire(task);
                self.discard_frame(child);
            }
            Some(Work::Parallel { task, branches, .. }) => {
                self.retire(task);
                for branch in branches {
                    self.discard(branch.work);
                }
            }
            Some(Work::FanOut(items)) => {
                for task in &items.active {
                    self.retire(*task);
                }
                self.machine.tables.lists.remove(&items.first);
                self.machine.tables.results.remove_range(items.result_keys());
                for child in items.children.into_values() {
                    self.discard_frame(Some(child));
                }
            }
        }
    }

    pub(super) fn discard_frame(&mut self, frame: Option<Box<Frame>>) {
        let Some(frame) = frame else { return };
        let Frame { id, main, closing, .. } = *frame;
        self.discard(main.work);
        self.discard(closing.and_then(|closing| closing.finally.work));

        let Machine { tables, grown, .. } = &mut *self.machine;
        // Steps that it added matter from here on only to their compensations.
        if grown.contains_key(&id) && !tables.undo.range(id..).any(|(_, compensation)| compensation.frame == id) {
            grown.remove(&id);
            for stage in tables.stages.keys_where(|stage| stage.frame == id) {
                tables.stages.remove(&stage);
            }
        }
        tables.inputs.remove(&id);
        tables.records.remove(&id);
        tables.errors.remove(&id);
        tables.flow_outputs.remove(&id);
        tables.outputs.remove_range((id, String::new())..(id + 1, String::new()));
    }
}

//! `if`: asked once for each visit, before the step does anything.

use std::ops::ControlFlow::{self, Break, Continue};

use super::state::{Phase, Work};
use super::walk::{Progress, Walk, WalkContext};
use crate::flow::Condition;
use crate::history::StepStatus;

impl Walk<'_> {
    /// Continues if the step is to run.
    pub(super) fn pass_condition(
        &mut self,
        work: &Work,
        condition: &Condition,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress> {
        // A fan-out has items only once its condition has held.
        let (Work::One { task: id, .. } | Work::Parallel { task: id, .. }) = *work else { return Continue(()) };
        let task = self.task(id);
        if task.condition_held {
            return Continue(());
        }
        if task.is_settled() {
            return Break(self.settled_progress(id));
        }
        if context.stopping {
            return Break(self.cancel(id));
        }
        if self.holds(id, &condition.test, context)? {
            self.task_mut(id).condition_held = true;
            return Continue(());
        }
        self.task_mut(id).enter(Phase::Settled, StepStatus::Skipped, None);
        // In a loop, what an earlier visit gave must not pass for this one's.
        for step in &condition.skips {
            self.machine.tables.outputs.remove(&(context.frame, step.clone()));
        }
        Break(Progress::done(None))
    }
}

//! Makes settled tasks ready to be tried again, for `resume` and `resolve`.

use std::sync::Arc;

use super::state::{Cursor, Frame, Items, Phase, Task, Work};
use super::walk::Walk;
use super::{Advance, Env, Machine};
use crate::flow::{Callee, Flow, Kind, Step};
use crate::history::StepStatus;
use crate::units::after;

/// Which settled tasks are to be tried again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reopen {
    /// None of them. Deadlines that passed in the meantime are still renewed.
    Nothing,
    Task(u64),
    /// Those that are parked, unless they are in doubt.
    Parked,
    /// Also those that failed or were stopped, in a frame that then goes on from its main steps.
    All,
}

impl Reopen {
    fn includes(self, id: u64, task: &Task) -> bool {
        match (self, task.visit.status) {
            (Self::Task(only), _) => only == id,
            (Self::Parked, StepStatus::Parked)
            | (Self::All, StepStatus::Parked | StepStatus::Failed | StepStatus::Cancelled) => !task.is_in_doubt(),
            _ => false,
        }
    }
}

impl Machine {
    pub(super) fn reopen(&mut self, flow: &Arc<Flow>, which: Reopen, env: &Env<'_>) {
        let Some(mut root) = self.head.root.take() else { return };
        let mut unused = Advance { commands: Vec::new(), again: false };
        Walk::new(self, env, &mut unused).reopen_frame(&mut root, flow, which);
        self.head.root = Some(root);
    }
}

impl Walk<'_> {
    fn reopen_frame(&mut self, frame: &mut Frame, flow: &Arc<Flow>, which: Reopen) {
        if which == Reopen::All {
            frame.closing = None;
            frame.expired = false;
        }
        // A deadline that passed while the run waited for a person would only end it at once.
        let waited_for_a_person = frame.parked || which == Reopen::All;
        if waited_for_a_person && !frame.expired && frame.deadline.is_some_and(|deadline| deadline <= self.env.now) {
            frame.deadline = flow.deadline.map(|deadline| after(self.env.now, deadline));
        }
        let flow = self.machine.grown.get(&frame.id).unwrap_or(flow).clone();
        match &mut frame.closing {
            None => self.reopen_cursor(&mut frame.main, &flow, which),
            Some(closing) => {
                if let Some(compensation) = closing.undoing {
                    self.reopen_task(compensation, which);
                }
                self.reopen_cursor(&mut closing.finally, &flow, which);
            }
        }
    }

    fn reopen_cursor(&mut self, cursor: &mut Cursor, flow: &Flow, which: Reopen) {
        let step = cursor.at.as_ref().and_then(|id| flow.step(id));
        match &mut cursor.work {
            None => {}
            Some(Work::FanOut(items)) => self.reopen_items(items, step, which),
            Some(Work::Parallel { task, branches, winner }) => {
                let reopened = self.reopen_task(*task, which);
                if reopened && step.is_some_and(|step| matches!(step.kind, Kind::Parallel { fails_fast: true, .. })) {
                    *winner = None;
                }
                for branch in branches {
                    self.reopen_cursor(branch, flow, if reopened { Reopen::All } else { which });
                }
            }
            Some(Work::One { task, child }) => self.reopen_call(*task, child, step, which),
        }
    }

    /// `child` is the frame of the flow that `step` calls, if it has one.
    fn reopen_call(&mut self, task: u64, child: &mut Option<Box<Frame>>, step: Option<&Step>, which: Reopen) {
        let reopened = self.reopen_task(task, which);
        if reopened && child.as_deref().is_some_and(Frame::is_irreversible) {
            self.discard_frame(child.take());
        }
        if let Some(frame) = child
            && let Some(call) = step.and_then(Step::call)
            && let Callee::Flow { flow, .. } = &call.callee
        {
            self.reopen_frame(frame, flow, if reopened { Reopen::All } else { which });
        }
    }

    fn reopen_items(&mut self, items: &mut Items, step: Option<&Step>, which: Reopen) {
        // Only the worst of the failed items is marked as parked, but all of them wait.
        let resumes_fan_out =
            which == Reopen::Parked && items.active.iter().any(|id| self.task(*id).visit.status == StepStatus::Parked);
        for &id in &items.active {
            let task = self.task(id);
            let for_item = if resumes_fan_out && task.is_settled() && !task.dismissed { Reopen::All } else { which };
            let mut child = items.children.remove(&id);
            self.reopen_call(id, &mut child, step, for_item);
            items.children.extend(child.map(|frame| (id, frame)));
        }
    }

    /// If `which` includes the task, makes it ready again with a full count of retries. Says whether it did.
    fn reopen_task(&mut self, id: u64, which: Reopen) -> bool {
        if !which.includes(id, self.task(id)) {
            return false;
        }
        let task = self.task_mut(id);
        task.enter(Phase::Ready, StepStatus::Running, None);
        task.tries = 0;
        task.fuel = 0;
        task.first_try_at = None;
        task.falling_back = false;
        task.dismissed = false;
        // A person who asks for it gets the attempt, even in a run that is being stopped.
        task.must_rerun = which == Reopen::Task(id);
        task.visit.error = None;
        // The arguments are made again, since an upgrade may have changed their types.
        task.visit.with = None;
        true
    }
}

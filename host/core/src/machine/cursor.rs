//! Moves through a list of steps, and decides where each failure goes.

use std::ops::ControlFlow::{self, Break, Continue};

use super::call::CallSite;
use super::state::{Cursor, ROOT_FRAME, Task, Work};
use super::walk::{ParkedCall, Progress, StepFailure, Success, Walk, WalkContext};
use crate::failure::{Failure, FailureClass};
use crate::flow::{Kind, Step, Target};
use crate::history::StepStatus;
use crate::json::Json;

impl Walk<'_> {
    pub(super) fn advance_cursor(&mut self, cursor: &mut Cursor, context: &WalkContext<'_>) -> Progress {
        while let Some(id) = &cursor.at {
            let flow = self.flow(context);
            let Some(step) = flow.step(id) else {
                let failure = Failure::defect("flow-unavailable", "the flow no longer has this step");
                self.park_run(failure, context.label(id));
                return Progress::Pending;
            };
            let work = match &mut cursor.work {
                Some(work) => work,
                None if context.stopping => return Progress::Stopped,
                None if !self.admit_visit(id, context) => return Progress::Pending,
                None => cursor.work.insert(self.begin_visit(step, context)),
            };
            match self.advance_work(work, step, context) {
                Progress::Done(Success { output, jump }) => {
                    cursor.last = output.is_some().then(|| step.id.clone());
                    if let Some(output) = output {
                        self.machine.tables.outputs.insert((context.frame, step.id.clone()), output);
                    }
                    cursor.at = jump.unwrap_or_else(|| step.next.clone());
                }
                Progress::Failed(failed) => match self.route_failure(failed, step, context) {
                    Continue(next) => {
                        cursor.last = None;
                        cursor.at = next;
                    }
                    Break(progress) => return progress,
                },
                progress => return progress,
            }
            self.discard(cursor.work.take());
        }
        let outputs = &self.machine.tables.outputs;
        Progress::done(cursor.last.clone().and_then(|last| outputs.get(&(context.frame, last)).cloned()))
    }

    fn begin_visit(&mut self, step: &Step, context: &WalkContext<'_>) -> Work {
        let label = context.label(&step.id);
        let visits = self.machine.tables.visits.or_default(label.clone());
        *visits += 1;
        let task = Task::new(label, *visits, context.item_number);
        let task = self.add_task(task);
        match &step.kind {
            Kind::Parallel { branches, .. } => Work::Parallel {
                task,
                branches: branches.iter().map(|(_, first)| Cursor::at(first.clone())).collect(),
                winner: None,
            },
            _ => Work::One { task, child: None },
        }
    }

    fn advance_work(&mut self, work: &mut Work, step: &Step, context: &WalkContext<'_>) -> Progress {
        if let Some(condition) = &step.condition
            && let Break(progress) = self.pass_condition(work, condition, context)
        {
            return progress;
        }
        match (work, &step.kind) {
            (work, Kind::FanOut(call, fan_out)) => self.advance_fan_out(work, step, call, fan_out, context),
            (Work::One { task, child }, Kind::Call(call)) => {
                self.advance_call(CallSite::of_step(*task, step, call, context), child)
            }
            (Work::Parallel { task, branches, winner }, Kind::Parallel { .. }) => {
                self.advance_parallel(*task, step, branches, winner, context)
            }
            (Work::One { task, .. } | Work::Parallel { task, .. }, kind) => self.advance_plain(*task, kind, context),
            (Work::FanOut(_), _) => unreachable!("a run keeps the text of its flow"),
        }
    }

    /// The step that `onError` leads to, or else what the whole list of steps comes to.
    fn route_failure(
        &mut self,
        failed: StepFailure,
        step: &Step,
        context: &WalkContext<'_>,
    ) -> ControlFlow<Progress, Target> {
        let failure = &failed.failure;
        if let Some(route) = &step.on_error
            && route.handling().takes(failure)
            && !context.stopping
        {
            self.machine.tables.errors.insert(context.frame, error_value(failure));
            if context.frame == ROOT_FRAME {
                self.machine.head.routed = Some(failed.failure);
            }
            return Continue(route.next.clone());
        }
        if needs_a_person(&failed, context) {
            let call = step
                .call()
                .map(|call| ParkedCall { output: call.callee.output().clone(), is_idempotent: call.idempotent });
            self.park_step(failed, call);
            return Break(Progress::Pending);
        }
        self.set_status(&failed, StepStatus::Failed);
        Break(if context.stopping { Progress::Stopped } else { Progress::Failed(failed) })
    }
}

/// What `{error}` gives, and what a tolerated item has under `err`.
pub(super) fn error_value(failure: &Failure) -> Json {
    Json::from_iter([
        ("message", failure.message.as_str().into()),
        ("code", failure.code.as_str().into()),
        ("class", failure.class.as_str().into()),
        ("step", failure.step.as_deref().map_or(Json::Null, Json::from)),
        ("inDoubt", failure.in_doubt.into()),
    ])
}

/// Whether a failure that no `onError` took parks its step.
fn needs_a_person(failed: &StepFailure, context: &WalkContext<'_>) -> bool {
    if context.stopping {
        // What to undo depends on whether the write happened, and only a person can say.
        return failed.in_doubt();
    }
    let is_in_finally = context.ending.is_some();
    let must_be_handled = failed.failure.class == FailureClass::Defect || is_in_finally;
    must_be_handled && !failed.dismissed && !context.handled.takes(&failed.failure)
}

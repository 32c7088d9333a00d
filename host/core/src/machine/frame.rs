//! One run of a flow: its main steps under their deadline, then compensation, then `finally`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use jiff::Timestamp;

use super::call::{CallSite, Purpose};
use super::plugins::owner_from;
use super::state::{Closing, Compensation, Cursor, Ending, Frame, Task, VisitKey};
use super::walk::{ParkedCall, Progress, StepFailure, Walk, WalkContext};
use crate::failure::{Failure, FailureClass};
use crate::flow::{Flow, Handling, Step};
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::types::Type;
use crate::units::show_duration;

impl Walk<'_> {
    pub(super) fn advance_frame(&mut self, frame: &mut Frame, context: &WalkContext<'_>) -> Progress {
        let closing = match &mut frame.closing {
            Some(closing) => closing,
            None => {
                let Some(ending) = self.advance_main_steps(frame, context) else { return Progress::Pending };
                let finally = Cursor::at(context.flow.finally.clone());
                frame.closing.insert(Box::new(Closing { ending, undoing: None, finally, irreversible: false }))
            }
        };
        let status = closing.ending.status();
        // Neither a cancel nor a deadline stops what comes from here on.
        let context = WalkContext {
            stopping: false,
            handled: Handling::default(),
            ending: Some(status),
            closing: true,
            ..*context
        };
        if status != RunStatus::Completed
            && let Break(progress) = self.compensate(closing, &context)
        {
            return progress;
        }
        if closing.finally.at.is_some() {
            closing.irreversible = true;
        }
        if let Progress::Pending = self.advance_cursor(&mut closing.finally, &context) {
            return Progress::Pending;
        }
        match &closing.ending {
            Ending::Completed => {
                let tables = &self.machine.tables;
                Progress::done(tables.flow_outputs.get(&frame.id).or(tables.records.get(&frame.id)).cloned())
            }
            Ending::Failed(failure) => {
                Progress::Failed(StepFailure { failure: failure.clone(), task: None, dismissed: false })
            }
            Ending::Cancelled => Progress::Stopped,
        }
    }

    /// How the main steps ended, once they have.
    fn advance_main_steps(&mut self, frame: &mut Frame, context: &WalkContext<'_>) -> Option<Ending> {
        if active_deadline(frame, context).is_some_and(|deadline| deadline <= self.env.now) {
            frame.expired = true;
        }
        let stopping = context.stopping || frame.expired;
        let handled = if stopping { Handling::default() } else { context.handled };
        let main_context = WalkContext { stopping, handled, ending: None, ..*context };
        let parked_before = self.machine.parked.len();
        let progress = match self.advance_cursor(&mut frame.main, &main_context) {
            Progress::Done(_) if !stopping => self.make_output(&main_context),
            progress => progress,
        };
        frame.parked = self.machine.parked.len() > parked_before;
        match progress {
            Progress::Pending => {
                // The deadline may have passed while something was parked.
                if active_deadline(frame, context).is_some_and(|deadline| self.is_due(deadline)) {
                    self.advance.again = true;
                }
                None
            }
            Progress::Done(_) if !stopping => Some(Ending::Completed),
            Progress::Failed(failed) => Some(Ending::Failed(failed.failure)),
            _ if frame.expired && !context.stopping => Some(Ending::Failed(missed_deadline(frame, context))),
            _ => Some(Ending::Cancelled),
        }
    }

    /// Fills in the flow's `output`. That is the last of the main steps' work, so a failure of it unwinds them.
    fn make_output(&mut self, context: &WalkContext<'_>) -> Progress {
        let Some(output) = &context.flow.output else { return Progress::done(None) };
        match self.output_of_flow(output, context) {
            None => Progress::Pending,
            Some(Ok(output)) => {
                self.machine.tables.flow_outputs.insert(context.frame, output);
                Progress::done(None)
            }
            Some(Err(failure)) if failure.class == FailureClass::Defect && !context.handled.takes(&failure) => {
                self.park_run(failure, context.label("output"));
                Progress::Pending
            }
            Some(Err(failure)) => {
                let failure = Failure { step: Some(context.label("output")), ..failure };
                Progress::Failed(StepFailure { failure, task: None, dismissed: false })
            }
        }
    }

    /// Registers the compensation of a step whose task `id` has just succeeded.
    pub(super) fn register_compensation(&mut self, id: u64, step: &Step, output: &Json, context: &WalkContext<'_>) {
        let Some(call) = &step.compensate else { return };
        // The write has happened, so arguments that cannot be made fail the compensation and not the step.
        let args = self.render_after(&step.id, output, &call.with, context);
        let args = args.and_then(|args| self.conform(&args, call.callee.input()));
        let owner = call.owner.as_ref().filter(|_| !self.is_exploring());
        let plugin_owner = owner.map(|owner| owner_from(self.render_after(&step.id, output, owner, context)));
        self.machine.head.undo_bytes += args.as_ref().map_or(0, Json::size);
        let visit = &self.task(id).visit;
        let compensation = Compensation {
            owner: context.frame,
            frame: context.frame,
            path: context.path.into(),
            step: step.id.clone(),
            task: id,
            entry: VisitKey { label: visit.id.clone(), visit: visit.visit, item: visit.item },
            args,
            plugin_owner,
        };
        let serial = self.machine.head.next_serial();
        self.machine.tables.undo.insert(serial, compensation.into());
    }

    /// Hands the compensations of a child that completed to its parent.
    pub(super) fn hand_over_compensations(&mut self, child: u64, parent: u64) {
        let registered = &mut self.machine.tables.undo;
        let owned = registered.range(child..).filter(|(_, compensation)| compensation.owner == child);
        let serials: Vec<u64> = owned.map(|(serial, _)| *serial).collect();
        for serial in serials {
            if let Some(compensation) = registered.get_mut(&serial) {
                Arc::make_mut(compensation).owner = parent;
            }
        }
    }

    /// Runs the frame's compensations, newest first. Continues once all are done.
    fn compensate(&mut self, closing: &mut Closing, context: &WalkContext<'_>) -> ControlFlow<Progress> {
        while let Some((serial, compensation)) = self.newest_compensation(context.frame) {
            let Compensation { task: id, entry, .. } = &*compensation;
            let flow = self.flow_of(&compensation);
            let Some(call) = flow.as_ref().and_then(|flow| flow.step(&compensation.step)?.compensate.as_ref()) else {
                let failure = Failure::defect("flow-unavailable", "the flow no longer has this compensation");
                self.park_run(failure, entry.label.clone());
                return Break(Progress::Pending);
            };
            closing.irreversible = true;
            if closing.undoing.is_none() {
                let mut task = Task::new(entry.label.clone(), entry.visit, entry.item);
                task.is_compensation = true;
                self.machine.tables.tasks.insert(*id, task);
            }
            closing.undoing = Some(*id);
            let site = CallSite { task: *id, call, purpose: Purpose::Compensation(&compensation), context };
            match self.advance_call(site, &mut None) {
                Progress::Pending => return Break(Progress::Pending),
                Progress::Failed(failed) if !failed.dismissed => {
                    self.park_step(failed, Some(ParkedCall { output: Type::Json, is_idempotent: call.idempotent }));
                    return Break(Progress::Pending);
                }
                Progress::Failed(failed) => self.set_status(&failed, StepStatus::Failed),
                Progress::Done(_) | Progress::Stopped => {}
            }
            self.retire(*id);
            self.machine.tables.undo.remove(&serial);
            closing.undoing = None;
        }
        Continue(())
    }

    fn newest_compensation(&self, frame: u64) -> Option<(u64, Arc<Compensation>)> {
        // Frames and compensations are numbered from one counter, so a frame owns none with a lower number.
        let mut candidates = self.machine.tables.undo.range(frame..);
        let (serial, compensation) = candidates.rfind(|(_, compensation)| compensation.owner == frame)?;
        Some((*serial, compensation.clone()))
    }

    /// The flow that has the step that registered `compensation`.
    fn flow_of(&self, compensation: &Compensation) -> Option<Arc<Flow>> {
        match self.machine.grown.get(&compensation.frame) {
            Some(grown) => Some(grown.clone()),
            None => self.machine.flow.as_ref()?.descendant(&compensation.path).cloned(),
        }
    }
}

/// The frame's deadline, unless the frame waits for a person or is being stopped already.
fn active_deadline(frame: &Frame, context: &WalkContext<'_>) -> Option<Timestamp> {
    if frame.parked || frame.expired || context.stopping { None } else { frame.deadline }
}

fn missed_deadline(frame: &Frame, context: &WalkContext<'_>) -> Failure {
    let message = format!("the deadline of {} has passed", show_duration(context.flow.deadline.unwrap_or_default()));
    let step = frame.main.at.as_ref().or(frame.main.last.as_ref());
    Failure { step: step.map(|step| context.label(step)), ..Failure::permanent("deadline", message) }
}

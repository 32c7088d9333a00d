//! One run of a flow: its main steps under their deadline, then compensation, then `finally`.

use std::sync::Arc;

use serde_json::Value;

use super::checkpoint::descend;
use super::state::{Closing, Cursor, Ending, Frame, Task, Undo};
use super::walk::{Fault, Place, Progress, Success, Walk};
use crate::failure::Failure;
use crate::flow::Step;
use crate::history::{RunStatus, StepStatus};
use crate::types::Type;
use crate::units::show_duration;
use crate::value;

impl Walk<'_> {
    pub(super) fn frame(&mut self, frame: &mut Frame, place: &Place<'_>) -> Progress {
        if frame.closing.is_none() {
            let Some(ending) = self.main_steps(frame, place) else { return Progress::Pending };
            let finally = Cursor::at(place.flow.finally.clone());
            frame.closing = Some(Box::new(Closing { ending, undoing: None, finally, touched: false }));
        }
        let Some(closing) = &mut frame.closing else { return Progress::Pending };
        let status = match closing.ending {
            Ending::Completed => RunStatus::Completed,
            Ending::Failed(_) => RunStatus::Failed,
            Ending::Cancelled => RunStatus::Cancelled,
        };
        // Neither a cancel nor a deadline stops what comes from here on.
        let place = Place { stop: false, caught: false, ending: Some(status), closing: true, ..*place };
        if status != RunStatus::Completed && !self.unwind(closing, &place) {
            return Progress::Pending;
        }
        closing.touched |= closing.finally.at.is_some();
        if let Progress::Pending = self.cursor(&mut closing.finally, &place) {
            return Progress::Pending;
        }
        match &closing.ending {
            Ending::Completed => {
                Progress::Done(Success { output: self.run.tables.records.get(&frame.id).cloned(), jump: None })
            }
            Ending::Failed(failure) => {
                Progress::Failed(Fault { failure: failure.clone(), task: None, dismissed: false })
            }
            Ending::Cancelled => Progress::Stopped,
        }
    }

    fn main_steps(&mut self, frame: &mut Frame, place: &Place<'_>) -> Option<Ending> {
        let watched = |frame: &Frame| frame.deadline.filter(|_| !frame.parked && !frame.expired && !place.stop);
        frame.expired |= watched(frame).is_some_and(|deadline| deadline <= self.env.now);
        let stop = place.stop || frame.expired;
        let parked_before = self.run.parked.len();
        let progress =
            self.cursor(&mut frame.main, &Place { stop, caught: place.caught && !stop, ending: None, ..*place });
        frame.parked = self.run.parked.len() > parked_before;
        match progress {
            Progress::Pending => {
                // It may have passed while something was parked.
                self.out.again |= watched(frame).is_some_and(|deadline| self.is_due(deadline));
                None
            }
            Progress::Done(_) if !stop => Some(Ending::Completed),
            Progress::Failed(fault) => Some(Ending::Failed(fault.failure)),
            _ if frame.expired && !place.stop => {
                let message =
                    format!("the deadline of {} has passed", show_duration(place.flow.deadline.unwrap_or_default()));
                let step =
                    frame.main.at.as_ref().or(frame.main.last.as_ref()).map(|step| format!("{}{step}", place.prefix));
                Some(Ending::Failed(Failure { step, ..Failure::permanent("deadline", message) }))
            }
            _ => Some(Ending::Cancelled),
        }
    }

    /// Registers the compensation of a step whose task `id` has just succeeded.
    pub(super) fn register(&mut self, id: u64, step: &Step, output: &Value, place: &Place<'_>) {
        let Some(call) = &step.compensate else { return };
        // The write has happened, so arguments that cannot be made fail the compensation and not the step.
        let args = self.typed(self.render_with(&call.with, place, Some((&step.id, output))), call.callee.input());
        self.run.head.undo_bytes += args.as_deref().map_or(0, value::size);
        let visit = &self.task(id).visit;
        let entry = (visit.id.clone(), visit.visit, visit.item);
        let undo = Undo {
            owner: place.frame,
            frame: place.frame,
            path: place.path.into(),
            step: step.id.clone(),
            task: id,
            entry,
            args,
        };
        let serial = self.run.head.next_serial();
        self.run.tables.undo.insert(serial, undo.into());
    }

    /// Hands the compensations of a child that completed to its parent.
    pub(super) fn adopt(&mut self, child: u64, parent: u64) {
        let owned = self.run.tables.undo.range(child..).filter(|(_, undo)| undo.owner == child);
        for serial in owned.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            if let Some(undo) = self.run.tables.undo.get_mut(&serial) {
                Arc::make_mut(undo).owner = parent;
            }
        }
    }

    /// Runs the frame's compensations, newest first, and says whether all are done.
    fn unwind(&mut self, closing: &mut Closing, place: &Place<'_>) -> bool {
        loop {
            let newest = self.run.tables.undo.range(place.frame..).rfind(|(_, undo)| undo.owner == place.frame);
            let Some((serial, undo)) = newest.map(|(serial, undo)| (*serial, undo.clone())) else { return true };
            let flow = self
                .run
                .grown
                .get(&undo.frame)
                .or_else(|| descend(self.run.flow.as_ref()?, &undo.path))
                .map(Arc::clone);
            let Some(call) = flow.as_ref().and_then(|flow| flow.step(&undo.step)?.compensate.as_ref()) else {
                self.halt(
                    Failure::defect("flow-unavailable", "the flow no longer has this compensation"),
                    undo.entry.0.clone(),
                );
                return false;
            };
            closing.touched = true;
            let id = undo.task;
            if closing.undoing.replace(id).is_none() {
                let mut task = Task::new(undo.entry.0.clone(), undo.entry.1, undo.entry.2);
                task.undoes = true;
                self.run.tables.tasks.insert(id, task);
            }
            let args = |walk: &Self| walk.typed(undo.args.clone().map(Arc::unwrap_or_clone), call.callee.input());
            match self.call(id, call, &args, None, &mut None, place) {
                Progress::Pending => return false,
                Progress::Failed(fault) if !fault.dismissed => {
                    self.park(fault, Some(Type::Json));
                    return false;
                }
                Progress::Failed(fault) => self.mark(&fault, StepStatus::Failed),
                Progress::Done(_) | Progress::Stopped => {}
            }
            self.retire(id);
            self.run.tables.undo.remove(&serial);
            closing.undoing = None;
        }
    }
}

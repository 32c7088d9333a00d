//! Moves through a list of steps, and decides where each failure goes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::state::{Cursor, Phase, Task, Work};
use super::walk::{Fault, Place, Progress, Success, Walk};
use crate::failure::{Failure, FailureClass};
use crate::flow::{Join, Kind, Step, Target};
use crate::history::StepStatus;

impl Walk<'_> {
    pub(super) fn cursor(&mut self, cursor: &mut Cursor, place: &Place<'_>) -> Progress {
        while let Some(id) = &cursor.at {
            let flow = self.flow(place);
            let Some(step) = flow.step(id) else {
                self.halt(
                    Failure::defect("flow-unavailable", "the flow no longer has this step"),
                    format!("{}{id}", place.prefix),
                );
                return Progress::Pending;
            };
            let work = match &mut cursor.work {
                Some(work) => work,
                None if place.stop => return Progress::Stopped,
                None if !self.may_visit(id, place) => return Progress::Pending,
                work => work.insert(self.begin(step, place)),
            };
            cursor.at = match self.work(work, step, place) {
                Progress::Done(Success { output, jump }) => {
                    cursor.last = output.is_some().then(|| step.id.clone());
                    if let Some(output) = output {
                        self.run.tables.outputs.insert((place.frame, step.id.clone()), output);
                    }
                    jump.unwrap_or_else(|| step.next.clone())
                }
                Progress::Failed(fault) => match self.route(fault, step, place) {
                    Ok(next) => {
                        cursor.last = None;
                        next
                    }
                    Err(progress) => return progress,
                },
                progress => return progress,
            };
            self.discard(cursor.work.take());
        }
        let output = cursor.last.clone().and_then(|last| self.run.tables.outputs.get(&(place.frame, last)).cloned());
        Progress::Done(Success { output, jump: None })
    }

    fn begin(&mut self, step: &Step, place: &Place<'_>) -> Work {
        let label = format!("{}{}", place.prefix, step.id);
        let visits = self.run.tables.visits.or_default(label.clone());
        *visits += 1;
        let task = Task::new(label, *visits, None);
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

    fn work(&mut self, work: &mut Work, step: &Step, place: &Place<'_>) -> Progress {
        match (work, &step.kind) {
            (work, Kind::FanOut(call, fan_out)) => self.fan_out(work, step, call, fan_out, place),
            (Work::One { task, child }, Kind::Call(call)) => self.step_call(*task, step, call, child, place),
            (Work::Parallel { task, branches, winner }, Kind::Parallel { join, branches: names }) => {
                self.parallel(*task, *join, names, branches, winner, place)
            }
            (Work::One { task, .. } | Work::Parallel { task, .. }, kind) => self.plain(*task, kind, place),
            (Work::FanOut(_), _) => unreachable!("a run keeps the text of its flow"),
        }
    }

    /// The step to go to after `fault`, or else what the list of steps comes to.
    fn route(&mut self, fault: Fault, step: &Step, place: &Place<'_>) -> Result<Target, Progress> {
        let Failure { class, code, message, step: failed, .. } = &fault.failure;
        let route = step.on_error.as_ref().filter(|route| route.classes.contains(class) && !place.stop);
        if let Some(route) = route {
            let error = json!({ "message": message, "code": code, "class": class, "step": failed });
            self.run.tables.errors.insert(place.frame, error.into());
            if place.frame == 0 {
                self.run.head.routed = Some(fault.failure);
            }
            return Ok(route.next.clone());
        }
        let parks = if place.stop {
            // What to undo depends on whether the write happened, and only a person can say.
            fault.in_doubt()
        } else {
            !fault.dismissed && (place.ending.is_some() || (*class == FailureClass::Defect && !place.caught))
        };
        if parks {
            return Err(self.park(fault, step.call().map(|call| call.callee.output().clone())));
        }
        self.mark(&fault, StepStatus::Failed);
        Err(if place.stop { Progress::Stopped } else { Progress::Failed(fault) })
    }

    fn parallel(
        &mut self,
        id: u64,
        join: Join,
        names: &[(String, Target)],
        branches: &mut [Cursor],
        winner: &mut Option<usize>,
        place: &Place<'_>,
    ) -> Progress {
        match self.task(id).phase {
            Phase::Settled => return self.settled(id),
            Phase::Ready => self.task_mut(id).phase = Phase::Nested,
            _ => {}
        }
        let (mut outputs, mut faults, mut pending, mut stopped) = (Vec::new(), Vec::new(), false, false);
        let (parked_before, awaiting_before, busy_before) = (self.run.parked.len(), self.awaiting.len(), self.busy);
        let asked_before = self.run.questions().len();
        for (number, branch) in branches.iter_mut().enumerate() {
            let lost = winner.is_some_and(|winner| winner != number);
            match self.cursor(branch, &Place { stop: place.stop || lost, ..*place }) {
                Progress::Pending => pending = true,
                _ if lost => {}
                Progress::Done(_) if join == Join::Any && winner.is_none() => {
                    // The branches before this one were walked as if they could still win.
                    self.run.parked.truncate(parked_before);
                    self.awaiting.truncate(awaiting_before);
                    self.busy = busy_before;
                    self.run.guesses.iter_mut().for_each(|guesses| guesses.asked.truncate(asked_before));
                    *winner = Some(number);
                    return self.parallel(id, join, names, branches, winner, place);
                }
                Progress::Done(success) => outputs.push(success.output),
                Progress::Failed(fault) => faults.push(fault),
                Progress::Stopped => stopped = true,
            }
        }
        if pending {
            return Progress::Pending;
        } else if stopped {
            return self.give_up(id, StepStatus::Cancelled);
        } else if let Some(fault) = Fault::worst(faults) {
            self.task_mut(id).dismissed = fault.dismissed;
            return self.fail(id, fault.failure);
        }
        let mut outputs = outputs.into_iter().map(|output| output.map(Arc::unwrap_or_clone).unwrap_or_default());
        let output: Value = match join {
            Join::All => names.iter().map(|(name, _)| name.clone()).zip(outputs).collect(),
            Join::Any => outputs.next_back().unwrap_or_default(),
        };
        self.succeed(id, output.into(), StepStatus::Succeeded)
    }
}

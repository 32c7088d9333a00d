//! One call, through its attempts, its backoff and its fallback.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::state::{Answer, Frame, Phase, Stage};
use super::walk::{Place, Progress, Success, Walk};
use super::{AttemptId, AttemptSpec, Command, Urgency};
use crate::failure::{Failure, FailureClass, IN_DOUBT};
use crate::flow::{self, Call, Callee, Flow, Step};
use crate::history::{self, StepStatus};
use crate::policy::{AttemptLimits, Narrower};
use crate::units::{after, show_size, until};
use crate::value;

/// Makes a call's arguments.
type Args<'a, 'w> = &'a dyn Fn(&Walk<'w>) -> Result<Arc<Value>, Failure>;

impl<'w> Walk<'w> {
    /// The call of a step, or of one of its items.
    pub(super) fn step_call(
        &mut self,
        id: u64,
        step: &Step,
        call: &Call,
        child: &mut Option<Box<Frame>>,
        place: &Place<'_>,
    ) -> Progress {
        let args = |walk: &Self| {
            let limit = walk.env.policy.limits.gathered();
            if step.compensate.is_some() && walk.run.head.undo_bytes > limit {
                let message =
                    format!("the arguments of the run's compensations are above the limit of {}", show_size(limit));
                return Err(Failure::defect("output-too-large", message));
            }
            walk.typed(walk.render(&call.with, place), call.callee.input())
        };
        self.call(id, call, &args, Some(step), child, place)
    }

    /// `step` is absent for a compensation.
    pub(super) fn call(
        &mut self,
        id: u64,
        call: &Call,
        args: Args<'_, 'w>,
        step: Option<&Step>,
        child: &mut Option<Box<Frame>>,
        place: &Place<'_>,
    ) -> Progress {
        loop {
            let task = self.task(id);
            let stop = place.stop && !task.owed;
            let progress = match task.phase {
                Phase::Settled => Some(self.settled(id)),
                Phase::Ready if stop && child.is_none() => Some(self.give_up(id, StepStatus::Cancelled)),
                Phase::Waiting if stop => Some(self.give_up(id, StepStatus::Cancelled)),
                Phase::Waiting => match task.visit.next_attempt_at.is_none_or(|time| self.is_due(time)) {
                    true => {
                        self.task_mut(id).enter(Phase::Ready, StepStatus::Running, None);
                        None
                    }
                    false => Some(Progress::Pending),
                },
                Phase::Ready if task.falling_back => self.ask_fallback(id, call, place),
                Phase::Ready => self.attempt(id, call, args, step, child, place),
                Phase::Attempting(serial) if stop && task.writing == 0 => {
                    self.out.commands.push(Command::Abort(AttemptId { task: id, serial }));
                    Some(self.give_up(id, StepStatus::Cancelled))
                }
                Phase::Attempting(_) => {
                    self.busy = true;
                    Some(Progress::Pending)
                }
                Phase::Nested => self.child(id, call, step, child, place),
                Phase::Interrupted if call.idempotent => {
                    let task = self.task_mut(id);
                    (task.phase, task.owed, task.writing) = (Phase::Ready, true, 0);
                    None
                }
                Phase::Interrupted => self.answer(id, Err(Failure::defect("crash", "the host went down")), true),
                Phase::Answered(ref answer) => {
                    let answer = answer.clone();
                    self.answered(id, answer, call, step, child, place)
                }
            };
            if let Some(progress) = progress {
                return progress;
            }
        }
    }

    /// Enters an outcome that no sandbox produced.
    fn answer(&mut self, id: u64, result: Result<Arc<Value>, Failure>, cut_short: bool) -> Option<Progress> {
        let now = self.env.now;
        let task = self.task_mut(id);
        task.note(history::attempt(now, Duration::ZERO, 0, String::new()), result.as_ref().err());
        task.phase = Phase::Answered(Answer { result, cut_short, grown: None });
        None
    }

    fn attempt(
        &mut self,
        id: u64,
        call: &Call,
        args: Args<'_, 'w>,
        step: Option<&Step>,
        child: &mut Option<Box<Frame>>,
        place: &Place<'_>,
    ) -> Option<Progress> {
        let label = self.task(id).visit.id.clone();
        if !self.may_work(|| label.clone()) {
            return Some(Progress::Pending);
        }
        let args = match self.task(id).visit.with.clone() {
            Some(args) => Some(Ok(args)),
            None if self.is_guessing() && step.is_some() => self.guess_arguments(id, &call.with),
            None => Some(args(self)),
        };
        let args = match args {
            Some(Ok(args)) => args,
            Some(Err(failure)) => return Some(self.fail(id, failure)),
            None => return Some(Progress::Pending),
        };
        let task = self.task_mut(id);
        task.visit.with = Some(args.clone());
        task.writing = 0;
        if let Callee::Function(export) = &call.callee {
            task.visit.digest = Some(export.signature.digest.clone());
        }
        if let Some(&class) = self.run.head.rehearse.get(&label).filter(|_| step.is_some()) {
            return self.answer(
                id,
                Err(Failure::new(class, "rehearsal", format!("step `{label}` was made to fail"))),
                false,
            );
        }
        if let Callee::Flow { flow, .. } = &call.callee {
            let run = &mut *self.run;
            child.get_or_insert_with(|| {
                Box::new(Frame::open(run.head.next_serial(), flow, args, &mut run.tables, self.env.now))
            });
            self.task_mut(id).phase = Phase::Nested;
            return None;
        }
        let task = self.task(id);
        let left = call.retry.map_or(Narrower::default(), |retry| Narrower {
            fuel: retry.fuel_budget.map(|budget| budget.saturating_sub(task.fuel)),
            timeout: retry
                .time_budget
                .map(|budget| until(self.env.now, after(task.since.unwrap_or(self.env.now), budget))),
            memory: None,
        });
        let limits = self.env.policy.ceiling(call.callee.component()).narrowed(call.limits).narrowed(left);
        let may_grow = step.filter(|step| step.may_append).map(|step| (self.flow(place), step.id.clone()));
        let spec = self.spec(id, &call.callee, args, limits);
        self.send(AttemptSpec { cache: call.cache, may_grow, ..spec })
    }

    fn spec(&mut self, id: u64, callee: &Callee, args: Arc<Value>, limits: AttemptLimits) -> AttemptSpec {
        let ticket = AttemptId { task: id, serial: self.run.head.next_serial() };
        // Ids are unique in one store only, and two stores may write to one receiver.
        let salt = hex::encode(&self.run.derive("key")[..4]);
        let task = self.task(id);
        AttemptSpec {
            id: ticket,
            step: task.visit.id.clone(),
            number: if task.falling_back { 1 } else { task.number + 1 },
            idempotency_key: format!("{}-{salt}-{id}{}", self.run.head.id, if task.undoes { "-undo" } else { "" }),
            callee: callee.clone(),
            args,
            limits,
            is_fallback: task.falling_back,
            is_compensation: task.undoes,
            cache: None,
            may_grow: None,
        }
    }

    fn send(&mut self, spec: AttemptSpec) -> Option<Progress> {
        self.task_mut(spec.id.task).phase = Phase::Attempting(spec.id.serial);
        self.out.commands.push(Command::Attempt(spec.into()));
        None
    }

    fn child(
        &mut self,
        id: u64,
        call: &Call,
        step: Option<&Step>,
        child: &mut Option<Box<Frame>>,
        place: &Place<'_>,
    ) -> Option<Progress> {
        let (Callee::Flow { name, flow }, Some(frame)) = (&call.callee, child) else {
            unreachable!("only a `flow` step nests, and it has opened its frame")
        };
        let (path, prefix) =
            ([place.path, std::slice::from_ref(name)].concat(), format!("{}/", self.task(id).visit.id));
        let caught = place.caught || step.is_some_and(|step| step.handles(FailureClass::Defect));
        match self.frame(frame, &Place { frame: frame.id, flow, path: &path, prefix: &prefix, caught, ..*place }) {
            Progress::Pending => Some(Progress::Pending),
            Progress::Stopped => Some(self.give_up(id, StepStatus::Cancelled)),
            Progress::Failed(fault) => self.answer(id, Err(fault.failure), false),
            Progress::Done(Success { output, .. }) => {
                // Nothing that `finally` does is undone.
                if place.ending.is_none() {
                    self.adopt(frame.id, place.frame);
                }
                // This adds a null for each field that the child did not set.
                let record = output.unwrap_or_default();
                self.answer(id, Ok(value::conform((*record).clone(), &flow.record).map_or(record, Arc::new)), false)
            }
        }
    }

    fn answered(
        &mut self,
        id: u64,
        Answer { result, cut_short, grown }: Answer,
        call: &Call,
        step: Option<&Step>,
        child: &mut Option<Box<Frame>>,
        place: &Place<'_>,
    ) -> Option<Progress> {
        let task = self.task_mut(id);
        task.owed = false;
        if task.falling_back {
            let own = task.visit.error.clone();
            let answer = self.typed(result.map(Arc::unwrap_or_clone), call.callee.output());
            return Some(match answer {
                Ok(output) => self.succeed(id, output, StepStatus::Degraded),
                Err(its) => self.fail(id, own.unwrap_or(its)),
            });
        }
        let mut failure = match result {
            Ok(output) => {
                task.visit.error = None;
                if let Some(step) = step {
                    self.register(id, step, &output, place);
                }
                self.succeed(id, output.clone(), StepStatus::Succeeded);
                let jump = grown.zip(step).and_then(|(grown, step)| self.grow(grown, step, place));
                return Some(Progress::Done(Success { output: Some(output), jump: jump.map(Some) }));
            }
            Err(failure) => failure,
        };
        if let Some(&class) = call.classify.get(&failure.code) {
            failure.class = class;
            task.visit
                .attempts
                .last_mut()
                .and_then(|attempt| attempt.error.as_mut())
                .into_iter()
                .for_each(|error| error.class = class);
        }
        let unknown = cut_short && task.writing > 0;
        if let Some(wait) = self.backoff(id, call, &failure).filter(|_| !place.stop) {
            let until = after(self.env.now, wait);
            self.task_mut(id).enter(Phase::Waiting, StepStatus::Waiting, Some(until));
            self.discard_frame(child.take());
            self.run.outbox.hurry(Urgency::Now);
            return None;
        }
        let task = self.task_mut(id);
        if unknown {
            let begun = task
                .writes
                .last()
                .map(|write| format!(" ({} to {})", write.what.effect, write.what.target))
                .unwrap_or_default();
            let message = format!(
                "the attempt was cut short after it began a write{begun}, so the outcome is unknown: {}",
                failure.message
            );
            return Some(
                self.fail(id, Failure { detail: failure.detail, in_doubt: true, ..Failure::defect(IN_DOUBT, message) }),
            );
        }
        if place.stop || !call.fallback.as_ref().is_some_and(|fallback| fallback.classes.contains(&failure.class)) {
            return Some(self.fail(id, failure));
        }
        failure.step.get_or_insert_with(|| task.visit.id.clone());
        (task.visit.error, task.falling_back, task.phase) = (Some(failure), true, Phase::Ready);
        self.discard_frame(child.take());
        None
    }

    /// How long to wait for the next attempt, if there is to be one.
    fn backoff(&self, id: u64, call: &Call, failure: &Failure) -> Option<Duration> {
        let task = self.task(id);
        let retry = call.retry.filter(|_| failure.class == FailureClass::Temporary)?;
        let [high, low, ..] = self.run.derive(&format!("jitter {id} {}", task.number));
        let asked = Duration::from_millis(failure.retry_after_ms.unwrap_or(0).into());
        let wait = retry.wait(task.tries, f64::from(u16::from_be_bytes([high, low])) / 65536.0).max(asked);
        let in_time = |budget| after(self.env.now, wait) < after(task.since.unwrap_or(self.env.now), budget);
        let allowed = task.tries <= retry.count.min(self.env.policy.limits.retries)
            && retry.fuel_budget.is_none_or(|budget| task.fuel < budget)
            && retry.time_budget.is_none_or(in_time);
        allowed.then_some(wait)
    }

    fn ask_fallback(&mut self, id: u64, call: &Call, place: &Place<'_>) -> Option<Progress> {
        let label = self.task(id).visit.id.clone();
        match call.fallback.as_ref().map(|fallback| &fallback.answer) {
            _ if !self.may_work(|| label) => Some(Progress::Pending),
            Some(flow::Answer::Function { callee, with, limits }) => {
                match self.typed(self.render(with, place), callee.input()) {
                    Ok(args) => {
                        let spec =
                            self.spec(id, callee, args, self.env.policy.ceiling(callee.component()).narrowed(*limits));
                        self.send(spec)
                    }
                    Err(failure) => self.answer(id, Err(failure), false),
                }
            }
            Some(flow::Answer::Value(value)) => {
                let answer = self.typed(self.render(value, place), call.callee.output());
                self.answer(id, answer, false)
            }
            None => unreachable!("only a call with a fallback falls back"),
        }
    }

    /// Takes in the steps that a successful attempt added, and returns the first.
    fn grow(&mut self, grown: Arc<Flow>, step: &Step, place: &Place<'_>) -> Option<String> {
        let stage = Stage { frame: place.frame, path: place.path.into(), addition: grown.additions.last()?.clone() };
        let first = grown.step(&step.id)?.added.last()?.clone();
        self.run.tables.stages.insert(self.run.head.next_serial(), stage);
        self.run.grown.insert(place.frame, grown);
        self.run.outbox.hurry(Urgency::Now);
        Some(first)
    }
}

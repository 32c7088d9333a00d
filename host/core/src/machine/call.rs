//! One call, through its attempts, its backoff and its fallback.
//!
//! Each transition here returns `Continue` if it moved the task to another phase, which is then looked at in
//! turn, or `Break` with the call's progress if the task can move no further in this walk.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::state::{Compensation, Frame, Outcome, Phase, Stage};
use super::walk::{Progress, Success, Walk, WalkContext};
use super::{AttemptId, AttemptSpec, Command, Urgency};
use crate::blob::{handles_in, names_other_blobs};
use crate::failure::{Failure, FailureClass};
use crate::flow::rows::{Batch, RowFormat};
use crate::flow::{Call, Callee, FallbackSource, Flow, Kind, Step};
use crate::history::{self, StepStatus};
use crate::json::Json;
use crate::policy::{AttemptLimits, Narrower};
use crate::units::{after, until};
use crate::value;

const CRASH: &str = "the host went down";

/// A call, the task that tracks it, and what it is made for.
#[derive(Clone, Copy)]
pub(super) struct CallSite<'a> {
    pub task: u64,
    pub call: &'a Call,
    pub purpose: Purpose<'a>,
    pub context: &'a WalkContext<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// A step's own call, or that of one of its items.
    Step(&'a Step),
    Compensation(&'a Compensation),
}

impl<'a> CallSite<'a> {
    pub(super) fn of_step(task: u64, step: &'a Step, call: &'a Call, context: &'a WalkContext<'a>) -> Self {
        Self { task, call, purpose: Purpose::Step(step), context }
    }

    fn step(&self) -> Option<&'a Step> {
        match self.purpose {
            Purpose::Step(step) => Some(step),
            Purpose::Compensation(_) => None,
        }
    }

    /// Its step's, if that is a fan-out over a blob.
    pub(super) fn row_format(&self) -> Option<&'a Arc<RowFormat>> {
        let Kind::FanOut(_, fan_out) = &self.step()?.kind else { return None };
        fan_out.rows.as_ref()
    }
}

impl Walk<'_> {
    /// `child` holds the frame of the flow that is called, if it is a flow.
    pub(super) fn advance_call(&mut self, site: CallSite<'_>, child: &mut Option<Box<Frame>>) -> Progress {
        loop {
            if let Break(progress) = self.next_transition(site, child) {
                return progress;
            }
        }
    }

    fn next_transition(&mut self, site: CallSite<'_>, child: &mut Option<Box<Frame>>) -> ControlFlow<Progress> {
        let id = site.task;
        let task = self.task(id);
        let stopping = site.context.stopping && !task.must_rerun;
        match task.phase {
            Phase::Settled => Break(self.settled_progress(id)),
            Phase::Ready if stopping && child.is_none() => Break(self.cancel(id)),
            Phase::Ready if self.is_in_crash_loop() => {
                self.park_for_crash_loop(task.visit.id.clone());
                Break(Progress::Pending)
            }
            Phase::Ready => {
                self.await_rows(id, site.row_format())?;
                if self.task(id).falling_back { self.start_fallback(site) } else { self.start_attempt(site, child) }
            }
            Phase::Waiting if stopping => Break(self.cancel(id)),
            Phase::Waiting => {
                if task.visit.next_attempt_at.is_some_and(|time| !self.is_due(time)) {
                    return Break(Progress::Pending);
                }
                self.task_mut(id).enter(Phase::Ready, StepStatus::Running, None);
                Continue(())
            }
            Phase::Attempting(serial) if stopping && task.writes_in_attempt == 0 => {
                self.advance.commands.push(Command::Abort(AttemptId { task: id, serial }));
                Break(self.cancel(id))
            }
            Phase::Attempting(_) => {
                self.busy = true;
                Break(Progress::Pending)
            }
            Phase::Nested => self.advance_child(site, child),
            Phase::Interrupted if site.call.idempotent => {
                let task = self.task_mut(id);
                task.note_cut_short(CRASH);
                task.phase = Phase::Ready;
                task.must_rerun = true;
                task.writes_in_attempt = 0;
                Continue(())
            }
            Phase::Interrupted => {
                self.task_mut(id).note_cut_short(CRASH);
                self.finish_without_sandbox(id, Outcome::of(Err(Failure::defect("crash", CRASH))));
                Continue(())
            }
            Phase::Finished(ref outcome) => {
                let outcome = outcome.clone();
                self.handle_outcome(site, outcome, child)
            }
        }
    }

    /// Enters an attempt whose outcome the machine itself knows.
    fn finish_without_sandbox(&mut self, id: u64, outcome: Outcome) {
        let attempt = history::attempt(self.env.now, Duration::ZERO, 0, String::new());
        let task = self.task_mut(id);
        task.record_attempt(attempt, outcome.result.as_ref().err());
        task.phase = Phase::Finished(outcome);
    }

    fn start_attempt(&mut self, site: CallSite<'_>, child: &mut Option<Box<Frame>>) -> ControlFlow<Progress> {
        let CallSite { task: id, call, context, .. } = site;
        let batch = self.task(id).batch.as_deref().and_then(Batch::summary);
        // A retry has the arguments of the first attempt. Those with a blob's rows are not kept, but made again.
        let args = match self.task(id).visit.with.clone() {
            Some(args) if batch.is_none() => args,
            _ => self.arguments(site)?,
        };
        let task = self.task_mut(id);
        task.built = task.built.max(args.built_weight());
        task.visit.with = Some(batch.unwrap_or_else(|| args.clone()));
        task.writes_in_attempt = 0;
        if let Callee::Function(export) = &call.callee {
            task.visit.digest = Some(export.signature.digest.clone());
        }

        if let Some(failure) = self.rehearsed_failure(site) {
            self.finish_without_sandbox(id, Outcome::of(Err(failure)));
        } else if let Callee::Flow { flow, .. } = &call.callee {
            if child.is_none() {
                let frame = self.machine.head.next_serial();
                *child = Some(Box::new(Frame::open(frame, flow, args, &mut self.machine.tables, self.env.now)));
            }
            self.task_mut(id).phase = Phase::Nested;
        } else {
            let ceiling = self.env.policy.ceiling(call.callee.component());
            let limits = ceiling.narrowed(call.limits).narrowed(self.retry_budget_left(site));
            let may_grow = site.step().filter(|step| step.may_append).map(|step| (self.flow(context), step.id.clone()));
            let owner = self.owner_of_call(site);
            let spec = self.attempt_spec(id, &call.callee, args, limits);
            self.dispatch(AttemptSpec { cache: call.cache, may_grow, ..spec }, owner);
        }
        Continue(())
    }

    /// The failure that the run's start asked this step to have.
    fn rehearsed_failure(&self, site: CallSite<'_>) -> Option<Failure> {
        site.step()?;
        let label = &self.task(site.task).visit.id;
        let class = *self.machine.head.rehearse.get(label)?;
        Some(Failure::new(class, "rehearsal", format!("step `{label}` was made to fail")))
    }

    /// What earlier attempts have left of the fuel and time that `retry` gives to all of them together.
    fn retry_budget_left(&self, site: CallSite<'_>) -> Narrower {
        let Some(retry) = site.call.retry else { return Narrower::default() };
        let task = self.task(site.task);
        let began = task.first_try_at.unwrap_or(self.env.now);
        Narrower {
            fuel: retry.fuel_budget.map(|budget| budget.saturating_sub(task.fuel)),
            timeout: retry.time_budget.map(|budget| until(self.env.now, after(began, budget))),
            memory: None,
        }
    }

    fn attempt_spec(&mut self, id: u64, callee: &Callee, args: Json, limits: AttemptLimits) -> AttemptSpec {
        let serial = self.machine.head.next_serial();
        // Ids are unique in one store only, and two stores may write to one receiver.
        let salt = hex::encode(&self.machine.derive("key")[..4]);
        let task = self.task(id);
        let suffix = if task.is_compensation { "-undo" } else { "" };
        AttemptSpec {
            id: AttemptId { task: id, serial },
            step: task.visit.id.clone(),
            visit: task.visit.visit,
            item: task.visit.item,
            number: if task.falling_back { 1 } else { task.total_attempts + 1 },
            idempotency_key: format!("{}-{salt}-{id}{suffix}", self.machine.head.id),
            callee: callee.clone(),
            args,
            limits,
            is_fallback: task.falling_back,
            is_compensation: task.is_compensation,
            cache: None,
            may_grow: None,
            plugin: None,
        }
    }

    /// `owner` is there if it calls a plug-in.
    fn dispatch(&mut self, mut spec: AttemptSpec, owner: Option<Result<String, Failure>>) {
        match self.plugin_call(spec.id.task, &spec.callee, owner) {
            Ok(plugin) => spec.plugin = plugin,
            Err(failure) => return self.finish_without_sandbox(spec.id.task, Outcome::of(Err(failure))),
        }
        self.task_mut(spec.id.task).phase = Phase::Attempting(spec.id.serial);
        self.advance.commands.push(Command::Attempt(spec.into()));
    }

    fn advance_child(&mut self, site: CallSite<'_>, child: &mut Option<Box<Frame>>) -> ControlFlow<Progress> {
        let CallSite { task: id, call, context, .. } = site;
        let (Callee::Flow { name, flow }, Some(frame)) = (&call.callee, child) else {
            unreachable!("only a `flow` step nests, and it has opened its frame")
        };
        let child_context = WalkContext {
            frame: frame.id,
            flow,
            path: &context.path_to(name),
            prefix: &format!("{}/", self.task(id).visit.id),
            handled: site.step().map_or(context.handled, |step| context.handled.or(step.handling())),
            item_number: self.task(id).visit.item,
            ..*context
        };
        let result = match self.advance_frame(frame, &child_context) {
            Progress::Pending => return Break(Progress::Pending),
            Progress::Stopped => return Break(self.cancel(id)),
            Progress::Failed(failed) => Err(failed.failure),
            Progress::Done(Success { output, .. }) => {
                // Nothing that `finally` does is undone.
                if context.ending.is_none() {
                    self.hand_over_compensations(frame.id, context.frame);
                }
                self.result_of_child(name, flow, frame.id, output.unwrap_or_default())
            }
        };
        self.finish_without_sandbox(id, Outcome::of(result));
        Continue(())
    }

    /// What the child flow `name`, which has completed in `frame`, gives to its parent.
    fn result_of_child(&self, name: &str, flow: &Flow, frame: u64, mut result: Json) -> Result<Json, Failure> {
        // This adds a null for each field of its record that the child did not set.
        if flow.output.is_none()
            && let Ok(complete) = value::conform(&result, &flow.result)
        {
            result = complete;
        }
        // The parent was checked against the child's type as it was, which added steps can change.
        if self.machine.grown.get(&frame).is_some_and(|grown| names_other_blobs(&result, &grown.result)) {
            let message = format!("with its added steps, flow `{name}` names a blob that it was not given");
            return Err(Failure::defect("invalid-output", message));
        }
        Ok(result)
    }

    fn handle_outcome(
        &mut self,
        site: CallSite<'_>,
        outcome: Outcome,
        child: &mut Option<Box<Frame>>,
    ) -> ControlFlow<Progress> {
        if let Ok(output) = &outcome.result {
            self.machine.outbox.hold(handles_in(output, site.call.callee.output()));
        }
        let task = self.task_mut(site.task);
        task.must_rerun = false;
        if task.falling_back {
            return Break(self.handle_fallback_result(site, outcome.result));
        }
        match outcome.result {
            Ok(output) => Break(self.handle_success(site, output, outcome.grown)),
            Err(failure) => {
                self.handle_failure(site, failure, outcome.met_conflict)?;
                // The next attempt, or the fallback, starts afresh.
                self.discard_frame(child.take());
                Continue(())
            }
        }
    }

    fn handle_success(&mut self, site: CallSite<'_>, output: Json, grown: Option<Arc<Flow>>) -> Progress {
        let task = self.task_mut(site.task);
        task.visit.error = None;
        task.doubt = None;
        let Some(step) = site.step() else { return self.succeed(site.task, output) };
        self.register_compensation(site.task, step, &output, site.context);
        self.succeed(site.task, output.clone());
        let first_added = grown.and_then(|grown| self.accept_added_steps(grown, step, site.context));
        Progress::Done(Success { output: Some(output), jump: first_added.map(Some) })
    }

    /// Goes on to a retry or to the fallback, or else fails the task.
    fn handle_failure(
        &mut self,
        site: CallSite<'_>,
        mut failure: Failure,
        met_conflict: bool,
    ) -> ControlFlow<Progress> {
        let CallSite { task: id, call, context, .. } = site;
        if let Some(&class) = call.classify.get(&failure.code) {
            failure.class = class;
            if let Some(attempt) = self.task_mut(id).visit.attempts.last_mut()
                && let Some(error) = &mut attempt.error
            {
                error.class = class;
            }
        }
        // A receiver answers 409 while the request that got no answer is still under way.
        // That counts whatever the guest has made of the 409.
        let is_waiting_for_own_write = met_conflict && self.task(id).doubt.is_some();
        if !context.stopping
            && (failure.class == FailureClass::Temporary || is_waiting_for_own_write)
            && let Some(wait) = self.backoff(site, &failure)
        {
            let retry_at = after(self.env.now, wait);
            self.task_mut(id).enter(Phase::Waiting, StepStatus::Waiting, Some(retry_at));
            self.machine.outbox.raise_urgency(Urgency::Now);
            return Continue(());
        }
        let task = self.task_mut(id);
        if let Some(in_doubt) = task.doubt_failure(Some(&failure)) {
            return Break(self.fail(id, in_doubt));
        }
        let has_fallback = call.fallback.as_ref().is_some_and(|fallback| fallback.classes.contains(&failure.class));
        if context.stopping || !has_fallback {
            return Break(self.fail(id, failure));
        }
        failure.step.get_or_insert_with(|| task.visit.id.clone());
        task.visit.error = Some(failure);
        task.falling_back = true;
        task.phase = Phase::Ready;
        Continue(())
    }

    /// How long to wait for the next attempt, if there is to be one.
    fn backoff(&self, site: CallSite<'_>, failure: &Failure) -> Option<Duration> {
        let retry = site.call.retry?;
        let task = self.task(site.task);
        let [high, low, ..] = self.machine.derive(&format!("jitter {} {}", site.task, task.total_attempts));
        let random_fraction = f64::from(u16::from_be_bytes([high, low])) / 65536.0;
        let requested = Duration::from_millis(failure.retry_after_ms.unwrap_or(0).into());
        let wait = retry.wait(task.tries, random_fraction).max(requested);

        let began = task.first_try_at.unwrap_or(self.env.now);
        let has_retries = task.tries <= retry.count.min(self.env.policy.limits.retries);
        let has_fuel = retry.fuel_budget.is_none_or(|budget| task.fuel < budget);
        let has_time = retry.time_budget.is_none_or(|budget| after(self.env.now, wait) < after(began, budget));
        (has_retries && has_fuel && has_time).then_some(wait)
    }

    fn start_fallback(&mut self, site: CallSite<'_>) -> ControlFlow<Progress> {
        let CallSite { task: id, call, context, .. } = site;
        let fallback = call.fallback.as_ref().expect("only a call with a fallback falls back");
        match &fallback.source {
            FallbackSource::Call { callee, with, owner, limits } => match self.render_as(with, callee.input(), context)
            {
                Ok(args) => {
                    let task = self.task_mut(id);
                    // A blob's rows are not kept.
                    task.visit.fallback_with = task.batch.is_none().then(|| args.clone());
                    let limits = self.env.policy.ceiling(callee.component()).narrowed(*limits);
                    let spec = self.attempt_spec(id, callee, args, limits);
                    self.dispatch(spec, self.owner_of_fallback(owner.as_ref(), context));
                }
                Err(failure) => self.finish_without_sandbox(id, Outcome::of(Err(failure))),
            },
            FallbackSource::Value(value) => {
                let Some(result) = self.value_of_fallback(site, value) else { return Break(Progress::Pending) };
                self.finish_without_sandbox(id, Outcome::of(result));
            }
        }
        Continue(())
    }

    fn handle_fallback_result(&mut self, site: CallSite<'_>, result: Result<Json, Failure>) -> Progress {
        match result.and_then(|output| self.conform(&output, site.call.callee.output())) {
            Ok(output) => self.settle_with_output(site.task, output, StepStatus::Degraded),
            Err(fallback_failure) => {
                // The step fails with its own error. The fallback's is in the history.
                let step_failure = self.task(site.task).visit.error.clone();
                self.fail(site.task, step_failure.unwrap_or(fallback_failure))
            }
        }
    }

    /// Takes in the steps that a successful attempt added, and returns the first.
    fn accept_added_steps(&mut self, grown: Arc<Flow>, step: &Step, context: &WalkContext<'_>) -> Option<String> {
        let addition = grown.additions.last()?.clone();
        let first = grown.step(&step.id)?.added.last()?.clone();
        let stage = Stage { frame: context.frame, path: context.path.into(), addition };
        self.machine.tables.stages.insert(self.machine.head.next_serial(), stage);
        self.machine.grown.insert(context.frame, grown);
        self.machine.outbox.raise_urgency(Urgency::Now);
        Some(first)
    }
}

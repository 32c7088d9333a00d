//! What people do to a run: cancel, resume, resolve and signal.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use subtle::ConstantTimeEq;

use super::state::{Answer, Cursor, Frame, Phase, Work};
use super::walk::Walk;
use super::{Advance, Env, Machine, Urgency};
use crate::failure::FailureClass;
use crate::flow::{Callee, Flow, Step};
use crate::history::{Action, RunStatus, StepStatus};
use crate::text::{quote, suggest};
use crate::types::Type;
use crate::units::after;
use crate::value;

/// How many signals of one name may wait for their step.
const MAX_EARLY_SIGNALS: usize = 100;
/// How many actions a run remembers.
const MAX_ACTIONS: usize = 1000;

#[derive(Debug, Clone)]
pub enum Operation {
    Cancel,
    /// With `upgrade`: the run's flow, checked with these digests in place of the pinned ones.
    Resume {
        upgrade: Option<(Arc<Flow>, BTreeMap<String, String>)>,
    },
    /// Applies to the first parked step, or to the first with the id `step`.
    Resolve {
        verdict: Verdict,
        step: Option<String>,
    },
    Signal {
        name: String,
        payload: Value,
    },
    /// A signal through its one-time link.
    Link {
        token: String,
        payload: Value,
    },
}

/// A person's word on a parked step or compensation.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// It took effect, with this output. Its compensation is registered.
    Succeeded(Value),
    /// It did not take effect, and is not to be tried again. A step fails permanently; a compensation is skipped.
    Failed,
    /// It is safe to try again.
    Retry,
}

/// Why an operation changed nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Rejection {
    /// The run is in no state for it.
    Conflict(String),
    Invalid(String),
    NotFound(String),
}

impl Machine {
    /// Carries out `operation`. The machine must have been advanced since it was restored.
    pub fn operate(&mut self, operation: Operation, by: Option<String>, env: &Env<'_>) -> Result<(), Rejection> {
        let action = match (operation, self.flow.clone()) {
            (Operation::Cancel, None) => {
                self.unfinished()?;
                self.head.status = RunStatus::Cancelled;
                self.end(env.now);
                "cancel, with nothing compensated, since the flow cannot be loaded".into()
            }
            (_, None) => return Err(conflict("the run's flow cannot be loaded")),
            (Operation::Cancel, _) => self.cancel()?,
            (Operation::Resume { upgrade }, Some(flow)) => self.resume(flow, upgrade, env)?,
            (Operation::Resolve { verdict, step }, Some(flow)) => self.resolve(verdict, step.as_deref(), &flow, env)?,
            (Operation::Signal { name, payload }, _) => self.signal(&name, payload, env)?,
            (Operation::Link { token, payload }, _) => {
                let (name, _) = self
                    .link(&token)
                    .ok_or_else(|| Rejection::NotFound("this link is not valid, or has been used".into()))?;
                let action = self.signal(&name, payload, env)?;
                self.tables.signals.or_default(name).generation += 1;
                action + " by link"
            }
        };
        self.tables.actions.insert(self.head.next_serial(), Action { at: env.now, action, by });
        let oldest = self.tables.actions.iter().next().map(|(key, _)| *key);
        if let Some(oldest) = oldest.filter(|_| self.tables.actions.len() > MAX_ACTIONS) {
            self.tables.actions.remove(&oldest);
        }
        self.outbox.hurry(Urgency::Now);
        Ok(())
    }

    fn signals(&self) -> impl Iterator<Item = (&String, &Type)> {
        self.flow.iter().chain(self.grown.values()).flat_map(|flow| &flow.signals)
    }

    /// The signal that an unused link delivers, and the type of its payload.
    pub fn link(&self, token: &str) -> Option<(String, Type)> {
        let mut signals = self.signals().filter(|_| !self.head.status.has_ended());
        let found = signals.find(|(name, _)| self.link_token(name).as_bytes().ct_eq(token.as_bytes()).into());
        found.map(|(name, ty)| (name.clone(), ty.clone()))
    }

    fn unfinished(&self) -> Result<(), Rejection> {
        if self.head.status.has_ended() {
            Err(conflict(format!("the run has already ended as {}", self.head.status)))
        } else {
            Ok(())
        }
    }

    fn signal(&mut self, name: &str, payload: Value, env: &Env<'_>) -> Result<String, Rejection> {
        let Some((_, ty)) = self.signals().find(|(known, _)| *known == name) else {
            let help = suggest(name, self.signals().map(|(known, _)| known));
            return Err(Rejection::NotFound(format!("the flow waits for no signal {}; {help}", quote(name))));
        };
        self.unfinished()?;
        let payload = value::conform(payload, ty)
            .map_err(|why| Rejection::Invalid(format!("the payload does not fit signal `{name}`: {why}")))?;
        let waiting = self.tables.signals.get(&name.to_owned()).map(|mailbox| &mailbox.queue).into_iter().flatten();
        if waiting.clone().count() >= MAX_EARLY_SIGNALS
            || waiting.map(|early| value::size(early)).sum::<u64>() > env.policy.limits.gathered()
        {
            return Err(conflict(format!(
                "the queue of early `{name}` signals is full; it holds {MAX_EARLY_SIGNALS} at most"
            )));
        }
        self.tables.signals.or_default(name.into()).queue.push_back(payload.into());
        Ok(format!("signal {name}"))
    }

    pub(crate) fn can_cancel(&self) -> Result<(), Rejection> {
        self.unfinished()?;
        if !self.head.cancel && self.head.root.as_ref().is_some_and(|root| root.closing.is_some()) {
            return Err(conflict("the run is already ending; if it is parked, resume or resolve it"));
        }
        Ok(())
    }

    fn cancel(&mut self) -> Result<String, Rejection> {
        self.can_cancel()?;
        self.head.cancel = true;
        self.head.crashes = 0;
        // Whoever cancels a parked run has seen what is in doubt. It stays listed as unsettled.
        for id in self
            .tables
            .tasks
            .keys_where(|task| task.visit.status == StepStatus::Parked && !task.undoes && is_in_doubt(task))
        {
            self.tables.tasks.get_mut(&id).into_iter().for_each(|task| task.dismissed = true);
        }
        Ok("cancel".into())
    }

    /// Whether `resume` would be accepted.
    pub fn can_resume(&self) -> Result<(), Rejection> {
        let in_doubt =
            |task: Option<u64>| task.and_then(|id| self.tables.tasks.get(&id)).is_some_and(|task| is_in_doubt(task));
        match (self.head.status, &self.head.root) {
            (RunStatus::Failed, Some(root)) if is_touched(root) => {
                Err(conflict("a compensation or `finally` has run, so the run cannot go on; use `rerun`"))
            }
            (RunStatus::Failed, None) => Err(conflict("the run never began, since its input was refused")),
            (RunStatus::Failed, _) => Ok(()),
            (status, _) if self.parked.is_empty() => {
                Err(conflict(format!("the run is {status}, and nothing in it is parked")))
            }
            _ if self.parked.iter().all(|parked| in_doubt(parked.task)) => {
                Err(conflict("the outcome of a write is in doubt; find out what happened, then use `resolve`"))
            }
            _ => Ok(()),
        }
    }

    fn resume(
        &mut self,
        mut flow: Arc<Flow>,
        upgrade: Option<(Arc<Flow>, BTreeMap<String, String>)>,
        env: &Env<'_>,
    ) -> Result<String, Rejection> {
        self.can_resume()?;
        let mut action = "resume".to_owned();
        if let Some((upgraded, digests)) = upgrade {
            self.bind(upgraded.clone())
                .map_err(|why| conflict(format!("the steps that the run added no longer pass the checker: {why}")))?;
            action.extend(digests.iter().map(|(name, digest)| format!(" {name}={digest}")));
            self.head.upgrades.extend(digests);
            flow = upgraded;
        }
        let scope = if self.head.status == RunStatus::Failed { Thaw::All } else { Thaw::Parked };
        self.thaw(&flow, scope, env);
        (self.head.status, self.head.ended_at, self.head.crashes) = (RunStatus::Running, None, 0);
        Ok(action)
    }

    fn resolve(
        &mut self,
        verdict: Verdict,
        step: Option<&str>,
        flow: &Arc<Flow>,
        env: &Env<'_>,
    ) -> Result<String, Rejection> {
        let mut parked = self.parked.iter().filter_map(|parked| Some((parked.task?, parked.output.as_ref())));
        let named =
            |id: &u64| step.is_none_or(|step| self.tables.tasks.get(id).is_some_and(|task| task.visit.id == step));
        let (id, ty) = parked.find(|(id, _)| named(id)).ok_or_else(|| conflict("the run has no such parked step"))?;
        let ty = ty.cloned();
        let task = self.tables.tasks.get_mut(&id).ok_or_else(|| conflict("the run has no such parked step"))?;
        let (label, mut scope) = (task.visit.id.clone(), Thaw::Nothing);
        let word = match verdict {
            Verdict::Succeeded(output) => {
                let ty = ty
                    .filter(|_| task.visit.with.is_some() || task.undoes)
                    .ok_or_else(|| conflict(format!("step `{label}` made no call that could have succeeded")))?;
                let output = value::conform(output, &ty)
                    .map_err(|why| Rejection::Invalid(format!("the output does not fit step `{label}`: {why}")))?;
                task.falling_back = false;
                task.enter(
                    Phase::Answered(Answer { result: Ok(output.into()), cut_short: false, grown: None }),
                    StepStatus::Running,
                    None,
                );
                "succeeded"
            }
            Verdict::Failed => {
                task.dismissed = true;
                if let Some(error) = &mut task.visit.error {
                    error.class = FailureClass::Permanent;
                    if error.in_doubt {
                        error.in_doubt = false;
                        error.code = "resolved".into();
                    }
                }
                "failed"
            }
            Verdict::Retry => {
                scope = Thaw::Task(id);
                "retry"
            }
        };
        self.thaw(flow, scope, env);
        self.head.crashes = 0;
        Ok(format!("resolve {label} {word}"))
    }

    fn thaw(&mut self, flow: &Arc<Flow>, scope: Thaw, env: &Env<'_>) {
        let Some(mut root) = self.head.root.take() else { return };
        Walk::new(self, env, &mut Advance { commands: Vec::new(), again: false }).thaw_frame(&mut root, flow, scope);
        self.head.root = Some(root);
    }
}

/// Which settled tasks are to be tried again.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Thaw {
    Nothing,
    Task(u64),
    /// Those that are parked, unless they are in doubt.
    Parked,
    /// Also those that failed or were stopped, in a frame that then goes on from its main steps.
    All,
}

impl Walk<'_> {
    fn thaw_frame(&mut self, frame: &mut Frame, flow: &Arc<Flow>, scope: Thaw) {
        if scope == Thaw::All {
            (frame.closing, frame.expired) = (None, false);
        }
        // A deadline that passed while the run waited for a person would only end it at once.
        if !frame.expired
            && (frame.parked || scope == Thaw::All)
            && frame.deadline.is_some_and(|deadline| deadline <= self.env.now)
        {
            frame.deadline = flow.deadline.map(|deadline| after(self.env.now, deadline));
        }
        let flow = self.run.grown.get(&frame.id).unwrap_or(flow).clone();
        match &mut frame.closing {
            None => self.thaw_cursor(&mut frame.main, &flow, scope),
            Some(closing) => {
                closing.undoing.into_iter().for_each(|id| _ = self.thaw_task(id, scope));
                self.thaw_cursor(&mut closing.finally, &flow, scope);
            }
        }
    }

    fn thaw_cursor(&mut self, cursor: &mut Cursor, flow: &Flow, scope: Thaw) {
        match &mut cursor.work {
            None => {}
            Some(Work::FanOut(items)) => {
                // Only the worst of its failed items is marked as parked, but all of them wait.
                let is_parked = scope == Thaw::Parked
                    && items.active.iter().any(|id| self.task(*id).visit.status == StepStatus::Parked);
                for id in &items.active {
                    self.thaw_task(*id, if is_parked && !self.task(*id).dismissed { Thaw::All } else { scope });
                }
            }
            Some(Work::Parallel { task, branches, .. }) => {
                let scope = if self.thaw_task(*task, scope) { Thaw::All } else { scope };
                branches.iter_mut().for_each(|branch| self.thaw_cursor(branch, flow, scope));
            }
            Some(Work::One { task, child }) => {
                let again = self.thaw_task(*task, scope);
                if again && child.as_deref().is_some_and(is_touched) {
                    self.discard_frame(child.take());
                }
                let callee =
                    cursor.at.as_ref().and_then(|id| flow.step(id)).and_then(Step::call).map(|call| &call.callee);
                if let (Some(frame), Some(Callee::Flow { flow, .. })) = (child, callee) {
                    self.thaw_frame(frame, flow, if again { Thaw::All } else { scope });
                }
            }
        }
    }

    /// Makes a settled task ready again with a full count of retries, and says whether it did.
    fn thaw_task(&mut self, id: u64, scope: Thaw) -> bool {
        let task = self.task(id);
        let again = match (scope, task.visit.status) {
            (Thaw::Task(only), _) => only == id,
            (Thaw::Parked, StepStatus::Parked)
            | (Thaw::All, StepStatus::Parked | StepStatus::Failed | StepStatus::Cancelled) => !is_in_doubt(task),
            _ => false,
        };
        if again {
            let task = self.task_mut(id);
            task.enter(Phase::Ready, StepStatus::Running, None);
            (task.tries, task.fuel, task.since, task.falling_back, task.dismissed) = (0, 0, None, false, false);
            // A person who asks for it gets the attempt, even in a run that is being stopped.
            task.owed = scope == Thaw::Task(id);
            // The arguments are made again, since an upgrade may have changed their types.
            (task.visit.error, task.visit.with) = (None, None);
        }
        again
    }
}

fn conflict(message: impl Into<String>) -> Rejection {
    Rejection::Conflict(message.into())
}

fn is_in_doubt(task: &super::state::Task) -> bool {
    task.visit.error.as_ref().is_some_and(|error| error.in_doubt)
}

/// Whether a compensation or `finally` has begun in `frame`, or in a child that it still holds.
fn is_touched(frame: &Frame) -> bool {
    fn holds_touched(cursor: &Cursor) -> bool {
        match &cursor.work {
            Some(Work::One { child: Some(child), .. }) => is_touched(child),
            Some(Work::Parallel { branches, .. }) => branches.iter().any(holds_touched),
            _ => false,
        }
    }
    frame.closing.as_ref().is_some_and(|closing| closing.touched) || holds_touched(&frame.main)
}

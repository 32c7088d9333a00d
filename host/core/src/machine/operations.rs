//! What people do to a run: cancel, resume, resolve and signal.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::reopen::Reopen;
use super::state::{Outcome, Phase, Task};
use super::{Env, Machine, Urgency};
use crate::failure::FailureClass;
use crate::flow::Flow;
use crate::history::{Action, RunStatus, StepStatus};
use crate::json::Json;
use crate::text::{quote, suggest};
use crate::types::Type;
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
        payload: Json,
    },
    /// A signal through its one-time link.
    Link {
        token: String,
        payload: Json,
    },
}

/// A person's decision on a parked step or compensation.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// It took effect, with this output. Its compensation is registered.
    Succeeded(Value),
    /// It did not take effect, and is not to be tried again. A step fails permanently; a compensation is skipped.
    Failed,
    /// It is safe to try again.
    Retry,
    /// Made by [`Verdict::succeeded_exact`].
    #[doc(hidden)]
    SucceededExact(Json),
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
        let action = self.carry_out(operation, env)?;
        self.record_action(Action { at: env.now, action, by });
        self.outbox.raise_urgency(Urgency::Now);
        Ok(())
    }

    /// Returns what was done, in words, as does each operation below.
    fn carry_out(&mut self, operation: Operation, env: &Env<'_>) -> Result<String, Rejection> {
        let Some(flow) = self.flow.clone() else {
            return match operation {
                Operation::Cancel => self.cancel_without_flow(env),
                _ => Err(conflict("the run's flow cannot be loaded")),
            };
        };
        match operation {
            Operation::Cancel => self.cancel(),
            Operation::Resume { upgrade } => self.resume(flow, upgrade, env),
            Operation::Resolve { verdict, step } => self.resolve(verdict, step.as_deref(), &flow, env),
            Operation::Signal { name, payload } => self.signal(&name, payload, env),
            Operation::Link { token, payload } => self.signal_by_link(&token, payload, env),
        }
    }

    fn record_action(&mut self, action: Action) {
        let actions = &mut self.tables.actions;
        actions.insert(self.head.next_serial(), action);
        if actions.len() > MAX_ACTIONS {
            actions.remove_first();
        }
    }

    /// Every signal that the run can wait for, with the type of its payload.
    pub(super) fn signals(&self) -> impl Iterator<Item = (&String, &Type)> {
        self.flow.iter().chain(self.grown.values()).flat_map(|flow| &flow.signals)
    }

    fn ensure_unfinished(&self) -> Result<(), Rejection> {
        if self.head.status.has_ended() {
            return Err(conflict(format!("the run has already ended as {}", self.head.status)));
        }
        Ok(())
    }

    fn signal(&mut self, name: &str, payload: Json, env: &Env<'_>) -> Result<String, Rejection> {
        let Some((_, ty)) = self.signals().find(|(known, _)| *known == name) else {
            let help = suggest(name, self.signals().map(|(known, _)| known));
            return Err(Rejection::NotFound(format!("the flow waits for no signal {}; {help}", quote(name))));
        };
        self.ensure_unfinished()?;
        let payload = value::conform(&payload, ty)
            .map_err(|why| Rejection::Invalid(format!("the payload does not fit signal `{name}`: {why}")))?;
        if let Some(mailbox) = self.tables.signals.get(&name.to_owned()) {
            let queued_bytes: u64 = mailbox.queue.iter().map(Json::size).sum();
            if mailbox.queue.len() >= MAX_EARLY_SIGNALS || queued_bytes > env.policy.limits.gathered() {
                let message =
                    format!("the queue of early `{name}` signals is full; it holds {MAX_EARLY_SIGNALS} at most");
                return Err(conflict(message));
            }
        }
        self.tables.signals.or_default(name.into()).queue.push_back(payload);
        Ok(format!("signal {name}"))
    }

    fn signal_by_link(&mut self, token: &str, payload: Json, env: &Env<'_>) -> Result<String, Rejection> {
        let Some((name, _)) = self.link(token) else {
            return Err(Rejection::NotFound("this link is not valid, or has been used".into()));
        };
        let action = self.signal(&name, payload, env)?;
        self.tables.signals.or_default(name).generation += 1;
        Ok(action + " by link")
    }

    pub(crate) fn can_cancel(&self) -> Result<(), Rejection> {
        self.ensure_unfinished()?;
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
        let is_parked_in_doubt =
            |task: &Task| task.visit.status == StepStatus::Parked && !task.is_compensation && task.is_in_doubt();
        for id in self.tables.tasks.keys_where(|task| is_parked_in_doubt(task)) {
            if let Some(task) = self.tables.tasks.get_mut(&id) {
                task.dismissed = true;
            }
        }
        Ok("cancel".into())
    }

    fn cancel_without_flow(&mut self, env: &Env<'_>) -> Result<String, Rejection> {
        self.ensure_unfinished()?;
        self.head.status = RunStatus::Cancelled;
        self.end(env.now);
        Ok("cancel, with nothing compensated, since the flow cannot be loaded".into())
    }

    /// Whether `resume` would be accepted.
    pub fn can_resume(&self) -> Result<(), Rejection> {
        let in_doubt =
            |task: Option<u64>| task.and_then(|id| self.tables.tasks.get(&id)).is_some_and(|task| task.is_in_doubt());
        match (self.head.status, &self.head.root) {
            (RunStatus::Failed, Some(root)) if root.is_irreversible() => {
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
        let which = if self.head.status == RunStatus::Failed { Reopen::All } else { Reopen::Parked };
        self.reopen(&flow, which, env);
        self.head.status = RunStatus::Running;
        self.head.ended_at = None;
        self.head.crashes = 0;
        Ok(action)
    }

    fn resolve(
        &mut self,
        verdict: Verdict,
        step: Option<&str>,
        flow: &Arc<Flow>,
        env: &Env<'_>,
    ) -> Result<String, Rejection> {
        let not_parked = || conflict("the run has no such parked step");
        let (id, output_type) = self.find_parked(step).ok_or_else(not_parked)?;
        let task = self.tables.tasks.get_mut(&id).ok_or_else(not_parked)?;
        let action = format!("resolve {} {}", task.visit.id, verdict.name());
        let which = match verdict {
            Verdict::Succeeded(output) => {
                accept_output(task, output.into(), output_type)?;
                Reopen::Nothing
            }
            Verdict::SucceededExact(output) => {
                accept_output(task, output, output_type)?;
                Reopen::Nothing
            }
            Verdict::Failed => {
                accept_failure(task);
                Reopen::Nothing
            }
            Verdict::Retry => Reopen::Task(id),
        };
        self.reopen(flow, which, env);
        self.head.crashes = 0;
        Ok(action)
    }

    /// The first parked task, or the first of the step `label`, and the type of its output if it calls something.
    fn find_parked(&self, label: Option<&str>) -> Option<(u64, Option<Type>)> {
        self.parked.iter().find_map(|parked| {
            let id = parked.task?;
            let task = self.tables.tasks.get(&id)?;
            label.is_none_or(|label| task.visit.id == label).then(|| (id, parked.output.clone()))
        })
    }
}

impl Verdict {
    /// As [`Verdict::Succeeded`], with every number of `output` as it is written there.
    pub fn succeeded_exact(output: &RawValue) -> serde_json::Result<Self> {
        Json::from_raw(output).map(Self::SucceededExact)
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Succeeded(_) | Self::SucceededExact(_) => "succeeded",
            Self::Failed => "failed",
            Self::Retry => "retry",
        }
    }
}

/// Gives a parked task the output that a person supplied, as if its attempt had returned it.
fn accept_output(task: &mut Task, output: Json, ty: Option<Type>) -> Result<(), Rejection> {
    let label = &task.visit.id;
    let made_a_call = task.visit.with.is_some() || task.is_compensation;
    let Some(ty) = ty.filter(|_| made_a_call) else {
        return Err(conflict(format!("step `{label}` made no call that could have succeeded")));
    };
    let output = value::conform(&output, &ty)
        .map_err(|why| Rejection::Invalid(format!("the output does not fit step `{label}`: {why}")))?;
    task.falling_back = false;
    task.enter(Phase::Finished(Outcome::of(Ok(output))), StepStatus::Running, None);
    Ok(())
}

/// Makes a parked task's failure a permanent one, which no longer waits for a person.
fn accept_failure(task: &mut Task) {
    task.dismissed = true;
    if let Some(error) = &mut task.visit.error {
        error.class = FailureClass::Permanent;
        if error.in_doubt {
            error.in_doubt = false;
            error.code = "resolved".into();
        }
    }
}

fn conflict(message: impl Into<String>) -> Rejection {
    Rejection::Conflict(message.into())
}

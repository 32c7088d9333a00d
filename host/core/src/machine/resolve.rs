//! A person's verdict on a parked step, or on the writes that a step left unsettled.

use serde_json::Value;

use super::operations::{Rejection, conflict};
use super::reopen::Reopen;
use super::state::{Outcome, Phase, Task};
use super::step_ref::StepRef;
use super::walk::ParkedCall;
use super::{Env, Machine};
use crate::failure::FailureClass;
use crate::history::{RunStatus, StepStatus};
use crate::json::Json;
use crate::types::Type;
use crate::value;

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

impl Verdict {
    /// As [`Verdict::Succeeded`], from JSON text, keeping every digit of its numbers.
    pub fn succeeded_exact(output: &str) -> serde_json::Result<Self> {
        output.parse().map(Self::SucceededExact)
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn output(&self) -> Option<Json> {
        match self {
            Self::Succeeded(output) => Some(output.into()),
            Self::SucceededExact(output) => Some(output.clone()),
            Self::Failed | Self::Retry => None,
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Succeeded(_) | Self::SucceededExact(_) => "succeeded",
            Self::Failed => "failed",
            Self::Retry => "retry",
        }
    }
}

impl Machine {
    pub(super) fn resolve(
        &mut self,
        verdict: &Verdict,
        step: Option<&StepRef>,
        env: &Env<'_>,
    ) -> Result<String, Rejection> {
        let Some((id, call)) = self.find_parked(step) else {
            return match step {
                Some(step) if step.attempt.is_none() => self.settle_writes(verdict, step),
                _ => Err(self.nothing_parked(step)),
            };
        };
        let flow = self.bound_flow()?;
        let task = self.tables.tasks.get_mut(&id).ok_or_else(|| conflict("the run has no such parked step"))?;
        let mut action = format!("resolve {} {}", task.visit.id, verdict.name());
        if task.is_compensation || task.visit.item.is_some() || task.visit.visit > 1 {
            action += &format!(", for {}", StepRef::of(task));
        }
        // An idempotent step is always safe to try again, so that verdict says nothing of its earlier writes.
        let keeps_doubt = *verdict == Verdict::Retry && call.as_ref().is_some_and(|call| call.is_idempotent);
        let mut which = Reopen::Nothing;
        if let Some(output) = verdict.output() {
            accept_output(task, output, call.map(|call| call.output))?;
        } else if *verdict == Verdict::Retry {
            which = Reopen::Task(id);
        } else {
            accept_failure(task);
        }
        if !keeps_doubt {
            task.doubt = None;
        }
        if *verdict == Verdict::Failed {
            self.forget_writes(id);
        }
        self.reopen(&flow, which, env);
        self.head.crashes = 0;
        Ok(action)
    }

    /// The parked task that `step` names, or else the first, and what it calls.
    fn find_parked(&self, step: Option<&StepRef>) -> Option<(u64, Option<ParkedCall>)> {
        self.parked.iter().find_map(|parked| {
            let marked = self.tables.tasks.get(&parked.task?)?;
            let id = match step {
                Some(step) if !step.names(marked) => self.item_in_doubt_beside(marked, step)?,
                _ => parked.task?,
            };
            Some((id, parked.call.clone()))
        })
    }

    /// Of a fan-out's failed items only one is marked as parked, but a verdict may be given on any that is in doubt.
    fn item_in_doubt_beside(&self, parked: &Task, step: &StepRef) -> Option<u64> {
        let is_sibling = |task: &Task| {
            !parked.is_compensation && task.visit.id == parked.visit.id && task.visit.visit == parked.visit.visit
        };
        let is_wanted = |task: &Task| step.names(task) && task.is_in_doubt() && !task.dismissed;
        self.tables.tasks.keys_where(|task| is_sibling(task) && is_wanted(task)).first().copied()
    }

    /// Takes the writes of a step that is over off the list of unsettled ones. The run's outcome stays as it is.
    fn settle_writes(&mut self, verdict: &Verdict, step: &StepRef) -> Result<String, Rejection> {
        let is_over = |id: &u64| self.head.status == RunStatus::Failed || self.tables.tasks.get(id).is_none();
        let mut named = self.tables.unsettled.keys_where(|writes| writes.iter().any(|write| step.began(write)));
        named.retain(is_over);
        if named.is_empty() {
            return Err(self.nothing_parked(Some(step)));
        }
        // Format 1 listed writes by their step alone, so nobody could name one of them.
        let names_its_visit = |id: &u64| {
            self.tables.unsettled.get(id).is_some_and(|writes| writes.iter().any(|write| write.visit.is_some()))
        };
        if named.len() > 1 && named.iter().any(names_its_visit) {
            return Err(conflict(format!(
                "{step} has unsettled writes from several visits or items; name one of them"
            )));
        }
        if *verdict == Verdict::Retry {
            return Err(conflict(format!(
                "{step} is over, so it cannot be tried again; say whether its write happened"
            )));
        }
        for id in named {
            self.forget_writes(id);
            if let Some(task) = self.tables.tasks.get_mut(&id) {
                task.doubt = None;
                task.write_is_confirmed = *verdict != Verdict::Failed;
            }
        }
        Ok(format!("resolve {} {}, which settles its writes", step.step, verdict.name()))
    }

    fn forget_writes(&mut self, id: u64) {
        self.tables.unsettled.remove(&id);
        if let Some(task) = self.tables.tasks.get_mut(&id) {
            task.writes.clear();
        }
    }

    fn nothing_parked(&self, step: Option<&StepRef>) -> Rejection {
        let parked = self.parked.iter().find_map(|parked| self.tables.tasks.get(&parked.task?));
        match (step, parked) {
            (Some(step), Some(task)) if step.names_entry_of(task) => {
                conflict(format!("{step} is not parked; the step is now at attempt {}", task.visit.attempts.len()))
            }
            (Some(step), Some(task)) => conflict(format!("{step} is not parked; {} is", StepRef::of(task))),
            (Some(step), None) => {
                conflict(format!("the run has no such parked step, and no write of {step} to settle"))
            }
            (None, _) if !self.tables.unsettled.is_empty() => {
                conflict("the run has no such parked step; to settle a write that it lists, name its step")
            }
            _ => conflict("the run has no such parked step"),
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
    // It may stay in the history for a while, beside other items that are parked.
    task.visit.status = StepStatus::Failed;
    if let Some(error) = &mut task.visit.error {
        error.class = FailureClass::Permanent;
        if error.in_doubt {
            error.in_doubt = false;
            error.code = "resolved".into();
        }
    }
}

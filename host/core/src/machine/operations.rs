//! What people do to a run. Cancels, resumes and reruns are here; `resolve` and `signals` have the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queue::LaterStart;
use super::reopen::Reopen;
use super::resolve::Verdict;
use super::sighting::Sighting;
use super::state::{Receipt, Task};
use super::step_ref::StepRef;
use super::{Env, Machine, Spawn, Urgency};
use crate::coordination::PlaceLimits;
use crate::flow::Flow;
use crate::history::{Action, RunStatus, StepStatus};
use crate::json::Json;

/// How many actions a run remembers.
const MAX_ACTIONS: usize = 1000;

#[derive(Debug, Clone)]
pub enum Operation {
    Cancel,
    Resume {
        upgrade: Option<Upgrade>,
        /// Whether it is one of many, in which case a run that has been rerun or dismissed is left alone.
        in_bulk: bool,
    },
    /// Without `step`, it applies to the first parked one.
    Resolve {
        verdict: Verdict,
        step: Option<StepRef>,
    },
    /// Takes a failed run off what needs a person.
    Dismiss,
    /// Starts this new run, in the same commit that records it on its original.
    Rerun(Box<Machine>),
    /// With `wait`, it is refused unless that wait is open.
    Signal {
        name: String,
        payload: Json,
        wait: Option<StepRef>,
    },
    /// A signal through its one-time link.
    Link {
        token: String,
        payload: Json,
    },
    /// The host gives a queued run its place. The store refuses the commit unless it is the run's turn.
    Admit(Option<PlaceLimits>),
    /// The host gives a debounced run the input of a later start.
    Debounce(Box<LaterStart>),
    /// The host cancels a run that `whenFull` replaces or skips. The text says so, for its history.
    Displace(String),
}

/// The newer code that a run is resumed with.
#[derive(Debug, Clone, Default)]
pub struct Upgrade {
    /// The run's flow, checked with `digests` in place of the pinned ones. `None` if nothing is newer.
    pub flow: Option<Arc<Flow>>,
    /// By `FLOW/COMPONENT`.
    pub digests: BTreeMap<String, String>,
    /// As `NAME/OWNER`, the plug-ins that it is to look up again.
    pub plugins: Vec<String>,
}

/// Who asks for an operation.
#[derive(Debug, Clone, Default)]
pub struct Requester {
    /// What the history calls them.
    pub name: Option<String>,
    /// An operation that comes again under one key takes effect once.
    pub idempotency_key: Option<String>,
    /// The operation is refused if the run has changed since this.
    pub seen: Option<Sighting>,
}

/// Why an operation changed nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Rejection {
    /// The run is in no state for it.
    Conflict(String),
    Invalid(String),
    NotFound(String),
    /// It would store something that no step needs yet.
    StorageIsFull,
}

impl Machine {
    /// Carries out `operation`. The machine must have been advanced since it was restored.
    pub fn operate(&mut self, operation: Operation, by: Requester, env: &Env<'_>) -> Result<(), Rejection> {
        let receipt = by.idempotency_key.map(|key| Receipt::of(key, &operation));
        if let Some(receipt) = &receipt
            && self.is_repeat(receipt)?
        {
            return Ok(());
        }
        if let Some(seen) = by.seen {
            self.ensure_unchanged(seen)?;
        }
        if let Some(action) = self.carry_out(operation, env)? {
            let action = Action { at: self.time_of_next_action(env.now), action, by: by.name };
            self.tables.actions.insert_keeping_newest(self.head.next_serial(), action, MAX_ACTIONS);
        }
        if let Some(receipt) = receipt {
            self.keep_receipt(receipt);
        }
        self.outbox.raise_urgency(Urgency::Now);
        Ok(())
    }

    /// Returns what was done, in words, as does each operation. The history leaves out what is only routine.
    fn carry_out(&mut self, operation: Operation, env: &Env<'_>) -> Result<Option<String>, Rejection> {
        let action = match operation {
            Operation::Admit(limits) => return self.admit(limits, env.now).map(|()| None),
            Operation::Debounce(start) => return self.debounce(*start, env.now).map(|()| None),
            Operation::Displace(action) => self.displace(env.now).map(|()| action),
            Operation::Cancel if self.head.status == RunStatus::Queued => {
                self.cancel_queued(env.now);
                Ok("cancel, before it began".into())
            }
            Operation::Cancel if self.flow.is_none() => self.cancel_without_flow(env),
            Operation::Cancel => self.cancel(),
            Operation::Resume { upgrade, in_bulk } => self.resume(upgrade, in_bulk, env),
            Operation::Resolve { verdict, step } => self.resolve(&verdict, step.as_ref(), env),
            Operation::Rerun(run) => self.rerun(run),
            Operation::Dismiss => self.dismiss(env),
            Operation::Signal { name, payload, wait } => {
                self.bound_flow()?;
                self.signal(&name, &payload, wait.as_ref(), env)
            }
            Operation::Link { token, payload } => self.signal_by_link(&token, &payload, env),
        };
        action.map(Some)
    }

    pub(super) fn bound_flow(&self) -> Result<Arc<Flow>, Rejection> {
        self.flow.clone().ok_or_else(|| conflict("the run's flow cannot be loaded"))
    }

    pub(super) fn ensure_unfinished(&self) -> Result<(), Rejection> {
        if self.head.status.has_ended() {
            return Err(conflict(format!("the run has already ended as {}", self.head.status)));
        }
        Ok(())
    }

    /// Whether `cancel` would be accepted.
    pub fn can_cancel(&self) -> Result<(), Rejection> {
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
        let in_doubt = |task: &Task| !task.is_compensation && task.is_in_doubt();
        let tasks = self.tables.tasks.iter().map(|(_, task)| task);
        let parked = tasks.filter(|task| in_doubt(task) && task.visit.status == StepStatus::Parked);
        // By visit, since only one of a fan-out's items is marked as parked.
        let seen: Vec<_> = parked.map(|task| (task.visit.id.clone(), task.visit.visit)).collect();
        let is_seen =
            |task: &Task| seen.iter().any(|(step, visit)| *step == task.visit.id && *visit == task.visit.visit);
        self.tables.tasks.change_where(|task| in_doubt(task) && is_seen(task), |task| task.dismissed = true);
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
            (RunStatus::Failed, _) => self.ensure_resume_repeats_no_write(),
            (status, _) if self.parked.is_empty() => {
                Err(conflict(format!("the run is {status}, and nothing in it is parked")))
            }
            _ if self.parked.iter().all(|parked| in_doubt(parked.task)) => {
                Err(conflict("the outcome of a write is in doubt; find out what happened, then use `resolve`"))
            }
            _ => Ok(()),
        }
    }

    fn ensure_resume_repeats_no_write(&self) -> Result<(), Rejection> {
        for (_, task) in self.tables.tasks.iter() {
            let step = StepRef::of(task);
            if task.write_is_confirmed {
                return Err(conflict(format!(
                    "the write of {step} is known to have happened, and this would repeat it"
                )));
            }
            // Only format 1 let a step fail cleanly with its write unanswered.
            if task.doubt.is_some() && !task.is_in_doubt() {
                return Err(conflict(format!(
                    "a write of {step} got no answer; if it did not happen, `resolve` it as failed"
                )));
            }
        }
        Ok(())
    }

    fn resume(&mut self, upgrade: Option<Upgrade>, in_bulk: bool, env: &Env<'_>) -> Result<String, Rejection> {
        self.bound_flow()?;
        let goes_on_already = std::mem::take(&mut self.has_left_parking);
        if !goes_on_already {
            self.can_resume()?;
        }
        if in_bulk && let Some(rerun) = &self.head.rerun {
            return Err(conflict(format!("it has been run again as {rerun}")));
        }
        if in_bulk && self.head.dismissed_at.is_some() {
            return Err(conflict("it has been dismissed"));
        }
        let action = match upgrade {
            None => "resume".to_owned(),
            Some(upgrade) => format!("resume{}", self.take_upgrade(upgrade)?),
        };
        if goes_on_already {
            return Ok(action);
        }
        let flow = self.bound_flow()?;
        let which = if self.head.status == RunStatus::Failed { Reopen::All } else { Reopen::Parked };
        self.reopen(&flow, which, env);
        self.head.status = RunStatus::Running;
        self.head.ended_at = None;
        self.head.dismissed_at = None;
        self.head.crashes = 0;
        Ok(action)
    }

    /// Returns what has changed, in words.
    fn take_upgrade(&mut self, upgrade: Upgrade) -> Result<String, Rejection> {
        let Some(flow) = upgrade.flow else { return Ok(", and nothing is newer".into()) };
        self.bind(flow)
            .map_err(|why| conflict(format!("the steps that the run added no longer pass the checker: {why}")))?;
        let own = format!("{}/", self.head.flow);
        let describe = |(name, digest): (&String, _)| format!(" {}={digest}", name.strip_prefix(&own).unwrap_or(name));
        let mut changes: String = upgrade.digests.iter().map(describe).collect();
        for path in &upgrade.plugins {
            self.tables.plugins.remove(path);
            changes += &format!(" {path}");
        }
        self.head.upgrades.extend(upgrade.digests);
        Ok(changes)
    }

    fn dismiss(&mut self, env: &Env<'_>) -> Result<String, Rejection> {
        if self.head.status != RunStatus::Failed {
            return Err(conflict(format!("the run is {}, and only a failed one can be dismissed", self.head.status)));
        }
        self.head.dismissed_at.get_or_insert(env.now);
        Ok("dismiss".into())
    }

    pub fn can_rerun(&self) -> Result<(), Rejection> {
        if !self.head.status.has_ended() {
            return Err(conflict(format!("the run is {}; cancel it before running it again", self.head.status)));
        }
        Ok(())
    }

    fn rerun(&mut self, run: Box<Machine>) -> Result<String, Rejection> {
        self.can_rerun()?;
        let action = format!("rerun as {}", run.id());
        self.head.rerun = Some(run.id().into());
        self.outbox.spawns.push(Spawn::Rerun(run));
        Ok(action)
    }
}

pub(super) fn conflict(message: impl Into<String>) -> Rejection {
    Rejection::Conflict(message.into())
}

//! An attempt as the machine asks for it, and what the machine takes in of it: its writes, its result and its cost.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Machine;
use super::outbox::Urgency;
use super::plugins::{PluginCall, PluginCode, PluginVersion};
use super::state::{Outcome, Phase};
use crate::failure::Failure;
use crate::flow::{CallRole, Callee, Export, Flow, Site};
use crate::history::Attempt;
use crate::json::Json;
use crate::label::Tag;
use crate::metering::{Cost, Meter, period_of};
use crate::policy::AttemptLimits;
use crate::recording::Recording;

/// Names one attempt. A result under any other id is stale.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub(super) task: u64,
    pub(super) serial: u64,
}

impl AttemptId {
    /// The place in the history of the entry that the attempt belongs to.
    pub fn place(self) -> u64 {
        self.task
    }

    /// No other attempt of the run that is committed has it, so it also numbers the attempt's recording.
    pub fn serial(self) -> u64 {
        self.serial
    }
}

/// One attempt to make.
#[derive(Debug, Clone)]
pub struct AttemptSpec {
    pub id: AttemptId,
    pub step: String,
    /// Which visit to the step it belongs to, and which item of a fan-out.
    pub visit: u32,
    pub item: Option<u64>,
    /// From 1.
    pub number: u32,
    pub idempotency_key: String,
    /// A function, a request or mail. Child flows run inside the machine.
    pub callee: Callee,
    pub args: Json,
    pub limits: AttemptLimits,
    pub is_fallback: bool,
    pub is_compensation: bool,
    pub cache: Option<Duration>,
    /// The flow that the attempt may add steps to, and its own step in it.
    pub may_grow: Option<(Arc<Flow>, String)>,
    pub plugin: Option<PluginCall>,
}

impl AttemptSpec {
    /// A first attempt that no machine has asked for, such as a replay. Its idempotency key is the name of its step.
    pub fn outside_a_run(step: &str, export: Export, args: Json, limits: AttemptLimits) -> Self {
        Self {
            id: AttemptId::default(),
            step: step.into(),
            visit: 1,
            item: None,
            number: 1,
            idempotency_key: step.into(),
            callee: Callee::Function(export),
            args,
            limits,
            is_fallback: false,
            is_compensation: false,
            cache: None,
            may_grow: None,
            plugin: None,
        }
    }

    pub fn site(&self) -> Site {
        let role = CallRole::of(self.is_compensation, self.is_fallback);
        Site { step: self.step.clone(), item: self.item, role }
    }

    /// Whether it only looks for a plug-in.
    pub fn is_look_up(&self) -> bool {
        self.plugin.as_ref().is_some_and(|call| matches!(call.code, PluginCode::Unknown(_)))
    }
}

/// How an attempt ended.
#[derive(Debug, Clone)]
pub struct AttemptResult {
    /// `None` for a cache hit.
    pub attempt: Option<Attempt>,
    pub result: Result<Json, Failure>,
    /// Whether the host ended it, so that the guest could not say what became of its writes.
    pub cut_short: bool,
    /// Why an outside write that may have left the host got no answer.
    pub lost_answer: Option<String>,
    /// Whether an HTTP write was answered 409, as one is while an earlier request with its key is still under way.
    pub met_conflict: bool,
    /// The flow with the attempt's additions, checked.
    pub grown: Option<Arc<Flow>>,
}

impl AttemptResult {
    /// Of an attempt that was not cut short, and of whose writes there is nothing to say.
    pub fn new(attempt: Option<Attempt>, result: Result<Json, Failure>) -> Self {
        Self { attempt, result, cut_short: false, lost_answer: None, met_conflict: false, grown: None }
    }

    /// Of a cache hit, for which no attempt was made.
    pub fn cached(output: impl Into<Json>) -> Self {
        Self::new(None, Ok(output.into()))
    }

    /// Of an attempt that failed without being cut short.
    pub fn failed(attempt: Attempt, failure: Failure) -> Self {
        Self::new(Some(attempt), Err(failure))
    }
}

/// What an attempt under way tells the machine.
#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "an event is only ever an argument, and a box would cost each attempt")]
pub enum AttemptEvent {
    Finished(AttemptResult),
    /// Answers the look-up of the plug-in `NAME/OWNER`. `None` if its owner has none that fits.
    PluginFound {
        path: String,
        found: Option<PluginVersion>,
    },
    /// The attempt wants to write outside. It may once the next commit is on disk.
    Intends {
        effect: String,
        target: String,
    },
    /// The write that it intended never left the host.
    Withdraws {
        effect: String,
        target: String,
    },
}

/// The attempt is not the one that the run is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stale;

impl Machine {
    pub fn apply(&mut self, attempt_id: AttemptId, event: AttemptEvent, now: Timestamp) -> Result<(), Stale> {
        // Asking for a task to change puts it in the next commit, so look first.
        let phase = self.tables.tasks.get(&attempt_id.task).map(|task| &task.phase);
        if !matches!(phase, Some(Phase::Attempting(serial)) if *serial == attempt_id.serial) {
            return Err(Stale);
        }
        let task = self.tables.tasks.get_mut(&attempt_id.task).ok_or(Stale)?;
        match event {
            AttemptEvent::Finished(AttemptResult { attempt, result, cut_short, lost_answer, met_conflict, grown }) => {
                self.head.crashes = 0;
                let outcome_weight = result.as_ref().map_or_else(Failure::size, Json::weight);
                self.outbox.grow(outcome_weight + attempt.as_ref().map_or(0, Attempt::weight));
                if task.writes_in_attempt > 0 {
                    self.outbox.raise_urgency(Urgency::Soon);
                }
                match attempt {
                    Some(attempt) => task.record_attempt(attempt, result.as_ref().err()),
                    None => task.visit.cached = true,
                }
                if let Err(failure) = &result {
                    if let Some(cause) = lost_answer {
                        task.note_lost_answer(&cause);
                    } else if cut_short && matches!(failure.code.as_str(), "invalid-output" | "output-too-large") {
                        task.note_refused_output(&failure.message);
                    } else if cut_short {
                        task.note_cut_short(&failure.message);
                    }
                }
                task.phase = Phase::Finished(Outcome { result, met_conflict, grown });
            }
            AttemptEvent::PluginFound { path, found } => self.take_plugin(attempt_id, path, found),
            AttemptEvent::Intends { effect, target } => {
                task.begin_write(effect, target, now);
                self.outbox.raise_urgency(Urgency::Soon);
            }
            AttemptEvent::Withdraws { effect, target } => task.withdraw_write(&effect, &target),
        }
        Ok(())
    }

    /// Has the next commit carry the cost of an attempt whose result has just been applied.
    pub fn charge(&mut self, spec: &AttemptSpec, started_at: Timestamp, cost: Cost, has_failed: bool) {
        let own = spec.plugin.as_ref().filter(|call| call.own().is_some());
        let component = match spec.callee.plugin() {
            Some(plugin) if own.is_none() => &plugin.like,
            _ => spec.callee.component().unwrap_or_default(),
        };
        let owner = spec.plugin.as_ref().map(|call| call.owner.clone()).unwrap_or_default();
        let meter =
            Meter { period: period_of(started_at), flow: self.head.flow.clone(), component: component.into(), owner };
        // One that was refused, as by a breaker, never ran.
        if cost.fuel > 0 || cost.micros > 0 {
            self.outbox.costs.push((meter, cost));
        }
        if has_failed && let Some(call) = own {
            self.outbox.tags.push(Tag::failed_plugin(&call.path));
        }
    }

    /// Likewise for its recording.
    pub fn keep_recording(&mut self, attempt: AttemptId, recording: Arc<Recording>) {
        self.outbox.grow(recording.weight());
        self.outbox.recordings.push((attempt.serial, recording));
    }
}

//! One entry of the history while it can still change: its phase, its attempts and its outside writes.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::flow::rows::Batch;
use crate::history::{Attempt, ExactVisit, MAX_LISTED_ATTEMPTS, StepStatus, Unsettled};
use crate::json::Json;

/// How many different outside writes of one step are listed as unsettled.
const MAX_LISTED_WRITES: usize = 100;

/// A visit, an item or a compensation. Its id is its place in the history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Task {
    pub visit: ExactVisit,
    pub phase: Phase,
    /// Whether it is the compensation of the entry with its id.
    #[serde(rename = "undoes")]
    pub is_compensation: bool,
    /// The attempts that count against `retry`: those since it began or was last resumed.
    pub tries: u32,
    /// The fuel that those attempts burned.
    pub fuel: u64,
    /// When the first of those attempts started.
    #[serde(rename = "since")]
    pub first_try_at: Option<Timestamp>,
    #[serde(rename = "number")]
    pub total_attempts: u32,
    /// Whether its own attempts are over, and its fallback is being asked.
    pub falling_back: bool,
    /// Outside writes begun by any of its attempts.
    pub writes: Vec<Write>,
    /// How many outside writes the current attempt has begun.
    #[serde(rename = "writing")]
    pub writes_in_attempt: u32,
    /// It runs again even if the run is being stopped: a crash hid the outcome of its writes, or a person asked.
    #[serde(rename = "owed")]
    pub must_rerun: bool,
    /// A person has accepted its failure.
    pub dismissed: bool,
    /// Why it is unknown whether one of its outside writes took effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubt: Option<String>,
    /// It has failed, and a person has said that its write happened all the same.
    #[serde(default, rename = "confirmed", skip_serializing_if = "is_default")]
    pub write_is_confirmed: bool,
    /// The signal that it waits for, if it is such a wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Option<String>,
    /// The memory that the large parts of its arguments take which were built for it alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub built: u64,
    /// Whether its step's `if` has held. That is asked once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub condition_held: bool,
    /// Where its rows are, if it is an item of a fan-out over a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Box<Batch>>,
    /// Whose plug-in it calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plugin_owner: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Write {
    pub what: Unsettled,
    pub times: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) enum Phase {
    Ready,
    /// The attempt with this serial number is under way.
    Attempting(u64),
    /// Its child flow or its branches are running.
    Nested,
    /// Until `visit.next_attempt_at`, or a signal.
    Waiting,
    /// The host died after the attempt began an outside write.
    Interrupted,
    /// An attempt has ended, and the next walk decides what follows.
    #[serde(rename = "Answered")]
    Finished(Outcome),
    /// `visit.status` says how.
    Settled,
}

/// How an attempt ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Outcome {
    pub result: Result<Json, Failure>,
    #[serde(default)]
    pub met_conflict: bool,
    /// Taken by the walk that follows the attempt, so no commit ever sees it.
    #[serde(skip)]
    pub grown: Option<Arc<Flow>>,
}

impl Outcome {
    pub(in crate::machine) fn of(result: Result<Json, Failure>) -> Self {
        Self { result, met_conflict: false, grown: None }
    }
}

impl Task {
    pub(in crate::machine) fn new(id: String, visit: u32, item: Option<u64>) -> Box<Self> {
        let visit = ExactVisit {
            id,
            visit,
            item,
            digest: None,
            plugin: None,
            fallback_plugin: None,
            fallback_with: None,
            waiting_since: None,
            signal: None,
            prompt: None,
            answered_at: None,
            with: None,
            output: None,
            status: StepStatus::Running,
            attempts: Vec::new(),
            next_attempt_at: None,
            fallback: None,
            error: None,
            cached: false,
            compensation: None,
        };
        Box::new(Self {
            visit,
            phase: Phase::Ready,
            is_compensation: false,
            tries: 0,
            fuel: 0,
            first_try_at: None,
            total_attempts: 0,
            falling_back: false,
            writes: Vec::new(),
            writes_in_attempt: 0,
            must_rerun: false,
            dismissed: false,
            doubt: None,
            write_is_confirmed: false,
            awaits: None,
            built: 0,
            condition_held: false,
            batch: None,
            plugin_owner: None,
        })
    }

    /// Enters a finished attempt, or the fallback, in the history.
    pub(in crate::machine) fn record_attempt(&mut self, mut attempt: Attempt, error: Option<&Failure>) {
        attempt.error = error.cloned();
        if self.falling_back {
            self.visit.fallback = Some(attempt);
            return;
        }
        self.tries += 1;
        self.total_attempts += 1;
        self.fuel = self.fuel.saturating_add(attempt.fuel);
        self.first_try_at.get_or_insert(attempt.started_at);
        if self.visit.attempts.len() >= MAX_LISTED_ATTEMPTS {
            self.visit.attempts.remove(MAX_LISTED_ATTEMPTS / 2);
        }
        self.visit.attempts.push(attempt);
    }

    /// Notes an outside write that the current attempt is about to begin.
    pub(in crate::machine) fn begin_write(&mut self, effect: String, target: String, now: Timestamp) {
        self.writes_in_attempt += 1;
        if let Some(write) = self.find_write(&effect, &target) {
            write.times += 1;
        } else if self.writes.len() < MAX_LISTED_WRITES {
            let what = Unsettled {
                step: self.visit.id.clone(),
                effect,
                target,
                at: now,
                visit: None,
                item: None,
                compensation: false,
                in_doubt: false,
            };
            self.writes.push(Write { what, times: 1 });
        }
    }

    /// Takes back a write that never left the host.
    pub(in crate::machine) fn withdraw_write(&mut self, effect: &str, target: &str) {
        self.writes_in_attempt = self.writes_in_attempt.saturating_sub(1);
        if let Some(write) = self.find_write(effect, target) {
            write.times -= 1;
        }
        self.writes.retain(|write| write.times > 0);
    }

    fn find_write(&mut self, effect: &str, target: &str) -> Option<&mut Write> {
        self.writes.iter_mut().find(|write| write.what.effect == effect && write.what.target == target)
    }

    pub(in crate::machine) fn is_settled(&self) -> bool {
        matches!(self.phase, Phase::Settled)
    }

    /// Whether it has failed in doubt.
    pub(in crate::machine) fn is_in_doubt(&self) -> bool {
        self.visit.error.as_ref().is_some_and(|error| error.in_doubt)
    }

    pub(in crate::machine) fn enter(&mut self, phase: Phase, status: StepStatus, until: Option<Timestamp>) {
        self.phase = phase;
        self.visit.status = status;
        self.visit.next_attempt_at = until;
    }
}

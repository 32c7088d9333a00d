//! The exact values behind the `serde_json::Value` fields of [`Run`] and [`Visit`].
//!
//! Those fields are public, and can hold a number only as a 64-bit integer or a float. Each therefore has the value
//! that it was made from beside it. The twins here have exact values in those fields: they are what is serialized.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Action, Attempt, Run, RunStatus, StepStatus, Unsettled, Visit};
use crate::failure::Failure;
use crate::json::Json;

/// The value that a public field was made from.
#[derive(Clone, Default)]
pub(super) struct Original(Json);

impl Original {
    /// The original, unless a program has changed the field since.
    fn of(&self, field: &Value) -> Json {
        if self.0.rounds_to(field) { self.0.clone() } else { field.into() }
    }

    /// Sets both the original and its field to what `replace` makes of each scalar.
    fn replace_scalars(&mut self, field: &mut Arc<Value>, replace: &impl Fn(&Json) -> Option<Json>) {
        let before = self.of(field);
        self.0 = before.replace_scalars(replace);
        if !self.0.is_clone_of(&before) {
            *field = rounded(&self.0);
        }
    }
}

/// Runs and visits are compared by their public fields.
impl PartialEq for Original {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for Original {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

fn rounded(value: &Json) -> Arc<Value> {
    Arc::new(value.to_value())
}

impl Run {
    /// [`Run::input`] as JSON text, with every number as it was given. A `Value` rounds those that are no 64-bit integer or float.
    pub fn exact_input(&self) -> String {
        input_of(self).to_string()
    }

    /// [`Run::record`] as JSON text, with every number as it was given.
    pub fn exact_record(&self) -> String {
        record_of(self).to_string()
    }
}

impl Visit {
    /// [`Visit::with`] as JSON text, with every number as it was given.
    pub fn exact_with(&self) -> Option<String> {
        Some(self.original_with.of(self.with.as_ref()?).to_string())
    }

    /// [`Visit::output`] as JSON text, with every number as it was given.
    pub fn exact_output(&self) -> Option<String> {
        Some(output_of(self)?.to_string())
    }
}

/// The input of `run`, exactly.
pub fn input_of(run: &Run) -> Json {
    run.original_input.of(&run.input)
}

/// The record of `run`, exactly.
pub fn record_of(run: &Run) -> Json {
    run.original_record.of(&run.record)
}

/// The output of `visit`, exactly.
pub fn output_of(visit: &Visit) -> Option<Json> {
    Some(visit.original_output.of(visit.output.as_ref()?))
}

/// Changes the input and the record of `run`, in both their forms. See [`Json::replace_scalars`].
pub fn replace_in_run(run: &mut Run, replace: &impl Fn(&Json) -> Option<Json>) {
    run.original_input.replace_scalars(&mut run.input, replace);
    run.original_record.replace_scalars(&mut run.record, replace);
}

/// Changes the arguments and the output of `visit`, in both their forms. See [`Json::replace_scalars`].
pub fn replace_in_visit(visit: &mut Visit, replace: &impl Fn(&Json) -> Option<Json>) {
    if let Some(with) = &mut visit.with {
        visit.original_with.replace_scalars(with, replace);
    }
    if let Some(output) = &mut visit.output {
        visit.original_output.replace_scalars(output, replace);
    }
}

/// A [`Run`] with exact values.
#[derive(Serialize, Deserialize)]
#[serde(rename = "Run", rename_all = "camelCase")]
pub(crate) struct ExactRun {
    pub id: String,
    pub flow: String,
    pub version: u32,
    pub key: Option<String>,
    pub status: RunStatus,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub input: Json,
    pub record: Json,
    pub unsettled: Vec<Unsettled>,
    pub error: Option<Failure>,
    pub awaiting: Vec<String>,
    pub origin: Option<String>,
    pub actions: Vec<Action>,
    pub step_count: u64,
    pub steps: Vec<Visit>,
}

impl From<ExactRun> for Run {
    fn from(run: ExactRun) -> Self {
        Self {
            id: run.id,
            flow: run.flow,
            version: run.version,
            key: run.key,
            status: run.status,
            started_at: run.started_at,
            ended_at: run.ended_at,
            input: rounded(&run.input),
            record: rounded(&run.record),
            unsettled: run.unsettled,
            error: run.error,
            awaiting: run.awaiting,
            origin: run.origin,
            actions: run.actions,
            step_count: run.step_count,
            steps: run.steps,
            original_input: Original(run.input),
            original_record: Original(run.record),
        }
    }
}

impl From<Run> for ExactRun {
    fn from(run: Run) -> Self {
        Self {
            id: run.id,
            flow: run.flow,
            version: run.version,
            key: run.key,
            status: run.status,
            started_at: run.started_at,
            ended_at: run.ended_at,
            input: run.original_input.of(&run.input),
            record: run.original_record.of(&run.record),
            unsettled: run.unsettled,
            error: run.error,
            awaiting: run.awaiting,
            origin: run.origin,
            actions: run.actions,
            step_count: run.step_count,
            steps: run.steps,
        }
    }
}

/// A [`Visit`] with exact values. The machine works on these, and the store keeps them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename = "Visit", rename_all = "camelCase")]
pub(crate) struct ExactVisit {
    pub id: String,
    pub visit: u32,
    pub item: Option<u64>,
    pub digest: Option<String>,
    pub with: Option<Json>,
    pub output: Option<Json>,
    pub status: StepStatus,
    pub attempts: Vec<Attempt>,
    pub next_attempt_at: Option<Timestamp>,
    pub fallback: Option<Attempt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensation: Option<Box<Visit>>,
}

impl From<ExactVisit> for Visit {
    fn from(visit: ExactVisit) -> Self {
        Self {
            id: visit.id,
            visit: visit.visit,
            item: visit.item,
            digest: visit.digest,
            with: visit.with.as_ref().map(rounded),
            output: visit.output.as_ref().map(rounded),
            status: visit.status,
            attempts: visit.attempts,
            next_attempt_at: visit.next_attempt_at,
            fallback: visit.fallback,
            error: visit.error,
            cached: visit.cached,
            compensation: visit.compensation,
            original_with: Original(visit.with.unwrap_or_default()),
            original_output: Original(visit.output.unwrap_or_default()),
        }
    }
}

impl From<Visit> for ExactVisit {
    fn from(visit: Visit) -> Self {
        Self {
            id: visit.id,
            visit: visit.visit,
            item: visit.item,
            digest: visit.digest,
            with: visit.with.map(|with| visit.original_with.of(&with)),
            output: visit.output.map(|output| visit.original_output.of(&output)),
            status: visit.status,
            attempts: visit.attempts,
            next_attempt_at: visit.next_attempt_at,
            fallback: visit.fallback,
            error: visit.error,
            cached: visit.cached,
            compensation: visit.compensation,
        }
    }
}

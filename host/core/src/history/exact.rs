//! The exact values behind the `serde_json::Value` fields of [`Run`] and [`Visit`].
//!
//! Those fields are public, and can hold a number only as a 64-bit integer or a float. Each therefore has the value
//! that it was made from beside it. The twins here have exact values in those fields. They are what the host works with
//! and what is serialized, so a `Value` is built only for a program that uses the library.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Action, Attempt, PluginChoice, Run, RunStatus, StepStatus, Unsettled, Visit};
use crate::failure::Failure;
use crate::json::Json;
use crate::label::Labels;
use crate::stored::{Contents, Row};

/// The value that a public field was made from.
#[derive(Clone, Default)]
pub(super) struct Original(Json);

impl Original {
    /// A program may keep a run for as long as it likes, so this must not hold on to the tenant's memory.
    fn new(value: Option<&Json>) -> Self {
        Self(value.map(Json::detached).unwrap_or_default())
    }

    /// The original, unless a program has changed the field since.
    fn of(&self, field: &Value) -> Json {
        if self.0.rounds_to(field) { self.0.clone() } else { field.into() }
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

    /// [`Run::output`] as JSON text, with every number as it was given.
    pub fn exact_output(&self) -> Option<String> {
        Some(self.original_output.of(self.output.as_ref()?).to_string())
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

/// The output of `run` or, if it has none, its record, exactly.
pub fn result_of(run: &Run) -> Json {
    run.output.as_ref().map_or_else(|| record_of(run), |output| run.original_output.of(output))
}

/// The output of `visit`, exactly.
pub fn output_of(visit: &Visit) -> Option<Json> {
    Some(visit.original_output.of(visit.output.as_ref()?))
}

/// A [`Run`] with exact values.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename = "Run", rename_all = "camelCase")]
pub struct ExactRun {
    pub id: String,
    pub flow: String,
    pub version: u32,
    pub key: Option<String>,
    pub status: RunStatus,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub input: Json,
    pub record: Json,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub output: Option<Json>,
    pub unsettled: Vec<Unsettled>,
    pub error: Option<Failure>,
    pub awaiting: Vec<String>,
    pub origin: Option<String>,
    pub actions: Vec<Action>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PluginChoice>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting_events: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begins_at: Option<Timestamp>,
    pub step_count: u64,
    pub steps: Vec<ExactVisit>,
}

/// An output of null is still one.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl ExactRun {
    /// Its output or, if it has none, its record.
    pub fn result(&self) -> &Json {
        self.output.as_ref().unwrap_or(&self.record)
    }

    /// Roughly the size of its JSON.
    pub fn size(&self) -> u64 {
        let output = self.output.as_ref().map_or(0, Json::size);
        self.input.size() + self.record.size() + output + self.steps.iter().map(ExactVisit::size).sum::<u64>()
    }

    /// Replaces each of the users' values in it.
    pub fn map_values(&mut self, replace: &impl Fn(&Json) -> Json) {
        self.input = replace(&self.input);
        self.record = replace(&self.record);
        self.output = self.output.as_ref().map(replace);
        for visit in &mut self.steps {
            visit.map_values(replace);
        }
    }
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
            output: run.output.as_ref().map(rounded),
            unsettled: run.unsettled,
            error: run.error,
            awaiting: run.awaiting,
            origin: run.origin,
            actions: run.actions,
            labels: run.labels,
            dismissed_at: run.dismissed_at,
            plugins: run.plugins,
            awaiting_events: run.awaiting_events,
            concurrency_key: run.concurrency_key,
            begins_at: run.begins_at,
            step_count: run.step_count,
            steps: run.steps.into_iter().map(Into::into).collect(),
            original_input: Original::new(Some(&run.input)),
            original_record: Original::new(Some(&run.record)),
            original_output: Original::new(run.output.as_ref()),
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
            output: run.output.map(|output| run.original_output.of(&output)),
            unsettled: run.unsettled,
            error: run.error,
            awaiting: run.awaiting,
            origin: run.origin,
            actions: run.actions,
            labels: run.labels,
            dismissed_at: run.dismissed_at,
            plugins: run.plugins,
            awaiting_events: run.awaiting_events,
            concurrency_key: run.concurrency_key,
            begins_at: run.begins_at,
            step_count: run.step_count,
            steps: run.steps.into_iter().map(Into::into).collect(),
        }
    }
}

/// A [`Visit`] with exact values. The machine works on these, and the store keeps them.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename = "Visit", rename_all = "camelCase")]
pub struct ExactVisit {
    pub id: String,
    pub visit: u32,
    pub item: Option<u64>,
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_plugin: Option<String>,
    pub with: Option<Json>,
    pub output: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub fallback_with: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// Always text. As a value it is charged, shared and masked as the others are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_at: Option<Timestamp>,
    pub status: StepStatus,
    pub attempts: Vec<Attempt>,
    pub next_attempt_at: Option<Timestamp>,
    pub fallback: Option<Attempt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compensation: Option<Box<ExactVisit>>,
}

impl ExactVisit {
    /// Reads the documents of an entry of the history and of its compensation.
    pub fn decode(visit: &str, compensation: Option<&str>, contents: &Contents) -> serde_json::Result<Self> {
        let mut visit: Self = contents.decode(visit)?;
        if let Some(compensation) = compensation {
            visit.set_compensation(contents.decode(compensation)?);
        }
        Ok(visit)
    }

    pub fn set_compensation(&mut self, compensation: Self) {
        match compensation.status {
            StepStatus::Succeeded => self.status = StepStatus::Compensated,
            StepStatus::Parked => self.status = StepStatus::Parked,
            _ => {}
        }
        self.compensation = Some(Box::new(compensation));
    }

    /// Whether it is a wait for a signal or an event that went on by its `onTimeout`.
    pub fn has_timed_out(&self) -> bool {
        let needs_answer = self.waiting_since.is_some() && (self.signal.is_some() || self.with.is_some());
        self.status == StepStatus::Succeeded && needs_answer && self.answered_at.is_none()
    }

    /// Roughly the size of its JSON.
    pub fn size(&self) -> u64 {
        let compensation = self.compensation.as_deref().map_or(0, Self::size);
        self.own_weight() + self.values().map(Json::size).sum::<u64>() + compensation
    }

    /// Replaces each of the users' values in it.
    pub fn map_values(&mut self, replace: &impl Fn(&Json) -> Json) {
        for value in self.values_mut() {
            *value = replace(value);
        }
        if let Some(compensation) = &mut self.compensation {
            compensation.map_values(replace);
        }
    }
}

/// Its compensation is a row of its own.
impl Row for ExactVisit {
    fn values(&self) -> impl Iterator<Item = &Json> {
        self.with.iter().chain(&self.output).chain(&self.fallback_with).chain(&self.prompt)
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        self.with.iter_mut().chain(&mut self.output).chain(&mut self.fallback_with).chain(&mut self.prompt)
    }

    fn own_weight(&self) -> u64 {
        let attempts: u64 = self.attempts.iter().chain(&self.fallback).map(Attempt::weight).sum();
        (size_of::<Self>() + self.id.len()) as u64 + attempts + self.error.as_ref().map_or(0, Failure::size)
    }
}

impl Attempt {
    /// Roughly the memory that it takes.
    pub(crate) fn weight(&self) -> u64 {
        let calls: usize = self.calls.iter().map(|call| size_of_val(call) + call.target.len()).sum();
        (size_of::<Self>() + self.log.len() + calls) as u64 + self.error.as_ref().map_or(0, Failure::size)
    }
}

impl From<ExactVisit> for Visit {
    fn from(visit: ExactVisit) -> Self {
        Self {
            id: visit.id,
            visit: visit.visit,
            item: visit.item,
            digest: visit.digest,
            plugin: visit.plugin,
            fallback_plugin: visit.fallback_plugin,
            with: visit.with.as_ref().map(rounded),
            output: visit.output.as_ref().map(rounded),
            fallback_with: visit.fallback_with.as_ref().map(rounded),
            waiting_since: visit.waiting_since,
            signal: visit.signal,
            prompt: visit.prompt.as_ref().and_then(Json::as_str).map(String::from),
            answered_at: visit.answered_at,
            status: visit.status,
            attempts: visit.attempts,
            next_attempt_at: visit.next_attempt_at,
            fallback: visit.fallback,
            error: visit.error,
            cached: visit.cached,
            compensation: visit.compensation.map(|compensation| Box::new((*compensation).into())),
            original_with: Original::new(visit.with.as_ref()),
            original_fallback_with: Original::new(visit.fallback_with.as_ref()),
            original_output: Original::new(visit.output.as_ref()),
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
            plugin: visit.plugin,
            fallback_plugin: visit.fallback_plugin,
            with: visit.with.map(|with| visit.original_with.of(&with)),
            output: visit.output.map(|output| visit.original_output.of(&output)),
            fallback_with: visit.fallback_with.map(|with| visit.original_fallback_with.of(&with)),
            waiting_since: visit.waiting_since,
            signal: visit.signal,
            prompt: visit.prompt.map(Json::from),
            answered_at: visit.answered_at,
            status: visit.status,
            attempts: visit.attempts,
            next_attempt_at: visit.next_attempt_at,
            fallback: visit.fallback,
            error: visit.error,
            cached: visit.cached,
            compensation: visit.compensation.map(|compensation| Box::new((*compensation).into())),
        }
    }
}

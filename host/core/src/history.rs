//! A run as people and programs see it. These shapes are also what the store keeps.

mod exact;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::exact::Original;
pub use self::exact::{ExactRun, ExactVisit, input_of, output_of, record_of, result_of};
use crate::failure::Failure;
use crate::text::named_enum;

/// How many attempts of one visit the history keeps: the first half and the newest half.
pub const MAX_LISTED_ATTEMPTS: usize = 200;

named_enum! {
    /// Where a run stands.
    #[non_exhaustive]
    pub enum RunStatus {
        /// An attempt is under way, or waits for a slot.
        Running = "running",
        /// It waits for a time, a signal or an event.
        Waiting = "waiting",
        /// It waits for a person.
        Parked = "parked",
        /// It reached its end.
        Completed = "completed",
        /// A failure that nothing handled unwound it.
        Failed = "failed",
        /// A cancel unwound it.
        Cancelled = "cancelled",
        /// It is stored, and has not begun: it waits for a place, for its time, or for its flow to be unpaused.
        Queued = "queued",
    }
}

impl RunStatus {
    /// Whether the run is completed, failed or cancelled.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

/// Whether a run has ended or parked, and so goes no further by itself.
pub fn is_at_rest(status: RunStatus) -> bool {
    status.has_ended() || status == RunStatus::Parked
}

named_enum! {
    /// Where one visit to a step stands.
    #[non_exhaustive]
    pub enum StepStatus {
        /// An attempt is under way, or waits for a slot.
        Running = "running",
        /// It waits for its next attempt, a time or a signal.
        Waiting = "waiting",
        /// It waits for a person.
        Parked = "parked",
        /// It gave its output.
        Succeeded = "succeeded",
        /// It failed, and its fallback gave the output.
        Degraded = "degraded",
        /// It failed for good.
        Failed = "failed",
        /// It succeeded, and was undone later.
        Compensated = "compensated",
        /// It was stopped.
        Cancelled = "cancelled",
        /// Its `if` did not hold.
        Skipped = "skipped",
    }
}

/// A run and its history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", from = "ExactRun", into = "ExactRun")]
#[non_exhaustive]
pub struct Run {
    /// Its id.
    pub id: String,
    /// The name of its flow.
    pub flow: String,
    /// The version of the flow that it began with.
    pub version: u32,
    /// The idempotency key that started it.
    pub key: Option<String>,
    /// Where it stands.
    pub status: RunStatus,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Its input.
    pub input: Arc<Value>,
    /// The fields that `set` steps wrote. They are its result, unless its flow has an `output`.
    pub record: Arc<Value>,
    /// Its result, once it has completed, if its flow has an `output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Arc<Value>>,
    /// Outside writes that were begun by steps that did not succeed.
    pub unsettled: Vec<Unsettled>,
    /// Why it failed or parked, or else the latest failure that `onError` routed.
    pub error: Option<Failure>,
    /// The signals that it waits for now.
    pub awaiting: Vec<String>,
    /// The run that this one repeats, or whose failed send started it.
    pub origin: Option<String>,
    /// What people did to it, oldest first.
    pub actions: Vec<Action>,
    /// Its labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// When a person dismissed its failure from what needs attention.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed_at: Option<Timestamp>,
    /// The code that it has taken for each plug-in and owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plugins: Vec<PluginChoice>,
    /// The events that it waits for now, each as `NAME/KEY`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting_events: Vec<String>,
    /// Its key under its flow's `concurrency`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    /// When it is to begin, while it is put off or debounced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begins_at: Option<Timestamp>,
    /// How many entries its whole history has.
    pub step_count: u64,
    /// The newest 1,000 entries of its history, oldest first.
    pub steps: Vec<Visit>,
    #[serde(skip)]
    original_input: Original,
    #[serde(skip)]
    original_record: Original,
    #[serde(skip)]
    original_output: Original,
}

/// A run in a list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunSummary {
    /// Its id.
    pub id: String,
    /// The name of its flow.
    pub flow: String,
    /// The version of the flow that it began with.
    pub version: u32,
    /// The idempotency key that started it.
    pub key: Option<String>,
    /// Where it stands.
    pub status: RunStatus,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Why it failed or parked, or else the latest failure that `onError` routed.
    pub error: Option<Failure>,
    /// Its labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// When a person dismissed its failure from what needs attention.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dismissed_at: Option<Timestamp>,
    /// The signals that it waits for now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting: Vec<String>,
    /// The events that it waits for now, each as `NAME/KEY`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaiting_events: Vec<String>,
    /// Its key under its flow's `concurrency`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency_key: Option<String>,
    /// When its next timer is due if it is waiting for one, or when it is to begin if it is put off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wakes_at: Option<Timestamp>,
}

/// The code that a run has taken for one owner's plug-in. It keeps that to its end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PluginChoice {
    /// The plug-in's name.
    pub name: String,
    /// Whose it is.
    pub owner: String,
    /// Which of the owner's uploads it is. `None` if the owner had none that fits, so that `like` runs.
    pub version: Option<u32>,
    /// The digest of that upload.
    pub digest: Option<String>,
}

/// One visit to a step, or one item of a fan-out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", from = "ExactVisit", into = "ExactVisit")]
#[non_exhaustive]
pub struct Visit {
    /// The step's id. A child flow's steps are `PARENT-STEP/STEP`.
    pub id: String,
    /// Which visit to the step this is, from 1.
    pub visit: u32,
    /// Which item of a fan-out this is or, in a child flow, belongs to. It counts from 0.
    pub item: Option<u64>,
    /// The component that it called.
    pub digest: Option<String>,
    /// As `NAME/OWNER`, the plug-in that its attempts called, unless `like` stood in for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    /// Likewise for its fallback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_plugin: Option<String>,
    /// Its arguments.
    pub with: Option<Arc<Value>>,
    /// Its output.
    pub output: Option<Arc<Value>>,
    /// The arguments of its fallback, if that made a call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_with: Option<Arc<Value>>,
    /// For a `wait`, when it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// For a `wait` for a signal, that signal's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// What that wait asks of the person who answers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// When it took its signal, or when its event was published. A wait that timed out has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_at: Option<Timestamp>,
    /// Where it stands.
    pub status: StepStatus,
    /// Its attempts, oldest first. Past 200, the first 100 and the newest 100.
    pub attempts: Vec<Attempt>,
    /// When its backoff or wait ends.
    pub next_attempt_at: Option<Timestamp>,
    /// What its fallback did, if that was asked.
    pub fallback: Option<Attempt>,
    /// Why it failed, parked or degraded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// Whether the output came from the cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// What its compensation did, once that has begun.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(no_recursion))]
    pub compensation: Option<Box<Visit>>,
    #[serde(skip)]
    original_with: Original,
    #[serde(skip)]
    original_fallback_with: Original,
    #[serde(skip)]
    original_output: Original,
}

/// One try, in a fresh sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// When it got its slot.
    pub started_at: Timestamp,
    /// How long it took, in milliseconds.
    pub ms: f64,
    /// The fuel that it burned.
    pub fuel: u64,
    /// What it printed.
    pub log: String,
    /// How it failed.
    pub error: Option<Failure>,
    /// How often it was run again because keys that it had read were changed by others. The figures are of the last time.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub conflicts: u32,
    /// Its requests, mails, uses of files and calls to the embedder, in the order in which they ended. Past 20, the first 10
    /// and the newest 10.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<OutsideCall>,
    /// The number of its recording within the run, if one is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<u64>,
}

/// One call by which an attempt has read or written outside the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OutsideCall {
    /// The effect that it went through.
    pub effect: String,
    /// The method and the URL without its query, the recipients, the path or the function.
    pub target: String,
    /// The status of a request's answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The code that it failed with. That is `no-answer` if the attempt ended first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How long it took, in milliseconds.
    pub ms: f64,
}

/// A call that has no answer yet.
pub fn outside_call(effect: String, target: String) -> OutsideCall {
    OutsideCall { effect, target, status: None, error: None, ms: 0.0 }
}

/// To the microsecond.
pub fn milliseconds(duration: std::time::Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// An outside write that a step began without succeeding.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Unsettled {
    /// The step that began it.
    pub step: String,
    /// The effect that it went through.
    pub effect: String,
    /// The URL without its query, the recipients, the path or the function.
    pub target: String,
    /// When it began.
    pub at: Timestamp,
    /// Which visit to the step began it. Writes that were listed by version 0.1 have none, and count as in doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub visit: Option<u32>,
    /// Which item of a fan-out began it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<u64>,
    /// Whether the step's compensation began it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compensation: bool,
    /// Whether the outcome of one of the step's writes is unknown. If not, each got an answer and the step still failed.
    #[serde(default, rename = "inDoubt", skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

/// Something that a person or program did to a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Action {
    /// When.
    pub at: Timestamp,
    /// What: `cancel`, `resume`, `resolve`, `rerun`, `dismiss`, `signal`, `replace` or `skip`, and its particulars.
    pub action: String,
    /// Whose token did it.
    pub by: Option<String>,
}

/// An attempt that has no error yet.
pub fn attempt(started_at: Timestamp, took: std::time::Duration, fuel: u64, log: String) -> Attempt {
    Attempt {
        started_at,
        ms: milliseconds(took),
        fuel,
        log,
        error: None,
        conflicts: 0,
        calls: Vec::new(),
        recording: None,
    }
}

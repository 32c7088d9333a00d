//! The part of a run's state that every commit writes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Frame, is_default};
use crate::coordination::{AwaitedEvent, KeyOwner};
use crate::failure::{Failure, FailureClass};
use crate::history::RunStatus;
use crate::label::Labels;
use crate::machine::Start;

/// Its size depends on the flow's shape, never on the run's length.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Head {
    pub id: String,
    pub flow: String,
    pub version: u32,
    pub status: RunStatus,
    pub started_at: Timestamp,
    /// The length of the history. A task's id is its place there.
    pub entries: u64,
    /// The last number given to a frame, a compensation or an attempt.
    pub serial: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_owner: KeyOwner,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace_state: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<Failure>,
    /// The latest failure that the root flow's `onError` routed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routed: Option<Failure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: bool,
    /// Crashes since an attempt last finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended: bool,
    /// The size of the arguments of all registered compensations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undo_bytes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rehearse: BTreeMap<String, FailureClass>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrades: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dismissed_at: Option<Timestamp>,
    /// There if its flow has `concurrency`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Box<Place>>,
    /// While it is put off or debounced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begins_at: Option<Timestamp>,
    /// While it is debounced, how far later starts may put it off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begins_by: Option<Timestamp>,
    /// The place in its chain of the event that started it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaiting_events: Vec<AwaitedEvent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_awaited_events: bool,
    /// The latest run that repeats this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun: Option<String>,
    /// Whether the tables are stored row by row, and not beside the head.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spilled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Frame>,
}

impl Head {
    pub(in crate::machine) fn new(flow: String, start: Start, root: Frame, now: Timestamp) -> Self {
        let Start { id, version, key, key_owner, origin, seed, rehearse, trace, labels, chain, .. } = start;
        Self {
            id,
            flow,
            version,
            status: RunStatus::Running,
            started_at: now,
            entries: 0,
            serial: 0,
            ended_at: None,
            key,
            key_owner,
            origin,
            trace: trace.parent,
            trace_state: trace.state,
            seed: hex::encode(seed),
            error: None,
            routed: None,
            awaiting: Vec::new(),
            cancel: false,
            crashes: 0,
            suspended: false,
            undo_bytes: 0,
            rehearse,
            upgrades: BTreeMap::new(),
            labels,
            dismissed_at: None,
            place: None,
            begins_at: None,
            begins_by: None,
            chain,
            awaiting_events: Vec::new(),
            has_awaited_events: false,
            rerun: None,
            spilled: false,
            root: Some(root),
        }
    }

    pub(in crate::machine) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// A run's concurrency key, and what it has under that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::machine) struct Place {
    pub key: String,
    pub standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::machine) enum Standing {
    Outside,
    InQueue,
    Holding,
}

//! A new run, and what it is given.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Machine;
use super::outbox::Urgency;
use super::queue::Arrival;
use super::state::{Frame, Head, ROOT_FRAME, Tables};
use crate::blob::handles_in;
use crate::coordination::{Alias, KeyOwner};
use crate::failure::{Failure, FailureClass};
use crate::flow::Flow;
use crate::history::RunStatus;
use crate::json::Json;
use crate::label::{Labels, Tag};
use crate::trace::TraceContext;

/// What a run is given when it starts.
#[derive(Debug, Clone, Default)]
pub struct Start {
    pub id: String,
    pub version: u32,
    pub key: Option<String>,
    pub key_owner: KeyOwner,
    pub origin: Option<String>,
    /// Random. Signal links, idempotency keys and jitter derive from it.
    pub seed: [u8; 16],
    /// Steps whose attempts are made to fail.
    pub rehearse: BTreeMap<String, FailureClass>,
    pub trace: TraceContext,
    pub labels: Labels,
    /// Whether it is only stored for now: its flow is paused, or it is to queue for a place.
    pub is_queued: bool,
    pub concurrency_key: Option<String>,
    pub debounce_key: Option<String>,
    /// It is put off until then.
    pub begins_at: Option<Timestamp>,
    pub alias: Option<Alias>,
    /// The place in its chain of the event that starts it.
    pub chain: u32,
    /// Why its input was refused. The run then starts as failed, so that the input is kept with the cause.
    pub refusal: Option<Failure>,
}

impl Machine {
    /// A new run. `input` has been checked against the flow's input type.
    pub fn start(flow: Arc<Flow>, input: impl Into<Json>, mut start: Start, now: Timestamp) -> Self {
        let refusal = start.refusal.take();
        let arrival = Arrival::take_from(&mut start);
        let mut tables = Tables::default();
        let input = input.into();
        let input_weight = input.weight();
        let blobs = if refusal.is_some() { Vec::new() } else { handles_in(&input, &flow.input) };
        let root = Frame::open(ROOT_FRAME, &flow, input, &mut tables, now);
        let head = Head::new(flow.name.clone(), start, root, now);
        let mut machine = Self { flow: Some(flow), ..Self::unbound(head, tables) };
        machine.outbox.grow(input_weight);
        machine.outbox.hold(blobs);
        machine.outbox.tags = machine.head.labels.iter().map(|(name, value)| Tag::label(name, value)).collect();
        if refusal.is_some() {
            machine.head.status = RunStatus::Failed;
            machine.head.error = refusal;
            machine.head.root = None;
            machine.end(now);
            machine.outbox.raise_urgency(Urgency::Now);
        } else {
            machine.arrive(arrival, now);
        }
        machine
    }
}

//! What one run's commit means to other runs: its place under a concurrency key, and the events it emits and awaits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::history::RunStatus;
use crate::json::Json;
use crate::text::{NAME_RULE, is_name, named_enum, quote};
use crate::value;

/// For concurrency keys, debounce keys and the keys of events.
const MAX_KEY_BYTES: usize = 256;
const MAX_EVENT_PAYLOAD: u64 = 256 << 10;

/// How many events may follow from one another, each through a run that the one before it started.
pub const MAX_CHAIN: u32 = 16;

/// As any name, but it may have dots, as senders of webhooks write them.
pub fn event_name(text: &str) -> Result<String, String> {
    if !is_name(&text.replace('.', "-")) || text.starts_with('.') {
        return Err(format!("{} cannot name an event: {NAME_RULE}, and dots after its first", quote(text)));
    }
    Ok(text.into())
}

/// A value as a key. The number 42 and the text "42" are one key.
pub fn key_from(value: &Json) -> Result<String, String> {
    if matches!(value, Json::Null | Json::Array(_) | Json::Object(_)) {
        return Err(format!("the key is {}, and not text or a number", value::describe(value)));
    }
    let key = value::print(value);
    if key.len() > MAX_KEY_BYTES || key.contains(char::is_control) {
        return Err(format!(
            "{} cannot be a key: it has up to {MAX_KEY_BYTES} bytes, and no control characters",
            quote(&key)
        ));
    }
    Ok(key)
}

/// The lowest text that sorts after `key` and before every later key.
pub fn after_key(key: &str) -> String {
    format!("{key}\u{1}")
}

/// `payload_limit` is the policy's.
pub fn check_event_payload(payload: &Json, payload_limit: u64) -> Result<(), String> {
    let limit = payload_limit.min(MAX_EVENT_PAYLOAD);
    if payload.size() > limit {
        return Err(format!("the event's payload is {} bytes, and the limit is {limit}", payload.size()));
    }
    Ok(())
}

/// How many runs of a flow may hold a place at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlaceLimits {
    pub per_key: u32,
    pub total: Option<u32>,
}

named_enum! {
    /// What a start does when its key has no free place.
    pub enum WhenFull {
        Queue = "queue",
        Skip = "skip",
        Replace = "replace",
    }
}

/// A flow's `concurrency`, but for its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlaceRule {
    pub limits: PlaceLimits,
    pub when_full: WhenFull,
    pub max_queued: u32,
}

/// What a commit does to its run's place.
#[derive(Debug, Clone, PartialEq)]
pub enum PlaceChange {
    /// It is refused unless it is the run's turn. Without limits, it always is.
    Take { key: String, limits: Option<PlaceLimits> },
    /// It goes to the end of the key's queue. Only a new run can be refused that.
    Queue { key: String, rule: PlaceRule },
    /// Later starts with this key join the run. It is refused if another run has the key.
    Debounce { key: String },
    /// `key` is the concurrency key that it had, if that is known.
    Leave { key: Option<String> },
}

impl PlaceChange {
    /// The key under which a queued run may have its turn once this is committed, with the run in `status`.
    pub fn key_to_look_at(&self, status: RunStatus) -> Option<&str> {
        match self {
            Self::Take { key, .. } => status.has_ended().then_some(key),
            Self::Queue { key, .. } => Some(key),
            Self::Debounce { .. } => None,
            Self::Leave { key } => key.as_deref(),
        }
    }
}

/// An idempotency key that leads to a run without being that run's own, since its start was debounced or skipped.
#[derive(Debug, Clone, PartialEq)]
pub struct Alias {
    pub owner: KeyOwner,
    pub key: String,
    /// A hash of the request, which tells a repeat from another use of the key.
    pub fingerprint: String,
    pub at: Timestamp,
}

/// Who chose a run's idempotency key. Each has a namespace of its own, so that no caller can keep a trigger from
/// starting its run, and no sender of a webhook can use up a caller's key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyOwner {
    #[default]
    Caller,
    Trigger,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub name: String,
    pub key: String,
    /// JSON.
    pub payload: String,
    /// When it was published, in microseconds. The store raises it past that of the tenant's last event, so it also
    /// names the event and orders it.
    pub sequence: i64,
    /// Its place in a chain of events. One from outside is the first.
    pub chain: u32,
}

impl Event {
    pub fn published_at(&self) -> Timestamp {
        Timestamp::from_microsecond(self.sequence).unwrap_or(Timestamp::MAX)
    }
}

/// The events that a wait can take: those of this name and key whose sequence is above `after`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AwaitedEvent {
    pub name: String,
    pub key: String,
    pub after: i64,
}

#[derive(Debug, Clone, Default)]
pub struct Coordination {
    pub place: Option<PlaceChange>,
    pub aliases: Vec<Alias>,
    pub emitted: Vec<Event>,
    /// What is to wake the run from now on, one for each name and key. `None` if no event has ever been meant to.
    pub awaited: Option<Vec<AwaitedEvent>>,
}

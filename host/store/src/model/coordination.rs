//! Places, aliases and events, as a store has them.

use jiff::Timestamp;
use stepbox_core::coordination::{Alias, Event, WhenFull};

use super::id::RunId;
use super::run_key;

/// What an event or an alias takes besides its text.
const OVERHEAD: i64 = 150;

/// The runs of one flow under one key: those that hold its places, and then those in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line<'a> {
    pub tenant: &'a str,
    pub flow: &'a str,
    pub key: &'a str,
}

/// The turn of a run that holds a place. Those in a queue count up from 1.
pub(crate) const HOLDING: i64 = 0;
pub(crate) const DEBOUNCED: i64 = -1;

/// A run in a [`Line`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct InLine {
    pub run: RunId,
    pub is_holding: bool,
}

/// A queued run whose `whenFull` has yet to be seen to.
#[derive(Debug, Clone, PartialEq)]
pub struct Rival {
    pub run: RunId,
    pub key: String,
    pub when_full: WhenFull,
}

/// A parked run that holds a place which others are queued for.
#[derive(Debug, Clone, PartialEq)]
pub struct Blocker {
    pub run: RunId,
    pub flow: String,
    pub key: String,
    pub queued: u64,
}

/// An idempotency key that no run has as its own.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredAlias {
    /// As it is stored.
    pub(crate) key: String,
    pub(crate) run: RunId,
    pub(crate) fingerprint: String,
    pub(crate) at: Timestamp,
}

impl StoredAlias {
    pub fn of_start(alias: &Alias, run: RunId) -> Self {
        Self {
            key: run_key::stored(alias.owner, &alias.key).into(),
            run,
            fingerprint: alias.fingerprint.clone(),
            at: alias.at,
        }
    }

    pub fn of_event(key: &str, fingerprint: String, at: Timestamp) -> Self {
        Self { key: run_key::of_event(key), run: RunId(0), fingerprint, at }
    }

    pub(crate) fn size(&self) -> i64 {
        OVERHEAD + 2 * self.key.len() as i64
    }
}

/// What is yet to be done about an event. There are two steps, so that a trigger which must wait for the tenant's
/// quotas keeps no run from being woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventStage {
    Done = 0,
    ToTrigger = 1,
    ToWake = 2,
}

/// Its name and key are in indexes too.
pub(crate) fn size_of_event(event: &Event) -> i64 {
    OVERHEAD + (3 * event.name.len() + 2 * event.key.len() + event.payload.len()) as i64
}

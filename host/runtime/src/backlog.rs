//! Tells a tenant's background tasks where the store may have work for them.
//!
//! These are only hints, and the tasks go by what the store has. So a hint may come twice, and after a crash, or when
//! some may have been missed, it is enough to have them look everywhere.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Past this many, it is no more work to look everywhere.
const MAX_HINTS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Runs may be waiting for a flow that is no longer paused.
    pub pauses: Notify,
    /// The flow, and the key unless it may be any, under which a queued run may have its turn.
    pub queues: Hints<(String, Option<String>)>,
    pub events_to_wake: Notify,
    pub events_to_trigger: Notify,
    /// The names of stored schedules that have changed.
    pub schedules: Hints<String>,
}

impl Backlog {
    pub(crate) fn look_at_events(&self) {
        self.events_to_wake.notify_one();
        self.events_to_trigger.notify_one();
    }

    pub(crate) fn look_everywhere(&self) {
        self.pauses.notify_one();
        self.queues.look_everywhere();
        self.look_at_events();
        self.schedules.look_everywhere();
    }
}

/// Where a task is to look.
pub(crate) enum Scope<T> {
    Everywhere,
    Only(BTreeSet<T>),
}

pub(crate) struct Hints<T> {
    pending: Mutex<Scope<T>>,
    bell: Notify,
}

/// A task begins by looking everywhere.
impl<T> Default for Hints<T> {
    fn default() -> Self {
        Self { pending: Mutex::new(Scope::Everywhere), bell: Notify::new() }
    }
}

impl<T: Ord> Hints<T> {
    pub(crate) fn add(&self, hint: T) {
        let mut pending = self.pending.lock();
        match &mut *pending {
            Scope::Only(hints) if hints.len() < MAX_HINTS => {
                hints.insert(hint);
            }
            _ => *pending = Scope::Everywhere,
        }
        self.bell.notify_one();
    }

    pub(crate) fn look_everywhere(&self) {
        *self.pending.lock() = Scope::Everywhere;
        self.bell.notify_one();
    }

    /// Those since the last call.
    pub(crate) fn take(&self) -> Scope<T> {
        std::mem::replace(&mut self.pending.lock(), Scope::Only(BTreeSet::new()))
    }

    pub(crate) async fn added(&self) {
        self.bell.notified().await;
    }
}

//! How a run's idempotency key is stored.
//!
//! Callers and triggers each have a namespace, and one unique index covers both. A caller's key is stored as it is. It
//! holds no control character, so one in front can mark another namespace.

use std::borrow::Cow;

use stepbox_core::coordination::KeyOwner;

const TRIGGER_MARK: char = '\u{1}';
/// Format 1 had one namespace, and does not say who chose a key. Its migration marks those that look like a trigger's,
/// and they count in both namespaces. No new run gets this mark.
const SHARED_MARK: char = '\u{2}';

const EVENT_MARK: char = '\u{3}';

/// What the idempotency key of an event is stored as.
pub(crate) fn of_event(key: &str) -> String {
    format!("{EVENT_MARK}{key}")
}

/// What a new run's key is stored as.
pub(crate) fn stored(owner: KeyOwner, key: &str) -> Cow<'_, str> {
    match owner {
        KeyOwner::Caller => key.into(),
        KeyOwner::Trigger => format!("{TRIGGER_MARK}{key}").into(),
    }
}

/// What a key in the namespace of `owner` may be stored as. It works for the beginning of a key too.
pub(crate) fn in_namespace(owner: KeyOwner, key: &str) -> [String; 2] {
    [stored(owner, key).into_owned(), format!("{SHARED_MARK}{key}")]
}

/// What a key in any namespace may be stored as.
pub(crate) fn in_any_namespace(key: &str) -> [String; 3] {
    let [triggers, shared] = in_namespace(KeyOwner::Trigger, key);
    [key.to_owned(), triggers, shared]
}

/// The key as its owner gave it.
pub(crate) fn unmarked(stored: &str) -> &str {
    stored.strip_prefix([TRIGGER_MARK, SHARED_MARK]).unwrap_or(stored)
}

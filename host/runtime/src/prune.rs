//! Keeps a map from growing with every key that it has ever seen.

use std::collections::HashMap;
use std::hash::Hash;

/// Call it before an insertion. If `map` is full, this drops the entries that are not `is_needed`. It leaves as much
/// room as is in use, so its cost is constant on average.
pub(crate) fn prune_if_full<K: Eq + Hash, V>(map: &mut HashMap<K, V>, is_needed: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| is_needed(value));
        map.reserve(map.len() + 1);
    }
}

//! A tenant's large values that are in memory, by digest. All who read one from the store get the same copy, and a
//! run that comes back soon finds its values still here.

use std::collections::HashMap;

use stepbox_core::json::{Digest, Json};

#[derive(Default)]
pub(super) struct SharedValues {
    entries: HashMap<Digest, Entry>,
    /// Since the entries last aged.
    pub weight_added: u64,
}

struct Entry {
    value: Json,
    /// Whether it has been asked for since the entries last aged.
    is_recent: bool,
}

impl SharedValues {
    pub(super) fn get(&mut self, digest: &Digest) -> Option<Json> {
        let entry = self.entries.get_mut(digest)?;
        entry.is_recent = true;
        Some(entry.value.clone())
    }

    /// Returns the copy that is shared, which is `value` unless there was one already.
    pub(super) fn add(&mut self, digest: Digest, value: &Json) -> Json {
        self.get(&digest).unwrap_or_else(|| {
            self.weight_added += value.weight();
            self.entries.insert(digest, Entry { value: value.clone(), is_recent: true });
            value.clone()
        })
    }

    /// Takes out the values that nothing else holds and that nobody has asked for since the last call.
    pub(super) fn age(&mut self) -> Vec<Json> {
        self.weight_added = 0;
        self.take_where(|entry| !std::mem::take(&mut entry.is_recent) && !entry.value.is_shared())
    }

    /// Takes out all the values that nothing else holds.
    pub(super) fn take_unused(&mut self) -> Vec<Json> {
        self.take_where(|entry| !entry.value.is_shared())
    }

    fn take_where(&mut self, is_taken: impl Fn(&mut Entry) -> bool) -> Vec<Json> {
        self.entries.extract_if(|_, entry| is_taken(entry)).map(|(_, entry)| entry.value).collect()
    }
}

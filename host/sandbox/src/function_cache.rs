//! The native code of single functions, kept from one compilation for the next.
//!
//! Components in an interpreted language each hold the whole interpreter. Cranelift names a function by a hash of all that its
//! code depends on, so what two components share is compiled once.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;

/// Room for a few interpreters. What has gone unused for longest is dropped.
const MAX_BYTES: usize = 128 << 20;
/// The cache is written anew only if at least one part in this many was not in it. About a tenth is missed in any case,
/// since Cranelift does not always give the same function the same hash.
const LEAST_NEW_SHARE: usize = 4;

/// An entry is its key, the length of its code as a little-endian `u32`, and the code.
type Key = [u8; 32];
const HEAD_BYTES: usize = size_of::<Key>() + size_of::<u32>();

pub(crate) struct FunctionCache {
    /// Entries, the most recently used first.
    stored: Vec<u8>,
    /// Where the code of each is in `stored`.
    places: HashMap<Key, Range<usize>>,
    /// The functions of this compilation, with the code of those that are new.
    used: Mutex<HashMap<Key, Option<Vec<u8>>>>,
}

impl FunctionCache {
    /// `stored` is empty, or comes from [`Self::updated`].
    pub(crate) fn new(stored: Vec<u8>) -> Self {
        let places = entries(&stored).collect();
        Self { stored, places, used: Mutex::default() }
    }

    /// What to keep for the next compilation. `None` if too little is new.
    pub(crate) fn updated(&self) -> Option<Vec<u8>> {
        let used = self.used.lock();
        let new_bytes: usize = used.values().flatten().map(Vec::len).sum();
        let reused_bytes: usize = used.keys().filter_map(|key| self.stored_code(key)).map(<[u8]>::len).sum();
        if new_bytes * LEAST_NEW_SHARE < new_bytes + reused_bytes {
            return None;
        }
        let of_this_compilation =
            used.iter().filter_map(|(key, new)| Some((*key, new.as_deref().or(self.stored_code(key))?)));
        let earlier = entries(&self.stored).filter(|(key, _)| !used.contains_key(key));
        let mut kept = Vec::new();
        for (key, code) in of_this_compilation.chain(earlier.map(|(key, code)| (key, &self.stored[code]))) {
            if kept.len() + HEAD_BYTES + code.len() > MAX_BYTES {
                break;
            }
            kept.extend(key);
            kept.extend((code.len() as u32).to_le_bytes());
            kept.extend(code);
        }
        Some(kept)
    }

    fn stored_code(&self, key: &Key) -> Option<&[u8]> {
        Some(&self.stored[self.places.get(key)?.clone()])
    }
}

/// Each key, and where its code is.
fn entries(stored: &[u8]) -> impl Iterator<Item = (Key, Range<usize>)> {
    std::iter::successors(entry_at(stored, 0), |(_, code)| entry_at(stored, code.end))
}

fn entry_at(stored: &[u8], offset: usize) -> Option<(Key, Range<usize>)> {
    let (key, rest) = stored.get(offset..)?.split_first_chunk()?;
    let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
    let code = offset + HEAD_BYTES..offset + HEAD_BYTES + length;
    (code.end <= stored.len()).then_some((*key, code))
}

impl wasmtime::CacheStore for FunctionCache {
    fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        let key = Key::try_from(key).ok()?;
        let code = self.stored_code(&key)?;
        self.used.lock().entry(key).or_default();
        Some(code.into())
    }

    fn insert(&self, key: &[u8], code: Vec<u8>) -> bool {
        let Ok(key) = Key::try_from(key) else { return false };
        self.used.lock().insert(key, Some(code));
        true
    }
}

impl std::fmt::Debug for FunctionCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FunctionCache").field("functions", &self.places.len()).finish_non_exhaustive()
    }
}

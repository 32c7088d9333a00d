//! What an attempt read from the key-value store, and what it wants to change there.

use std::collections::BTreeMap;
use std::sync::Arc;

pub type Bytes = Arc<[u8]>;

/// Commits only if all that it read is still so, which makes concurrent attempts serializable.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Transaction {
    pub reads: BTreeMap<String, Option<Bytes>>,
    pub scans: Vec<(Scan, Vec<String>)>,
    pub writes: BTreeMap<String, Write>,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.scans.is_empty() && self.writes.is_empty()
    }

    /// The bytes of all its keys and values.
    pub fn size(&self) -> usize {
        let reads = self.reads.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, |value| value.len()));
        let scans = self.scans.iter().flat_map(|(_, keys)| keys).map(String::len);
        let writes = self.writes.iter().map(|(key, write)| match write {
            Write::Set(value) => key.len() + value.len(),
            Write::Delete | Write::Add(_) => key.len(),
        });
        reads.chain(scans).chain(writes).sum()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Set(Bytes),
    Delete,
    /// Added to whatever the counter holds at the commit. Used by steps that must not run again.
    Add(i64),
}

/// Up to `limit` keys that start with `prefix` and sort after `after`.
#[derive(Debug, Clone, PartialEq)]
pub struct Scan {
    pub prefix: String,
    pub after: Option<String>,
    pub limit: u32,
}

/// The number in a counter: 0 when absent, `None` when the value is not decimal text.
pub fn counter(value: Option<&[u8]>) -> Option<i64> {
    value.map_or(Some(0), |bytes| std::str::from_utf8(bytes).ok()?.parse().ok())
}

/// The value that [`Write::Add`] leaves. It cannot fail, since the step's outside writes have happened:
/// it saturates, and a value that has meanwhile stopped being a counter counts as 0.
pub fn added(value: Option<&[u8]>, delta: i64) -> Bytes {
    counter(value).unwrap_or(0).saturating_add(delta).to_string().into_bytes().into()
}

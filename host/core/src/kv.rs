//! What an attempt read from the key-value store, and what it wants to change there.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::text::quote;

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

/// Begins the keys of plug-ins' owners. No guest can name one, since it holds a NUL, and it sorts after all others.
const OWNERS: &str = "\u{10ffff}\u{10ffff}\0";
const MAX_KEY_BYTES: usize = 1024;

/// What goes before the keys of one owner's plug-in. `path` is `NAME/OWNER`.
pub fn owner_prefix(path: &str) -> String {
    format!("{OWNERS}{path}/")
}

/// Says why a guest or a person cannot use `key`, if they cannot.
pub fn check_key(key: &str) -> Result<(), String> {
    if key.len() > MAX_KEY_BYTES || key.contains('\0') {
        return Err(format!("the key {} is longer than {MAX_KEY_BYTES} bytes or holds a NUL", quote(key)));
    }
    Ok(())
}

impl Scan {
    /// The bytes of every key that it can give sort before these. A tenant's scan stops short of its owners' keys.
    pub fn end(&self) -> Vec<u8> {
        // No byte of UTF-8 is 0xff.
        if self.stops_at_owners() { OWNERS.into() } else { [self.prefix.as_bytes(), &[0xff]].concat() }
    }

    /// Whether `key` has its prefix, and is before its end.
    pub fn covers(&self, key: &str) -> bool {
        key.starts_with(&self.prefix) && (!self.stops_at_owners() || key < OWNERS)
    }

    fn stops_at_owners(&self) -> bool {
        OWNERS.starts_with(&self.prefix)
    }

    /// The same scan, of the keys that begin with `namespace`.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        let after = self.after.as_ref().map(|after| format!("{namespace}{after}"));
        Self { prefix: format!("{namespace}{}", self.prefix), after, limit: self.limit }
    }
}

impl Transaction {
    /// The same transaction, on the keys that begin with `namespace`.
    #[must_use]
    pub fn within(self, namespace: &str) -> Self {
        let moved = |key: String| format!("{namespace}{key}");
        let move_scan =
            |(scan, keys): (Scan, Vec<String>)| (scan.within(namespace), keys.into_iter().map(moved).collect());
        Self {
            reads: self.reads.into_iter().map(|(key, value)| (moved(key), value)).collect(),
            scans: self.scans.into_iter().map(move_scan).collect(),
            writes: self.writes.into_iter().map(|(key, write)| (moved(key), write)).collect(),
        }
    }
}

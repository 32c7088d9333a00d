//! JSON objects, which keep the order of their keys.

use std::sync::Arc;

use super::node::{Body, Container, Header};
use super::{Json, container_size, quoted_size};

/// Up to this many entries, a key is found faster by looking at each than through an index.
const MAX_UNINDEXED: usize = 16;

/// What a key takes on the heap, besides its text.
const KEY_WEIGHT: usize = 24;

type Entry = (Arc<str>, Json);

/// A JSON object.
#[derive(Clone)]
pub struct Object(pub(super) Arc<Container<Fields>>);

pub(super) struct Fields {
    entries: Box<[Entry]>,
    /// The positions of the entries, sorted by key. Empty for a small object.
    index: Box<[usize]>,
}

impl Object {
    /// A key that comes again keeps its first position and takes its last value.
    pub(super) fn new(mut entries: Vec<Entry>) -> Self {
        let mut index = index_of(&entries);
        if has_duplicates(&entries, &index) {
            entries =
                entries.into_iter().collect::<indexmap::IndexMap<_, _, std::hash::RandomState>>().into_iter().collect();
            index = index_of(&entries);
        }
        let entry_size = |(key, value): &Entry| value.size().saturating_add(quoted_size(key) + 1);
        let size = container_size(entries.iter().map(entry_size));
        let depth = 1 + entries.iter().map(|(_, value)| value.depth()).max().unwrap_or(0);
        let entry_weight = |(key, value): &Entry| (size_of::<Entry>() + KEY_WEIGHT + key.len()) as u64 + value.weight();
        let weight = entries.iter().map(entry_weight).sum::<u64>() + size_of_val(&*index) as u64;
        let body = Body::Parsed(Fields { entries: entries.into(), index });
        Self(Arc::new(Container { header: Header::new(size, depth, weight), body }))
    }

    fn fields(&self) -> &Fields {
        match &self.0.body {
            Body::Parsed(fields) => fields,
            Body::Packed(packed) => packed.parsed(&self.0.header).as_object().expect("it begins with `{`").fields(),
        }
    }

    pub fn len(&self) -> usize {
        self.fields().entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields().entries.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Arc<str>, Json)> {
        self.fields().entries.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| &**key)
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.entry(key).map(|(_, value)| value)
    }

    pub fn entry(&self, key: &str) -> Option<&(Arc<str>, Json)> {
        let Fields { entries, index } = self.fields();
        if index.is_empty() {
            return entries.iter().find(|(known, _)| **known == *key);
        }
        let found = index.binary_search_by(|&position| (*entries[position].0).cmp(key)).ok()?;
        Some(&entries[index[found]])
    }

    /// An object of `entries`. It is this same object if they are clones of its own.
    pub fn with_entries(&self, entries: Vec<(Arc<str>, Json)>) -> Json {
        let is_clone = |(a, b): (&Entry, &Entry)| a.0 == b.0 && a.1.is_clone_of(&b.1);
        let is_unchanged = entries.len() == self.len() && entries.iter().zip(self.iter()).all(is_clone);
        Json::Object(if is_unchanged { self.clone() } else { Self::new(entries) })
    }

    /// This object with the entries of `changes`, which take the place of those with the same keys.
    pub fn merged(&self, changes: &Object) -> Object {
        if self.is_empty() {
            return changes.clone();
        }
        let kept = self.iter().map(|(key, value)| (key.clone(), changes.get(key).unwrap_or(value).clone()));
        let added = changes.iter().filter(|(key, _)| self.get(key).is_none()).cloned();
        kept.chain(added).collect()
    }
}

fn index_of(entries: &[Entry]) -> Box<[usize]> {
    if entries.len() <= MAX_UNINDEXED {
        return Box::default();
    }
    let mut index: Box<[usize]> = (0..entries.len()).collect();
    index.sort_unstable_by_key(|&position| &entries[position].0);
    index
}

fn has_duplicates(entries: &[Entry], index: &[usize]) -> bool {
    if index.is_empty() {
        let comes_earlier = |position: usize| entries[..position].iter().any(|(key, _)| *key == entries[position].0);
        (1..entries.len()).any(comes_earlier)
    } else {
        index.windows(2).any(|pair| entries[pair[0]].0 == entries[pair[1]].0)
    }
}

impl Default for Object {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl<K: Into<Arc<str>>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(entries: I) -> Self {
        Self::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl std::fmt::Debug for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Json::Object(self.clone()).fmt(f)
    }
}

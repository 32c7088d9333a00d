//! Large values: what they weigh in memory, and the parts in which they are shared, packed and stored.
//!
//! A flow mostly wraps a large value in small ones, as in `{ "rows": LARGE, "page": 3 }`. The wrapper differs for
//! each holder and the value within does not, so everything here looks through wrappers.

use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::node::{Charge, Container, Digest, Header, NODE_WEIGHT};
use super::{Array, Json, Object};

/// From this size on, a value is stored by its content and charged for by itself.
pub const LARGE: u64 = 4 << 10;
/// How much the wrappers in one value may hold in all, besides its large parts.
const MAX_WRAPPING: u64 = 2 * LARGE;
/// What a large part counts for in its wrapper.
const REFERENCE_SIZE: u64 = 100;
/// A smaller value is not worth parsing twice.
const WORTH_PACKING: u64 = 64 << 10;

/// A part of a value that is no wrapper.
#[derive(Clone, Copy)]
pub(crate) enum Leaf<'a> {
    Small(&'a Json),
    Large(&'a Json),
}

impl Json {
    pub fn is_large(&self) -> bool {
        self.header().is_some_and(|header| header.size >= LARGE)
    }

    /// The bytes of memory that it takes. A part that it has twice counts twice.
    pub fn weight(&self) -> u64 {
        match self {
            Self::Number(number) => number.verbatim().map_or(0, |digits| NODE_WEIGHT + digits.len() as u64),
            _ => self.header().map_or(0, Header::weight),
        }
    }

    /// The weight of all but its large parts.
    pub(crate) fn small_weight(&self) -> u64 {
        if !self.is_large() {
            return self.weight();
        }
        let mut weight = 0;
        self.for_each_leaf(&mut |leaf| {
            weight += NODE_WEIGHT;
            if let Leaf::Small(part) = leaf {
                weight += part.weight();
            }
        });
        weight
    }

    /// The weight of the large parts that nothing else holds. In a value that has just been put together, those are
    /// the ones that had to be built.
    pub(crate) fn built_weight(&self) -> u64 {
        if !self.is_large() || self.is_shared() {
            return 0;
        }
        let mut weight = self.weight();
        for part in self.parsed_parts() {
            weight = weight.saturating_sub(part.weight()) + part.built_weight();
            if !part.is_large() && !part.is_shared() {
                weight += part.weight();
            }
        }
        weight
    }

    /// Whether there is a clone of it.
    pub fn is_shared(&self) -> bool {
        match self {
            Self::String(text) => Arc::strong_count(&text.0) > 1,
            Self::Array(array) => Arc::strong_count(&array.0) > 1,
            Self::Object(object) => Arc::strong_count(&object.0) > 1,
            _ => false,
        }
    }

    /// Keeps the charge that `charge` makes of its weight until its last clone is dropped, unless it has one already.
    pub fn charge_once(&self, charge: impl FnOnce(u64) -> Box<dyn Charge>) {
        if let Some(header) = self.header() {
            header.label().charge.get_or_init(|| charge(header.weight()));
        }
    }

    /// An equal value that keeps no charge alive, for a holder that the host does not control.
    pub fn detached(&self) -> Json {
        if !self.is_large() {
            return self.clone();
        }
        match (self, self.packed_text()) {
            (_, Some(text)) => Self::packed(text.clone()),
            (Self::Array(items), None) => items.iter().map(Self::detached).collect(),
            (Self::Object(object), None) => object.iter().map(|(key, item)| (key.clone(), item.detached())).collect(),
            _ => self.as_str().unwrap_or_default().into(),
        }
    }

    /// An equal value in which the parts that are far heavier than their text are packed.
    pub fn compacted(&self) -> Json {
        if self.size() < WORTH_PACKING {
            return self.clone();
        }
        self.map_leaves(&mut |leaf| match leaf {
            Leaf::Large(part) if part.size() >= WORTH_PACKING && part.weight() > 3 * part.size() => {
                Self::packed(part.text())
            }
            Leaf::Large(part) | Leaf::Small(part) => part.clone(),
        })
    }

    /// A large value from the store. The caller has checked that `text` has `digest`.
    pub fn from_stored(digest: Digest, text: Arc<str>) -> serde_json::Result<Json> {
        let value = if text.starts_with(['[', '{']) {
            Self::packed(text)
        } else {
            serde_json::from_str::<String>(&text)?.into()
        };
        if let Some(header) = value.header() {
            header.label().digest.get_or_init(|| digest);
        }
        Ok(value)
    }

    /// Its digest, if that has been worked out.
    pub(crate) fn known_digest(&self) -> Option<Digest> {
        self.header()?.label().digest.get().copied()
    }

    /// Its compact JSON, and the digest of that.
    pub(crate) fn text_and_digest(&self) -> (Arc<str>, Digest) {
        let text = self.text();
        let hash = || Sha256::digest(&*text).into();
        let digest = self.header().map_or_else(hash, |header| *header.label().digest.get_or_init(hash));
        (text, digest)
    }

    fn text(&self) -> Arc<str> {
        self.packed_text().cloned().unwrap_or_else(|| self.to_string().into())
    }

    /// `text` is the compact JSON of an array or an object.
    pub(super) fn packed(text: Arc<str>) -> Json {
        if text.starts_with('[') {
            Self::Array(Array(Container::packed(text)))
        } else {
            Self::Object(Object(Container::packed(text)))
        }
    }

    /// Its items or fields, unless it is packed.
    fn parsed_parts(&self) -> impl Iterator<Item = &Json> {
        let parsed = Some(self).filter(|value| value.packed_text().is_none());
        let items = parsed.and_then(Self::as_array).unwrap_or_default();
        let fields = parsed.and_then(Self::as_object).into_iter().flat_map(Object::iter);
        items.iter().chain(fields.map(|(_, value)| value))
    }

    /// Whether it has large parts and so little else that this fits in `room`, which is then that much smaller.
    fn is_wrapper(&self, room: &mut u64) -> bool {
        let mut wrapping = self.size();
        let mut seen = 0;
        let mut has_large_part = false;
        for part in self.parsed_parts() {
            if part.is_large() {
                has_large_part = true;
                wrapping = wrapping - part.size() + REFERENCE_SIZE;
                seen += REFERENCE_SIZE;
            } else {
                seen += part.size() + 1;
            }
            if seen > *room {
                return false;
            }
        }
        let is_wrapper = has_large_part && wrapping <= *room;
        if is_wrapper {
            *room -= wrapping;
        }
        is_wrapper
    }

    fn for_each_leaf(&self, visit: &mut dyn FnMut(Leaf<'_>)) {
        self.map_leaves(&mut |leaf| {
            let (Leaf::Small(part) | Leaf::Large(part)) = leaf;
            visit(leaf);
            part.clone()
        });
    }

    /// A copy with what `replace` makes of each leaf. Its cost does not grow with the size of the large ones.
    pub(crate) fn map_leaves(&self, replace: &mut dyn FnMut(Leaf<'_>) -> Json) -> Json {
        let mut room = MAX_WRAPPING;
        self.map_leaves_within(&mut room, replace)
    }

    fn map_leaves_within(&self, room: &mut u64, replace: &mut dyn FnMut(Leaf<'_>) -> Json) -> Json {
        if !self.is_large() {
            return replace(Leaf::Small(self));
        }
        let is_wrapper = self.is_wrapper(room);
        let mut map = |part: &Json| part.map_leaves_within(room, replace);
        match self {
            Self::Array(items) if is_wrapper => items.with_items(items.iter().map(map).collect()),
            Self::Object(object) if is_wrapper => {
                object.with_entries(object.iter().map(|(key, item)| (key.clone(), map(item))).collect())
            }
            _ => replace(Leaf::Large(self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    struct Counted(Arc<AtomicU64>);

    impl Charge for Counted {
        fn grow(&self, bytes: u64) {
            self.0.fetch_add(bytes, Ordering::SeqCst);
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.store(0, Ordering::SeqCst);
        }
    }

    fn rows() -> Json {
        format!(r#"{{"page":1.10,"rows":[{}]}}"#, [r#"{"a":"\"]"}"#; 20_000].join(",")).parse().unwrap()
    }

    #[test]
    fn a_compacted_value_is_the_same_and_weighs_about_its_text() {
        let parsed = rows();
        let compact = parsed.compacted();
        assert!(parsed.weight() > 10 * parsed.size() && compact.weight() < compact.size() + 1000);
        assert_eq!((compact.size(), compact.depth()), (parsed.size(), parsed.depth()));
        assert_eq!(compact.to_string(), parsed.to_string());
        assert_eq!(serde_json::to_value(&compact).unwrap(), parsed.to_value());
        assert_eq!(compact, parsed);
    }

    #[test]
    fn a_charge_follows_a_value_as_it_is_parsed_and_ends_with_its_last_holder() {
        let charged = Arc::new(AtomicU64::new(0));
        let list = rows().compacted()["rows"].clone();
        for _ in 0..2 {
            list.charge_once(|weight| {
                charged.fetch_add(weight, Ordering::SeqCst);
                Box::new(Counted(charged.clone()))
            });
        }
        assert_eq!(charged.load(Ordering::SeqCst), list.weight());
        assert_eq!(list.as_array().unwrap().len(), 20_000);
        assert!(charged.load(Ordering::SeqCst) > 10 * list.size());

        let kept = list.detached();
        drop(list);
        assert_eq!((charged.load(Ordering::SeqCst), &kept), (0, &rows()["rows"]));
    }
}

//! [`Json`], the one form that values have inside the host.
//!
//! It differs from `serde_json::Value` in three ways:
//!
//! - **It is exact.** A number keeps the digits that it was written with, and no key has a special meaning. Only
//!   white space, the choice of escapes in text, and all but the last of duplicate keys are not kept.
//! - **It is immutable and shared.** A clone, or a part taken out of it, copies nothing.
//! - **It knows its size, depth and weight**, so that checking a limit does not walk it. A large one may be held as
//!   text until something looks inside it.

mod convert;
mod large;
mod node;
mod number;
mod object;
mod packing;
mod parse;

use std::ops::{Deref, Index};
use std::sync::Arc;

pub use self::large::LARGE;
pub(crate) use self::large::Leaf;
use self::node::{Body, Container, Header};
pub use self::node::{Charge, Digest};
pub use self::number::Number;
pub use self::object::Object;
pub use self::parse::{JsonText, check_syntax};

/// A JSON value. Two are equal if they mean the same: `1.0` equals `1`, and the order of keys does not count.
#[derive(Clone, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Array),
    Object(Object),
}

impl Json {
    /// Its length as compact JSON, which is what size limits count.
    pub fn size(&self) -> u64 {
        match self {
            Self::Null | Self::Bool(true) => 4,
            Self::Bool(false) => 5,
            Self::Number(number) => number.size(),
            _ => self.header().map_or(0, |header| header.size),
        }
    }

    /// How many levels of arrays and objects it has.
    pub fn depth(&self) -> usize {
        self.header().map_or(0, |header| header.depth as usize)
    }

    fn header(&self) -> Option<&Header> {
        match self {
            Self::String(text) => Some(&text.0.header),
            Self::Array(array) => Some(&array.0.header),
            Self::Object(object) => Some(&object.0.header),
            _ => None,
        }
    }

    fn packed_text(&self) -> Option<&Arc<str>> {
        match self {
            Self::Array(array) => array.0.packed_text(),
            Self::Object(object) => object.0.packed_text(),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<&Number> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_number()?.as_integer()?.try_into().ok()
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_number()?.as_integer()?.try_into().ok()
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_array(&self) -> Option<&[Json]> {
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The value under `key`, if this is an object that has one.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.as_object()?.get(key)
    }

    /// Whether one is a clone of the other, or both are the same scalar written alike. It looks at no parts.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a.is_written_as(b),
            (Self::String(a), Self::String(b)) => Arc::ptr_eq(&a.0, &b.0),
            (Self::Array(a), Self::Array(b)) => Arc::ptr_eq(&a.0, &b.0),
            (Self::Object(a), Self::Object(b)) => Arc::ptr_eq(&a.0, &b.0),
            _ => false,
        }
    }

    /// A copy in which every object has its keys in order, so that it prints alike however they came.
    pub fn with_sorted_keys(&self) -> Json {
        match self {
            Self::Array(items) => items.with_items(items.iter().map(Self::with_sorted_keys).collect()),
            Self::Object(object) => {
                let mut entries: Vec<_> =
                    object.iter().map(|(key, item)| (key.clone(), item.with_sorted_keys())).collect();
                entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                object.with_entries(entries)
            }
            scalar => scalar.clone(),
        }
    }

    /// A copy in which each scalar that `replace` gives a value for is that value. All other parts are shared.
    pub fn replace_scalars(&self, replace: &impl Fn(&Json) -> Option<Json>) -> Json {
        match self {
            Self::Array(items) => items.with_items(items.iter().map(|item| item.replace_scalars(replace)).collect()),
            Self::Object(object) => object
                .with_entries(object.iter().map(|(key, item)| (key.clone(), item.replace_scalars(replace))).collect()),
            scalar => replace(scalar).unwrap_or_else(|| scalar.clone()),
        }
    }
}

/// Gives `null` for a key that is not there.
impl Index<&str> for Json {
    type Output = Json;

    fn index(&self, key: &str) -> &Json {
        self.get(key).unwrap_or(&Json::Null)
    }
}

/// A JSON string.
#[derive(Clone)]
pub struct Text(Arc<SizedText>);

struct SizedText {
    header: Header,
    text: Box<str>,
}

impl Text {
    fn new(text: Box<str>) -> Self {
        Self(Arc::new(SizedText { header: Header::new(quoted_size(&text), 0, text.len() as u64), text }))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.text
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

/// A JSON array.
#[derive(Clone)]
pub struct Array(Arc<Container<Box<[Json]>>>);

impl Array {
    fn new(items: Vec<Json>) -> Self {
        let size = container_size(items.iter().map(Json::size));
        let depth = 1 + items.iter().map(Json::depth).max().unwrap_or(0);
        let weight = items.iter().map(|item| size_of::<Json>() as u64 + item.weight()).sum();
        Self(Arc::new(Container { header: Header::new(size, depth, weight), body: Body::Parsed(items.into()) }))
    }

    /// An array of `items`. It is this same array if they are clones of its own.
    pub fn with_items(&self, items: Vec<Json>) -> Json {
        let is_unchanged = items.len() == self.len() && items.iter().zip(self.iter()).all(|(a, b)| a.is_clone_of(b));
        Json::Array(if is_unchanged { self.clone() } else { Self::new(items) })
    }
}

impl Deref for Array {
    type Target = [Json];

    fn deref(&self) -> &[Json] {
        match &self.0.body {
            Body::Parsed(items) => items,
            Body::Packed(packed) => packed.parsed(&self.0.header).as_array().expect("it begins with `[`"),
        }
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

/// The size of two brackets around parts of these sizes, with commas between them.
fn container_size(parts: impl ExactSizeIterator<Item = u64>) -> u64 {
    let punctuation = 2 + parts.len().saturating_sub(1) as u64;
    // Parts are shared, so a value can stand for more bytes than any memory holds.
    parts.fold(punctuation, u64::saturating_add)
}

/// The size of `text` in quotes, with the escapes that `serde_json` writes.
fn quoted_size(text: &str) -> u64 {
    let escaped_size = |byte: u8| match byte {
        b'"' | b'\\' | b'\x08' | b'\x0c' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 => 6,
        _ => 1,
    };
    2 + text.bytes().map(escaped_size).sum::<u64>()
}

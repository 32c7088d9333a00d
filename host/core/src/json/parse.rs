//! Text to [`Json`].
//!
//! `serde_json` checks the syntax and decodes escapes. It cannot hand over the digits of a number, so the tree is
//! built here, from text that is already known to be JSON.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, Error as _, IgnoredAny, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Error, Result};

use super::packing::packable_length;
use super::{Json, Number, Object};

/// Bounds the recursion of all that walks a value. It is above `value::MAX_DEPTH`, whose message says more.
const MAX_DEPTH: usize = 128;
/// How many levels of a lazily parsed value are searched for parts to pack. Each search may read the whole text.
const PACKED_LEVELS: usize = 3;

impl Json {
    /// Besides bad syntax, it refuses half of a surrogate pair, which no Rust or WIT string can hold, and nesting
    /// past 128 levels.
    pub fn from_slice(bytes: &[u8]) -> Result<Self> {
        Self::from_valid_text(check_syntax(bytes)?.0)
    }

    /// As [`Json::from_slice`], for a value that may only be passed on.
    /// Its large parts stay text until something looks inside.
    pub fn parse_lazily(text: &str) -> Result<Self> {
        let text = check_syntax(text.as_bytes())?.0;
        let packed_levels = if text.len() as u64 >= super::LARGE { PACKED_LEVELS } else { 0 };
        Reader { rest: text, packed_levels }.value(0)
    }

    /// The JSON that `value` serializes to. A `RawValue` in it stays exact.
    pub fn from_serialize(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Self::from_valid_text(&serde_json::to_string(value)?)
    }

    pub(super) fn from_valid_text(text: &str) -> Result<Self> {
        Reader { rest: text, packed_levels: 0 }.value(0)
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_slice(text.as_bytes())
    }
}

/// The name by which a `RawValue` asks `serde_json` for the text of a value.
pub(super) const RAW_VALUE: &str = "$serde_json::private::RawValue";

/// The text of one JSON value, borrowed from what `serde_json` is reading. It stands in for `&RawValue`, which
/// refuses an object whose first key is `$serde_json::private::RawValue`.
#[derive(Debug, Clone, Copy)]
pub struct JsonText<'a>(pub &'a str);

impl<'de> Deserialize<'de> for JsonText<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(RAW_VALUE, JsonTextVisitor)
    }
}

struct JsonTextVisitor;

impl<'de> de::Visitor<'de> for JsonTextVisitor {
    type Value = JsonText<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON text")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> std::result::Result<Self::Value, A::Error> {
        requested_text(map).map(JsonText)
    }
}

/// `serde_json` answers a request for [`RAW_VALUE`] with a map of one entry, whose value is the text.
pub(super) fn requested_text<'de, A: MapAccess<'de>, T: Deserialize<'de>>(
    mut map: A,
) -> std::result::Result<T, A::Error> {
    let (IgnoredAny, text) = map.next_entry()?.ok_or_else(|| A::Error::missing_field(RAW_VALUE))?;
    Ok(text)
}

/// `bytes` as text, if they are one JSON value.
pub fn check_syntax(bytes: &[u8]) -> Result<JsonText<'_>> {
    serde_json::from_slice(bytes).map_err(|error| clearest_error(bytes, error))
}

/// `serde_json` names a mistake better when it builds a value than when it skips one: "trailing comma".
fn clearest_error(bytes: &[u8], error: Error) -> Error {
    match serde_json::from_slice::<serde_json::Value>(bytes) {
        Err(clearer) if (clearer.line(), clearer.column()) == (error.line(), error.column()) => clearer,
        _ => error,
    }
}

/// Reads values off the front of valid JSON text.
struct Reader<'a> {
    rest: &'a str,
    packed_levels: usize,
}

impl<'a> Reader<'a> {
    /// The first byte of the next token. Commas and colons say nothing in valid text, and are skipped.
    fn peek(&mut self) -> u8 {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r' | b',' | b':'));
        self.rest.as_bytes()[0]
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(|byte| wanted(*byte)).count())
    }

    /// `depth` is how many arrays and objects are around it.
    fn value(&mut self, depth: usize) -> Result<Json> {
        let first = self.peek();
        if depth < self.packed_levels
            && matches!(first, b'[' | b'{')
            && let Some(length) = packable_length(self.rest)
        {
            return Ok(Json::packed(self.take(length).into()));
        }
        match first {
            b'[' | b'{' if depth == MAX_DEPTH => {
                Err(Error::custom(format_args!("values nest at most {} deep", crate::value::MAX_DEPTH)))
            }
            b'[' => self.array(depth + 1),
            b'{' => self.object(depth + 1),
            b'"' => Ok(self.string()?.into_owned().into()),
            _ => match self.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')) {
                "null" => Ok(Json::Null),
                "true" => Ok(Json::Bool(true)),
                "false" => Ok(Json::Bool(false)),
                number => Number::from_token(number).map(Json::Number),
            },
        }
    }

    fn array(&mut self, depth: usize) -> Result<Json> {
        let mut items = Vec::new();
        self.take("[".len());
        while self.peek() != b']' {
            items.push(self.value(depth)?);
        }
        self.take("]".len());
        Ok(items.into())
    }

    fn object(&mut self, depth: usize) -> Result<Json> {
        let mut entries = Vec::new();
        self.take("{".len());
        while self.peek() != b'}' {
            let key = self.string()?;
            entries.push((key.into(), self.value(depth)?));
        }
        self.take("}".len());
        Ok(Json::Object(Object::new(entries)))
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        // Most strings have no escapes, and so end at the next quote.
        if let Some((plain, rest)) = self.rest[1..].split_once('"')
            && !plain.contains('\\')
        {
            self.rest = rest;
            return Ok(Cow::Borrowed(plain));
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let Some(Ok(decoded)) = strings.next() else {
            return Err(Error::custom("a `\\u` escape is half of a surrogate pair, and so no character"));
        };
        self.take(strings.byte_offset());
        Ok(Cow::Owned(decoded))
    }
}

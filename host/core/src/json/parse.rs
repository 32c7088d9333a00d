//! Text to [`Json`].
//!
//! `serde_json` checks the syntax and decodes escapes. It cannot hand over the digits of a number, so the tree is
//! built here, from text that is already known to be JSON.

use std::borrow::Cow;
use std::str::FromStr;

use serde::Serialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Result};

use super::{Json, Number, Object};

/// Bounds the recursion of all that walks a value. It is above `value::MAX_DEPTH`, whose message says more.
const MAX_DEPTH: usize = 128;

impl Json {
    /// Fails on half of a surrogate pair, which no Rust or WIT string can hold, and on nesting past 128 levels.
    pub fn from_raw(raw: &RawValue) -> Result<Self> {
        Self::from_valid_text(raw.get())
    }

    pub fn from_slice(bytes: &[u8]) -> Result<Self> {
        Self::from_raw(check_syntax(bytes)?)
    }

    /// The JSON that `value` serializes to. A `RawValue` in it stays exact.
    pub fn from_serialize(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        Self::from_valid_text(&serde_json::to_string(value)?)
    }

    fn from_valid_text(text: &str) -> Result<Self> {
        Reader { rest: text }.value(0)
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_slice(text.as_bytes())
    }
}

/// `bytes` as a `RawValue`, if they are one JSON value.
pub fn check_syntax(bytes: &[u8]) -> Result<&RawValue> {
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
        match self.peek() {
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

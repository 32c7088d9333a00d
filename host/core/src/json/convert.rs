//! [`Json`] to and from Rust's types, `serde_json::Value` and serde.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, MapAccess};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::number::writes_json_text;
use super::parse::{RAW_VALUE, requested_text};
use super::{Array, Json, Text};

impl Json {
    /// The nearest `Value`: a number that is no 64-bit integer becomes the nearest finite float.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Number(number) => Value::Number(number.rounded()),
            Self::String(text) => Value::String(text.to_string()),
            Self::Array(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(object) => object.iter().map(|(key, item)| (&**key, item.to_value())).collect(),
        }
    }

    /// Whether [`Json::to_value`] gives `value`, with its keys in the same order.
    pub fn rounds_to(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Null, Value::Null) => true,
            (Self::Bool(a), Value::Bool(b)) => a == b,
            (Self::Number(a), Value::Number(b)) => a.rounded() == *b,
            (Self::String(a), Value::String(b)) => **a == **b,
            (Self::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.rounds_to(b)),
            (Self::Object(a), Value::Object(b)) => {
                a.len() == b.len()
                    && a.iter().zip(b).all(|((a_key, a), (b_key, b))| **a_key == **b_key && a.rounds_to(b))
            }
            _ => false,
        }
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(number.into()),
            Value::String(text) => text.as_str().into(),
            Value::Array(items) => items.iter().map(Self::from).collect(),
            Value::Object(map) => map.iter().map(|(key, item)| (key.as_str(), item.into())).collect(),
        }
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::from(&value)
    }
}

impl From<bool> for Json {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<u64> for Json {
    fn from(integer: u64) -> Self {
        Self::Number(integer.into())
    }
}

impl From<i64> for Json {
    fn from(integer: i64) -> Self {
        Self::Number(integer.into())
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(Text::new(text.into()))
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(Text::new(text.into()))
    }
}

impl From<Vec<Json>> for Json {
    fn from(items: Vec<Json>) -> Self {
        Self::Array(Array::new(items))
    }
}

impl FromIterator<Json> for Json {
    fn from_iter<I: IntoIterator<Item = Json>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<K: Into<Arc<str>>> FromIterator<(K, Json)> for Json {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(entries: I) -> Self {
        Self::Object(entries.into_iter().collect())
    }
}

/// Compact JSON.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Exact when `serde_json` writes text. `to_value`, `json!` and other formats round numbers.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(text) = self.packed_text()
            && writes_json_text::<S>()
            && !std::any::type_name::<S>().contains("PrettyFormatter")
        {
            // This is how a `RawValue` has its text written as it is.
            let mut raw = serializer.serialize_struct(RAW_VALUE, 1)?;
            raw.serialize_field(RAW_VALUE, &**text)?;
            return raw.end();
        }
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items.iter()),
            Self::Object(object) => serializer.collect_map(object.iter().map(|(key, item)| (&**key, item))),
        }
    }
}

/// Exact when `serde_json` reads text straight into it. Other formats give rounded numbers, and so does whatever
/// serde buffers: `flatten`, and enums that are untagged or internally tagged. Keep those out of what is stored.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(RAW_VALUE, JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> de::Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Json, A::Error> {
        let text: String = requested_text(map)?;
        text.parse().map_err(de::Error::custom)
    }

    /// A deserializer other than `serde_json`'s ignores the name.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        Value::deserialize(deserializer).map(Json::from)
    }
}

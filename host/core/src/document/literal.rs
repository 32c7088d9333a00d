//! What a scalar means in the place where it stands.
//!
//! YAML decides by looks alone that `1.10`, `0x1F` or `true` is no text, and rounds numbers as it reads them. So a
//! scalar keeps its spelling, and its place decides: text as it was typed, or a number with all its digits.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::{Kind, Node};
use crate::json::Json;
use crate::types::{Int, Type};

/// Null, a boolean, a number or text.
#[derive(Debug, Clone)]
pub struct Scalar {
    /// What the parser made of it.
    pub value: Value,
    /// How it was typed, if it is unquoted YAML that was read as a boolean or a number.
    pub spelling: Option<Box<str>>,
}

impl Scalar {
    pub(super) fn new(value: impl Into<Value>) -> Self {
        Self { value: value.into(), spelling: None }
    }

    /// What it is where text is wanted.
    pub fn as_text(&self) -> Option<&str> {
        self.spelling.as_deref().or(self.value.as_str())
    }

    /// What it is where a value of the type `wanted` is. Whether it has that type is still to be checked.
    pub fn to_literal(&self, wanted: &Type) -> Json {
        let Some(spelling) = self.spelling.as_deref() else { return Json::from(&self.value) };
        if is_written_as_text(wanted) || (*wanted.without_option() == Type::Json && is_label(spelling)) {
            return spelling.into();
        }
        // Spellings that JSON lacks, such as `0x1F` and `.5`, are left to the parser.
        match spelling.trim_start_matches('+').replace('_', "").parse() {
            Ok(number @ Json::Number(_)) => number,
            _ => Json::from(&self.value),
        }
    }
}

impl Node {
    /// The value that it spells out, with each scalar read as its place in `wanted` asks.
    pub fn to_literal(&self, wanted: &Type) -> Json {
        let part = |name: &str| match wanted.without_option() {
            Type::Flags(_) => Type::String,
            Type::Bytes => Type::Int(Int::U8),
            ty => ty.find_part(name).cloned().unwrap_or(Type::Json),
        };
        match &self.kind {
            Kind::Scalar(scalar) => scalar.to_literal(wanted),
            Kind::List(items) => {
                items.iter().enumerate().map(|(index, item)| item.to_literal(&part(&index.to_string()))).collect()
            }
            Kind::Map(entries) => {
                entries.iter().map(|entry| (entry.key.as_str(), entry.value.to_literal(&part(&entry.key)))).collect()
            }
        }
    }
}

/// Whether a scalar of this type is a JSON string.
fn is_written_as_text(ty: &Type) -> bool {
    matches!(ty.without_option(), Type::String | Type::Char | Type::Enum(_) | Type::Variant(_))
}

/// Whether digits with underscores are a date such as `2024_01`, and not an amount such as `1_000` or `2500_00`.
fn is_label(spelling: &str) -> bool {
    let Some((year, rest)) = spelling.split_once('_') else { return false };
    let is_within = |digits: &str, length, range: RangeInclusive<u32>| {
        digits.len() == length && digits.parse().is_ok_and(|number| range.contains(&number))
    };
    is_within(year, 4, 1900..=2199) && rest.split('_').all(|group| is_within(group, 2, 1..=53))
}

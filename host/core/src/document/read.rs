//! Reads typed values from a [`Node`]. Each reader reports what is wrong and returns nothing, so
//! that one pass finds every problem.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use super::{Entry, Kind, Node};
use crate::diagnostic::{Code, Problems, Span};
use crate::text::{NAME_RULE, is_name, is_token, quote, suggest};
use crate::types::Type;
use crate::units;
use crate::value::describe;

/// It may be written as a float, as in `1e9`.
fn whole_number(value: &Value) -> Option<u64> {
    if let Some(integer) = value.as_u64() {
        return Some(integer);
    }
    let float = value.as_f64()?;
    (float >= 0.0 && float.fract() == 0.0).then_some(float as u64)
}

/// A map whose keys have been checked.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'n> {
    node: &'n Node,
}

impl<'n> Fields<'n> {
    pub fn get(self, key: &str) -> Option<&'n Node> {
        self.node.get(key)
    }

    pub fn has(self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Where `key` is written, or else where the map begins.
    pub fn span(self, key: &str) -> Span {
        let entry = self.node.entries().iter().find(|entry| entry.key == key);
        entry.map_or(self.node.first_key_span(), |entry| entry.key_span)
    }
}

impl Problems {
    /// Reports a value that is not valid, and gives `None` for the caller to return.
    pub fn invalid<T>(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.add(Code::InvalidValue, span, message, help);
        None
    }

    fn expected<T>(&mut self, node: &Node, what: &str, help: &str) -> Option<T> {
        self.invalid(node.span, format!("expected {what}, found {}", describe(&node.to_literal(&Type::Json))), help)
    }

    /// A map that may hold only `keys`.
    pub fn fields<'n>(&mut self, node: &'n Node, keys: &[&str]) -> Option<Fields<'n>> {
        let Kind::Map(entries) = &node.kind else {
            return self.expected(node, "a map", &format!("its keys are {}", crate::text::list(keys)));
        };
        for entry in entries.iter().filter(|entry| !keys.contains(&entry.key.as_str())) {
            if !self.is_full() {
                let message = format!("unknown key {}", quote(&entry.key));
                self.add(Code::UnknownKey, entry.key_span, message, suggest(&entry.key, keys));
            }
        }
        Some(Fields { node })
    }

    /// The node under `key`, which must be there.
    pub fn required<'n>(&mut self, fields: Fields<'n>, key: &str) -> Option<&'n Node> {
        fields
            .get(key)
            .or_else(|| self.invalid(fields.span(key), format!("`{key}` is missing"), format!("add `{key}`")))
    }

    /// The value under `key`, if there is one and `read` accepts it.
    pub fn optional<'n, T>(
        &mut self,
        fields: Fields<'n>,
        key: &str,
        read: impl FnOnce(&mut Self, &'n Node) -> Option<T>,
    ) -> Option<T> {
        read(self, fields.get(key)?)
    }

    /// The value under `key`, which must be there.
    pub fn needed<'n, T>(
        &mut self,
        fields: Fields<'n>,
        key: &str,
        read: impl FnOnce(&mut Self, &'n Node) -> Option<T>,
    ) -> Option<T> {
        let node = self.required(fields, key)?;
        read(self, node)
    }

    /// A map with keys of the author's choosing. An absent or empty value is an empty map.
    pub fn map<'n>(&mut self, node: Option<&'n Node>) -> &'n [Entry] {
        match node {
            Some(Node { kind: Kind::Map(entries), .. }) => entries,
            None => &[],
            Some(node) if node.is_null() => &[],
            Some(node) => self.expected(node, "a map", "write `name: value` pairs").unwrap_or_default(),
        }
    }

    /// A map whose keys are names.
    pub fn named<'n>(&mut self, node: Option<&'n Node>) -> Vec<&'n Entry> {
        self.map(node).iter().filter(|entry| self.valid_name(&entry.key, entry.key_span).is_some()).collect()
    }

    /// A list. An absent or empty value is an empty list.
    pub fn list<'n>(&mut self, node: Option<&'n Node>) -> &'n [Node] {
        match node {
            Some(Node { kind: Kind::List(items), .. }) => items,
            None => &[],
            Some(node) if node.is_null() => &[],
            Some(node) => self.expected(node, "a list", "write it as `[first, second]`").unwrap_or_default(),
        }
    }

    /// A list, of which a single item that is text may be written without brackets.
    pub(crate) fn text_or_list<'n>(&mut self, node: &'n Node) -> &'n [Node] {
        if node.as_str().is_some() { std::slice::from_ref(node) } else { self.list(Some(node)) }
    }

    pub fn text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        node.as_str().or_else(|| self.expected(node, "text", "put it in quotes"))
    }

    pub fn name<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        let text = self.text(node)?;
        self.valid_name(text, node.span)
    }

    fn valid_name<'n>(&mut self, text: &'n str, span: Span) -> Option<&'n str> {
        if is_name(text) { Some(text) } else { self.invalid(span, format!("{} is not a name", quote(text)), NAME_RULE) }
    }

    pub fn flag(&mut self, node: &Node) -> Option<bool> {
        let flag = node.scalar().and_then(Value::as_bool);
        flag.or_else(|| self.expected(node, "`true` or `false`", "write it without quotes"))
    }

    pub fn count(&mut self, node: &Node, range: RangeInclusive<u64>) -> Option<u64> {
        let count = node.scalar().and_then(whole_number).filter(|count| range.contains(count));
        let what = match range.into_inner() {
            (low, u64::MAX) => format!("a whole number of at least {low}"),
            (low, high) => format!("a whole number from {low} to {high}"),
        };
        count.or_else(|| self.expected(node, &what, "write it in digits, without quotes"))
    }

    pub fn number(&mut self, node: &Node, range: RangeInclusive<f64>) -> Option<f64> {
        let number = node.scalar().and_then(Value::as_f64).filter(|number| range.contains(number));
        let what = format!("a number from {} to {}", range.start(), range.end());
        number.or_else(|| self.expected(node, &what, "write it in digits, without quotes"))
    }

    /// A scalar whose text `parse` understands.
    pub fn parsed<T>(&mut self, node: &Node, help: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let Some(scalar) = node.scalar() else { return self.expected(node, "a single value", help) };
        let parsed = match node.as_str() {
            Some(text) => parse(text),
            None => parse(&scalar.to_string()),
        };
        match parsed {
            Ok(value) => Some(value),
            Err(message) => self.invalid(node.span, message, help),
        }
    }

    pub fn choice<T: FromStr<Err = String>>(&mut self, node: &Node) -> Option<T> {
        let has_capitals = node.as_str().is_some_and(|text| text.contains(char::is_uppercase));
        self.parsed(
            node,
            if has_capitals { "names are in lower case" } else { "use one of the names that it can have" },
            T::from_str,
        )
    }

    /// In lower case.
    pub(crate) fn header_name(&mut self, node: &Node, help: &str) -> Option<String> {
        self.parsed(node, help, |text| {
            if is_token(text) { Ok(text.to_lowercase()) } else { Err(format!("{} is not a header name", quote(text))) }
        })
    }

    pub fn duration(&mut self, node: &Node) -> Option<Duration> {
        self.parsed(node, "a duration needs a unit: `ms`, `s`, `m`, `h` or `d`", units::duration)
    }

    /// A duration above zero.
    pub fn period(&mut self, node: &Node) -> Option<Duration> {
        let period = self.duration(node)?;
        if period.is_zero() {
            self.invalid(node.span, "this duration is zero", "give a longer one")
        } else {
            Some(period)
        }
    }

    pub fn size(&mut self, node: &Node, range: RangeInclusive<u64>) -> Option<u64> {
        // A number of bytes is a number however it is spelt, as in `1_000_000`.
        let read = |text: &str| match node.scalar() {
            Some(Value::Number(bytes)) => units::size(&bytes.to_string()),
            _ => units::size(text),
        };
        let size = self.parsed(node, "units are `KiB`, `MiB`, `GiB`, `kB`, `MB` and `GB`", read)?;
        let help = format!("use {} to {}", units::show_size(*range.start()), units::show_size(*range.end()));
        if range.contains(&size) { Some(size) } else { self.invalid(node.span, "this size is out of range", help) }
    }

    pub fn rate(&mut self, node: &Node) -> Option<units::Rate> {
        self.parsed(node, "write a count, a slash and a period", units::rate)
    }
}

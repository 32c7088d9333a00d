//! Reads a function's arguments, and charges for reading them.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};

use crate::expression::budget::Budget;
use crate::expression::fault::{Fault, Outcome};
use crate::json::{Json, Number};
use crate::text::quote;
use crate::units;
use crate::value::{as_float, describe, whole_number};

/// What parsing or printing a time costs.
pub(super) const OPERATIONS_PER_TIME: u64 = 8;

/// The typer has seen to it that there are as many as the function takes.
#[derive(Clone, Copy)]
pub(in crate::expression) struct Args<'a> {
    pub values: &'a [Json],
    pub budget: &'a Budget,
}

impl<'a> Args<'a> {
    /// The items of a list, to be read as arguments are.
    pub(super) fn of_items(self, items: &'a [Json]) -> Self {
        Self { values: items, ..self }
    }

    /// What `read` makes of a parameter that may be left out.
    pub(super) fn optional<T>(self, at: usize, read: fn(Self, usize) -> Outcome<T>) -> Outcome<Option<T>> {
        if at < self.values.len() { read(self, at).map(Some) } else { Ok(None) }
    }

    pub(super) fn bool(self, at: usize) -> Outcome<bool> {
        self.values[at].as_bool().map_or_else(|| Fault::wrong_type("`true` or `false`", &self.values[at]), Ok)
    }

    pub(super) fn number(self, at: usize) -> Outcome<&'a Number> {
        match &self.values[at] {
            Json::Number(number) => {
                self.budget.work(number.verbatim().map_or(0, |digits| digits.len() as u64))?;
                Ok(number)
            }
            // That is how a guest's NaN and infinities come.
            other if as_float(other).is_some() => Fault::bad_value(format!("{} is no finite number", describe(other))),
            other => Fault::wrong_type("a number", other),
        }
    }

    pub(in crate::expression) fn integer(self, at: usize) -> Outcome<i128> {
        whole_number(self.number(at)?).map_or_else(|| Fault::wrong_type("an integer", &self.values[at]), Ok)
    }

    pub(in crate::expression) fn text(self, at: usize) -> Outcome<&'a str> {
        let Some(text) = self.values[at].as_str() else { return Fault::wrong_type("text", &self.values[at]) };
        self.budget.read(text.len() as u64)?;
        Ok(text)
    }

    pub(super) fn bytes(self, at: usize) -> Outcome<Vec<u8>> {
        BASE64_STANDARD.decode(self.text(at)?).or_else(|_| Fault::wrong_type("bytes", &self.values[at]))
    }

    /// The caller charges for what it does with the items.
    pub(super) fn list(self, at: usize) -> Outcome<&'a [Json]> {
        self.values[at].as_array().map_or_else(|| Fault::wrong_type("a list", &self.values[at]), Ok)
    }

    pub(super) fn time(self, at: usize) -> Outcome<Timestamp> {
        self.budget.work(OPERATIONS_PER_TIME)?;
        units::time(self.text(at)?).or_else(Fault::bad_value)
    }

    pub(super) fn duration(self, at: usize) -> Outcome<SignedDuration> {
        self.budget.work(OPERATIONS_PER_TIME)?;
        units::signed_duration(self.text(at)?).or_else(Fault::bad_value)
    }

    /// A position from 0 to `length`.
    pub(super) fn position(self, at: usize, length: usize) -> Outcome<usize> {
        let position = self.integer(at)?;
        match usize::try_from(position) {
            Ok(position) if position <= length => Ok(position),
            _ => Fault::bad_value(format!("{} is not within 0 to {length}", quote(&position.to_string()))),
        }
    }

    /// The second argument up to the third, or to the end, within something of this `length`.
    pub(super) fn range(self, length: usize) -> Outcome<std::ops::Range<usize>> {
        let start = self.position(1, length)?;
        let end = if self.values.len() > 2 { self.position(2, length)? } else { length };
        if start > end {
            return Fault::bad_value(format!("the start `{start}` is after the end `{end}`"));
        }
        Ok(start..end)
    }
}

//! The two formats of a flow. Both are read into one tree, and differ only in what they may say and how.

use super::Checker;
use crate::diagnostic::{Code, Span};
use crate::document::{Fields, Node};
use crate::failure::EXPRESSION;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// A placeholder is a path of any words, and `onError` takes doubt as it takes any defect.
    One,
    Two,
}

impl Format {
    /// `None` if the flow names one that is not known.
    pub(super) fn of(node: Option<&Node>) -> Option<Self> {
        match node.map(Node::to_json) {
            None => Some(Self::One),
            Some(number) if number == 1 => Some(Self::One),
            Some(number) if number == 2 => Some(Self::Two),
            Some(_) => None,
        }
    }

    /// The code that a placeholder fails with.
    pub(super) fn failure_code(self) -> &'static str {
        match self {
            Self::One => "invalid-value",
            Self::Two => EXPRESSION,
        }
    }

    /// How many times the types of the record's fields are worked out, each from the last. In format 1, a field that
    /// copies another is `json`.
    pub(super) fn rounds_of_inference(self) -> usize {
        match self {
            Self::One => 1,
            Self::Two => 4,
        }
    }
}

pub(super) const ADD_FORMAT_2: &str = "add `format: 2` at the top of the flow";

impl Checker<'_> {
    /// Reports `what` if the flow is of format 1.
    pub(super) fn require_format_2(&mut self, span: Span, what: &str) {
        if self.format == Format::One {
            self.problems.add(Code::NeedsFormat2, span, format!("{what} needs format 2"), ADD_FORMAT_2);
        }
    }

    pub(super) fn require_format_2_for(&mut self, fields: Fields<'_>, keys: &[&str]) {
        for key in keys.iter().filter(|key| fields.has(key)) {
            self.require_format_2(fields.span(key), &format!("`{key}` here"));
        }
    }

    /// A map that may hold `keys` and, in format 2, `newer_keys`.
    pub(super) fn fields_by_format<'n>(
        &mut self,
        node: &'n Node,
        keys: &[&str],
        newer_keys: &[&str],
    ) -> Option<Fields<'n>> {
        let fields = self.problems.fields(node, &[keys, newer_keys].concat())?;
        self.require_format_2_for(fields, newer_keys);
        Some(fields)
    }
}

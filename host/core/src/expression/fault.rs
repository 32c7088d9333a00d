//! Why an evaluation fails. Many faults are passed over, as by `??` and `||`, so the words are made only at the end.

use crate::diagnostic::Span;
use crate::json::Json;
use crate::text::{quote, suggest};
use crate::units::show_size;
use crate::value::describe;

pub(super) type Outcome<T = Json> = Result<T, Box<Fault>>;

#[derive(Debug, Clone)]
pub struct Fault {
    /// The innermost part of the expression that failed.
    span: Option<Span>,
    pub cause: Cause,
}

#[derive(Debug, Clone)]
pub enum Cause {
    /// A step, a variable or the like has no value at all.
    Unset,
    /// `holder` has no field, case or item `name`.
    Missing {
        holder: Json,
        name: String,
    },
    /// The checker rules this out, but for values of the type `json`.
    WrongType {
        expected: &'static str,
        found: Json,
    },
    /// A value of the right type that will not do, such as a divisor of zero.
    BadValue(String),
    TooMuchWork {
        limit: u64,
    },
    TooMuchMemory {
        limit: u64,
    },
}

impl Fault {
    pub(super) fn of<T>(cause: Cause) -> Outcome<T> {
        Err(Box::new(Self { span: None, cause }))
    }

    pub(super) fn wrong_type<T>(expected: &'static str, found: &Json) -> Outcome<T> {
        Self::of(Cause::WrongType { expected, found: found.clone() })
    }

    pub(super) fn bad_value<T>(problem: impl Into<String>) -> Outcome<T> {
        Self::of(Cause::BadValue(problem.into()))
    }

    /// Blames `span`, unless a part within it has been blamed.
    pub(super) fn at(mut self: Box<Self>, span: Span) -> Box<Self> {
        self.span.get_or_insert(span);
        self
    }

    pub fn is_over_budget(&self) -> bool {
        matches!(self.cause, Cause::TooMuchWork { .. } | Cause::TooMuchMemory { .. })
    }

    /// The part of the expression `text` that is at fault.
    pub fn part<'t>(&self, text: &'t str) -> &'t str {
        self.span.and_then(|span| text.get(span.start..span.end)).unwrap_or(text)
    }

    /// What is wrong, worded to follow the part at fault.
    pub fn problem(&self) -> String {
        match &self.cause {
            Cause::Unset => "has no value".into(),
            Cause::Missing { holder, name } => {
                format!("has no value: {} has no {}{}", describe(holder), quote(name), hint_on_missing(holder, name))
            }
            Cause::WrongType { expected, found } => format!("fails: expected {expected}, found {}", describe(found)),
            Cause::BadValue(problem) => format!("fails: {problem}"),
            Cause::TooMuchWork { limit } => {
                format!("takes more than the {limit} operations that `limits.payload` allows to one value")
            }
            Cause::TooMuchMemory { limit } => {
                format!("builds more than the {} that `limits.payload` allows to one value", show_size(*limit))
            }
        }
    }
}

fn hint_on_missing(holder: &Json, name: &str) -> String {
    let Some(fields) = holder.as_object().filter(|fields| !fields.is_empty()) else { return String::new() };
    if name.split_once('-').is_some_and(|(before, _)| fields.get(before).is_some()) {
        return "; to subtract, put spaces around `-`".into();
    }
    format!("; {}", suggest(name, fields.keys()))
}

//! A checked expression: its names are resolved, and its overloads are chosen.

use std::sync::Arc;

use super::functions::{Function, Order};
use super::pattern::Pattern;
use crate::diagnostic::Span;
use crate::json::Json;

#[derive(Debug, Clone)]
pub struct Term {
    pub(super) span: Span,
    pub(super) op: Op,
}

/// A value that an expression is given.
#[derive(Debug, Clone, PartialEq)]
pub enum Root {
    Input,
    Step(String),
    Record,
    Item,
    Var(String),
    RunId,
    RunStatus,
    RunStartedAt,
    SignalUrl(String),
    Error,
    ErrorMessage,
    /// In a hook: this part of the request.
    Request(String),
    /// In an event's trigger.
    Event,
    /// In a hook's response: the run's output.
    Output,
}

#[derive(Debug, Clone)]
pub(super) enum Op {
    Constant(Json),
    Root(Root),
    /// The variable of a loop, by how many loops are around that.
    Local(usize),
    Path(Box<Term>, Vec<Part>),
    /// Whether a value is there. An option that is none is not.
    Has {
        value: Box<Term>,
        is_option: bool,
    },
    /// `??`.
    OrElse(Box<[Term; 2]>),
    /// `&&` and `||`. An operand with the `decisive` value decides, even if the other fails.
    Logic {
        decisive: bool,
        operands: Box<[Term; 2]>,
    },
    Conditional(Box<[Term; 3]>),
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    Call(&'static Function, Vec<Term>),
    Matches(Box<Term>, PatternSource),
    Loop(Box<Loop>),
}

#[derive(Debug, Clone)]
pub(super) enum Part {
    /// A field, an index, or a case that has a payload.
    Name(String),
    /// A case of a variant, with or without a payload.
    Case(String),
    /// The value of an option, which JSON does not wrap.
    Some,
    Computed(Term),
}

#[derive(Debug, Clone)]
pub(super) enum PatternSource {
    Compiled(Arc<Pattern>),
    Computed(Box<Term>),
}

/// A macro, which evaluates `body` for each item of a list or key of a map.
#[derive(Debug, Clone)]
pub(super) struct Loop {
    pub kind: LoopKind,
    pub over: Term,
    pub body: Term,
}

#[derive(Debug, Clone)]
pub(super) enum LoopKind {
    /// It leaves out the items that fail its test, if it has one.
    Map(Option<Term>),
    Filter,
    All,
    Exists,
    ExistsOne,
    SortBy(Order),
}

impl Term {
    /// What it starts from, if it only names a value.
    pub fn root(&self) -> Option<&Root> {
        match &self.op {
            Op::Root(root) => Some(root),
            Op::Path(base, parts) if !parts.iter().any(|part| matches!(part, Part::Computed(_))) => base.root(),
            _ => None,
        }
    }

    pub(super) fn as_constant(&self) -> Option<&Json> {
        match &self.op {
            Op::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn is_empty_list(&self) -> bool {
        self.as_constant().and_then(Json::as_array).is_some_and(|items| items.is_empty())
    }
}

//! Expressions: CEL's syntax, typed against WIT, and evaluated within a budget.
//!
//! Text is parsed into a [`Syntax`] tree. The [`Typer`] resolves its names and overloads, and makes a [`Term`] of it.
//! Every value is plain JSON: a time, a duration or bytes is text, and the overload that the typer chose says how to
//! read it. `docs/expressions.md` describes the language.

mod budget;
mod evaluate;
mod fault;
mod functions;
mod lexer;
mod parser;
mod pattern;
mod syntax;
mod term;
mod typing;

pub use self::budget::{Allowance, Budget};
pub use self::evaluate::{Scope, evaluate};
pub use self::fault::{Cause, Fault};
pub use self::parser::{parse, parse_placeholder};
pub use self::pattern::Patterns;
pub use self::syntax::Syntax;
pub use self::term::{Root, Term};
pub use self::typing::{Known, Names, Reference, Start, Typed, Typer};
use crate::diagnostic::{Code, Span};

/// Why an expression is refused. Its span counts from the start of the expression's text.
#[derive(Debug, Clone)]
pub struct Problem {
    pub code: Code,
    pub span: Span,
    pub message: String,
    pub help: String,
}

impl Problem {
    pub fn new(code: Code, span: Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { code, span, message: message.into(), help: help.into() }
    }

    fn syntax(span: Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(Code::InvalidExpression, span, message, help)
    }
}

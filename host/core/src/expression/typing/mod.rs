//! Gives each part of an expression its type, and finds the values that the expression relies on.

mod calls;
mod guards;
mod loops;
mod paths;

use std::collections::HashSet;

pub use self::guards::Known;
use super::Problem;
use super::functions::Param;
use super::pattern::Patterns;
use super::syntax::{Form, Syntax};
use super::term::{Op, Root, Term};
use crate::diagnostic::{Code, Span};
use crate::json::Json;
use crate::text::quote;
use crate::types::Type;

/// A map whose type is larger than this when it is spelt out counts as `json`. Maps of maps could otherwise double it.
const MAX_MAP_TYPE: usize = 4 << 10;

/// The values that can be named where an expression stands.
pub trait Names {
    /// What the first of `words` name. The problem's span is replaced by that of the path.
    fn resolve(&self, words: &[&str]) -> Result<Start, Problem>;
}

/// What a path starts from.
pub struct Start {
    pub root: Root,
    pub ty: Type,
    /// How many of the path's words name it.
    pub words: usize,
}

/// A value that an expression reads.
#[derive(Debug, Clone)]
pub struct Reference {
    pub root: Root,
    /// Of the record.
    pub field: Option<String>,
    /// The words of its path, up to the first that is computed.
    pub words: Vec<String>,
    pub span: Span,
    /// Whether `??` or `has` allows for its being missing.
    pub is_guarded: bool,
}

pub struct Typed {
    pub term: Term,
    pub ty: Type,
}

impl Typed {
    fn new(span: Span, op: Op, ty: Type) -> Self {
        Self { term: Term { span, op }, ty }
    }

    /// The type of a value that is either this or `other`.
    fn either(&self, other: &Self) -> Type {
        match (&self.ty, &other.ty) {
            (_, Type::List(_)) if self.term.is_empty_list() => other.ty.clone(),
            (Type::List(_), _) if other.term.is_empty_list() => self.ty.clone(),
            (ours, theirs) => ours.unify(theirs),
        }
    }
}

/// Types one expression. It stops at the first problem.
pub struct Typer<'a> {
    text: &'a str,
    names: &'a dyn Names,
    patterns: &'a mut Patterns,
    /// The variable of each loop around the current part, outermost first.
    locals: Vec<(String, Type)>,
    /// What the conditions around the current part have shown.
    known: Vec<Known>,
    pub references: Vec<Reference>,
    /// Whether evaluating it can fail for another reason than its cost. A policy's variables are taken to be right.
    pub can_fail: bool,
}

impl<'a> Typer<'a> {
    pub fn new(text: &'a str, names: &'a dyn Names, patterns: &'a mut Patterns, known: &[Known]) -> Self {
        Self { text, names, patterns, locals: Vec::new(), known: known.into(), references: Vec::new(), can_fail: false }
    }

    pub fn value(&mut self, syntax: &Syntax) -> Result<Typed, Problem> {
        match &syntax.form {
            Form::Literal(value, ty) => Ok(Typed::new(syntax.span, Op::Constant(value.clone()), ty.clone())),
            Form::Name(_) | Form::Path(..) => self.path(syntax, paths::Presence::Required),
            Form::Call(name, args) => self.call(syntax.span, name, args),
            Form::List(items) => self.list(syntax.span, items),
            Form::Map(entries) => self.map(syntax.span, entries),
        }
    }

    /// The whole of an `if` or a `when`. It gives a boolean or fails.
    pub fn condition(&mut self, syntax: &Syntax) -> Result<Term, Problem> {
        let test = self.test(syntax)?;
        let constant = |truth: bool| Term { span: syntax.span, op: Op::Constant(truth.into()) };
        Ok(Term { span: syntax.span, op: Op::Conditional([test, constant(true), constant(false)].into()) })
    }

    /// A part that must be a boolean.
    fn test(&mut self, syntax: &Syntax) -> Result<Term, Problem> {
        let test = self.value(syntax)?;
        if !Param::Bool.takes(&test.ty) {
            let help = match test.ty {
                Type::Option(_) => "test it with `has(…)`, or give a default with `??`",
                _ => "compare it with something, as in `size(list) > 0` or `name != \"\"`",
            };
            let message = format!("{} is {}, and not `true` or `false`", self.shown(syntax.span), test.ty.quoted());
            return Err(mismatch(syntax.span, message, help));
        }
        self.note_unchecked(&test);
        Ok(test.term)
    }

    /// Notes that `operand` is used in a way that its type does not vouch for, if it is so.
    fn note_unchecked(&mut self, operand: &Typed) {
        let is_scalar_constant = operand.term.as_constant().is_some_and(|value| value.as_array().is_none());
        let is_certain = is_scalar_constant || matches!(operand.term.root(), Some(Root::Var(_)));
        self.can_fail |= !is_certain && may_surprise(&operand.ty);
    }

    fn shown(&self, span: Span) -> String {
        quote(&self.text[span.start..span.end])
    }

    fn list(&mut self, span: Span, items: &[Syntax]) -> Result<Typed, Problem> {
        let items = items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>, _>>()?;
        let ty = Type::List(Type::unify_all(items.iter().map(|item| &item.ty)).into());
        // One of constants is built here, and not for each item of a loop round it.
        let constant: Option<Json> = items.iter().map(|item| item.term.as_constant().cloned()).collect();
        let op = constant.map_or_else(|| Op::List(items.into_iter().map(|item| item.term).collect()), Op::Constant);
        Ok(Typed::new(span, op, ty))
    }

    /// One whose keys are all spelt out is a record.
    fn map(&mut self, span: Span, entries: &[(Syntax, Syntax)]) -> Result<Typed, Problem> {
        let mut terms = Vec::new();
        let mut fields = Vec::new();
        let mut names = HashSet::new();
        for (key, value) in entries {
            let key = self.map_key(key)?;
            let value = self.value(value)?;
            match key.as_constant().and_then(Json::as_str) {
                Some(name) if !names.insert(name.to_owned()) => {
                    let message = format!("the key {} is given twice", quote(name));
                    return Err(Problem::new(Code::InvalidValue, key.span, message, "remove one of them"));
                }
                Some(name) => fields.push((name.to_owned(), value.ty)),
                None => self.can_fail = true,
            }
            terms.push((key, value.term));
        }
        let is_record = !fields.is_empty() && fields.len() == terms.len();
        let ty = Some(Type::record(fields)).filter(|record| is_record && record.is_within(MAX_MAP_TYPE));
        Ok(Typed::new(span, Op::Map(terms), ty.unwrap_or(Type::Json)))
    }

    fn map_key(&mut self, syntax: &Syntax) -> Result<Term, Problem> {
        let key = self.value(syntax).map_err(|problem| match syntax.as_name() {
            Some(name) => Problem { help: format!("put a key in quotes, as in `'{name}'`"), ..problem },
            None => problem,
        })?;
        if !Param::Text.takes(&key.ty) {
            let message = format!("the keys of a map are text, and this is {}", key.ty.quoted());
            return Err(mismatch(syntax.span, message, "convert it with `string(…)`"));
        }
        Ok(key.term)
    }
}

fn mismatch(span: Span, message: impl Into<String>, help: impl Into<String>) -> Problem {
    Problem::new(Code::TypeMismatch, span, message, help)
}

/// Whether a function that takes the type may still refuse a value of it. A guest's float can be NaN.
fn may_surprise(ty: &Type) -> bool {
    match ty {
        Type::Json | Type::F32 | Type::F64 | Type::Tuple(_) => true,
        Type::List(item) => may_surprise(item),
        _ => false,
    }
}

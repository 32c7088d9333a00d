//! An expression as it is written, before its names are resolved.

use crate::diagnostic::Span;
use crate::json::Json;
use crate::types::Type;

#[derive(Debug, Clone)]
pub struct Syntax {
    pub span: Span,
    pub(super) form: Form,
    /// How many levels it has. The parser bounds this, and so the recursion of all that walks the tree.
    pub(super) height: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Form {
    Literal(Json, Type),
    Name(String),
    /// A value, and the fields and items that are taken of it in turn.
    Path(Box<Syntax>, Vec<Selector>),
    /// An operator, a function or a macro. The receiver of a method is its first argument.
    Call(String, Vec<Syntax>),
    List(Vec<Syntax>),
    Map(Vec<(Syntax, Syntax)>),
}

#[derive(Debug, Clone)]
pub(super) struct Selector {
    pub span: Span,
    pub key: Key,
}

#[derive(Debug, Clone)]
pub(super) enum Key {
    /// `.name`, `["name"]` or `[0]`.
    Name(String),
    Computed(Syntax),
}

impl Selector {
    pub(super) fn name(&self) -> Option<&str> {
        match &self.key {
            Key::Name(name) => Some(name),
            Key::Computed(_) => None,
        }
    }

    pub(super) fn height(&self) -> usize {
        match &self.key {
            Key::Name(_) => 0,
            Key::Computed(index) => index.height,
        }
    }
}

impl Syntax {
    pub(super) fn new(span: Span, form: Form) -> Self {
        let tallest_part = match &form {
            Form::Literal(..) | Form::Name(_) => None,
            Form::Path(base, selectors) => selectors.iter().map(Selector::height).chain([base.height]).max(),
            Form::Call(_, parts) | Form::List(parts) => parts.iter().map(|part| part.height).max(),
            Form::Map(entries) => entries.iter().map(|(key, value)| key.height.max(value.height)).max(),
        };
        Self { span, form, height: 1 + tallest_part.unwrap_or(0) }
    }

    /// A placeholder of format 1: words of any characters, with dots between them.
    pub fn dotted_path(text: &str) -> Self {
        let mut words = text.split('.');
        let first = words.next().unwrap_or_default();
        let base = Self::new(Span { start: 0, end: first.len() }, Form::Name(first.into()));
        let mut selectors = Vec::new();
        let mut end = first.len();
        for word in words {
            let start = end + ".".len();
            end = start + word.len();
            selectors.push(Selector { span: Span { start, end }, key: Key::Name(word.into()) });
        }
        Self::new(Span { start: 0, end }, Form::Path(base.into(), selectors))
    }

    /// Whether it only names a value, and computes nothing.
    pub fn is_plain_path(&self) -> bool {
        match &self.form {
            Form::Name(_) => true,
            Form::Path(base, selectors) => {
                matches!(base.form, Form::Name(_)) && selectors.iter().all(|selector| selector.name().is_some())
            }
            _ => false,
        }
    }

    /// The value that a path starts from, and its selectors. Anything else is a path without selectors.
    pub(super) fn as_path(&self) -> (&Self, &[Selector]) {
        match &self.form {
            Form::Path(base, selectors) => (base, selectors),
            _ => (self, &[]),
        }
    }

    pub(super) fn as_name(&self) -> Option<&str> {
        match &self.form {
            Form::Name(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.form, Form::Literal(Json::Null, _))
    }
}

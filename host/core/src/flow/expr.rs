//! Values with placeholders in them, and how they are filled in.

use std::cell::Cell;

use crate::failure::Failure;
use crate::json::Json;
use crate::text::quote;
use crate::units::show_size;
use crate::value::{self, MAX_DEPTH};

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Constant(Json),
    Placeholder(Placeholder),
    /// Its parts, printed and joined.
    Text(Vec<Expr>),
    List(Vec<Expr>),
    Map(Vec<(String, Expr)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Placeholder {
    /// As it was written, without braces.
    pub text: String,
    pub root: Root,
    pub path: Vec<Part>,
    /// Whether a missing value is `null`, and no failure.
    pub optional: bool,
    /// Whether its value can be missing, or of another type than its place wants, when it is used.
    pub can_fail: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Root {
    Input,
    Step(String),
    Record,
    Item,
    Var(String),
    RunId,
    RunStatus,
    SignalUrl(String),
    Error,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    /// A field, a case or an index.
    Name(String),
    /// The value of an option, which JSON does not wrap.
    Some,
}

impl Part {
    fn name(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Some => "some",
        }
    }

    /// This part of `value`, if it has it.
    fn of<'v>(&self, value: &'v Json) -> Option<&'v Json> {
        match (self, value) {
            (Self::Some, Json::Null) => None,
            (Self::Some, value) => Some(value),
            (Self::Name(index), Json::Array(items)) => items.get(index.parse::<usize>().ok()?),
            (Self::Name(key), value) => value.get(key),
        }
    }
}

/// Gives the value at the root of a placeholder.
pub type Scope<'a> = &'a dyn Fn(&Root) -> Option<Json>;

impl Expr {
    /// Whether filling it in can fail for another reason than its size.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Placeholder(placeholder) => placeholder.can_fail,
            Self::Text(parts) | Self::List(parts) => parts.iter().any(Self::can_fail),
            Self::Map(entries) => entries.iter().any(|(_, value)| value.can_fail()),
        }
    }

    /// Fills in the placeholders. What they add may be `limit` bytes at most, and is counted in `bytes_handled`.
    pub fn render(&self, scope: Scope<'_>, limit: u64, bytes_handled: &Cell<u64>) -> Result<Json, Failure> {
        let mut renderer = Renderer { scope, limit, used: 0 };
        let value = renderer.render(self);
        bytes_handled.set(bytes_handled.get() + renderer.used);
        let value = value?;
        if value.depth() > MAX_DEPTH {
            let message = format!("the value nests deeper than the limit of {MAX_DEPTH}");
            return Err(Failure::permanent("invalid-value", message));
        }
        Ok(value)
    }
}

struct Renderer<'a> {
    scope: Scope<'a>,
    limit: u64,
    /// The size of the values that placeholders have given so far.
    used: u64,
}

impl Renderer<'_> {
    fn render(&mut self, expr: &Expr) -> Result<Json, Failure> {
        match expr {
            Expr::Constant(value) => Ok(value.clone()),
            Expr::Placeholder(placeholder) => self.fill(placeholder),
            Expr::Text(parts) => {
                let printed = parts.iter().map(|part| self.render(part).map(|value| value::print(&value)));
                printed.collect::<Result<String, _>>().map(Json::from)
            }
            Expr::List(items) => items.iter().map(|item| self.render(item)).collect(),
            Expr::Map(entries) => entries.iter().map(|(key, item)| Ok((key.as_str(), self.render(item)?))).collect(),
        }
    }

    fn fill(&mut self, placeholder: &Placeholder) -> Result<Json, Failure> {
        let shown = || quote(&format!("{{{}}}", placeholder.text));
        let Some(root) = (self.scope)(&placeholder.root) else {
            // The checker rules this out, unless the policy has changed since.
            return Err(Failure::defect("invalid-value", format!("{} has no value", shown())));
        };
        let mut value = &root;
        for part in &placeholder.path {
            value = match part.of(value) {
                Some(found) => found,
                None if placeholder.optional => return Ok(Json::Null),
                None => {
                    let message =
                        format!("{} has no value: {} has no {}", shown(), value::describe(value), quote(part.name()));
                    return Err(Failure::permanent("invalid-value", message));
                }
            };
        }
        self.used += value.size();
        if self.used > self.limit {
            let message = format!("with {}, the value is larger than the limit of {}", shown(), show_size(self.limit));
            return Err(Failure::defect("output-too-large", message));
        }
        Ok(value.clone())
    }
}

//! Values with placeholders in them, and how they are filled in.

use std::borrow::Cow;
use std::cell::Cell;

use serde_json::Value;

use crate::failure::Failure;
use crate::text::quote;
use crate::units::show_size;
use crate::value::{self, MAX_DEPTH};

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Constant(Value),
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

/// Gives the value at the root of a placeholder.
pub type Scope<'a> = &'a dyn Fn(&Root) -> Option<Cow<'a, Value>>;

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

    /// Fills in the placeholders. What they add may be `limit` bytes at most, and is counted in `copied`.
    pub fn render(&self, scope: Scope<'_>, limit: u64, copied: &Cell<u64>) -> Result<Value, Failure> {
        let mut renderer = Renderer { scope, limit, used: 0 };
        let value = renderer.render(self);
        copied.set(copied.get() + renderer.used);
        let value = value?;
        if value::nests_within(&value, MAX_DEPTH) {
            Ok(value)
        } else {
            Err(Failure::permanent("invalid-value", format!("the value nests deeper than the limit of {MAX_DEPTH}")))
        }
    }
}

struct Renderer<'a> {
    scope: Scope<'a>,
    limit: u64,
    used: u64,
}

impl Renderer<'_> {
    fn render(&mut self, expr: &Expr) -> Result<Value, Failure> {
        match expr {
            Expr::Constant(value) => Ok(value.clone()),
            Expr::Placeholder(placeholder) => self.fill(placeholder),
            Expr::Text(parts) => {
                let printed = parts.iter().map(|part| self.render(part).map(|value| value::print(&value)));
                printed.collect::<Result<String, _>>().map(Value::String)
            }
            Expr::List(items) => items.iter().map(|item| self.render(item)).collect(),
            Expr::Map(entries) => entries.iter().map(|(key, item)| Ok((key.clone(), self.render(item)?))).collect(),
        }
    }

    fn fill(&mut self, placeholder: &Placeholder) -> Result<Value, Failure> {
        let shown = || quote(&format!("{{{}}}", placeholder.text));
        let Some(root) = (self.scope)(&placeholder.root) else {
            // The checker rules this out, unless the policy has changed since.
            return Err(Failure::defect("invalid-value", format!("{} has no value", shown())));
        };
        let mut value = &*root;
        for part in &placeholder.path {
            let (name, found) = match (part, value) {
                (Part::Some, value) => ("some", Some(value).filter(|value| !value.is_null())),
                (Part::Name(name), Value::Array(items)) => {
                    (&**name, name.parse().ok().and_then(|i: usize| items.get(i)))
                }
                (Part::Name(name), value) => (&**name, value.get(name)),
            };
            value = match found {
                Some(found) => found,
                None if placeholder.optional => return Ok(Value::Null),
                None => {
                    let message =
                        format!("{} has no value: {} has no {}", shown(), value::describe(value), quote(name));
                    return Err(Failure::permanent("invalid-value", message));
                }
            };
        }
        self.used += value::size(value);
        if self.used > self.limit {
            let message = format!("with {}, the value is larger than the limit of {}", shown(), show_size(self.limit));
            return Err(Failure::defect("output-too-large", message));
        }
        Ok(value.clone())
    }
}

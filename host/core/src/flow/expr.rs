//! Values with placeholders in them, and how they are filled in.

use std::cell::Cell;
use std::fmt::Debug;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::expression::{self, Allowance, Budget, Cause, Fault, Root, Scope, Term};
use crate::failure::{EXPRESSION, Failure};
use crate::json::Json;
use crate::policy::{Limits, Policy};
use crate::text::quote;
use crate::units::show_size;
use crate::value::{self, MAX_DEPTH};

/// All but what RFC 3986 calls unreserved.
const ESCAPED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, Clone)]
pub enum Expr {
    Constant(Json),
    Placeholder(Box<Placeholder>),
    /// Its parts, printed and joined.
    Text(Vec<Expr>, Escaping),
    List(Vec<Expr>),
    Map(Vec<(String, Expr)>),
}

/// What keeps the value of a placeholder from changing the meaning of the text around it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Escaping {
    None,
    /// One that comes first is left as it is, since it gives the URL's beginning.
    Url,
    /// For HTML and XML.
    Markup,
}

#[derive(Debug, Clone)]
pub struct Placeholder {
    /// As it was written, without braces.
    pub text: String,
    pub term: Term,
    /// Whether a path that leads nowhere gives `null`, and no failure.
    pub optional: bool,
    /// Whether it can fail, or give a value of another type than its place wants.
    pub can_fail: bool,
    /// The code that it fails with.
    pub code: &'static str,
}

impl Placeholder {
    fn shown(&self) -> String {
        quote(&format!("{{{}}}", self.text.trim()))
    }

    fn failure(&self, fault: &Fault) -> Failure {
        let part = if self.term.root().is_some() { self.shown() } else { quote(fault.part(&self.text)) };
        let message = format!("{part} {}", fault.problem());
        match fault.cause {
            // The checker rules out a root without a value, unless the policy has changed since.
            Cause::Unset | Cause::TooMuchWork { .. } | Cause::TooMuchMemory { .. } => {
                Failure::defect(self.code, message)
            }
            Cause::Missing { .. } | Cause::WrongType { .. } | Cause::BadValue(_) => {
                Failure::permanent(self.code, message)
            }
        }
    }
}

/// Carries out work that may take long, so that others need not wait for it.
pub trait LongWork: Debug + Sync {
    fn run(&self, work: &mut dyn FnMut());
}

/// Does long work as it does any other.
#[derive(Debug)]
pub struct InPlace;

impl LongWork for InPlace {
    fn run(&self, work: &mut dyn FnMut()) {
        work();
    }
}

/// What has been spent on filling in values.
#[derive(Debug, Default)]
pub struct Spent {
    /// The size of the values that placeholders gave.
    pub bytes: Cell<u64>,
    pub operations: Cell<u64>,
}

/// What filling in a value needs.
#[derive(Clone, Copy)]
pub struct Rendering<'a> {
    pub scope: Scope<'a>,
    pub limits: &'a Limits,
    pub long_work: &'a dyn LongWork,
    pub spent: &'a Spent,
}

impl Expr {
    /// Whether filling it in can fail for another reason than its size or its cost.
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Text(parts, Escaping::Url) if parts.iter().skip(1).any(|part| part.as_constant().is_none()) => true,
            Self::Constant(_) => false,
            Self::Placeholder(placeholder) => placeholder.can_fail,
            Self::Text(parts, _) | Self::List(parts) => parts.iter().any(Self::can_fail),
            Self::Map(entries) => entries.iter().any(|(_, value)| value.can_fail()),
        }
    }

    /// Whether it has a placeholder that does more than name a value.
    pub fn computes(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Placeholder(placeholder) => placeholder.term.root().is_none(),
            Self::Text(parts, _) | Self::List(parts) => parts.iter().any(Self::computes),
            Self::Map(entries) => entries.iter().any(|(_, value)| value.computes()),
        }
    }

    pub fn as_constant(&self) -> Option<&Json> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// How many items it has, if it is a list that is written out.
    pub(crate) fn stated_length(&self) -> Option<usize> {
        match self {
            Self::List(items) => Some(items.len()),
            _ => None,
        }
    }

    /// Fills in the placeholders. All of them share one budget.
    pub fn render(&self, rendering: Rendering<'_>) -> Result<Json, Failure> {
        rendering.with_budget(|renderer| renderer.render(self))
    }
}

/// The map of `fields`, with their placeholders filled in.
pub fn render_fields(fields: &[(String, Expr)], rendering: Rendering<'_>) -> Result<Json, Failure> {
    rendering.with_budget(|renderer| renderer.render_fields(fields))
}

/// What can be read before there is a run: `value` under `root`, and the policy's variables.
pub(super) fn scope_of(root: Root, value: &Json, policy: &Policy) -> impl Fn(&Root) -> Option<Json> {
    move |named| match named {
        Root::Var(name) => policy.vars.get(name).cloned(),
        named => (*named == root).then(|| value.clone()),
    }
}

impl<'a> Rendering<'a> {
    /// Most values take little work, and are done at once. Any other is begun again, as long work.
    fn with_budget(self, render: impl Fn(&mut Renderer<'a>) -> Result<Json, Failure>) -> Result<Json, Failure> {
        let allowance = Allowance::of(self.limits);
        let mut renderer = Renderer::new(self, allowance.brief());
        let mut result = render(&mut renderer);
        if renderer.budget.is_out_of_operations() {
            renderer = Renderer::new(self, allowance);
            self.long_work.run(&mut || result = render(&mut renderer));
        }
        self.spent.bytes.set(self.spent.bytes.get() + renderer.used);
        self.spent.operations.set(self.spent.operations.get().saturating_add(renderer.budget.operations_done()));
        let value = result?;
        if value.depth() > MAX_DEPTH {
            let message = format!("the value nests deeper than the limit of {MAX_DEPTH}");
            return Err(Failure::permanent("invalid-value", message));
        }
        Ok(value)
    }
}

struct Renderer<'a> {
    scope: Scope<'a>,
    budget: Budget,
    /// For the values that placeholders give.
    limit: u64,
    used: u64,
}

impl<'a> Renderer<'a> {
    fn new(rendering: Rendering<'a>, allowance: Allowance) -> Self {
        Self { scope: rendering.scope, budget: Budget::new(allowance), limit: rendering.limits.gathered(), used: 0 }
    }

    fn render(&mut self, expr: &Expr) -> Result<Json, Failure> {
        match expr {
            Expr::Constant(value) => Ok(value.clone()),
            Expr::Placeholder(placeholder) => self.fill(placeholder),
            Expr::Text(parts, escaping) => self.join(parts, *escaping).map(Json::from),
            Expr::List(items) => items.iter().map(|item| self.render(item)).collect(),
            Expr::Map(fields) => self.render_fields(fields),
        }
    }

    fn render_fields(&mut self, fields: &[(String, Expr)]) -> Result<Json, Failure> {
        fields.iter().map(|(key, item)| Ok((key.as_str(), self.render(item)?))).collect()
    }

    fn join(&mut self, parts: &[Expr], escaping: Escaping) -> Result<String, Failure> {
        let mut text = String::new();
        let mut in_url = Vec::new();
        for (position, part) in parts.iter().enumerate() {
            let value = self.render(part)?;
            let printed = value::print(&value);
            let Expr::Placeholder(placeholder) = part else {
                text += &printed;
                continue;
            };
            let length_before = text.len();
            match escaping {
                Escaping::Url if position > 0 => {
                    check_part_of_url(placeholder, &value)?;
                    in_url.push((text.len(), &**placeholder));
                    text.extend(utf8_percent_encode(&printed, ESCAPED_IN_URL));
                }
                Escaping::Markup => text += &html_escape::encode_quoted_attribute(&printed),
                Escaping::Url | Escaping::None => text += &printed,
            }
            self.count(placeholder, (text.len() - length_before - printed.len()) as u64)?;
        }
        check_segments(&text, &in_url)?;
        Ok(text)
    }

    fn fill(&mut self, placeholder: &Placeholder) -> Result<Json, Failure> {
        let value = match expression::evaluate(&placeholder.term, self.scope, &self.budget) {
            Ok(value) => value,
            Err(fault) if placeholder.optional && matches!(fault.cause, Cause::Missing { .. }) => {
                return Ok(Json::Null);
            }
            Err(fault) => return Err(placeholder.failure(&fault)),
        };
        self.count(placeholder, value.size())?;
        Ok(value)
    }

    fn count(&mut self, placeholder: &Placeholder, bytes: u64) -> Result<(), Failure> {
        self.used = self.used.saturating_add(bytes).min(self.limit.saturating_add(1));
        if self.used > self.limit {
            let limit = show_size(self.limit);
            let message = format!("with {}, the value is larger than the limit of {limit}", placeholder.shown());
            return Err(Failure::defect("output-too-large", message));
        }
        Ok(())
    }
}

/// Refuses a value that would make the URL name something else than was meant, however it is encoded.
fn check_part_of_url(placeholder: &Placeholder, value: &Json) -> Result<(), Failure> {
    let is_refused = match value {
        Json::Null | Json::Array(_) | Json::Object(_) => true,
        Json::String(text) => matches!(&**text, "." | ".."),
        Json::Bool(_) | Json::Number(_) => false,
    };
    if is_refused {
        let message = format!("{} is {}, which cannot be a part of a URL", placeholder.shown(), value::describe(value));
        return Err(Failure::permanent(EXPRESSION, message));
    }
    Ok(())
}

/// Refuses a segment of the path that has a placeholder and names no resource of its own.
/// `placeholders` have their offsets.
fn check_segments(url: &str, placeholders: &[(usize, &Placeholder)]) -> Result<(), Failure> {
    if placeholders.is_empty() {
        return Ok(());
    }
    let mut start = 0;
    for segment in url.split(['?', '#']).next().unwrap_or_default().split('/') {
        let end = start + segment.len();
        let next = placeholders.get(placeholders.partition_point(|(offset, _)| *offset < start));
        if let Some((_, placeholder)) = next.filter(|(offset, _)| *offset <= end)
            && matches!(&*percent_decode_str(segment).decode_utf8_lossy(), "" | "." | "..")
        {
            let shown = if segment.is_empty() { "an empty one".into() } else { quote(segment) };
            let message = format!("{} makes a segment that cannot be a part of a URL: {shown}", placeholder.shown());
            return Err(Failure::permanent(EXPRESSION, message));
        }
        start = end + 1;
    }
    Ok(())
}

//! Resolves a placeholder: what it starts from, the type at the end of its path, and what must happen before it.

use super::Checker;
use super::declare::Zone;
use super::expr::{Site, Typed};
use super::paths::{Fact, Need};
use super::template::ROOTS;
use crate::diagnostic::{Code, Span};
use crate::failure::FailureClass;
use crate::flow::expr::{Expr, Part, Placeholder, Root};
use crate::text::{quote, suggest};
use crate::types::Type;

/// What the first words of a placeholder name.
struct Start<'w> {
    root: Root,
    ty: Type,
    /// The words that are left.
    path: &'w [&'w str],
    /// What must have happened for it to have a value.
    needs: Option<Fact>,
}

impl<'w> Start<'w> {
    fn new(root: Root, ty: Type, path: &'w [&'w str]) -> Self {
        Self { root, ty, path, needs: None }
    }

    fn needing(self, fact: Fact) -> Self {
        Self { needs: Some(fact), ..self }
    }
}

/// Why the first words of a placeholder name nothing.
struct BadStart {
    code: Code,
    /// It follows the placeholder in the message.
    problem: &'static str,
    help: String,
}

impl BadStart {
    fn invalid(problem: &'static str, help: impl Into<String>) -> Self {
        Self { code: Code::InvalidValue, problem, help: help.into() }
    }

    fn missing(problem: &'static str, help: impl Into<String>) -> Self {
        Self { code: Code::ValueMayBeMissing, problem, help: help.into() }
    }
}

impl Checker<'_> {
    /// `text` is what stands between the braces.
    pub(super) fn placeholder(&mut self, text: &str, span: Span, wanted: &Type, site: &Site) -> Option<Typed> {
        if self.problems.is_full() {
            return None;
        }
        if self.problems.is_full() {
            return None;
        }
        let shown = quote(&format!("{{{text}}}"));
        let words: Vec<&str> = text.split('.').collect();
        let Start { root, mut ty, path: names, needs } = match self.start_of(&words, site) {
            Ok(start) => start,
            Err(BadStart { code, problem, help }) => {
                self.problems.add(code, span, format!("{shown} {problem}"), help);
                return None;
            }
        };
        if let Some(fact) = needs {
            let in_compensation = site.undoing.is_some();
            self.needs.push(Need { step: site.step, fact, span, shown: shown.clone(), in_compensation });
        }

        let mut path = Vec::new();
        let mut may_be_missing = false;
        for &name in names {
            // Only records and tuples always have all of their parts.
            may_be_missing |= !matches!(ty, Type::Record(_) | Type::Tuple(_));
            let is_plain_option = matches!(&ty, Type::Option(inner) if !inner.is_option());
            path.push(if is_plain_option { Part::Some } else { Part::Name(name.into()) });
            ty = match ty.part(name) {
                Ok(ty) => ty,
                Err(help) => {
                    self.problems.add(
                        Code::TypeMismatch,
                        span,
                        format!("in {shown}, there is no {}", quote(name)),
                        help,
                    );
                    return None;
                }
            };
        }

        let optional = wanted.is_option();
        let is_checked_when_used = ty == Type::Json && *wanted.without_option() != Type::Json;
        // A policy's variable is taken to be of the type that the flow was written for.
        let can_fail = !matches!(root, Root::Var(_)) && ((may_be_missing && !optional) || is_checked_when_used);
        Some(Typed { expr: Expr::Placeholder(Placeholder { text: text.into(), root, path, optional, can_fail }), ty })
    }

    fn start_of<'w>(&self, words: &'w [&'w str], site: &Site) -> Result<Start<'w>, BadStart> {
        match words {
            ["input", path @ ..] => Ok(Start::new(Root::Input, self.input.clone(), path)),
            ["steps", id, path @ ..] => self.step_output(id, path, site),
            ["record"] => Ok(Start::new(Root::Record, Type::Json, &[])),
            ["record", field, ..] => match self.record.get(*field) {
                Some(ty) => {
                    let start = Start::new(Root::Record, Type::record([(*field, ty.clone())]), &words[1..]);
                    Ok(start.needing(Fact::Field(field.to_string())))
                }
                None => Err(BadStart::missing("is never set", suggest(field, self.record.keys()))),
            },
            ["item", path @ ..] => match &site.item {
                Some(ty) => Ok(Start::new(Root::Item, ty.clone(), path)),
                None => Err(BadStart::missing("has no value outside a fan-out", "add `forEach` to this step")),
            },
            ["vars", name, path @ ..] => self.variable(name, path),
            ["run", "id"] => Ok(Start::new(Root::RunId, Type::String, &[])),
            ["run", "status"] if self.declared[site.step].zone == Zone::Finally => {
                let endings = ["completed", "failed", "cancelled"].map(String::from);
                Ok(Start::new(Root::RunStatus, Type::Enum(endings.into()), &[]))
            }
            ["run", "status"] => Err(BadStart::missing("has no value before the run ends", "use it under `finally`")),
            ["run", ..] => Err(BadStart::invalid("is not known", "write `{run.id}` or `{run.status}`")),
            ["signals", name, "url"] if self.signals.contains_key(*name) => {
                Ok(Start::new(Root::SignalUrl(name.to_string()), Type::String, &[]))
            }
            ["signals", name, "url"] => {
                Err(BadStart::invalid("names a signal that no step waits for", suggest(name, self.signals.keys())))
            }
            ["error"] => Ok(Start::new(Root::Error, error_type(), &["message"]).needing(Fact::Error)),
            ["error", path @ ..] => Ok(Start::new(Root::Error, error_type(), path).needing(Fact::Error)),
            ["steps" | "vars" | "signals", ..] => {
                Err(BadStart::invalid("is not complete", "write `{steps.ID}`, `{vars.NAME}` or `{signals.NAME.url}`"))
            }
            _ => {
                let help = format!("write `{{{{` for a literal brace; {}", suggest(words[0], ROOTS));
                Err(BadStart::invalid("is not a placeholder", help))
            }
        }
    }

    fn step_output<'w>(&self, id: &str, path: &'w [&'w str], site: &Site) -> Result<Start<'w>, BadStart> {
        let Some(&index) = self.index.get(id) else {
            let help = suggest(id, self.declared.iter().map(|step| step.id));
            return Err(BadStart { code: Code::UnknownStep, problem: "names no step", help });
        };
        // The compensation of a fan-out sees the output of one item, and not the list of all.
        let ty = match &site.undoing {
            Some(undone) if index == site.step => undone,
            _ => &self.declared[index].output,
        };
        Ok(Start::new(Root::Step(id.into()), ty.clone(), path).needing(Fact::Output(index)))
    }

    fn variable<'w>(&self, name: &str, path: &'w [&'w str]) -> Result<Start<'w>, BadStart> {
        if let Some(policy) = self.context.policy
            && policy.vars.get(name).is_none()
        {
            let help = format!("add it under `[vars]` in the tenant's policy; {}", suggest(name, policy.vars.keys()));
            return Err(BadStart::missing("is not in the policy", help));
        }
        // The policy may change under a deployed flow, so the value is checked when it is used.
        Ok(Start::new(Root::Var(name.into()), Type::Json, path))
    }
}

/// The type of the failure that `onError` routed.
fn error_type() -> Type {
    let class = Type::Enum(FailureClass::ALL.iter().map(FailureClass::to_string).collect());
    Type::record([("message", Type::String), ("code", Type::String), ("step", Type::String), ("class", class)])
}

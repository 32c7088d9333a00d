//! What the first words of a path name, in each place of a flow.

use super::Checker;
use super::declare::Zone;
use super::expr::{Place, ValueSite};
use super::template::ROOTS;
use crate::diagnostic::{Code, Span};
use crate::expression::{Names, Problem, Root, Start};
use crate::failure::FailureClass;
use crate::flow::hook::REQUEST_PARTS;
use crate::text::suggest;
use crate::types::Type;

/// The names at one site.
pub(super) struct NamesAt<'a> {
    pub checker: &'a Checker<'a>,
    pub site: &'a ValueSite,
}

fn start(root: Root, ty: Type, words: usize) -> Result<Start, Problem> {
    Ok(Start { root, ty, words })
}

/// `problem` is worded to follow the path.
fn refuse(code: Code, problem: &str, help: impl Into<String>) -> Result<Start, Problem> {
    Err(Problem::new(code, Span::default(), problem, help))
}

fn invalid(problem: &str, help: impl Into<String>) -> Result<Start, Problem> {
    refuse(Code::InvalidValue, problem, help)
}

fn missing(problem: &str, help: impl Into<String>) -> Result<Start, Problem> {
    refuse(Code::ValueMayBeMissing, problem, help)
}

impl Names for NamesAt<'_> {
    fn resolve(&self, words: &[&str]) -> Result<Start, Problem> {
        match (words, self.site.place) {
            (["vars", name, ..], _) => self.variable(name),
            (_, Place::Step(_) | Place::Output) => self.in_run(words),
            (_, Place::Request | Place::Response) => self.in_hook(words),
            (["event", ..], Place::Event) => start(Root::Event, event_type(), 1),
            (_, Place::Event) => {
                invalid("is not known here", "there is no run yet; read `event` or `vars`, as in `event.payload.id`")
            }
            (["input", ..], Place::Start) => self.in_run(words),
            (_, Place::Start) => {
                invalid("is not known here", "this is filled in as the run starts; read `input` or `vars`")
            }
        }
    }
}

impl NamesAt<'_> {
    fn in_run(&self, words: &[&str]) -> Result<Start, Problem> {
        let checker = self.checker;
        match words {
            ["input", ..] => start(Root::Input, checker.input.clone(), 1),
            ["steps", id, ..] => self.step_output(id),
            ["record"] => start(Root::Record, Type::Json, 1),
            ["record", field, ..] => match checker.record.get(*field) {
                Some(ty) => start(Root::Record, Type::record([(*field, ty.clone())]), 1),
                None => missing("is never set", suggest_or_subtract(field, checker.record.keys())),
            },
            ["item", ..] if self.site.walks_blob && self.site.undoing.is_some() => missing(
                "is rows of a blob, which the run does not keep for a compensation",
                "let the step return what undoing it needs, and read that from its output",
            ),
            ["item", ..] => match &self.site.item {
                Some(ty) => start(Root::Item, ty.clone(), 1),
                None => missing(
                    "has no value outside a fan-out",
                    "it needs `forEach`, and `if` is for the whole step: leave items out with `.filter(…)`",
                ),
            },
            ["run", ..] => self.of_run(words),
            ["signals", name, "url"] if checker.signals.contains_key(*name) => {
                start(Root::SignalUrl(name.to_string()), Type::String, 3)
            }
            ["signals", name, "url"] => {
                invalid("names a signal that no step waits for", suggest(name, checker.signals.keys()))
            }
            ["error"] => start(Root::ErrorMessage, Type::String, 1),
            ["error", ..] => start(Root::Error, error_type(), 1),
            ["steps" | "vars" | "signals", ..] => {
                invalid("is not complete", "write `{steps.ID}`, `{vars.NAME}` or `{signals.NAME.url}`")
            }
            _ => invalid("is not known", format!("write `{{{{` for a literal brace; {}", suggest(words[0], ROOTS))),
        }
    }

    fn of_run(&self, words: &[&str]) -> Result<Start, Problem> {
        let is_in_finally =
            matches!(self.site.place, Place::Step(step) if self.checker.declared[step].zone == Zone::Finally);
        match words {
            [_, "id"] => start(Root::RunId, Type::String, 2),
            [_, "startedAt"] => start(Root::RunStartedAt, Type::Time, 2),
            [_, "status"] if is_in_finally => {
                start(Root::RunStatus, Type::Enum(["completed", "failed", "cancelled"].map(String::from).into()), 2)
            }
            [_, "status"] => missing("has no value before the run ends", "use it under `finally`"),
            _ => invalid("is not known", "write `{run.id}`, `{run.startedAt}` or `{run.status}`"),
        }
    }

    fn in_hook(&self, words: &[&str]) -> Result<Start, Problem> {
        let is_response = self.site.place == Place::Response;
        match words {
            ["request", part, ..] if REQUEST_PARTS.contains(part) => {
                let ty = match *part {
                    "method" => Type::Enum(["GET", "POST"].map(String::from).into()),
                    "raw" => Type::String,
                    "bytes" => Type::Bytes,
                    _ => Type::Json,
                };
                start(Root::Request(part.to_string()), ty, 2)
            }
            ["request", rest @ ..] => {
                invalid("is no part of a request", suggest(rest.first().unwrap_or(&""), REQUEST_PARTS))
            }
            ["output", ..] if is_response => start(Root::Output, self.checker.result.clone(), 1),
            ["run", "id"] if is_response => start(Root::RunId, Type::String, 2),
            _ if is_response => {
                invalid("is not known here", "a response reads `request`, `vars`, `run.id` and `output`")
            }
            _ => invalid("is not known here", "there is no run yet; read `request` or `vars`, as in `request.body.id`"),
        }
    }

    fn step_output(&self, id: &str) -> Result<Start, Problem> {
        let declared = &self.checker.declared;
        let Some(&index) = self.checker.index.get(id) else {
            return refuse(
                Code::UnknownStep,
                "names no step",
                suggest_or_subtract(id, declared.iter().map(|step| step.id)),
            );
        };
        // The compensation of a fan-out sees the output of one item, and not the list of all.
        let ty = match &self.site.undoing {
            Some(undone) if self.site.place == Place::Step(index) => undone,
            _ => &declared[index].output,
        };
        start(Root::Step(id.into()), ty.clone(), 2)
    }

    fn variable(&self, name: &str) -> Result<Start, Problem> {
        if let Some(policy) = self.checker.context.policy
            && policy.vars.get(name).is_none()
        {
            let help = format!("add it under `[vars]` in the tenant's policy; {}", suggest(name, policy.vars.keys()));
            return missing("is not in the policy", help);
        }
        // The policy may change under a deployed flow, so the value is checked when it is used.
        start(Root::Var(name.into()), Type::Json, 2)
    }
}

fn suggest_or_subtract<T: AsRef<str>>(name: &str, known: impl Iterator<Item = T> + Clone) -> String {
    match name.split_once('-') {
        Some((before, _)) if known.clone().any(|other| other.as_ref() == before) => {
            format!("to subtract, put spaces around `-`; {}", suggest(name, known))
        }
        _ => suggest(name, known),
    }
}

fn event_type() -> Type {
    Type::record([("name", Type::String), ("key", Type::String), ("payload", Type::Json), ("publishedAt", Type::Time)])
}

/// The type of a failure that `onError` routed, or that `tolerate` let pass.
pub(super) fn error_type() -> Type {
    let class = Type::Enum(FailureClass::ALL.iter().map(FailureClass::to_string).collect());
    let text = |name| (name, Type::String);
    Type::record([text("message"), text("code"), text("step"), ("class", class), ("inDoubt", Type::Bool)])
}

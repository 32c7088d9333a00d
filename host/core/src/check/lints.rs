//! Warnings: flows that run, but may not do what their author meant.

use std::time::Duration;

use super::Checker;
use super::declare::Zone;
use super::paths::Paths;
use crate::diagnostic::{Code, Span};
use crate::failure::FailureClass::{Permanent, Temporary};
use crate::flow::expr::Expr;
use crate::flow::{Callee, FallbackSource, Kind, Step, Wait};
use crate::units::{self, show_duration};

pub(super) struct Warning {
    pub code: Code,
    pub step: usize,
    pub span: Span,
    pub message: String,
    pub help: String,
}

impl Checker<'_> {
    pub(super) fn lints(&self, steps: &[Step], paths: &Paths, deadline: Option<Duration>) -> Vec<Warning> {
        // With a step missing or misread, these would only mislead.
        if self.p.has_errors() {
            return Vec::new();
        }
        let after_success: Vec<_> = (0..steps.len()).map(|at| paths.onward(self.after_success(steps, at))).collect();
        let writes: Vec<_> =
            steps.iter().map(|step| step.call().is_some_and(|call| call.callee.leaves_a_write())).collect();
        let mut warnings = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let (id, declared) = (&step.id, &self.declared[at]);
            let mut warn = |code, key: &str, message: String, help: &str| {
                let span = if key == "id" { declared.span } else { declared.fields.span(key) };
                warnings.push(Warning { code, step: at, span, message, help: help.into() });
            };
            if !paths.reachable[at] {
                warn(
                    Code::UnreachableStep,
                    "id",
                    format!("no path leads to step `{id}`"),
                    "remove it, or name it in a `next` or `onError`",
                );
                continue;
            }
            let longest = longest_wait(step);
            if let Some(deadline) = deadline.filter(|deadline| longest >= *deadline && declared.zone == Zone::Main) {
                let message = format!(
                    "step `{id}` can wait {}, but the deadline is {}",
                    show_duration(longest),
                    show_duration(deadline)
                );
                warn(
                    Code::DeadlineTooShort,
                    "id",
                    message,
                    "lengthen the deadline, or shorten the wait or the retries",
                );
            }
            if step.compensate.is_some() && step.call().is_some_and(|call| call.callee.writer().is_none()) {
                warn(
                    Code::NothingToCompensate,
                    "compensate",
                    format!("step `{id}` writes nothing to undo"),
                    "move `compensate` to the step that writes",
                );
            }

            let own_items_fail = matches!(step.kind, Kind::FanOut(..)) && can_fail_run(step);
            let sibling = |other: &usize| match (declared.branch, self.declared[*other].branch) {
                (Some(ours), Some(theirs)) => ours.parent == theirs.parent && ours.number != theirs.number,
                _ => false,
            };
            let later =
                after_success[at].ones().chain((0..steps.len()).filter(sibling)).chain(own_items_fail.then_some(at));
            // Mail cannot be undone, and a child flow has its own compensations.
            let undoable = writes[at] && step.call().is_some_and(|call| matches!(call.callee, Callee::Function(_)));
            if undoable
                && step.compensate.is_none()
                && declared.zone == Zone::Main
                && let Some(failing) = later.into_iter().find(|&other| can_fail_run(&steps[other]))
            {
                let message =
                    format!("the write of step `{id}` stands if step `{}` then fails the run", steps[failing].id);
                warn(
                    Code::WriteNotCompensated,
                    "id",
                    message,
                    "add `compensate`, or route the later failure with `onError`",
                );
            }

            if let Some(handler) = step.on_error.as_ref().and_then(|route| self.at(&route.next)) {
                let repeats = |&other: &usize| match steps[other].call() {
                    // A step that failed left no keys behind, but may have written outside.
                    Some(call) if other == at => {
                        call.callee.widest().is_some_and(|(_, effect)| effect.writes_outside())
                    }
                    _ => writes[other] && after_success[other][at],
                };
                if let Some(repeated) = paths.onward([handler]).ones().find(repeats) {
                    let message = format!("after step `{id}` fails, step `{}` can write again", steps[repeated].id);
                    let help =
                        "each visit has a new idempotency key; go back to a step after the write, or use `retry`";
                    warn(Code::ErrorLoopRepeatsWrite, "onError", message, help);
                }
            }
        }
        warnings
    }
}

fn can_fail_run(step: &Step) -> bool {
    match &step.kind {
        Kind::FanOut(call, _) if matches!(call.callee, Callee::Mail) => false,
        Kind::Call(call) | Kind::FanOut(call, _) => [Temporary, Permanent].iter().any(|class| {
            let routed = step.on_error.as_ref().is_some_and(|route| route.classes.contains(class));
            let answered = call
                .fallback
                .as_ref()
                .is_some_and(|f| matches!(f.source, FallbackSource::Value(_)) && f.classes.contains(class));
            !routed && !answered
        }),
        Kind::Wait(Wait::Signal { timeout, on_timeout, .. }) => timeout.is_some() && on_timeout.is_none(),
        Kind::Fail { .. } => true,
        _ => false,
    }
}

fn longest_wait(step: &Step) -> Duration {
    match &step.kind {
        Kind::Wait(Wait::For(Expr::Constant(text)) | Wait::Signal { timeout: Some(Expr::Constant(text)), .. }) => {
            text.as_str().and_then(|text| units::duration(text).ok()).unwrap_or_default()
        }
        _ => step.call().and_then(|call| call.retry).map(|retry| retry.total_wait()).unwrap_or_default(),
    }
}

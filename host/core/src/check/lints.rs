//! Warnings: flows that run, but may not do what their author meant.

use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::Checker;
use super::declare::Zone;
use super::format::Format;
use super::paths::Paths;
use crate::diagnostic::{Code, Span};
use crate::failure::FailureClass;
use crate::flow::{Call, Callee, FallbackSource, Kind, Step, Tolerance, Wait};
use crate::units::show_duration;

pub(super) struct Warning {
    pub code: Code,
    /// `None` for one that is outside the steps, as in a trigger.
    pub step: Option<usize>,
    pub span: Span,
    pub message: String,
    pub help: String,
}

impl Checker<'_> {
    pub(super) fn lints(&self, steps: &[Step], paths: &Paths, deadline: Option<Duration>) -> Vec<Warning> {
        // With a step missing or misread, these would only mislead.
        if self.problems.has_errors() {
            return Vec::new();
        }
        let linter = Linter {
            checker: self,
            steps,
            paths,
            deadline,
            after_success: (0..steps.len()).map(|index| paths.reachable_from(self.successors(steps, index))).collect(),
            leaves_a_write: steps.iter().map(leaves_a_write).collect(),
        };
        let mut warnings = Vec::new();
        for index in 0..steps.len() {
            if let Some(warning) = linter.unreachable_step(index) {
                warnings.push(warning);
                continue;
            }
            warnings.extend(linter.deadline_too_short(index));
            warnings.extend(linter.nothing_to_compensate(index));
            warnings.extend(linter.write_not_compensated(index));
            warnings.extend(linter.error_loop_repeats_write(index));
            warnings.extend(linter.on_error_takes_doubt(index));
            warnings.extend(linter.child_not_limited(index));
        }
        warnings
    }
}

/// Each lint is a method that is named for its code, and looks at the step with one index.
struct Linter<'a> {
    checker: &'a Checker<'a>,
    steps: &'a [Step],
    paths: &'a Paths,
    deadline: Option<Duration>,
    /// By step: all the steps that can run at some time after it has succeeded.
    after_success: Vec<FixedBitSet>,
    /// By step.
    leaves_a_write: Vec<bool>,
}

impl Linter<'_> {
    /// A warning that points at the step's `key`.
    fn warning(&self, code: Code, index: usize, key: &str, message: String, help: &str) -> Warning {
        let declared = &self.checker.declared[index];
        let span = if key == "id" { declared.span } else { declared.fields.span(key) };
        Warning { code, step: Some(index), span, message, help: help.into() }
    }

    fn is_main_step(&self, index: usize) -> bool {
        self.checker.declared[index].zone == Zone::Main
    }

    fn unreachable_step(&self, index: usize) -> Option<Warning> {
        if self.paths.reachable[index] {
            return None;
        }
        let message = format!("no path leads to step `{}`", self.steps[index].id);
        let help = "remove it, or name it in a `next` or `onError`";
        Some(self.warning(Code::UnreachableStep, index, "id", message, help))
    }

    fn deadline_too_short(&self, index: usize) -> Option<Warning> {
        let step = &self.steps[index];
        let deadline = self.deadline?;
        let longest = longest_wait(step);
        if longest < deadline || !self.is_main_step(index) {
            return None;
        }
        let message = format!(
            "step `{}` can wait {}, but the deadline is {}",
            step.id,
            show_duration(longest),
            show_duration(deadline)
        );
        let help = "lengthen the deadline, or shorten the wait or the retries";
        Some(self.warning(Code::DeadlineTooShort, index, "id", message, help))
    }

    fn on_error_takes_doubt(&self, index: usize) -> Option<Warning> {
        let step = &self.steps[index];
        let writes_outside = step.call()?.callee.writes_outside();
        // In format 2, a route takes doubt only by saying so.
        if !writes_outside || !step.on_error.as_ref()?.takes_doubt || self.checker.format == Format::Two {
            return None;
        }
        let message = format!("`onError` goes on from step `{}` even if the outcome of its write is unknown", step.id);
        let help = "add `classes: [temporary, permanent]` to the route, so that doubt parks the run";
        Some(self.warning(Code::OnErrorTakesDoubt, index, "onError", message, help))
    }

    fn child_not_limited(&self, index: usize) -> Option<Warning> {
        let Callee::Flow { name, flow } = &self.steps[index].call()?.callee else { return None };
        let key = match (&flow.concurrency, &flow.debounce) {
            (Some(_), _) => "concurrency",
            (None, Some(_)) => "debounce",
            (None, None) => return None,
        };
        let message = format!("the `{key}` of flow `{name}` does not hold when it runs as a child");
        let help = format!("give this flow `{key}`, or `emit` an event that triggers the other as a run of its own");
        Some(self.warning(Code::ChildNotLimited, index, "flow", message, &help))
    }

    fn nothing_to_compensate(&self, index: usize) -> Option<Warning> {
        let step = &self.steps[index];
        if step.compensate.is_none() || step.call()?.callee.writer().is_some() {
            return None;
        }
        let message = format!("step `{}` writes nothing to undo", step.id);
        let help = "move `compensate` to the step that writes";
        Some(self.warning(Code::NothingToCompensate, index, "compensate", message, help))
    }

    fn write_not_compensated(&self, index: usize) -> Option<Warning> {
        let step = &self.steps[index];
        // Mail cannot be undone, and a child flow has its own compensations.
        let can_be_undone =
            self.leaves_a_write[index] && matches!(step.call()?.callee, Callee::Function(_) | Callee::Http(_));
        if !can_be_undone || step.compensate.is_some() || !self.is_main_step(index) {
            return None;
        }
        let later = self.after_success[index].ones();
        let alongside = (0..self.steps.len()).filter(|&other| self.are_in_sibling_branches(index, other));
        // One item of a fan-out can fail after another has written.
        let other_items = matches!(step.kind, Kind::FanOut(..)).then_some(index);
        let can_fail = |other: &usize| can_fail_run(&self.steps[*other]) && !self.is_routed_by_parallel(*other);
        let failing = later.chain(alongside).chain(other_items).find(can_fail)?;
        let message =
            format!("the write of step `{}` stands if step `{}` then fails the run", step.id, self.steps[failing].id);
        let help = "add `compensate`, or route the later failure with `onError`";
        Some(self.warning(Code::WriteNotCompensated, index, "id", message, help))
    }

    /// Whether a `parallel` step around this one has an `onError` for all that would fail the run.
    fn is_routed_by_parallel(&self, index: usize) -> bool {
        let around = self.checker.branches_around(index);
        around.filter_map(|branch| self.steps[branch.parent].on_error.as_ref()).any(|route| {
            route.classes.contains(&FailureClass::Temporary) && route.classes.contains(&FailureClass::Permanent)
        })
    }

    fn are_in_sibling_branches(&self, a: usize, b: usize) -> bool {
        match (self.checker.declared[a].branch, self.checker.declared[b].branch) {
            (Some(a), Some(b)) => a.is_sibling_of(b),
            _ => false,
        }
    }

    fn error_loop_repeats_write(&self, index: usize) -> Option<Warning> {
        let step = &self.steps[index];
        let handler = self.checker.index_of(&step.on_error.as_ref()?.next)?;
        let has_already_written = |other: usize| {
            if other == index {
                // A step that failed left no keys behind, but may have written outside.
                step.call().is_some_and(|call| call.callee.writes_outside())
            } else {
                self.leaves_a_write[other] && self.after_success[other][index]
            }
        };
        let repeated = self.paths.reachable_from([handler]).ones().find(|&other| has_already_written(other))?;
        let message = format!("after step `{}` fails, step `{}` can write again", step.id, self.steps[repeated].id);
        let help = "each visit has a new idempotency key; go back to a step after the write, or use `retry`";
        Some(self.warning(Code::ErrorLoopRepeatsWrite, index, "onError", message, help))
    }
}

fn leaves_a_write(step: &Step) -> bool {
    matches!(step.kind, Kind::Emit(_)) || step.call().is_some_and(|call| call.callee.leaves_a_write())
}

/// A defect does not count, since it parks the run.
fn can_fail_run(step: &Step) -> bool {
    match &step.kind {
        // A file with a bad header fails the whole step.
        Kind::FanOut(_, fan_out) if fan_out.rows.is_some() && step.on_error.is_none() => true,
        Kind::FanOut(call, _) if matches!(call.callee, Callee::Mail) => false,
        Kind::FanOut(_, fan_out) if fan_out.tolerance == Some(Tolerance::ALL) => false,
        Kind::Call(call) | Kind::FanOut(call, _) => {
            !always_survives(step, call, FailureClass::Temporary)
                || !always_survives(step, call, FailureClass::Permanent)
        }
        Kind::Wait(Wait::Signal { timeout, on_timeout, .. }) => timeout.is_some() && on_timeout.is_none(),
        Kind::Wait(Wait::Event(wait)) => wait.timeout.is_some() && wait.on_timeout.is_none(),
        Kind::Fail { .. } => true,
        _ => false,
    }
}

/// Whether the run goes on after every failure of `class`. A fallback that is a function can fail too.
fn always_survives(step: &Step, call: &Call, class: FailureClass) -> bool {
    let is_routed = step.on_error.as_ref().is_some_and(|route| route.classes.contains(&class));
    let has_fallback_value = call.fallback.as_ref().is_some_and(|fallback| {
        matches!(fallback.source, FallbackSource::Value(_)) && fallback.classes.contains(&class)
    });
    is_routed || has_fallback_value
}

/// Zero if the flow does not state it.
fn longest_wait(step: &Step) -> Duration {
    let stated = match &step.kind {
        Kind::Wait(wait) => wait.stated_duration(),
        _ => step.call().and_then(|call| call.retry).map(|retry| retry.total_wait()),
    };
    stated.unwrap_or_default()
}

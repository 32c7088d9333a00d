//! The commands that a person is told to run next.

use std::collections::BTreeSet;

use stepbox::{Run, RunStatus, StepStatus, Visit};
use stepbox_core::text::quote;

use crate::hints::{TargetFlags, flag};

/// How many open waits get a suggested command each.
const MAX_SUGGESTED_WAITS: usize = 10;

/// The commands that move the run on, if it needs a person.
pub(super) fn advice(run: &Run, target: &TargetFlags) -> Vec<String> {
    let id = &run.id;
    if run.status == RunStatus::Queued {
        vec![advice_on_queue(run, target)]
    } else if run.status.has_ended() {
        let Some(write) = run.unsettled.first() else { return Vec::new() };
        let step = step_flags(&write.step, write.visit, write.item, write.compensation);
        vec![format!("To settle that: stepbox runs resolve {id}{step}{target} --succeeded | --failed")]
    } else if run.status != RunStatus::Parked {
        advice_on_waits(run, target)
    } else if run.error.as_ref().is_some_and(|error| error.in_doubt) {
        let step = flags_of_step_in_doubt(run).unwrap_or_default();
        vec![format!(
            "Find out what happened, then: stepbox runs resolve {id}{step}{target} --succeeded OUTPUT | --failed | --retry"
        )]
    } else {
        vec![format!("Fix the cause, then: stepbox runs resume {id}{target} [--upgrade]")]
    }
}

fn advice_on_queue(run: &Run, target: &TargetFlags) -> String {
    let flow = &run.flow;
    match (run.begins_at, &run.concurrency_key) {
        (Some(time), _) => format!("It begins at {time:.3}."),
        (None, Some(key)) => format!(
            "It waits for a place under the concurrency key {}, or under `total`, unless its flow is paused. \
             These have places: stepbox runs list --flow {flow} --status running,waiting,parked{target}",
            quote(key)
        ),
        (None, None) => format!("Its flow is paused: stepbox flows unpause {flow}{target}"),
    }
}

/// A command for each open wait.
fn advice_on_waits(run: &Run, target: &TargetFlags) -> Vec<String> {
    let mut lines = Vec::new();
    let signals: BTreeSet<_> = run.awaiting.iter().collect();
    for signal in signals {
        for wait in flags_of_waits_for(run, signal) {
            lines.push(format!("It waits for `{signal}`: stepbox runs signal {} {signal} JSON{wait}{target}", run.id));
        }
    }
    for (name, key) in run.awaiting_events.iter().filter_map(|event| event.split_once('/')) {
        let key = if key.is_empty() { String::new() } else { flag("--key", key) };
        lines.push(format!("It waits for an event: stepbox events publish {name} JSON{key}{target}"));
    }
    if lines.len() > MAX_SUGGESTED_WAITS {
        let others = lines.split_off(MAX_SUGGESTED_WAITS).len();
        lines.push(format!("({others} more waits are not shown)"));
    }
    lines
}

/// The flags that name each open wait for `signal`. If the history shows none, there is one entry, which may be empty.
fn flags_of_waits_for(run: &Run, signal: &str) -> Vec<String> {
    let is_open = |visit: &&Visit| visit.status == StepStatus::Waiting && visit.signal.as_deref() == Some(signal);
    let waits = run.steps.iter().filter(is_open);
    let flags: Vec<_> = waits.map(|wait| step_flags(&wait.id, Some(wait.visit), wait.item, false)).collect();
    if flags.is_empty() { vec![flags_of_only_wait(run).unwrap_or_default()] } else { flags }
}

fn flags_of_step_in_doubt(run: &Run) -> Option<String> {
    let is_parked_in_doubt =
        |visit: &Visit| visit.status == StepStatus::Parked && visit.error.as_ref().is_some_and(|error| error.in_doubt);
    run.steps.iter().find_map(|visit| {
        let compensation = visit.compensation.as_deref().filter(|undo| is_parked_in_doubt(undo));
        let parked = compensation.or(Some(visit).filter(|visit| is_parked_in_doubt(visit)))?;
        let step = step_flags(&visit.id, Some(visit.visit), visit.item, compensation.is_some());
        Some(format!("{step} --attempt {}", parked.attempts.len()))
    })
}

/// A wait that release 0.1.0 began does not name its signal, so it can be named only if there is no other.
fn flags_of_only_wait(run: &Run) -> Option<String> {
    let is_wait = |visit: &&Visit| visit.status == StepStatus::Waiting && visit.attempts.is_empty();
    let waits: Vec<_> = run.steps.iter().filter(is_wait).collect();
    match waits[..] {
        [wait] if wait.signal.is_none() => Some(step_flags(&wait.id, Some(wait.visit), wait.item, false)),
        _ => None,
    }
}

/// Names one entry of the history, so that a command which is run twice cannot land on another.
fn step_flags(step: &str, visit: Option<u32>, item: Option<u64>, is_compensation: bool) -> String {
    let mut flags = format!(" --step {step}");
    flags.extend(visit.map(|visit| format!(" --visit {visit}")));
    flags.extend(item.map(|item| format!(" --item {item}")));
    flags.extend(is_compensation.then_some(" --compensation"));
    flags
}

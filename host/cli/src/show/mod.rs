//! Runs and schedules, for people.

mod advice;
mod component;

use std::collections::BTreeMap;

use stepbox::{Attempt, OutsideCall, PluginChoice, Run, RunStatus, RunSummary, Schedule, StepStatus, Visit};
use stepbox_core::history::{ExactVisit, input_of, record_of, result_of};
use stepbox_core::json::Json;
use stepbox_core::text::{cut, list};

use self::advice::advice;
pub(crate) use self::component::component;
use crate::hints::TargetFlags;
use crate::output::{Exit, Output, note, pretty};

/// Of a value on one line, and of each text within a larger one. `--json` gives all values whole.
const MAX_LINE_BYTES: usize = 2000;
/// Of a value that is spread over many lines.
const MAX_BLOCK_BYTES: usize = 20_000;

/// Whether an entry of a history is a step, or the compensation that undoes one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum EntryKind {
    Step,
    Compensation,
}

/// The beginning of a value's JSON.
pub(crate) fn value_line(json: &str) -> String {
    cut(json.into(), MAX_LINE_BYTES)
}

/// The beginning of `value`, indented. Long texts are cut first, so that one of them cannot hide the fields after it.
fn value_block(value: &Json) -> String {
    let cut_long_text = |scalar: &Json| {
        let text = scalar.as_str().filter(|text| text.len() > MAX_LINE_BYTES)?;
        Some(Json::from(cut(text.into(), MAX_LINE_BYTES)))
    };
    cut(pretty(&value.replace_scalars(&cut_long_text)), MAX_BLOCK_BYTES)
}

pub(crate) fn attempt_line(label: &str, what: &str, attempt: &Attempt) -> String {
    let cost = format!("{:.2} ms, {} fuel", attempt.ms, attempt.fuel);
    let calls = attempt.calls.iter().map(|call| format!("\n    → {}", call_line(call)));
    let log: String = calls.chain(attempt.log.lines().map(|line| format!("\n    │ {line}"))).collect();
    match &attempt.error {
        None => format!("✓ {label}: {what} succeeded ({cost}){log}"),
        Some(error) => format!("✗ {label}: {what} failed ({cost}): {}{log}", error.to_string().replace('\n', " ")),
    }
}

fn call_line(call: &OutsideCall) -> String {
    let answer = call.error.clone().or(call.status.map(|status| status.to_string()));
    format!("{} {}: {} ({:.2} ms)", call.effect, call.target, answer.as_deref().unwrap_or("ok"), call.ms)
}

/// What has happened in one entry of a history, a line for each thing.
pub(crate) fn visit(visit: &Visit, kind: EntryKind) -> Vec<String> {
    let label = visit_label(visit, kind);
    let mut lines = Vec::new();
    for (index, attempt) in visit.attempts.iter().enumerate() {
        lines.push(attempt_line(&label, &format!("attempt {}", index + 1), attempt));
    }
    if let Some(fallback) = &visit.fallback {
        lines.push(attempt_line(&label, "the fallback", fallback));
    }
    if let Some(line) = status_line(&label, visit) {
        lines.push(line);
    }
    if let Some(prompt) = &visit.prompt {
        // It may hold a stranger's words. With a mark before each line, none can pass for a line of ours.
        lines.push(prompt.lines().map(|line| format!("    ? {line}")).collect::<Vec<_>>().join("\n"));
    }
    lines
}

fn has_timed_out(visit: &Visit) -> bool {
    visit.waiting_since.is_some() && ExactVisit::from(visit.clone()).has_timed_out()
}

/// Such as `undo charge[2] (visit 3)`.
fn visit_label(visit: &Visit, kind: EntryKind) -> String {
    let mut label = match kind {
        EntryKind::Step => visit.id.clone(),
        EntryKind::Compensation => format!("undo {}", visit.id),
    };
    if let Some(item) = visit.item {
        label += &format!("[{item}]");
    }
    if visit.visit > 1 {
        label += &format!(" (visit {})", visit.visit);
    }
    label
}

/// The visit's status, unless the lines of its attempts have said it already.
fn status_line(label: &str, visit: &Visit) -> Option<String> {
    match visit.status {
        StepStatus::Succeeded if !visit.attempts.is_empty() => None,
        StepStatus::Succeeded if visit.cached => Some(format!("✓ {label}: from the cache")),
        StepStatus::Succeeded if has_timed_out(visit) => Some(format!("! {label}: timed out")),
        StepStatus::Succeeded => Some(format!("✓ {label}")),
        StepStatus::Skipped => Some(format!("- {label}: skipped")),
        StepStatus::Waiting => match visit.next_attempt_at {
            Some(time) if visit.with.is_some() && visit.attempts.is_empty() => {
                Some(format!("… {label}: waits for an event until {time:.3}"))
            }
            Some(time) => Some(format!("… {label}: waits until {time:.3}")),
            None => {
                Some(format!("… {label}: waits for {}", if visit.with.is_some() { "an event" } else { "a signal" }))
            }
        },
        StepStatus::Degraded | StepStatus::Cancelled => Some(format!("! {label}: {}", visit.status)),
        StepStatus::Failed | StepStatus::Parked => {
            let error = visit.error.as_ref()?;
            let last_attempt_error = visit.attempts.last().and_then(|attempt| attempt.error.as_ref());
            let is_shown = last_attempt_error.is_some_and(|shown| shown.code == error.code);
            if is_shown { None } else { Some(format!("✗ {label}: {error}")) }
        }
        _ => None,
    }
}

/// Where the run stands, and what a person can do about it.
fn summary(run: &Run, target: &TargetFlags) -> String {
    let mut lines = vec![headline(run)];
    for write in &run.unsettled {
        let doubt = if write.in_doubt { " It may have taken effect." } else { "" };
        let compensation = if write.compensation { "the compensation of " } else { "" };
        let item = write.item.map(|item| format!("item {item} of ")).unwrap_or_default();
        lines.push(format!(
            "Unsettled: {compensation}{item}step `{}` began {} {} at {:.0}.{doubt}",
            write.step, write.effect, write.target, write.at
        ));
    }
    lines.extend(advice(run, target));
    lines.join("\n")
}

pub(crate) fn headline(run: &Run) -> String {
    let verb = if run.status.has_ended() { "" } else { "is " };
    let status = format!("Run {} of `{}` {verb}{}", run.id, run.flow, run.status);
    let Some(error) = &run.error else { return format!("{status}.") };
    let step = error.step.as_deref().unwrap_or_default();
    let compensation = if error.compensation { "the compensation of " } else { "" };
    match run.status {
        _ if step.is_empty() => format!("{status}: {error}"),
        RunStatus::Failed | RunStatus::Parked => format!("{status} at {compensation}step `{step}`: {error}"),
        _ => format!("{status}, after {compensation}step `{step}` failed: {error}"),
    }
}

/// Prints the output, or else the record, on standard output and the summary on standard error. Returns the exit status for the run.
pub(crate) fn print_outcome(run: &Run, target: &TargetFlags, output: Output) -> Exit {
    note(&summary(run, target));
    output.result(run, || pretty(&result_of(run)));
    run.status.into()
}

pub(crate) fn run(run: &Run, target: &TargetFlags) -> String {
    let mut lines = vec![summary(run, target), format!("Version {}, started {:.3}", run.version, run.started_at)];
    if let Some(key) = &run.key {
        lines.push(format!("Key: {key}"));
    }
    lines.extend(run.concurrency_key.as_ref().map(|key| format!("Concurrency key: {key}")));
    if !run.labels.is_empty() {
        lines.push(format!("Labels: {}", labels(&run.labels)));
    }
    for PluginChoice { name, owner, version, digest, .. } in &run.plugins {
        lines.push(match (version, digest) {
            (Some(version), Some(digest)) => format!("Plug-in `{name}/{owner}`: version {version}, {digest}"),
            _ => format!("Plug-in `{name}/{owner}`: none, so its `like`"),
        });
    }
    if let Some(origin) = &run.origin {
        lines.push(format!("From run {origin}"));
    }
    lines.push(format!("Input: {}\n", value_line(&input_of(run).to_string())));
    let omitted = run.step_count.saturating_sub(run.steps.len() as u64);
    if omitted > 0 {
        lines.push(format!("({omitted} earlier entries are not shown)"));
    }
    lines.extend(history(run));
    for action in &run.actions {
        let by = action.by.as_ref().map(|name| format!(", by {name}")).unwrap_or_default();
        lines.push(format!("{:.0}: {}{by}", action.at, action.action));
    }
    let entries = run.steps.iter().flat_map(|entry| [entry].into_iter().chain(entry.compensation.as_deref()));
    let mut attempts = entries.flat_map(|entry| entry.attempts.iter().chain(&entry.fallback));
    if attempts.any(|attempt| attempt.error.is_some() && attempt.recording.is_some()) {
        lines.push(format!("To make a failed attempt again on this machine: stepbox runs replay {}{target}", run.id));
    }
    lines.push(format!("\nRecord: {}", value_block(&record_of(run))));
    if run.output.is_some() {
        lines.push(format!("Output: {}", value_block(&result_of(run))));
    }
    lines.join("\n")
}

pub(crate) fn history(run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in &run.steps {
        lines.extend(visit(entry, EntryKind::Step));
    }
    // Compensations run in the reverse order of their steps.
    for entry in run.steps.iter().rev() {
        if let Some(compensation) = &entry.compensation {
            lines.extend(visit(compensation, EntryKind::Compensation));
        }
    }
    lines
}

/// A table with one row for each run.
pub(crate) fn runs(runs: &[RunSummary]) -> String {
    if runs.is_empty() {
        return "No run matches.".into();
    }
    let width = runs.iter().map(|run| run.flow.len()).fold("FLOW".len(), usize::max);
    let mut table = format!("{:16}  {:width$}  {:9}  {:20}  NOTES", "ID", "FLOW", "STATUS", "STARTED");
    for run in runs {
        table += &format!("\n{}  {:width$}  {:9}  {:.0}  {}", run.id, run.flow, run.status, run.started_at, notes(run));
    }
    table
}

/// Its error, what it waits for, its key and its labels.
fn notes(run: &RunSummary) -> String {
    let mut notes = Vec::new();
    if let Some(error) = &run.error {
        let compensation = if error.compensation { "compensation of " } else { "" };
        let step = error.step.as_ref().map(|step| format!("{compensation}{step}: ")).unwrap_or_default();
        notes.push(format!("{step}{}", cut(error.message.replace('\n', " "), 100)));
    }
    notes.extend(run.dismissed_at.map(|_| "dismissed".into()));
    if !run.awaiting.is_empty() {
        notes.push(format!("waits for {}", list(&run.awaiting)));
    }
    if !run.awaiting_events.is_empty() {
        notes.push(format!("waits for event {}", list(&run.awaiting_events)));
    }
    notes.extend(run.concurrency_key.as_ref().map(|key| format!("concurrency key {key}")));
    notes.extend(run.wakes_at.map(|time| format!("wakes at {time:.0}")));
    notes.extend(run.key.as_ref().map(|key| format!("key {key}")));
    if !run.labels.is_empty() {
        notes.push(labels(&run.labels));
    }
    notes.join("; ")
}

fn labels(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// A line for each.
pub(crate) fn schedules(schedules: &[Schedule]) -> String {
    let mut text = String::new();
    for Schedule { cron, timezone, next_tick, .. } in schedules {
        text += &match next_tick {
            Some(tick) => format!("Schedule `{cron}` ({timezone}) next ticks at {tick}.\n"),
            None => format!("Schedule `{cron}` ({timezone}) is off.\n"),
        };
    }
    text
}

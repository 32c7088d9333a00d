//! Runs and components, for people.

use stepbox::{Attempt, ComponentInfo, Run, RunStatus, RunSummary, StepStatus, Visit};
use stepbox_core::text::{cut, list};

use crate::output::{Exit, Out, note, pretty};

fn attempt(label: &str, what: &str, attempt: &Attempt) -> String {
    let cost = format!("{:.2} ms, {} fuel", attempt.ms, attempt.fuel);
    let log: String = attempt.log.lines().map(|line| format!("\n    │ {line}")).collect();
    match &attempt.error {
        None => format!("✓ {label}: {what} succeeded ({cost}){log}"),
        Some(error) => format!("✗ {label}: {what} failed ({cost}): {}{log}", error.to_string().replace('\n', " ")),
    }
}

/// What has happened in one entry of a history, a line for each thing.
pub(crate) fn visit(visit: &Visit, undoes: bool) -> Vec<String> {
    let item = visit.item.map(|item| format!("[{item}]")).unwrap_or_default();
    let again = if visit.visit > 1 { format!(" (visit {})", visit.visit) } else { String::new() };
    let label = format!("{}{}{item}{again}", if undoes { "undo " } else { "" }, visit.id);
    let attempts =
        visit.attempts.iter().enumerate().map(|(n, made)| attempt(&label, &format!("attempt {}", n + 1), made));
    let mut lines: Vec<_> =
        attempts.chain(visit.fallback.iter().map(|made| attempt(&label, "the fallback", made))).collect();
    let last_said = visit.attempts.last().and_then(|attempt| attempt.error.as_ref());
    lines.extend(match (visit.status, &visit.error) {
        (StepStatus::Succeeded, _) if visit.attempts.is_empty() => {
            Some(format!("✓ {label}{}", if visit.cached { ": from the cache" } else { "" }))
        }
        (StepStatus::Waiting, _) => Some(match visit.next_attempt_at {
            Some(time) => format!("… {label}: waits until {time:.3}"),
            None => format!("… {label}: waits for a signal"),
        }),
        (StepStatus::Degraded | StepStatus::Cancelled, _) => Some(format!("! {label}: {}", visit.status)),
        (StepStatus::Failed | StepStatus::Parked, Some(error))
            if last_said.is_none_or(|said| said.code != error.code) =>
        {
            Some(format!("✗ {label}: {error}"))
        }
        _ => None,
    });
    lines
}

/// Where the run stands, and what a person can do about it.
fn standing(run: &Run) -> String {
    let mut text =
        format!("Run {} of `{}` {}{}", run.id, run.flow, if run.status.has_ended() { "" } else { "is " }, run.status);
    match (&run.error, run.status) {
        (Some(error), RunStatus::Failed | RunStatus::Parked) => {
            text += &format!(" at step `{}`: {error}", error.step.as_deref().unwrap_or_default())
        }
        (Some(error), _) => {
            text += &format!(", after step `{}` failed: {error}", error.step.as_deref().unwrap_or_default())
        }
        (None, _) => text += ".",
    }
    for write in &run.unsettled {
        text +=
            &format!("\nUnsettled: step `{}` began {} {} at {:.0}.", write.step, write.effect, write.target, write.at);
    }
    match (run.status, run.error.as_ref().is_some_and(|error| error.in_doubt), run.awaiting.first()) {
        (RunStatus::Parked, true, _) => {
            text + &format!(
                "\nFind out what happened, then: stepbox runs resolve {} --succeeded OUTPUT | --failed | --retry",
                run.id
            )
        }
        (RunStatus::Parked, ..) => text + &format!("\nFix the cause, then: stepbox runs resume {} [--upgrade]", run.id),
        (_, _, Some(signal)) => {
            text + &format!("\nIt waits for {}: stepbox runs signal {} {signal} JSON", list(&run.awaiting), run.id)
        }
        _ => text,
    }
}

/// Prints the record on standard output, and the rest on standard error.
pub(crate) fn ending(run: &Run, out: Out) -> Exit {
    note(&standing(run));
    out.result(run, || pretty(&run.record));
    run.status.into()
}

pub(crate) fn run(run: &Run) -> String {
    let mut lines = vec![standing(run), format!("Version {}, started {:.3}", run.version, run.started_at)];
    lines.extend(
        run.key
            .iter()
            .map(|key| format!("Key: {key}"))
            .chain(run.origin.iter().map(|origin| format!("From run {origin}"))),
    );
    lines.push(format!("Input: {}\n", cut(run.input.to_string(), 2000)));
    if let Some(earlier @ 1..) = run.step_count.checked_sub(run.steps.len() as u64) {
        lines.push(format!("({earlier} earlier entries are not shown)"));
    }
    lines.extend(run.steps.iter().flat_map(|entry| visit(entry, false)));
    lines.extend(run.steps.iter().rev().flat_map(|entry| &entry.compensation).flat_map(|entry| visit(entry, true)));
    lines.extend(run.actions.iter().map(|action| {
        format!("{:.0}: {}, by {}", action.at, action.action, action.by.as_deref().unwrap_or("a link or a program"))
    }));
    lines.push(format!("\nRecord: {}", pretty(&run.record)));
    lines.join("\n")
}

pub(crate) fn runs(runs: &[RunSummary]) -> String {
    if runs.is_empty() {
        return "No run matches.".into();
    }
    let width = runs.iter().map(|run| run.flow.len()).fold(4, usize::max);
    let rows = runs.iter().map(|run| {
        let error = run.error.iter().map(|error| {
            format!("{}: {}", error.step.as_deref().unwrap_or_default(), cut(error.message.replace('\n', " "), 100))
        });
        format!(
            "\n{}  {:width$}  {:9}  {:.0}  {}",
            run.id,
            run.flow,
            run.status,
            run.started_at,
            error.collect::<String>()
        )
    });
    format!("{:16}  {:width$}  {:9}  {:20}  ERROR{}", "ID", "FLOW", "STATUS", "STARTED", rows.collect::<String>())
}

pub(crate) fn component(info: &ComponentInfo) -> String {
    let effects = if info.effects.is_empty() { "none".into() } else { info.effects.join(", ") };
    let mut text = format!("digest   {}\nclass    {}\neffects  {effects}\n\nfunctions", info.digest, info.class);
    for function in &info.functions {
        let params: Vec<_> = function.params.iter().map(|param| format!("{}: {}", param.name, param.ty)).collect();
        let name = function.interface.iter().chain([&function.name]).map(String::as_str).collect::<Vec<_>>().join(".");
        text += &match (&function.reason, &function.error) {
            (Some(reason), _) => format!("\n  {name} is not callable: {reason}"),
            (_, Some(error)) => format!("\n  {name}({}) -> result<{}, {error}>", params.join(", "), function.output),
            _ => format!("\n  {name}({}) -> {}", params.join(", "), function.output),
        };
    }
    if !info.types.is_empty() {
        text += "\n\ntypes";
        text.extend(info.types.iter().map(|ty| format!("\n  {} = {}", ty.name, ty.ty)));
    }
    text
}

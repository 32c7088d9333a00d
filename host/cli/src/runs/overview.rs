//! `stepbox runs overview`, for people.

use serde_json::{Value, json};
use stepbox::{NotableEntry, Run, RunOverview, StepOverview};

use crate::show;
use crate::table::table;

pub(super) fn describe(run: &Run, overview: &RunOverview) -> String {
    let mut sections = vec![show::headline(run)];
    if !overview.steps.is_empty() {
        let rows: Vec<_> = overview.steps.iter().map(step_row).collect();
        sections.push(table(&rows, &["step", "outcomes"]));
    }
    if !overview.notable.is_empty() {
        let rows: Vec<_> = overview.notable.iter().map(entry_row).collect();
        sections.push(table(&rows, &["step", "visit", "item", "outcome", "message"]));
    }
    sections.join("\n\n")
}

fn step_row(step: &StepOverview) -> Value {
    let outcomes: Vec<_> = step.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    json!({ "step": step.id, "outcomes": outcomes })
}

fn entry_row(entry: &NotableEntry) -> Value {
    let message = entry.message.as_ref().map(|message| message.replace('\n', " "));
    json!({ "step": entry.id, "visit": entry.visit, "item": entry.item, "outcome": entry.outcome, "message": message })
}

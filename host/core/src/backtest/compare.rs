//! Finds where a run that was played again parts from its original, and what follows from that.

use std::collections::BTreeMap;

use super::past::{Past, PastVisits, entries, entry_at, is_same_value};
use crate::effect::Class;
use crate::flow::{CallRole, Flow, FlowEffects, Kind, Site, StepEffects, Wait};
use crate::history::{ExactRun, ExactVisit, RunStatus, StepStatus};
use crate::json::Json;
use crate::text::cut;

const MAX_SHOWN_BYTES: usize = 200;

/// The first thing that differs.
#[derive(Debug, Clone, PartialEq)]
pub struct Parting {
    /// `None` if only the run's result does.
    pub step: Option<String>,
    /// What the step or the run would do. It is the same for all runs that part in this way.
    pub change: String,
    /// The values that differ.
    pub detail: Option<String>,
}

#[derive(Debug, Default)]
pub struct Comparison {
    pub parting: Option<Parting>,
    /// Whether the history could answer all that the new version asked, so that its ending is known.
    pub is_whole: bool,
    /// By step, how many more writes it would make. Those that it would not make are known only if it is whole.
    pub writes: BTreeMap<String, i64>,
}

struct Versions<'a> {
    old: &'a FlowEffects,
    new: &'a FlowEffects,
}

impl Versions<'_> {
    /// Adding or removing a step that only computes, or that is skipped, changes no route.
    fn is_noticeable(&self, site: &Site, visit: &ExactVisit) -> bool {
        let label = site.for_any_item().to_string();
        match (self.old.steps.get(&label), self.new.steps.get(&label)) {
            (Some(only), None) | (None, Some(only)) => match status_of(visit) {
                StepStatus::Skipped => false,
                StepStatus::Succeeded | StepStatus::Degraded => {
                    only.class != Class::Pure || only.uses.as_deref() == Some(StepEffects::WAIT)
                }
                _ => true,
            },
            _ => true,
        }
    }
}

fn writes(effects: &FlowEffects, site: &Site, visit: &ExactVisit) -> bool {
    let is_writing =
        effects.steps.get(&site.for_any_item().to_string()).is_some_and(|step| step.class == Class::Writes);
    // A fan-out with no items has no arguments either.
    is_writing && visit.with.is_some() && matches!(status_of(visit), StepStatus::Succeeded | StepStatus::Running)
}

/// That of the step itself, whatever its compensation has done.
fn status_of(visit: &ExactVisit) -> StepStatus {
    if visit.compensation.is_some() { StepStatus::Succeeded } else { visit.status }
}

fn is_open(visit: &ExactVisit) -> bool {
    matches!(visit.status, StepStatus::Running | StepStatus::Waiting)
}

fn waits_for_an_answer(flow: &Flow, site: &Site) -> bool {
    flow.find(&site.step).is_some_and(|step| matches!(step.kind, Kind::Wait(Wait::Signal { .. } | Wait::Event(_))))
}

/// `new` has all of its history. With `was_stopped`, it has been left at an attempt that the past has no answer to.
pub fn compare(past: &Past, flow: &Flow, effects: &FlowEffects, new: &ExactRun, was_stopped: bool) -> Comparison {
    let versions = Versions { old: &past.effects, new: effects };
    let mut unmatched = PastVisits::of(&past.run);
    let mut comparison = Comparison { is_whole: !was_stopped, ..Comparison::default() };
    let mut count_write =
        |site: &Site, more| *comparison.writes.entry(site.for_any_item().to_string()).or_default() += more;
    let mut parting = None;

    for (_, site, visit) in entries(new) {
        let old =
            unmatched.take(&past.run, &site, visit.with.as_ref()).map(|place| entry_at(&past.run, place, site.role));
        let has_written = old.is_some_and(|old| writes(versions.old, &site, old));
        if !(was_stopped && is_open(visit) && has_written) {
            count_write(&site, i64::from(writes(effects, &site, visit)) - i64::from(has_written));
        }
        if parting.is_none() {
            let change = change_of_step(&versions, &site, old, visit, was_stopped);
            parting =
                change.map(|(change, detail)| Parting { step: Some(site.for_any_item().to_string()), change, detail });
        }
        // Nobody knows what would have come to a wait that the run never had.
        let is_new_wait =
            visit.status != StepStatus::Skipped && old.is_none_or(|old| old.status == StepStatus::Skipped);
        if is_new_wait && waits_for_an_answer(flow, &site) {
            comparison.is_whole = false;
            break;
        }
    }

    if comparison.is_whole {
        for (_, site, visit) in entries(&past.run).filter(|(place, site, _)| unmatched.has(site, *place)) {
            count_write(&site, -i64::from(writes(versions.old, &site, visit)));
            if parting.is_none() && versions.is_noticeable(&site, visit) && visit.status != StepStatus::Skipped {
                let step = Some(site.for_any_item().to_string());
                parting = Some(Parting { step, change: "would no longer be reached".into(), detail: None });
            }
        }
        parting = parting.or_else(|| change_of_result(&past.run, new));
    }
    comparison.writes.retain(|_, more| *more != 0);
    Comparison { parting, ..comparison }
}

fn change_of_step(
    versions: &Versions<'_>,
    site: &Site,
    old: Option<&ExactVisit>,
    new: &ExactVisit,
    was_stopped: bool,
) -> Option<(String, Option<String>)> {
    let Some(old) = old else {
        let is_reached = versions.is_noticeable(site, new) && new.status != StepStatus::Skipped;
        let change = if site.role == CallRole::Compensation {
            "would run, and did not"
        } else {
            "would be reached, and was not"
        };
        return is_reached.then(|| (change.into(), None));
    };
    match (status_of(old), status_of(new)) {
        (StepStatus::Skipped, StepStatus::Skipped) => return None,
        (StepStatus::Skipped, _) => return Some(("would run, and was skipped".into(), None)),
        (_, StepStatus::Skipped) => return Some(("would be skipped, and ran".into(), None)),
        _ => {}
    }
    let label = site.for_any_item().to_string();
    if let Some(step) = versions.new.steps.get(&label).filter(|step| step.class == Class::Writes) {
        if let Some(before) = versions.old.steps.get(&label).filter(|before| before.uses != step.uses) {
            let [before, now] = [before, step].map(|step| step.uses.as_deref().unwrap_or("nothing"));
            return Some((format!("would use `{now}` in place of `{before}`"), None));
        }
        if let (Some(before), Some(now)) = (&old.with, &new.with)
            && !is_same_value(before, now)
        {
            return Some(("would write something else".into(), Some(first_difference("with", before, now))));
        }
    }
    if is_open(new) && (was_stopped || is_open(old)) {
        let has_made_the_same_attempts = !new.attempts.is_empty() && new.attempts.len() == old.attempts.len();
        let goes_on = new.error.is_none() && new.status == StepStatus::Running;
        let is_tried_again = old.error.is_some() && has_made_the_same_attempts && goes_on;
        return is_tried_again.then(|| ("would be tried again".into(), None));
    }
    let (before, now) = (outcome_of(old), outcome_of(new));
    let detail = new.error.as_ref().map(|error| cut(error.message.clone(), MAX_SHOWN_BYTES));
    (before != now).then(|| (format!("would be {now}, and was {before}"), detail))
}

fn outcome_of(visit: &ExactVisit) -> String {
    match (status_of(visit), &visit.error) {
        (status @ (StepStatus::Failed | StepStatus::Parked), Some(error)) => format!("{status} ({})", error.code),
        (status, _) => status.to_string(),
    }
}

fn change_of_result(old: &ExactRun, new: &ExactRun) -> Option<Parting> {
    if old.status != new.status {
        let detail = new.error.as_ref().map(|error| cut(error.message.clone(), MAX_SHOWN_BYTES));
        return Some(Parting {
            step: None,
            change: format!("would be {}, and was {}", new.status, old.status),
            detail,
        });
    }
    let (before, now) = (old.result(), new.result());
    let name = if new.output.is_some() { "output" } else { "record" };
    // Only a run that has completed has a result.
    let differs = old.status == RunStatus::Completed && !is_same_value(before, now);
    differs.then(|| Parting {
        step: None,
        change: format!("would have another {name}"),
        detail: Some(first_difference(name, before, now)),
    })
}

/// Such as `` `with.cents` from 900 to 950 ``.
fn first_difference(path: &str, old: &Json, new: &Json) -> String {
    match (old, new) {
        (Json::Object(before), Json::Object(now)) => {
            if let Some(name) = before.keys().chain(now.keys()).find(|name| !is_same_value(&old[name], &new[name])) {
                return first_difference(&format!("{path}.{name}"), &old[name], &new[name]);
            }
        }
        (Json::Array(before), Json::Array(now)) if before.len() == now.len() => {
            if let Some(index) = (0..now.len()).find(|index| !is_same_value(&before[*index], &now[*index])) {
                return first_difference(&format!("{path}[{index}]"), &before[index], &now[index]);
            }
        }
        _ => {}
    }
    let [old, new] = [old, new].map(|value| cut(value.to_string(), MAX_SHOWN_BYTES));
    format!("`{path}` from {old} to {new}")
}

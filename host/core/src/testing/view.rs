//! A run as a test's `expect` sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use crate::flow::{CallRole, Site};
use crate::history::{ExactRun, ExactVisit, StepStatus};
use crate::json::Json;
use crate::units::show_duration;

/// What a test has left besides its run.
#[derive(Default)]
pub struct Surroundings {
    pub elapsed: Duration,
    pub keys: BTreeMap<String, Vec<u8>>,
    pub files: BTreeMap<String, Vec<u8>>,
    pub mail: Vec<Json>,
    pub requests: Vec<Json>,
}

/// `run` has all of its history.
pub fn view(run: &ExactRun, surroundings: &Surroundings) -> Json {
    let texts = |contents: &BTreeMap<String, Vec<u8>>| {
        Json::from_iter(
            contents.iter().map(|(name, bytes)| (name.as_str(), Json::from(&*String::from_utf8_lossy(bytes)))),
        )
    };
    Json::from_iter([
        ("status", run.status.as_str().into()),
        ("error", json!(run.error).into()),
        ("input", run.input.clone()),
        ("output", run.output.clone().unwrap_or_default()),
        ("record", run.record.clone()),
        ("labels", json!(run.labels).into()),
        ("awaiting", json!(run.awaiting).into()),
        ("awaitingEvents", json!(run.awaiting_events).into()),
        ("unsettled", json!(run.unsettled).into()),
        ("steps", steps(&run.steps)),
        ("elapsed", show_duration(surroundings.elapsed).into()),
        ("keys", texts(&surroundings.keys)),
        ("files", texts(&surroundings.files)),
        ("mail", surroundings.mail.clone().into()),
        ("requests", surroundings.requests.clone().into()),
    ])
}

/// By site: each step, item, fallback and compensation.
fn steps(history: &[ExactVisit]) -> Json {
    let mut by_site = BTreeMap::<Site, Vec<&ExactVisit>>::new();
    for visit in history {
        let fallback = visit.fallback.as_ref().map(|_| visit);
        let entries = [
            (CallRole::Own, Some(visit)),
            (CallRole::Fallback, fallback),
            (CallRole::Compensation, visit.compensation.as_deref()),
        ];
        for (role, entry) in entries {
            let Some(entry) = entry else { continue };
            let site = Site { step: visit.id.clone(), item: visit.item, role };
            if site.item.is_some() {
                by_site.entry(site.for_any_item()).or_default().push(entry);
            }
            by_site.entry(site).or_default().push(entry);
        }
    }
    by_site.iter().map(|(site, visits)| (site.to_string(), step(site, visits))).collect()
}

/// The last visit. Of the items of a fan-out it is the last that has not succeeded, so that no failure goes unseen.
fn step(site: &Site, visits: &[&ExactVisit]) -> Json {
    let Some(last) = visits.last() else { return Json::Null };
    let last_pass = &visits[visits.iter().rposition(|visit| visit.item == Some(0)).unwrap_or(0)..];
    let is_unusual_item =
        |visit: &&&ExactVisit| site.item.is_none() && visit.item.is_some() && visit.status != StepStatus::Succeeded;
    let visit = last_pass.iter().rev().find(is_unusual_item).unwrap_or(last);
    let (attempts, status, error) = match &visit.fallback {
        Some(fallback) if site.role == CallRole::Fallback => {
            let status = if fallback.error.is_some() { StepStatus::Failed } else { StepStatus::Succeeded };
            (std::slice::from_ref(fallback), status, &fallback.error)
        }
        _ => (&visit.attempts[..], visit.status, &visit.error),
    };
    let with = if site.role == CallRole::Fallback { &visit.fallback_with } else { &visit.with };
    Json::from_iter([
        ("status", status.as_str().into()),
        ("with", with.clone().unwrap_or_default()),
        ("output", visit.output.clone().unwrap_or_default()),
        ("error", json!(error).into()),
        ("attempts", (attempts.len() as u64).into()),
        ("visits", (visits.len() as u64).into()),
        ("log", String::from_iter(attempts.iter().map(|attempt| attempt.log.as_str())).into()),
        ("prompt", visit.prompt.clone().unwrap_or_default()),
    ])
}

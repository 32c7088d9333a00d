//! A run's whole history in brief, however long it is.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use stepbox_core::history::{ExactVisit, StepStatus};
use stepbox_core::text::cut;

use super::serving::Serving;
use super::tenant::Tenant;
use crate::error::Result;

/// For each outcome.
const MAX_NOTABLE: u32 = 100;
const MAX_MESSAGE_BYTES: usize = 300;

/// How each step of a run has gone, and where its history has something to look at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunOverview {
    /// Each step that has been visited, in the order of the first visits. Added steps and those of child flows are among them.
    pub steps: Vec<StepOverview>,
    /// The entries that have gone wrong or wait for a signal, oldest first: the first 100 with each outcome.
    pub notable: Vec<NotableEntry>,
}

/// All visits and items of one step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StepOverview {
    /// The step's id.
    pub id: String,
    /// The place of its first entry in the history, from 0.
    pub place: u64,
    /// How many entries have each outcome. That is an entry's status, or `timed-out` for a wait that went on without its
    /// answer, `undo-parked` for a step whose compensation is parked, or `not-undone` if that was given up.
    pub outcomes: BTreeMap<String, u64>,
}

/// One entry of a history, in brief.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NotableEntry {
    /// Its place in the history, from 0.
    pub place: u64,
    /// The step's id.
    pub id: String,
    /// Which visit to the step it is, from 1.
    pub visit: u32,
    /// Which item of a fan-out it is, from 0.
    pub item: Option<u64>,
    /// As in [`StepOverview::outcomes`].
    pub outcome: String,
    /// The start of its error's message, or of its compensation's.
    pub message: Option<String>,
}

fn outcome_of(entry: &ExactVisit) -> String {
    match entry.compensation.as_ref().map(|compensation| compensation.status) {
        Some(StepStatus::Parked) => "undo-parked".into(),
        Some(StepStatus::Failed) => "not-undone".into(),
        _ if entry.has_timed_out() => "timed-out".into(),
        _ => entry.status.to_string(),
    }
}

fn is_notable(entry: &ExactVisit, outcome: &str) -> bool {
    match outcome {
        "parked" | "undo-parked" | "failed" | "degraded" | "timed-out" | "not-undone" => true,
        // A wait that version 0.1 began does not name its signal.
        "waiting" => entry.signal.is_some() || (entry.waiting_since.is_none() && entry.attempts.is_empty()),
        _ => false,
    }
}

#[derive(Default)]
struct Tally {
    overview: RunOverview,
    /// By id, the step's index in the overview.
    steps: HashMap<String, usize>,
    notable_by_outcome: HashMap<String, u32>,
}

impl Tally {
    fn add(&mut self, place: u64, entry: &ExactVisit) {
        let outcome = outcome_of(entry);
        let steps = &mut self.overview.steps;
        let index = *self.steps.entry(entry.id.clone()).or_insert(steps.len());
        if index == steps.len() {
            steps.push(StepOverview { id: entry.id.clone(), place, outcomes: BTreeMap::new() });
        }
        *steps[index].outcomes.entry(outcome.clone()).or_default() += 1;

        if !is_notable(entry, &outcome) {
            return;
        }
        let listed = self.notable_by_outcome.entry(outcome.clone()).or_default();
        if *listed < MAX_NOTABLE {
            *listed += 1;
            let error = entry.compensation.as_deref().unwrap_or(entry).error.as_ref();
            self.overview.notable.push(NotableEntry {
                place,
                id: entry.id.clone(),
                visit: entry.visit,
                item: entry.item,
                outcome,
                message: error.map(|error| cut(error.message.clone(), MAX_MESSAGE_BYTES)),
            });
        }
    }
}

impl Tenant {
    /// Sums up a run's history by step, and finds the entries that have gone wrong. It reads all of the history, a page at
    /// a time, so a run that goes on meanwhile is not shown at one moment.
    pub async fn overview(&self, id: &str) -> Result<RunOverview> {
        let mut tally = Tally::default();
        let mut place = 0;
        loop {
            let page = Serving(self).steps(id, place, u32::MAX).await?;
            if page.value.is_empty() {
                return Ok(tally.overview);
            }
            for entry in &page.value {
                tally.add(place, entry);
                place += 1;
            }
        }
    }
}

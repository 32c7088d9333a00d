//! Every way that a run of a flow can end, found by driving the real state machine with no guests.

mod attempts;
mod cost;
pub mod graph;
mod search;
mod state;
mod writes;

use std::sync::Arc;

use serde::Serialize;

pub use self::cost::Cost;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::history::RunStatus;
use crate::machine::AttemptSpec;
use crate::policy::Policy;

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Exploration {
    /// Failed runs that leave a write standing come first, and within a kind the shortest way.
    pub endings: Vec<Ending>,
    /// Whether no run can end otherwise.
    pub complete: bool,
    /// What kept it from being complete.
    pub bounds: Vec<String>,
    pub worst_case: Cost,
}

/// All the ways that lead to one status with the same writes. Parked counts as an ending.
#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub status: RunStatus,
    /// The shortest way there.
    pub path: Vec<String>,
    /// The steps whose writes succeeded and were not undone.
    pub standing: Vec<String>,
    /// The steps whose writes were compensated.
    pub undone: Vec<String>,
    /// The steps whose writes, or compensations, have an unknown outcome.
    pub in_doubt: Vec<String>,
    /// For that way and a few others, what a test must bring about besides values. No values may lead the shortest way.
    #[serde(skip)]
    pub(crate) ways: Vec<Vec<Happening>>,
}

/// Something that happens to a run from outside.
#[derive(Debug, Clone)]
pub(crate) enum Happening {
    AttemptEnds(Arc<AttemptSpec>, AttemptEnd),
    WaitEnds {
        step: String,
        is_answered: bool,
    },
    /// `waiting` is a wait that is open, if there is one.
    Cancel {
        under_way: Vec<Arc<AttemptSpec>>,
        waiting: Option<String>,
    },
    NeverBegins,
    Deadline {
        under_way: Vec<Arc<AttemptSpec>>,
        succeeds: Option<Arc<AttemptSpec>>,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum AttemptEnd {
    Succeeds,
    Fails(Failure),
    /// The host ends it after it has begun an outside write.
    CutShort,
}

impl Ending {
    /// The writes that stand although the run failed, and that `allow` does not cover.
    pub fn unanswered<'a>(&'a self, flow: &Flow) -> Vec<&'a String> {
        if self.status != RunStatus::Failed {
            return Vec::new();
        }
        self.standing.iter().filter(|label| !may_stand(flow, label)).collect()
    }
}

/// An ending on one line, such as `failed; standing: charge; undone: reserve`.
pub fn describe_ending(status: RunStatus, standing: &[String], undone: &[String], in_doubt: &[String]) -> String {
    let mut text = status.to_string();
    for (fate, steps) in [("standing", standing), ("undone", undone), ("in doubt", in_doubt)] {
        if !steps.is_empty() {
            text += &format!("; {fate}: {}", steps.join(", "));
        }
    }
    text
}

/// Whether `allow` covers the write of the step `label`. An allowance for a `flow` step covers the steps of its child.
fn may_stand(flow: &Flow, label: &str) -> bool {
    flow.steps_leading_to(label).any(|(_, step)| step.may_stand)
}

/// Enough for fifty steps that each have a compensation, and under a second whatever the flow.
pub const BUDGET: usize = 1_500_000;

pub fn explore(flow: &Arc<Flow>, policy: &Policy, budget: usize) -> Exploration {
    explore_while(flow, policy, budget, &|| true)
}

/// As [`explore`], but it ends early, and incomplete, once `is_wanted` is false.
pub fn explore_while(flow: &Arc<Flow>, policy: &Policy, budget: usize, is_wanted: &dyn Fn() -> bool) -> Exploration {
    let (mut endings, bounds) = search::search(flow, budget, is_wanted);
    endings.sort_by_key(|ending| match (ending.status, ending.standing.is_empty()) {
        (RunStatus::Failed, false) => 0,
        (RunStatus::Completed, _) => 1,
        (RunStatus::Failed, true) => 2,
        (RunStatus::Cancelled, _) => 3,
        _ => 4,
    });
    Exploration { endings, complete: bounds.is_empty(), bounds, worst_case: cost::worst_case(flow, policy) }
}

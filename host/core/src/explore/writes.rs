//! What has become of a run's writes, which with its status makes its ending.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{AttemptEnd, Ending};
use crate::flow::{Callee, Flow, Kind, Step};
use crate::history::{ExactRun, ExactVisit, RunStatus, StepStatus};
use crate::machine::AttemptSpec;

/// By the labels of their steps.
#[derive(Clone, Default)]
pub(super) struct Writes {
    /// With their places in the history.
    pub standing: Vec<(u64, Rc<str>)>,
    pub undone: Rc<BTreeSet<Rc<str>>>,
    pub in_doubt: BTreeSet<Rc<str>>,
}

impl Writes {
    pub(super) fn record(&mut self, spec: &AttemptSpec, end: &AttemptEnd, flow: &Flow) {
        let label = spec.step.as_str();
        match end {
            AttemptEnd::CutShort => {
                self.in_doubt.insert(label.into());
            }
            AttemptEnd::Succeeds if spec.is_compensation => self.undo(spec.id.place(), label, flow),
            AttemptEnd::Succeeds if spec.callee.leaves_a_write() => self.standing.push((spec.id.place(), label.into())),
            AttemptEnd::Succeeds | AttemptEnd::Fails(_) => {}
        }
    }

    /// The compensation of a `flow` step also answers for those writes of its child that have none of their own.
    fn undo(&mut self, place: u64, label: &str, flow: &Flow) {
        let is_uncompensated_child = |other: &str| {
            other.strip_prefix(label).is_some_and(|rest| rest.starts_with('/'))
                && flow.find(other).is_some_and(|step| step.compensate.is_none())
        };
        let undone =
            self.standing.extract_if(.., |(at, other)| *at == place || (*at > place && is_uncompensated_child(other)));
        Rc::make_mut(&mut self.undone).extend(undone.map(|(_, label)| label));
    }

    pub(super) fn standing_steps(&self) -> BTreeSet<&str> {
        self.standing.iter().map(|(_, label)| &**label).collect()
    }

    /// One that has no way yet.
    pub(super) fn ending(&self, status: RunStatus) -> Ending {
        Ending {
            status,
            path: Vec::new(),
            standing: self.standing_steps().into_iter().map(String::from).collect(),
            undone: self.undone.iter().map(ToString::to_string).collect(),
            in_doubt: self.in_doubt.iter().map(ToString::to_string).collect(),
            ways: Vec::new(),
        }
    }
}

impl Ending {
    /// Where a real run stands, given all of its history. Steps that it has added are left out, as `explore` does.
    pub fn of_run(flow: &Flow, run: &ExactRun) -> Self {
        let mut writes = Writes::default();
        for (place, visit) in (0..).zip(&run.steps) {
            if has_written(flow, visit) {
                writes.standing.push((place, visit.id.as_str().into()));
            }
            let mut errors = visit.error.iter().chain(visit.compensation.iter().flat_map(|undo| &undo.error));
            if errors.any(|error| error.in_doubt)
                && flow.find(&visit.id).is_some_and(|step| !only_holds_steps(step, visit))
            {
                writes.in_doubt.insert(visit.id.as_str().into());
            }
        }
        for (place, visit) in run.steps.iter().enumerate().rev() {
            if visit.status == StepStatus::Compensated {
                writes.undo(place as u64, &visit.id, flow);
            }
        }
        writes.ending(run.status)
    }

    /// Whether they differ in their ways at most.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.status, &self.standing, &self.undone, &self.in_doubt)
            == (other.status, &other.standing, &other.undone, &other.in_doubt)
    }
}

/// Whether the visit has only passed on a failure of the steps in it.
fn only_holds_steps(step: &Step, visit: &ExactVisit) -> bool {
    visit.compensation.is_none() && step.call().is_none_or(|call| matches!(call.callee, Callee::Flow { .. }))
}

fn has_written(flow: &Flow, visit: &ExactVisit) -> bool {
    let has_succeeded = visit.status == StepStatus::Succeeded || visit.compensation.is_some();
    let Some(step) = flow.find(&visit.id).filter(|_| has_succeeded) else { return false };
    match step.call() {
        // A fan-out with no items, and a mail with no recipient, succeed without an attempt.
        Some(call) => {
            !matches!(call.callee, Callee::Flow { .. }) && call.callee.leaves_a_write() && !visit.attempts.is_empty()
        }
        None => matches!(step.kind, Kind::Emit(_)),
    }
}

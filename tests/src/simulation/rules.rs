//! What must hold in every schedule.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use stepbox_core::explore::Exploration;
use stepbox_core::flow::{Call, Flow};
use stepbox_core::history::{RunStatus, RunSummary, StepStatus, Visit};
use stepbox_core::machine::{AttemptSpec, Operation, Verdict};

/// A place in the history, and whether this is its compensation.
type Entry = (u64, bool);

/// What has happened, as the simulation knows it. It is committed with the run, and lost with it.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub history: BTreeMap<Entry, Arc<Visit>>,
    /// How often each entry's key-value write was applied.
    keys: BTreeMap<Entry, u32>,
    /// The steps that succeeded and have a compensation, oldest first.
    to_undo: Vec<(u64, String)>,
    /// How often a person has asked for another try.
    retries: u32,
    /// Whether a person has given a verdict, which the simulation cannot place among successes.
    resolved: bool,
}

fn call<'f>(flow: &'f Flow, label: &str, undoes: bool) -> Option<&'f Call> {
    flow.find(label).and_then(|step| if undoes { step.compensate.as_ref() } else { step.call() })
}

/// Added steps, and their compensations, write keys.
fn component<'f>(flow: &'f Flow, label: &str, undoes: bool) -> Option<&'f str> {
    if label.contains("added") { Some("keys") } else { call(flow, label, undoes)?.callee.component() }
}

fn has_compensation(flow: &Flow, label: &str) -> bool {
    component(flow, label, true).is_some()
}

impl Facts {
    pub(super) fn finished(&mut self, spec: &AttemptSpec, succeeded: bool, flow: &Flow) {
        let place = spec.id.place();
        if succeeded && spec.callee.component() == Some("keys") {
            *self.keys.entry((place, spec.is_compensation)).or_default() += 1;
        }
        if succeeded && spec.is_compensation {
            self.to_undo.retain(|(undone, _)| *undone != place);
        } else if succeeded && !spec.is_fallback && has_compensation(flow, &spec.step) {
            self.to_undo.push((place, spec.step.clone()));
        }
    }

    pub(super) fn operated(&mut self, operation: &Operation, action: &str) {
        let tries_again =
            matches!(operation, Operation::Resume { .. } | Operation::Resolve { verdict: Verdict::Retry, .. });
        self.retries += u32::from(tries_again);
        self.resolved |= action.starts_with("resolve") && !tries_again;
    }
}

pub(super) struct Rules<'a> {
    flow: &'a Flow,
    /// How often the world has seen each idempotency key.
    written: HashMap<String, u32>,
    ended: Option<RunStatus>,
    /// Taken when the run first comes to rest, since `explore` does not look past that.
    predicted: Option<&'a Exploration>,
}

impl<'a> Rules<'a> {
    pub(super) fn new(flow: &'a Flow, predicted: &'a Exploration) -> Self {
        Self { flow, written: HashMap::new(), ended: None, predicted: Some(predicted) }
    }

    /// Holds the run's first ending against those that `explore` found, and says whether it did.
    pub(super) fn predicted(&mut self, facts: &Facts, run: &RunSummary) -> bool {
        let Some(predicted) = self.predicted.take_if(|_| run.status.has_ended() || run.status == RunStatus::Parked)
        else {
            return false;
        };
        // No list here is longer than those that it tries. Limits that the host imposes are outside its view.
        let is_covered = predicted.bounds.iter().all(|bound| bound.contains("fan-out"));
        if !is_covered || run.error.as_ref().is_some_and(|error| ["visits", "crash-loop"].contains(&&*error.code)) {
            return false;
        }
        let (mut standing, mut undone) = (BTreeSet::new(), BTreeSet::new());
        for (&(place, _), visit) in
            facts.history.iter().filter(|((_, undoes), visit)| !undoes && visit.status == StepStatus::Succeeded)
        {
            let is_undone = facts.history.get(&(place, true)).is_some_and(|undo| undo.status == StepStatus::Succeeded);
            if matches!(component(self.flow, &visit.id, false), Some("keys" | "outside")) && !visit.attempts.is_empty()
            {
                if is_undone { &mut undone } else { &mut standing }.insert(&visit.id);
            }
        }
        let same = |ending: &stepbox_core::explore::Ending| {
            ending.status == run.status
                && ending.standing.iter().eq(standing.iter().copied())
                && ending.undone.iter().eq(undone.iter().copied())
        };
        assert!(
            predicted.endings.iter().any(same),
            "`explore` did not predict {}, with {standing:?} standing and {undone:?} undone",
            run.status
        );
        true
    }

    pub(super) fn never_acknowledged(&self) {
        assert!(self.written.is_empty(), "a run wrote outside before it was on disk");
    }

    pub(super) fn ordered(&self, spec: &AttemptSpec, facts: &Facts, on_disk: &Facts) {
        let place = spec.id.place();
        if spec.is_fallback {
            return assert_eq!(spec.callee.writer(), None, "a fallback writes");
        }
        let count = call(self.flow, &spec.step, spec.is_compensation)
            .and_then(|call| call.retry)
            .map_or(0, |retry| retry.count);
        assert!(spec.number <= (count + 1) * (facts.retries + 1), "step {} makes attempt {}", spec.step, spec.number);
        let stored = on_disk.history.get(&(place, spec.is_compensation)).map_or(0, |visit| visit.attempts.len());
        assert_eq!(stored + 1, spec.number as usize, "a retry began before the attempt before it was on disk");

        if spec.is_compensation && !facts.resolved {
            let own = facts
                .to_undo
                .iter()
                .position(|(undone, _)| *undone == place)
                .expect("only a success is compensated, once");
            // A child that fails unwinds by itself, while its parent's other steps stand.
            let scope = spec.step.rfind('/').map_or("", |slash| &spec.step[..=slash]);
            assert!(
                !facts.to_undo[own + 1..].iter().any(|(_, newer)| newer.starts_with(scope)),
                "a newer step is not yet compensated"
            );
        }
    }

    pub(super) fn wrote_outside(&mut self, spec: &AttemptSpec, on_disk: &Facts) {
        let times = self.written.entry(spec.idempotency_key.clone()).or_default();
        *times += 1;
        let idempotent = call(self.flow, &spec.step, spec.is_compensation).is_some_and(|call| call.idempotent);
        assert!(
            idempotent || *times <= 1 + on_disk.retries,
            "step {} repeated a write that is not idempotent",
            spec.step
        );
    }

    pub(super) fn committed(&mut self, facts: &Facts, run: &RunSummary) {
        assert!(self.ended.is_none_or(|ended| ended == run.status), "a run that had ended has changed");
        self.ended = Some(run.status).filter(|status| matches!(status, RunStatus::Completed | RunStatus::Cancelled));
        for (&(place, undoes), visit) in &facts.history {
            let succeeded = visit.status == StepStatus::Succeeded
                && visit.attempts.last().is_some_and(|attempt| attempt.error.is_none());
            let expected = u32::from(succeeded && component(self.flow, &visit.id, undoes) == Some("keys"));
            assert_eq!(
                facts.keys.get(&(place, undoes)).copied().unwrap_or(0),
                expected,
                "the keys of step {} are not written exactly once",
                visit.id
            );

            let undone = facts.history.contains_key(&(place, true));
            // A fan-out over no items has an entry, but has called nothing.
            let to_undo =
                visit.status == StepStatus::Succeeded && visit.with.is_some() && has_compensation(self.flow, &visit.id);
            match run.status {
                _ if undoes => {}
                RunStatus::Failed | RunStatus::Cancelled => {
                    assert_eq!(undone, to_undo, "step {} and its compensation", visit.id)
                }
                RunStatus::Completed => assert!(!undone || visit.id.contains('/'), "a completed run was unwound"),
                _ => assert!(to_undo || !undone, "step {} is compensated, but did not succeed", visit.id),
            }
        }
    }
}

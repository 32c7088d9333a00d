//! Tells all who wait for a run of each of its commits: its starter, watchers, subscribers, metrics and traces.

use stepbox_core::history::{ExactRun, ExactVisit, RunStatus, RunSummary, StepStatus, is_at_rest};
use stepbox_core::json::Json;
use stepbox_core::machine::Machine;
use stepbox_core::protocol::Published;
use stepbox_store::{CommitError, RunId};
use tokio::sync::oneshot;

use super::context::RunContext;
use super::spans::Spans;
use crate::account::SMALL;
use crate::events::Change;
use crate::mask::{mask_summary, mask_visit, masked};

/// The longest history that is kept for whoever started the run.
const MAX_REMEMBERED: u64 = 32;

/// The outcome of a run's first commit. It has the run as that left it, unless it has settled or is not small.
pub(crate) type Acknowledgement = Result<Option<Box<ExactRun>>, CommitError>;
/// A run that has ended or parked.
pub(crate) type Settled = Box<ExactRun>;

pub(super) struct Publisher {
    id: RunId,
    pub spans: Spans,
    acknowledge: Option<oneshot::Sender<Acknowledgement>>,
    starter: Option<Starter>,
}

/// Whoever started the run. If it is small, they are given it when it ends or parks, which spares a read of the store.
struct Starter {
    settled: oneshot::Sender<Settled>,
    /// As the store has it.
    history: Vec<ExactVisit>,
}

impl Publisher {
    pub(super) fn new(runs: &RunContext, id: RunId, machine: &Machine) -> Self {
        Self { id, spans: Spans::new(&runs.env, machine), acknowledge: None, starter: None }
    }

    /// For a new run. The first answer comes with its first commit, and the second if it settles in this driver.
    pub(super) fn answer_starter(&mut self) -> (oneshot::Receiver<Acknowledgement>, oneshot::Receiver<Settled>) {
        let (acknowledge, acknowledged) = oneshot::channel();
        let (sender, settled) = oneshot::channel();
        self.acknowledge = Some(acknowledge);
        self.starter = Some(Starter { settled: sender, history: Vec::new() });
        (acknowledged, settled)
    }

    /// Tells the starter that the run was never stored, and says whether that is so.
    pub(super) fn refuse_start(&mut self, error: CommitError) -> bool {
        let Some(acknowledge) = self.acknowledge.take() else { return false };
        // The starter may have gone.
        let _ = acknowledge.send(Err(error));
        true
    }

    pub(super) fn publish(&mut self, runs: &RunContext, machine: &Machine, commit: Published) {
        self.count(runs, machine, &commit);
        self.spans.committed(&commit.visits);
        send_event(runs, self.id, || machine.summary(), &commit.visits);
        self.remember(machine, commit.visits);

        let status = machine.status();
        if status == RunStatus::Queued && machine.due().is_none() && !machine.waits_for_place() {
            runs.env.backlog.pauses.notify_one();
        }
        if is_at_rest(status) {
            if commit.previous_status != Some(status) {
                runs.counters.became(status);
                self.spans.settled(&runs.env, machine);
            }
            if let Some(starter) = self.starter.take()
                && let Some(run) = view_if_small(runs, machine, starter.history)
            {
                let _ = starter.settled.send(run);
            }
            runs.events.settled(self.id);
        }
        if let Some(acknowledge) = self.acknowledge.take() {
            let view = |starter: &Starter| view_if_small(runs, machine, starter.history.clone());
            let _ = acknowledge.send(Ok(self.starter.as_ref().and_then(view)));
        }
    }

    fn count(&self, runs: &RunContext, machine: &Machine, commit: &Published) {
        if commit.previous_status.is_none() {
            runs.counters.started.inc();
        }
        for (_, _, visit) in &commit.visits {
            if visit.status == StepStatus::Degraded {
                runs.counters.degraded.inc();
                runs.degraded.note(machine.pinned().0, &visit.id, machine.id(), runs.env.clock().now());
            }
        }
    }

    fn remember(&mut self, machine: &Machine, mut visits: Vec<(u64, bool, ExactVisit)>) {
        let Some(starter) = &mut self.starter else { return };
        if starter.settled.is_closed() || machine.step_count() > MAX_REMEMBERED {
            self.starter = None;
            return;
        }
        visits.sort_by_key(|(place, is_compensation, _)| (*is_compensation, *place));
        for (place, is_compensation, visit) in visits {
            match starter.history.get_mut(place as usize) {
                Some(entry) if is_compensation => entry.set_compensation(visit),
                Some(entry) => *entry = visit,
                None => starter.history.push(visit),
            }
        }
        if starter.history.iter().map(ExactVisit::size).sum::<u64>() > SMALL {
            self.starter = None;
        }
    }
}

fn view_if_small(runs: &RunContext, machine: &Machine, history: Vec<ExactVisit>) -> Option<Box<ExactRun>> {
    let mut run = machine.view(history);
    let size = run.size();
    if size > SMALL {
        return None;
    }
    if size >= stepbox_core::json::LARGE {
        // A program may keep its handle on the run for as long as it likes.
        run.map_values(&Json::detached);
    }
    Some(Box::new(masked(run, &runs.env.access())))
}

pub(super) fn send_event(
    runs: &RunContext,
    id: RunId,
    summary: impl FnOnce() -> RunSummary,
    visits: &[(u64, bool, ExactVisit)],
) {
    runs.events.publish(id, || {
        let access = runs.env.access();
        let mut change = Change { run: summary(), steps: Vec::new(), compensations: Vec::new() };
        mask_summary(&mut change.run, &access);
        for (place, is_compensation, mut visit) in visits.iter().cloned() {
            mask_visit(&mut visit, &access);
            if is_compensation {
                change.compensations.push((place, visit));
            } else {
                change.steps.push((place, visit));
            }
        }
        change.steps.sort_by_key(|(place, _)| *place);
        change
    });
}

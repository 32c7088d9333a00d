//! Takes up a run that was restored from the store: gives it its flow, and accounts for the attempts that it has lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Machine;
use super::outbox::Urgency;
use super::state::Phase;
use super::walk::MAX_CRASHES;
use crate::check;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::history::RunStatus;

impl Machine {
    /// Gives the run its flow, with the steps that it has added. On an error nothing changes.
    pub fn bind(&mut self, flow: Arc<Flow>) -> Result<(), String> {
        let mut additions_by_frame = BTreeMap::<_, Vec<_>>::new();
        for (_, stage) in self.tables.stages.iter() {
            additions_by_frame.entry((stage.frame, &stage.path)).or_default().push(stage.addition.clone());
        }
        let mut grown = BTreeMap::new();
        for ((frame, path), additions) in additions_by_frame {
            let original = flow.descendant(path).ok_or("a child flow is missing")?;
            let checked = check::grow(original, additions, None);
            let Some(grown_flow) = checked.flow else {
                let problems: Vec<String> = checked.diagnostics.iter().map(ToString::to_string).collect();
                return Err(problems.join("\n"));
            };
            grown.insert(frame, grown_flow);
        }
        self.flow = Some(flow);
        self.grown = grown;
        Ok(())
    }

    /// Whether [`Machine::bind`] has to run the checker.
    pub fn has_grown(&self) -> bool {
        !self.tables.stages.is_empty()
    }

    /// Prepares a run that was loaded from the store: none of its attempts survived the host that last held it.
    pub fn recover(&mut self) {
        if self.head.status != RunStatus::Running {
            return;
        }
        if !self.head.suspended {
            self.head.crashes += 1;
        }
        self.head.suspended = false;
        self.tables.tasks.change_where(
            |task| matches!(task.phase, Phase::Attempting(_)),
            |task| task.phase = if task.writes_in_attempt > 0 { Phase::Interrupted } else { Phase::Ready },
        );
        // The count must be on disk before the attempt that may bring this host down too.
        self.outbox.raise_urgency(Urgency::Now);
    }

    /// Marks a running run as stopped on purpose, so that loading it again does not count as a crash.
    pub fn suspend(&mut self) {
        self.head.suspended = self.head.status == RunStatus::Running;
    }

    /// Parks a run whose flow cannot be loaded.
    pub fn park_unloadable(&mut self, why: &str) {
        self.park_unbound(Failure::defect("flow-unavailable", format!("the run's flow cannot be loaded: {why}")));
    }

    /// Parks a run that the host failed to drive. Like one in a crash loop, it does nothing more until it is resumed.
    pub fn park_after_host_error(&mut self, cause: Failure) {
        self.park_unbound(cause);
        self.head.crashes = MAX_CRASHES;
    }

    /// Parks a run that has just been restored, without looking at its flow.
    fn park_unbound(&mut self, cause: Failure) {
        if !self.head.status.has_ended() {
            self.recover();
            // It would hold up all that are queued behind it.
            if self.head.status == RunStatus::Queued {
                self.leave_place();
            }
            self.head.awaiting_events.clear();
            self.head.status = RunStatus::Parked;
            self.head.error = Some(cause);
            self.outbox.raise_urgency(Urgency::Now);
        }
    }
}

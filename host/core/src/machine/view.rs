//! A run as users see it.

use super::Machine;
use super::state::ROOT_FRAME;
use crate::flow::{CallRole, Site};
use crate::history::{ExactRun, ExactVisit, RunStatus, RunSummary};

/// The tables that [`Machine::view`] reads.
pub const SHOWN_TABLES: &[&str] = &["inputs", "records", "flow_outputs", "unsettled", "actions", "plugins"];

impl Machine {
    pub fn summary(&self) -> RunSummary {
        let head = &self.head;
        RunSummary {
            id: head.id.clone(),
            flow: head.flow.clone(),
            version: head.version,
            key: head.key.clone(),
            status: head.status,
            started_at: head.started_at,
            ended_at: head.ended_at,
            error: head.error.clone(),
            labels: head.labels.clone(),
            dismissed_at: head.dismissed_at,
            awaiting: head.awaiting.clone(),
            awaiting_events: self.shown_awaited_events(),
            concurrency_key: self.concurrency_key(),
            wakes_at: self.due().filter(|_| matches!(head.status, RunStatus::Waiting | RunStatus::Queued)),
        }
    }

    /// The run as users see it, given the newest of its history.
    pub fn view(&self, steps: Vec<ExactVisit>) -> ExactRun {
        let head = &self.head;
        ExactRun {
            id: head.id.clone(),
            flow: head.flow.clone(),
            version: head.version,
            key: head.key.clone(),
            status: head.status,
            started_at: head.started_at,
            ended_at: head.ended_at,
            input: self.tables.inputs.get(&ROOT_FRAME).cloned().unwrap_or_default(),
            record: self.tables.records.get(&ROOT_FRAME).cloned().unwrap_or_default(),
            output: self.tables.flow_outputs.get(&ROOT_FRAME).filter(|_| head.status == RunStatus::Completed).cloned(),
            unsettled: self.unsettled_writes(),
            error: head.error.clone(),
            awaiting: head.awaiting.clone(),
            origin: head.origin.clone(),
            actions: self.tables.actions.iter().map(|(_, action)| action.clone()).collect(),
            labels: head.labels.clone(),
            dismissed_at: head.dismissed_at,
            plugins: self.plugin_choices().cloned().collect(),
            awaiting_events: self.shown_awaited_events(),
            concurrency_key: self.concurrency_key(),
            begins_at: head.begins_at,
            step_count: head.entries,
            steps,
        }
    }

    /// How long the history is.
    pub fn step_count(&self) -> u64 {
        self.head.entries
    }

    /// Whether a visit to `site` is under way or waits: any, or else the one with this number.
    pub fn is_at(&self, site: &Site, visit: Option<u32>) -> bool {
        self.tables.tasks.iter().any(|(_, task)| {
            let role = CallRole::of(task.is_compensation, task.falling_back);
            let is_the_visit = visit.is_none_or(|visit| visit == task.visit.visit);
            !task.is_settled()
                && is_the_visit
                && site.covers(&Site { step: task.visit.id.clone(), item: task.visit.item, role })
        })
    }

    fn concurrency_key(&self) -> Option<String> {
        self.head.place.as_ref().map(|place| place.key.clone())
    }
}

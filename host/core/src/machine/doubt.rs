//! Outside writes whose outcome is unknown.
//!
//! A task is in doubt from the first failed attempt that may have written without getting an answer. It stays so until
//! an attempt succeeds or a person gives a verdict, since a later refusal says nothing of the first write.

use super::Machine;
use super::state::Task;
use crate::failure::{Failure, IN_DOUBT};
use crate::history::{StepStatus, Unsettled};

impl Task {
    /// The current attempt has failed, and one of its writes got no answer. `cause` says that the outcome is unknown.
    pub(super) fn note_lost_answer(&mut self, cause: &str) {
        let write = self.latest_write();
        self.doubt.get_or_insert_with(|| format!("no answer came to a write{write}: {cause}"));
    }

    /// The host has ended the current attempt, so the guest could not say what became of any write that it began.
    pub(super) fn note_cut_short(&mut self, cause: &str) {
        if self.writes_in_attempt > 0 && self.doubt.is_none() {
            let write = self.latest_write();
            self.doubt = Some(format!(
                "the attempt was cut short after it began a write{write}, so the outcome is unknown: {cause}"
            ));
        }
    }

    /// The current attempt has run to its end, but the host has refused its output. Its writes stand, and later steps and
    /// its compensation lack the output, so a person must decide here too.
    pub(super) fn note_refused_output(&mut self, cause: &str) {
        if self.writes_in_attempt > 0 && self.doubt.is_none() {
            let write = self.latest_write();
            self.doubt = Some(format!("the attempt made a write{write}, but its output cannot be used: {cause}"));
        }
    }

    fn latest_write(&self) -> String {
        match self.writes.last() {
            Some(write) => format!(" ({} to {})", write.what.effect, write.what.target),
            None => String::new(),
        }
    }

    /// What the task fails with if it is in doubt and makes no further attempt. `last` is its last attempt's failure.
    pub(super) fn doubt_failure(&self, last: Option<&Failure>) -> Option<Failure> {
        let doubt = self.doubt.as_ref()?;
        let message = match last {
            Some(last) if !doubt.contains(&last.message) => format!("{doubt}. The step then failed: {}", last.message),
            _ => doubt.clone(),
        };
        let detail = last.and_then(|last| last.detail.clone());
        Some(Failure { detail, in_doubt: true, ..Failure::defect(IN_DOUBT, message) })
    }
}

impl Machine {
    /// Format 1 recorded neither a write's visit nor whether it got an answer, so its writes are shown as in doubt.
    pub(super) fn unsettled_writes(&self) -> Vec<Unsettled> {
        let writes = self.tables.unsettled.iter().flat_map(|(_, writes)| writes);
        writes.map(|write| Unsettled { in_doubt: write.in_doubt || write.visit.is_none(), ..write.clone() }).collect()
    }

    /// Lists the outside writes that a task began, unless it has succeeded.
    pub(super) fn list_unsettled_writes(&mut self, id: u64) {
        let Some(task) = self.tables.tasks.get(&id) else { return };
        if task.writes.is_empty() || task.visit.status == StepStatus::Succeeded {
            return;
        }
        // One that has not settled is being ended with its run, and nobody will hear of its last attempt.
        let is_cut_off = !task.is_settled() && task.writes_in_attempt > 0;
        let listed = task.writes.iter().map(|write| Unsettled {
            visit: Some(task.visit.visit),
            item: task.visit.item,
            compensation: task.is_compensation,
            in_doubt: task.doubt.is_some() || task.is_in_doubt() || is_cut_off,
            ..write.what.clone()
        });
        self.tables.unsettled.insert(id, listed.collect());
    }
}

//! A run that is stored, and has not begun.

use jiff::Timestamp;

use super::{Machine, Urgency};
use crate::history::RunStatus;
use crate::units::after;

impl Machine {
    /// Lets a queued run begin. Its deadline counts from now. It must have its flow.
    pub fn dequeue(&mut self, now: Timestamp) {
        if self.head.status != RunStatus::Queued {
            return;
        }
        self.head.status = RunStatus::Running;
        // So that taking it up is not counted as a crash.
        self.head.suspended = true;
        if let (Some(root), Some(flow)) = (&mut self.head.root, &self.flow) {
            root.deadline = flow.deadline.map(|deadline| after(now, deadline));
        }
        self.outbox.raise_urgency(Urgency::Now);
    }

    /// Nothing has run, so there is nothing to unwind and no `finally`.
    pub(super) fn cancel_queued(&mut self, now: Timestamp) -> String {
        self.head.status = RunStatus::Cancelled;
        self.end(now);
        "cancel, before it began".into()
    }
}

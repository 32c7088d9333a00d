//! `parallel`: several lists of steps side by side.

use super::state::{Cursor, Phase};
use super::walk::{Progress, StepFailure, Walk, WalkContext};
use crate::flow::{Join, Kind, Step};

impl Walk<'_> {
    /// Once a branch has decided the step, it is the `winner`, and the others are stopped.
    pub(super) fn advance_parallel(
        &mut self,
        id: u64,
        step: &Step,
        branches: &mut [Cursor],
        winner: &mut Option<usize>,
        context: &WalkContext<'_>,
    ) -> Progress {
        let Kind::Parallel { join, fails_fast, branches: names } = &step.kind else {
            unreachable!("a run keeps the text of its flow")
        };
        match self.task(id).phase {
            Phase::Settled => return self.settled_progress(id),
            Phase::Ready => self.task_mut(id).phase = Phase::Nested,
            _ => {}
        }
        let handled = context.handled.or(step.handling());
        let before_branches = self.bookmark();
        let mut outputs = Vec::new();
        let mut failures = Vec::new();
        let mut any_pending = false;
        let mut any_stopped = false;
        for (index, branch) in branches.iter_mut().enumerate() {
            let has_lost = winner.is_some_and(|winner| winner != index);
            let stopping = context.stopping || has_lost;
            let progress = self.advance_cursor(branch, &WalkContext { stopping, handled, ..*context });
            let decides = match progress {
                Progress::Done(_) => *join == Join::Any,
                Progress::Failed(_) => *fails_fast,
                Progress::Pending | Progress::Stopped => false,
            };
            if decides && winner.is_none() {
                // The branches before this one were walked as if they could go on, so walk them again.
                self.rewind(before_branches);
                *winner = Some(index);
                return self.advance_parallel(id, step, branches, winner, context);
            }
            match progress {
                Progress::Pending => any_pending = true,
                _ if has_lost => {}
                Progress::Done(success) => outputs.push(success.output.unwrap_or_default()),
                Progress::Failed(failed) => failures.push(failed),
                Progress::Stopped => any_stopped = true,
            }
        }
        if any_pending {
            return Progress::Pending;
        }
        if any_stopped {
            return self.cancel(id);
        }
        if let Some(failed) = StepFailure::worst(failures) {
            self.task_mut(id).dismissed = failed.dismissed;
            return self.fail(id, failed.failure);
        }
        let output = match join {
            Join::All => names.iter().map(|(name, _)| name.as_str()).zip(outputs).collect(),
            Join::Any => outputs.pop().unwrap_or_default(),
        };
        self.succeed(id, output)
    }
}

//! Refuses an operation that was decided on a run as it no longer is.

use std::time::Duration;

use jiff::Timestamp;

use super::Machine;
use super::operations::{Rejection, conflict};
use crate::history::{Action, RunStatus, Unsettled, is_at_rest};
use crate::units;

/// What someone has seen of a run, as far as their decision rests on it. A run that merely goes on, or takes signals,
/// stays the same in this sense.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub status: RunStatus,
    /// How many of its unsettled writes were in doubt.
    pub writes_in_doubt: usize,
    /// The time of its newest action that is no signal.
    pub last_action: Option<Timestamp>,
}

impl Sighting {
    pub fn of(status: RunStatus, unsettled: &[Unsettled], actions: &[Action]) -> Self {
        Self {
            status,
            writes_in_doubt: count_in_doubt(unsettled),
            last_action: last_decision(actions).map(|action| action.at),
        }
    }
}

fn count_in_doubt(unsettled: &[Unsettled]) -> usize {
    unsettled.iter().filter(|write| write.in_doubt).count()
}

fn last_decision<'a>(actions: impl IntoIterator<Item = &'a Action>) -> Option<&'a Action> {
    actions.into_iter().filter(|action| !action.action.starts_with("signal ")).last()
}

impl Machine {
    pub(super) fn ensure_unchanged(&self, seen: Sighting) -> Result<(), Rejection> {
        let status = self.head.status;
        let last = last_decision(self.tables.actions.iter().map(|(_, action)| action));
        if last.map(|action| action.at) != seen.last_action {
            let who = last.and_then(|action| action.by.as_deref()).unwrap_or("someone");
            let what = last.map_or("another action", |action| &action.action);
            return Err(conflict(format!(
                "nothing was done, since {who} has acted on the run meanwhile ({what}); it is now {status}"
            )));
        }
        if status != seen.status && (is_at_rest(status) || is_at_rest(seen.status)) {
            return Err(conflict(format!("nothing was done, since the run was {} and is now {status}", seen.status)));
        }
        if count_in_doubt(&self.unsettled_writes()) > seen.writes_in_doubt {
            return Err(conflict("nothing was done, since a write of the run has come to be in doubt meanwhile"));
        }
        Ok(())
    }

    /// A sighting names an action by its time. So each is later than the one before, whatever the clock says.
    pub(super) fn time_of_next_action(&self, now: Timestamp) -> Timestamp {
        match self.tables.actions.iter().next_back() {
            Some((_, last)) => now.max(units::after(last.at, Duration::from_nanos(1))),
            None => now,
        }
    }
}

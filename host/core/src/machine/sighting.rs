//! Refuses an operation that was decided on a run as it no longer is.

use jiff::Timestamp;

use super::Machine;
use super::operations::{Rejection, conflict};
use crate::history::{Action, RunStatus, is_at_rest};

/// What someone has seen of a run, as far as their decision rests on it. A run that merely goes on, or takes signals,
/// stays the same in this sense.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub status: RunStatus,
    /// The time of its newest action that is no signal.
    pub last_action: Option<Timestamp>,
}

impl Sighting {
    pub fn of(status: RunStatus, actions: &[Action]) -> Self {
        Self { status, last_action: last_decision(actions).map(|action| action.at) }
    }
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
        Ok(())
    }
}

//! Judges the changes of runs' places.
//!
//! A run may take one only if fewer than the limit hold one or are queued before it.

use stepbox_core::coordination::{PlaceChange, PlaceLimits, PlaceRule, WhenFull};

use crate::model::{Commit, CommitError, DEBOUNCED, HOLDING, Line, Result, RunId, RunWrite};

/// The places as all earlier commits have left them. A view may still show a run that has left, since another look
/// follows whenever one does.
pub(crate) trait PlaceView {
    /// The first `limit` runs of the line.
    fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<RunId>>;

    fn queue(&self, line: Line<'_>, max_queued: u32) -> Result<Queue>;

    /// Over all keys of the line's flow. Neither count need go past `total`.
    fn totals(&self, line: Line<'_>, total: u32) -> Result<Totals>;

    fn is_debounced(&self, line: Line<'_>) -> Result<bool>;
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Queue {
    pub last_turn: i64,
    /// While it is below `max_queued`, it may be too high.
    pub length: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    pub holding: u32,
    pub queued: u32,
}

/// A run's row in `places`, after an accepted commit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PlaceRow<'a> {
    pub run: RunId,
    pub line: Line<'a>,
    /// `None` removes the row.
    pub turn: Option<i64>,
    pub rival: Option<WhenFull>,
}

pub(crate) fn judge<'a>(view: &impl PlaceView, commit: &'a Commit) -> Result<Vec<PlaceRow<'a>>, CommitError> {
    let mut rows = Vec::new();
    for (run, line, change) in commit.place_changes() {
        let mut row = PlaceRow { run: run.id, line, turn: None, rival: None };
        match change {
            PlaceChange::Take { limits, .. } => {
                if let Some(limits) = limits {
                    check_turn(view, run, line, *limits)?;
                }
                if !run.checkpoint.summary.status.has_ended() {
                    row.turn = Some(HOLDING);
                }
            }
            PlaceChange::Queue { rule, .. } => {
                row.turn = Some(next_turn(view, run, line, *rule)?);
                // A new run that is to be skipped has been refused.
                row.rival = match rule.when_full {
                    WhenFull::Skip if !run.is_new => Some(WhenFull::Skip),
                    WhenFull::Replace => Some(WhenFull::Replace),
                    WhenFull::Skip | WhenFull::Queue => None,
                };
            }
            PlaceChange::Debounce { .. } if view.is_debounced(line)? => return Err(CommitError::AlreadyDebounced),
            PlaceChange::Debounce { .. } => row.turn = Some(DEBOUNCED),
            PlaceChange::Leave { .. } => {}
        }
        rows.push(row);
    }
    Ok(rows)
}

fn check_key(view: &impl PlaceView, run: &RunWrite, line: Line<'_>, limit: u32) -> Result<(), CommitError> {
    let front = view.front(line, limit)?;
    if front.len() >= limit as usize && !front.contains(&run.id) {
        return Err(CommitError::KeyIsFull(front[0]));
    }
    Ok(())
}

fn check_turn(view: &impl PlaceView, run: &RunWrite, line: Line<'_>, limits: PlaceLimits) -> Result<(), CommitError> {
    check_key(view, run, line, limits.per_key)?;
    let Some(total) = limits.total else { return Ok(()) };
    let Totals { holding, queued } = view.totals(line, total)?;
    // A new run may not take a place that a queued one could have.
    let before = if run.is_new { holding + queued } else { holding };
    if before >= total { Err(CommitError::FlowIsFull) } else { Ok(()) }
}

fn next_turn(view: &impl PlaceView, run: &RunWrite, line: Line<'_>, rule: PlaceRule) -> Result<i64, CommitError> {
    if run.is_new && rule.when_full == WhenFull::Skip {
        check_key(view, run, line, rule.limits.per_key)?;
    }
    let queue = view.queue(line, rule.max_queued)?;
    if run.is_new && queue.length >= rule.max_queued {
        return Err(CommitError::QueueIsFull);
    }
    Ok(queue.last_turn + 1)
}

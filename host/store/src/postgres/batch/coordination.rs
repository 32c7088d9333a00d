//! The places and events that a batch's judge asks about: read ahead, and kept in step with the commits that it
//! accepts.

use std::collections::{HashMap, HashSet};

use stepbox_core::coordination::{PlaceChange, WhenFull};

use crate::judge::Changes;
use crate::model::{Commit, DEBOUNCED, HOLDING, InLine, Line, Result, RunId, RunWrite};
use crate::places::{PlaceView, Queue, Totals};
use crate::sql::{Query, Rows, events, places};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Question<'a> {
    Front(Line<'a>, u32),
    Queue(Line<'a>, u32),
    Totals(Line<'a>, u32),
    Debounced(Line<'a>),
    LastEvent(&'a str),
}

/// What stands for all lines of a flow.
fn of_flow(line: Line<'_>) -> Line<'_> {
    Line { key: "", ..line }
}

impl<'a> Question<'a> {
    pub(super) fn all_of(commits: &'a [Commit]) -> HashSet<Self> {
        let mut questions = HashSet::new();
        for commit in commits {
            for (_, line, change) in commit.place_changes() {
                match change {
                    PlaceChange::Take { limits: Some(limits), .. } => {
                        questions.insert(Self::Front(line, limits.per_key));
                        if let Some(total) = limits.total {
                            questions.insert(Self::Totals(of_flow(line), total));
                        }
                    }
                    PlaceChange::Queue { rule, .. } => {
                        questions.insert(Self::Queue(line, rule.max_queued));
                        if rule.when_full == WhenFull::Skip {
                            questions.insert(Self::Front(line, rule.limits.per_key));
                        }
                    }
                    PlaceChange::Debounce { .. } => {
                        questions.insert(Self::Debounced(line));
                    }
                    PlaceChange::Take { limits: None, .. } | PlaceChange::Leave { .. } => {}
                }
            }
            if !commit.events.is_empty() {
                questions.insert(Self::LastEvent(&commit.tenant));
            }
        }
        questions
    }

    pub(super) fn query(self) -> Query {
        match self {
            Self::Front(line, limit) => places::front_query(line, limit),
            Self::Queue(line, max_queued) => places::queue_query(line, max_queued),
            Self::Totals(line, total) => places::totals_query(line, total),
            Self::Debounced(line) => places::debounced_query(line),
            Self::LastEvent(tenant) => events::last_event_query(tenant),
        }
    }
}

/// Whether hosts must take turns at it. A run that leaves its place need not: that makes no other commit wrong.
pub(super) fn is_contended(commit: &Commit) -> bool {
    !commit.events.is_empty()
        || commit.runs.iter().any(RunWrite::awaits_events)
        || commit.place_changes().any(|(_, _, change)| !matches!(change, PlaceChange::Leave { .. }))
}

/// Commits of two versions of a flow can ask about one line with different limits. The longer answer serves both.
#[derive(Default)]
pub(super) struct Fetched<'a> {
    fronts: HashMap<Line<'a>, Vec<RunId>>,
    queues: HashMap<Line<'a>, Queue>,
    totals: HashMap<Line<'a>, Totals>,
    debounced: HashSet<Line<'a>>,
    last_events: HashMap<&'a str, i64>,
}

impl<'a> Fetched<'a> {
    pub(super) fn add(&mut self, question: Question<'a>, rows: Rows) -> Result<()> {
        match question {
            Question::Front(line, _) => {
                let front: Vec<_> = rows.all::<InLine>()?.iter().map(|entry| entry.run).collect();
                let known = self.fronts.entry(line).or_default();
                if front.len() > known.len() {
                    *known = front;
                }
            }
            Question::Queue(line, _) => {
                self.queues.insert(line, rows.first()?.unwrap_or_default());
            }
            Question::Totals(line, _) => {
                let totals: Totals = rows.first()?.unwrap_or_default();
                let known = self.totals.entry(line).or_default();
                *known = Totals { holding: known.holding.max(totals.holding), queued: known.queued.max(totals.queued) };
            }
            Question::Debounced(line) => {
                if !rows.is_empty() {
                    self.debounced.insert(line);
                }
            }
            Question::LastEvent(tenant) => {
                self.last_events.insert(tenant, rows.first()?.unwrap_or(0));
            }
        }
        Ok(())
    }

    pub(super) fn apply(&mut self, tenant: &'a str, changes: &Changes<'a>) {
        for row in &changes.places {
            let front = self.fronts.entry(row.line).or_default();
            let totals = self.totals.entry(of_flow(row.line)).or_default();
            match row.turn {
                None => {}
                Some(DEBOUNCED) => {
                    self.debounced.insert(row.line);
                }
                Some(HOLDING) => {
                    front.retain(|run| *run != row.run);
                    front.insert(0, row.run);
                    totals.holding += 1;
                }
                Some(turn) => {
                    front.push(row.run);
                    totals.queued += 1;
                    let queue = self.queues.entry(row.line).or_default();
                    *queue = Queue { last_turn: turn, length: queue.length + 1 };
                }
            }
        }
        if let Some((sequence, _)) = changes.events.last() {
            self.last_events.insert(tenant, *sequence);
        }
    }

    pub(super) fn last_event(&self, tenant: &str) -> i64 {
        self.last_events.get(tenant).copied().unwrap_or(0)
    }
}

impl PlaceView for Fetched<'_> {
    fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<RunId>> {
        Ok(self.fronts.get(&line).into_iter().flatten().take(limit as usize).copied().collect())
    }

    fn queue(&self, line: Line<'_>, _max_queued: u32) -> Result<Queue> {
        Ok(self.queues.get(&line).copied().unwrap_or_default())
    }

    fn totals(&self, line: Line<'_>, _total: u32) -> Result<Totals> {
        Ok(self.totals.get(&of_flow(line)).copied().unwrap_or_default())
    }

    fn is_debounced(&self, line: Line<'_>) -> Result<bool> {
        Ok(self.debounced.contains(&line))
    }
}

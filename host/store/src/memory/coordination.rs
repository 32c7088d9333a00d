//! One tenant's places, aliases, events and waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use stepbox_core::coordination::{AwaitedEvent, Event, WhenFull};

use crate::judge::Changes;
use crate::model::{
    Commit, DEBOUNCED, EventStage, HOLDING, InLine, Line, Result, Retention, Rival, RunId, StoredAlias, size_of_event,
};
use crate::places::{PlaceView, Queue, Totals};

#[derive(Debug, Clone)]
struct Place {
    flow: String,
    key: String,
    turn: i64,
    rival: Option<WhenFull>,
}

#[derive(Debug, Clone, Default)]
pub struct MemoryCoordination {
    places: BTreeMap<RunId, Place>,
    pub(super) aliases: BTreeMap<String, StoredAlias>,
    /// By sequence.
    events: BTreeMap<i64, (Arc<Event>, EventStage)>,
    waits: BTreeMap<RunId, Vec<AwaitedEvent>>,
}

fn can_take(awaited: &AwaitedEvent, event: &Event) -> bool {
    awaited.name == event.name && awaited.key == event.key && awaited.after < event.sequence
}

impl MemoryCoordination {
    /// Returns those of the commit's runs that wait for an event which has come.
    pub(super) fn apply(&mut self, commit: &Commit, changes: &Changes<'_>) -> Vec<RunId> {
        for row in &changes.places {
            let place = |turn| Place { flow: row.line.flow.into(), key: row.line.key.into(), turn, rival: row.rival };
            match row.turn {
                Some(turn) => self.places.insert(row.run, place(turn)),
                None => self.places.remove(&row.run),
            };
        }
        self.aliases.extend(commit.aliases.iter().map(|alias| (alias.key.clone(), alias.clone())));
        for &(sequence, event) in &changes.events {
            self.events.insert(sequence, (Arc::new(Event { sequence, ..event.clone() }), EventStage::ToWake));
        }

        let mut due = Vec::new();
        for run in &commit.runs {
            let Some(awaited) = &run.checkpoint.coordination.awaited else { continue };
            if awaited.iter().any(|awaited| self.next_event(awaited).is_some()) {
                due.push(run.id);
            }
            self.waits.insert(run.id, awaited.clone());
        }
        self.waits.retain(|_, awaited| !awaited.is_empty());
        due
    }

    /// Returns how many bytes it has freed.
    pub(super) fn sweep(&mut self, retention: &Retention) -> i64 {
        let is_awaited = |event: &Event| self.waits.values().flatten().any(|awaited| can_take(awaited, event));
        let expired = ..retention.events_cutoff.as_microsecond();
        let events =
            self.events.extract_if(expired, |_, (event, stage)| *stage == EventStage::Done && !is_awaited(event));
        let aliases = self.aliases.extract_if(.., |_, alias| alias.at < retention.cutoff);
        events.map(|(_, (event, _))| size_of_event(&event)).chain(aliases.map(|(_, alias)| alias.size())).sum()
    }

    /// With their turns, in order.
    fn runs_in(&self, line: Line<'_>) -> Vec<(i64, RunId)> {
        let places = self.places.iter().filter(|(_, place)| place.flow == line.flow && place.key == line.key);
        let mut runs: Vec<_> = places.map(|(run, place)| (place.turn, *run)).collect();
        runs.sort_unstable();
        runs
    }

    pub fn line(&self, line: Line<'_>, limit: u32) -> Vec<InLine> {
        let runs = self.runs_in(line).into_iter().filter(|(turn, _)| *turn >= HOLDING).take(limit as usize);
        runs.map(|(turn, run)| InLine { run, is_holding: turn == HOLDING }).collect()
    }

    pub fn debounced(&self, line: Line<'_>) -> Option<RunId> {
        self.runs_in(line).into_iter().find(|(turn, _)| *turn == DEBOUNCED).map(|(_, run)| run)
    }

    /// The flow and key of each queued run.
    pub fn queued(&self) -> impl Iterator<Item = (&str, &str)> {
        self.places.values().filter(|place| place.turn > HOLDING).map(|place| (&*place.flow, &*place.key))
    }

    /// Every run that holds a place, is queued for one, or is debounced.
    pub fn placed_runs(&self) -> impl Iterator<Item = RunId> {
        self.places.keys().copied()
    }

    /// Each with its key.
    pub fn holders<'a>(&'a self, flow: &'a str) -> impl Iterator<Item = (RunId, &'a str)> {
        let holders = self.places.iter().filter(move |(_, place)| place.flow == flow && place.turn == HOLDING);
        holders.map(|(run, place)| (*run, &*place.key))
    }

    pub fn rivals(&self, flow: &str) -> Vec<Rival> {
        let places = self.places.iter().filter(|(_, place)| place.flow == flow);
        places
            .filter_map(|(run, place)| Some(Rival { run: *run, key: place.key.clone(), when_full: place.rival? }))
            .collect()
    }

    pub fn settle_rival(&mut self, run: RunId) {
        if let Some(place) = self.places.get_mut(&run) {
            place.rival = None;
        }
    }

    /// Oldest first.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.values().map(|(event, _)| &**event)
    }

    pub fn next_event(&self, awaited: &AwaitedEvent) -> Option<Event> {
        self.events().find(|event| can_take(awaited, event)).cloned()
    }

    pub fn events_at(&self, stage: EventStage) -> Vec<Event> {
        self.events.values().filter(|(_, own)| *own == stage).map(|(event, _)| Event::clone(event)).collect()
    }

    pub(super) fn waiters(&self, events: &[Event]) -> Vec<RunId> {
        let is_answered = |awaited: &AwaitedEvent| events.iter().any(|event| can_take(awaited, event));
        self.waits.iter().filter(|(_, awaited)| awaited.iter().any(is_answered)).map(|(run, _)| *run).collect()
    }

    pub fn move_events(&mut self, last: i64, from: EventStage, to: EventStage) {
        for (_, (_, stage)) in self.events.range_mut(..=last).filter(|(_, (_, stage))| *stage == from) {
            *stage = to;
        }
    }
}

impl PlaceView for MemoryCoordination {
    fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<RunId>> {
        Ok(self.line(line, limit).iter().map(|entry| entry.run).collect())
    }

    fn queue(&self, line: Line<'_>, _max_queued: u32) -> Result<Queue> {
        let turns: Vec<_> =
            self.runs_in(line).into_iter().map(|(turn, _)| turn).filter(|turn| *turn > HOLDING).collect();
        Ok(Queue { last_turn: turns.last().copied().unwrap_or(0), length: turns.len() as u32 })
    }

    fn totals(&self, line: Line<'_>, _total: u32) -> Result<Totals> {
        let queued = self.queued().filter(|(flow, _)| *flow == line.flow).count();
        Ok(Totals { holding: self.holders(line.flow).count() as u32, queued: queued as u32 })
    }

    fn is_debounced(&self, line: Line<'_>) -> Result<bool> {
        Ok(self.debounced(line).is_some())
    }
}

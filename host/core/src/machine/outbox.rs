//! What the next commit carries besides the run's state, and how soon it must be made.

use std::sync::Arc;

use super::Machine;
use super::state::Task;
use crate::blob::Blob;
use crate::coordination::{Alias, Event, PlaceChange};
use crate::json::Json;
use crate::label::Tag;
use crate::metering::{Cost, Meter};
use crate::recording::Recording;

/// A run commits once it has gathered this much, which bounds both its commits and what nobody is charged for.
const MAX_UNCOMMITTED: u64 = 512 << 10;
/// What holding one more blob counts for in that.
const HOLD_WEIGHT: u64 = 1 << 10;

/// When what has changed must be committed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only effect-free work would be lost.
    #[default]
    Eventually,
    /// Before the driver next waits for anything.
    Soon,
    /// Before any command is carried out.
    Now,
}

/// A run that starts in the same commit as this one's next.
#[derive(Debug, Clone)]
pub enum Spawn {
    /// Of the child flow that these names lead to.
    Child { path: Vec<String>, input: Json },
    /// The run that repeats this one.
    Rerun(Box<Machine>),
}

/// It is emptied by each commit.
#[derive(Debug, Clone, Default)]
pub(super) struct Outbox {
    /// Tasks that can no longer change, and have left the state for the history.
    pub retired: Vec<(u64, Box<Task>)>,
    pub spawns: Vec<Spawn>,
    /// The handles that have come into the run, whose blobs it is to hold.
    pub blobs: Vec<Blob>,
    /// What the store is to find the run by from now on.
    pub tags: Vec<Tag>,
    /// Likewise, but needless if the run has ended.
    pub pins: Vec<Tag>,
    /// Of the attempts that have finished.
    pub costs: Vec<(Meter, Cost)>,
    /// With their numbers.
    pub recordings: Vec<(u64, Arc<Recording>)>,
    pub place: Option<PlaceChange>,
    pub aliases: Vec<Alias>,
    pub emitted: Vec<Event>,
    pub urgency: Urgency,
    /// Roughly the memory that the run has gathered since its last commit.
    pub growth: u64,
}

/// How full an [`Outbox`] was at a savepoint. Its lists only grow until the next commit, so their lengths are enough.
#[derive(Debug, Clone)]
pub(super) struct OutboxMark {
    retired: usize,
    spawns: usize,
    blobs: usize,
    tags: usize,
    pins: usize,
    costs: usize,
    recordings: usize,
    aliases: usize,
    emitted: usize,
    place: Option<PlaceChange>,
    urgency: Urgency,
    growth: u64,
}

impl Outbox {
    pub(super) fn grow(&mut self, bytes: u64) {
        self.growth += bytes;
        if self.growth >= MAX_UNCOMMITTED {
            self.raise_urgency(Urgency::Now);
        }
    }

    pub(super) fn hold(&mut self, blobs: Vec<Blob>) {
        self.grow(HOLD_WEIGHT * blobs.len() as u64);
        self.blobs.extend(blobs);
    }

    pub(super) fn raise_urgency(&mut self, urgency: Urgency) {
        self.urgency = self.urgency.max(urgency);
    }

    pub(super) fn mark(&self) -> OutboxMark {
        OutboxMark {
            retired: self.retired.len(),
            spawns: self.spawns.len(),
            blobs: self.blobs.len(),
            tags: self.tags.len(),
            pins: self.pins.len(),
            costs: self.costs.len(),
            recordings: self.recordings.len(),
            aliases: self.aliases.len(),
            emitted: self.emitted.len(),
            place: self.place.clone(),
            urgency: self.urgency,
            growth: self.growth,
        }
    }

    pub(super) fn roll_back(&mut self, to: OutboxMark) {
        self.retired.truncate(to.retired);
        self.spawns.truncate(to.spawns);
        self.blobs.truncate(to.blobs);
        self.tags.truncate(to.tags);
        self.pins.truncate(to.pins);
        self.costs.truncate(to.costs);
        self.recordings.truncate(to.recordings);
        self.aliases.truncate(to.aliases);
        self.emitted.truncate(to.emitted);
        self.place = to.place;
        self.urgency = to.urgency;
        self.growth = to.growth;
    }
}

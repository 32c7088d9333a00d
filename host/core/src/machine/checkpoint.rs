//! A run's state to and from the store.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::footprint::{RowSizes, Writes};
use super::state::{Head, Tables};
use super::{Machine, Spawn};
use crate::coordination::{Coordination, KeyOwner};
use crate::failure::Failure;
use crate::history::{ExactVisit, RunStatus, RunSummary};
use crate::json::{Digest, Json};
use crate::label::Tag;
use crate::metering::{Cost, Meter};
use crate::recording;
use crate::stored::{Content, Contents, Encoder, MAX_INLINE, RUN_OVERHEAD};

/// What a run takes in memory, besides its tables.
const HEAD_WEIGHT: u64 = 2 << 10;

/// One row of a table. Its key is JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct Part {
    pub table: String,
    pub key: String,
    /// A document. `None` removes it.
    pub row: Option<String>,
}

/// What one commit writes of one run. Its state and its rows are [documents](crate::stored).
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub summary: RunSummary,
    pub key_owner: KeyOwner,
    /// When a run that nobody holds must be taken up.
    pub wake: Option<Timestamp>,
    pub has_unsettled: bool,
    pub state: String,
    pub parts: Vec<Part>,
    /// History entries, by their place.
    pub visits: Vec<(u64, String)>,
    pub compensations: Vec<(u64, String)>,
    /// The contents that its documents name, but for those that the run holds already.
    pub contents: Vec<Content>,
    /// The large values that its documents name, as they are in memory.
    pub values: Vec<(Digest, Json)>,
    /// The blobs that the run comes to hold, each with the size that its handle states.
    pub blobs: BTreeSet<(Digest, u64)>,
    /// What the run is to be found by, besides what earlier commits gave.
    pub tags: BTreeSet<Tag>,
    pub costs: Vec<(Meter, Cost)>,
    pub coordination: Coordination,
    pub sizes: RowSizes,
}

#[derive(Serialize, Deserialize)]
struct Stored<H, T> {
    head: H,
    tables: Option<T>,
}

impl Machine {
    /// All that has changed since [`Machine::committed`]. It may be asked for again if the commit fails.
    pub fn checkpoint(&mut self) -> serde_json::Result<Checkpoint> {
        let state = self.serialize_state()?;
        let mut encoder = Encoder::new(&self.footprint.held);
        let state = encoder.encode_json(state)?;
        let mut writes = Writes::default();
        writes.run = self.size_of_own_row(&state);

        let mut visits = Vec::new();
        let mut compensations = Vec::new();
        let retired = self.outbox.retired.iter().map(|(id, task)| (id, task, true));
        let open = self.tables.tasks.changed().map(|(id, task)| (id, task, false));
        for (id, task, is_retired) in retired.chain(open) {
            let document = encoder.encode(&task.visit)?;
            writes.add_visit(*id, &document, is_retired);
            if task.is_compensation {
                compensations.push((*id, document));
            } else {
                visits.push((*id, document));
            }
        }
        let mut parts = Vec::new();
        if self.head.spilled {
            for (name, table) in self.tables.all() {
                for (key, row) in table.changes(&mut encoder)? {
                    let part = Part { table: name.into(), key, row };
                    writes.add_part(&part);
                    parts.push(part);
                }
            }
        }
        for (number, kept) in &self.outbox.recordings {
            let part =
                Part { table: recording::TABLE.into(), key: number.to_string(), row: Some(encoder.encode(&**kept)?) };
            writes.add_lasting_part(&part);
            parts.push(part);
        }

        let Encoder { contents, values, .. } = encoder;
        writes.contents = contents.keys().copied().collect();
        Ok(Checkpoint {
            summary: self.summary(),
            key_owner: self.head.key_owner,
            wake: self.due(),
            has_unsettled: !self.tables.unsettled.is_empty(),
            state,
            parts,
            visits,
            compensations,
            contents: contents.into_iter().map(|(digest, text)| Content { digest, text }).collect(),
            values,
            blobs: self.outbox.blobs.iter().map(|blob| (*blob.hash(), blob.size())).collect(),
            tags: self.new_tags(),
            costs: self.outbox.costs.clone(),
            coordination: Coordination {
                place: self.outbox.place.clone(),
                aliases: self.outbox.aliases.clone(),
                emitted: self.outbox.emitted.clone(),
                awaited: self.awaited_events(),
            },
            sizes: self.footprint.plan(writes),
        })
    }

    fn new_tags(&self) -> BTreeSet<Tag> {
        let mut tags: BTreeSet<Tag> = self.outbox.tags.iter().cloned().collect();
        // A failed run may be resumed.
        if !matches!(self.head.status, RunStatus::Completed | RunStatus::Cancelled) {
            tags.extend(self.outbox.pins.iter().cloned());
        }
        if self.head.status == RunStatus::Queued && self.head.begins_at.is_none() && !self.waits_for_place() {
            tags.insert(Tag::paused(&self.head.flow));
        }
        tags
    }

    /// A small state is stored whole. From its first large one on, a run's tables are stored row by row, so that a
    /// commit costs what changed and not what the run has gathered.
    fn serialize_state(&mut self) -> serde_json::Result<String> {
        if !self.head.spilled {
            if !self.tables.all().any(|(_, table)| table.has_changed_large_value()) {
                let whole = serde_json::to_string(&Stored { head: &self.head, tables: Some(&self.tables) })?;
                if whole.len() <= MAX_INLINE {
                    return Ok(whole);
                }
            }
            self.head.spilled = true;
            for (_, table) in self.tables.all() {
                table.mark_all_changed();
            }
        }
        serde_json::to_string(&Stored { head: &self.head, tables: None::<Tables> })
    }

    fn size_of_own_row(&self, state: &str) -> u64 {
        // The key is in an index too.
        let key = 2 * self.head.key.as_ref().map_or(0, String::len);
        // Lists read the labels from a column of their own.
        let labels: usize = self.head.labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        RUN_OVERHEAD + (state.len() + key + labels) as u64 + self.head.error.as_ref().map_or(0, Failure::size)
    }

    /// The runs that must start in the same commit as the checkpoint.
    pub fn spawns(&self) -> &[Spawn] {
        &self.outbox.spawns
    }

    /// Says that the last checkpoint is on disk. Returns the history entries that it held, each with its
    /// place and whether it is a compensation.
    pub fn committed(&mut self) -> Vec<(u64, bool, ExactVisit)> {
        let retired = std::mem::take(&mut self.outbox).retired;
        let open = self.tables.tasks.changed().map(|(id, task)| (*id, task.is_compensation, task.visit.clone()));
        let visits = retired.into_iter().map(|(id, task)| (id, task.is_compensation, task.visit)).chain(open).collect();
        self.tables_weight = self.tables.all().map(|(_, table)| table.committed()).sum();
        self.footprint.committed();
        visits
    }

    /// Roughly the memory that it takes, but for the large values that it has committed.
    pub fn weight(&self) -> u64 {
        HEAD_WEIGHT + self.tables_weight + self.outbox.growth + self.weight_of_rows()
    }

    /// A stored run. It can be viewed at once, and advanced after [`Machine::bind`] and [`Machine::recover`].
    pub fn restore(state: &str, parts: &[Part], contents: &Contents) -> serde_json::Result<Self> {
        let mut machine = Self::restore_to_view(state, parts, contents)?;
        let mut stored = Writes::default();
        stored.run = machine.size_of_own_row(state);
        stored.contents = contents.values.keys().chain(contents.rows.keys()).copied().collect();
        for part in parts {
            stored.add_part(part);
        }
        // The history is not read, but each entry that can still change is a copy of what its task has.
        let held = stored.contents.iter().copied().collect();
        let mut encoder = Encoder::new(&held);
        for (id, task) in machine.tables.tasks.iter() {
            stored.add_visit(*id, &encoder.encode(&task.visit)?, false);
        }
        machine.footprint.plan(stored);
        machine.committed();
        Ok(machine)
    }

    /// A stored run that is only looked at. It needs no more than the parts of [`super::SHOWN_TABLES`].
    pub fn restore_to_view(state: &str, parts: &[Part], contents: &Contents) -> serde_json::Result<Self> {
        let Stored::<Head, Tables> { head, tables } = serde_json::from_str(contents.json_of(state)?)?;
        let mut tables = tables.unwrap_or_default();
        for (name, table) in tables.all() {
            for part in parts.iter().filter(|part| part.table == name) {
                table.load(&part.key, part.row.as_deref().unwrap_or_default(), contents)?;
            }
        }
        Ok(Self::unbound(head, tables))
    }
}

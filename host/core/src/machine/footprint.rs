//! What a run has in the store, so that each commit can say how much it adds.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::Part;
use crate::json::Digest;
use crate::stored::ROW_OVERHEAD;

/// A run forgets that it holds contents past this many, and so offers them to the store again if it names them.
const MAX_REMEMBERED_CONTENTS: usize = 16 << 10;

/// How one commit changes the sizes of a run's rows. Contents are counted by the store, which knows which are new.
#[derive(Debug, Clone, Default)]
pub struct RowSizes {
    /// The run's own row.
    pub run: Resize,
    pub rows: Vec<Resize>,
}

/// A row that is not stored has the size 0.
#[derive(Debug, Clone, Copy, Default)]
pub struct Resize {
    before: u64,
    after: u64,
}

impl Resize {
    /// By how much it raises what `measure` makes of a stored row's size.
    pub fn growth(self, measure: impl Fn(u64) -> u64) -> i64 {
        let measured = |size| if size == 0 { 0 } else { measure(size) as i64 };
        measured(self.after) - measured(self.before)
    }
}

impl RowSizes {
    pub fn growth(&self, measure: impl Fn(u64) -> u64) -> i64 {
        self.rows.iter().chain([&self.run]).map(|row| row.growth(&measure)).sum()
    }
}

/// The sizes of the rows that a later commit may replace.
#[derive(Debug, Clone, Default)]
pub(super) struct Footprint {
    /// Of the run's own row.
    run: u64,
    /// By table and key.
    parts: BTreeMap<(String, String), u64>,
    /// Of the entries of the history that can still change, by place.
    open_visits: BTreeMap<u64, u64>,
    pub held: BTreeSet<Digest>,
    /// What the last checkpoint writes, until that is committed.
    pending: Writes,
}

/// The sizes of the rows that one checkpoint writes.
#[derive(Debug, Clone, Default)]
pub(super) struct Writes {
    pub run: u64,
    /// A removed one has the size 0.
    parts: Vec<((String, String), u64)>,
    open_visits: Vec<(u64, u64)>,
    retired_visits: Vec<(u64, u64)>,
    /// Of the parts that no commit replaces.
    lasting_parts: Vec<u64>,
    pub contents: Vec<Digest>,
}

fn size_of_part(part: &Part) -> u64 {
    part.row.as_ref().map_or(0, |row| ROW_OVERHEAD + (part.table.len() + part.key.len() + row.len()) as u64)
}

impl Writes {
    pub(super) fn add_part(&mut self, part: &Part) {
        self.parts.push(((part.table.clone(), part.key.clone()), size_of_part(part)));
    }

    pub(super) fn add_lasting_part(&mut self, part: &Part) {
        self.lasting_parts.push(size_of_part(part));
    }

    pub(super) fn add_visit(&mut self, place: u64, document: &str, is_retired: bool) {
        let visits = if is_retired { &mut self.retired_visits } else { &mut self.open_visits };
        visits.push((place, ROW_OVERHEAD + document.len() as u64));
    }
}

impl Footprint {
    /// Takes note of a checkpoint's writes.
    pub(super) fn plan(&mut self, writes: Writes) -> RowSizes {
        let mut rows = Vec::from_iter(writes.lasting_parts.iter().map(|&after| Resize { before: 0, after }));
        for (key, size) in &writes.parts {
            rows.push(Resize { before: self.parts.get(key).copied().unwrap_or(0), after: *size });
        }
        // An entry can retire in the commit in which its compensation begins, under the same place.
        let mut seen_places = BTreeSet::new();
        for (place, size) in writes.retired_visits.iter().chain(&writes.open_visits) {
            let before = self.open_visits.get(place).filter(|_| seen_places.insert(place));
            rows.push(Resize { before: before.copied().unwrap_or(0), after: *size });
        }
        let run = Resize { before: self.run, after: writes.run };
        self.pending = writes;
        RowSizes { run, rows }
    }

    pub(super) fn committed(&mut self) {
        let writes = std::mem::take(&mut self.pending);
        self.run = writes.run;
        for (key, size) in writes.parts {
            match size {
                0 => self.parts.remove(&key),
                _ => self.parts.insert(key, size),
            };
        }
        for (place, _) in writes.retired_visits {
            self.open_visits.remove(&place);
        }
        self.open_visits.extend(writes.open_visits);
        if self.held.len() > MAX_REMEMBERED_CONTENTS {
            self.held.clear();
        }
        self.held.extend(writes.contents);
    }
}

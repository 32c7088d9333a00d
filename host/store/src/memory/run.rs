//! One stored run.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::label::Tag;
use stepbox_core::machine::Part;
use stepbox_core::recording;

use crate::model::{Filter, MAX_HISTORY_BYTES, Retention, RunId, RunWrite, StoredVisit, run_key};

#[derive(Debug, Clone)]
pub(super) struct Run {
    pub summary: RunSummary,
    pub stored_key: Option<String>,
    pub wake: Option<Timestamp>,
    pub has_unsettled: bool,
    /// What it counts for in the tenant's usage.
    pub bytes: i64,
    pub owner: Option<i64>,
    pub revision: i64,
    pub state: String,
    /// By table and key.
    parts: BTreeMap<(String, String), String>,
    /// By place.
    pub history: BTreeMap<u64, StoredVisit>,
    pub holds: BTreeSet<Digest>,
    pub tags: BTreeSet<Tag>,
}

impl Run {
    /// A run that has had no [`Run::write`] yet.
    pub(super) fn new(first: &RunWrite) -> Self {
        Self {
            summary: first.checkpoint.summary.clone(),
            stored_key: first.stored_key().map(String::from),
            wake: None,
            has_unsettled: false,
            bytes: 0,
            owner: None,
            revision: 0,
            state: String::new(),
            parts: BTreeMap::new(),
            history: BTreeMap::new(),
            holds: BTreeSet::new(),
            tags: BTreeSet::new(),
        }
    }

    pub(super) fn write(&mut self, host: i64, write: RunWrite) {
        self.owner = write.owner(host);
        self.revision = write.revision + 1;
        self.bytes += write.adds.bytes;
        self.holds.extend(write.holds);
        let checkpoint = write.checkpoint;
        self.summary = checkpoint.summary;
        self.tags.extend(checkpoint.tags);
        self.wake = checkpoint.wake;
        self.has_unsettled = checkpoint.has_unsettled;
        self.state = checkpoint.state;
        for Part { table, key, row } in checkpoint.parts {
            match row {
                Some(row) => self.parts.insert((table, key), row),
                None => self.parts.remove(&(table, key)),
            };
        }
        for (place, visit) in checkpoint.visits {
            self.history.entry(place).or_default().visit = visit;
        }
        for (place, compensation) in checkpoint.compensations {
            if let Some(entry) = self.history.get_mut(&place) {
                entry.compensation = Some(compensation);
            }
        }
    }

    /// Leaves the run to any host, and makes it due if it was under way.
    pub(super) fn disown(&mut self) {
        self.owner = None;
        self.wake.get_or_insert(self.summary.started_at);
    }

    pub(super) fn recording(&self, number: u64) -> Option<String> {
        self.parts.get(&(recording::TABLE.into(), number.to_string())).cloned()
    }

    /// Those of its state.
    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        self.parts.iter().filter(|((table, _), _)| table != recording::TABLE).map(|((table, key), row)| Part {
            table: table.clone(),
            key: key.clone(),
            row: Some(row.clone()),
        })
    }

    pub(super) fn code(&self) -> Option<&str> {
        self.summary.error.as_ref().map(|error| error.code.as_str())
    }

    pub(super) fn step(&self) -> Option<&str> {
        self.summary.error.as_ref()?.step.as_deref()
    }

    pub(super) fn matches(&self, id: RunId, filter: &Filter) -> bool {
        let is = |wanted: &Option<String>, found: Option<&str>| wanted.is_none() || wanted.as_deref() == found;
        let key = self.summary.key.as_deref();
        filter.admits(self.summary.status)
            && is(&filter.flow, Some(&self.summary.flow))
            && is(&filter.step, self.step())
            && is(&filter.code, self.code())
            && is(&filter.key, key)
            && filter.tags.iter().all(|tag| self.tags.contains(tag))
            && filter.trigger_key_prefix.as_ref().is_none_or(|prefix| self.has_trigger_key_from(prefix))
            && filter.since.is_none_or(|since| id >= RunId::at(since))
            && filter.before.is_none_or(|before| id < before)
            && (self.has_unsettled || !filter.unsettled)
    }

    fn has_trigger_key_from(&self, prefix: &str) -> bool {
        let forms = run_key::in_namespace(KeyOwner::Trigger, prefix);
        self.stored_key.as_ref().is_some_and(|key| forms.iter().any(|form| key.starts_with(form)))
    }

    pub(super) fn can_be_deleted(&self) -> bool {
        self.summary.status.has_ended() && !self.has_unsettled
    }

    pub(super) fn has_expired(&self, retention: &Retention) -> bool {
        let is_failed = self.summary.status == RunStatus::Failed;
        let cutoff = if is_failed { retention.failed_cutoff } else { Some(retention.cutoff) };
        self.can_be_deleted() && self.summary.ended_at.zip(cutoff).is_some_and(|(ended, cutoff)| ended < cutoff)
    }
}

/// As many of `entries` as fit in one answer.
pub(super) fn read_history<'a>(entries: impl Iterator<Item = &'a StoredVisit>) -> Vec<StoredVisit> {
    let mut visits = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        if bytes >= MAX_HISTORY_BYTES {
            break;
        }
        bytes += entry.documents().map(str::len).sum::<usize>();
        visits.push(entry.clone());
    }
    visits
}

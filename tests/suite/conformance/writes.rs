//! Builds the commits that the tests make.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::failure::Failure;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::kv::{Scan, Write};
use stepbox_core::machine::{Checkpoint, Part};
use stepbox_core::protocol::CacheEntry;
use stepbox_store::{Commit, Retention, RunId, RunWrite, Usage};

pub(super) const TENANT: &str = "acme";

/// So many seconds into the tests' own time.
pub(super) fn at(seconds: i64) -> Timestamp {
    "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

/// The id of the run that started at second `number`.
pub(super) fn id(number: i64) -> RunId {
    RunId::at(at(number))
}

/// At second `now`, it keeps failed runs and the others that ended from second `cutoff` on.
pub(super) fn retention(cutoff: i64, now: i64) -> Retention {
    Retention { now: at(now), cutoff: at(cutoff), failed_cutoff: None, events_cutoff: at(cutoff) }
}

/// What a key and its value count for in a tenant's usage.
pub(super) fn key_size(key: &str, value: &str) -> i64 {
    (50 + 2 * key.len() + value.len()) as i64
}

pub(super) fn ids(runs: &[RunSummary]) -> Vec<RunId> {
    runs.iter().map(|run| RunId::parse(&run.id).unwrap()).collect()
}

/// A write of one run. It begins as the first commit of a run that is under way.
#[derive(Clone)]
pub(super) struct Run(pub RunWrite);

pub(super) fn run(number: i64) -> Run {
    let summary = json!({
        "id": id(number).to_string(), "flow": "flow", "version": 1, "status": "running", "startedAt": at(number),
    });
    let checkpoint = Checkpoint {
        coordination: Default::default(),
        tags: Default::default(),
        costs: Vec::new(),
        summary: serde_json::from_value(summary).unwrap(),
        key_owner: KeyOwner::Caller,
        wake: None,
        has_unsettled: false,
        state: format!("state of {number}"),
        parts: Vec::new(),
        visits: Vec::new(),
        compensations: Vec::new(),
        contents: Vec::new(),
        values: Vec::new(),
        blobs: Default::default(),
        sizes: Default::default(),
    };
    Run(RunWrite {
        id: id(number),
        checkpoint,
        is_new: true,
        revision: 0,
        adds: Usage::default(),
        holds: Vec::new(),
        pieces: Vec::new(),
    })
}

fn visit(step: &str, status: &str) -> String {
    json!({ "id": step, "visit": 1, "status": status, "attempts": [] }).to_string()
}

impl Run {
    /// Makes it a later commit, which builds on `revision`.
    pub(super) fn after(mut self, revision: i64) -> Self {
        self.0.is_new = false;
        self.0.revision = revision;
        self
    }

    pub(super) fn flow(mut self, flow: &str) -> Self {
        self.0.checkpoint.summary.flow = flow.into();
        self
    }

    pub(super) fn key(mut self, key: &str) -> Self {
        self.0.checkpoint.summary.key = Some(key.into());
        self
    }

    pub(super) fn trigger_key(mut self, key: &str) -> Self {
        self.0.checkpoint.key_owner = KeyOwner::Trigger;
        self.key(key)
    }

    pub(super) fn state(mut self, state: &str) -> Self {
        self.0.checkpoint.state = state.into();
        self
    }

    pub(super) fn status(mut self, status: RunStatus) -> Self {
        self.0.checkpoint.summary.status = status;
        self
    }

    pub(super) fn waits_until(mut self, second: i64) -> Self {
        self.0.checkpoint.wake = Some(at(second));
        self.status(RunStatus::Waiting)
    }

    pub(super) fn ended(mut self, status: RunStatus, second: i64) -> Self {
        self.0.checkpoint.summary.ended_at = Some(at(second));
        self.status(status)
    }

    pub(super) fn error(mut self, step: &str, code: &str) -> Self {
        let mut failure = Failure::permanent(code, "it failed");
        failure.step = Some(step.into());
        self.0.checkpoint.summary.error = Some(failure);
        self
    }

    pub(super) fn unsettled(mut self) -> Self {
        self.0.checkpoint.has_unsettled = true;
        self
    }

    pub(super) fn adds(mut self, bytes: i64, unfinished: i64) -> Self {
        self.0.adds = Usage { bytes, unfinished };
        self
    }

    pub(super) fn part(mut self, table: &str, key: &str, row: Option<&str>) -> Self {
        self.0.checkpoint.parts.push(Part { table: table.into(), key: key.into(), row: row.map(String::from) });
        self
    }

    pub(super) fn visit(mut self, place: u64, step: &str) -> Self {
        self.0.checkpoint.visits.push((place, visit(step, "succeeded")));
        self
    }

    pub(super) fn compensation(mut self, place: u64) -> Self {
        self.0.checkpoint.compensations.push((place, visit("undo", "succeeded")));
        self
    }

    pub(super) fn commit(self) -> Commit {
        commit([self])
    }
}

pub(super) fn commit(runs: impl IntoIterator<Item = Run>) -> Commit {
    let runs = runs.into_iter().map(|run| run.0).collect();
    Commit::new(TENANT.into(), runs)
}

pub(super) fn scan(prefix: &str, after: Option<&str>, limit: u32) -> Scan {
    Scan { prefix: prefix.into(), after: after.map(String::from), limit }
}

/// Adds to a commit what is not its runs.
pub(super) trait Extras {
    fn tenant(self, tenant: &str) -> Self;
    fn read(self, key: &str, seen: Option<&str>) -> Self;
    fn scanned(self, scan: Scan, seen: &[&str]) -> Self;
    fn write(self, key: &str, write: Write) -> Self;
    fn set(self, key: &str, value: &str) -> Self;
    fn cache(self, key: u8, output: &str, expires: i64) -> Self;
}

impl Extras for Commit {
    fn tenant(mut self, tenant: &str) -> Self {
        self.tenant = tenant.into();
        self
    }

    fn read(mut self, key: &str, seen: Option<&str>) -> Self {
        self.kv.reads.insert(key.into(), seen.map(|value| value.as_bytes().into()));
        self
    }

    fn scanned(mut self, scan: Scan, seen: &[&str]) -> Self {
        self.kv.scans.push((scan, seen.iter().map(ToString::to_string).collect()));
        self
    }

    fn write(mut self, key: &str, write: Write) -> Self {
        self.kv.writes.insert(key.into(), write);
        self
    }

    fn set(self, key: &str, value: &str) -> Self {
        self.write(key, Write::Set(value.as_bytes().into()))
    }

    fn cache(mut self, key: u8, output: &str, expires: i64) -> Self {
        self.cache.push(CacheEntry { key: [key; 32], output: output.into(), expires: at(expires), blobs: Vec::new() });
        self
    }
}

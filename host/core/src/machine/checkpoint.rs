//! A run's state to and from the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::{Head, Tables};
use super::{Machine, Outbox, Parked, Spawn, Urgency};
use crate::check;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::history::{Run, RunStatus, RunSummary, Visit};

/// The tables that [`Machine::view`] reads.
pub const SHOWN_TABLES: &[&str] = &["inputs", "records", "unsettled", "actions"];

/// A state up to this size is stored in one piece. A larger one is stored row by row, so that a commit
/// costs what changed and not what the run has gathered.
const MAX_WHOLE: usize = 8 << 10;

/// One row of a table, as JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct Part {
    pub table: String,
    pub key: String,
    /// `None` removes it.
    pub row: Option<String>,
}

/// What one commit writes of one run.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub summary: RunSummary,
    /// When a run that nobody holds must be taken up.
    pub wake: Option<Timestamp>,
    pub has_unsettled: bool,
    pub state: String,
    pub parts: Vec<Part>,
    /// History entries as JSON, by their place.
    pub visits: Vec<(u64, String)>,
    pub compensations: Vec<(u64, String)>,
    /// Roughly how much the history grows for good.
    pub settled_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<H, T> {
    head: H,
    tables: Option<T>,
}

/// A state to go back to if the next commit is refused.
#[derive(Debug)]
pub struct Savepoint {
    head: Head,
    flow: Option<Arc<Flow>>,
    grown: BTreeMap<u64, Arc<Flow>>,
    parked: Vec<Parked>,
    wake: Option<Timestamp>,
    retired: usize,
    spawns: usize,
    urgency: Urgency,
}

impl Machine {
    /// All that has changed since [`Machine::committed`]. It may be asked for again if the commit fails.
    pub fn checkpoint(&mut self) -> serde_json::Result<Checkpoint> {
        let (mut visits, mut compensations, mut settled_bytes) = (Vec::new(), Vec::new(), 0);
        let retired = self.outbox.retired.iter().map(|(id, task)| (id, task, true));
        for (id, task, retired) in retired.chain(self.tables.tasks.changed().map(|(id, task)| (id, task, false))) {
            let json = serde_json::to_string(&task.visit)?;
            settled_bytes += if retired { json.len() as u64 } else { 0 };
            if task.undoes { &mut compensations } else { &mut visits }.push((*id, json));
        }
        let mut state = self.state()?;
        if !self.head.spilled && state.len() > MAX_WHOLE {
            self.head.spilled = true;
            self.tables.each().for_each(|(_, table)| table.touch_all());
            state = self.state()?;
        }
        let mut parts = Vec::new();
        for (name, table) in self.tables.each().filter(|_| self.head.spilled) {
            parts.extend(table.changes()?.into_iter().map(|(key, row)| Part { table: name.into(), key, row }));
        }
        let Head { id, flow, version, key, status, started_at, ended_at, error, .. } = &self.head;
        let summary = RunSummary {
            id: id.clone(),
            flow: flow.clone(),
            version: *version,
            key: key.clone(),
            status: *status,
            started_at: *started_at,
            ended_at: *ended_at,
            error: error.clone(),
        };
        let wake = self.wake.filter(|_| *status != RunStatus::Running);
        let has_unsettled = !self.tables.unsettled.is_empty();
        Ok(Checkpoint { summary, wake, has_unsettled, state, parts, visits, compensations, settled_bytes })
    }

    fn state(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Stored { head: &self.head, tables: (!self.head.spilled).then_some(&self.tables) })
    }

    /// The runs that must start in the same commit as the checkpoint.
    pub fn spawns(&self) -> &[Spawn] {
        &self.outbox.spawns
    }

    /// Says that the last checkpoint is on disk. Returns the history entries that it held, each with its
    /// place and whether it is a compensation.
    pub fn committed(&mut self) -> Vec<(u64, bool, Visit)> {
        let retired = std::mem::replace(&mut self.outbox, Outbox::new()).retired;
        let open = self.tables.tasks.changed().map(|(id, task)| (*id, task.undoes, task.visit.clone()));
        let visits = retired.into_iter().map(|(id, task)| (id, task.undoes, task.visit)).chain(open).collect();
        self.tables.each().for_each(|(_, table)| table.committed());
        visits
    }

    /// Valid until the next commit.
    pub fn savepoint(&mut self) -> Savepoint {
        self.tables.each().for_each(|(_, table)| table.savepoint());
        Savepoint {
            head: self.head.clone(),
            flow: self.flow.clone(),
            grown: self.grown.clone(),
            parked: self.parked.clone(),
            wake: self.wake,
            retired: self.outbox.retired.len(),
            spawns: self.outbox.spawns.len(),
            urgency: self.outbox.urgency,
        }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        self.tables.each().for_each(|(_, table)| table.roll_back());
        (self.head, self.flow, self.grown, self.parked, self.wake) = (to.head, to.flow, to.grown, to.parked, to.wake);
        self.outbox.retired.truncate(to.retired);
        self.outbox.spawns.truncate(to.spawns);
        self.outbox.urgency = to.urgency;
    }

    /// A stored run. It can be viewed at once, and advanced after [`Machine::bind`] and [`Machine::recover`].
    pub fn restore(state: &str, parts: &[Part]) -> serde_json::Result<Self> {
        let Stored::<Head, Tables> { head, tables } = serde_json::from_str(state)?;
        let mut tables = tables.unwrap_or_default();
        for (name, table) in tables.each() {
            for part in parts.iter().filter(|part| part.table == name) {
                table.load(&part.key, part.row.as_deref().unwrap_or_default())?;
            }
        }
        Ok(Self::of(head, tables))
    }

    /// Gives the run its flow, with the steps that it has added. On an error nothing changes.
    pub fn bind(&mut self, flow: Arc<Flow>) -> Result<(), String> {
        let (mut by_frame, mut grown) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        self.tables.stages.iter().for_each(|(_, stage)| {
            by_frame.entry((stage.frame, &stage.path)).or_default().push(stage.addition.clone())
        });
        for ((frame, path), additions) in by_frame {
            let checked = check::grow(descend(&flow, path).ok_or("a child flow is missing")?, additions, None);
            let refused = || checked.diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
            grown.insert(frame, checked.flow.clone().ok_or_else(refused)?);
        }
        (self.flow, self.grown) = (Some(flow), grown);
        Ok(())
    }

    /// Whether [`Machine::bind`] has to run the checker.
    pub fn has_grown(&self) -> bool {
        !self.tables.stages.is_empty()
    }

    /// Parks a run whose flow cannot be loaded.
    pub fn strand(&mut self, why: &str) {
        if !self.head.status.has_ended() {
            self.recover();
            self.head.status = RunStatus::Parked;
            self.head.error =
                Some(Failure::defect("flow-unavailable", format!("the run's flow cannot be loaded: {why}")));
            self.outbox.hurry(Urgency::Now);
        }
    }

    /// How long the history is.
    pub fn step_count(&self) -> u64 {
        self.head.entries
    }

    /// The run as users see it, given the newest of its history.
    pub fn view(&self, steps: Vec<Visit>) -> Run {
        let head = &self.head;
        Run {
            id: head.id.clone(),
            flow: head.flow.clone(),
            version: head.version,
            key: head.key.clone(),
            status: head.status,
            started_at: head.started_at,
            ended_at: head.ended_at,
            input: self.tables.inputs.get(&0).cloned().unwrap_or_default(),
            record: self.tables.records.get(&0).cloned().unwrap_or_default(),
            unsettled: self.tables.unsettled.iter().flat_map(|(_, writes)| writes).cloned().collect(),
            error: head.error.clone(),
            awaiting: head.awaiting.clone(),
            origin: head.origin.clone(),
            actions: self.tables.actions.iter().map(|(_, action)| action.clone()).collect(),
            step_count: head.entries,
            steps,
        }
    }
}

/// The child flow that `path` leads to.
pub(super) fn descend<'f>(flow: &'f Arc<Flow>, path: &[String]) -> Option<&'f Arc<Flow>> {
    path.iter().try_fold(flow, |flow, name| flow.children.get(name))
}

//! A run's state to and from the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::{Head, ROOT_FRAME, Tables};
use super::{Machine, Outbox, Parked, Spawn, Urgency};
use crate::check;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::history::{ExactRun, Run, RunStatus, RunSummary, Visit};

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
    pub key_owner: super::KeyOwner,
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
#[derive(Debug, Clone)]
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
        let mut visits = Vec::new();
        let mut compensations = Vec::new();
        let mut settled_bytes = 0;
        let retired = self.outbox.retired.iter().map(|(id, task)| (id, task, true));
        let open = self.tables.tasks.changed().map(|(id, task)| (id, task, false));
        for (id, task, is_retired) in retired.chain(open) {
            let json = serde_json::to_string(&task.visit)?;
            if is_retired {
                settled_bytes += json.len() as u64;
            }
            if task.is_compensation {
                compensations.push((*id, json));
            } else {
                visits.push((*id, json));
            }
        }
        let mut state = self.serialize_state()?;
        if !self.head.spilled && state.len() > MAX_WHOLE {
            self.head.spilled = true;
            for (_, table) in self.tables.all() {
                table.mark_all_changed();
            }
            state = self.serialize_state()?;
        }
        Ok(Checkpoint {
            summary: self.summary(),
            key_owner: self.head.key_owner,
            wake: if self.head.status == RunStatus::Running { None } else { self.wake },
            has_unsettled: !self.tables.unsettled.is_empty(),
            state,
            parts: if self.head.spilled { self.changed_parts()? } else { Vec::new() },
            visits,
            compensations,
            settled_bytes,
        })
    }

    fn serialize_state(&self) -> serde_json::Result<String> {
        let tables = if self.head.spilled { None } else { Some(&self.tables) };
        serde_json::to_string(&Stored { head: &self.head, tables })
    }

    fn changed_parts(&mut self) -> serde_json::Result<Vec<Part>> {
        let mut parts = Vec::new();
        for (name, table) in self.tables.all() {
            parts.extend(table.changes()?.into_iter().map(|(key, row)| Part { table: name.into(), key, row }));
        }
        Ok(parts)
    }

    pub fn summary(&self) -> RunSummary {
        let head = &self.head;
        RunSummary {
            id: head.id.clone(),
            flow: head.flow.clone(),
            version: head.version,
            key: head.key.clone(),
            status: head.status,
            started_at: head.started_at,
            ended_at: head.ended_at,
            error: head.error.clone(),
        }
    }

    /// The runs that must start in the same commit as the checkpoint.
    pub fn spawns(&self) -> &[Spawn] {
        &self.outbox.spawns
    }

    /// Says that the last checkpoint is on disk. Returns the history entries that it held, each with its
    /// place and whether it is a compensation.
    pub fn committed(&mut self) -> Vec<(u64, bool, Visit)> {
        let retired = std::mem::replace(&mut self.outbox, Outbox::new()).retired;
        let open = self.tables.tasks.changed().map(|(id, task)| (*id, task.is_compensation, task.visit.clone().into()));
        let visits =
            retired.into_iter().map(|(id, task)| (id, task.is_compensation, task.visit.into())).chain(open).collect();
        for (_, table) in self.tables.all() {
            table.committed();
        }
        visits
    }

    /// Valid until the next commit.
    pub fn savepoint(&mut self) -> Savepoint {
        for (_, table) in self.tables.all() {
            table.savepoint();
        }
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
        for (_, table) in self.tables.all() {
            table.roll_back();
        }
        self.head = to.head;
        self.flow = to.flow;
        self.grown = to.grown;
        self.parked = to.parked;
        self.wake = to.wake;
        self.outbox.retired.truncate(to.retired);
        self.outbox.spawns.truncate(to.spawns);
        self.outbox.urgency = to.urgency;
    }

    /// A stored run. It can be viewed at once, and advanced after [`Machine::bind`] and [`Machine::recover`].
    pub fn restore(state: &str, parts: &[Part]) -> serde_json::Result<Self> {
        let Stored::<Head, Tables> { head, tables } = serde_json::from_str(state)?;
        let mut tables = tables.unwrap_or_default();
        for (name, table) in tables.all() {
            for part in parts.iter().filter(|part| part.table == name) {
                table.load(&part.key, part.row.as_deref().unwrap_or_default())?;
            }
        }
        Ok(Self::unbound(head, tables))
    }

    /// Gives the run its flow, with the steps that it has added. On an error nothing changes.
    pub fn bind(&mut self, flow: Arc<Flow>) -> Result<(), String> {
        let mut additions_by_frame = BTreeMap::<_, Vec<_>>::new();
        for (_, stage) in self.tables.stages.iter() {
            additions_by_frame.entry((stage.frame, &stage.path)).or_default().push(stage.addition.clone());
        }
        let mut grown = BTreeMap::new();
        for ((frame, path), additions) in additions_by_frame {
            let original = flow.descendant(path).ok_or("a child flow is missing")?;
            let checked = check::grow(original, additions, None);
            let Some(grown_flow) = checked.flow else {
                let problems: Vec<String> = checked.diagnostics.iter().map(ToString::to_string).collect();
                return Err(problems.join("\n"));
            };
            grown.insert(frame, grown_flow);
        }
        self.flow = Some(flow);
        self.grown = grown;
        Ok(())
    }

    /// Whether [`Machine::bind`] has to run the checker.
    pub fn has_grown(&self) -> bool {
        !self.tables.stages.is_empty()
    }

    /// Parks a run whose flow cannot be loaded.
    pub fn park_unloadable(&mut self, why: &str) {
        self.park_unbound(Failure::defect("flow-unavailable", format!("the run's flow cannot be loaded: {why}")));
    }

    /// Parks a run that the host failed to drive. Like one in a crash loop, it does nothing more until it is resumed.
    pub fn park_after_host_error(&mut self, cause: Failure) {
        self.park_unbound(cause);
        self.head.crashes = super::walk::MAX_CRASHES;
    }

    /// Parks a run that has just been restored, without looking at its flow.
    fn park_unbound(&mut self, cause: Failure) {
        if !self.head.status.has_ended() {
            self.recover();
            self.head.status = RunStatus::Parked;
            self.head.error = Some(cause);
            self.outbox.raise_urgency(Urgency::Now);
        }
    }

    /// How long the history is.
    pub fn step_count(&self) -> u64 {
        self.head.entries
    }

    /// The run as users see it, given the newest of its history.
    pub fn view(&self, steps: Vec<Visit>) -> Run {
        let head = &self.head;
        Run::from(ExactRun {
            id: head.id.clone(),
            flow: head.flow.clone(),
            version: head.version,
            key: head.key.clone(),
            status: head.status,
            started_at: head.started_at,
            ended_at: head.ended_at,
            input: self.tables.inputs.get(&ROOT_FRAME).cloned().unwrap_or_default(),
            record: self.tables.records.get(&ROOT_FRAME).cloned().unwrap_or_default(),
            unsettled: self.unsettled_writes(),
            error: head.error.clone(),
            awaiting: head.awaiting.clone(),
            origin: head.origin.clone(),
            actions: self.tables.actions.iter().map(|(_, action)| action.clone()).collect(),
            step_count: head.entries,
            steps,
        })
    }
}

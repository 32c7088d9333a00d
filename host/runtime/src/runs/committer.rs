//! Turns what one run's protocol wants written into a commit of the store, and makes it.

use std::collections::BTreeSet;
use std::sync::Arc;

use stepbox_core::history::RunSummary;
use stepbox_core::json::{Digest, Json};
use stepbox_core::machine::{Machine, Spawn, Start};
use stepbox_core::protocol::{CommitRequest, RunChange};
use stepbox_store::{Commit, CommitError, RunId, RunWrite};

use super::context::RunContext;
use crate::account::SMALL;
use crate::catalog::flows::LoadedFlow;
use crate::kv::ConflictLock;
use crate::retention;

/// Past this many, a run forgets which pieces it holds, and so compresses again those that it meets again.
const MAX_REMEMBERED_PIECES: usize = 16 << 10;

pub(super) struct Committer {
    id: RunId,
    /// `None` if it cannot be loaded.
    flow: Option<Arc<LoadedFlow>>,
    /// `None` until the run first commits a large value.
    held_pieces: Option<BTreeSet<Digest>>,
}

impl Committer {
    pub(super) fn new(id: RunId, flow: Option<Arc<LoadedFlow>>) -> Self {
        Self { id, flow, held_pieces: None }
    }

    /// Returns the runs that the commit has started.
    pub(super) async fn commit(
        &mut self,
        runs: &RunContext,
        machine: &Machine,
        request: CommitRequest,
        conflict_lock: Option<ConflictLock>,
    ) -> Result<Vec<(RunId, RunSummary)>, CommitError> {
        let CommitRequest { mut run, spawns, kv, rerunnable, cache } = request;
        let account = &runs.env.account;
        for (digest, value) in std::mem::take(&mut run.checkpoint.values) {
            account.memory.share_value(digest, &value);
        }
        let contents_size: usize = run.checkpoint.contents.iter().map(|content| content.text.len()).sum();
        account.cpu.before_handling(contents_size as u64).await;

        if self.held_pieces.is_none() && contents_size > 0 && run.replaces.is_some() {
            let env = &runs.env;
            let holdings = env.store().holdings(&env.name, self.id, MAX_REMEMBERED_PIECES as u32);
            self.held_pieces = Some(account.read(holdings).await?.into_iter().collect());
        }

        let is_start = run.replaces.is_none() || spawns.iter().any(|spawn| matches!(spawn, Spawn::Rerun(_)));
        let mut writes = vec![RunWrite::new(self.id, run, self.held_pieces.as_ref().unwrap_or(&BTreeSet::new()))];
        for spawn in spawns {
            writes.extend(self.spawned_run(runs, spawn, machine)?);
        }
        let new_pieces = writes[0].holds.clone();
        let spawned = writes[1..].iter().map(|run| (run.id, run.checkpoint.summary.clone())).collect();

        let mut commit = Commit::new(runs.env.name.clone(), writes);
        commit.kv = kv;
        commit.cache = cache;
        commit.max_unfinished = if is_start { runs.quotas.max_unfinished() } else { None };
        let cost = commit.cost() as u64;
        let _memory = (cost > SMALL).then(|| account.memory.charge(None, cost));
        let aftermath = Aftermath::of(&commit);
        let stager = commit.needs_staging().then_some(commit.stager);
        let result = runs.keys.commit(runs.env.store(), commit, rerunnable.is_some(), conflict_lock).await;
        if let (Err(_), Some(stager)) = (&result, stager) {
            retention::release_staged(&runs.env, &runs.quotas, stager);
        }
        runs.quotas.committed(result?);
        aftermath.announce(runs);

        if !new_pieces.is_empty() {
            let held_pieces = self.held_pieces.get_or_insert_default();
            if held_pieces.len() > MAX_REMEMBERED_PIECES {
                held_pieces.clear();
            }
            held_pieces.extend(new_pieces);
        }
        Ok(spawned)
    }

    fn spawned_run(&self, runs: &RunContext, spawn: Spawn, parent: &Machine) -> Result<Option<RunWrite>, CommitError> {
        let machine = match spawn {
            Spawn::Rerun(machine) => Some(*machine),
            Spawn::Child { path, input } => self.child_run(runs, &path, input, parent),
        };
        let Some(machine) = machine else { return Ok(None) };
        let id = RunId::parse(machine.id()).expect("the host made the id");
        let change =
            RunChange::spawned(machine, runs.env.clock().now()).map_err(|why| CommitError::Store(why.into()))?;
        Ok(Some(RunWrite::new(id, change, &BTreeSet::new())))
    }

    fn child_run(&self, runs: &RunContext, path: &[String], input: Json, parent: &Machine) -> Option<Machine> {
        let child = self.flow.as_ref()?.descend(path)?;
        // An item from `json` that does not fit fails the new run where it is used, and is not lost.
        let input = child.flow.admit(&input).unwrap_or(input);
        // It has the labels of its origin, so that what finds or deletes that covers it too.
        let start = Start {
            origin: Some(self.id.to_string()),
            trace: parent.trace(),
            labels: parent.summary().labels,
            ..Start::default()
        };
        let (_, machine) = runs.new_run(child, input, start);
        Some(machine)
    }
}

/// What a commit gives the tenant's background tasks to do.
struct Aftermath {
    /// Each as a flow and a key.
    queues: Vec<(String, Option<String>)>,
    has_emitted: bool,
    /// The store leaves such a run due if the event has come since the run looked.
    awaits_event: bool,
}

impl Aftermath {
    fn of(commit: &Commit) -> Self {
        let mut queues = Vec::new();
        for RunWrite { checkpoint, .. } in &commit.runs {
            if let Some(change) = &checkpoint.coordination.place
                && let Some(key) = change.key_to_look_at(checkpoint.summary.status)
            {
                queues.push((checkpoint.summary.flow.clone(), Some(key.into())));
            }
        }
        Self {
            queues,
            has_emitted: !commit.events.is_empty(),
            awaits_event: commit.runs.iter().any(RunWrite::awaits_events),
        }
    }

    fn announce(self, runs: &RunContext) {
        for queue in self.queues {
            runs.env.backlog.queues.add(queue);
        }
        if self.has_emitted {
            runs.env.backlog.events_to_wake.notify_one();
        }
        if self.awaits_event {
            runs.alarm.ring_no_later_than(runs.env.clock().now());
        }
    }
}

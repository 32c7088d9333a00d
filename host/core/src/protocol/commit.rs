//! Sending a commit, and what follows from each of its outcomes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::attempts::InFlightAttempt;
use super::messages::{Action, CommitOutcome, Drain, Input, Next, OperationError, Published};
use super::request::{CacheEntry, CommitRequest, RunChange, StoredVersion};
use super::{Protocol, State, Step};
use crate::effect::Isolation;
use crate::kv::{Transaction, Write};
use crate::machine::{Command, Savepoint};

/// What goes with the next commit, besides the machine's own changes.
#[derive(Debug, Clone)]
pub(super) struct Uncommitted<R> {
    /// The deferred writes of attempts that read no key. No conflict can refuse them, so they need no commit of
    /// their own: they go with the next one, as those attempts' outputs do.
    pub writes: BTreeMap<String, Write>,
    pub cache: Vec<CacheEntry>,
    /// The size of `writes` and `cache`.
    pub bytes: usize,
    /// Whether an attempt has finished since the last commit.
    pub has_outputs: bool,
    /// The intents and flushes that it releases.
    pub waiters: Vec<R>,
    deadline: Option<Instant>,
}

impl<R> Uncommitted<R> {
    pub(super) fn new() -> Self {
        Self {
            writes: BTreeMap::new(),
            cache: Vec::new(),
            bytes: 0,
            has_outputs: false,
            waiters: Vec::new(),
            deadline: None,
        }
    }

    pub(super) fn commit_no_later_than(&mut self, instant: Instant) {
        self.deadline = Some(self.deadline.map_or(instant, |deadline| deadline.min(instant)));
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    pub(super) fn due_in(&self, now: Instant) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(now))
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }
}

/// Why a commit is made, which decides what happens if it fails.
#[derive(Debug, Clone)]
pub(super) enum Purpose<R> {
    /// To record what has happened. It is sent again until the store takes it.
    Progress,
    /// To apply an attempt's keys together with its result. After a conflict both are taken back.
    Keys { attempt: InFlightAttempt, kv: Transaction, savepoint: Savepoint },
    /// To carry out an operation. If it fails, the operation is taken back and its caller is told.
    Operation { caller: R, savepoint: Savepoint },
    /// To put down a run that has work to do, until `due`.
    Suspend { due: Timestamp },
}

#[derive(Debug, Clone)]
pub(super) struct PendingCommit<R> {
    purpose: Purpose<R>,
    /// To be carried out once it is on disk.
    commands: Vec<Command>,
}

impl<R> Protocol<R> {
    pub(super) fn commit(&mut self, purpose: Purpose<R>, commands: Vec<Command>, step: &mut Step<'_, R>) -> Next {
        self.send(Box::new(PendingCommit { purpose, commands }), step)
    }

    fn send(&mut self, commit: Box<PendingCommit<R>>, step: &mut Step<'_, R>) -> Next {
        let Ok(mut checkpoint) = self.machine.checkpoint() else {
            return self.finish_commit(*commit, CommitOutcome::Refused, step);
        };
        let mut kv = Transaction::default();
        let mut rerunnable = None;
        match &commit.purpose {
            Purpose::Keys { attempt, kv: own, .. } => {
                kv = own.clone();
                if attempt.spec.callee.isolation() == Isolation::Serializable {
                    rerunnable = Some(attempt.spec.id);
                }
            }
            Purpose::Suspend { due } => checkpoint.wake = Some(*due),
            Purpose::Progress | Purpose::Operation { .. } => {}
        }
        kv.writes.extend(self.uncommitted.writes.clone());
        step.actions.push(Action::Commit(Box::new(CommitRequest {
            run: RunChange { checkpoint, replaces: self.stored },
            spawns: self.machine.spawns().to_vec(),
            kv,
            rerunnable,
            cache: self.uncommitted.cache.clone(),
        })));
        self.state = State::Committing(commit, None);
        Next::Step
    }

    pub(super) fn finish_commit(
        &mut self,
        commit: PendingCommit<R>,
        outcome: CommitOutcome,
        step: &mut Step<'_, R>,
    ) -> Next {
        let PendingCommit { purpose, commands } = commit;
        match (outcome, purpose) {
            (CommitOutcome::Committed, purpose) => self.committed(purpose, commands, step),
            (CommitOutcome::Conflict, Purpose::Keys { attempt, kv, savepoint }) => {
                self.machine.roll_back(savepoint);
                self.rerun_after_conflict(attempt, &kv, step)
            }
            // Nobody has been told of the run and it has written nothing, so its start can simply fail.
            _ if self.stored.is_none() => self.abandon(),
            (CommitOutcome::Unavailable { .. } | CommitOutcome::Refused, Purpose::Operation { caller, savepoint }) => {
                self.machine.roll_back(savepoint);
                self.refuse_operation(caller, OperationError::CommitFailed, step)
            }
            // What has happened outside must not be forgotten, so this never gives up.
            (CommitOutcome::Unavailable { retry_after }, purpose) => {
                let commit = Box::new(PendingCommit { purpose, commands });
                self.state = State::BackingOff(commit, step.now.instant + retry_after);
                Next::Step
            }
            // Left without an answer, the caller would take it that nothing had changed.
            (CommitOutcome::Unknown, Purpose::Operation { caller, .. }) => {
                step.actions.push(Action::Reply(caller, Err(OperationError::CommitFailed)));
                self.abandon()
            }
            // Only the store knows where the run stands now.
            (CommitOutcome::Fenced | CommitOutcome::Unknown | CommitOutcome::Refused | CommitOutcome::Conflict, _) => {
                self.abandon()
            }
        }
    }

    fn committed(&mut self, purpose: Purpose<R>, commands: Vec<Command>, step: &mut Step<'_, R>) -> Next {
        let previous = self.stored;
        let revision = previous.map_or(0, |stored| stored.revision) + 1;
        self.stored = Some(StoredVersion { status: self.machine.status(), revision });

        let flushed = std::mem::replace(&mut self.uncommitted, Uncommitted::new());
        step.actions.extend(flushed.waiters.into_iter().map(Action::Release));
        step.actions.push(Action::Publish(Published {
            previous_status: previous.map(|stored| stored.status),
            visits: self.machine.committed(),
        }));
        match purpose {
            Purpose::Operation { caller, .. } => step.actions.push(Action::Reply(caller, Ok(()))),
            Purpose::Suspend { due } if self.inbox.is_empty() => return Next::Rest { wake: Some(due) },
            Purpose::Suspend { .. } | Purpose::Progress | Purpose::Keys { .. } => {}
        }
        self.carry_out(commands, step)
    }

    /// Waits for the store to come back. Operations do not wait with it: their callers are told at once.
    pub(super) fn back_off(
        &mut self,
        commit: Box<PendingCommit<R>>,
        retry_at: Instant,
        step: &mut Step<'_, R>,
    ) -> Next {
        if self.drain == Some(Drain::Shutdown) {
            return self.abandon();
        }
        for input in std::mem::take(&mut self.inbox) {
            match input {
                Input::Operation(_, _, caller) => {
                    step.actions.push(Action::Reply(caller, Err(OperationError::CommitFailed)));
                }
                input => self.inbox.push_back(input),
            }
        }
        if retry_at <= step.now.instant {
            return self.send(commit, step);
        }
        self.state = State::BackingOff(commit, retry_at);
        Next::Wait(Some(retry_at - step.now.instant))
    }
}

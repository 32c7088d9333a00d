//! The attempts under way: starting them, their outside writes, their results and their conflicts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit::Purpose;
use super::keys::Claims;
use super::messages::{Action, AttemptOutcome, AttemptStart, Input, Next, OutsideWrite};
use super::{Protocol, Step};
use crate::effect::Isolation;
use crate::failure::keys_kept_changing;
use crate::history;
use crate::kv::Transaction;
use crate::machine::{AttemptEvent, AttemptId, AttemptResult, AttemptSpec, Command, PluginVersion, Stale};
use crate::metering::Cost;

/// An attempt fails once it has lost this many conflicts, and has been losing them for longer than its timeout.
const MAX_CONFLICTS: u32 = 20;

#[derive(Debug, Clone)]
pub(super) struct InFlightAttempt {
    pub spec: Arc<AttemptSpec>,
    /// Whether it has sent an intent, after which it is never aborted.
    has_written: bool,
    conflicts: Option<Conflicts>,
}

/// The conflicts that one attempt has lost.
#[derive(Debug, Clone)]
struct Conflicts {
    count: u32,
    first_at: Instant,
    /// All the keys that it has used.
    claims: Arc<Claims>,
}

impl InFlightAttempt {
    fn conflict_count(&self) -> u32 {
        self.conflicts.as_ref().map_or(0, |conflicts| conflicts.count)
    }
}

impl<R> Protocol<R> {
    pub(super) fn carry_out(&mut self, commands: Vec<Command>, step: &mut Step<'_, R>) -> Next {
        for command in commands {
            match command {
                Command::Attempt(spec) => {
                    self.start_attempt(InFlightAttempt { spec, has_written: false, conflicts: None }, step);
                }
                Command::ReadBatch(id, request) => {
                    if self.drain.is_none() {
                        step.actions.push(Action::ReadBatch(id, request));
                    }
                }
                Command::ReadEvent(id, awaited) => {
                    if self.drain.is_none() {
                        step.actions.push(Action::ReadEvent(id, awaited));
                    }
                }
                Command::Abort(id) => {
                    if self.attempts.remove(&id).is_some() {
                        step.actions.push(Action::AbortAttempt(id));
                    }
                }
            }
        }
        Next::Step
    }

    fn start_attempt(&mut self, attempt: InFlightAttempt, step: &mut Step<'_, R>) {
        // The machine counts it as under way, so whoever takes the run up next makes it.
        if self.drain.is_some() {
            return;
        }
        step.actions.push(Action::StartAttempt(AttemptStart {
            spec: attempt.spec.clone(),
            has_unflushed_writes: !self.uncommitted.writes.is_empty(),
            has_unflushed_outputs: self.uncommitted.has_outputs,
            conflicts: attempt.conflict_count(),
            claims: attempt.conflicts.as_ref().map(|conflicts| conflicts.claims.clone()),
        }));
        self.attempts.insert(attempt.spec.id, attempt);
    }

    pub(super) fn abort_attempts_that_have_not_written(&mut self, step: &mut Step<'_, R>) {
        let aborted = self.attempts.extract_if(.., |_, attempt| !attempt.has_written);
        step.actions.extend(aborted.map(|(id, _)| Action::AbortAttempt(id)));
    }

    pub(super) fn intend(&mut self, id: AttemptId, write: OutsideWrite, waiter: R, step: &mut Step<'_, R>) -> Next {
        let event = AttemptEvent::Intends { effect: write.effect, target: write.target };
        // An attempt that has been aborted is never released.
        if let Some(attempt) = self.attempts.get_mut(&id)
            && self.machine.apply(id, event, step.now.env.now).is_ok()
        {
            attempt.has_written = true;
            self.uncommitted.waiters.push(waiter);
        }
        self.advance(step)
    }

    pub(super) fn withdraw(&mut self, id: AttemptId, write: OutsideWrite, step: &mut Step<'_, R>) -> Next {
        let event = AttemptEvent::Withdraws { effect: write.effect, target: write.target };
        if !self.attempts.contains_key(&id) || self.machine.apply(id, event, step.now.env.now).is_err() {
            return Next::Step;
        }
        self.advance(step)
    }

    pub(super) fn take_plugin(&mut self, id: AttemptId, found: Option<PluginVersion>, step: &mut Step<'_, R>) -> Next {
        // The answer to a look-up that was aborted may have crossed the abort.
        let Some(attempt) = self.attempts.remove(&id) else { return Next::Step };
        let Some(plugin) = &attempt.spec.plugin else { return Next::Step };
        let event = AttemptEvent::PluginFound { path: plugin.path.clone(), found };
        match self.machine.apply(id, event, step.now.env.now) {
            Ok(()) => self.advance(step),
            Err(Stale) => Next::Step,
        }
    }

    pub(super) fn finish_attempt(
        &mut self,
        id: AttemptId,
        outcome: Box<AttemptOutcome>,
        step: &mut Step<'_, R>,
    ) -> Next {
        let Some(attempt) = self.attempts.remove(&id) else {
            // It was aborted, and its result crossed the abort.
            return Next::Step;
        };
        let needs_own_commit = needs_own_commit(&attempt.spec, &outcome);
        if needs_own_commit && !self.uncommitted.writes.is_empty() {
            // The deferred writes came first, so its reads are checked, and its writes made, after them.
            self.attempts.insert(id, attempt);
            self.inbox.push_front(Input::AttemptFinished(id, outcome));
            return self.commit(Purpose::Progress, Vec::new(), step);
        }

        let AttemptOutcome { mut result, kv, cache, recording, .. } = *outcome;
        if let (Some(entry), Some(_)) = (&mut result.attempt, &recording) {
            entry.recording = Some(id.serial());
        }
        let savepoint = needs_own_commit.then(|| self.machine.savepoint());
        if !self.apply_result(&attempt, result, step) {
            return self.advance(step);
        }
        if let Some(recording) = recording {
            self.machine.keep_recording(id, recording);
        }
        self.uncommitted.bytes += cache.as_ref().map_or(0, |entry| entry.output.len());
        self.uncommitted.cache.extend(cache);
        match savepoint {
            Some(savepoint) => {
                // Its keys and all that follows from its result are committed together, or neither is.
                let commands = self.walk(step);
                self.commit(Purpose::Keys { attempt, kv, savepoint }, commands, step)
            }
            None => {
                self.uncommitted.bytes += kv.size();
                self.uncommitted.writes.extend(kv.writes);
                self.advance(step)
            }
        }
    }

    /// Gives the machine an attempt's result, and says whether it was still waiting for that attempt.
    fn apply_result(&mut self, attempt: &InFlightAttempt, mut result: AttemptResult, step: &Step<'_, R>) -> bool {
        if let Some(entry) = &mut result.attempt {
            entry.conflicts += attempt.conflict_count();
        }
        let cost = result.attempt.as_ref().map(|entry| (entry.started_at, Cost::of(entry)));
        let has_failed = result.result.is_err();
        let is_current = self.machine.apply(attempt.spec.id, AttemptEvent::Finished(result), step.now.env.now).is_ok();
        if is_current && let Some((started_at, cost)) = cost {
            self.machine.charge(&attempt.spec, started_at, cost, has_failed);
        }
        self.uncommitted.has_outputs |= is_current;
        is_current
    }

    /// Runs an attempt again, at no cost to its retries. The machine has been taken back to before its result.
    pub(super) fn rerun_after_conflict(
        &mut self,
        mut attempt: InFlightAttempt,
        kv: &Transaction,
        step: &mut Step<'_, R>,
    ) -> Next {
        let now = step.now.instant;
        let conflicts =
            attempt.conflicts.get_or_insert_with(|| Conflicts { count: 0, first_at: now, claims: Arc::default() });
        conflicts.count += 1;
        Arc::make_mut(&mut conflicts.claims).cover(kv);

        if conflicts.count >= MAX_CONFLICTS && now - conflicts.first_at > attempt.spec.limits.timeout {
            let entry = history::attempt(step.now.env.now, Duration::ZERO, 0, String::new());
            self.apply_result(&attempt, AttemptResult::failed(entry, keys_kept_changing()), step);
        } else {
            self.start_attempt(attempt, step);
        }
        self.advance(step)
    }
}

/// Whether an attempt's keys must be committed before the run goes on. If not, its writes are deferred.
fn needs_own_commit(spec: &AttemptSpec, outcome: &AttemptOutcome) -> bool {
    let kv = &outcome.kv;
    let has_read = !kv.reads.is_empty() || !kv.scans.is_empty();
    let may_defer = spec.callee.isolation() == Isolation::Serializable && !has_read && !outcome.is_contended;
    !kv.is_empty() && !may_defer
}

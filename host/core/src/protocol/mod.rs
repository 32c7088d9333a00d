//! The commit protocol: when a run is committed, and what may happen before and after.
//!
//! A [`Protocol`] holds one run's [`Machine`] and does no I/O. A shell gives it [`Input`]s, calls
//! [`Protocol::step`] with the time, and carries out the [`Action`]s that come back. The host's driver is one such
//! shell, and the simulation another. `docs/architecture.md` has the rules, with diagrams.

mod attempts;
mod commit;
mod keys;
mod messages;
mod request;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use self::attempts::InFlightAttempt;
use self::commit::{PendingCommit, Purpose, Uncommitted};
pub use self::keys::{ClaimMode, ClaimTarget, Claims, Conflict, KeyLedger, QueuedWrites};
pub use self::messages::{
    Action, AttemptOutcome, AttemptStart, CommitOutcome, Drain, Input, Next, OperationError, OutsideWrite, Published,
};
pub use self::request::{CacheEntry, CommitRequest, RunChange, StoredVersion};
use crate::flow::Callee;
use crate::history::RunStatus;
use crate::machine::{AttemptId, Command, Env, Machine, Operation, Requester, Urgency};
use crate::units::{after, until};

/// Effect-free progress is committed at least this often.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
/// How long a commit that someone waits for may be put off, in case the run gets to its end meanwhile.
const GRACE: Duration = Duration::from_millis(2);
/// Deferred writes and cache entries are committed once they are this large.
const MAX_DEFERRED: usize = 512 << 10;
/// A wait this short costs less in memory than a trip through the store.
const SHORT_WAIT: Duration = Duration::from_millis(250);
/// How long the schedulers leave a run to the host that asked for it.
const HEAD_START: Duration = Duration::from_secs(1);
/// The wall clock can jump, and the shell's timers do not follow it.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Whether a released intent still allows its write, given the host's lease from before the intent was sent and its
/// lease now. If not, the host may have been frozen since the commit and the run taken over. The attempt then
/// withdraws the intent and sends it again, and that commit shows whether the run is still this host's.
pub fn intent_holds(lease_before: Option<i64>, lease_now: Option<i64>) -> bool {
    lease_before.is_some() && lease_before == lease_now
}

/// The time and the surroundings of one step.
#[derive(Debug, Clone, Copy)]
pub struct Moment<'a> {
    pub env: Env<'a>,
    /// Of a clock that never jumps.
    pub instant: Instant,
}

/// Where a run waits for a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    /// In the store, unless the wait is short.
    InStore,
    /// In memory, for a host that has no scheduler to take it up again.
    InMemory,
}

#[derive(Debug, Clone)]
enum State<R> {
    /// The machine has not been advanced since it was made or restored.
    Starting,
    Working,
    /// A commit is in flight. Other inputs wait for its outcome.
    Committing(Box<PendingCommit<R>>, Option<CommitOutcome>),
    /// The store is away, and the commit is sent again at that instant.
    BackingOff(Box<PendingCommit<R>>, Instant),
    Abandoned,
}

#[derive(Debug, Clone)]
pub struct Protocol<R> {
    machine: Machine,
    state: State<R>,
    /// `None` before the first commit.
    stored: Option<StoredVersion>,
    uncommitted: Uncommitted<R>,
    inbox: VecDeque<Input<R>>,
    attempts: BTreeMap<AttemptId, InFlightAttempt>,
    /// The last walk stopped to let other runs have the thread.
    walk_is_unfinished: bool,
    drain: Option<Drain>,
    waits: Waits,
}

/// One call of [`Protocol::step`].
struct Step<'a, R> {
    now: &'a Moment<'a>,
    actions: &'a mut Vec<Action<R>>,
}

impl<R> Protocol<R> {
    /// Takes on a run that is not yet stored. Its first commit comes soon, since whoever started it waits for that.
    pub fn start(machine: Machine, waits: Waits, now: Instant) -> Self {
        let mut protocol = Self::new(machine, None, waits);
        protocol.uncommitted.commit_no_later_than(now + GRACE);
        protocol
    }

    /// Takes up a stored run. `bound` is the outcome of giving the machine its flow; without one, the run parks.
    pub fn resume(mut machine: Machine, revision: i64, bound: Result<(), &str>, waits: Waits) -> Self {
        let stored = StoredVersion { status: machine.status(), revision };
        match bound {
            Ok(()) => machine.recover(),
            Err(why) => machine.park_unloadable(why),
        }
        Self::new(machine, Some(stored), waits)
    }

    fn new(machine: Machine, stored: Option<StoredVersion>, waits: Waits) -> Self {
        Self {
            machine,
            state: State::Starting,
            stored,
            uncommitted: Uncommitted::new(),
            inbox: VecDeque::new(),
            attempts: BTreeMap::new(),
            walk_is_unfinished: false,
            drain: None,
            waits,
        }
    }

    /// The run as it is in memory. That is as it is on disk only while an [`Action::Publish`] is carried out.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Whether the attempt is under way, or its result has yet to be taken in.
    pub fn awaits_result_of(&self, attempt: AttemptId) -> bool {
        self.attempts.contains_key(&attempt)
    }

    /// The attempts under way, unless it waits for a read too.
    pub fn awaited_attempts(&self) -> Option<Vec<AttemptId>> {
        (!self.machine.is_reading()).then(|| self.attempts.keys().copied().collect())
    }

    /// How long it is until what has not been committed yet must be.
    pub fn next_commit_in(&self, now: Instant) -> Option<Duration> {
        self.uncommitted.due_in(now)
    }

    /// Takes an input, in any state. Nothing follows from it until the next step.
    pub fn receive(&mut self, input: Input<R>) {
        match input {
            Input::Drain(drain) => self.drain = self.drain.max(Some(drain)),
            Input::CommitFinished(outcome) => {
                if let State::Committing(_, answer) = &mut self.state {
                    *answer = Some(outcome);
                }
            }
            input => self.inbox.push_back(input),
        }
    }

    /// Does one bounded piece of work, and adds what the shell must do to `actions`, in order.
    pub fn step(&mut self, now: &Moment<'_>, actions: &mut Vec<Action<R>>) -> Next {
        let step = &mut Step { now, actions };
        match std::mem::replace(&mut self.state, State::Working) {
            State::Starting => self.advance(step),
            State::Working => self.work(step),
            State::Committing(commit, Some(outcome)) => self.finish_commit(*commit, outcome, step),
            State::Committing(commit, None) => {
                self.state = State::Committing(commit, None);
                Next::Wait(None)
            }
            State::BackingOff(commit, retry_at) => self.back_off(commit, retry_at, step),
            State::Abandoned => self.abandon(),
        }
    }

    /// Does the most pressing thing.
    fn work(&mut self, step: &mut Step<'_, R>) -> Next {
        if self.drain >= Some(Drain::HandOverNow) {
            self.abort_attempts_that_have_not_written(step);
        }
        if self.uncommitted.is_overdue(step.now.instant) {
            return self.commit(Purpose::Progress, Vec::new(), step);
        }
        if let Some(input) = self.inbox.pop_front() {
            return self.handle(input, step);
        }
        // Only now, so that all the intents that have come share one commit.
        if self.uncommitted.has_waiters() {
            return self.commit(Purpose::Progress, Vec::new(), step);
        }
        let wake = self.machine.wake().filter(|_| self.drain.is_none());
        let next_timer = wake.map(|wake| until(step.now.env.now, wake));
        if next_timer == Some(Duration::ZERO) || (self.walk_is_unfinished && self.drain.is_none()) {
            return self.advance(step);
        }
        let waits_in_memory = next_timer.is_some_and(|wait| wait < SHORT_WAIT || self.waits == Waits::InMemory);
        let awaits_a_read = self.drain.is_none() && self.machine.is_reading();
        if self.attempts.is_empty() && !waits_in_memory && !awaits_a_read {
            return self.leave(step);
        }
        let next_commit = self.uncommitted.due_in(step.now.instant);
        Next::Wait(next_timer.map(|wait| wait.min(LONGEST_WAIT)).into_iter().chain(next_commit).min())
    }

    fn handle(&mut self, input: Input<R>, step: &mut Step<'_, R>) -> Next {
        match input {
            Input::AttemptFinished(id, outcome) => self.finish_attempt(id, outcome, step),
            Input::BatchRead(id, result) => {
                self.machine.batch_was_read(id, *result);
                self.advance(step)
            }
            Input::EventRead(id, found) => {
                self.machine.event_was_read(id, *found, step.now.env.now);
                self.advance(step)
            }
            Input::PluginFound(id, found) => self.take_plugin(id, found, step),
            Input::Intent(id, write, waiter) => self.intend(id, write, waiter, step),
            Input::Withdrawal(id, write) => self.withdraw(id, write, step),
            Input::Flush(waiter) => {
                if self.uncommitted.has_outputs {
                    self.uncommitted.waiters.push(waiter);
                } else {
                    step.actions.push(Action::Release(waiter));
                }
                Next::Step
            }
            Input::Operation(operation, by, caller) => self.operate(*operation, by, caller, step),
            Input::CommitFinished(_) | Input::Drain(_) => unreachable!("`receive` takes these at once"),
        }
    }

    /// Moves the machine on, and commits first if what it wants to do needs that.
    fn advance(&mut self, step: &mut Step<'_, R>) -> Next {
        let commands = self.walk(step);
        let for_deferred_writes = if self.uncommitted.bytes >= MAX_DEFERRED {
            Urgency::Now
        } else if self.uncommitted.writes.is_empty() {
            Urgency::Eventually
        } else if commands.iter().all(stays_inside) {
            Urgency::Soon
        } else {
            Urgency::Now
        };
        match self.machine.urgency().max(for_deferred_writes) {
            Urgency::Now => return self.commit(Purpose::Progress, commands, step),
            Urgency::Soon => self.uncommitted.commit_no_later_than(step.now.instant + GRACE),
            Urgency::Eventually if self.machine.status() == RunStatus::Running => {
                self.uncommitted.commit_no_later_than(step.now.instant + COMMIT_EVERY);
            }
            Urgency::Eventually => {}
        }
        self.carry_out(commands, step)
    }

    fn walk(&mut self, step: &Step<'_, R>) -> Vec<Command> {
        let advance = self.machine.advance(&step.now.env);
        self.walk_is_unfinished = advance.again;
        advance.commands
    }

    /// An operation and all that follows from it are committed together, or taken back.
    fn operate(&mut self, operation: Operation, by: Requester, caller: R, step: &mut Step<'_, R>) -> Next {
        let savepoint = self.machine.savepoint();
        match self.machine.operate(operation, by, &step.now.env) {
            Ok(()) => {
                let commands = self.walk(step);
                self.commit(Purpose::Operation { caller, savepoint }, commands, step)
            }
            Err(rejection) => {
                self.machine.roll_back(savepoint);
                self.refuse_operation(caller, OperationError::Rejected(rejection), step)
            }
        }
    }

    /// Answers an operation that has been taken back.
    fn refuse_operation(&mut self, caller: R, error: OperationError, step: &mut Step<'_, R>) -> Next {
        step.actions.push(Action::Reply(caller, Err(error)));
        if self.machine.status() == RunStatus::Running {
            return self.advance(step);
        }
        // Advancing a run that is not running would only ask for another commit.
        self.walk_is_unfinished = false;
        Next::Step
    }

    /// Lets go of the run. One that has work to do is first marked as due, so that a scheduler takes it up.
    fn leave(&mut self, step: &mut Step<'_, R>) -> Next {
        if self.machine.status() != RunStatus::Running {
            return Next::Rest { wake: self.machine.due() };
        }
        let delay = match self.drain {
            Some(Drain::HandOver | Drain::HandOverNow) => HEAD_START,
            Some(Drain::Postpone | Drain::Shutdown) | None => Duration::ZERO,
        };
        self.machine.suspend();
        self.commit(Purpose::Suspend { due: after(step.now.env.now, delay) }, Vec::new(), step)
    }

    fn abandon(&mut self) -> Next {
        self.state = State::Abandoned;
        Next::Abandon
    }
}

/// Whether nothing outside the host can learn from `command` how far the run has come.
fn stays_inside(command: &Command) -> bool {
    let Command::Attempt(spec) = command else { return true };
    match &spec.callee {
        Callee::Function(export) => export.effects.iter().all(|effect| effect.kind.touches_only_keys()),
        Callee::Http(_) | Callee::Mail | Callee::Flow { .. } => false,
    }
}

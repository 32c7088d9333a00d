//! One schedule: picks what happens next at random, until nothing is left to happen.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;
use stepbox_core::coordination::PlaceLimits;
use stepbox_core::explore::Exploration;
use stepbox_core::flow::Flow;
use stepbox_core::machine::Storage;
use stepbox_core::policy::Policy;
use stepbox_core::units::until;
use stepbox_store::{MemoryDatabase, RunId};

use super::blobs::Bucket;
use super::flows::EVENT;
use super::hosts::{Host, HostStatus};
use super::people::Request;
use super::rules::Ledger;

pub(super) const TENANT: &str = "acme";
/// No schedule needs this many moves, unless a run has stalled.
const MAX_MOVES: u32 = 20_000;
/// For all the schedules of one flow. Without it, a `finally` that loops up to its limit would take most of a soak.
const MAX_MOVES_OF_A_FLOW: u64 = 250_000;
/// How many faults a schedule has at most, besides the crash that a copy of it begins with.
const MAX_FAULTS: u32 = 8;

/// What the schedules of one flow share.
pub(super) struct Setup {
    pub flow: Arc<Flow>,
    pub predicted: Exploration,
    pub policy: Policy,
    pub tenant: Arc<str>,
    pub began: Instant,
    pub met: RefCell<BTreeMap<&'static str, u64>>,
    pub schedules: Cell<u64>,
    moves: Cell<u64>,
}

impl Setup {
    pub(super) fn new(flow: Arc<Flow>, predicted: Exploration, policy: Policy) -> Self {
        let (met, schedules, moves) = Default::default();
        Self { flow, predicted, policy, tenant: TENANT.into(), began: Instant::now(), met, schedules, moves }
    }

    /// Whether further schedules of this flow may begin.
    pub(super) fn has_moves_left(&self) -> bool {
        self.moves.get() < MAX_MOVES_OF_A_FLOW
    }

    pub(super) fn meet(&self, thing: &'static str) {
        *self.met.borrow_mut().entry(thing).or_default() += 1;
    }
}

#[derive(Clone)]
pub(super) struct World<'a> {
    pub setup: &'a Setup,
    pub random: Rng,
    pub now: Timestamp,
    pub database: MemoryDatabase,
    /// How full the hosts take the tenant's storage to be.
    pub storage: Storage,
    /// Whether the flow is paused.
    pub is_paused: bool,
    /// Those of the flow's newest version.
    pub limits: Option<PlaceLimits>,
    events_left: u32,
    pub bucket: Bucket,
    pub hosts: Vec<Host>,
    pub ledger: Ledger<'a>,
    pub requests: Vec<Request>,
    pub newest_id: RunId,
    pub starts_left: u32,
    /// How many more operations people make.
    pub operations_left: u32,
    faults_left: u32,
    /// Whether this is the original, of which copies crash.
    branches: bool,
}

#[derive(Debug, Clone, Copy)]
enum Move {
    StartRun,
    Drive {
        host: usize,
        run: RunId,
    },
    Attempt {
        host: usize,
        run: RunId,
        attempt: usize,
    },
    ReadBatch {
        host: usize,
        run: RunId,
    },
    LookUpPlugin {
        host: usize,
        run: RunId,
    },
    ApplyCommit {
        host: usize,
    },
    AnswerCommit {
        host: usize,
    },
    Schedule {
        host: usize,
    },
    SendRequest(usize),
    WakeQueuedRuns,
    ServeQueues {
        host: usize,
    },
    PublishEvent,
    WakeWaiters {
        host: usize,
    },
    ReadEvent {
        host: usize,
        run: RunId,
    },
    /// A host that has crashed, frozen or stopped comes back.
    Recover {
        host: usize,
    },
}

fn beginning() -> Timestamp {
    Timestamp::from_second(1_900_000_000).expect("a time")
}

impl<'a> World<'a> {
    pub(super) fn new(setup: &'a Setup, seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let mut database = MemoryDatabase::new();
        let hosts = (0..random.usize(1..=3)).map(|_| Host::new(database.join())).collect();
        Self {
            setup,
            now: beginning(),
            database,
            storage: Storage::HasRoom,
            is_paused: random.u32(0..6) == 0,
            limits: setup.flow.concurrency.as_ref().map(|concurrency| concurrency.rule.limits),
            events_left: if setup.flow.source.contains(EVENT) { random.u32(0..=2) } else { 0 },
            bucket: Bucket::default(),
            hosts,
            ledger: Ledger::new(setup),
            requests: Vec::new(),
            newest_id: RunId::at(beginning()),
            starts_left: [1, 2, 2, 3][random.usize(..4)] + if setup.flow.concurrency.is_some() { 2 } else { 0 },
            operations_left: random.u32(0..=4),
            faults_left: random.u32(0..=MAX_FAULTS),
            branches: true,
            random,
        }
    }

    pub(super) fn instant(&self) -> Instant {
        self.setup.began + until(beginning(), self.now)
    }

    pub(super) fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(0..n) == 0
    }

    /// Whether a fault happens now. They run out, so that every run comes to rest.
    pub(super) fn fault_one_in(&mut self, n: u32) -> bool {
        let happens = self.faults_left > 0 && self.one_in(n);
        self.faults_left -= u32::from(happens);
        happens
    }

    pub(super) fn play_with_crashes(mut self) {
        let mut moves = Vec::new();
        for _ in 0..MAX_MOVES {
            self.inject_fault();
            self.maybe_pause_or_unpause();
            self.maybe_interfere();
            self.maybe_change_limits();
            self.maybe_sweep();
            self.list_moves(&mut moves);
            if let Some(next) = self.random.choice(&moves) {
                self.make(*next);
            } else if self.is_paused {
                self.unpause();
            } else if self.storage != Storage::HasRoom {
                self.storage = Storage::HasRoom;
            } else if !self.attend_to_resting_runs() && !self.jump_to_next_timer() {
                self.ledger.check_at_rest(&self.database, &self.requests);
                self.check_no_blob_is_left_over();
                self.setup.schedules.set(self.setup.schedules.get() + 1);
                return;
            }
        }
        panic!("a run neither ends, parks nor waits");
    }

    /// Plays out what would follow if `host` crashed now.
    fn branch_into_crash(&mut self, host: usize) {
        if self.branches && self.setup.has_moves_left() {
            let mut copy = Self { branches: false, random: self.random.fork(), ..self.clone() };
            copy.crash(host);
            copy.play_with_crashes();
        }
    }

    fn list_moves(&self, moves: &mut Vec<Move>) {
        moves.clear();
        let instant = self.instant();
        let mut any_is_up = false;
        for (host, state) in self.hosts.iter().enumerate() {
            if !state.is_running() {
                moves.push(Move::Recover { host });
                continue;
            }
            for (&run, driver) in &state.drivers {
                if driver.can_step(instant) {
                    moves.push(Move::Drive { host, run });
                }
                if !driver.look_ups.is_empty() {
                    moves.push(Move::LookUpPlugin { host, run });
                }
                if !driver.looks.is_empty() {
                    moves.push(Move::ReadEvent { host, run });
                }
                if !driver.reads.is_empty() {
                    moves.push(Move::ReadBatch { host, run });
                }
                let ready = driver.attempts.iter().enumerate().filter(|(_, attempt)| attempt.can_move(state));
                moves.extend(ready.map(|(attempt, _)| Move::Attempt { host, run, attempt }));
            }
            if !state.queued_commits.is_empty() {
                moves.push(Move::ApplyCommit { host });
            }
            if !state.answers.is_empty() {
                moves.push(Move::AnswerCommit { host });
            }
            if state.status == HostStatus::Up {
                any_is_up = true;
                if !state.backlog.keys.is_empty() && state.backlog.admitting.is_empty() {
                    moves.push(Move::ServeQueues { host });
                }
                moves.extend(state.backlog.has_events.then_some(Move::WakeWaiters { host }));
                if self.has_runs_to_take_up(host) {
                    moves.push(Move::Schedule { host });
                }
            } else if state.drivers.is_empty() {
                moves.push(Move::Recover { host });
            }
        }
        if any_is_up {
            moves.extend((self.starts_left > 0).then_some(Move::StartRun));
            moves.extend((self.events_left > 0).then_some(Move::PublishEvent));
            if !self.is_paused && !self.database.flows_with_paused_runs(TENANT).is_empty() {
                moves.push(Move::WakeQueuedRuns);
            }
            let unsent = self.requests.iter().enumerate().filter(|(_, request)| request.is_unsent());
            moves.extend(unsent.map(|(number, _)| Move::SendRequest(number)));
        }
    }

    fn make(&mut self, next: Move) {
        self.setup.moves.set(self.setup.moves.get() + 1);
        // Around the 2 ms for which a commit may be put off.
        self.now += Duration::from_micros(self.random.u64(0..400));
        match next {
            Move::StartRun => self.start_run(),
            Move::Drive { host, run } => self.drive(host, run),
            Move::Attempt { host, run, attempt } => self.move_attempt(host, run, attempt),
            Move::ApplyCommit { host } => {
                self.branch_into_crash(host);
                self.apply_commit(host);
                self.branch_into_crash(host);
            }
            Move::AnswerCommit { host } => self.answer_commit(host),
            Move::ReadBatch { host, run } => self.read_batch(host, run),
            Move::LookUpPlugin { host, run } => self.look_up_plugin(host, run),
            Move::WakeQueuedRuns => _ = self.database.wake_paused(TENANT, &self.setup.flow.name),
            Move::ServeQueues { host } => self.serve_queues(host),
            // It is mostly left until runs are under way.
            Move::PublishEvent if !self.one_in(8) => {}
            Move::PublishEvent => {
                self.events_left -= 1;
                self.publish_event();
            }
            Move::WakeWaiters { host } => self.wake_waiters(host),
            Move::ReadEvent { host, run } => self.read_event(host, run),
            Move::Schedule { host } => self.take_up_due_runs(host),
            Move::SendRequest(number) => self.send_request(number),
            Move::Recover { host } => self.recover(host),
        }
    }

    fn inject_fault(&mut self) {
        if !self.fault_one_in(80) {
            return;
        }
        let host = self.random.usize(..self.hosts.len());
        if self.one_in(12) {
            self.setup.meet("exhausted storage");
            self.storage = Storage::Exhausted;
            return;
        }
        match self.random.u32(0..3) {
            _ if self.hosts[host].status != HostStatus::Up => {}
            0 => self.crash(host),
            1 => self.freeze_past_lease(host),
            _ => self.begin_shutdown(host),
        }
    }

    /// Says whether anything waits for a time.
    fn jump_to_next_timer(&mut self) -> bool {
        let instant = self.instant();
        let drivers = self.hosts.iter().flat_map(|host| host.drivers.values());
        let in_memory = drivers.filter_map(|driver| driver.timer).map(|timer| timer.saturating_duration_since(instant));
        let in_store = self.hosts.iter().filter_map(|host| self.database.next_wake(host.lease, TENANT));
        let in_store = in_store.map(|wake| until(self.now, wake)).filter(|wait| !wait.is_zero());
        let Some(wait) = in_memory.chain(in_store).min() else { return false };
        self.now += wait;
        true
    }
}

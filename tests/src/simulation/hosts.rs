//! The hosts: shells round the real protocol, their connections to the store, and what befalls them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use stepbox_core::coordination::{AwaitedEvent, PlaceChange};
use stepbox_core::flow::expr::InPlace;
use stepbox_core::flow::rows::BatchRequest;
use stepbox_core::machine::{AttemptId, Env, Machine};
use stepbox_core::protocol::{
    Action, CommitOutcome, CommitRequest, Conflict, Drain, Input, KeyLedger, Moment, Next, Protocol, QueuedWrites,
    Waits,
};
use stepbox_store::{Commit, CommitError, Error, Holder, MemoryDatabase, RunId, RunWrite, StoredRun};

use super::attempts::Attempt;
use super::coordination::Backlog;
use super::world::{TENANT, World};

/// Who waits for the protocol's answer.
#[derive(Debug, Clone, Copy)]
pub(super) enum Asker {
    /// An attempt, by its serial number in the simulation.
    Attempt(u64),
    /// A person's request, by its place in [`World::requests`].
    Request(usize),
    Admission,
    Displacement,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum HostStatus {
    Up,
    Stopping,
    /// It does nothing, and its lease has run out. It keeps all that it has in memory.
    Frozen,
    /// Its lease lasts until it recovers.
    Crashed,
}

#[derive(Clone)]
pub(super) struct Host {
    pub status: HostStatus,
    pub lease: i64,
    pub keys: KeyLedger,
    pub drivers: BTreeMap<RunId, Driver>,
    pub queued_commits: VecDeque<(Commit, QueuedWrites)>,
    /// What the store has said, on its way back.
    pub answers: VecDeque<(RunId, QueuedWrites, Result<Backlog, CommitError>)>,
    pub backlog: Backlog,
}

#[derive(Clone)]
pub(super) struct Driver {
    protocol: Protocol<Asker>,
    pub attempts: Vec<Attempt>,
    pub reads: Vec<(AttemptId, BatchRequest)>,
    pub looks: Vec<(AttemptId, AwaitedEvent)>,
    /// Those that wait to hear which version of a plug-in they have.
    pub look_ups: Vec<AttemptId>,
    /// Set once an attempt begins a blob.
    pub holder: Option<Holder>,
    is_awake: bool,
    pub timer: Option<Instant>,
}

impl Host {
    pub(super) fn new(lease: i64) -> Self {
        Self {
            status: HostStatus::Up,
            lease,
            keys: KeyLedger::default(),
            drivers: BTreeMap::new(),
            queued_commits: VecDeque::new(),
            answers: VecDeque::new(),
            backlog: Backlog::default(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.status, HostStatus::Up | HostStatus::Stopping)
    }
}

impl Driver {
    pub(super) fn new(protocol: Protocol<Asker>) -> Self {
        Self {
            protocol,
            attempts: Vec::new(),
            reads: Vec::new(),
            looks: Vec::new(),
            look_ups: Vec::new(),
            holder: None,
            is_awake: true,
            timer: None,
        }
    }

    pub(super) fn send(&mut self, input: Input<Asker>) {
        self.protocol.receive(input);
        self.is_awake = true;
    }

    pub(super) fn can_step(&self, now: Instant) -> bool {
        self.is_awake || self.timer.is_some_and(|timer| timer <= now)
    }
}

pub(super) fn restore(database: &MemoryDatabase, stored: &StoredRun) -> Machine {
    let contents = database.contents(TENANT, stored.documents()).expect("a stored run's large values are stored");
    Machine::restore(&stored.state, &stored.parts, &contents).expect("a stored run can be read")
}

impl World<'_> {
    pub(super) fn driver(&mut self, host: usize, run: RunId) -> &mut Driver {
        self.hosts[host].drivers.get_mut(&run).expect("the host drives the run")
    }

    /// Steps a run's protocol. It sometimes stops early, so that inputs pile up between two steps.
    pub(super) fn drive(&mut self, host: usize, run: RunId) {
        let env = Env {
            now: self.now,
            policy: &self.setup.policy,
            public_url: "",
            storage: self.storage,
            long_work: &InPlace,
        };
        let moment = Moment { env, instant: self.instant() };
        let mut actions = Vec::new();
        loop {
            let next = self.driver(host, run).protocol.step(&moment, &mut actions);
            for action in actions.drain(..) {
                self.carry_out(host, run, action);
            }
            match next {
                Next::Step if self.one_in(8) => return self.driver(host, run).is_awake = true,
                Next::Step => {}
                Next::Wait(limit) => {
                    let driver = self.driver(host, run);
                    driver.is_awake = false;
                    driver.timer = limit.map(|limit| moment.instant + limit);
                    return;
                }
                Next::Rest { .. } => {
                    assert!(self.driver(host, run).attempts.is_empty(), "a run was let go with an attempt under way");
                    return self.drop_driver(host, run);
                }
                Next::Abandon => {
                    self.setup.meet("abandoned run");
                    return self.drop_driver(host, run);
                }
            }
        }
    }

    fn carry_out(&mut self, host: usize, run: RunId, action: Action<Asker>) {
        match action {
            Action::Commit(request) => self.queue_commit(host, run, *request),
            Action::Publish(_) => {
                let status = self.driver(host, run).protocol.machine().status();
                self.ledger.published(run, status);
            }
            Action::StartAttempt(start) if start.spec.is_look_up() => {
                self.driver(host, run).look_ups.push(start.spec.id)
            }
            Action::StartAttempt(start) => self.start_attempt(host, run, start),
            Action::ReadBatch(id, request) => self.driver(host, run).reads.push((id, *request)),
            Action::ReadEvent(id, awaited) => self.driver(host, run).looks.push((id, *awaited)),
            Action::Reply(Asker::Admission, _) => _ = self.hosts[host].backlog.admitting.remove(&run),
            Action::Reply(Asker::Displacement, _) => {}
            Action::AbortAttempt(id) => self.abort_attempt(host, run, id),
            Action::Release(Asker::Attempt(serial)) => self.release_attempt(host, run, serial),
            Action::Reply(Asker::Request(number), result) => self.request_answered(number, result),
            Action::Release(_) | Action::Reply(..) => panic!("an answer went to the wrong kind of asker"),
        }
    }

    fn drop_driver(&mut self, host: usize, run: RunId) {
        let state = &mut self.hosts[host];
        let driver = state.drivers.remove(&run).expect("the host drives the run");
        for claims in driver.attempts.iter().filter_map(Attempt::held_claims) {
            state.keys.release(claims);
        }
        if state.backlog.admitting.remove(&run) {
            state.backlog.look_everywhere();
        }
        self.bucket.releases.extend(driver.holder);
        self.requests_unanswered(host, run);
    }

    fn queue_commit(&mut self, host: usize, run: RunId, request: CommitRequest) {
        let CommitRequest { run: change, kv, rerunnable, cache, spawns } = request;
        assert!(spawns.is_empty(), "no flow here starts other runs");
        if let Some(attempt) = rerunnable {
            self.release_claims_of(host, run, attempt);
        } else if kv.writes.values().any(|write| !matches!(write, stepbox_core::kv::Write::Add(_))) {
            self.setup.meet("deferred write");
        }
        match self.hosts[host].keys.admit(&kv, rerunnable.is_some()) {
            Ok(writes) => {
                let write = RunWrite::new(run, change, &BTreeSet::new());
                if !write.pieces.is_empty() {
                    self.setup.meet("large value");
                }
                let mut commit = Commit::new(self.setup.tenant.clone(), vec![write]);
                commit.kv = kv;
                commit.cache = cache;
                self.hosts[host].queued_commits.push_back((commit, writes));
            }
            Err(Conflict) => self.finish_commit(host, run, Err(CommitError::Conflict)),
        }
    }

    /// The store takes the host's oldest queued commit, or fails to.
    pub(super) fn apply_commit(&mut self, host: usize) {
        let (commit, writes) = self.hosts[host].queued_commits.pop_front().expect("a commit is queued");
        let run = commit.runs[0].id;
        let backlog = Backlog::after(&commit);
        let taken = match commit.runs[0].checkpoint.coordination.place {
            Some(PlaceChange::Take { limits, .. }) => limits,
            _ => None,
        };
        let loses_answer = self.fault_one_in(30);
        let mut result = if self.fault_one_in(12) || (loses_answer && self.one_in(3)) {
            Err(CommitError::Store(Error::Unavailable("it is simulated to be away".into())))
        } else {
            self.ledger.commit(&mut self.database, self.hosts[host].lease, commit)
        };
        if let Err(CommitError::BlobIsMissing { .. }) = result {
            self.setup.meet("commit after its blob was swept");
        }
        self.check_named_blobs();
        self.check_places(run, taken.filter(|_| result.is_ok()));
        if loses_answer {
            result = Err(CommitError::Unknown);
            self.requests_may_have_landed(host, Some(run));
        }
        self.hosts[host].answers.push_back((run, writes, result.map(|()| backlog)));
    }

    pub(super) fn answer_commit(&mut self, host: usize) {
        let (run, writes, result) = self.hosts[host].answers.pop_front().expect("an answer is on its way");
        self.hosts[host].keys.settle(writes);
        let backlog = &mut self.hosts[host].backlog;
        // After a lost answer the real host has lost its lease, and after an outage its dispatcher begins again.
        if matches!(result, Err(CommitError::Unknown | CommitError::Store(_))) {
            backlog.look_everywhere();
        }
        let result = result.map(|more| backlog.add(more));
        self.finish_commit(host, run, result);
    }

    fn finish_commit(&mut self, host: usize, run: RunId, result: Result<(), CommitError>) {
        let is_duplicate = matches!(result, Err(CommitError::Duplicate));
        let outcome = match result {
            Ok(()) => CommitOutcome::Committed,
            Err(error) => error.outcome(|| Duration::from_millis(1)),
        };
        self.setup.meet(match outcome {
            CommitOutcome::Refused if !is_duplicate => "refused place",
            CommitOutcome::Committed => "commit",
            CommitOutcome::Conflict => "conflict",
            CommitOutcome::Unavailable { .. } => "failed commit",
            CommitOutcome::Fenced => "fenced commit",
            CommitOutcome::Refused => "duplicate start",
            CommitOutcome::Unknown => "lost answer",
        });
        self.driver(host, run).send(Input::CommitFinished(outcome));
    }

    pub(super) fn has_runs_to_take_up(&self, host: usize) -> bool {
        let state = &self.hosts[host];
        if self.database.next_wake(state.lease, TENANT).is_some_and(|wake| wake <= self.now) {
            return true;
        }
        // The host looks for these only now and then, which here is once it is idle.
        state.drivers.is_empty() && !self.database.abandoned(state.lease, TENANT).is_empty()
    }

    pub(super) fn take_up_due_runs(&mut self, host: usize) {
        let lease = self.hosts[host].lease;
        let mut runs = self.database.claim_due(lease, TENANT, self.now, 10);
        runs.extend(self.database.abandoned(lease, TENANT));
        for run in runs {
            self.activate(host, run);
        }
    }

    /// Sees that `host` drives a stored run, unless another host holds it. Says whether it does.
    pub(super) fn activate(&mut self, host: usize, run: RunId) -> bool {
        if self.hosts[host].drivers.contains_key(&run) {
            return true;
        }
        let stored = self.database.state(self.hosts[host].lease, TENANT, run).expect("the run is stored");
        if stored.held_elsewhere {
            return false;
        }
        let mut machine = restore(&self.database, &stored);
        machine.bind(self.setup.flow.clone()).expect("a stored run finds its flow");
        machine.dequeue(self.is_paused, self.now);
        let protocol = Protocol::resume(machine, stored.revision, Ok(()), Waits::InStore);
        self.hosts[host].drivers.insert(run, Driver::new(protocol));
        true
    }

    pub(super) fn crash(&mut self, host: usize) {
        self.setup.meet("crash");
        self.requests_may_have_landed(host, None);
        self.requests_cut_off(host);
        self.hosts[host] = Host { status: HostStatus::Crashed, ..Host::new(self.hosts[host].lease) };
    }

    pub(super) fn freeze_past_lease(&mut self, host: usize) {
        self.setup.meet("expired lease");
        self.database.expire(self.hosts[host].lease);
        self.hosts[host].status = HostStatus::Frozen;
    }

    pub(super) fn begin_shutdown(&mut self, host: usize) {
        self.setup.meet("shutdown");
        self.hosts[host].status = HostStatus::Stopping;
        for driver in self.hosts[host].drivers.values_mut() {
            driver.send(Input::Drain(Drain::Shutdown));
        }
    }

    pub(super) fn recover(&mut self, host: usize) {
        // It mostly stays frozen while the others have work, so that they get ahead of it.
        let others_are_busy = self.hosts.iter().any(|other| other.is_running() && !other.drivers.is_empty());
        if self.hosts[host].status == HostStatus::Frozen && others_are_busy && !self.one_in(6) {
            return;
        }
        let state = &mut self.hosts[host];
        if state.status == HostStatus::Stopping {
            self.database.release(state.lease, TENANT);
        }
        self.database.expire(state.lease);
        state.lease = self.database.join();
        state.status = HostStatus::Up;
        state.backlog.look_everywhere();
    }
}

//! The people who start runs and operate on them, through any host.

use std::time::Duration;

use serde_json::json;
use stepbox_core::history::RunStatus;
use stepbox_core::machine::{Machine, Operation, Requester, Sighting, Start, Verdict};
use stepbox_core::protocol::{Drain, Input, OperationError, Protocol, Waits};
use stepbox_store::RunId;

use super::hosts::{Asker, Driver, HostStatus};
use super::rules::{Entry, stored_run};
use super::world::World;

#[derive(Debug, Clone)]
pub(super) struct Request {
    pub run: RunId,
    /// Its place in [`World::requests`], or that of the request which it repeats.
    pub number: usize,
    pub operation: Operation,
    /// The one entry that its sender means it for, if there is one.
    pub meant_for: Option<Entry>,
    pub has_key: bool,
    /// How its sender saw the run, if it is to be refused once that has changed.
    pub seen: Option<Sighting>,
    pub state: RequestState,
    /// Whether it was with a driver whose commit got no answer.
    pub may_have_landed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RequestState {
    Unsent,
    SentTo(usize),
    Done,
    Refused,
}

impl Request {
    pub(super) fn is_unsent(&self) -> bool {
        self.state == RequestState::Unsent
    }
}

impl World<'_> {
    pub(super) fn any_host_that_is_up(&mut self) -> usize {
        let up = self.hosts.iter().enumerate().filter(|(_, host)| host.status == HostStatus::Up);
        let up: Vec<usize> = up.map(|(number, _)| number).collect();
        self.random.choice(up).expect("a host is up")
    }

    pub(super) fn start_run(&mut self) {
        self.starts_left -= 1;
        let host = self.any_host_that_is_up();
        self.newest_id = self.newest_id.next(self.now, 0);
        let id = self.newest_id;
        // A large input is stored apart, and makes the state be stored row by row.
        let padding = "x".repeat(if self.one_in(12) { 8000 } else { 0 });
        let input =
            json!({ "flag": self.random.bool(), "items": vec![0; self.random.usize(0..=2)], "padding": padding });
        let key = self.one_in(4).then(|| "one key".to_owned());
        // A host may not have heard of an unpause yet.
        let concurrency_key = self.setup.flow.concurrency.as_ref().map(|_| input["flag"].to_string());
        let is_queued = self.is_paused || self.one_in(if concurrency_key.is_some() { 2 } else { 30 });
        let begins_at = self.one_in(20).then(|| self.now + Duration::from_millis(self.random.u64(0..20)));
        if is_queued {
            self.setup.meet("queued run");
        }
        let start = Start { id: id.to_string(), key, is_queued, concurrency_key, begins_at, ..Start::default() };
        let machine = Machine::start(self.setup.flow.clone(), input, start, self.now);
        let mut driver = Driver::new(Protocol::start(machine, Waits::InStore, self.instant()));
        if self.one_in(20) {
            driver.send(Input::Drain(Drain::Postpone));
        }
        self.hosts[host].drivers.insert(id, driver);
    }

    pub(super) fn maybe_pause_or_unpause(&mut self) {
        if self.is_paused && self.one_in(20) {
            self.unpause();
        } else if self.fault_one_in(300) {
            self.is_paused = true;
        }
    }

    pub(super) fn unpause(&mut self) {
        self.is_paused = false;
        self.look_everywhere();
    }

    /// Now and then, someone cancels or signals a run that is not waiting for them.
    pub(super) fn maybe_interfere(&mut self) {
        if self.operations_left == 0 || !self.one_in(60) {
            return;
        }
        let Some((run, _)) = self.random.choice(self.ledger.stored_runs().collect::<Vec<_>>()) else { return };
        self.operations_left -= 1;
        let operation = if self.random.bool() { (Operation::Cancel, None) } else { self.signal(run) };
        self.request(run, operation);
    }

    /// Gives a resting run what it waits for, and says whether there was one.
    pub(super) fn attend_to_resting_runs(&mut self) -> bool {
        self.check_nothing_is_left_behind();
        for (run, status) in self.ledger.stored_runs().collect::<Vec<_>>() {
            let operation = match status {
                RunStatus::Waiting if self.ledger.awaits_event(&self.database, run) => {
                    if self.ledger.has_timer(run) && self.random.bool() {
                        continue;
                    }
                    self.publish_event();
                    return true;
                }
                // The signal may also be left to time out.
                RunStatus::Waiting if self.ledger.awaits_signal(&self.database, run) => {
                    if self.ledger.has_timer(run) && self.random.bool() {
                        continue;
                    }
                    self.signal(run)
                }
                RunStatus::Parked | RunStatus::Failed if self.operations_left > 0 => {
                    self.operations_left -= 1;
                    self.intervention(run)
                }
                _ => continue,
            };
            self.request(run, operation);
            return true;
        }
        false
    }

    /// A signal for any wait, or for one that this person has seen open.
    fn signal(&mut self, run: RunId) -> (Operation, Option<Entry>) {
        let payload = json!(format!("request {}", self.requests.len())).into();
        if let Some((token, meant_for)) = self.random.choice(self.ledger.links(run)).filter(|_| self.one_in(2)) {
            self.setup.meet("link");
            return (Operation::Link { token, payload }, Some(meant_for));
        }
        let seen_open = self.random.choice(self.ledger.waiting_entries(run)).filter(|_| self.one_in(2));
        let meant_for = seen_open.as_ref().map(|(entry, _)| *entry);
        (Operation::Signal { name: "go".into(), payload, wait: seen_open.map(|(_, named)| named) }, meant_for)
    }

    fn intervention(&mut self, run: RunId) -> (Operation, Option<Entry>) {
        let seen_parked = self.random.choice(self.ledger.parked_entries(run));
        let meant_for = seen_parked.as_ref().map(|(entry, _)| *entry);
        let resolve = |verdict| Operation::Resolve { verdict, step: seen_parked.map(|(_, named)| named) };
        let operation = match self.random.u32(0..5) {
            0 => resolve(Verdict::Succeeded(json!(format!("request {}", self.requests.len())))),
            1 => resolve(Verdict::Failed),
            2 => resolve(Verdict::Retry),
            3 => Operation::Cancel,
            _ => Operation::Resume { upgrade: None, in_bulk: false },
        };
        (operation, meant_for)
    }

    fn request(&mut self, run: RunId, (operation, meant_for): (Operation, Option<Entry>)) {
        let has_key = !matches!(operation, Operation::Link { .. }) && self.random.bool();
        let number = self.requests.len();
        let is_signal = matches!(operation, Operation::Link { .. } | Operation::Signal { .. });
        let seen = (!is_signal && self.one_in(3)).then(|| {
            let stored = stored_run(&self.database, run);
            Sighting::of(stored.status, &stored.unsettled, &stored.actions)
        });
        let state = RequestState::Unsent;
        let request = Request { run, number, operation, meant_for, has_key, seen, state, may_have_landed: false };
        self.ledger.requested(&request);
        self.requests.push(request.clone());
        // A request that is safe to repeat is sometimes sent twice, and the two may overtake each other.
        let is_safe_to_repeat = has_key
            || seen.is_some()
            || match &request.operation {
                Operation::Link { .. } => true,
                Operation::Signal { wait, .. } => wait.is_some(),
                _ => false,
            };
        if is_safe_to_repeat && self.one_in(3) {
            self.setup.meet("repeated operation");
            self.requests.push(request);
        }
    }

    pub(super) fn send_request(&mut self, index: usize) {
        let host = self.any_host_that_is_up();
        let Request { run, number, operation, has_key, seen, .. } = self.requests[index].clone();
        if self.activate(host, run) {
            self.requests[index].state = RequestState::SentTo(host);
            let by = Requester {
                name: Some(number.to_string()),
                idempotency_key: has_key.then(|| number.to_string()),
                seen,
            };
            self.driver(host, run).send(Input::Operation(Box::new(operation), by, Asker::Request(index)));
            return;
        }
        self.setup.meet("hand-over");
        let drain = if matches!(operation, Operation::Cancel) { Drain::HandOverNow } else { Drain::HandOver };
        for holder in self.hosts.iter_mut().filter_map(|host| host.drivers.get_mut(&run)) {
            holder.send(Input::Drain(drain));
        }
    }

    pub(super) fn request_answered(&mut self, number: usize, result: Result<(), OperationError>) {
        self.setup.meet(if result.is_ok() { "operation" } else { "refused operation" });
        self.requests[number].state = if result.is_ok() { RequestState::Done } else { RequestState::Refused };
    }

    /// A driver has gone without answering. That is taken to mean that nothing changed, so they are sent again.
    pub(super) fn requests_unanswered(&mut self, host: usize, run: RunId) {
        for request in &mut self.requests {
            if request.run == run && request.state == RequestState::SentTo(host) {
                request.state = RequestState::Unsent;
            }
        }
    }

    /// A host has crashed, so its callers get an error.
    pub(super) fn requests_cut_off(&mut self, host: usize) {
        for request in self.requests.iter_mut().filter(|request| request.state == RequestState::SentTo(host)) {
            request.state = RequestState::Refused;
        }
    }

    /// The answer to a commit of `run`, or to all of the host's commits, is lost.
    pub(super) fn requests_may_have_landed(&mut self, host: usize, run: Option<RunId>) {
        for request in &mut self.requests {
            if request.state == RequestState::SentTo(host) && run.is_none_or(|run| run == request.run) {
                request.may_have_landed = true;
            }
        }
    }
}

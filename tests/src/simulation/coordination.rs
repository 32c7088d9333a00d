//! Places and events: each host's background work, and the rules that must hold of them.
//!
//! A host looks only where the real one would have a hint, so a hint that is missing leaves a run behind.

use std::collections::BTreeSet;

use stepbox_core::coordination::{Event, PlaceLimits, WhenFull};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::machine::{Operation, Requester};
use stepbox_core::protocol::{Drain, Input};
use stepbox_store::{Commit, EventStage, Filter, Line, MemoryDatabase, RunId};

use super::flows::{EMITTED, EVENT};
use super::hosts::Asker;
use super::world::{TENANT, World};

/// Those that the flows' `concurrency` gives.
const KEYS: [&str; 2] = ["false", "true"];

#[derive(Clone, Default)]
pub(super) struct Backlog {
    pub keys: BTreeSet<String>,
    pub has_events: bool,
    /// The runs that have been offered a place, and have not answered.
    pub admitting: BTreeSet<RunId>,
}

impl Backlog {
    pub(super) fn look_everywhere(&mut self) {
        self.keys.extend(KEYS.map(String::from));
        self.has_events = true;
    }

    /// What `commit` gives its host to do, once that hears that it has landed.
    pub(super) fn after(commit: &Commit) -> Self {
        let checkpoint = &commit.runs[0].checkpoint;
        let key =
            checkpoint.coordination.place.as_ref().and_then(|change| change.key_to_look_at(checkpoint.summary.status));
        Self {
            keys: key.map(String::from).into_iter().collect(),
            has_events: !commit.events.is_empty(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.has_events |= other.has_events;
    }
}

fn runs(database: &MemoryDatabase) -> Vec<(RunId, RunSummary)> {
    let runs = database.runs(TENANT, &Filter { limit: u32::MAX, ..Filter::default() });
    runs.into_iter().map(|run| (RunId::parse(&run.id).expect("an id"), run)).collect()
}

fn has_begun(run: &RunSummary) -> bool {
    !run.status.has_ended() && run.status != RunStatus::Queued
}

impl World<'_> {
    pub(super) fn look_everywhere(&mut self) {
        for host in &mut self.hosts {
            host.backlog.look_everywhere();
        }
    }

    pub(super) fn maybe_change_limits(&mut self) {
        if self.setup.flow.concurrency.is_some() && self.fault_one_in(100) {
            self.setup.meet("changed limit");
            let limits = PlaceLimits {
                per_key: self.random.u32(1..=2),
                total: self.random.choice([None, Some(1), Some(2)]).flatten(),
            };
            self.limits = Some(limits).filter(|_| !self.one_in(5));
            self.look_everywhere();
        }
    }

    pub(super) fn serve_queues(&mut self, host: usize) {
        let mut keys = std::mem::take(&mut self.hosts[host].backlog.keys);
        if self.is_paused {
            return;
        }
        self.see_to_rivals(host);

        let flow = &self.setup.flow.name;
        let places = self.database.coordination(TENANT);
        let mut room = usize::MAX;
        if let Some(total) = self.limits.and_then(|limits| limits.total) {
            keys = KEYS.map(String::from).into();
            room = (total as usize).saturating_sub(places.holders(flow).count());
        }
        let limit = self.limits.map_or(u32::MAX, |limits| limits.per_key);
        let fronts = keys.iter().flat_map(|key| places.line(Line { tenant: TENANT, flow, key }, limit));
        let ready: Vec<_> = fronts.filter(|entry| !entry.is_holding).take(room).collect();
        for entry in ready {
            if self.send_own_operation(host, entry.run, Operation::Admit(self.limits), Asker::Admission) {
                self.hosts[host].backlog.admitting.insert(entry.run);
            } else {
                self.hosts[host].backlog.look_everywhere();
            }
        }
    }

    fn see_to_rivals(&mut self, host: usize) {
        let flow = &self.setup.flow.name;
        for rival in self.database.coordination(TENANT).rivals(flow) {
            let line =
                self.database.coordination(TENANT).line(Line { tenant: TENANT, flow, key: &rival.key }, u32::MAX);
            let position = line.iter().position(|entry| entry.run == rival.run).expect("a rival is queued");
            let too_many = self.limits.map_or(0, |limits| (position + 1).saturating_sub(limits.per_key as usize));
            let displaced = if rival.when_full == WhenFull::Skip {
                &line[position..][..too_many.min(1)]
            } else {
                &line[..too_many]
            };
            for entry in displaced {
                self.setup.meet("displaced run");
                if !self.send_own_operation(
                    host,
                    entry.run,
                    Operation::Displace("displace".into()),
                    Asker::Displacement,
                ) {
                    for holder in self.hosts.iter_mut().filter_map(|host| host.drivers.get_mut(&entry.run)) {
                        holder.send(Input::Drain(Drain::HandOverNow));
                    }
                }
            }
            self.database.change_coordination(TENANT, |places| places.settle_rival(rival.run));
        }
    }

    /// Says whether the host could take the run.
    fn send_own_operation(&mut self, host: usize, run: RunId, operation: Operation, asker: Asker) -> bool {
        let is_here = self.activate(host, run);
        if is_here {
            self.driver(host, run).send(Input::Operation(Box::new(operation), Requester::default(), asker));
        }
        is_here
    }

    pub(super) fn publish_event(&mut self) {
        let host = self.any_host_that_is_up();
        let payload = format!("\"event {}\"", self.ledger.next_serial());
        let mut commit = Commit::new(self.setup.tenant.clone(), Vec::new());
        commit.events.push(Event {
            name: EVENT.into(),
            key: String::new(),
            payload,
            sequence: self.now.as_microsecond(),
            chain: 1,
        });
        self.database.commit(self.hosts[host].lease, commit).expect("an event is taken");
        self.hosts[host].backlog.has_events = true;
    }

    pub(super) fn wake_waiters(&mut self, host: usize) {
        self.hosts[host].backlog.has_events = false;
        let events = self.database.coordination(TENANT).events_at(EventStage::ToWake);
        self.database.wake_waiters(TENANT, &events);
        self.database
            .change_coordination(TENANT, |events| events.move_events(i64::MAX, EventStage::ToWake, EventStage::Done));
    }

    pub(super) fn read_event(&mut self, host: usize, run: RunId) {
        let (id, awaited) = self.driver(host, run).looks.remove(0);
        let found = self.database.coordination(TENANT).next_event(&awaited);
        self.driver(host, run).send(Input::EventRead(id, Box::new(Ok(found))));
    }

    /// After each commit, by the statuses that the store has. `taken` are the limits that its run has just taken a place under.
    pub(super) fn check_places(&self, run: RunId, taken: Option<PlaceLimits>) {
        let flow = &self.setup.flow;
        if flow.concurrency.is_none() {
            return;
        }
        let (runs, places) = (runs(&self.database), self.database.coordination(TENANT));
        let begun: BTreeSet<_> = runs.iter().filter(|(_, run)| has_begun(run)).map(|(id, _)| *id).collect();
        let holders: BTreeSet<_> = places.holders(&flow.name).map(|(id, _)| id).collect();
        assert_eq!(begun, holders, "the runs under way are not those that hold places");
        let unfinished =
            runs.iter().filter(|(_, run)| !run.status.has_ended() && (has_begun(run) || run.wakes_at.is_none()));
        let unfinished: BTreeSet<_> = unfinished.map(|(id, _)| *id).collect();
        assert_eq!(unfinished, places.placed_runs().collect(), "a place has leaked, or a queued run has none");

        let Some(limits) = taken else { return };
        self.setup.meet("taken place");
        let key = &runs.iter().find(|(id, _)| *id == run).expect("the run is stored").1.concurrency_key;
        let others = || runs.iter().filter(|(id, other)| *id != run && has_begun(other));
        assert!(
            others().filter(|(_, other)| other.concurrency_key == *key).count() < limits.per_key as usize,
            "a key has passed its limit"
        );
        assert!(limits.total.is_none_or(|total| others().count() < total as usize), "a flow has passed its total");
    }

    /// Whenever nothing happens without a person or a timer.
    pub(super) fn check_nothing_is_left_behind(&self) {
        let runs = runs(&self.database);
        let begun = || runs.iter().filter(|(_, run)| has_begun(run));
        for (id, run) in &runs {
            if run.status == RunStatus::Queued && run.wakes_at.is_none() {
                self.setup.meet("run that waits for a place");
                let under_key =
                    begun().filter(|(_, other)| other.concurrency_key == run.concurrency_key).count() as u32;
                let is_full = |limits: PlaceLimits| {
                    under_key >= limits.per_key || limits.total.is_some_and(|total| begun().count() as u32 >= total)
                };
                assert!(self.limits.is_some_and(is_full), "a queued run waits beside a free place");
            }
            self.check_taken_events(*id, run);
        }
        let emitted =
            self.database.coordination(TENANT).events().filter(|event| event.payload.contains(EMITTED)).count();
        assert_eq!(emitted, self.ledger.emits(), "an event was not emitted exactly once");
    }

    /// A run has taken the first few of the events since its start, each once, and waits only if that is all of them.
    fn check_taken_events(&self, id: RunId, run: &RunSummary) {
        let since_start =
            self.database.coordination(TENANT).events().filter(|event| event.published_at() >= run.started_at);
        let mut published: Vec<_> = since_start.map(|event| event.payload.clone()).collect();
        let mut taken = self.ledger.taken_events(id);
        if !run.awaiting_events.is_empty() && run.status != RunStatus::Running {
            assert_eq!(taken.len(), published.len(), "a run waits for an event that has come");
        }
        if !taken.is_empty() {
            self.setup.meet("taken event");
        }
        published.truncate(taken.len());
        published.sort();
        taken.sort();
        assert_eq!(taken, published, "an event was lost, or taken twice");
    }
}

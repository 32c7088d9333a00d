//! What must hold in every schedule. It is judged by what the store and the outside world hold, and never by what
//! the protocol believes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use stepbox_core::blob::Blob;
use stepbox_core::explore::Ending;
use stepbox_core::failure::Failure;
use stepbox_core::flow::{Call, Flow, Kind, Wait};
use stepbox_core::history::{ExactRun, RunStatus, RunSummary, StepStatus};
use stepbox_core::json::Digest;
use stepbox_core::kv::{self, Scan};
use stepbox_core::machine::{AttemptResult, AttemptSpec, Operation, StepRef, Verdict};
use stepbox_core::protocol::OutsideWrite;
use stepbox_store::{Commit, CommitError, CostQuery, MemoryDatabase, RunId};

use super::flows::role;
use super::hosts::restore;
use super::people::{Request, RequestState};
use super::world::{Setup, TENANT};

/// A key that attempts of all runs read and raise.
pub(super) const COUNTER: &str = "counter";
/// A prefix that attempts of all runs scan and add to.
pub(super) const SEATS: &str = "seat/";
/// A key that attempts which write outside add to without reading it.
pub(super) const TOTAL: &str = "total";
const MARKERS: &str = "marker/";

/// The key that only the attempt with this output writes.
pub(super) fn marker(output: u64) -> String {
    format!("{MARKERS}{output}")
}

/// What an attempt did.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Deed {
    Nothing,
    /// It wrote a key without reading any.
    SetKey,
    Counted {
        seen: i64,
    },
    TookSeat {
        seen: i64,
    },
    WroteOutside,
}

impl Deed {
    fn leaves_marker(self) -> bool {
        matches!(self, Self::SetKey | Self::Counted { .. } | Self::TookSeat { .. })
    }
}

/// A place in the history, and whether this is its compensation.
pub(super) type Entry = (u64, bool);

/// The part of a stored visit that the rules read.
#[derive(Deserialize)]
struct StoredVisit {
    id: String,
    visit: u32,
    item: Option<u64>,
    status: StepStatus,
    with: Option<StoredArguments>,
    output: Option<Value>,
    attempts: Vec<StoredAttempt>,
    fallback: Option<StoredAttempt>,
    plugin: Option<String>,
    digest: Option<String>,
    error: Option<Failure>,
}

#[derive(Deserialize)]
struct StoredAttempt {
    fuel: u64,
    recording: Option<u64>,
}

#[derive(Deserialize)]
struct StoredArguments {
    /// The URL of a signal link, in a `set` step.
    link: Option<String>,
}

impl StoredVisit {
    fn named(&self, is_compensation: bool) -> StepRef {
        let mut named = StepRef::new(&self.id).visit(self.visit);
        if let Some(item) = self.item {
            named = named.item(item);
        }
        if is_compensation { named.compensation() } else { named }
    }

    /// The number of the person's request that answered it.
    fn answering_request(&self) -> Option<usize> {
        self.output.as_ref()?.as_str()?.strip_prefix("request ")?.parse().ok()
    }

    /// The number that the attempt or fallback which answered it returned.
    fn attempt_output(&self) -> Option<u64> {
        self.output.as_ref()?.as_u64()
    }
}

/// What is known of one run.
#[derive(Clone, Default)]
struct RunFacts {
    /// As the store has them.
    status: Option<RunStatus>,
    has_timer: bool,
    history: BTreeMap<Entry, Rc<StoredVisit>>,
    /// By `NAME/OWNER`, the digest that the history first had.
    plugins: BTreeMap<String, String>,
    /// How often the world has seen each entry's write.
    writes: BTreeMap<Entry, u32>,
    /// The entries with a write whose outcome no attempt has reported, and how many such writes each has.
    unknown_writes: BTreeMap<Entry, u32>,
    /// The entries that a person has sent a verdict on.
    judged: BTreeSet<Entry>,
    /// How often a person has asked for another try.
    retries: u32,
    /// Whether it has ended or parked before. `explore` does not look past that.
    has_rested: bool,
}

#[derive(Clone)]
pub(super) struct Ledger<'a> {
    setup: &'a Setup,
    runs: BTreeMap<RunId, RunFacts>,
    serial: u64,
    /// By output, what each attempt that succeeded did, and whether the store has its output.
    outputs: Vec<(Deed, bool)>,
    /// What the shared keys must hold, by the outputs that the store has.
    counter: i64,
    seats: i64,
    total: i64,
    markers: usize,
    has_keyed_run: bool,
    /// That of each attempt that a history has ever had. No two attempts burn the same.
    recorded_fuel: BTreeSet<u64>,
    /// Those in the outputs that the store has.
    pub named_blobs: BTreeSet<Digest>,
    /// By request, the entry that it is meant for, if any, and the entry that it has answered.
    answers: BTreeMap<usize, (Option<Entry>, Option<Entry>)>,
}

fn call<'f>(flow: &'f Flow, label: &str, is_compensation: bool) -> Option<&'f Call> {
    flow.find(label).and_then(|step| if is_compensation { step.compensate.as_ref() } else { step.call() })
}

/// Added steps, and their compensations, write keys.
fn component<'f>(flow: &'f Flow, label: &str, is_compensation: bool) -> Option<&'f str> {
    if label.contains("added") { Some("keys") } else { role(&call(flow, label, is_compensation)?.callee) }
}

/// Such a step can pass on the output of one of its branches.
fn is_parallel(flow: &Flow, label: &str) -> bool {
    flow.find(label).is_some_and(|step| matches!(step.kind, Kind::Parallel { .. }))
}

fn is_fan_out(flow: &Flow, label: &str) -> bool {
    flow.find(label).is_some_and(|step| matches!(step.kind, Kind::FanOut(..)))
}

fn waits_for_signal(flow: &Flow, label: &str) -> bool {
    flow.find(label).is_some_and(|step| matches!(step.kind, Kind::Wait(Wait::Signal { .. })))
}

fn emits(flow: &Flow, label: &str) -> bool {
    flow.find(label).is_some_and(|step| matches!(step.kind, Kind::Emit(_)))
}

fn has_compensation(flow: &Flow, label: &str) -> bool {
    component(flow, label, true).is_some()
}

pub(super) fn stored_run(database: &MemoryDatabase, run: RunId) -> ExactRun {
    let stored = database.state(0, TENANT, run).expect("the run is stored");
    restore(database, &stored).view(Vec::new())
}

impl<'a> Ledger<'a> {
    pub(super) fn new(setup: &'a Setup) -> Self {
        Self {
            setup,
            runs: BTreeMap::new(),
            serial: 0,
            outputs: Vec::new(),
            counter: 0,
            seats: 0,
            total: 0,
            markers: 0,
            has_keyed_run: false,
            recorded_fuel: BTreeSet::new(),
            named_blobs: BTreeSet::new(),
            answers: BTreeMap::new(),
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(super) fn stored_runs(&self) -> impl Iterator<Item = (RunId, RunStatus)> {
        self.runs.iter().filter_map(|(id, facts)| Some((*id, facts.status?)))
    }

    pub(super) fn has_timer(&self, run: RunId) -> bool {
        self.runs[&run].has_timer
    }

    pub(super) fn awaits_signal(&self, database: &MemoryDatabase, run: RunId) -> bool {
        !stored_run(database, run).awaiting.is_empty()
    }

    pub(super) fn awaits_event(&self, database: &MemoryDatabase, run: RunId) -> bool {
        !stored_run(database, run).awaiting_events.is_empty()
    }

    /// How many `emit` steps have succeeded, in all runs.
    pub(super) fn emits(&self) -> usize {
        let visits = self.runs.values().flat_map(|facts| facts.history.values());
        visits.filter(|visit| visit.status == StepStatus::Succeeded && emits(&self.setup.flow, &visit.id)).count()
    }

    /// The payloads, as JSON, that the run's waits have taken.
    pub(super) fn taken_events(&self, run: RunId) -> Vec<String> {
        let waits_for_event =
            |label| self.setup.flow.find(label).is_some_and(|step| matches!(step.kind, Kind::Wait(Wait::Event(_))));
        let waits = self.runs[&run]
            .history
            .values()
            .filter(|visit| waits_for_event(&visit.id) && visit.answering_request().is_none());
        waits.filter_map(|visit| Some(visit.output.as_ref()?.to_string())).collect()
    }

    fn entries_where(&self, run: RunId, is_wanted: impl Fn(&StoredVisit) -> bool) -> Vec<(Entry, StepRef)> {
        let wanted = self.runs[&run].history.iter().filter(|(_, visit)| is_wanted(visit));
        wanted.map(|(entry, visit)| (*entry, visit.named(entry.1))).collect()
    }

    pub(super) fn waiting_entries(&self, run: RunId) -> Vec<(Entry, StepRef)> {
        self.entries_where(run, |visit| visit.status == StepStatus::Waiting)
    }

    pub(super) fn parked_entries(&self, run: RunId) -> Vec<(Entry, StepRef)> {
        self.entries_where(run, |visit| visit.status == StepStatus::Parked)
    }

    /// The token of each link that the run's main steps have made, and the wait that opened next, if one has.
    pub(super) fn links(&self, run: RunId) -> Vec<(String, Entry)> {
        let flow = &self.setup.flow;
        let history = &self.runs[&run].history;
        // Beside other branches, the link may belong to a wait that was open already.
        // A wait whose `if` does not hold never opens, and nor does one whose `if` fails.
        let is_conditional = |id: &str| flow.find(id).is_some_and(|step| step.condition.is_some());
        let is_unclear = |id: &str| is_parallel(flow, id) || (waits_for_signal(flow, id) && is_conditional(id));
        if history.values().any(|visit| is_unclear(&visit.id) || (visit.id.contains('/') && visit.item.is_some())) {
            return Vec::new();
        }
        let link = |(entry, visit): (&Entry, &Rc<StoredVisit>)| {
            let token = visit.with.as_ref()?.link.as_ref()?.rsplit('/').next()?;
            let (next_wait, _) = history.range(entry..).find(|(_, later)| waits_for_signal(flow, &later.id))?;
            Some((token.to_owned(), *next_wait))
        };
        history.iter().filter_map(link).collect()
    }

    pub(super) fn requested(&mut self, request: &Request) {
        self.answers.insert(request.number, (request.meant_for, None));
        let facts = self.runs.entry(request.run).or_default();
        if matches!(request.operation, Operation::Resume { .. } | Operation::Resolve { verdict: Verdict::Retry, .. }) {
            facts.retries += 1;
        }
        if let Operation::Resolve { .. } = request.operation {
            facts.judged.extend(request.meant_for);
        }
    }

    /// Returns the attempt's output.
    pub(super) fn attempt_succeeded(&mut self, deed: Deed) -> u64 {
        self.outputs.push((deed, false));
        self.outputs.len() as u64 - 1
    }

    pub(super) fn attempt_started(&mut self, run: RunId, spec: &AttemptSpec) {
        if spec.is_fallback {
            return assert_eq!(spec.callee.writer(), None, "a fallback writes");
        }
        let facts = self.runs.entry(run).or_default();
        let retry = call(&self.setup.flow, &spec.step, spec.is_compensation).and_then(|call| call.retry);
        let allowed = (retry.map_or(0, |retry| retry.count) + 1) * (facts.retries + 1);
        assert!(spec.number <= allowed, "step {} makes attempt {}", spec.step, spec.number);
        let stored = facts.history.get(&(spec.id.place(), spec.is_compensation));
        let stored = stored.map_or(0, |visit| visit.attempts.len());
        assert!(stored + 1 >= spec.number as usize, "a retry began before the attempt before it was on disk");
    }

    /// An attempt that was given the output `argument` reads keys.
    pub(super) fn reads_keys(&self, database: &MemoryDatabase, argument: Option<u64>) {
        if let Some(output) = argument.filter(|output| self.outputs[*output as usize].0.leaves_marker()) {
            self.setup.meet("read of an earlier write");
            assert!(database.get(TENANT, &marker(output)).is_some(), "a step cannot see what the one before it wrote");
        }
    }

    /// An attempt that was given the output `argument` sends a request.
    pub(super) fn left_the_host(&self, argument: Option<u64>) {
        if let Some(output) = argument {
            self.setup.meet("output sent outside");
            assert!(self.outputs[output as usize].1, "an output left the host before it was on disk");
        }
    }

    pub(super) fn wrote_outside(
        &mut self,
        database: &MemoryDatabase,
        lease: i64,
        run: RunId,
        spec: &AttemptSpec,
        write: &OutsideWrite,
    ) {
        let stored = database.state(lease, TENANT, run).expect("a run wrote outside before it was on disk");
        let mut rows = stored.parts.iter().flat_map(|part| &part.row).chain([&stored.state]);
        assert!(rows.any(|row| row.contains(&write.target)), "a write began before its intent was on disk");
        assert!(database.has_lease(lease) && !stored.held_elsewhere, "a host wrote for a run that it has lost");

        let facts = self.runs.entry(run).or_default();
        let times = facts.writes.entry((spec.id.place(), spec.is_compensation)).or_default();
        *times += 1;
        *facts.unknown_writes.entry((spec.id.place(), spec.is_compensation)).or_default() += 1;
        let is_idempotent =
            call(&self.setup.flow, &spec.step, spec.is_compensation).is_some_and(|call| call.idempotent);
        assert!(
            is_idempotent || *times <= 1 + facts.retries,
            "step {} repeated a write that is not idempotent",
            spec.step
        );
    }

    /// An attempt that wrote has ended. Its outcome is known if it failed with an answer.
    pub(super) fn write_ended(&mut self, run: RunId, spec: &AttemptSpec, result: &AttemptResult) {
        if result.result.is_err() && !result.cut_short && result.lost_answer.is_none() {
            let facts = self.runs.entry(run).or_default();
            *facts.unknown_writes.entry((spec.id.place(), spec.is_compensation)).or_default() -= 1;
        }
    }

    /// A host shows a run with this status.
    pub(super) fn published(&self, run: RunId, status: RunStatus) {
        let stored = self.runs.get(&run).and_then(|facts| facts.status).expect("a run was shown before it was stored");
        let is_final = matches!(status, RunStatus::Completed | RunStatus::Cancelled);
        assert!(!is_final || stored == status, "a run was shown to have ended before that was on disk");
    }

    /// Gives the store a commit, and checks what it holds afterwards.
    pub(super) fn commit(
        &mut self,
        database: &mut MemoryDatabase,
        lease: i64,
        commit: Commit,
    ) -> Result<(), CommitError> {
        let write = &commit.runs[0];
        let run = write.id;
        let is_new = write.is_new;
        let summary = write.checkpoint.summary.clone();
        let has_timer = write.checkpoint.wake.is_some();
        let parse = |is_compensation| {
            move |(place, document): &(u64, String)| {
                // The rules read no large value, and so can pass over the heading that names those.
                let json = document.lines().last().expect("a document");
                ((*place, is_compensation), serde_json::from_str::<StoredVisit>(json).expect("a visit"))
            }
        };
        let visits = write.checkpoint.visits.iter().map(parse(false));
        let visits: Vec<_> = visits.chain(write.checkpoint.compensations.iter().map(parse(true))).collect();
        let touches_keys = !commit.kv.is_empty();
        database.commit(lease, commit)?;

        if is_new && summary.key.is_some() {
            assert!(!std::mem::replace(&mut self.has_keyed_run, true), "one idempotency key started two runs");
        }
        let facts = self.runs.entry(run).or_default();
        let before = facts.status.replace(summary.status);
        facts.has_timer = has_timer;
        let was_final = matches!(before, Some(RunStatus::Completed | RunStatus::Cancelled));
        assert!(!was_final || before == Some(summary.status), "a run that had ended has changed");

        let markers_before = self.markers;
        let changed: Vec<Entry> = visits.iter().map(|(entry, _)| *entry).collect();
        for (entry, visit) in visits {
            self.store_visit(database, run, entry, visit);
        }
        if touches_keys || self.markers != markers_before {
            self.check_shared_keys(database);
        }
        for (place, _) in changed.into_iter().filter(|(_, is_compensation)| *is_compensation) {
            self.check_compensation(run, place);
        }
        if summary.status.has_ended() || summary.status == RunStatus::Parked {
            self.check_unwinding(run, summary.status);
            self.check_prediction(run, &summary);
        }
        if summary.status.has_ended() {
            self.check_doubt(database, run);
        }
        Ok(())
    }

    fn store_visit(&mut self, database: &MemoryDatabase, run: RunId, entry: Entry, visit: StoredVisit) {
        let blob = visit.output.as_ref().and_then(|output| Blob::deserialize(output).ok());
        self.named_blobs.extend(blob.map(|blob| *blob.hash()));
        self.recorded_fuel.extend(visit.attempts.iter().chain(&visit.fallback).map(|attempt| attempt.fuel));
        for attempt in visit.attempts.iter().chain(&visit.fallback) {
            let Some(number) = attempt.recording else { continue };
            self.setup.meet("recording");
            let stored = database.recording(run, number).expect("an attempt names a recording that is not stored");
            let recording: Value = serde_json::from_str(&stored).expect("a recording");
            assert_eq!(recording["outcome"]["fuel"], attempt.fuel, "an attempt names another's recording");
        }
        let output = visit.attempt_output();
        if visit.status == StepStatus::Skipped {
            self.setup.meet("skipped step");
            assert!(visit.attempts.is_empty() && visit.with.is_none(), "step {} was skipped after it began", visit.id);
        }
        if visit.id.contains('/') && visit.item.is_some() {
            self.setup.meet("item of a child flow");
        }
        if let (Some(plugin), Some(digest)) = (&visit.plugin, &visit.digest) {
            self.setup.meet("owner's code");
            let first =
                self.runs.entry(run).or_default().plugins.entry(plugin.clone()).or_insert_with(|| digest.clone());
            assert_eq!(first, digest, "a run has used two versions of plug-in {plugin}");
        }
        let history = &mut self.runs.entry(run).or_default().history;
        if let Some(before) = history.get(&entry) {
            assert!(before.attempts.len() <= visit.attempts.len(), "step {} has lost an attempt", visit.id);
            assert!(
                before.attempt_output().is_none_or(|was| Some(was) == output),
                "step {} changed its output",
                visit.id
            );
        }
        if let Some(request) = visit.answering_request().filter(|_| !is_parallel(&self.setup.flow, &visit.id)) {
            let (meant_for, answered) = self.answers.get_mut(&request).expect("someone sent it");
            assert!(meant_for.is_none_or(|meant_for| meant_for == entry), "step {} got another's answer", visit.id);
            assert!(*answered.get_or_insert(entry) == entry, "one answer reached two steps");
        }
        history.insert(entry, visit.into());

        let Some(output) = output else { return };
        let (deed, is_stored) = &mut self.outputs[output as usize];
        if std::mem::replace(is_stored, true) {
            return;
        }
        if deed.leaves_marker() {
            assert!(database.get(TENANT, &marker(output)).is_some(), "an output was stored without its keys");
            self.markers += 1;
        }
        match *deed {
            Deed::Counted { seen } => {
                assert_eq!(seen, self.counter, "an attempt that read a stale key was committed");
                self.counter += 1;
            }
            Deed::TookSeat { seen } => {
                assert_eq!(seen, self.seats, "an attempt that made a stale scan was committed");
                self.seats += 1;
            }
            Deed::WroteOutside => self.total += i64::from(output.is_multiple_of(2)),
            Deed::Nothing | Deed::SetKey => {}
        }
    }

    /// The keys are just those of the attempts whose outputs are stored.
    fn check_shared_keys(&self, database: &MemoryDatabase) {
        let number = |key| kv::counter(database.get(TENANT, key).as_deref());
        assert_eq!(number(COUNTER), Some(self.counter), "the counter was not raised exactly once by each");
        assert_eq!(number(TOTAL), Some(self.total), "the total was not added to exactly once by each");
        let markers = database.keys(TENANT, &Scan { prefix: MARKERS.into(), after: None, limit: u32::MAX });
        assert_eq!(markers.len(), self.markers, "keys were stored without their attempt's output");
    }

    /// The entry at `place` succeeded, and every newer one in its scope was compensated before it.
    fn check_compensation(&self, run: RunId, place: u64) {
        let history = &self.runs[&run].history;
        let undone = &history[&(place, false)];
        assert_eq!(undone.status, StepStatus::Succeeded, "step {} is compensated, but did not succeed", undone.id);
        // Outputs are numbered in the order that attempts finished. A person's verdict has no such number.
        let (Some(done_at), Some(undone_at)) = (undone.attempt_output(), history[&(place, true)].attempt_output())
        else {
            return;
        };
        // The items of a fan-out each have their own child, and the history does not always say whose an entry is.
        if undone.id.split_once('/').is_some_and(|(parent, _)| is_fan_out(&self.setup.flow, parent)) {
            return;
        }
        // A child that fails unwinds by itself, while its parent's other steps stand.
        let scope = undone.id.rfind('/').map_or("", |slash| &undone.id[..=slash]);
        for (&(other, _), visit) in history.iter().filter(|((_, is_compensation), _)| !is_compensation) {
            let came_between = visit.attempt_output().is_some_and(|at| done_at < at && at < undone_at);
            let is_due = visit.status == StepStatus::Succeeded && has_compensation(&self.setup.flow, &visit.id);
            if came_between && is_due && visit.id.starts_with(scope) {
                let compensation = history.get(&(other, true));
                let came_first = compensation.is_some_and(|undo| undo.attempt_output().is_none_or(|at| at < undone_at));
                assert!(came_first, "step {} was compensated before the newer {}", undone.id, visit.id);
            }
        }
    }

    fn check_unwinding(&self, run: RunId, status: RunStatus) {
        let history = &self.runs[&run].history;
        for (&(place, _), visit) in history.iter().filter(|((_, is_compensation), _)| !is_compensation) {
            let is_undone = history.contains_key(&(place, true));
            // A fan-out over no items has an entry, but has called nothing.
            let has_called = visit.status == StepStatus::Succeeded && visit.with.is_some();
            let is_due = has_called && has_compensation(&self.setup.flow, &visit.id);
            match status {
                RunStatus::Failed | RunStatus::Cancelled => {
                    assert_eq!(is_undone, is_due, "step {} is not undone", visit.id)
                }
                RunStatus::Completed => assert!(!is_undone || visit.id.contains('/'), "a completed run was unwound"),
                _ => {}
            }
        }
    }

    /// A run that has ended lists each write whose outcome nobody knows, and does not pass it off as a failure.
    fn check_doubt(&self, database: &MemoryDatabase, run: RunId) {
        let facts = &self.runs[&run];
        for (entry, _) in
            facts.unknown_writes.iter().filter(|(entry, times)| **times > 0 && !facts.judged.contains(entry))
        {
            let visit = &facts.history[entry];
            if visit.status == StepStatus::Succeeded {
                continue;
            }
            self.setup.meet("ending in doubt");
            assert!(visit.error.as_ref().is_some_and(|error| error.in_doubt), "step {} hides its doubt", visit.id);
            let is_listed = stored_run(database, run).unsettled.iter().any(|write| {
                let listed = (&write.step, write.visit, write.item, write.compensation);
                write.in_doubt && listed == (&visit.id, Some(visit.visit), visit.item, entry.1)
            });
            assert!(is_listed, "the run has ended without listing the unknown write of step {}", visit.id);
        }
    }

    /// Holds the run's first ending against those that `explore` found.
    fn check_prediction(&mut self, run: RunId, summary: &RunSummary) {
        let Setup { flow, predicted, .. } = self.setup;
        let facts = self.runs.get_mut(&run).expect("the run is stored");
        // No list here is longer than those that it tries. Limits that the host imposes are outside its view.
        let is_covered = predicted.bounds.iter().all(|bound| bound.contains("fan-out"));
        let met_limit =
            summary.error.as_ref().is_some_and(|error| ["visits", "crash-loop", "storage"].contains(&&*error.code));
        // A pause or a start that is put off is not the flow's doing either.
        let never_began =
            facts.history.is_empty() && summary.status == RunStatus::Cancelled && flow.concurrency.is_none();
        if std::mem::replace(&mut facts.has_rested, true) || !is_covered || met_limit || never_began {
            return;
        }
        let mut standing = BTreeSet::new();
        let mut undone = BTreeSet::new();
        for (&(place, is_compensation), visit) in &facts.history {
            let writes = matches!(component(flow, &visit.id, false), Some("keys" | "outside"));
            let has_written = (writes && !visit.attempts.is_empty()) || emits(flow, &visit.id);
            if is_compensation || !has_written || visit.status != StepStatus::Succeeded {
                continue;
            }
            if facts.history.get(&(place, true)).is_some_and(|undo| undo.status == StepStatus::Succeeded) {
                undone.insert(&visit.id);
            } else {
                standing.insert(&visit.id);
            }
        }
        let is_same = |ending: &Ending| {
            ending.status == summary.status
                && ending.standing.iter().eq(standing.iter().copied())
                && ending.undone.iter().eq(undone.iter().copied())
        };
        assert!(
            predicted.endings.iter().any(is_same),
            "`explore` did not predict {}, with {standing:?} standing and {undone:?} undone",
            summary.status
        );
        self.setup.meet("predicted ending");
    }

    /// Once nothing is left to happen: no run has stalled, and each operation counted as its caller was told.
    pub(super) fn check_at_rest(&self, database: &MemoryDatabase, requests: &[Request]) {
        let mut unfinished = 0;
        for (run, status) in self.stored_runs() {
            self.setup.meet(status.as_str());
            // One that is still queued has been found to be behind a parked one.
            assert!(
                !matches!(status, RunStatus::Running | RunStatus::Waiting),
                "a run is {status}, but nothing will wake it"
            );
            unfinished += i64::from(!status.has_ended());
            if requests.iter().any(|request| request.run == run) {
                check_operations(&stored_run(database, run), run, requests);
            }
        }
        assert_eq!(database.usage(TENANT).unfinished, unfinished, "the count of unfinished runs is off");
        self.check_shared_keys(database);
        self.check_costs(database);
    }

    /// Each attempt that a history has is billed once, and no other.
    fn check_costs(&self, database: &MemoryDatabase) {
        let recorded: u64 = self.recorded_fuel.iter().sum();
        let query = CostQuery { time: Timestamp::MIN..Timestamp::MAX, only: Vec::new(), by: Vec::new() };
        let billed: u64 = database.costs(TENANT, &query).iter().map(|(_, cost)| cost.fuel).sum();
        assert_eq!(billed, recorded, "the fuel that is billed is not what the histories have");
    }
}

/// Each request took effect once if any of its copies was accepted, and else not at all.
fn check_operations(stored: &ExactRun, run: RunId, requests: &[Request]) {
    for request in requests.iter().filter(|request| request.run == run) {
        let by = Some(request.number.to_string());
        let times = stored.actions.iter().filter(|action| action.by == by).count();
        let mut copies = requests.iter().filter(|copy| copy.number == request.number);
        let allowed = match request.state {
            RequestState::Done => 1..=1,
            RequestState::Refused => {
                0..=usize::from(copies.any(|copy| copy.may_have_landed || copy.state == RequestState::Done))
            }
            RequestState::Unsent | RequestState::SentTo(_) => panic!("an operation was never answered"),
        };
        assert!(allowed.contains(&times), "{request:?} took effect {times} times");
    }
}

//! Stands in for the driver, the disk, the guests and the people, and does what the machine asks of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;
use stepbox_core::check;
use stepbox_core::explore::Exploration;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::flow::{Addition, Flow};
use stepbox_core::history::{self, RunStatus};
use stepbox_core::machine::{
    Advance, AttemptResult, AttemptSpec, Command, Env, Event, Machine, Operation, Part, Start, Urgency, Verdict,
};
use stepbox_core::policy::Policy;

use super::Tally;
use super::rules::{Facts, Rules};

/// No schedule needs this many moves, unless its run has stalled.
const MAX_MOVES: u32 = 5000;
/// How often people step in before they leave the run as it is.
const MAX_INTERVENTIONS: u32 = 4;

/// The host has died.
struct Crash;

#[derive(Default)]
struct Disk {
    state: Option<String>,
    parts: BTreeMap<(String, String), String>,
    facts: Facts,
}

struct InFlightAttempt {
    spec: Arc<AttemptSpec>,
    wrote: bool,
}

pub(super) struct Schedule<'a> {
    flow: &'a Arc<Flow>,
    tally: &'a mut Tally,
    random: Rng,
    policy: Policy,
    now: Timestamp,
    /// Each commit has two boundaries, counted from 1.
    boundary: u32,
    crash_at: u32,
    interventions: u32,
    disk: Disk,
    rules: Rules<'a>,

    // A crash loses these.
    machine: Machine,
    facts: Facts,
    flights: Vec<InFlightAttempt>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(
        flow: &'a Arc<Flow>,
        predicted: &'a Exploration,
        seed: u64,
        crash_at: u32,
        tally: &'a mut Tally,
    ) -> Self {
        let (mut random, mut policy, now) = (Rng::with_seed(!seed), Policy::default(), Timestamp::UNIX_EPOCH);
        policy.limits.visits = 40;
        // A large input makes the state be stored row by row.
        let padding = "x".repeat(if random.u32(0..4) == 0 { 8000 } else { 0 });
        let input = json!({ "flag": random.bool(), "items": vec![0; random.usize(0..=2)], "padding": padding });
        let machine = Machine::start(flow.clone(), input, Start { id: "run".into(), ..Start::default() }, now);
        let (disk, rules, facts) = (Disk::default(), Rules::new(flow, predicted), Facts::default());
        Self {
            flow,
            tally,
            random,
            policy,
            now,
            boundary: 0,
            crash_at,
            interventions: 0,
            disk,
            rules,
            machine,
            facts,
            flights: Vec::new(),
        }
    }

    /// Returns how many commit boundaries it passed.
    pub(super) fn play(mut self) -> u32 {
        let mut moved = self.step().map(|()| true);
        for _ in 0..MAX_MOVES {
            moved = match moved {
                Ok(true) => self.make_a_move(),
                Ok(false) => {
                    self.met(self.machine.status().as_str());
                    return self.boundary;
                }
                // Nobody was told of the run, so it may be gone, but then it must have done nothing.
                Err(Crash) if self.disk.state.is_none() => {
                    self.rules.never_acknowledged();
                    return self.boundary;
                }
                Err(Crash) => self.recover().map(|()| true),
            };
        }
        panic!("the run neither ends, parks nor waits");
    }

    fn met(&mut self, what: &'static str) {
        *self.tally.met.entry(what).or_default() += 1;
    }

    fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(0..n) == 0
    }

    fn pass_boundary(&mut self) -> Result<(), Crash> {
        self.boundary += 1;
        if self.boundary == self.crash_at { Err(Crash) } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<(), Crash> {
        self.pass_boundary()?;
        while self.one_in(10) {
            self.met("failed commit");
            self.machine.checkpoint().expect("a checkpoint");
        }
        let checkpoint = self.machine.checkpoint().expect("a checkpoint");
        for Part { table, key, row } in checkpoint.parts {
            match row {
                Some(row) => self.disk.parts.insert((table, key), row),
                None => self.disk.parts.remove(&(table, key)),
            };
        }
        self.facts
            .history
            .extend(self.machine.committed().into_iter().map(|(place, undoes, visit)| ((place, undoes), visit.into())));
        (self.disk.state, self.disk.facts) = (Some(checkpoint.state), self.facts.clone());
        self.rules.committed(&self.facts, &checkpoint.summary);
        if self.rules.predicted(&self.facts, &checkpoint.summary) {
            self.met("predicted ending");
        }
        self.pass_boundary()
    }

    fn recover(&mut self) -> Result<(), Crash> {
        self.met("crash");
        let parts = self.disk.parts.iter().map(|((table, key), row)| Part {
            table: table.clone(),
            key: key.clone(),
            row: Some(row.clone()),
        });
        let restored = Machine::restore(self.disk.state.as_deref().unwrap_or_default(), &parts.collect::<Vec<_>>());
        self.machine = restored.expect("an acknowledged run can be read");
        self.machine.bind(self.flow.clone()).expect("an acknowledged run finds its flow");
        self.machine.recover();
        (self.facts, self.flights) = (self.disk.facts.clone(), Vec::new());
        self.step()
    }

    fn advance(&mut self) -> Advance {
        self.machine.advance(&Env { now: self.now, policy: &self.policy, public_url: "" })
    }

    fn step(&mut self) -> Result<(), Crash> {
        let advance = self.advance();
        if self.machine.urgency() == Urgency::Now || self.one_in(4) {
            self.commit()?;
        }
        self.carry_out(advance)
    }

    fn carry_out(&mut self, advance: Advance) -> Result<(), Crash> {
        for command in advance.commands {
            match command {
                Command::Attempt(spec) => {
                    self.rules.ordered(&spec, &self.facts, &self.disk.facts);
                    self.met(if spec.is_fallback {
                        "fallback"
                    } else if spec.is_compensation {
                        "compensation"
                    } else {
                        "attempt"
                    });
                    self.flights.push(InFlightAttempt { spec, wrote: false });
                }
                Command::Abort(ticket) => {
                    let aborted = self.flights.extract_if(.., |flight| flight.spec.id == ticket).next();
                    assert!(aborted.is_some_and(|flight| !flight.wrote), "an attempt was aborted after it wrote");
                }
            }
        }
        if advance.again { self.step() } else { Ok(()) }
    }

    /// Says whether there was anything left to do.
    fn make_a_move(&mut self) -> Result<bool, Crash> {
        let run = self.machine.view(Vec::new());
        assert_eq!(
            run.status == RunStatus::Running,
            !self.flights.is_empty(),
            "a run is running just while it has an attempt"
        );
        let may_intervene = self.interventions < MAX_INTERVENTIONS;
        match run.status {
            _ if self.one_in(60) => return Err(Crash),
            RunStatus::Running | RunStatus::Waiting if self.one_in(25) => self.operate(Operation::Cancel)?,
            RunStatus::Running | RunStatus::Waiting if self.one_in(25) => self.signal()?,
            RunStatus::Running => {
                let flight = self.random.usize(..self.flights.len());
                self.now += Duration::from_secs(self.random.u64(0..5));
                self.fly(flight)?;
            }
            RunStatus::Waiting => match self.machine.wake().filter(|_| run.awaiting.is_empty() || self.random.bool()) {
                Some(wake) => {
                    self.now = self.now.max(wake);
                    self.step()?;
                }
                None if run.awaiting.is_empty() => panic!("the run waits for nothing"),
                None => self.signal()?,
            },
            RunStatus::Parked | RunStatus::Failed if may_intervene => {
                self.interventions += 1;
                let verdicts = [Verdict::Succeeded(json!(1)), Verdict::Failed, Verdict::Retry];
                let resolutions = verdicts.map(|verdict| Operation::Resolve { verdict, step: None });
                let operations = [&resolutions[..], &[Operation::Cancel, Operation::Resume { upgrade: None }]].concat();
                let operation = operations[self.random.usize(..operations.len())].clone();
                self.operate(operation)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn signal(&mut self) -> Result<(), Crash> {
        self.operate(Operation::Signal { name: "go".into(), payload: json!(1) })
    }

    /// An operation whose commit fails is taken back whole.
    fn operate(&mut self, operation: Operation) -> Result<(), Crash> {
        let (savepoint, env) = (self.machine.savepoint(), Env { now: self.now, policy: &self.policy, public_url: "" });
        let advance = self.machine.operate(operation.clone(), None, &env).ok().map(|()| self.advance());
        let Some(advance) = advance.filter(|_| !self.one_in(10)) else {
            self.machine.roll_back(savepoint);
            return self.step();
        };
        self.met("operation");
        let action = self.machine.view(Vec::new()).actions.pop().expect("an operation is in the history");
        self.facts.operated(&operation, &action.action);
        self.commit()?;
        self.carry_out(advance)
    }

    /// Lets an attempt make its outside write, or end.
    fn fly(&mut self, flight: usize) -> Result<(), Crash> {
        let (spec, wrote) = (self.flights[flight].spec.clone(), self.flights[flight].wrote);
        let component = spec.callee.component().unwrap_or_default();
        let fails = self.one_in(if spec.is_compensation { 10 } else { 4 });
        if component == "outside" && !wrote && !(fails && self.one_in(3)) {
            let intent = Event::Intends { effect: "http-write".into(), target: "there".into() };
            self.machine.apply(spec.id, intent, self.now).expect("the attempt is current");
            self.flights[flight].wrote = true;
            let advance = self.advance();
            self.commit()?;
            self.rules.wrote_outside(&spec, &self.disk.facts);
            return self.carry_out(advance);
        }
        let class = [FailureClass::Temporary, FailureClass::Temporary, FailureClass::Defect, FailureClass::Permanent]
            [self.random.usize(..4)];
        let grown = spec.may_grow.clone().filter(|_| component == "grower" && !fails).and_then(|(flow, after)| {
            let steps = json!([{ "id": format!("added{}", flow.steps.len()), "uses": "keys.f", "compensate": { "uses": "keys.f" } }]);
            check::grow(&flow, [Addition { after, steps: steps.to_string() }], None).flow
        });
        let report = AttemptResult {
            attempt: Some(history::attempt(self.now, Duration::ZERO, 1, String::new())),
            result: if fails { Err(Failure::new(class, "simulated", "it failed")) } else { Ok(json!(1)) },
            cut_short: fails && class != FailureClass::Permanent && self.random.bool(),
            grown,
        };
        // Keys that were written without reading any can meet no conflict, and wait for the next commit.
        let (has_read, savepoint) = (component == "keys" && !fails && !self.one_in(3), self.machine.savepoint());
        self.machine.apply(spec.id, Event::Finished(report), self.now).expect("the attempt is current");
        let advance = self.advance();
        if has_read && self.one_in(5) {
            self.met("conflict");
            self.machine.roll_back(savepoint);
            return self.step();
        }
        self.flights.swap_remove(flight);
        self.facts.finished(&spec, !fails, self.flow);
        if has_read || self.machine.urgency() == Urgency::Now {
            self.commit()?;
        }
        self.carry_out(advance)
    }
}

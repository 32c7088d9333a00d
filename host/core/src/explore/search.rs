//! A breadth-first search over what can happen next. States that have the same future are merged.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Ending;
use crate::effect::EffectKind;
use crate::failure::{Failure, FailureClass, HOST_CODES};
use crate::flow::expr::Expr;
use crate::flow::{Callee, Flow, Kind, Step};
use crate::history::{self, RunStatus};
use crate::machine::{AttemptResult, AttemptSpec, Command, Env, Event, MAX_ITEMS, Machine, Operation, Start};
use crate::policy::Policy;

/// Of the budget. A move costs more the more the run has gathered.
const MOVE_COST: usize = 20;
const MAX_WAITING: usize = 20_000;
/// The most ids and moves in all endings together.
const MAX_LISTED: usize = 1_000_000;
/// How many writes of one step a run may have standing.
const MAX_REPEATS: usize = 3;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// What has happened to the run, newest first.
struct Trail(Option<Rc<Trail>>, String);

#[derive(Clone, Default)]
struct Writes {
    /// By place in the history.
    standing: Vec<(u64, Rc<str>)>,
    undone: Rc<BTreeSet<Rc<str>>>,
    in_doubt: BTreeSet<Rc<str>>,
}

#[derive(Clone)]
struct State {
    machine: Machine,
    flights: Vec<Arc<AttemptSpec>>,
    writes: Writes,
    trail: Option<Rc<Trail>>,
    /// The machine stopped in a long stretch of steps that decide nothing.
    again: bool,
}

#[derive(Clone)]
enum Move {
    Answer(u64, usize),
    Finish(Arc<AttemptSpec>, Option<Failure>, bool),
    Cancel,
    Expire(usize),
    /// An attempt succeeds, but a deadline has passed by the time that the run hears of it.
    FinishLate(Arc<AttemptSpec>, usize),
    GoOn,
}

fn writes_outside(callee: &Callee) -> bool {
    callee.widest().is_some_and(|(_, effect)| effect.writes_outside())
}

/// The endings in the order of their shortest ways, and what bounded the search.
pub(super) fn search(flow: &Arc<Flow>, budget: usize) -> (Vec<Ending>, Vec<String>) {
    // A retry ends as some single attempt could have, so none is made. Its backoff matters only beside a parked
    // branch, where it brings the run to rest.
    let [hasty, patient] = [0, 1].map(|retries| {
        let mut policy = Policy::default();
        (policy.limits.retries, policy.limits.visits) = (retries, u64::MAX / 2);
        policy
    });
    let machine = Machine::start(flow.clone(), Value::Null, Start::default(), NOW).without_values();
    let mut open =
        VecDeque::from([State { machine, flights: Vec::new(), writes: Writes::default(), trail: None, again: true }]);
    let (mut seen, mut outcomes) = (HashSet::new(), HashSet::new());
    let (mut endings, mut bounds) = (Vec::new(), BTreeSet::new());
    let (mut work, mut listed) = (0, 0);
    while let Some(mut state) = open.pop_front() {
        if work > budget || open.len() > MAX_WAITING || listed > MAX_LISTED {
            bounds.insert("the flow has too many ways to follow them all; the shortest came first".into());
            break;
        }
        let moves = state.moves(flow);
        let backoffs = moves.iter().filter(|_| state.machine.has_parked());
        let backoffs: Vec<_> =
            backoffs.map(|(next, told)| (next.clone(), format!("{told}, and waits to retry"), &patient)).collect();
        for (next, told, policy) in moves.into_iter().map(|(next, told)| (next, told, &hasty)).chain(backoffs) {
            work += MOVE_COST + state.writes.standing.len() + state.flights.len();
            let next = state.after(next, told, flow, &Env { now: NOW, policy, public_url: "" });
            bounds.extend(next.flights.iter().filter_map(|spec| bound(flow, spec)));
            if next.is_at_rest() && outcomes.insert(next.outcome()) {
                let ending = next.ending();
                listed += ending.path.len() + ending.standing.len() + ending.undone.len();
                endings.push(ending);
            }
            // A wait beside a parked branch ends with no person's help, and at once if its signal came early.
            let goes_on = !next.is_at_rest() || !next.machine.questions().is_empty();
            if !goes_on || !seen.insert(next.fingerprint()) {
                continue;
            } else if let Some(label) = next.repeated() {
                bounds.insert(format!("the loop through step `{label}` was followed up to {MAX_REPEATS} writes"));
            } else {
                open.push_back(next);
            }
        }
    }
    (endings, bounds.into_iter().collect())
}

/// What cannot be foreseen of the step that made `order`.
fn bound(flow: &Flow, spec: &AttemptSpec) -> Option<String> {
    let Callee::Function(export) = &spec.callee else { return None };
    if spec.may_grow.is_some() && export.signature.effects.iter().any(|effect| effect.kind == EffectKind::Stages) {
        return Some(format!("step `{}` can add steps, which are not known before it runs", spec.step));
    }
    let Kind::FanOut(_, fan_out) = &flow.find(&spec.step)?.kind else { return None };
    let is_short = matches!(&fan_out.list, Expr::List(items) if items.len() <= MAX_ITEMS);
    (spec.callee.leaves_a_write() && !is_short)
        .then(|| format!("the fan-out of step `{}` was tried with up to {MAX_ITEMS} items", spec.step))
}

/// One failure of each class that `order` can come to, and whether the host cuts the attempt short with it.
fn failures(flow: &Flow, spec: &AttemptSpec) -> Vec<(Failure, bool)> {
    let own: Vec<_> = match &spec.callee {
        Callee::Function(export) => match export.function.codes() {
            Some(codes) => codes.into_iter().map(|code| Failure::temporary(code, "")).collect(),
            None => FailureClass::ALL.iter().map(|class| Failure::new(*class, "", "")).collect(),
        },
        _ => FailureClass::ALL.iter().map(|class| Failure::new(*class, "", "")).collect(),
    };
    let class = |code| {
        if ["trap", "memory", "output-too-large"].contains(&code) {
            FailureClass::Defect
        } else {
            FailureClass::Temporary
        }
    };
    let hosts = HOST_CODES.iter().map(|code| Failure::new(class(code), *code, ""));
    let classify = flow.find(&spec.step).and_then(Step::call).map(|call| &call.classify);
    let mut classes = BTreeSet::new();
    // However a compensation or a fallback fails, the same follows.
    let mut is_new = |failure: &Failure| {
        let class = classify.and_then(|classes| classes.get(&failure.code)).unwrap_or(&failure.class);
        classes.insert((!spec.is_compensation && !spec.is_fallback).then_some(*class))
    };
    let in_doubt = writes_outside(&spec.callee).then(|| (Failure::temporary("timeout", ""), true));
    own.into_iter()
        .chain(hosts)
        .filter(|failure| is_new(failure))
        .map(|failure| (failure, false))
        .chain(in_doubt)
        .collect()
}

impl State {
    fn is_at_rest(&self) -> bool {
        self.machine.status().has_ended() || self.machine.status() == RunStatus::Parked
    }

    /// All that can happen next, each in words. What goes without saying has none.
    fn moves(&mut self, flow: &Flow) -> Vec<(Move, String)> {
        let answers = |question: &crate::machine::Question| {
            let told = |option: &String| {
                if option.is_empty() { String::new() } else { format!("{}: {option}", question.step) }
            };
            question
                .options
                .iter()
                .enumerate()
                .map(|(n, option)| (Move::Answer(question.task, n), told(option)))
                .collect::<Vec<_>>()
        };
        if let Some(question) = self.machine.questions().iter().find(|question| !question.takes_time) {
            return answers(question);
        } else if self.again && self.trail.is_none() {
            return vec![(Move::GoOn, String::new())];
        }
        let mut moves: Vec<_> = self.machine.questions().iter().flat_map(answers).collect();
        let deadlines = self.machine.deadlines(None);
        for spec in &self.flights {
            // One that writes outside is never stopped, so its lateness needs no move of its own.
            let late = (0..deadlines).filter(|_| spec.callee.leaves_a_write() && !writes_outside(&spec.callee));
            moves.extend(late.map(|frame| {
                (Move::FinishLate(spec.clone(), frame), format!("{}: succeeds as the deadline passes", spec.step))
            }));
            let what = if spec.is_compensation {
                "its compensation "
            } else if spec.is_fallback {
                "its fallback "
            } else {
                ""
            };
            moves.push((Move::Finish(spec.clone(), None, false), format!("{}: {what}succeeds", spec.step)));
            moves.extend(failures(flow, spec).into_iter().map(|(failure, cut_short)| {
                let how = match &*failure.code {
                    _ if cut_short => "is cut short after its write began".into(),
                    _ if !what.is_empty() => "fails".into(),
                    "" => format!("fails ({})", failure.class),
                    code => format!("fails ({code})"),
                };
                (Move::Finish(spec.clone(), Some(failure), cut_short), format!("{}: {what}{how}", spec.step))
            }));
        }
        moves.extend(self.again.then(|| (Move::GoOn, String::new())));
        let may_cancel = !self.is_at_rest() && self.machine.can_cancel().is_ok();
        moves.extend(may_cancel.then(|| (Move::Cancel, "someone cancels".into())));
        moves.extend((0..deadlines).map(|frame| (Move::Expire(frame), "the deadline passes".into())));
        moves
    }

    fn after(&self, next: Move, told: String, flow: &Flow, env: &Env<'_>) -> Self {
        let mut state = Self { trail: Some(Trail(self.trail.clone(), told).into()), ..self.clone() };
        let machine = &mut state.machine;
        let next = if let Move::FinishLate(spec, frame) = next {
            machine.deadlines(Some(frame));
            Move::Finish(spec, None, false)
        } else {
            next
        };
        match next {
            Move::GoOn | Move::FinishLate(..) => {}
            Move::Answer(task, option) => machine.answer(task, option),
            Move::Cancel => _ = machine.operate(Operation::Cancel, None, env),
            Move::Expire(frame) => _ = machine.deadlines(Some(frame)),
            Move::Finish(spec, failure, cut_short) => {
                state.flights.retain(|flight| flight.id != spec.id);
                state.writes.note(&spec, failure.is_none(), cut_short, flow);
                let attempt = Some(history::attempt(NOW, Duration::ZERO, 0, String::new()));
                let report =
                    AttemptResult { attempt, result: failure.map_or(Ok(Value::Null), Err), cut_short, grown: None };
                let _ = machine.apply(spec.id, Event::Finished(report), NOW);
            }
        }
        let advance = machine.advance(env);
        for command in advance.commands {
            match command {
                Command::Abort(ticket) => state.flights.retain(|flight| flight.id != ticket),
                Command::Attempt(spec) => {
                    // One that is stopped before its write ends like one whose write fails.
                    if writes_outside(&spec.callee) {
                        let _ = machine.apply(
                            spec.id,
                            Event::Intends { effect: String::new(), target: String::new() },
                            NOW,
                        );
                    }
                    state.flights.push(spec);
                }
            }
        }
        machine.forget_history();
        Self { again: advance.again, ..state }
    }

    fn standing(&self) -> BTreeSet<&str> {
        self.writes.standing.iter().map(|(_, label)| &**label).collect()
    }

    /// A hash of what tells endings apart.
    fn outcome(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.machine.status(), self.standing(), &self.writes.undone, &self.writes.in_doubt).hash(&mut hasher);
        hasher.finish()
    }

    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.outcome().hash(&mut hasher);
        self.machine.hash_future(&mut hasher);
        hasher.finish()
    }

    /// A step that a loop keeps registering compensations for.
    fn repeated(&self) -> Option<&str> {
        let (_, newest) = self.writes.standing.last()?;
        (self.machine.compensations_of(newest) > MAX_REPEATS).then_some(newest)
    }

    fn ending(&self) -> Ending {
        let trail = std::iter::successors(self.trail.as_deref(), |trail| trail.0.as_deref());
        let mut path: Vec<_> = trail.map(|trail| trail.1.clone()).filter(|told| !told.is_empty()).collect();
        path.reverse();
        let run = self.machine.view(Vec::new());
        let error =
            run.error.filter(|error| run.status == RunStatus::Failed && error.message == crate::machine::PLANNED);
        path.extend(error.and_then(|error| error.step).map(|step| format!("{step}: fails the run")));
        let owned = |labels: &BTreeSet<Rc<str>>| labels.iter().map(ToString::to_string).collect();
        let standing = self.standing().into_iter().map(String::from).collect();
        Ending {
            status: run.status,
            path,
            standing,
            undone: owned(&self.writes.undone),
            in_doubt: owned(&self.writes.in_doubt),
        }
    }
}

impl Writes {
    fn note(&mut self, spec: &AttemptSpec, succeeded: bool, cut_short: bool, flow: &Flow) {
        let (place, label) = (spec.id.place(), &*spec.step);
        if cut_short {
            self.in_doubt.insert(label.into());
        } else if succeeded && spec.is_compensation {
            // The compensation of a `flow` step answers for those writes of its child that have none of their own.
            let in_child = |other: &str| {
                other.strip_prefix(label).is_some_and(|rest| rest.starts_with('/'))
                    && flow.find(other).is_some_and(|step| step.compensate.is_none())
            };
            let undone = self.standing.extract_if(.., |(at, other)| *at == place || (*at > place && in_child(other)));
            Rc::make_mut(&mut self.undone).extend(undone.map(|(_, label)| label));
        } else if succeeded && spec.callee.leaves_a_write() {
            self.standing.push((place, label.into()));
        }
    }
}

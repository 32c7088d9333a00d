//! One state of an explored run, the moves that can follow it, and the state that each leads to.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::attempts::{describe_end, distinct_ends, late_success_matters};
use super::writes::Writes;
use super::{AttemptEnd, Ending, Happening};
use crate::coordination::WhenFull;
use crate::failure::Failure;
use crate::flow::Flow;
use crate::flow::expr::InPlace;
use crate::history::{self, RunStatus};
use crate::json::Json;
use crate::machine::{
    AttemptEvent, AttemptResult, AttemptSpec, Command, Env, FAIL_STEP_MESSAGE, Machine, Operation, Question, Requester,
    Start, Storage,
};
use crate::policy::Policy;

/// What one move takes of the budget, at least. It takes more the more the run has gathered.
const MOVE_COST: usize = 20;
/// What each visit that a move makes, or that it must copy, takes of the budget.
pub(super) const VISIT_COST: usize = 4;
/// How many writes of one step a run may have standing.
pub(super) const MAX_REPEATS: usize = 3;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// The moves that led to a state, newest first. States share the part that they have in common.
struct Trail {
    description: String,
    happening: Option<Happening>,
    earlier: Option<Rc<Trail>>,
}

/// A trail can be too long to drop by recursion.
impl Drop for Trail {
    fn drop(&mut self) {
        let mut earlier = self.earlier.take();
        while let Some(mut trail) = earlier.and_then(Rc::into_inner) {
            earlier = trail.earlier.take();
        }
    }
}

#[derive(Clone)]
pub(super) struct State {
    pub machine: Machine,
    pub in_flight: Vec<Arc<AttemptSpec>>,
    writes: Writes,
    trail: Option<Rc<Trail>>,
    /// The machine stopped in a long stretch of steps that decide nothing.
    yielded: bool,
}

/// Something that can happen to a run.
#[derive(Clone)]
pub(super) enum Move {
    Choose {
        task: u64,
        option: usize,
    },
    Finish(Arc<AttemptSpec>, AttemptEnd),
    Cancel,
    /// It is cancelled, replaced or skipped while it is queued.
    NeverBegin,
    /// The open deadline with this index passes.
    Expire(usize),
    /// An attempt succeeds, but this deadline has passed by the time that the run hears of it.
    FinishLate(Arc<AttemptSpec>, usize),
    /// Nothing happens, and the machine is advanced again.
    Advance,
}

fn answers_to(question: &Question) -> impl Iterator<Item = (Move, String)> {
    question.options.iter().enumerate().map(|(option, text)| {
        let description = if text.is_empty() { String::new() } else { format!("{}: {text}", question.step) };
        (Move::Choose { task: question.task, option }, description)
    })
}

impl State {
    pub(super) fn initial(flow: &Arc<Flow>) -> Self {
        let machine = Machine::start(flow.clone(), Json::Null, Start::default(), NOW).without_values();
        Self { machine, in_flight: Vec::new(), writes: Writes::default(), trail: None, yielded: true }
    }

    pub(super) fn is_at_rest(&self) -> bool {
        history::is_at_rest(self.machine.status())
    }

    pub(super) fn move_cost(&self) -> usize {
        let further_visits = self.machine.open_visits().saturating_sub(1);
        MOVE_COST + self.writes.standing.len() + self.in_flight.len() + VISIT_COST * further_visits
    }

    /// All that can happen next, each with its description. That of a move that goes without saying is empty.
    pub(super) fn moves(&mut self, flow: &Flow) -> Vec<(Move, String)> {
        if let Some(question) = self.machine.questions().iter().find(|question| !question.takes_time) {
            return answers_to(question).collect();
        }
        if self.trail.is_none() {
            let is_ever_queued = flow.concurrency.is_some() || flow.debounce.is_some();
            let never_begins = is_ever_queued.then(|| (Move::NeverBegin, "it is cancelled while it is queued".into()));
            return [(Move::Advance, String::new())].into_iter().chain(never_begins).collect();
        }
        let mut moves: Vec<_> = self.machine.questions().iter().flat_map(answers_to).collect();
        let deadlines = self.machine.open_deadlines().len();
        for spec in &self.in_flight {
            if deadlines > 0 && late_success_matters(flow, spec) {
                for deadline in 0..deadlines {
                    let description = format!("{}: succeeds as the deadline passes", spec.step);
                    moves.push((Move::FinishLate(spec.clone(), deadline), description));
                }
            }
            for end in distinct_ends(flow, spec) {
                let description = describe_end(spec, &end);
                moves.push((Move::Finish(spec.clone(), end), description));
            }
        }
        if self.yielded {
            moves.push((Move::Advance, String::new()));
        }
        if !self.is_at_rest() && self.machine.can_cancel().is_ok() {
            let is_replaceable =
                flow.concurrency.as_ref().is_some_and(|concurrency| concurrency.rule.when_full == WhenFull::Replace);
            let description =
                if is_replaceable { "someone cancels, or a newer run replaces it" } else { "someone cancels" };
            moves.push((Move::Cancel, description.into()));
        }
        moves.extend((0..deadlines).map(|deadline| (Move::Expire(deadline), "the deadline passes".into())));
        moves
    }

    pub(super) fn after(&self, next: Move, description: String, flow: &Flow, policy: &Policy) -> Self {
        let env = Env { now: NOW, policy, public_url: "", storage: Storage::HasRoom, long_work: &InPlace };
        let mut state = self.clone();
        state.trail =
            Some(Rc::new(Trail { description, happening: self.happening(&next), earlier: self.trail.clone() }));
        match next {
            Move::Advance => {}
            Move::NeverBegin => state.machine.cancel_queued(NOW),
            Move::Choose { task, option } => state.machine.choose(task, option),
            Move::Cancel => {
                let cancelled = state.machine.operate(Operation::Cancel, Requester::default(), &env);
                cancelled.expect("a cancel is a move only where it is accepted");
            }
            Move::Expire(deadline) => state.expire(deadline),
            Move::Finish(spec, end) => state.finish(&spec, end, flow),
            Move::FinishLate(spec, deadline) => {
                state.expire(deadline);
                state.finish(&spec, AttemptEnd::Succeeds, flow);
            }
        }
        state.advance(&env);
        state
    }

    /// `None` for a move that values decide.
    fn happening(&self, next: &Move) -> Option<Happening> {
        let waits = || self.machine.questions().iter().filter(|question| question.takes_time);
        match next {
            Move::Advance => None,
            Move::NeverBegin => Some(Happening::NeverBegins),
            // The first option of a wait is that what it waits for comes.
            Move::Choose { task, option } => {
                let wait = waits().find(|wait| wait.task == *task)?;
                Some(Happening::WaitEnds { step: wait.step.clone(), is_answered: *option == 0 })
            }
            Move::Cancel => Some(Happening::Cancel {
                under_way: self.in_flight.clone(),
                waiting: waits().next().map(|wait| wait.step.clone()),
            }),
            Move::Expire(_) => Some(Happening::Deadline { under_way: self.in_flight.clone(), succeeds: None }),
            Move::FinishLate(spec, _) => {
                Some(Happening::Deadline { under_way: self.in_flight.clone(), succeeds: Some(spec.clone()) })
            }
            Move::Finish(spec, end) => Some(Happening::AttemptEnds(spec.clone(), end.clone())),
        }
    }

    fn expire(&mut self, deadline: usize) {
        *self.machine.open_deadlines()[deadline] = Timestamp::MIN;
    }

    fn finish(&mut self, spec: &AttemptSpec, end: AttemptEnd, flow: &Flow) {
        self.in_flight.retain(|other| other.id != spec.id);
        self.writes.record(spec, &end, flow);
        let cut_short = matches!(end, AttemptEnd::CutShort);
        let result = match end {
            AttemptEnd::Succeeds => Ok(Json::Null),
            AttemptEnd::Fails(failure) => Err(failure),
            AttemptEnd::CutShort => Err(Failure::temporary("timeout", "")),
        };
        let attempt = Some(history::attempt(NOW, Duration::ZERO, 0, String::new()));
        self.apply(spec, AttemptEvent::Finished(AttemptResult { cut_short, ..AttemptResult::new(attempt, result) }));
    }

    fn apply(&mut self, spec: &AttemptSpec, event: AttemptEvent) {
        // An attempt can be stale here, as in a host: one walk may start it and abort it. Its events are then ignored.
        let _ = self.machine.apply(spec.id, event, NOW);
    }

    /// Advances the machine, and plays the part of the host that carries out its commands.
    fn advance(&mut self, env: &Env<'_>) {
        let advance = self.machine.advance(env);
        self.yielded = advance.again;
        for command in advance.commands {
            match command {
                Command::ReadBatch(..) | Command::ReadEvent(..) => unreachable!("a run without values reads nothing"),
                Command::Abort(id) => self.in_flight.retain(|spec| spec.id != id),
                Command::Attempt(spec) => {
                    // One that is stopped before its write ends like one whose write fails.
                    if spec.callee.writes_outside() {
                        self.apply(&spec, AttemptEvent::Intends { effect: String::new(), target: String::new() });
                    }
                    self.in_flight.push(spec);
                }
            }
        }
        self.writes
            .standing
            .extend(self.machine.take_emitted().into_iter().map(|(place, label)| (place, label.into())));
        self.machine.forget_history();
    }

    /// A hash of what tells endings apart.
    pub(super) fn outcome(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.machine.status(), self.writes.standing_steps(), &self.writes.undone, &self.writes.in_doubt)
            .hash(&mut hasher);
        hasher.finish()
    }

    /// A hash of what tells states apart.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.outcome().hash(&mut hasher);
        self.machine.hash_future(&mut hasher);
        hasher.finish()
    }

    /// A step that a loop keeps registering compensations for.
    pub(super) fn repeated_write(&self) -> Option<&str> {
        let (_, newest) = self.writes.standing.last()?;
        (self.machine.compensations_of(newest) > MAX_REPEATS).then_some(newest)
    }

    /// Newest first.
    fn trail(&self) -> impl Iterator<Item = &Trail> {
        std::iter::successors(self.trail.as_deref(), |trail| trail.earlier.as_deref())
    }

    pub(super) fn happenings(&self) -> Vec<Happening> {
        let mut happenings: Vec<_> = self.trail().filter_map(|trail| trail.happening.clone()).collect();
        happenings.reverse();
        happenings
    }

    pub(super) fn ending(&self) -> Ending {
        let mut path: Vec<_> =
            self.trail().map(|trail| trail.description.clone()).filter(|text| !text.is_empty()).collect();
        path.reverse();
        // A `fail` step is no move, since it decides nothing, but it is how this way ends.
        let run = self.machine.view(Vec::new());
        if run.status == RunStatus::Failed
            && let Some(Failure { step: Some(step), message, .. }) = &run.error
            && message == FAIL_STEP_MESSAGE
        {
            path.push(format!("{step}: fails the run"));
        }
        Ending { path, ways: vec![self.happenings()], ..self.writes.ending(run.status) }
    }
}

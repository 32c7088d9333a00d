//! A breadth-first search over what can happen next. States that have the same future are merged.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Ending;
use super::writes::Writes;
use super::{AttemptEnd, Happening};
use crate::coordination::WhenFull;
use crate::effect::EffectKind;
use crate::failure::{Failure, FailureClass, HOST_CODES, class_of_host_code};
use crate::flow::expr::{Expr, InPlace};
use crate::flow::{Callee, Export, Flow, Kind, Step};
use crate::history::{self, RunStatus};
use crate::json::Json;
use crate::machine::{
    AttemptResult, AttemptSpec, Command, Env, Event, FAIL_STEP_MESSAGE, MAX_ITEMS, Machine, Operation, Question,
    Requester, Start, Storage,
};
use crate::policy::Policy;

/// What one move takes of the budget, at least. It takes more the more the run has gathered.
const MOVE_COST: usize = 20;
/// What each visit that a move makes, or that it must copy, takes of the budget.
const VISIT_COST: usize = 4;
/// The most states that may wait to be expanded.
const MAX_QUEUED: usize = 20_000;
/// The most ids and moves in all endings together.
const MAX_LISTED: usize = 1_000_000;
/// How many writes of one step a run may have standing.
const MAX_REPEATS: usize = 3;
/// How many ways to one ending are kept for drafting its test, and for how many endings.
const MAX_WAYS: usize = 8;
const MAX_ENDINGS_WITH_WAYS: usize = 200;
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
struct State {
    machine: Machine,
    in_flight: Vec<Arc<AttemptSpec>>,
    writes: Writes,
    trail: Option<Rc<Trail>>,
    /// The machine stopped in a long stretch of steps that decide nothing.
    yielded: bool,
}

/// Something that can happen to a run.
#[derive(Clone)]
enum Move {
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

/// The endings in the order of their shortest ways, and what bounded the search.
pub(super) fn search(flow: &Arc<Flow>, budget: usize, is_wanted: &dyn Fn() -> bool) -> (Vec<Ending>, Vec<String>) {
    // A retry ends as some single attempt could have, so none is made. Its backoff matters only beside a parked
    // branch, where it brings the run to rest.
    let without_retries = policy_with_retries(0);
    let with_one_retry = policy_with_retries(1);
    let mut search = Search::default();
    search.queue.push_back(State::initial(flow));
    'search: while let Some(mut state) = search.queue.pop_front() {
        let moves = state.moves(flow);
        let moves_with_backoff = if state.machine.has_parked() { moves.clone() } else { Vec::new() };
        let plain = moves.into_iter().map(|(next, description)| (next, description, &without_retries));
        let with_backoff = moves_with_backoff
            .into_iter()
            .map(|(next, description)| (next, format!("{description}, and waits to retry"), &with_one_retry));
        // One state can have thousands of moves, each of which makes hundreds of visits.
        for (next, description, policy) in plain.chain(with_backoff) {
            if search.spent > budget || search.queue.len() > MAX_QUEUED || search.listed > MAX_LISTED || !is_wanted() {
                search.bounds.insert("the flow has too many ways to follow them all; the shortest came first".into());
                break 'search;
            }
            let reached = state.after(next, description, flow, policy);
            let further_visits = (reached.machine.step_count() - state.machine.step_count()).saturating_sub(1);
            search.spent += state.move_cost() + VISIT_COST * further_visits as usize;
            search.reach(reached, flow);
        }
    }
    (search.endings, search.bounds.into_iter().collect())
}

fn policy_with_retries(retries: u32) -> Policy {
    let mut policy = Policy::default();
    policy.limits.retries = retries;
    policy.limits.visits = u64::MAX / 2;
    policy
}

#[derive(Default)]
struct Search {
    queue: VecDeque<State>,
    seen_states: HashSet<u64>,
    /// With the places of their endings.
    seen_outcomes: HashMap<u64, usize>,
    endings: Vec<Ending>,
    /// Why the endings may not be all that there are.
    bounds: BTreeSet<String>,
    /// How much of the budget is gone.
    spent: usize,
    /// How many ids and moves the endings hold.
    listed: usize,
}

impl Search {
    fn note_ending(&mut self, state: &State) {
        match self.seen_outcomes.entry(state.outcome()) {
            Entry::Vacant(unseen) => {
                unseen.insert(self.endings.len());
                let ending = state.ending();
                self.listed += ending.path.len() + ending.standing.len() + ending.undone.len();
                self.endings.push(ending);
            }
            Entry::Occupied(seen) => {
                let ways = &mut self.endings[*seen.get()].ways;
                if ways.len() < MAX_WAYS && *seen.get() < MAX_ENDINGS_WITH_WAYS {
                    ways.push(state.happenings());
                }
            }
        }
    }

    /// Lists `state` if it is a new ending, and queues it if it has a new future.
    fn reach(&mut self, state: State, flow: &Flow) {
        self.bounds.extend(state.in_flight.iter().filter_map(|spec| unforeseeable(flow, spec)));
        if state.is_at_rest() {
            self.note_ending(&state);
        }
        // A wait beside a parked branch ends with no person's help, and at once if its signal came early.
        let can_go_on = !state.is_at_rest() || !state.machine.questions().is_empty();
        if !can_go_on || !self.seen_states.insert(state.fingerprint()) {
            return;
        }
        if let Some(label) = state.repeated_write() {
            self.bounds.insert(format!("the loop through step `{label}` was followed up to {MAX_REPEATS} writes"));
        } else {
            self.queue.push_back(state);
        }
    }
}

/// Whether a success that comes as a deadline passes leaves more to undo than being stopped does.
fn late_success_matters(flow: &Flow, spec: &AttemptSpec) -> bool {
    let has_compensation = flow.find(&spec.step).is_some_and(|step| step.compensate.is_some());
    // One that writes outside is never stopped, so its lateness needs no move of its own.
    (spec.callee.leaves_a_write() || has_compensation) && !spec.callee.writes_outside()
}

/// What the search cannot foresee of the step that makes this attempt.
fn unforeseeable(flow: &Flow, spec: &AttemptSpec) -> Option<String> {
    let can_add_steps = |export: &Export| export.effects.iter().any(|effect| effect.kind == EffectKind::Stages);
    if spec.may_grow.is_some() && spec.callee.export().is_some_and(can_add_steps) {
        return Some(format!("step `{}` can add steps, which are not known before it runs", spec.step));
    }
    if matches!(spec.callee, Callee::Mail) || !spec.callee.leaves_a_write() {
        return None;
    }
    let is_long_fan_out = |label: &&str| match flow.find(label).map(|step| &step.kind) {
        Some(Kind::FanOut(_, fan_out)) => !matches!(&fan_out.list, Expr::List(items) if items.len() <= MAX_ITEMS),
        _ => false,
    };
    let label = super::with_parents(&spec.step).find(is_long_fan_out)?;
    Some(format!("the fan-out of step `{label}` was tried with up to {MAX_ITEMS} items"))
}

/// Every failure that the callee or the host can give to an attempt.
fn possible_failures(callee: &Callee) -> Vec<Failure> {
    let declared_codes = match callee {
        Callee::Function(export) => export.function.codes(),
        _ => None,
    };
    let mut failures: Vec<Failure> = match declared_codes {
        Some(codes) => codes.into_iter().map(|code| Failure::temporary(code, "")).collect(),
        None => FailureClass::ALL.iter().map(|class| Failure::new(*class, "", "")).collect(),
    };
    failures.extend(HOST_CODES.iter().map(|&code| Failure::new(class_of_host_code(code), code, "")));
    failures
}

/// The ends of an attempt that lead to different futures: success, one failure of each class, and doubt.
fn distinct_ends(flow: &Flow, spec: &AttemptSpec) -> Vec<AttemptEnd> {
    let classify = flow.find(&spec.step).and_then(Step::call).map(|call| &call.classify);
    let mut seen_classes = BTreeSet::new();
    let mut ends = vec![AttemptEnd::Succeeds];
    for failure in possible_failures(&spec.callee) {
        let class = *classify.and_then(|classes| classes.get(&failure.code)).unwrap_or(&failure.class);
        if seen_classes.insert(class) {
            ends.push(AttemptEnd::Fails(failure));
        }
        // However a compensation or a fallback fails, the same follows.
        if spec.is_compensation || spec.is_fallback {
            break;
        }
    }
    if spec.callee.writes_outside() {
        ends.push(AttemptEnd::CutShort);
    }
    ends
}

fn describe_end(spec: &AttemptSpec, end: &AttemptEnd) -> String {
    let subject = if spec.is_compensation {
        "its compensation "
    } else if spec.is_fallback {
        "its fallback "
    } else {
        ""
    };
    let predicate = match end {
        AttemptEnd::Succeeds => "succeeds".into(),
        AttemptEnd::CutShort => "is cut short after its write began".into(),
        AttemptEnd::Fails(_) if !subject.is_empty() => "fails".into(),
        AttemptEnd::Fails(failure) if failure.code.is_empty() => format!("fails ({})", failure.class),
        AttemptEnd::Fails(failure) => format!("fails ({})", failure.code),
    };
    format!("{}: {subject}{predicate}", spec.step)
}

fn answers_to(question: &Question) -> impl Iterator<Item = (Move, String)> {
    question.options.iter().enumerate().map(|(option, text)| {
        let description = if text.is_empty() { String::new() } else { format!("{}: {text}", question.step) };
        (Move::Choose { task: question.task, option }, description)
    })
}

impl State {
    fn initial(flow: &Arc<Flow>) -> Self {
        let machine = Machine::start(flow.clone(), Json::Null, Start::default(), NOW).without_values();
        Self { machine, in_flight: Vec::new(), writes: Writes::default(), trail: None, yielded: true }
    }

    fn is_at_rest(&self) -> bool {
        self.machine.status().has_ended() || self.machine.status() == RunStatus::Parked
    }

    fn move_cost(&self) -> usize {
        let further_visits = self.machine.open_visits().saturating_sub(1);
        MOVE_COST + self.writes.standing.len() + self.in_flight.len() + VISIT_COST * further_visits
    }

    /// All that can happen next, each with its description. That of a move that goes without saying is empty.
    fn moves(&mut self, flow: &Flow) -> Vec<(Move, String)> {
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

    fn after(&self, next: Move, description: String, flow: &Flow, policy: &Policy) -> Self {
        let env = Env { now: NOW, policy, public_url: "", storage: Storage::HasRoom, long_work: &InPlace };
        let mut state = self.clone();
        state.trail =
            Some(Rc::new(Trail { description, happening: self.happening(&next), earlier: self.trail.clone() }));
        match next {
            Move::Advance => {}
            Move::NeverBegin => _ = state.machine.cancel_queued(NOW),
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
        self.apply(
            spec,
            Event::Finished(AttemptResult {
                attempt,
                result,
                cut_short,
                lost_answer: None,
                met_conflict: false,
                grown: None,
            }),
        );
    }

    fn apply(&mut self, spec: &AttemptSpec, event: Event) {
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
                        self.apply(&spec, Event::Intends { effect: String::new(), target: String::new() });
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
    fn outcome(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.machine.status(), self.writes.standing_steps(), &self.writes.undone, &self.writes.in_doubt)
            .hash(&mut hasher);
        hasher.finish()
    }

    /// A hash of what tells states apart.
    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.outcome().hash(&mut hasher);
        self.machine.hash_future(&mut hasher);
        hasher.finish()
    }

    /// A step that a loop keeps registering compensations for.
    fn repeated_write(&self) -> Option<&str> {
        let (_, newest) = self.writes.standing.last()?;
        (self.machine.compensations_of(newest) > MAX_REPEATS).then_some(newest)
    }

    /// Newest first.
    fn trail(&self) -> impl Iterator<Item = &Trail> {
        std::iter::successors(self.trail.as_deref(), |trail| trail.earlier.as_deref())
    }

    fn happenings(&self) -> Vec<Happening> {
        let mut happenings: Vec<_> = self.trail().filter_map(|trail| trail.happening.clone()).collect();
        happenings.reverse();
        happenings
    }

    fn ending(&self) -> Ending {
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

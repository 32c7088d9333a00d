//! A run without values, for `explore`. Wherever a value would decide, the run asks a question and waits.
//!
//! The rest of the machine comes here only through `evaluate.rs`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::RangeInclusive;

use super::Machine;
use super::walk::{Progress, Walk};
use crate::blob::BLOB_MISSING;
use crate::failure::Failure;
use crate::flow::expr::Expr;
use crate::flow::rows::INVALID_ROW;
use crate::flow::{FanOut, Kind, Target, Tolerance, Wait};
use crate::json::Json;
use crate::types::Type;

/// The longest list that a fan-out is tried with.
pub(crate) const MAX_ITEMS: usize = 2;
/// The message of every `fail` step.
pub(crate) const FAIL_STEP_MESSAGE: &str = "the flow says so";
const INVALID_VALUE: &str = "a value is missing or does not fit";

/// What passes between an explored run and the search.
#[derive(Debug, Clone, Default)]
pub(super) struct Explorer {
    /// A task, and the option that the search chose for its question.
    choice: Option<(u64, usize)>,
    questions: Vec<Question>,
    /// The tasks and labels of the `emit` steps that have succeeded since the search last asked.
    emitted: Vec<(u64, String)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Question {
    pub task: u64,
    pub step: String,
    /// Each in words. What goes without saying is empty.
    pub options: Vec<String>,
    /// Whether it is a wait, so that other things can happen first.
    pub takes_time: bool,
}

/// The things that can happen at one point of a run.
struct Options<T> {
    descriptions: Vec<String>,
    results: Vec<Result<T, Failure>>,
    takes_time: bool,
}

impl<T> Options<T> {
    fn new() -> Self {
        Self { descriptions: Vec::new(), results: Vec::new(), takes_time: false }
    }

    fn add(&mut self, description: impl Into<String>, result: Result<T, Failure>) {
        self.descriptions.push(description.into());
        self.results.push(result);
    }

    fn add_unreadable_rows_if(&mut self, is_possible: bool) {
        if is_possible {
            self.add("has a bad header or row", Err(Failure::permanent(INVALID_ROW, "a row cannot be read")));
            self.add("has lost its blob", Err(Failure::defect(BLOB_MISSING, "the blob is missing")));
        }
    }

    fn add_invalid_value_if(&mut self, is_possible: bool) {
        if is_possible {
            self.add(INVALID_VALUE, Err(Failure::permanent("invalid-value", INVALID_VALUE)));
        }
    }
}

impl Walk<'_> {
    /// The option that the search chose for the question of `asker`, once it has.
    fn chosen<T>(&mut self, asker: u64, step: String, options: Options<T>) -> Option<Result<T, Failure>> {
        let Options { descriptions, mut results, takes_time } = options;
        let explorer = self.machine.explorer.as_mut().expect("only an explored run asks questions");
        let chosen = match explorer.choice.take_if(|(task, _)| *task == asker) {
            Some((_, chosen)) => chosen,
            None if results.len() == 1 && !takes_time => 0,
            None => {
                explorer.questions.push(Question { task: asker, step, options: descriptions, takes_time });
                self.busy |= !takes_time;
                return None;
            }
        };
        Some(results.swap_remove(chosen))
    }

    /// Until the search has chosen, the task is pending. If it chose a failure, the task fails.
    fn ask<T>(&mut self, task: u64, options: Options<T>) -> ControlFlow<Progress, T> {
        match self.chosen(task, self.task(task).visit.id.clone(), options) {
            None => Break(Progress::Pending),
            Some(Ok(result)) => Continue(result),
            Some(Err(failure)) => Break(self.fail(task, failure)),
        }
    }

    /// Stands in for filling in a value whose failure is not that of a task.
    pub(super) fn explore_value(&mut self, asker: u64, step: String, value: &Expr) -> Option<Result<Json, Failure>> {
        let mut options = Options::new();
        options.add("", Ok(Json::Null));
        options.add_invalid_value_if(value.can_fail());
        self.chosen(asker, step, options)
    }

    /// Stands in for a step's `if`.
    pub(super) fn explore_condition(&mut self, task: u64, test: &Expr) -> ControlFlow<Progress, bool> {
        let mut options = Options::new();
        options.add("", Ok(true));
        options.add("is skipped", Ok(false));
        options.add_invalid_value_if(test.can_fail());
        self.ask(task, options)
    }

    /// Stands in for making a call's arguments.
    pub(super) fn explore_arguments(&mut self, task: u64, with: &Expr, has_rows: bool) -> ControlFlow<Progress, Json> {
        let mut options = Options::new();
        options.add("", Ok(Json::Null));
        options.add_invalid_value_if(with.can_fail());
        options.add_unreadable_rows_if(has_rows);
        self.ask(task, options)
    }

    /// Stands in for making a fan-out's list, and for counting how many of its items may fail.
    pub(super) fn explore_list(&mut self, task: u64, fan_out: &FanOut) -> ControlFlow<Progress, (Json, u64)> {
        let stated_length = fan_out.list.stated_length();
        let lengths = stated_length.map_or(0..=MAX_ITEMS, |length| length.min(MAX_ITEMS)..=length.min(MAX_ITEMS));
        let mut options = Options::new();
        for length in lengths {
            let plural = if length == 1 { "" } else { "s" };
            for tolerated in tolerances(fan_out.tolerance, length as u64, stated_length) {
                let is_last_straw = fan_out.tolerance.is_some() && tolerated < length as u64;
                let note = if is_last_straw { format!(", and tolerates {tolerated} more") } else { String::new() };
                options
                    .add(format!("has {length} item{plural}{note}"), Ok((vec![Json::Null; length].into(), tolerated)));
            }
        }
        options.add_invalid_value_if(fan_out.list.can_fail());
        options.add_unreadable_rows_if(fan_out.rows.is_some());
        self.ask(task, options)
    }

    /// Stands in for a step that calls nothing.
    pub(super) fn explore_plain(&mut self, task: u64, kind: &Kind) -> Progress {
        match self.ask(task, plain_options(kind)) {
            Continue(Some(target)) => self.succeed_and_jump(task, target, None),
            Continue(None) => {
                let label = self.task(task).visit.id.clone();
                if let (Kind::Emit(_), Some(explorer)) = (kind, &mut self.machine.explorer) {
                    explorer.emitted.push((task, label));
                }
                self.succeed(task, Json::Null)
            }
            Break(progress) => progress,
        }
    }
}

/// How many failures a fan-out that is tried with `length` items may have left. It stands for longer lists too, whose
/// earlier items may have used up the tolerance.
fn tolerances(tolerance: Option<Tolerance>, length: u64, stated_length: Option<usize>) -> RangeInclusive<u64> {
    match (tolerance, stated_length) {
        (None | Some(Tolerance::Count(0) | Tolerance::Share(0)), _) => 0..=0,
        (Some(Tolerance::ALL), _) => length..=length,
        (Some(tolerance), Some(stated)) => {
            let tolerated = tolerance.of(stated);
            let fewest_left = tolerated.saturating_sub(stated as u64 - length);
            fewest_left.min(length)..=tolerated.min(length)
        }
        (Some(_), None) => 0..=length,
    }
}

/// What a step that calls nothing can do. A success has a target if it goes elsewhere than to the step's `next`.
fn plain_options(kind: &Kind) -> Options<Option<&Target>> {
    let is_computed = |expr: &Expr| !matches!(expr, Expr::Constant(_));
    let mut options = Options::new();
    options.takes_time = matches!(kind, Kind::Wait(_));
    match kind {
        Kind::Set(fields) => {
            options.add("", Ok(None));
            options.add_invalid_value_if(fields.iter().any(|(_, value)| value.can_fail()));
        }
        Kind::Choose { rules, otherwise } => {
            for target in rules.iter().map(|rule| &rule.next).chain(otherwise) {
                options.add(format!("goes to {}", target.as_deref().unwrap_or("the end")), Ok(Some(target)));
            }
            options.add_invalid_value_if(rules.iter().any(|rule| rule.can_fail()));
        }
        Kind::Wait(Wait::For(end) | Wait::Until(end)) => {
            options.add("", Ok(None));
            options.add_invalid_value_if(is_computed(end));
        }
        Kind::Wait(Wait::Signal { prompt, timeout, on_timeout, .. }) => {
            options.add("gets its signal", Ok(None));
            if timeout.is_some() {
                options.add("times out", timed_out(on_timeout.as_ref(), "signal"));
            }
            let prompt_can_fail = prompt.as_ref().is_some_and(Expr::can_fail);
            options.add_invalid_value_if(prompt_can_fail || timeout.as_ref().is_some_and(is_computed));
        }
        Kind::Wait(Wait::Event(wait)) => {
            options.add("gets its event", Ok(None));
            if wait.ty != Type::Json {
                options
                    .add("gets an event that does not fit", Err(Failure::defect("invalid-event", "it does not fit")));
            }
            if wait.timeout.is_some() {
                options.add("times out", timed_out(wait.on_timeout.as_ref(), "event"));
            }
            options.add_invalid_value_if(is_computed(&wait.key) || wait.timeout.as_ref().is_some_and(is_computed));
        }
        Kind::Emit(emit) => {
            options.add("", Ok(None));
            options.add_invalid_value_if(is_computed(&emit.key) || emit.payload.can_fail());
        }
        Kind::Fail { code, .. } => options.add("", Err(Failure::permanent(code, FAIL_STEP_MESSAGE))),
        Kind::Call(_) | Kind::FanOut(..) | Kind::Parallel { .. } => unreachable!("a run keeps the text of its flow"),
    }
    options
}

/// What a wait comes to if `awaited`, a signal or an event, does not come.
fn timed_out<'f>(on_timeout: Option<&'f Target>, awaited: &str) -> Result<Option<&'f Target>, Failure> {
    match on_timeout {
        Some(target) => Ok(Some(target)),
        None => Err(Failure::temporary("timeout", format!("the {awaited} did not come in time"))),
    }
}

impl Machine {
    pub(crate) fn without_values(mut self) -> Self {
        self.explorer = Some(Box::default());
        self
    }

    /// What the last walk asked.
    pub(crate) fn questions(&self) -> &[Question] {
        self.explorer.as_ref().map_or(&[], |explorer| &explorer.questions)
    }

    pub(super) fn truncate_questions(&mut self, count: usize) {
        if let Some(explorer) = &mut self.explorer {
            explorer.questions.truncate(count);
        }
    }

    pub(crate) fn take_emitted(&mut self) -> Vec<(u64, String)> {
        self.explorer.as_mut().map(|explorer| std::mem::take(&mut explorer.emitted)).unwrap_or_default()
    }

    /// Answers the question of `task`, for the next walk.
    pub(crate) fn choose(&mut self, task: u64, option: usize) {
        if let Some(explorer) = &mut self.explorer {
            explorer.choice = Some((task, option));
        }
    }

    /// Whether the last walk found something that waits for a person, even if other branches still run.
    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// How many compensations of the step `label` are registered.
    pub(crate) fn compensations_of(&self, label: &str) -> usize {
        self.tables.undo.iter().filter(|(_, compensation)| compensation.entry.label == label).count()
    }

    /// How many visits are under way, which is what a copy of it costs.
    pub(crate) fn open_visits(&self) -> usize {
        self.tables.tasks.len()
    }

    /// Drops what only a store or a placeholder would read, so that copies are cheap.
    pub(crate) fn forget_history(&mut self) {
        self.tables.outputs = Default::default();
        self.tables.flow_outputs = Default::default();
        self.tables.visits = Default::default();
        self.tables.unsettled = Default::default();
        self.committed();
    }
}

//! A run without values, for `explore`. Wherever a value would decide, the run asks and waits for the answer.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Machine;
use super::state::{Cursor, Frame, Phase, Work};
use super::walk::{Progress, Walk};
use crate::failure::Failure;
use crate::flow::expr::Expr;
use crate::flow::{Kind, Target, Wait};
use crate::history::StepStatus;

/// The longest list that a fan-out is tried with.
pub(crate) const MAX_ITEMS: usize = 2;
/// The message of every `fail` step.
pub(crate) const PLANNED: &str = "the flow says so";
const UNFIT: &str = "a value is missing or does not fit";

#[derive(Debug, Clone, Default)]
pub(super) struct Guesses {
    /// By task.
    answer: Option<(u64, usize)>,
    pub asked: Vec<Question>,
}

#[derive(Debug, Clone)]
pub(crate) struct Question {
    pub task: u64,
    pub step: String,
    pub options: Vec<String>,
    /// Whether it is a wait, so that other things can happen first.
    pub takes_time: bool,
}

fn unfit() -> Failure {
    Failure::permanent("invalid-value", UNFIT)
}

fn goes_to(target: &Target) -> String {
    format!("goes to {}", target.as_deref().unwrap_or("the end"))
}

impl Walk<'_> {
    pub(super) fn is_guessing(&self) -> bool {
        self.run.guesses.is_some()
    }

    /// Which of `options` holds, once that has been answered. With `can_fail`, a last one is that a value is unfit.
    fn guess(
        &mut self,
        task: u64,
        mut options: Vec<String>,
        can_fail: bool,
        takes_time: bool,
    ) -> Option<Result<usize, Failure>> {
        let (step, failing) = (self.task(task).visit.id.clone(), options.len());
        options.extend(can_fail.then(|| UNFIT.into()));
        let guesses = self.run.guesses.as_mut()?;
        let answer = guesses
            .answer
            .take_if(|(asked, _)| *asked == task)
            .map(|(_, answer)| answer)
            .or((options.len() == 1 && !takes_time).then_some(0));
        if answer.is_none() {
            guesses.asked.push(Question { task, step, options, takes_time });
            self.busy |= !takes_time;
        }
        answer.map(|answer| if answer == failing { Err(unfit()) } else { Ok(answer) })
    }

    /// Stands in for making a call's arguments.
    pub(super) fn guess_arguments(&mut self, task: u64, with: &Expr) -> Option<Result<Arc<Value>, Failure>> {
        self.guess(task, vec![String::new()], with.can_fail(), false).map(|answer| answer.map(|_| Arc::default()))
    }

    /// Stands in for a fan-out's list.
    pub(super) fn guess_list(&mut self, task: u64, list: &Expr) -> Option<Result<Arc<Value>, Failure>> {
        let lengths = if let Expr::List(items) = list {
            items.len().min(MAX_ITEMS)..=items.len().min(MAX_ITEMS)
        } else {
            0..=MAX_ITEMS
        };
        let options =
            lengths.clone().map(|length| format!("has {length} item{}", if length == 1 { "" } else { "s" })).collect();
        let answer = self.guess(task, options, list.can_fail(), false)?;
        Some(answer.map(|answer| Arc::new(vec![Value::Null; lengths.start() + answer].into())))
    }

    /// Stands in for a step that calls nothing.
    pub(super) fn guess_plain(&mut self, id: u64, kind: &Kind) -> Result<Progress, Failure> {
        let succeeds = |text: &str| (text.to_owned(), Ok(None));
        let (outcomes, can_fail): (Vec<(String, Result<Option<&Target>, Failure>)>, _) = match kind {
            Kind::Set(fields) => (vec![succeeds("")], fields.iter().any(|(_, value)| value.can_fail())),
            Kind::Choose { rules, otherwise } => {
                let targets = rules.iter().map(|rule| &rule.next).chain(otherwise);
                (
                    targets.map(|target| (goes_to(target), Ok(Some(target)))).collect(),
                    rules.iter().any(|rule| rule.can_fail()),
                )
            }
            Kind::Wait(Wait::For(end) | Wait::Until(end)) => (vec![succeeds("")], !matches!(end, Expr::Constant(_))),
            Kind::Wait(Wait::Signal { timeout, on_timeout, .. }) => {
                let late = on_timeout
                    .as_ref()
                    .map(Some)
                    .ok_or_else(|| Failure::temporary("timeout", "the signal did not come in time"));
                let late = timeout.as_ref().map(|_| ("times out".into(), late));
                (
                    [succeeds("gets its signal")].into_iter().chain(late).collect(),
                    timeout.as_ref().is_some_and(|end| !matches!(end, Expr::Constant(_))),
                )
            }
            Kind::Fail { code, .. } => return Err(Failure::permanent(code, PLANNED)),
            Kind::Call(_) | Kind::FanOut(..) | Kind::Parallel { .. } => {
                unreachable!("a run keeps the text of its flow")
            }
        };
        let options = outcomes.iter().map(|(text, _)| text.clone()).collect();
        let Some(answer) = self.guess(id, options, can_fail, matches!(kind, Kind::Wait(_))) else {
            return Ok(Progress::Pending);
        };
        Ok(match outcomes[answer?].1.clone()? {
            Some(target) => self.go(id, target, None),
            None => self.succeed(id, Arc::default(), StepStatus::Succeeded),
        })
    }
}

impl Machine {
    pub(crate) fn without_values(mut self) -> Self {
        self.guesses = Some(Box::default());
        self
    }

    /// What the last walk asked.
    pub(crate) fn questions(&self) -> &[Question] {
        self.guesses.as_ref().map_or(&[], |guesses| &guesses.asked)
    }

    /// Whether the last walk found something that waits for a person, even if other branches still run.
    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    pub(crate) fn answer(&mut self, task: u64, option: usize) {
        self.guesses.iter_mut().for_each(|guesses| guesses.answer = Some((task, option)));
    }

    /// How many compensations of the step `label` are registered.
    pub(crate) fn compensations_of(&self, label: &str) -> usize {
        self.tables.undo.iter().filter(|(_, undo)| undo.entry.0 == label).count()
    }

    /// Drops what only a store or a placeholder would read, so that copies are cheap.
    pub(crate) fn forget_history(&mut self) {
        self.tables.outputs = Default::default();
        self.tables.visits = Default::default();
        self.tables.unsettled = Default::default();
        self.committed();
    }

    /// How many frames have a deadline that can still pass. The one numbered `expire` then has passed it.
    pub(crate) fn deadlines(&mut self, expire: Option<usize>) -> usize {
        fn within(cursor: &mut Cursor, expire: Option<usize>, count: &mut usize) {
            match &mut cursor.work {
                Some(Work::One { child: Some(child), .. }) => frame(child, expire, count),
                Some(Work::Parallel { branches, .. }) => {
                    branches.iter_mut().for_each(|branch| within(branch, expire, count))
                }
                _ => {}
            }
        }
        fn frame(frame: &mut Frame, expire: Option<usize>, count: &mut usize) {
            if frame.deadline.is_some() && !frame.expired && frame.closing.is_none() {
                frame.deadline = if expire == Some(*count) { Some(Timestamp::MIN) } else { frame.deadline };
                *count += 1;
            }
            within(frame.closing.as_mut().map_or(&mut frame.main, |closing| &mut closing.finally), expire, count);
        }
        let mut count = 0;
        self.head.root.iter_mut().for_each(|root| frame(root, expire, &mut count));
        count
    }

    /// Hashes all that decides where the run can still go, and nothing that only tells how it came here.
    pub(crate) fn hash_future(&self, hasher: &mut impl Hasher) {
        self.head.cancel.hash(hasher);
        self.head.root.iter().for_each(|root| self.hash_frame(root, hasher));
        self.tables
            .undo
            .iter()
            .for_each(|(_, undo)| (&undo.entry.0, undo.owner == 0, undo.owner == undo.frame).hash(hasher));
    }

    fn hash_frame(&self, frame: &Frame, hasher: &mut impl Hasher) {
        match &frame.closing {
            None => {
                (frame.expired, frame.deadline).hash(hasher);
                self.hash_cursor(&frame.main, hasher);
            }
            Some(closing) => {
                discriminant(&closing.ending).hash(hasher);
                if let super::state::Ending::Failed(failure) = &closing.ending {
                    (frame.id != 0).then_some((failure.class, failure.in_doubt)).hash(hasher);
                }
                closing.undoing.iter().for_each(|task| self.hash_task(*task, hasher));
                self.hash_cursor(&closing.finally, hasher);
            }
        }
    }

    fn hash_cursor(&self, cursor: &Cursor, hasher: &mut impl Hasher) {
        (&cursor.at, cursor.work.as_ref().map(discriminant)).hash(hasher);
        match &cursor.work {
            None => {}
            Some(Work::One { task, child }) => {
                self.hash_task(*task, hasher);
                child.iter().for_each(|child| self.hash_frame(child, hasher));
            }
            Some(Work::Parallel { task, branches, winner }) => {
                winner.hash(hasher);
                self.hash_task(*task, hasher);
                branches.iter().for_each(|branch| self.hash_cursor(branch, hasher));
            }
            Some(Work::FanOut(items)) => {
                (items.started, self.tables.lists.get(&items.first).and_then(|list| list.as_array()).map(Vec::len))
                    .hash(hasher);
                items.active.iter().for_each(|task| self.hash_task(*task, hasher));
            }
        }
    }

    fn hash_task(&self, id: u64, hasher: &mut impl Hasher) {
        let Some(task) = self.tables.tasks.get(&id) else { return };
        let error = task.visit.error.as_ref().map(|error| (error.class, error.in_doubt));
        (discriminant::<Phase>(&task.phase), task.visit.status, error, task.falling_back, task.dismissed).hash(hasher);
    }
}

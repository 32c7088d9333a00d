//! How a verdict or a signal names the entry of the history that it is meant for.

use std::fmt;

use super::state::Task;
use crate::history::Unsettled;
use crate::text::quote;

/// Names what a verdict or a signal is meant for, so that it cannot land on anything else.
///
/// With a visit it names exactly one entry of the history: an item of a fan-out then needs its number, and a
/// compensation must be named as one. Without a visit, it names any entry of the step.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct StepRef {
    pub(super) step: String,
    pub(super) visit: Option<u32>,
    pub(super) item: Option<u64>,
    pub(super) compensation: bool,
    pub(super) attempt: Option<usize>,
}

impl StepRef {
    /// The step with this id. A child flow's steps are `PARENT-STEP/STEP`.
    pub fn new(step: impl Into<String>) -> Self {
        Self { step: step.into(), visit: None, item: None, compensation: false, attempt: None }
    }

    /// Which visit to the step, from 1.
    pub fn visit(self, visit: u32) -> Self {
        Self { visit: Some(visit), ..self }
    }

    /// Which item of a fan-out, from 0.
    pub fn item(self, item: u64) -> Self {
        Self { item: Some(item), ..self }
    }

    /// The step's compensation, and not the step itself.
    pub fn compensation(self) -> Self {
        Self { compensation: true, ..self }
    }

    /// The last attempt that the entry has made, from 1. A verdict is then refused once the entry has made another.
    pub fn attempt(self, attempt: usize) -> Self {
        Self { attempt: Some(attempt), ..self }
    }

    pub(super) fn of(task: &Task) -> Self {
        let visit = &task.visit;
        Self { item: visit.item, compensation: task.is_compensation, ..Self::new(&visit.id).visit(visit.visit) }
    }

    pub(super) fn names(&self, task: &Task) -> bool {
        self.names_entry_of(task) && self.attempt.is_none_or(|attempt| attempt == task.visit.attempts.len())
    }

    pub(super) fn names_entry_of(&self, task: &Task) -> bool {
        self.matches(&task.visit.id, task.visit.visit, task.visit.item, task.is_compensation)
    }

    fn matches(&self, step: &str, visit: u32, item: Option<u64>, compensation: bool) -> bool {
        let is_the_entry = match self.visit {
            Some(named) => named == visit && self.item == item && self.compensation == compensation,
            None => (self.item.is_none() || self.item == item) && (compensation || !self.compensation),
        };
        self.step == step && is_the_entry
    }

    /// Whether the entry that it names began `write`.
    pub(super) fn began(&self, write: &Unsettled) -> bool {
        match write.visit {
            Some(visit) => self.matches(&write.step, visit, write.item, write.compensation),
            None => self.step == write.step,
        }
    }
}

impl fmt::Display for StepRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(attempt) = self.attempt {
            write!(f, "attempt {attempt} of ")?;
        }
        if self.compensation {
            f.write_str("the compensation of ")?;
        }
        if let Some(item) = self.item {
            write!(f, "item {item} of ")?;
        }
        if let Some(visit) = self.visit {
            write!(f, "visit {visit} of ")?;
        }
        write!(f, "step {}", quote(&self.step))
    }
}

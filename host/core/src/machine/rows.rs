//! Where the rows of a run's tables have users' values, and what else in them can take much memory.

use std::sync::Arc;

use super::state::{Compensation, Mailbox, Outcome, Phase, Receipt, Stage, Task};
use crate::failure::Failure;
use crate::history::{Action, PluginChoice, Unsettled};
use crate::json::Json;
use crate::stored::Row;

/// One listed write, with its target.
const WRITE_WEIGHT: u64 = 500;
/// Added steps are held as text, and again as a checked flow.
const WEIGHT_PER_BYTE_OF_STEPS: u64 = 20;

impl Row for Box<Task> {
    fn values(&self) -> impl Iterator<Item = &Json> {
        let finished = match &self.phase {
            Phase::Finished(Outcome { result: Ok(output), .. }) => Some(output),
            _ => None,
        };
        self.visit.values().chain(finished)
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        let Task { visit, phase, .. } = &mut **self;
        let finished = match phase {
            Phase::Finished(Outcome { result: Ok(output), .. }) => Some(output),
            _ => None,
        };
        visit.values_mut().chain(finished)
    }

    fn own_weight(&self) -> u64 {
        size_of::<Task>() as u64 + self.visit.own_weight() + WRITE_WEIGHT * self.writes.len() as u64
    }
}

impl Row for Arc<Compensation> {
    fn values(&self) -> impl Iterator<Item = &Json> {
        self.args.iter()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        Arc::make_mut(self).args.iter_mut()
    }

    fn own_weight(&self) -> u64 {
        size_of::<Compensation>() as u64 + self.args.as_ref().err().map_or(0, Failure::size)
    }
}

impl Row for Mailbox {
    fn values(&self) -> impl Iterator<Item = &Json> {
        self.queue.iter()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        self.queue.iter_mut()
    }
}

impl Row for Vec<Unsettled> {
    fn own_weight(&self) -> u64 {
        WRITE_WEIGHT * self.len() as u64
    }
}

impl Row for Stage {
    fn own_weight(&self) -> u64 {
        WEIGHT_PER_BYTE_OF_STEPS * self.addition.steps.len() as u64
    }
}

impl Row for Action {
    fn own_weight(&self) -> u64 {
        self.action.len() as u64
    }
}

impl Row for Receipt {
    fn own_weight(&self) -> u64 {
        (self.key.len() + self.fingerprint.len()) as u64
    }
}

impl Row for PluginChoice {
    fn own_weight(&self) -> u64 {
        (size_of::<Self>() + 2 * (self.name.len() + self.owner.len()) + self.digest.as_ref().map_or(0, String::len))
            as u64
    }
}

impl Row for u32 {}

impl Row for i64 {}

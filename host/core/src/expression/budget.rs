//! What one evaluation may cost. Both figures follow from the values alone, so an expression fails alike on any host.

use std::cell::Cell;

use super::fault::{Cause, Fault, Outcome};
use crate::json::Json;
use crate::policy::Limits;

/// Reading, comparing or copying this many bytes counts as one operation.
const BYTES_PER_OPERATION: u64 = 16;
/// What a text, a list or a map takes in memory, besides its contents.
const NODE_BYTES: u64 = 96;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Allowance {
    pub operations: u64,
    /// The memory of all the values that are built, also of those that are dropped again.
    pub bytes: u64,
}

impl Allowance {
    pub fn of(limits: &Limits) -> Self {
        Self {
            operations: limits.payload.saturating_mul(5).max(1 << 20),
            bytes: limits.payload.saturating_mul(32).max(8 << 20),
        }
    }

    /// About half a millisecond of work, which any thread can spare.
    #[must_use]
    pub fn brief(self) -> Self {
        Self { operations: 16 << 10, ..self }
    }
}

#[derive(Debug)]
pub struct Budget {
    allowance: Allowance,
    operations: Cell<u64>,
    bytes: Cell<u64>,
}

impl Budget {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, operations: Cell::new(0), bytes: Cell::new(0) }
    }

    pub fn operations_done(&self) -> u64 {
        self.operations.get()
    }

    pub fn is_out_of_operations(&self) -> bool {
        self.operations.get() > self.allowance.operations
    }

    pub(super) fn work(&self, operations: u64) -> Outcome<()> {
        self.operations.set(self.operations.get().saturating_add(operations));
        if self.is_out_of_operations() {
            return Fault::of(Cause::TooMuchWork { limit: self.allowance.operations });
        }
        Ok(())
    }

    pub(super) fn read(&self, bytes: u64) -> Outcome<()> {
        self.work(bytes / BYTES_PER_OPERATION)
    }

    /// For a walk over all the parts of a value, which may be as many as half of its bytes.
    pub(super) fn walk(&self, value: &Json) -> Outcome<()> {
        match value {
            Json::Array(_) | Json::Object(_) => self.work(1 + value.size() / 4),
            _ => self.work(1 + value.size() / BYTES_PER_OPERATION),
        }
    }

    /// To be called before a value with this many bytes of contents is built.
    pub(super) fn build(&self, bytes: u64) -> Outcome<()> {
        self.bytes.set(self.bytes.get().saturating_add(bytes).saturating_add(NODE_BYTES));
        if self.bytes.get() > self.allowance.bytes {
            return Fault::of(Cause::TooMuchMemory { limit: self.allowance.bytes });
        }
        self.work(2 + bytes / BYTES_PER_OPERATION)
    }

    pub(super) fn build_list(&self, length: usize) -> Outcome<()> {
        self.build((length as u64).saturating_mul(size_of::<Json>() as u64))
    }

    /// For text that is no more than a few times as long as what it was made from, and so can be charged afterwards.
    pub(super) fn text(&self, text: impl Into<String>) -> Outcome {
        let text = text.into();
        self.build(text.len() as u64)?;
        Ok(text.into())
    }
}

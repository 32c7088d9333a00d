//! Takes a run back to an earlier state, when a commit is refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Machine;
use super::outbox::OutboxMark;
use super::reads::Read;
use super::state::Head;
use super::walk::Parked;
use crate::flow::Flow;

/// A state to go back to if the next commit is refused.
#[derive(Debug, Clone)]
pub struct Savepoint {
    head: Head,
    flow: Option<Arc<Flow>>,
    grown: BTreeMap<u64, Arc<Flow>>,
    parked: Vec<Parked>,
    wake: Option<Timestamp>,
    reads: BTreeMap<u64, Read>,
    outbox: OutboxMark,
}

impl Machine {
    /// Valid until the next commit.
    pub fn savepoint(&mut self) -> Savepoint {
        for (_, table) in self.tables.all() {
            table.savepoint();
        }
        Savepoint {
            head: self.head.clone(),
            flow: self.flow.clone(),
            grown: self.grown.clone(),
            parked: self.parked.clone(),
            wake: self.wake,
            reads: self.reads.clone(),
            outbox: self.outbox.mark(),
        }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        for (_, table) in self.tables.all() {
            table.roll_back();
        }
        self.head = to.head;
        self.flow = to.flow;
        self.grown = to.grown;
        self.parked = to.parked;
        self.wake = to.wake;
        self.reads = to.reads;
        self.outbox.roll_back(to.outbox);
    }
}

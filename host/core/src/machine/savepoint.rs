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
    has_left_parking: bool,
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
            has_left_parking: self.has_left_parking,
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
        self.has_left_parking = to.has_left_parking;
        self.wake = to.wake;
        self.reads = to.reads;
        self.outbox.roll_back(to.outbox);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::check::{Context, check};
    use crate::flow::expr::InPlace;
    use crate::history::RunStatus;
    use crate::machine::{Env, Operation, Requester, Start, Storage};
    use crate::policy::Policy;
    use crate::stored::Contents;

    fn env(policy: &Policy) -> Env<'_> {
        Env { now: Timestamp::UNIX_EPOCH, policy, public_url: "", storage: Storage::HasRoom, long_work: &InPlace }
    }

    #[test]
    fn a_resume_that_was_rolled_back_can_be_repeated_after_a_limit_was_raised() {
        let flow = check("name: x\nsteps: [{ id: a, wait: { for: 1h } }]", &Context::default()).flow.unwrap();
        let mut strict = Policy::default();
        strict.limits.visits = 0;
        let mut machine = Machine::start(flow.clone(), json!({}), Start::default(), Timestamp::UNIX_EPOCH);
        machine.advance(&env(&strict));
        assert_eq!(machine.status(), RunStatus::Parked);
        let stored = machine.checkpoint().unwrap();

        let generous = Policy::default();
        let mut machine = Machine::restore(&stored.state, &stored.parts, &Contents::default()).unwrap();
        machine.bind(flow).unwrap();
        machine.advance(&env(&generous));
        assert_eq!(machine.status(), RunStatus::Waiting);

        let resume = |machine: &mut Machine| {
            let operation = Operation::Resume { upgrade: None, in_bulk: false };
            machine.operate(operation, Requester::default(), &env(&generous))
        };
        let savepoint = machine.savepoint();
        assert_eq!(resume(&mut machine), Ok(()));
        machine.roll_back(savepoint);
        assert_eq!(resume(&mut machine), Ok(()));
    }
}

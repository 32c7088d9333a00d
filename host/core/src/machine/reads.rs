//! What a task has asked the host to read: the rows of its batch, or its event.

use std::sync::Arc;

use super::Machine;
use super::events::Look;
use crate::flow::rows::BatchResult;

/// The read of one task's batch or event. It is only ever in memory.
#[derive(Debug, Clone)]
pub(super) enum Read {
    /// With this serial number.
    UnderWay(u64),
    Done(Arc<BatchResult>),
    Event(Look),
}

impl Machine {
    /// Whether it waits for a batch or an event to be read.
    pub fn is_reading(&self) -> bool {
        self.reads.values().any(|read| match read {
            Read::UnderWay(_) => true,
            Read::Done(_) => false,
            Read::Event(look) => look.is_under_way(),
        })
    }
}

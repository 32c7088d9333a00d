//! The runs that a driver holds in memory. No run has two drivers.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stepbox_core::protocol::Input;
use stepbox_store::RunId;
use tokio::sync::mpsc;

use crate::executor::contract::{Mailbox, Message, Reply};

/// How many of a tenant's runs are held in memory. Further ones wait their turn in the store.
const MAX_LIVE: usize = 10_000;

#[derive(Default)]
pub(crate) struct LiveRuns(Arc<Mutex<HashMap<RunId, Mailbox>>>);

/// A run's place among the live ones, and its messages. Dropping it gives the place up.
pub(super) struct Inbox {
    live: LiveRuns,
    id: RunId,
    pub sender: Mailbox,
    pub receiver: mpsc::UnboundedReceiver<Message>,
    is_registered: bool,
}

impl LiveRuns {
    /// How many more runs may be held.
    pub(crate) fn room(&self) -> usize {
        MAX_LIVE.saturating_sub(self.0.lock().len())
    }

    pub(crate) fn send_if_live(&self, id: RunId, input: Input<Reply>) {
        if let Some(mailbox) = self.0.lock().get(&id) {
            send(mailbox, input);
        }
    }

    /// Gives the run a place unless it has one, and sends it `input`. A new place is returned, and needs a driver.
    pub(super) fn enter(&self, id: RunId, input: Option<Input<Reply>>) -> Option<Inbox> {
        let mut live = self.0.lock();
        let mut inbox = None;
        let mailbox = live.entry(id).or_insert_with(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            inbox =
                Some(Inbox { live: Self(self.0.clone()), id, sender: sender.clone(), receiver, is_registered: true });
            sender
        });
        // Sent under the lock, so that it cannot slip in behind `try_leave`.
        if let Some(input) = input {
            send(mailbox, input);
        }
        inbox
    }
}

fn send(mailbox: &Mailbox, input: Input<Reply>) {
    // It cannot fail: an inbox gives up its place before its receiver is dropped.
    let _ = mailbox.send(Message::Input(input));
}

impl Inbox {
    pub(super) fn put_back(&self, message: Message) {
        // It cannot fail, since the receiver is here.
        let _ = self.sender.send(message);
    }

    /// Gives up the run's place unless a message has just come, and says whether it did.
    pub(super) fn try_leave(&mut self) -> bool {
        let mut live = self.live.0.lock();
        if self.receiver.is_empty() {
            live.remove(&self.id);
            self.is_registered = false;
        }
        !self.is_registered
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if self.is_registered {
            self.live.0.lock().remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use stepbox_core::protocol::Drain;

    use super::*;

    #[test]
    fn a_run_has_one_place_and_keeps_it_while_a_message_waits() {
        let live = LiveRuns::default();
        let id = RunId::at(jiff::Timestamp::now());
        let mut inbox = live.enter(id, None).unwrap();
        assert!(live.enter(id, Some(Input::Drain(Drain::HandOver))).is_none());
        assert!(!inbox.try_leave());

        inbox.receiver.try_recv().ok().unwrap();
        assert!(inbox.try_leave());
        let _next = live.enter(id, None).unwrap();
        drop(inbox);
        assert_eq!(live.room(), MAX_LIVE - 1);
    }
}

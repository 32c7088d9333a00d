//! Wakes the scheduler when a run is due before it meant to look again.

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Alarm {
    /// When the scheduler will look again. `None` while it is looking.
    set_for: Mutex<Option<Timestamp>>,
    bell: Notify,
}

impl Alarm {
    pub(crate) fn ring_no_later_than(&self, time: Timestamp) {
        if self.set_for.lock().is_none_or(|set_for| time < set_for) {
            self.bell.notify_one();
        }
    }

    pub(crate) fn set_for(&self, time: Timestamp) {
        *self.set_for.lock() = Some(time);
    }

    pub(crate) fn unset(&self) {
        *self.set_for.lock() = None;
    }

    pub(crate) async fn rung(&self) {
        self.bell.notified().await;
    }
}

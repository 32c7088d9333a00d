//! Follows each outside write from its intent to its answer, so that an unknown outcome is never taken for a failure.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use stepbox_core::failure::Failure;

use crate::context::AttemptHost;

/// What an attempt's outcome says of its outside writes.
#[derive(Default)]
pub(crate) struct WriteLog {
    first_lost_answer: OnceLock<Failure>,
    met_conflict: AtomicBool,
}

impl WriteLog {
    /// Returns once the intent is on disk.
    pub(crate) async fn begin<'a>(
        &'a self,
        host: &'a dyn AttemptHost,
        effect: &'a str,
        target: String,
    ) -> Result<OutsideWrite<'a>, Failure> {
        host.intend(effect, &target).await?;
        Ok(OutsideWrite { log: self, host, effect, target, stage: Stage::NotMade })
    }

    pub(crate) fn lost_answer(&self) -> Option<&Failure> {
        self.first_lost_answer.get()
    }

    pub(crate) fn record_conflict(&self) {
        self.met_conflict.store(true, Ordering::Relaxed);
    }

    pub(crate) fn met_conflict(&self) -> bool {
        self.met_conflict.load(Ordering::Relaxed)
    }
}

/// A write whose intent is on disk.
///
/// It may be dropped at any await, when the attempt times out or the guest abandons a request. Its intent is then
/// withdrawn if nothing has been sent, and its answer counts as lost otherwise.
pub(crate) struct OutsideWrite<'a> {
    log: &'a WriteLog,
    host: &'a dyn AttemptHost,
    effect: &'a str,
    target: String,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It has not been sent, or its receiver has said that it did not take it.
    NotMade,
    /// It may have taken effect, and its answer has not come.
    Sent,
    /// It was answered, or the loss of its answer has been recorded.
    Finished,
}

impl OutsideWrite<'_> {
    /// From now on the write may take effect.
    pub(crate) fn mark_sent(&mut self) {
        self.stage = Stage::Sent;
    }

    /// The write is known not to have happened after all.
    pub(crate) fn mark_not_made(&mut self) {
        self.stage = Stage::NotMade;
    }

    /// The guest gets the write's answer.
    pub(crate) fn answered(mut self) {
        self.stage = Stage::Finished;
    }

    /// The guest gets the returned failure in place of an answer. If the write was sent, its answer is lost.
    pub(crate) fn failed(mut self, cause: Failure) -> Failure {
        if self.stage == Stage::Sent { self.lose_answer(cause) } else { cause }
    }

    fn lose_answer(&mut self, cause: Failure) -> Failure {
        self.stage = Stage::Finished;
        let message = format!("the outcome is unknown: {}", cause.message);
        let mut failure = Failure::new(cause.class, cause.code, message);
        failure.detail = cause.detail;
        failure.retry_after_ms = cause.retry_after_ms;
        self.log.first_lost_answer.get_or_init(|| failure.clone());
        failure
    }
}

impl Drop for OutsideWrite<'_> {
    fn drop(&mut self) {
        match self.stage {
            Stage::NotMade => self.host.withdraw(self.effect, &self.target),
            Stage::Sent => {
                let message = format!("the attempt stopped waiting for `{}` ({})", self.effect, self.target);
                self.lose_answer(Failure::temporary("unreachable", message));
            }
            Stage::Finished => {}
        }
    }
}

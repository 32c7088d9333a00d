//! The time, as every part of the runtime reads it and waits for it.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use stepbox_core::machine::AttemptId;
use stepbox_store::RunId;

/// How long to sleep at most while waiting for a time. The wall clock can jump, and Tokio's timers do not follow it.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(crate) trait Clock: Send + Sync {
    /// The wall clock, which can jump.
    fn now(&self) -> Timestamp;

    /// A clock that never jumps.
    fn instant(&self) -> Instant;

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// What a driver waits for besides its messages, once it has nothing to do for `limit`.
    fn idle(&self, limit: Option<Duration>, _describe: &dyn Fn() -> IdleRun) -> BoxFuture<'static, ()> {
        match limit {
            Some(limit) => self.sleep(limit),
            None => std::future::pending().boxed(),
        }
    }
}

/// What a run waits for.
pub(crate) struct IdleRun {
    pub id: RunId,
    /// `None` while it waits for a read too.
    pub attempts: Option<Vec<AttemptId>>,
    pub timer: Option<Timestamp>,
    pub next_commit_in: Option<Duration>,
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }
}

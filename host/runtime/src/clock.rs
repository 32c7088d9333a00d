//! The time, as every part of the runtime reads it and waits for it.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use stepbox_core::protocol::Protocol;
use stepbox_store::RunId;

use crate::executor::contract::Reply;

pub(crate) trait Clock: Send + Sync {
    /// The wall clock, which can jump.
    fn now(&self) -> Timestamp;

    /// A clock that never jumps.
    fn instant(&self) -> Instant;

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// What the driver of `run` waits for besides its messages, once its protocol has nothing to do for `limit`.
    fn idle(&self, _run: RunId, _protocol: &Protocol<Reply>, limit: Option<Duration>) -> BoxFuture<'static, ()> {
        match limit {
            Some(limit) => self.sleep(limit),
            None => std::future::pending().boxed(),
        }
    }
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

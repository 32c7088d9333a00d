//! Waiting out a store, a disk or a server that is away.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::error::{Error, Result};

/// Pauses that double, with jitter, so that runs which met one outage do not all come back at once.
pub(crate) struct Backoff {
    pauses: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    /// Jitter makes each pause up to twice as long.
    pub(crate) fn between(shortest: Duration, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest);
        Self { pauses: builder.with_jitter().without_max_times().build(), longest }
    }

    /// For a store that is away.
    pub(crate) fn for_outage() -> Self {
        Self::between(Duration::from_millis(20), Duration::from_millis(500))
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }

    pub(crate) async fn pause(&mut self, clock: &dyn Clock) {
        clock.sleep(self.next_pause()).await;
    }
}

/// Calls `load` again for as long as it gives [`Error::Unavailable`].
pub(crate) async fn while_unavailable<T, F: Future<Output = Result<T>>>(
    clock: &dyn Clock,
    load: impl Fn() -> F,
) -> Result<T> {
    let mut backoff = None;
    loop {
        match load().await {
            Err(Error::Unavailable(_)) => {}
            result => return result,
        }
        backoff.get_or_insert_with(Backoff::for_outage).pause(clock).await;
    }
}

/// When the store last failed one of a tenant's runs. An attempt that timed out meanwhile is not to blame.
#[derive(Default)]
pub(crate) struct Outages {
    latest: Mutex<Option<Instant>>,
}

impl Outages {
    pub(crate) fn note(&self, now: Instant) {
        *self.latest.lock() = Some(now);
    }

    pub(crate) fn any_since(&self, instant: Instant) -> bool {
        self.latest.lock().is_some_and(|latest| latest > instant)
    }

    /// Reads from the store, for as long as it takes that to come back.
    pub(crate) async fn retry_while_unavailable<T, F: Future<Output = stepbox_store::Result<T>>>(
        &self,
        clock: &dyn Clock,
        read: impl Fn() -> F,
    ) -> stepbox_store::Result<T> {
        let mut backoff = None;
        loop {
            match read().await {
                Err(error) if error.is_outage() => self.note(clock.instant()),
                result => return result,
            }
            backoff.get_or_insert_with(Backoff::for_outage).pause(clock).await;
        }
    }
}

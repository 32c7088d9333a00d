//! Holds requests to the `rate` and `concurrency` of `[[http]]` entries.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::policy::HttpRule;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use url::Url;

/// A timer fires up to this late. The next request may make up for that, or no rate could be above 1,000 a second.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// With a rate alone, as many steps may wait with a slot as it allows in this long, and at least [`FEWEST_SEATS`].
const SEATED_FOR: Duration = Duration::from_secs(2);
const FEWEST_SEATS: usize = 8;

/// What an entry's limits have been used for, on this host.
pub(crate) struct Limiter {
    rule: HttpRule,
    in_flight: Arc<Semaphore>,
    /// Requests are spaced evenly, so that no window of the rate's length has more than its count.
    next_request: Mutex<Instant>,
    seats: Arc<Semaphore>,
}

/// Held until a response has been read.
pub(crate) type Turn = Vec<OwnedSemaphorePermit>;

impl Limiter {
    /// `None` if the entry has no limits.
    pub(crate) fn of(rule: &HttpRule) -> Option<Self> {
        let by_rate = rule.rate.map(|rate| (f64::from(rate.count) * SEATED_FOR.div_duration_f64(rate.per)) as usize);
        let seats = rule.concurrency.map(|limit| limit as usize).or(by_rate.map(|seats| seats.max(FEWEST_SEATS)))?;
        Some(Self {
            rule: rule.clone(),
            in_flight: Semaphore::new(rule.concurrency.unwrap_or(u32::MAX) as usize).into(),
            next_request: Instant::now().into(),
            seats: Semaphore::new(seats.min(Semaphore::MAX_PERMITS)).into(),
        })
    }

    pub(crate) fn covers(&self, url: &Url) -> bool {
        self.rule.origin.covers(url)
    }

    /// An `http` step takes a seat before it takes a slot, so that a slow origin cannot have all of the tenant's.
    pub(crate) async fn take_seat(&self) -> Option<OwnedSemaphorePermit> {
        self.seats.clone().acquire_owned().await.ok()
    }

    async fn wait_for_rate(&self) {
        let Some(rate) = self.rule.rate else { return };
        let mut next_request = self.next_request.lock().await;
        if *next_request > Instant::now() {
            tokio::time::sleep_until(*next_request).await;
        }
        *next_request = (*next_request).max(Instant::now() - TIMER_SLACK) + rate.per / rate.count;
    }
}

/// Every request takes the entries in one order, so none can wait for another in a circle.
pub(super) async fn take_turn(limiters: &[&Limiter]) -> Turn {
    let mut turn = Turn::new();
    for limiter in limiters {
        turn.extend(limiter.in_flight.clone().acquire_owned().await);
    }
    for limiter in limiters {
        limiter.wait_for_rate().await;
    }
    turn
}

//! Holds requests to the `rate` and `concurrency` of `[[http]]` entries.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::policy::{HttpRule, Policy};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use url::Url;

/// A timer fires up to this late. The next request may make up for that, or no rate could be above 1,000 a second.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// How many `http` steps may wait for their turn at one entry while they hold a slot.
const SEATS: u32 = 4;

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
    /// One for each of the policy's entries that has limits. Those of `earlier` go on where nothing has changed.
    pub(crate) fn all_of(policy: &Policy, earlier: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let mut limiters: Vec<Arc<Self>> = Vec::new();
        for rule in policy.http.iter().filter(|rule| rule.rate.is_some() || rule.concurrency.is_some()) {
            if !limiters.iter().any(|limiter| limiter.is_for(rule)) {
                let kept = earlier.iter().find(|limiter| limiter.is_for(rule)).cloned();
                limiters.push(kept.unwrap_or_else(|| Arc::new(Self::new(rule, policy))));
            }
        }
        limiters
    }

    fn new(rule: &HttpRule, policy: &Policy) -> Self {
        Self {
            rule: rule.clone(),
            in_flight: Semaphore::new(rule.concurrency.unwrap_or(u32::MAX) as usize).into(),
            next_request: Instant::now().into(),
            seats: Semaphore::new((policy.limits.concurrency / 4).clamp(1, SEATS) as usize).into(),
        }
    }

    fn is_for(&self, rule: &HttpRule) -> bool {
        (&self.rule.origin, self.rule.rate, self.rule.concurrency) == (&rule.origin, rule.rate, rule.concurrency)
    }

    pub(crate) fn covers(&self, url: &Url) -> bool {
        self.rule.origin.covers(url)
    }

    /// An `http` step takes a seat before it takes a slot, so that those who wait for one origin cannot have all of the
    /// tenant's.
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
pub(super) async fn take_turn(limiters: &[&Arc<Limiter>]) -> Turn {
    let mut turn = Turn::new();
    for limiter in limiters {
        turn.extend(limiter.in_flight.clone().acquire_owned().await);
    }
    for limiter in limiters {
        limiter.wait_for_rate().await;
    }
    turn
}

//! What a policy puts before one component's attempts: its concurrency, its rate and its breaker.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepbox_core::failure::{Failure, FailureClass};
use stepbox_core::policy::{Breaker, ComponentRules};
use stepbox_core::units::{Rate, show_duration};

use crate::fair::{Fair, Permit};

/// Lets a rate's whole count through at once, and refills evenly.
#[derive(Default)]
pub(crate) struct Bucket {
    /// When it will be full again.
    full_at: Mutex<Option<Instant>>,
}

impl Bucket {
    /// Takes one, or says how long until there is one.
    pub(crate) fn take(&self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let mut full_at = self.full_at.lock();
        let next = full_at.map_or(now, |full_at| full_at.max(now)) + rate.per / rate.count;
        if next - now > rate.per {
            return Err(next - now - rate.per);
        }
        *full_at = Some(next);
        Ok(())
    }
}

pub(crate) struct Gate {
    running: Fair,
    /// Those that wait for the rate do so one behind the other.
    queue: tokio::sync::Mutex<Bucket>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    failures: u32,
    open_until: Option<Instant>,
}

impl Gate {
    pub(crate) fn new() -> Self {
        Self { running: Fair::new(u32::MAX, 0), queue: Default::default(), health: Mutex::default() }
    }

    /// Waits for the attempt's turn, then asks the breaker.
    pub(crate) async fn enter(&self, name: &str, rules: &ComponentRules) -> Result<Permit, Failure> {
        let permit = self.running.acquire(0, 1, rules.concurrency.unwrap_or(u32::MAX)).await;
        if let Some(rate) = rules.rate {
            let bucket = self.queue.lock().await;
            while let Err(wait) = bucket.take(rate, Instant::now()) {
                tokio::time::sleep(wait).await;
            }
        }
        let (mut health, now) = (self.health.lock(), Instant::now());
        match (rules.breaker, health.open_until) {
            (Some(_), Some(until)) if now < until => {
                let left = Duration::from_millis((until - now).as_millis() as u64 + 1);
                let message = format!(
                    "the breaker of `{name}` is open for another {} after {} failures running",
                    show_duration(left),
                    health.failures
                );
                return Err(Failure::temporary("breaker-open", message).retry_after(left));
            }
            // This attempt is the trial, and the others stay out until it has succeeded.
            (Some(breaker), Some(_)) => health.open_until = Some(now + breaker.open_for),
            _ => {}
        }
        Ok(permit)
    }

    /// A permanent failure is about the input, and shows that the component works.
    pub(crate) fn record(&self, breaker: Breaker, failure: Option<&Failure>) {
        let mut health = self.health.lock();
        if failure.is_none_or(|failure| failure.class == FailureClass::Permanent) {
            *health = Health::default();
            return;
        }
        health.failures = health.failures.saturating_add(1);
        if health.failures >= breaker.failures {
            health.open_until = Some(Instant::now() + breaker.open_for);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_count_at_once_and_then_refills_evenly() {
        let (bucket, rate, now) = (Bucket::default(), Rate { count: 2, per: Duration::from_secs(1) }, Instant::now());
        let half = Duration::from_millis(500);
        assert_eq!(
            [now, now, now, now + half, now + half].map(|at| bucket.take(rate, at)),
            [Ok(()), Ok(()), Err(half), Ok(()), Err(half)]
        );
    }
}

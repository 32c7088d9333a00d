//! How often, and when, a step is tried again.

use std::time::Duration;

use crate::units::MAX_DURATION;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retry {
    /// Attempts after the first.
    pub count: u32,
    pub every: Duration,
    pub backoff: f64,
    pub max_every: Option<Duration>,
    /// Each wait is shortened by a random amount, up to this fraction of it.
    pub jitter: f64,
    pub fuel_budget: Option<u64>,
    pub time_budget: Option<Duration>,
}

impl Retry {
    /// The wait after this many attempts have failed. `random` is from 0 to 1.
    pub fn wait(&self, failures: u32, random: f64) -> Duration {
        // The cap keeps it finite, since zero times infinity is no number.
        let factor = self.backoff.powf(f64::from(failures.saturating_sub(1))).min(1e18);
        let seconds = (self.every.as_secs_f64() * factor).min(self.max_every.unwrap_or(MAX_DURATION).as_secs_f64());
        Duration::from_secs_f64(seconds * (1.0 - self.jitter * random))
    }

    /// The longest that all of its waits take together.
    pub fn total_wait(&self) -> Duration {
        let waits = (1..=self.count).map(|failures| self.wait(failures, 0.0));
        let total = waits.fold(Duration::ZERO, Duration::saturating_add);
        total.min(self.time_budget.unwrap_or(Duration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_stays_at_its_cap() {
        let seconds = Duration::from_secs;
        let retry = Retry {
            count: 20_000,
            every: seconds(1),
            backoff: 2.0,
            max_every: Some(seconds(60)),
            jitter: 0.5,
            fuel_budget: None,
            time_budget: None,
        };
        assert_eq!([1, 2, 3, 7, 10_000].map(|n| retry.wait(n, 0.0)), [1, 2, 4, 60, 60].map(seconds));
        assert_eq!(retry.wait(10_000, 1.0), seconds(30));
        assert_eq!(Retry { every: Duration::ZERO, ..retry }.wait(10_000, 0.0), Duration::ZERO);
        assert_eq!(Retry { max_every: None, ..retry }.wait(10_000, 0.0), MAX_DURATION);
    }
}

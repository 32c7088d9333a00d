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
    /// The largest share of a wait that chance may take off.
    pub jitter: f64,
    pub fuel_budget: Option<u64>,
    pub time_budget: Option<Duration>,
}

impl Retry {
    /// The wait after the `failed`th attempt. `chance` is from 0 to 1.
    pub fn wait(&self, failed: u32, chance: f64) -> Duration {
        let factor = self.backoff.powf(f64::from(failed.saturating_sub(1))).min(1e18);
        let seconds = (self.every.as_secs_f64() * factor).min(self.max_every.unwrap_or(MAX_DURATION).as_secs_f64());
        Duration::from_secs_f64(seconds * (1.0 - self.jitter * chance))
    }

    /// The longest that all of its waits take together.
    pub fn total_wait(&self) -> Duration {
        let total = (1..=self.count).fold(Duration::ZERO, |total, failed| total.saturating_add(self.wait(failed, 0.0)));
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

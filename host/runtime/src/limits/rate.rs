//! A token bucket.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepbox_core::units::Rate;

/// Lets a rate's whole count through at once, and refills evenly.
#[derive(Default)]
pub(crate) struct TokenBucket {
    /// When it will be full again.
    full_at: Mutex<Option<Instant>>,
}

impl TokenBucket {
    /// Takes a token, or says how long until there is one.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_count_at_once_and_then_refills_evenly() {
        let bucket = TokenBucket::default();
        let rate = Rate { count: 2, per: Duration::from_secs(1) };
        let now = Instant::now();
        let half = Duration::from_millis(500);
        assert_eq!(
            [now, now, now, now + half, now + half].map(|at| bucket.take(rate, at)),
            [Ok(()), Ok(()), Err(half), Ok(()), Err(half)]
        );
    }
}

//! A token bucket.

use std::time::{Duration, Instant};

use crate::units::Rate;

/// Lets a rate's whole count through at once, and refills evenly.
#[derive(Debug, Default)]
pub struct TokenBucket {
    /// When it will be full again.
    full_at: Option<Instant>,
}

impl TokenBucket {
    /// Takes a token, or says how long until there is one.
    pub fn take(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let next = self.full_at.map_or(now, |full_at| full_at.max(now)) + rate.per / rate.count;
        if next - now > rate.per {
            return Err(next - now - rate.per);
        }
        self.full_at = Some(next);
        Ok(())
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|full_at| full_at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_its_count_at_once_and_then_refills_evenly() {
        let mut bucket = TokenBucket::default();
        let rate = Rate { count: 2, per: Duration::from_secs(1) };
        let now = Instant::now();
        let half = Duration::from_millis(500);
        assert_eq!(
            [now, now, now, now + half, now + half].map(|at| bucket.take(rate, at)),
            [Ok(()), Ok(()), Err(half), Ok(()), Err(half)]
        );
    }
}

//! What attempts cost, for billing. It is committed with the attempts themselves, so each counts exactly once.

use std::ops::AddAssign;

use jiff::Timestamp;

use crate::history::Attempt;

/// Costs are summed over periods of this many seconds. Every time zone's days begin on one.
pub const PERIOD_SECONDS: i64 = 15 * 60;

/// The start of the period that `time` is in.
pub fn period_of(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second() - time.as_second().rem_euclid(PERIOD_SECONDS)).unwrap_or(time)
}

/// What costs are summed by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Meter {
    pub period: Timestamp,
    /// The flow that the run was started with.
    pub flow: String,
    /// A component's or a plug-in's name. It is empty for `http` and `notify` steps.
    pub component: String,
    /// Empty unless a plug-in, or its `like`, ran.
    pub owner: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    pub attempts: u64,
    pub fuel: u64,
    pub micros: u64,
}

impl Cost {
    pub fn of(attempt: &Attempt) -> Self {
        Self { attempts: 1, fuel: attempt.fuel, micros: (attempt.ms * 1000.0).round() as u64 }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.attempts = self.attempts.saturating_add(other.attempts);
        self.fuel = self.fuel.saturating_add(other.fuel);
        self.micros = self.micros.saturating_add(other.micros);
    }
}

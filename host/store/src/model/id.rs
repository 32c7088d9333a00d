//! Run ids.

use std::fmt;

use jiff::Timestamp;

/// The microsecond at which a run started, counted from 2020, and twelve low bits that tell hosts apart.
/// So ids sort by age, and new rows go at the end of every index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct RunId(pub(crate) i64);

impl RunId {
    const EPOCH: i64 = 1_577_836_800_000_000;
    const SHIFT: u32 = 12;

    /// The first id of the moment `time`.
    pub fn at(time: Timestamp) -> Self {
        Self((time.as_microsecond() - Self::EPOCH).clamp(0, i64::MAX >> Self::SHIFT) << Self::SHIFT)
    }

    /// The id for a run that starts `now`, later than this one even if the clock has gone back.
    #[must_use]
    pub fn next(self, now: Timestamp, host: u16) -> Self {
        let earliest = ((self.0 >> Self::SHIFT) + 1) << Self::SHIFT;
        Self(Self::at(now).0.max(earliest) | i64::from(host) & ((1 << Self::SHIFT) - 1))
    }

    pub fn parse(text: &str) -> Option<Self> {
        i64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.0 >= 0 && id.to_string() == text)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

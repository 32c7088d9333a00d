//! Holds a new version of a flow against a run that an earlier one has made. The runtime plays the run again, with what
//! [`Past`] says has happened to it, and [`compare`] says where the two part.

mod compare;
mod past;

pub use self::compare::{Comparison, Parting, compare};
pub use self::past::{Input, Past, PastVisits, entry_at, is_same_value};

/// Why a run cannot be judged.
#[derive(Debug, Clone, PartialEq)]
pub struct Unjudged {
    pub step: Option<String>,
    pub reason: &'static str,
}

impl Unjudged {
    pub fn at(step: impl ToString, reason: &'static str) -> Self {
        Self { step: Some(step.to_string()), reason }
    }

    pub fn because(reason: &'static str) -> Self {
        Self { step: None, reason }
    }
}

//! Names for each of the calls that a flow can make, as tests and reports write them.

use std::fmt;

use super::{Call, Callee, FallbackSource, Step};

/// Which of a step's calls is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallRole {
    Own,
    Fallback,
    Compensation,
}

impl CallRole {
    pub(crate) fn of(is_compensation: bool, is_fallback: bool) -> Self {
        if is_compensation {
            Self::Compensation
        } else if is_fallback {
            Self::Fallback
        } else {
            Self::Own
        }
    }
}

/// Such as `charge`, `items[2]` or `items/ship[2].compensate`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Its id, or `STEP/…/STEP` through child flows.
    pub step: String,
    pub item: Option<u64>,
    pub role: CallRole,
}

impl Site {
    /// Any text is read, so whether there is such a step is still to be checked.
    pub fn parse(text: &str) -> Self {
        let (rest, role) = match text.rsplit_once('.') {
            Some((rest, "fallback")) => (rest, CallRole::Fallback),
            Some((rest, "compensate")) => (rest, CallRole::Compensation),
            _ => (text, CallRole::Own),
        };
        let indexed = rest.strip_suffix(']').and_then(|rest| rest.split_once('['));
        match indexed.and_then(|(step, item)| Some((step, item.parse().ok()?))) {
            Some((step, item)) => Self { step: step.into(), item: Some(item), role },
            None => Self { step: rest.into(), item: None, role },
        }
    }

    /// Without an item, it stands for all of them.
    pub fn covers(&self, other: &Self) -> bool {
        self.step == other.step && self.role == other.role && self.item.is_none_or(|item| Some(item) == other.item)
    }

    #[must_use]
    pub fn for_any_item(&self) -> Self {
        Self { item: None, ..self.clone() }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.step)?;
        if let Some(item) = self.item {
            write!(f, "[{item}]")?;
        }
        f.write_str(match self.role {
            CallRole::Own => "",
            CallRole::Fallback => ".fallback",
            CallRole::Compensation => ".compensate",
        })
    }
}

impl Step {
    /// `None` if it has no such call.
    pub fn callee(&self, role: CallRole) -> Option<&Callee> {
        match role {
            CallRole::Own => self.call().map(|call| &call.callee),
            CallRole::Compensation => self.compensate.as_ref().map(|call| &call.callee),
            CallRole::Fallback => match &self.call()?.fallback.as_ref()?.source {
                FallbackSource::Call { callee, .. } => Some(callee),
                FallbackSource::Value(_) => None,
            },
        }
    }

    /// How many attempts in a row the call makes at most.
    pub(crate) fn max_attempts(&self, role: CallRole) -> usize {
        let call: Option<&Call> = match role {
            CallRole::Own => self.call(),
            CallRole::Compensation => self.compensate.as_ref(),
            CallRole::Fallback => None,
        };
        1 + call.and_then(|call| call.retry).map_or(0, |retry| retry.count as usize)
    }
}

//! How an attempt, a step or a run says what went wrong.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::{cut, named_enum};

named_enum! {
    /// What should happen after a failure.
    pub enum FailureClass {
        /// May pass by itself, so it is retried.
        Temporary = "temporary",
        /// The code or its configuration is wrong. Unless it is handled, the run parks.
        Defect = "defect",
        /// This input can never succeed, so it is not retried.
        Permanent = "permanent",
    }
}

/// The codes that the host gives to failed attempts, and that `classify` may therefore always name.
pub const HOST_CODES: &[&str] = &["timeout", "fuel", "breaker-open", "trap", "memory", "output-too-large"];

/// For one of [`HOST_CODES`].
pub(crate) fn class_of_host_code(code: &str) -> FailureClass {
    if matches!(code, "trap" | "memory" | "output-too-large") { FailureClass::Defect } else { FailureClass::Temporary }
}

/// For a status of 400 or more, as the guests' helpers have it too.
/// A server answers 409 while an earlier request with its key is under way.
pub fn class_of_status(status: u16) -> FailureClass {
    match status {
        408 | 409 | 425 | 429 | 500.. => FailureClass::Temporary,
        _ => FailureClass::Permanent,
    }
}

/// The code of a step whose outside write has an unknown outcome. A guest can return this code too, so it is only
/// for people to read: [`Failure::in_doubt`] decides.
pub const IN_DOUBT: &str = "in-doubt";

/// The code of a step whose expression has failed.
pub const EXPRESSION: &str = "expression";

const MAX_CODE: usize = 128;
const MAX_MESSAGE: usize = 4 << 10;
const MAX_DETAIL: usize = 16 << 10;

/// A failure, with its class and its cause.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Failure {
    /// The step that failed. Set on the errors of runs and steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// What should happen next.
    pub class: FailureClass,
    /// A short name to branch on.
    pub code: String,
    /// The cause, for a person.
    pub message: String,
    /// The underlying error or trace.
    pub detail: Option<String>,
    /// The next attempt waits at least this many milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u32>,
    /// Whether an outside write may have taken effect although this failure was reported. No guest can set it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
    /// On a run's error, whether it is the compensation of `step` that has failed, and not the step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compensation: bool,
}

impl Failure {
    /// Roughly the size of its JSON.
    pub(crate) fn size(&self) -> u64 {
        const FIELD_NAMES: usize = 80;
        (FIELD_NAMES + self.code.len() + self.message.len() + self.detail.as_ref().map_or(0, String::len)) as u64
    }

    /// A failure of any class. A code past 128 bytes and a message past 4 KiB are cut.
    pub fn new(class: FailureClass, code: impl Into<String>, message: impl Into<String>) -> Self {
        let code = cut(code.into(), MAX_CODE);
        let message = cut(message.into(), MAX_MESSAGE);
        Self {
            step: None,
            class,
            code,
            message,
            detail: None,
            retry_after_ms: None,
            in_doubt: false,
            compensation: false,
        }
    }

    /// A failure that may pass by itself.
    pub fn temporary(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(FailureClass::Temporary, code, message)
    }

    /// A failure that someone must fix.
    pub fn defect(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(FailureClass::Defect, code, message)
    }

    /// A failure that no retry can cure.
    pub fn permanent(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(FailureClass::Permanent, code, message)
    }

    /// Adds the underlying error or trace, cut at 16 KiB.
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(cut(detail.into(), MAX_DETAIL));
        self
    }

    /// Asks that the next attempt wait at least this long.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after_ms = Some(wait.as_millis().try_into().unwrap_or(u32::MAX));
        self
    }

    /// Says that the write may have taken effect all the same, as when a request was sent and no answer came.
    ///
    /// Return such a failure from a function of a writing `Interface`. The guest gets it as a temporary failure. If the
    /// attempt then fails, the step is in doubt: it is retried only if it is idempotent, and else the run parks until a
    /// person says what happened. It has no effect anywhere else.
    #[must_use]
    pub fn outcome_unknown(mut self) -> Self {
        self.in_doubt = true;
        self
    }
}

/// The failure of an attempt that could not get a consistent view of its keys in time.
pub fn keys_kept_changing() -> Failure {
    Failure::temporary("timeout", "the keys that the attempt read kept changing under it until its time limit")
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.message, self.class, self.code)
    }
}

impl std::error::Error for Failure {}

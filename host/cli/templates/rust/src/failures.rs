//! Ways to fail.
#![allow(dead_code, reason = "a step uses only some of these")]

use crate::stepbox::host::context;
use crate::stepbox::host::types::{Failure, FailureKind};

fn failure(kind: FailureKind, code: &str, message: impl Into<String>) -> Failure {
    Failure { kind, code: code.into(), message: message.into(), detail: None, retry_after_ms: None }
}

/// May pass by itself, so it is retried.
pub fn temporary(code: &str, message: impl Into<String>) -> Failure {
    failure(FailureKind::Temporary, code, message)
}

/// Someone must fix the code or its configuration. The run parks.
pub fn defect(code: &str, message: impl Into<String>) -> Failure {
    failure(FailureKind::Defect, code, message)
}

/// This input can never succeed, so it is not retried.
pub fn permanent(code: &str, message: impl Into<String>) -> Failure {
    failure(FailureKind::Permanent, code, message)
}

/// Fails for a status of 400 or above: temporarily for 408, 409, 425, 429 and 5xx, honouring `Retry-After`.
///
/// The host gives each write an `Idempotency-Key`, and a server answers 409 while an earlier request with that key is
/// still under way. Where 409 is your API's last word, test for it before you call this.
pub fn check_status(status: u16, headers: &[(String, String)]) -> Result<(), Failure> {
    let kind = match status {
        ..400 => return Ok(()),
        408 | 409 | 425 | 429 | 500.. => FailureKind::Temporary,
        _ => FailureKind::Permanent,
    };
    let mut failure = failure(kind, &format!("http-{status}"), format!("the server answered {status}"));
    failure.retry_after_ms = retry_after_ms(headers);
    Err(failure)
}

/// The host gives `Retry-After` in seconds, even if the server sent a date.
fn retry_after_ms(headers: &[(String, String)]) -> Option<u32> {
    let (_, value) = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("retry-after"))?;
    let seconds: u32 = value.parse().ok()?;
    Some(seconds.saturating_mul(1000))
}

/// On this target a panic prints nothing. Call this first, and its message reaches the run's error.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| context::log(&panic.to_string())));
}

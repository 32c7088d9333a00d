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

/// Fails for a status of 400 or above: temporarily for 408, 425, 429 and 5xx, honouring `Retry-After` in seconds.
pub fn check_status(status: u16, headers: &[(String, String)]) -> Result<(), Failure> {
    let kind = match status {
        ..400 => return Ok(()),
        408 | 425 | 429 | 500.. => FailureKind::Temporary,
        _ => FailureKind::Permanent,
    };
    let retry_after = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("retry-after"));
    let retry_after_ms = retry_after.and_then(|(_, value)| value.parse::<u32>().ok()).map(|s| s.saturating_mul(1000));
    Err(Failure { retry_after_ms, ..failure(kind, &format!("http-{status}"), format!("the server answered {status}")) })
}

/// On this target a panic prints nothing. Call this first, and its message reaches the run's error.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| context::log(&panic.to_string())));
}

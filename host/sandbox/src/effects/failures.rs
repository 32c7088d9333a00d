//! The failures that host calls have in common, and their form in the guest contract.

use std::error::Error;
use std::io;

use stepbox_core::failure::{Failure, FailureClass};

use super::host;

/// What a host call gives the guest.
pub(super) type HostResult<T> = Result<T, host::types::Failure>;

impl From<Failure> for host::types::Failure {
    fn from(failure: Failure) -> Self {
        let kind = match failure.class {
            FailureClass::Temporary => host::types::FailureKind::Temporary,
            FailureClass::Defect => host::types::FailureKind::Defect,
            FailureClass::Permanent => host::types::FailureKind::Permanent,
        };
        Self {
            kind,
            code: failure.code,
            message: failure.message,
            detail: failure.detail,
            retry_after_ms: failure.retry_after_ms,
        }
    }
}

impl From<host::types::Failure> for Failure {
    fn from(failure: host::types::Failure) -> Self {
        let class = match failure.kind {
            host::types::FailureKind::Temporary => FailureClass::Temporary,
            host::types::FailureKind::Defect => FailureClass::Defect,
            host::types::FailureKind::Permanent => FailureClass::Permanent,
        };
        let mut converted = Self::new(class, failure.code, failure.message);
        converted.detail = failure.detail;
        converted.retry_after_ms = failure.retry_after_ms;
        converted
    }
}

/// A defect, since an operator can grant it and then resume the run.
pub(crate) fn denied(message: impl Into<String>) -> Failure {
    Failure::defect("denied", message)
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    Failure::permanent("invalid", message)
}

/// An error and its sources, from the outermost to the innermost.
pub(super) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// The failure of an exchange with `peer`, in the words of its innermost cause.
pub(super) fn unreachable(error: &(dyn Error + 'static), peer: &str) -> Failure {
    let was_refused = causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
    let message = if was_refused {
        format!("connection refused by {peer}")
    } else {
        format!("no answer from {peer}: {}", causes(error).last().unwrap_or(error))
    };
    Failure::temporary("unreachable", message)
}

/// Runs `work` on a thread where it may block, so that it holds up neither other attempts nor this one's timeout.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(why) => Err(Failure::defect("unreachable", format!("the host could not finish the call: {why}"))),
    }
}

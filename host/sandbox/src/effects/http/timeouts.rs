//! The timeouts that a `wasi:http` guest may put on a request, within its attempt's own.

use std::time::Duration;

use stepbox_core::failure::Failure;
use stepbox_core::units::show_duration;

use super::Request;

/// The codes of their failures. Guests see the `wasi:http` error that each stands for.
pub(in crate::effects) const CONNECT_TIMEOUT: &str = "connect-timeout";
pub(in crate::effects) const READ_TIMEOUT: &str = "read-timeout";

/// Awaits one phase of `request`, and fails with `code` once `limit` has passed.
pub(super) async fn within<T>(
    limit: Option<Duration>,
    code: &str,
    request: &Request,
    phase: impl Future<Output = T>,
) -> Result<T, Failure> {
    let Some(limit) = limit else { return Ok(phase.await) };
    tokio::time::timeout(limit, phase).await.map_err(|_elapsed| {
        let message = format!("no answer from {} within the guest's {}", request.peer(), show_duration(limit));
        Failure::temporary(code, message)
    })
}

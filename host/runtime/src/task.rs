//! Work that must not be cut short.

use crate::error::{Error, Result};

/// Runs `work` in a task of its own, so that it goes on to its end even if the caller leaves.
pub(crate) async fn to_completion<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(|_| Error::stopping())
}

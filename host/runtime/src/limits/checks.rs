//! Runs CPU-heavy work, such as checking a flow, off the runtime's threads.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::error::{Error, Result};

const CHECKS_AT_ONCE: usize = 2;

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|why| Error::Unavailable(why.to_string()))
}

/// One tenant's share of the blocking threads, which all tenants need.
pub(crate) struct CheckPool(Arc<Semaphore>);

impl CheckPool {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(CHECKS_AT_ONCE)))
    }

    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let permit = self.0.clone().acquire_owned().await;
        blocking(move || {
            // The work goes on even if its caller leaves, so the permit goes with the work.
            let _permit = permit;
            work()
        })
        .await
    }
}

//! What readers and writers share, and the deletion of blobs that nothing holds.

use std::sync::Arc;

use stepbox_core::blob::{BLOB_DAMAGED, BLOB_MISSING, show_digest};
use stepbox_core::failure::Failure;
use stepbox_core::json::Digest;
use stepbox_store::Objects;

use crate::env::TenantEnv;
use crate::error::Error;
use crate::limits::quotas::Quotas;
use crate::retry::Outages;

/// One tenant's blobs, as one kind of caller uses them.
#[derive(Clone)]
pub(crate) struct Blobs {
    pub env: Arc<TenantEnv>,
    pub quotas: Arc<Quotas>,
    /// With it, a store that is away is waited for, since that is not a step's fault. A request is told at once.
    pub outages: Option<Arc<Outages>>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum BlobError {
    #[error("the blob `{}` is missing from the store; upload the same bytes again to mend it", show_digest(.0))]
    Missing(Digest),
    #[error("the blob `{}` is damaged: {}; upload the same bytes again to mend it", show_digest(.0), .1)]
    Damaged(Digest, String),
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<stepbox_store::Error> for BlobError {
    fn from(error: stepbox_store::Error) -> Self {
        Self::Other(Error::store(error))
    }
}

impl From<BlobError> for Failure {
    fn from(error: BlobError) -> Self {
        let message = error.to_string();
        match error {
            BlobError::Missing(_) => Self::defect(BLOB_MISSING, message),
            BlobError::Damaged(..) => Self::defect(BLOB_DAMAGED, message),
            BlobError::Other(Error::TooLarge(_)) => Self::permanent("too-large", message),
            BlobError::Other(Error::OverQuota { .. }) => Self::defect("storage", message),
            BlobError::Other(_) => Self::defect("unreachable", message),
        }
    }
}

impl From<BlobError> for Error {
    fn from(error: BlobError) -> Self {
        match error {
            BlobError::Other(error) => error,
            lost => Self::Damaged { message: lost.to_string(), source: None },
        }
    }
}

impl Blobs {
    /// For requests and sweeps.
    pub(crate) fn without_retries(env: &Arc<TenantEnv>, quotas: &Arc<Quotas>) -> Self {
        Self { env: env.clone(), quotas: quotas.clone(), outages: None }
    }

    pub(super) fn objects(&self) -> &Objects {
        &self.env.host.objects
    }

    pub(super) async fn with_retries<T, F: Future<Output = stepbox_store::Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> stepbox_store::Result<T> {
        match &self.outages {
            Some(outages) => outages.retry_while_unavailable(self.env.clock(), request).await,
            None => request().await,
        }
    }

    /// Deletes the blobs that have been discarded, and gives their room back.
    pub(crate) async fn delete_discarded(&self) -> stepbox_store::Result<()> {
        while self.env.host.delete_some_discarded_blobs(&self.env.name).await? {
            self.quotas.refresh().await;
        }
        Ok(())
    }

    /// Also discards what crashes have left, and what has had its time.
    pub(crate) async fn sweep(&self) -> stepbox_store::Result<()> {
        while self.env.store().expire_blobs(&self.env.name, self.env.clock().now()).await? {}
        self.delete_discarded().await
    }

    /// Runs `discard` in the background, and then deletes what it has discarded. A shutdown waits for that.
    pub(crate) fn clean_up(&self, discard: impl Future<Output = stepbox_store::Result<()>> + Send + 'static) {
        // As the runtime ends there is no background, and the next host sweeps.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let blobs = self.clone();
        let work = async move {
            let discard_and_delete = async {
                discard.await?;
                blobs.delete_discarded().await
            };
            if let Err(error) = discard_and_delete.await {
                tracing::debug!(tenant = &*blobs.env.name, %error, "unused blobs are left to a later sweep");
            }
        };
        self.env.tasks.spawn_on(work, &runtime);
    }
}

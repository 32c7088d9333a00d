//! Blobs and their holds.

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::json::Digest;

use super::MemoryStore;
use crate::memory::blobs::MemoryBlobs;
use crate::model::{CopyId, Holder, Result, StoredBlob};
use crate::traits::BlobIndex;

impl MemoryStore {
    fn change_blobs<T>(&self, tenant: &str, change: impl FnOnce(&mut MemoryBlobs, i64) -> T) -> Result<T> {
        self.write(|cluster, host| Ok(cluster.database.change_blobs(tenant, |blobs| change(blobs, host))))
    }
}

#[async_trait]
impl BlobIndex for MemoryStore {
    async fn blob(&self, tenant: &str, digest: &Digest) -> Result<Option<StoredBlob>> {
        self.read(|database, _| database.blob(tenant, digest)).await
    }

    async fn begin_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<()> {
        self.change_blobs(tenant, |blobs, host| blobs.begin(host, copy, size, now))
    }

    async fn extend_blob(&self, tenant: &str, copy: CopyId, size: u64, now: Timestamp) -> Result<bool> {
        self.change_blobs(tenant, |blobs, _| blobs.extend(copy, size, now))
    }

    async fn publish_blob(
        &self,
        tenant: &str,
        copy: CopyId,
        digest: &Digest,
        holder: Holder,
        now: Timestamp,
    ) -> Result<bool> {
        self.change_blobs(tenant, |blobs, host| blobs.publish(host, copy, digest, holder, now))
    }

    async fn discard_draft(&self, tenant: &str, copy: CopyId) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.discard_draft(copy))
    }

    async fn release_blobs(&self, tenant: &str, holder: Holder) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.release(holder))
    }

    async fn expire_blobs(&self, tenant: &str, now: Timestamp) -> Result<bool> {
        self.change(|database| database.expire_blobs(tenant, now))
    }

    async fn discarded_blobs(&self, tenant: &str) -> Result<Vec<CopyId>> {
        self.read(|database, _| database.discarded_blobs(tenant)).await
    }

    async fn forget_blobs(&self, tenant: &str, copies: &[CopyId]) -> Result<()> {
        self.change_blobs(tenant, |blobs, _| blobs.forget(copies))
    }
}

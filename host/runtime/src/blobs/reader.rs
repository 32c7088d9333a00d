//! Reads a blob a window at a time, each verified against its checksums.

use bytes::Bytes;
use stepbox_core::json::Digest;
use stepbox_store::StoredBlob;

use super::storage::{BlobError, Blobs};
use crate::account::cpu;
use crate::account::memory::Reservation;

pub(crate) struct Reader {
    blobs: Blobs,
    digest: Digest,
    size: u64,
    /// Looked up on first use.
    stored: Option<StoredBlob>,
    window: Bytes,
    window_start: u64,
    memory: Reservation,
}

impl Reader {
    pub(crate) fn new(blobs: Blobs, digest: Digest, size: u64) -> Self {
        let memory = blobs.env.account.memory.charge(None, 0);
        Self { blobs, digest, size, stored: None, window: Bytes::new(), window_start: 0, memory }
    }

    /// For a blob that has just been looked up.
    pub(crate) fn of_stored(blobs: Blobs, digest: Digest, stored: StoredBlob) -> Self {
        Self { stored: Some(stored), ..Self::new(blobs, digest, stored.size) }
    }

    /// Some bytes from `offset` on. There are none only at the end.
    pub(crate) async fn read(&mut self, offset: u64) -> Result<Bytes, BlobError> {
        if offset >= self.size {
            return Ok(Bytes::new());
        }
        if !(self.window_start..self.window_start + self.window.len() as u64).contains(&offset) {
            cpu::pause().await;
            self.window = self.fetch(offset).await?;
            self.window_start = offset;
            self.memory.resize(self.window.len() as u64);
        }
        Ok(self.window.slice((offset - self.window_start) as usize..))
    }

    async fn fetch(&mut self, offset: u64) -> Result<Bytes, BlobError> {
        let (blobs, digest) = (&self.blobs, self.digest);
        let (store, tenant) = (blobs.env.store(), &*blobs.env.name);
        loop {
            if let Some(stored) = self.stored {
                match blobs.with_retries(|| blobs.objects().read(tenant, stored, offset)).await {
                    Ok(Some(bytes)) => return Ok(bytes),
                    // If the same bytes have been stored again, that copy has replaced this one.
                    Ok(None) => {}
                    Err(stepbox_store::Error::Damaged(why)) => return Err(BlobError::Damaged(digest, why.to_string())),
                    Err(error) => return Err(error.into()),
                }
            }
            let current =
                blobs.with_retries(|| store.blob(tenant, &digest)).await?.filter(|stored| stored.size == self.size);
            if current.is_none() || current == self.stored {
                return Err(BlobError::Missing(digest));
            }
            self.stored = current;
        }
    }
}

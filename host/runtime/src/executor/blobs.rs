//! An attempt's way to the tenant's blobs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_sandbox::{BlobHost, BlobReader, BlobWriter};
use stepbox_store::Holder;

use crate::blobs::batches::BatchReader;
use crate::blobs::reader::Reader;
use crate::blobs::storage::Blobs;
use crate::blobs::writer::Writer;

const OWNERS_SHARE_OF_STORAGE: u64 = 64;

/// What one driver's attempts do with blobs. It holds those that they make until the driver and all of them have ended.
/// By then the run holds each that it has committed.
pub(crate) struct RunBlobs {
    pub blobs: Blobs,
    pub batches: BatchReader,
    /// Set once an attempt begins a blob.
    holder: OnceLock<Holder>,
}

impl RunBlobs {
    pub(crate) fn new(blobs: Blobs) -> Self {
        Self { blobs, batches: BatchReader::default(), holder: OnceLock::new() }
    }
}

impl Drop for RunBlobs {
    fn drop(&mut self) {
        if let Some(&holder) = self.holder.get() {
            let env = self.blobs.env.clone();
            self.blobs.clean_up(async move { env.store().release_blobs(&env.name, holder).await });
        }
    }
}

pub(super) struct AttemptBlobs {
    run: Arc<RunBlobs>,
    /// Why a blob could not be read. The attempt fails with it, since a guest may take a failed read for the end.
    pub fault: Arc<OnceLock<Failure>>,
    /// How many more bytes it may write.
    allowance: Arc<AtomicU64>,
}

impl AttemptBlobs {
    /// No owner's code may fill the tenant's storage.
    pub(super) fn new(run: Arc<RunBlobs>, is_owners_code: bool) -> Self {
        let limits = &run.blobs.env.policy().limits;
        let allowance =
            if is_owners_code { limits.gathered().min(limits.storage / OWNERS_SHARE_OF_STORAGE) } else { u64::MAX };
        Self { run, fault: Arc::default(), allowance: Arc::new(allowance.into()) }
    }
}

impl BlobHost for AttemptBlobs {
    fn reader(&self, blob: &Blob) -> Box<dyn BlobReader> {
        let reader = Reader::new(self.run.blobs.clone(), *blob.hash(), blob.size());
        Box::new(AttemptReader { reader, fault: self.fault.clone() })
    }

    fn writer(&self, media_type: String) -> Box<dyn BlobWriter> {
        let holder = *self.run.holder.get_or_init(|| Holder::Attempts(rand::random()));
        Box::new(AttemptWriter {
            writer: Writer::new(self.run.blobs.clone(), holder),
            media_type,
            allowance: self.allowance.clone(),
        })
    }
}

struct AttemptReader {
    reader: Reader,
    fault: Arc<OnceLock<Failure>>,
}

#[async_trait]
impl BlobReader for AttemptReader {
    async fn read(&mut self, offset: u64) -> Result<Bytes, Failure> {
        self.reader.read(offset).await.map_err(|error| self.fault.get_or_init(|| error.into()).clone())
    }
}

struct AttemptWriter {
    writer: Writer,
    media_type: String,
    allowance: Arc<AtomicU64>,
}

#[async_trait]
impl BlobWriter for AttemptWriter {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let spend = |left: u64| left.checked_sub(bytes.len() as u64);
        if self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            return Err(Failure::permanent(
                "too-large",
                "the attempt has written as many bytes of blobs as a plug-in may",
            ));
        }
        Ok(self.writer.write(bytes).await?)
    }

    async fn finish(self: Box<Self>) -> Result<Blob, Failure> {
        Ok(self.writer.finish(self.media_type).await?)
    }
}

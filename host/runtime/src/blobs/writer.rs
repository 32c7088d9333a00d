//! Writes a blob a segment at a time. Each segment is counted against the tenant's storage before it is written.

use std::collections::VecDeque;

use sha2::{Digest, Sha256};
use stepbox_core::blob::Blob;
use stepbox_core::units::show_size;
use stepbox_store::{CopyId, Holder, SEGMENT, Segment};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::storage::{BlobError, Blobs};
use crate::account::memory::Reservation;
use crate::error::Error;

/// So that the time that S3 takes to answer does not set the pace.
const SEGMENTS_IN_FLIGHT: usize = 3;

/// Dropping it discards what it has written. After an error it is good for nothing else.
pub(crate) struct Writer {
    blobs: Blobs,
    holder: Holder,
    copy: CopyId,
    /// Whether the store may have a draft of it.
    has_draft: bool,
    /// Whether the store has been asked to publish it, and has not said no.
    may_be_published: bool,
    hasher: Sha256,
    /// Of the segments so far.
    size: u64,
    buffer: Vec<u8>,
    in_flight: VecDeque<JoinHandle<stepbox_store::Result<()>>>,
    dropped: CancellationToken,
    memory: Reservation,
}

fn swept() -> BlobError {
    Error::Unavailable("the blob was swept while it was being written, since this host had lost its lease".into())
        .into()
}

impl Writer {
    pub(crate) fn new(blobs: Blobs, holder: Holder) -> Self {
        Self {
            holder,
            copy: CopyId(rand::random()),
            has_draft: false,
            may_be_published: false,
            hasher: Sha256::new(),
            size: 0,
            buffer: Vec::new(),
            in_flight: VecDeque::new(),
            dropped: CancellationToken::new(),
            memory: blobs.env.account.memory.charge(None, 0),
            blobs,
        }
    }

    pub(crate) async fn write(&mut self, mut bytes: &[u8]) -> Result<(), BlobError> {
        let limit = self.blobs.env.policy().limits.blob;
        if self.size + (self.buffer.len() + bytes.len()) as u64 > limit {
            let message = format!("the blob is larger than the {} that `limits.blob` allows", show_size(limit));
            return Err(Error::TooLarge(message).into());
        }
        while !bytes.is_empty() {
            if self.buffer.len() == SEGMENT as usize {
                self.write_segment().await?;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(SEGMENT as usize - self.buffer.len()));
            self.buffer.extend_from_slice(taken);
            bytes = rest;
        }
        self.memory.resize(self.buffer.capacity() as u64 + SEGMENT * self.in_flight.len() as u64);
        Ok(())
    }

    /// Returns once the blob is durable, and its holder holds it.
    pub(crate) async fn finish(mut self, media_type: String) -> Result<Blob, BlobError> {
        self.write_segment().await?;
        self.wait_until_in_flight(0).await?;
        let digest = std::mem::take(&mut self.hasher).finalize().into();
        let (blobs, env) = (&self.blobs, &self.blobs.env);
        let publish = || env.store().publish_blob(&env.name, self.copy, &digest, self.holder, env.clock().now());
        self.may_be_published = true;
        if !blobs.with_retries(publish).await? {
            self.may_be_published = false;
            return Err(swept());
        }
        self.has_draft = false;
        // It may have replaced an earlier copy.
        blobs.clean_up(std::future::ready(Ok(())));
        Ok(Blob::new(digest, self.size, media_type))
    }

    async fn write_segment(&mut self) -> Result<(), BlobError> {
        let (number, length) = (self.size / SEGMENT, self.buffer.len() as u64);
        self.count(length).await?;
        if length == 0 {
            return Ok(());
        }
        self.wait_until_in_flight(SEGMENTS_IN_FLIGHT - 1).await?;
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut hasher = self.hasher.clone();
        let seal = move || {
            hasher.update(&buffer);
            let segment = Segment::new(number, &buffer);
            buffer.clear();
            (segment, buffer, hasher)
        };
        let (segment, buffer, hasher) = self.blobs.env.account.cpu.run_on(length, seal).await?;
        self.buffer = buffer;
        self.hasher = hasher;
        let write = put(self.blobs.clone(), self.copy, number, segment, self.dropped.clone());
        self.in_flight.push_back(tokio::spawn(write));
        Ok(())
    }

    /// Adds `length` bytes to the draft, which it begins if need be.
    async fn count(&mut self, length: u64) -> Result<(), BlobError> {
        let (blobs, env) = (&self.blobs, &self.blobs.env);
        blobs.quotas.refresh().await;
        blobs.quotas.check_storage(length)?;
        self.size += length;
        let (copy, size) = (self.copy, self.size);
        if !std::mem::replace(&mut self.has_draft, true) {
            blobs.with_retries(|| env.store().begin_blob(&env.name, copy, size, env.clock().now())).await?;
        } else if !blobs.with_retries(|| env.store().extend_blob(&env.name, copy, size, env.clock().now())).await? {
            return Err(swept());
        }
        blobs.quotas.refresh().await;
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, at_most: usize) -> Result<(), BlobError> {
        while self.in_flight.len() > at_most {
            // It stays in the queue meanwhile, where a drop finds it.
            let written = (&mut self.in_flight[0]).await;
            self.in_flight.pop_front();
            written.map_err(|_| Error::stopping())??;
        }
        Ok(())
    }
}

/// A request that is under way is never cut short, since it might land after its copy has been deleted.
async fn put(
    blobs: Blobs,
    copy: CopyId,
    number: u64,
    segment: Segment,
    dropped: CancellationToken,
) -> stepbox_store::Result<()> {
    let put = async || {
        if dropped.is_cancelled() {
            return Ok(());
        }
        blobs.objects().put(&blobs.env.name, copy, number, segment.clone()).await
    };
    blobs.with_retries(put).await
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.has_draft {
            return;
        }
        self.dropped.cancel();
        let env = self.blobs.env.clone();
        let copy = self.copy;
        let in_flight = std::mem::take(&mut self.in_flight);
        let may_be_published = self.may_be_published;
        self.blobs.clean_up(async move {
            for write in in_flight {
                // Whether it landed or not, it is deleted next.
                let _ = write.await;
            }
            if !may_be_published {
                // A sweep may have deleted the draft before those landed, and be about to forget it. If this fails, the
                // next sweep tries.
                let _ = env.host.objects.delete(&env.name, copy).await;
            }
            env.store().discard_draft(&env.name, copy).await
        });
    }
}

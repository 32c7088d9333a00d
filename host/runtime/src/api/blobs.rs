//! Uploading and downloading blobs.

use std::ops::{Bound, RangeBounds};

use bytes::Bytes;
use futures_util::{Stream, stream};
use stepbox_core::blob::{Blob, check_media_type, parse_digest};
use stepbox_store::Holder;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::tenant::Tenant;
use crate::blobs::reader::Reader;
use crate::blobs::storage::Blobs;
use crate::blobs::writer::Writer;
use crate::error::{Error, Result};
use crate::settings::Mode;

const CHUNK_BYTES: usize = 128 << 10;

/// A stored blob, ready to be read.
pub struct BlobContents {
    reader: Reader,
    size: u64,
}

impl Tenant {
    /// Stores all of `contents`, and returns once that is durable. The handle goes into a run's input, a signal or a
    /// verdict. A blob that no run has used is kept for a day. An empty `media_type` is `application/octet-stream`.
    pub async fn upload_blob(&self, media_type: &str, contents: impl AsyncRead + Send) -> Result<Blob> {
        let env = &self.state.env;
        let _holds_off_removal = env.hold_open()?;
        let media_type = check_media_type(media_type).map_err(Error::Invalid)?;
        let mut writer = Writer::new(self.blobs(), Holder::Upload);
        let mut contents = std::pin::pin!(contents);
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let read = env.stop.run_until_cancelled(contents.read(&mut chunk)).await.ok_or_else(Error::stopping)?;
            match read.map_err(|why| Error::Invalid(format!("the blob's contents cannot be read: {why}")))? {
                0 => return Ok(writer.finish(media_type).await?),
                length => writer.write(&chunk[..length]).await?,
            }
        }
    }

    /// The blob with this digest, as [`Blob::digest`] gives it.
    pub async fn blob(&self, digest: &str) -> Result<BlobContents> {
        let env = &self.state.env;
        let hash = parse_digest(digest).map_err(Error::Invalid)?;
        if env.settings().mode == Mode::ReadOnly && env.store().has_packed_blobs().await.map_err(Error::store)? {
            let message = "this store is a backup whose blobs are still packed; `stepbox serve --paused` unpacks them";
            return Err(Error::Conflict(message.into()));
        }
        let stored = env.read(env.store().blob(&env.name, &hash)).await?;
        let stored = stored.ok_or_else(|| Error::NotFound(format!("there is no blob `{digest}`")))?;
        Ok(BlobContents { reader: Reader::of_stored(self.blobs(), hash, stored), size: stored.size })
    }

    fn blobs(&self) -> Blobs {
        Blobs::without_retries(&self.state.env, &self.state.quotas)
    }
}

impl BlobContents {
    /// In bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes in `range`, which is cut at the blob's end. Each piece has been verified: one that is missing or
    /// damaged gives [`Error::Damaged`], and ends the stream.
    pub fn read<R: RangeBounds<u64>>(self, range: R) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + use<R> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1).min(self.size),
            Bound::Excluded(end) => self.size.min(*end),
            Bound::Unbounded => self.size,
        };
        let next = move |(mut reader, offset): (Reader, u64)| async move {
            if offset >= end {
                return Ok(None);
            }
            let mut bytes = reader.read(offset).await?;
            bytes.truncate((end - offset) as usize);
            let after = offset + bytes.len() as u64;
            Ok(Some((bytes, (reader, after))))
        };
        Box::pin(stream::try_unfold((self.reader, start), next))
    }
}

impl std::fmt::Debug for BlobContents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BlobContents").field("size", &self.size).finish_non_exhaustive()
    }
}

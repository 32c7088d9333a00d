//! `blobs`: a guest's readers and writers.

use std::collections::BTreeMap;

use serde_json::json;
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::json::Digest;
use stepbox_core::recording::Message;
use wasmtime::component::Resource;

use super::host::blobs::{Reader, Writer};
use super::{HostResult, host, invalid};
use crate::blobs::{Attachment, BlobReader, BlobWriter};
use crate::guest::Guest;

const MAX_READ_BYTES: u32 = 1 << 20;
/// Each holds some megabytes of the host's memory.
const MAX_OPEN_WRITERS: usize = 16;
/// Likewise, but the one that was used longest ago makes way for a new one.
const MAX_BUFFERED_READERS: usize = 16;

#[derive(Default)]
pub(crate) struct OpenBlobs {
    /// The one that was used last is last.
    buffered: Vec<(Digest, Box<dyn BlobReader>)>,
    /// By the numbers of their resources. A reader is a blob, unless it was given a bad handle, and an offset.
    readers: BTreeMap<u32, (Result<Blob, Failure>, u64)>,
    writers: BTreeMap<u32, Box<dyn BlobWriter>>,
    last_number: u32,
}

impl OpenBlobs {
    fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number.wrapping_add(1);
        self.last_number
    }

    fn take_writer(&mut self, number: u32) -> Result<Box<dyn BlobWriter>, Failure> {
        self.writers.remove(&number).ok_or_else(|| invalid("this blob has been finished, or writing it has failed"))
    }
}

impl Guest {
    pub(crate) async fn read_blob_range(&mut self, blob: &Blob, offset: u64, length: u32) -> Result<Vec<u8>, Failure> {
        let attempt = self.attempt.clone();
        let range = || Message::of_value(json!({ "offset": offset, "length": length }));
        attempt
            .tape
            .begin("blobs.read", &blob.digest(), range)
            .answer(self.read_stored_range(blob, offset, length))
            .await
    }

    async fn read_stored_range(&mut self, blob: &Blob, offset: u64, length: u32) -> Result<Vec<u8>, Failure> {
        self.attempt.check_handle(blob)?;
        let buffered = &mut self.blobs.buffered;
        let mut reader = match buffered.iter().position(|(digest, _)| digest == blob.hash()) {
            Some(position) => buffered.remove(position).1,
            None => self.attempt.read_blob(blob)?,
        };
        let length = u64::from(length.min(MAX_READ_BYTES)).min(blob.size().saturating_sub(offset)) as usize;
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let more = reader.read(offset + bytes.len() as u64).await?;
            bytes.extend_from_slice(&more[..more.len().min(length - bytes.len())]);
        }
        if buffered.len() == MAX_BUFFERED_READERS {
            buffered.remove(0);
        }
        buffered.push((*blob.hash(), reader));
        Ok(bytes)
    }

    /// Returns the number of the writer.
    pub(crate) fn create_blob(&mut self, media_type: &str) -> Result<u32, Failure> {
        if self.blobs.writers.len() == MAX_OPEN_WRITERS {
            let message = format!("an attempt writes at most {MAX_OPEN_WRITERS} blobs at once; finish one first");
            return Err(Failure::permanent("too-large", message));
        }
        let number = self.blobs.next_number();
        self.blobs.writers.insert(number, self.attempt.begin_blob(media_type)?);
        Ok(number)
    }

    /// After a failure the writer is gone, so that no blob can lack a piece.
    pub(crate) async fn append_to_blob(&mut self, number: u32, bytes: &[u8]) -> Result<(), Failure> {
        let mut writer = self.blobs.take_writer(number)?;
        // The bytes themselves would soon fill the recording.
        let summary = || {
            let mut crc = flate2::Crc::new();
            crc.update(bytes);
            Message::of_value(json!({ "length": bytes.len(), "crc32": crc.sum() }))
        };
        self.attempt.tape.begin("blobs.write", "", summary).answer(writer.write(bytes)).await?;
        self.blobs.writers.insert(number, writer);
        Ok(())
    }

    pub(crate) async fn finish_blob(&mut self, number: u32) -> Result<Blob, Failure> {
        let writer = self.blobs.take_writer(number)?;
        let call = self.attempt.tape.begin("blobs.finish", "", Message::default);
        call.answer(writer.finish()).await.inspect(|blob| self.attempt.handles.add(blob))
    }

    pub(crate) fn drop_blob(&mut self, number: u32) {
        self.blobs.writers.remove(&number);
    }
}

impl host::blobs::Host for Guest {
    async fn read_range(&mut self, source: host::types::Blob, offset: u64, length: u32) -> HostResult<Vec<u8>> {
        Ok(self.read_blob_range(&from_guest(&source)?, offset, length).await?)
    }
}

impl host::blobs::HostReader for Guest {
    async fn new(&mut self, source: host::types::Blob) -> Resource<Reader> {
        let number = self.blobs.next_number();
        self.blobs.readers.insert(number, (from_guest(&source), 0));
        Resource::new_own(number)
    }

    async fn read(&mut self, reader: Resource<Reader>, length: u32) -> HostResult<Vec<u8>> {
        let (blob, offset) =
            self.blobs.readers.get(&reader.rep()).cloned().ok_or_else(|| invalid("the reader is closed"))?;
        let blob = blob?;
        let bytes = self.read_blob_range(&blob, offset, length).await?;
        self.blobs.readers.insert(reader.rep(), (Ok(blob), offset + bytes.len() as u64));
        Ok(bytes)
    }

    async fn drop(&mut self, reader: Resource<Reader>) -> wasmtime::Result<()> {
        self.blobs.readers.remove(&reader.rep());
        Ok(())
    }
}

impl host::blobs::HostWriter for Guest {
    async fn create(&mut self, media_type: String) -> HostResult<Resource<Writer>> {
        Ok(Resource::new_own(self.create_blob(&media_type)?))
    }

    async fn write(&mut self, writer: Resource<Writer>, bytes: Vec<u8>) -> HostResult<()> {
        Ok(self.append_to_blob(writer.rep(), &bytes).await?)
    }

    async fn finish(&mut self, writer: Resource<Writer>) -> HostResult<host::types::Blob> {
        Ok(to_guest(&self.finish_blob(writer.rep()).await?))
    }

    async fn drop(&mut self, writer: Resource<Writer>) -> wasmtime::Result<()> {
        self.drop_blob(writer.rep());
        Ok(())
    }
}

/// This says nothing of whether the attempt may use it.
pub(super) fn from_guest(blob: &host::types::Blob) -> Result<Blob, Failure> {
    Blob::parse(&blob.digest, blob.size, &blob.media_type).map_err(invalid)
}

pub(super) fn attachment_from_guest(attachment: host::types::Attachment) -> Result<Attachment, Failure> {
    Ok(Attachment { content: from_guest(&attachment.content)?, name: attachment.name })
}

pub(super) fn to_guest(blob: &Blob) -> host::types::Blob {
    host::types::Blob { digest: blob.digest(), size: blob.size(), media_type: blob.media_type().into() }
}

//! Blobs as `Read`, `Seek` and `Write`. This needs the import `stepbox:host/blobs`, and `mod blobs;` in `lib.rs`.
#![allow(dead_code, reason = "a step uses only some of these")]

use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use crate::stepbox::host::blobs;
use crate::stepbox::host::types::{Blob, Failure, FailureKind};

/// What one call to the host moves.
const CHUNK_BYTES: usize = 256 << 10;

/// Reads `blob`, a chunk at a time.
pub fn open(blob: &Blob) -> BufReader<Reader> {
    BufReader::with_capacity(CHUNK_BYTES, Reader { blob: blob.clone(), position: 0 })
}

pub struct Reader {
    blob: Blob,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(CHUNK_BYTES) as u32;
        let bytes = blobs::read_range(&self.blob, self.position, length).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.blob.size.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Makes a blob. Dropping it before `finish` throws away what was written.
pub struct Writer(BufWriter<Unbuffered>);

struct Unbuffered(blobs::Writer);

impl Writer {
    pub fn create(media_type: &str) -> Result<Self, Failure> {
        Ok(Self(BufWriter::with_capacity(CHUNK_BYTES, Unbuffered(blobs::Writer::create(media_type)?))))
    }

    pub fn finish(mut self) -> Result<Blob, Failure> {
        self.flush()?;
        self.0.get_ref().0.finish()
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.write(chunk).map_err(io::Error::other)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// So that `?` works on reads and writes. The host's own failure is kept, and any other is one of the data.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self {
            kind: FailureKind::Permanent,
            code: "invalid".into(),
            message: error.to_string(),
            detail: None,
            retry_after_ms: None,
        })
    }
}

//! A blob as lines of text. Lines are found in the blob's own bytes, so that reading can go on from any of them.

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use stepbox_core::blob::Blob;
use stepbox_core::body::charset;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::Position;
use stepbox_core::units::show_size;

use super::reader::Reader;
use super::storage::Blobs;

pub(super) struct Lines {
    reader: Reader,
    /// What has been read from `position` on.
    unread: Bytes,
    pub encoding: &'static Encoding,
    pub position: Position,
    /// `limits.payload`.
    pub max_bytes: u64,
}

pub(super) struct Line {
    pub number: u64,
    /// Without its line break.
    pub text: String,
    /// Whether it has bytes that its encoding does not allow.
    pub is_malformed: bool,
}

pub(super) fn too_long(line: u64, limit: u64) -> Failure {
    let message =
        format!("the row at line {line} is larger than the {} that `limits.payload` allows", show_size(limit));
    Failure::defect("too-large", message)
}

impl Lines {
    /// It stands after any byte order mark.
    pub(super) async fn open(blobs: &Blobs, blob: &Blob, stated: Option<&'static Encoding>) -> Result<Self, Failure> {
        let mut reader = Reader::new(blobs.clone(), *blob.hash(), blob.size());
        let start = reader.read(0).await?;
        let unmarked = || (stated.or_else(|| charset(blob.media_type())).unwrap_or(UTF_8), 0);
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or_else(unmarked);
        let position = Position { offset: mark as u64, line: 1 };
        Ok(Self {
            reader,
            unread: start.slice(mark..),
            encoding,
            position,
            max_bytes: blobs.env.policy().limits.payload,
        })
    }

    pub(super) fn seek(&mut self, position: Position) {
        if position != self.position {
            self.position = position;
            self.unread.clear();
        }
    }

    /// A line ends with LF, CRLF or CR, or with the blob.
    pub(super) async fn next(&mut self) -> Result<Option<Line>, Failure> {
        let number = self.position.line;
        let mut bytes = Vec::new();
        loop {
            if !self.fill().await? {
                if bytes.is_empty() {
                    return Ok(None);
                }
                break;
            }
            let end = self.find_line_break();
            bytes.extend_from_slice(&self.take(end.unwrap_or(self.unread.len())));
            if bytes.len() as u64 > self.max_bytes {
                return Err(too_long(number, self.max_bytes));
            }
            if end.is_some() {
                self.skip(b'\r').await?;
                self.skip(b'\n').await?;
                break;
            }
        }
        self.position.line += 1;
        let (text, is_malformed) = self.encoding.decode_without_bom_handling(&bytes);
        Ok(Some(Line { number, text: text.into_owned(), is_malformed }))
    }

    /// Says whether anything is left.
    async fn fill(&mut self) -> Result<bool, Failure> {
        if self.unread.is_empty() {
            self.unread = self.reader.read(self.position.offset).await?;
        }
        Ok(!self.unread.is_empty())
    }

    fn take(&mut self, length: usize) -> Bytes {
        self.position.offset += length as u64;
        self.unread.split_to(length)
    }

    /// How UTF-16 writes an ASCII character. Every other encoding writes a line break as ASCII does.
    fn wide(&self, character: u8) -> Option<[u8; 2]> {
        if self.encoding == UTF_16LE {
            Some([character, 0])
        } else {
            (self.encoding == UTF_16BE).then_some([0, character])
        }
    }

    fn find_line_break(&self) -> Option<usize> {
        let Some((cr, lf)) = self.wide(b'\r').zip(self.wide(b'\n')) else {
            return memchr::memchr2(b'\r', b'\n', &self.unread);
        };
        self.unread.as_chunks().0.iter().position(|unit| *unit == cr || *unit == lf).map(|units| 2 * units)
    }

    /// Passes over `character`, if that comes next.
    async fn skip(&mut self, character: u8) -> Result<(), Failure> {
        self.fill().await?;
        let (wide, narrow) = (self.wide(character), [character]);
        let encoded = wide.as_ref().map_or(&narrow[..], |unit| &unit[..]);
        if self.unread.starts_with(encoded) {
            self.take(encoded.len());
        }
        Ok(())
    }
}

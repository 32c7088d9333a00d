//! A segment as it is stored: blocks, each with a checksum after it, so that any range can be verified by itself.

use std::ops::Range;

use bytes::Bytes;
use flate2::Crc;

use crate::model::{Error, Result};

/// How many of a blob's bytes each object but the last has.
pub const SEGMENT: u64 = 2 << 20;
const BLOCK: u64 = 64 << 10;
const CHECKSUM: u64 = 4;
/// How much one read takes at most.
const WINDOW: u64 = 1 << 20;

#[derive(Clone)]
pub struct Segment(pub(crate) Bytes);

/// The block's number is part of it, so that one in the wrong place does not pass.
fn checksum(number: u64, block: &[u8]) -> [u8; CHECKSUM as usize] {
    let mut crc = Crc::new();
    crc.update(&number.to_le_bytes());
    crc.update(block);
    crc.sum().to_le_bytes()
}

fn stored_size(bytes: u64) -> u64 {
    bytes + CHECKSUM * bytes.div_ceil(BLOCK)
}

impl Segment {
    pub fn new(number: u64, bytes: &[u8]) -> Self {
        let mut stored = Vec::with_capacity(stored_size(bytes.len() as u64) as usize);
        for (block_number, block) in (number * (SEGMENT / BLOCK)..).zip(bytes.chunks(BLOCK as usize)) {
            stored.extend(block);
            stored.extend(checksum(block_number, block));
        }
        Self(stored.into())
    }
}

/// Some whole blocks of one segment.
pub(super) struct Window {
    pub segment: u64,
    /// In the blob.
    blocks: Range<u64>,
    wanted_from: u64,
}

impl Window {
    pub(super) fn at(offset: u64, blob_size: u64) -> Self {
        let segment = offset / SEGMENT;
        let start = offset - offset % BLOCK;
        let end = blob_size.min(start + WINDOW).min((segment + 1) * SEGMENT);
        Self { segment, blocks: start..end, wanted_from: offset }
    }

    /// In the segment's object.
    pub(super) fn stored_range(&self) -> Range<u64> {
        let before = self.segment * SEGMENT;
        stored_size(self.blocks.start - before)..stored_size(self.blocks.end - before)
    }

    /// The wanted bytes, given what the object has in [`Self::stored_range`].
    pub(super) fn verify(&self, stored: &[u8]) -> Result<Bytes> {
        let size = self.blocks.end - self.blocks.start;
        if stored.len() as u64 != stored_size(size) {
            return Err(Error::Damaged(format!("its segment {} has been cut short", self.segment).into()));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        for (number, framed) in (self.blocks.start / BLOCK..).zip(stored.chunks((BLOCK + CHECKSUM) as usize)) {
            let (block, sum) = framed.split_at(framed.len() - CHECKSUM as usize);
            if sum != checksum(number, block) {
                return Err(Error::Damaged(format!("the bytes from {} on fail their checksum", number * BLOCK).into()));
            }
            bytes.extend(block);
        }
        Ok(Bytes::from(bytes).slice((self.wanted_from - self.blocks.start) as usize..))
    }
}

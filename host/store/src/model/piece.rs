//! How contents are cut up and compressed. All of it is part of the store's format.
//!
//! A long content is cut where its own bytes say (FastCDC), so two that differ in one place, such as a conversation
//! before and after a turn, share nearly all their pieces. The piece under its own digest then lists the others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;

use fastcdc::v2020::FastCDC;
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use sha2::{Digest as _, Sha256};
use stepbox_core::json::{Digest, Json};
use stepbox_core::stored::{Content, Contents, Needs};

use super::error::{Error, Result};

const SHORTEST: usize = 4 << 10;
const USUAL: usize = 16 << 10;
const LONGEST: usize = 32 << 10;
/// What a piece takes in a store besides its bytes: its key and its index entry.
const PIECE_OVERHEAD: usize = 150;

/// A piece's first byte says what the rest is.
const DEFLATED: u8 = 1;
const LIST_OF_DIGESTS: u8 = 2;

#[derive(Debug, Clone)]
pub struct Piece {
    /// Of the text that it stands for.
    pub digest: Digest,
    pub bytes: Arc<[u8]>,
    /// The room that it leaves unused in its pages.
    pub(crate) padding: u64,
}

impl Piece {
    /// What it counts for in the tenant's usage.
    pub(crate) fn stored_size(&self) -> i64 {
        (PIECE_OVERHEAD + self.bytes.len()) as i64 + self.padding as i64
    }
}

/// The pieces of `contents`, but for those that are `held`.
pub(crate) fn cut(contents: &[Content], held: &BTreeSet<Digest>) -> Vec<Piece> {
    let mut pieces = BTreeMap::new();
    for content in contents.iter().filter(|content| !held.contains(&content.digest)) {
        let text = content.text.as_bytes();
        if text.len() <= LONGEST {
            pieces.insert(content.digest, deflated(text));
            continue;
        }
        let mut list = vec![LIST_OF_DIGESTS];
        for chunk in FastCDC::new(text, SHORTEST, USUAL, LONGEST) {
            let part = &text[chunk.offset..][..chunk.length];
            let digest: Digest = Sha256::digest(part).into();
            list.extend(digest);
            if !held.contains(&digest) {
                pieces.entry(digest).or_insert_with(|| deflated(part));
            }
        }
        pieces.insert(content.digest, list);
    }
    pieces.into_iter().map(|(digest, bytes)| Piece { digest, bytes: bytes.into(), padding: 0 }).collect()
}

fn deflated(text: &[u8]) -> Vec<u8> {
    // Level 1 has no Huffman tables of its own, and so would make base64 and hex larger.
    let mut encoder = DeflateEncoder::new(vec![DEFLATED], Compression::new(2));
    encoder.write_all(text).and_then(|()| encoder.finish()).expect("a vector takes any bytes")
}

/// The pieces that have been read so far for some contents.
#[derive(Debug, Default)]
pub struct Assembly(BTreeMap<Digest, Arc<[u8]>>);

impl Assembly {
    /// The first brings the piece under each content's digest, and the second the pieces that those list.
    pub const ROUNDS: usize = 2;

    pub fn add(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        self.0.extend(pieces.into_iter().map(|piece| (piece.digest, piece.bytes)));
    }

    /// The pieces to read in the next round.
    pub fn lacking(&self, needs: &Needs) -> Vec<Digest> {
        let pieces = needs.values.keys().chain(needs.rows.keys()).flat_map(|content| self.pieces_of(content));
        let lacking: BTreeSet<_> = pieces.filter(|piece| !self.0.contains_key(*piece)).copied().collect();
        lacking.into_iter().collect()
    }

    fn pieces_of<'a>(&'a self, content: &'a Digest) -> &'a [Digest] {
        match self.0.get(content).and_then(|bytes| bytes.split_first()) {
            Some((&LIST_OF_DIGESTS, list)) => list.as_chunks().0,
            _ => std::slice::from_ref(content),
        }
    }

    pub fn contents(&self, needs: &Needs) -> Result<Contents> {
        let mut contents = Contents::default();
        for digest in needs.values.keys() {
            contents.values.insert(*digest, Json::from_stored(*digest, self.text(digest)?)?);
        }
        for digest in needs.rows.keys() {
            contents.rows.insert(*digest, self.text(digest)?);
        }
        Ok(contents)
    }

    /// The text of `content`, checked against its digest.
    fn text(&self, content: &Digest) -> Result<Arc<str>> {
        let damaged = |what| Error::Damaged(format!("the value {} {what}", hex::encode(content)).into());
        let mut text = Vec::new();
        for piece in self.pieces_of(content) {
            let Some((&DEFLATED, deflated)) = self.0.get(piece).and_then(|bytes| bytes.split_first()) else {
                return Err(damaged("lacks a piece"));
            };
            DeflateDecoder::new(deflated).read_to_end(&mut text).map_err(Error::unreadable)?;
        }
        if Sha256::digest(&text)[..] != content[..] {
            return Err(damaged("does not match its digest"));
        }
        Ok(str::from_utf8(&text).map_err(Error::unreadable)?.into())
    }
}

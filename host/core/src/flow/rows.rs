//! How a fan-out cuts a blob into items. The serialized names here are part of the store's format.

use std::sync::Arc;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::blob::Blob;
use crate::failure::Failure;
use crate::json::Json;

/// The code of an item that has a row which cannot be read.
pub const INVALID_ROW: &str = "invalid-row";

/// `forEach` with `lines` or `csv`.
#[derive(Debug, PartialEq)]
pub struct RowFormat {
    pub syntax: RowSyntax,
    /// How many rows an item has at most. Without it, an item is one row and not a list.
    pub batch: Option<u32>,
    /// How many lines at the start are passed over, such as a title.
    pub skip: u64,
    /// A byte order mark overrides it. Without it, the blob's `charset` applies, or else UTF-8.
    pub encoding: Option<&'static Encoding>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowSyntax {
    Lines,
    Csv { delimiter: Option<u8> },
}

/// The start of a line.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// In the blob's own bytes.
    pub offset: u64,
    /// From 1.
    pub line: u64,
}

impl Position {
    /// Before any byte order mark and header.
    pub const START: Self = Self { offset: 0, line: 1 };
}

/// All that a run stores of one item's rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    pub blob: Blob,
    pub start: Position,
    /// Known once it has been read.
    pub extent: Option<Extent>,
}

impl Batch {
    pub fn unread(blob: Blob, start: Position) -> Self {
        Self { blob, start, extent: None }
    }

    /// What the history shows in place of arguments that have its rows.
    pub(crate) fn summary(&self) -> Option<Json> {
        let Extent { first_line, rows, .. } = self.extent?;
        Some(Json::from_iter([
            ("blob", self.blob.digest().into()),
            ("line", first_line.into()),
            ("rows", u64::from(rows).into()),
        ]))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub first_line: u64,
    /// Reading it again takes as many, even if a limit has changed. Only a blob without rows has a batch of none.
    pub rows: u32,
    /// Where the next batch starts, if there is one.
    pub next: Option<Position>,
}

#[derive(Debug, Clone)]
pub struct BatchRequest {
    pub batch: Batch,
    pub format: Arc<RowFormat>,
    /// Whether to count all the blob's batches too.
    pub counts: bool,
}

/// A batch that has been read.
#[derive(Debug, Clone)]
pub struct BatchRows {
    pub extent: Extent,
    /// Or else the first of its rows that is bad.
    pub item: Result<Json, Failure>,
    /// How many batches the blob has, if that was asked.
    pub count: Option<u64>,
}

/// After an error it is not known where the next batch starts.
pub type BatchResult = Result<BatchRows, Failure>;

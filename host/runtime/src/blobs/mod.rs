//! A tenant's blobs: reading, writing and deleting their bytes. `store/src/model/blob.rs` describes a copy's life.

pub(crate) mod batches;
mod lines;
pub(crate) mod reader;
mod records;
mod rows;
pub(crate) mod storage;
pub(crate) mod writer;

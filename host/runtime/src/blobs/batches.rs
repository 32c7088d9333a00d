//! Reads the batches of one run's fan-outs.

use std::sync::Arc;

use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::{BatchRequest, BatchResult, BatchRows, Extent, Position, RowFormat};
use stepbox_core::json::Json;
use tokio::sync::Mutex;

use super::lines::too_long;
use super::rows::Rows;
use super::storage::Blobs;
use crate::account::memory::Lane;

/// What rows take in memory while they are parsed, for each byte of their JSON.
const WEIGHT_PER_BYTE: u64 = 8;

/// It keeps the last blob open, so that a batch costs no further read of the header or of the window that it is in.
#[derive(Default)]
pub(crate) struct BatchReader(Mutex<Option<OpenBlob>>);

struct OpenBlob {
    blob: Blob,
    format: Arc<RowFormat>,
    rows: Rows,
    first_row: Position,
}

impl BatchReader {
    pub(crate) async fn read(&self, blobs: &Blobs, request: BatchRequest) -> BatchResult {
        let BatchRequest { batch, format, counts } = request;
        let mut last = self.0.lock().await;
        let payload = blobs.env.policy().limits.payload;
        let _memory =
            blobs.env.account.memory.reserve(Lane::Attempts, WEIGHT_PER_BYTE * payload.min(batch.blob.size())).await;

        // After an error it may stand within a record, so it is put back only at the end.
        let mut open = match last.take().filter(|open| open.blob == batch.blob && open.format == format) {
            Some(open) => open,
            None => {
                let rows = Rows::open(blobs, &batch.blob, &format).await?;
                OpenBlob { first_row: rows.lines.position, rows, blob: batch.blob, format }
            }
        };
        open.rows.lines.max_bytes = payload;
        let start = if batch.start == Position::START { open.first_row } else { batch.start };
        let (extent, item) = open.read_batch(start, batch.extent.map(|extent| extent.rows)).await?;
        let count = if counts { Some(1 + open.count_batches(extent.next).await?) } else { None };
        *last = Some(open);
        Ok(BatchRows { extent, item: item.map(|item| item.compacted()), count })
    }
}

impl OpenBlob {
    /// Unless its length is known, a batch ends early where another row would take it past `limits.payload`.
    async fn read_batch(
        &mut self,
        start: Position,
        known_length: Option<u32>,
    ) -> Result<(Extent, Result<Json, Failure>), Failure> {
        self.rows.lines.seek(start);
        let length = known_length.or(self.format.batch).unwrap_or(1);
        let limit = if known_length.is_some() { u64::MAX } else { self.rows.lines.max_bytes };
        let mut extent = Extent { first_line: start.line, rows: 0, next: None };
        let mut values = Vec::new();
        let mut size = "[".len() as u64;
        loop {
            let before = self.rows.lines.position;
            let row = match self.rows.next().await {
                Ok(Some(row)) => row,
                Ok(None) => break,
                // The batch before a fault is whole, and the next one meets that fault again.
                Err(_) if extent.rows == length => {
                    extent.next = Some(before);
                    self.rows.restart_record();
                    break;
                }
                Err(failure) => return Err(failure),
            };
            size += row.value.as_ref().map_or(self.rows.lines.position.offset - before.offset, Json::size) + 1;
            if extent.rows == 0 && size > limit {
                return Err(too_long(row.line, limit));
            }
            if extent.rows == length || size > limit {
                extent.next = Some(before);
                break;
            }
            if extent.rows == 0 {
                extent.first_line = row.line;
            }
            extent.rows += 1;
            values.push(row.value);
        }
        let values: Result<Vec<Json>, Failure> = values.into_iter().collect();
        let is_list = self.format.batch.is_some();
        Ok((extent, values.map(|mut values| if is_list { values.into() } else { values.pop().unwrap_or_default() })))
    }

    async fn count_batches(&mut self, mut next: Option<Position>) -> Result<u64, Failure> {
        let mut count = 0;
        while let Some(start) = next {
            next = self.read_batch(start, None).await?.0.next;
            count += 1;
        }
        Ok(count)
    }
}

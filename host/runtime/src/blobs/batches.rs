//! Reads the batches of one run's fan-outs.

use std::sync::Arc;

use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::{BatchRequest, BatchResult, BatchRows, Extent, Position, RowFormat};
use stepbox_core::json::Json;
use tokio::sync::Mutex;

use super::lines::too_long;
use super::rows::{Row, Rows};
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

        // After an error it is opened anew, in case the blob has been mended.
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
        let count = if counts {
            Some(1 + open.count_batches(extent.next, blobs.env.policy().limits.visits).await?)
        } else {
            None
        };
        *last = Some(open);
        Ok(BatchRows { extent, item: item.map(|item| item.compacted()), count })
    }
}

impl OpenBlob {
    /// Unless its length is known, a batch ends early where another row would take it past `limits.payload`. A bad row
    /// is a batch by itself, so that it costs no other.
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
            let row = self.rows.next().await;
            if let Ok(Some(Row { value: Ok(value), .. })) = &row {
                size += value.size() + ",".len() as u64;
            }
            let is_good = matches!(row, Ok(Some(Row { value: Ok(_), .. })));
            let can_grow = extent.rows < length && values.last().is_none_or(Result::is_ok);
            let row = match row {
                Ok(None) => break,
                Ok(Some(row)) if extent.rows == 0 && size > limit => return Err(too_long(row.line, limit)),
                Ok(Some(row)) if extent.rows == 0 || (can_grow && is_good && size <= limit) => row,
                // A batch must not come out shorter than when it was first read.
                Err(failure) if extent.rows == 0 || (can_grow && known_length.is_some()) => return Err(failure),
                // The next batch begins with it, and meets any fault again.
                Ok(Some(_)) | Err(_) => {
                    extent.next = Some(before);
                    break;
                }
            };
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

    /// It stops at `limit`, since no run gets further.
    async fn count_batches(&mut self, mut next: Option<Position>, limit: u64) -> Result<u64, Failure> {
        let mut count = 0;
        while let Some(start) = next.filter(|_| count < limit) {
            next = self.read_batch(start, None).await?.0.next;
            count += 1;
        }
        Ok(count)
    }
}

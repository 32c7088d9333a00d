//! The rows of a fan-out over a blob. A run stores only where each item's batch is, and has the host read it when an
//! attempt needs it. So rows enter neither the state nor the history, and a restored run reads its open batches again.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::reads::Read;
use super::walk::{Progress, Walk};
use super::{AttemptId, Command, Machine};
use crate::flow::rows::{Batch, BatchRequest, BatchResult, BatchRows, RowFormat};
use crate::json::Json;

/// What follows the newest item of a fan-out over a blob.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Rest {
    /// That item has not been read yet.
    Unknown,
    Next(Box<Batch>),
    Nothing,
}

impl Rest {
    pub(super) fn after(batch: &Batch) -> Self {
        match batch.extent.map(|extent| extent.next) {
            None => Self::Unknown,
            Some(Some(start)) => Self::Next(Batch::unread(batch.blob.clone(), start).into()),
            Some(None) => Self::Nothing,
        }
    }
}

impl Machine {
    /// Takes the answer to a [`Command::ReadBatch`], unless that is no longer wanted.
    pub fn batch_was_read(&mut self, id: AttemptId, result: BatchResult) {
        if !matches!(self.reads.get(&id.task), Some(Read::UnderWay(serial)) if *serial == id.serial) {
            return;
        }
        if let Ok(rows) = &result
            && let Some(batch) = self.tables.tasks.get_mut(&id.task).and_then(|task| task.batch.as_mut())
        {
            batch.extent.get_or_insert(rows.extent);
        }
        self.reads.insert(id.task, Read::Done(result.into()));
    }

    /// The task's rows, if they are in memory.
    pub(super) fn rows_of(&self, task: u64) -> Option<&Json> {
        let Read::Done(result) = self.reads.get(&task)? else { return None };
        result.as_ref().as_ref().ok()?.item.as_ref().ok()
    }

    pub(super) fn weight_of_rows(&self) -> u64 {
        self.reads.keys().filter_map(|task| self.rows_of(*task)).map(Json::weight).sum()
    }
}

impl Walk<'_> {
    /// Continues once the task's batch has been read. If it cannot be, the task fails.
    pub(super) fn read_batch(
        &mut self,
        id: u64,
        batch: Batch,
        format: &Arc<RowFormat>,
        counts: bool,
    ) -> ControlFlow<Progress, BatchRows> {
        match self.machine.reads.get(&id) {
            Some(Read::Done(result)) => {
                return match BatchResult::clone(result) {
                    Ok(rows) => Continue(rows),
                    Err(failure) => Break(self.fail(id, failure)),
                };
            }
            Some(Read::UnderWay(_)) => {}
            Some(Read::Event(_)) | None => {
                let serial = self.machine.head.next_serial();
                self.machine.reads.insert(id, Read::UnderWay(serial));
                let request = Box::new(BatchRequest { batch, format: format.clone(), counts });
                self.advance.commands.push(Command::ReadBatch(AttemptId { task: id, serial }, request));
            }
        }
        self.busy = true;
        Break(Progress::Pending)
    }

    /// Continues if the task needs no rows, or has them. A bad row fails it.
    pub(super) fn await_rows(&mut self, id: u64, format: Option<&Arc<RowFormat>>) -> ControlFlow<Progress> {
        let (Some(format), Some(batch)) = (format, &self.task(id).batch) else { return Continue(()) };
        match self.read_batch(id, Batch::clone(batch), format, false)?.item {
            Ok(_) => Continue(()),
            Err(failure) => Break(self.fail(id, failure)),
        }
    }
}

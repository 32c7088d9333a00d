//! Blobs: attempts that write them, reads of their rows, and the sweep that races their commits.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use stepbox_core::blob::{BLOB_MISSING, Blob};
use stepbox_core::failure::Failure;
use stepbox_core::flow::rows::{BatchRequest, BatchRows, Extent, INVALID_ROW, Position};
use stepbox_core::json::Digest;
use stepbox_core::protocol::Input;
use stepbox_store::{CopyId, Holder, RunId};

use super::world::{TENANT, World};

/// There are few different blobs, so that attempts often store what another has stored. Each has as many rows as bytes.
const CONTENTS: u8 = 3;

/// What is outside the journal.
#[derive(Clone, Default)]
pub(super) struct Bucket {
    objects: BTreeSet<CopyId>,
    /// Those that were written after a sweep had discarded their draft. Only their writer knows of them, and it may die.
    late: BTreeSet<CopyId>,
    sweep: Sweep,
    /// The drivers that have ended, whose holds are yet to be released.
    pub releases: Vec<Holder>,
}

#[derive(Clone, Default)]
enum Sweep {
    #[default]
    Idle,
    Listed(Vec<CopyId>),
    Deleted(Vec<CopyId>),
}

/// How far an attempt has come with its blob.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Writing {
    Unbegun,
    Drafted,
    Written,
    Published,
    Swept,
}

pub(super) fn blob_of(serial: u64) -> Blob {
    let content = (serial % u64::from(CONTENTS)) as u8;
    Blob::new([content; 32], content.into(), "text/plain".into())
}

impl World<'_> {
    /// One step of the attempt with this serial number.
    pub(super) fn write_blob(&mut self, host: usize, holder: Holder, serial: u64, stage: Writing) -> Writing {
        let (lease, now) = (self.hosts[host].lease, self.now);
        let (copy, blob) = (CopyId(serial as i64), blob_of(serial));
        match stage {
            Writing::Unbegun => {
                self.database.change_blobs(TENANT, |blobs| blobs.begin(lease, copy, blob.size(), now));
                Writing::Drafted
            }
            Writing::Drafted => {
                self.bucket.objects.insert(copy);
                if !self.database.change_blobs(TENANT, |blobs| blobs.clone().extend(copy, blob.size(), now)) {
                    self.bucket.late.insert(copy);
                }
                Writing::Written
            }
            _ if self.database.change_blobs(TENANT, |blobs| blobs.publish(lease, copy, blob.hash(), holder, now)) => {
                self.setup.meet("blob");
                Writing::Published
            }
            _ => {
                self.bucket.objects.remove(&copy);
                self.database.change_blobs(TENANT, |blobs| blobs.discard_draft(copy));
                Writing::Swept
            }
        }
    }

    pub(super) fn read_batch(&mut self, host: usize, run: RunId) {
        let (id, BatchRequest { batch, counts, .. }) = self.driver(host, run).reads.swap_remove(0);
        self.setup.meet(if batch.extent.is_some() { "batch read again" } else { "batch" });
        let Position { offset, line } = batch.start;
        let size = batch.blob.size();
        let next = (offset + 1 < size).then_some(Position { offset: offset + 1, line: line + 1 });
        let extent = Extent { first_line: line, rows: (offset < size).into(), next };
        let is_bad = extent.rows > 0 && id.place() % 7 == 2;
        let item = if is_bad { Err(Failure::permanent(INVALID_ROW, "it is bad")) } else { Ok(json!(line).into()) };
        let result = if offset == 0 && batch.extent.is_none() && self.one_in(10) {
            Err(Failure::defect(BLOB_MISSING, "it is simulated to be missing"))
        } else {
            Ok(BatchRows { extent, item, count: counts.then_some(size) })
        };
        self.driver(host, run).send(Input::BatchRead(id, result.into()));
    }

    /// Now and then, one step of a sweep, while there is anything to sweep.
    pub(super) fn maybe_sweep(&mut self) {
        if self.bucket.objects.is_empty() || !self.one_in(3) {
            return;
        }
        // A sweeper's clock may be far ahead, or an attempt's commit far behind.
        let ahead = if self.fault_one_in(12) { Duration::from_secs(2 * 86_400) } else { Duration::ZERO };
        self.step_sweep(ahead);
        self.check_named_blobs();
    }

    fn step_sweep(&mut self, ahead: Duration) {
        if let Some(holder) = self.bucket.releases.pop() {
            return self.database.change_blobs(TENANT, |blobs| blobs.release(holder));
        }
        self.bucket.sweep = match std::mem::take(&mut self.bucket.sweep) {
            Sweep::Idle => {
                self.database.expire_blobs(TENANT, self.now + ahead);
                Sweep::Listed(self.database.discarded_blobs(TENANT))
            }
            Sweep::Listed(copies) => {
                self.bucket.objects.retain(|copy| !copies.contains(copy));
                Sweep::Deleted(copies)
            }
            Sweep::Deleted(copies) => {
                self.database.change_blobs(TENANT, |blobs| blobs.forget(&copies));
                Sweep::Idle
            }
        };
    }

    /// Every blob that a stored visit names has its bytes. Returns their copies.
    pub(super) fn check_named_blobs(&self) -> BTreeSet<CopyId> {
        let copy_of = |digest: &Digest| {
            let stored = self.database.blob(TENANT, digest).expect("a run names a blob that has been discarded");
            assert!(self.bucket.objects.contains(&stored.copy), "a run names a blob whose bytes have been deleted");
            stored.copy
        };
        self.ledger.named_blobs.iter().map(copy_of).collect()
    }

    /// Once all has been swept, the only bytes are those of the blobs that runs name.
    pub(super) fn check_no_blob_is_left_over(&mut self) {
        if self.bucket.objects.is_empty() {
            return;
        }
        for _ in 0..self.bucket.releases.len() + 6 {
            self.step_sweep(Duration::from_secs(2 * 86_400));
        }
        assert_eq!(
            &self.bucket.objects - &self.bucket.late,
            self.check_named_blobs(),
            "the bytes of a blob were never deleted"
        );
    }
}

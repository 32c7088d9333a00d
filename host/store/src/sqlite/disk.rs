//! The writer's connection, and the room that it needs on disk.
//!
//! Deleting takes room before it frees any: it is first written to the log, and the log can start over only once the
//! file has grown to hold all that the log has. So a reserve file keeps that much free, and is given up when the disk
//! is full.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::connection::{BUSY_TIMEOUT, run, run_in_transaction};
use super::schema::FILE;
use crate::model::Result;
use crate::sql::{Query, Rows, query};

const RESERVE_FILE: &str = "reserve";
/// For one transaction that deletes, and for what is written between two looks at the reserve.
const LEAST_RESERVE: u64 = 2 << 20;
const WRITTEN_BETWEEN_LOOKS: usize = 512 << 10;
/// A checkpoint holds up all commits while it copies the log. SQLite waits for 16 MB, which suits small rows, since
/// they rewrite the same pages. Large values do not, so they are copied sooner.
const BULK_BETWEEN_CHECKPOINTS: usize = 1 << 20;
const BRIEF_WAIT: Duration = Duration::from_millis(5);
const PAGE_SIZE: u64 = 4096;
/// How much one transaction gives back to the file system.
pub(super) const SHRINK_STEP: u64 = 128 * PAGE_SIZE;

pub(super) struct Disk {
    pub connection: Connection,
    folder: PathBuf,
    reserve: File,
    written_since_look: usize,
    bulk_since_checkpoint: usize,
}

/// Opening the store takes room too.
pub(super) fn give_up_reserve(folder: &Path) -> std::io::Result<File> {
    File::create(folder.join(RESERVE_FILE))
}

impl Disk {
    /// `reserve` is from [`give_up_reserve`].
    pub(super) fn new(connection: Connection, folder: &Path, reserve: File) -> Self {
        let disk = Self { connection, folder: folder.into(), reserve, written_since_look: 0, bulk_since_checkpoint: 0 };
        disk.refill_reserve();
        disk
    }

    /// Takes note of a transaction of `bytes`, of which `bulk` were large values.
    pub(super) fn has_written(&mut self, bytes: usize, bulk: usize) {
        self.bulk_since_checkpoint += bulk;
        if self.bulk_since_checkpoint >= BULK_BETWEEN_CHECKPOINTS {
            self.checkpoint("PASSIVE");
        }
        self.written_since_look += bytes;
        if self.written_since_look >= WRITTEN_BETWEEN_LOOKS {
            self.written_since_look = 0;
            if !self.refill_reserve() {
                self.with_reserve(|_| ());
            }
        }
    }

    /// After a failed transaction. If the disk is full, the log may be what fills it.
    pub(super) fn has_failed(&mut self) {
        if fstatvfs(&self.reserve).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < LEAST_RESERVE) {
            self.with_reserve(|_| ());
        }
    }

    /// Runs `queries`, which free room, in one transaction. It works on a full disk.
    pub(super) fn remove(&mut self, queries: &[Query]) -> Result<Vec<Rows>> {
        match run_in_transaction(&mut self.connection, queries) {
            Err(error) if error.is_outage() => self.with_reserve(|disk| {
                let answers = run_in_transaction(&mut disk.connection, queries)?;
                disk.checkpoint("TRUNCATE");
                if let Err(error) = run(&disk.connection, &shrink_query()) {
                    tracing::debug!(%error, "the freed room stays within the store's file");
                }
                Ok(answers)
            }),
            answers => answers,
        }
    }

    /// Moves pages off the end of the file into free ones, and says whether any are still free.
    pub(super) fn shrink(&mut self) -> Result<bool> {
        self.remove(&[shrink_query()])?;
        self.checkpoint("PASSIVE");
        Ok(self.pragma("freelist_count")? > 0)
    }

    /// Says whether it could. All commits wait meanwhile, so it hardly waits for readers.
    pub(super) fn empty_log(&mut self) -> Result<bool> {
        self.checkpoint("PASSIVE");
        self.connection.busy_timeout(BRIEF_WAIT)?;
        let is_busy = self.pragma("wal_checkpoint(TRUNCATE)");
        self.connection.busy_timeout(BUSY_TIMEOUT)?;
        Ok(is_busy? == 0)
    }

    /// Empties the log before and after `work`, which has the reserve's room to use.
    fn with_reserve<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if let Err(error) = self.reserve.set_len(0) {
            tracing::warn!(%error, "cannot give up the reserve on disk");
        }
        self.checkpoint("TRUNCATE");
        let done = work(self);
        self.checkpoint("TRUNCATE");
        self.refill_reserve();
        done
    }

    /// Says whether the disk had the room.
    fn refill_reserve(&self) -> bool {
        let size_with_log = self.pragma("page_count").unwrap_or(0) * PAGE_SIZE;
        let size = fs::metadata(self.folder.join(FILE)).map_or(0, |file| file.len());
        let wanted = LEAST_RESERVE + size_with_log.saturating_sub(size);
        let reserved = self.reserve.metadata().map_or(0, |file| file.len());
        if reserved > wanted && self.reserve.set_len(wanted).is_ok() {
            return true;
        }
        let allocate = |size| fallocate(&self.reserve, FallocateFlags::empty(), 0, size);
        // After any other error, as on a file system that cannot set room aside, the store does without a reserve.
        let is_full = matches!(allocate(wanted), Err(Errno::NOSPC | Errno::DQUOT));
        if is_full && let Ok(disk) = fstatvfs(&self.reserve) {
            // What room there is must not go to new commits.
            let _ = allocate(wanted.min(reserved + disk.f_bavail * disk.f_frsize));
        }
        !is_full
    }

    fn checkpoint(&mut self, mode: &str) {
        self.bulk_since_checkpoint = 0;
        if let Err(error) = run(&self.connection, &query!(format!("PRAGMA wal_checkpoint({mode})"))) {
            tracing::debug!(%error, "the log stays as it is until a later checkpoint");
        }
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        Ok(run(&self.connection, &query!(format!("PRAGMA {name}")))?.first()?.unwrap_or(0))
    }

    /// Closing the last connection copies the log into the file, so that needs the reserve's room.
    pub(super) fn close(self) {
        let Self { connection, reserve, .. } = self;
        let given_up = reserve.set_len(0);
        drop(connection);
        // Something else may fill the disk before the next host opens the store.
        if let Err(error) = given_up.and_then(|()| Ok(fallocate(&reserve, FallocateFlags::empty(), 0, LEAST_RESERVE)?))
        {
            tracing::debug!(%error, "no reserve is left on disk");
        }
    }
}

fn shrink_query() -> Query {
    query!(format!("PRAGMA incremental_vacuum({})", SHRINK_STEP / PAGE_SIZE))
}

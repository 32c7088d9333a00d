//! The one writer. It puts the commits that arrived during its last transaction into the next, so one
//! fsync serves them all.

use std::fs::File;
use std::sync::mpsc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::batch;
use crate::model::{Commit, CommitError, Reply};
use crate::sql::{Batches, MAX_BATCH};

/// After a batch of this many, the host is short of CPU and not of time, and larger batches cost less of it.
const BUSY: usize = 4;
/// How long a busy writer lets commits gather.
const GATHER: Duration = Duration::from_micros(700);

pub(super) enum Job {
    Commit(Box<Commit>, Reply),
    /// Any other change. It has the connection to itself.
    Other(Box<dyn FnOnce(&mut Connection) + Send>),
    /// The sender is dropped once the folder is free.
    Close(oneshot::Sender<()>),
}

/// Works until it is closed. `lock` keeps other processes out of the folder for that long.
pub(super) fn run(mut connection: Connection, lock: File, jobs: &mpsc::Receiver<Job>) {
    let mut next_job = None;
    let mut last_batch_size = 0;
    while let Some(job) = next_job.take().or_else(|| jobs.recv().ok()) {
        match job {
            Job::Other(work) => work(&mut connection),
            Job::Close(closed) => {
                drop(connection);
                drop(lock);
                drop(closed);
                return;
            }
            Job::Commit(commit, reply) => {
                if last_batch_size >= BUSY {
                    std::thread::sleep(GATHER);
                }
                let mut batches = Batches::default();
                batches.push(*commit, reply);
                next_job = gather(&mut batches, jobs);
                last_batch_size = batches.len();
                write(&connection, batches);
            }
        }
    }
}

/// Adds the commits that are waiting. If a job of another kind ends the batch, it is returned.
fn gather(batches: &mut Batches, jobs: &mpsc::Receiver<Job>) -> Option<Job> {
    while batches.len() < MAX_BATCH {
        match jobs.try_recv().ok()? {
            Job::Commit(commit, reply) => batches.push(*commit, reply),
            other => return Some(other),
        }
    }
    None
}

fn write(connection: &Connection, mut batches: Batches) {
    while let Some(commits) = batches.next_batch() {
        let outcome = batch::write(connection, commits);
        if let Err(error) = &outcome {
            tracing::error!(%error, "a commit failed");
            // After some errors SQLite has rolled back by itself.
            if !connection.is_autocommit()
                && let Err(error) = connection.execute_batch("ROLLBACK")
            {
                tracing::error!(%error, "a failed commit cannot be rolled back");
            }
        }
        batches.finish_batch(outcome.map_err(CommitError::Store));
    }
}

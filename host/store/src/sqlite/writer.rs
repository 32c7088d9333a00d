//! The one writer. It puts the commits that arrived during its last transaction into the next, so one
//! fsync serves them all.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::batch;
use super::disk::Disk;
use crate::model::{Commit, CommitError, Reply};
use crate::sql::{Batches, CommitQueue, Turn};

/// After a batch of this many, the host is short of CPU and not of time, and larger batches cost less of it.
const BUSY: usize = 4;
/// How long a busy writer lets commits gather.
const GATHER: Duration = Duration::from_micros(700);
/// A commit that costs this much is mostly large values.
const BULKY: usize = 64 << 10;

/// Any change but a commit. It has the connection to itself.
pub(super) type Change = Box<dyn FnOnce(&mut Disk) + Send>;

pub(super) enum Job {
    Commit(Box<Commit>, Reply),
    Change(Change),
    /// The sender is dropped once the folder is free.
    Close(oneshot::Sender<()>),
}

#[derive(Default)]
struct Backlog {
    commits: CommitQueue,
    changes: VecDeque<Change>,
    /// Once there is one, no further job is taken.
    closer: Option<oneshot::Sender<()>>,
}

impl Backlog {
    fn add(&mut self, job: Job) {
        match job {
            Job::Commit(commit, reply) => self.commits.push(commit, reply),
            Job::Change(change) => self.changes.push_back(change),
            Job::Close(closer) => self.closer = Some(closer),
        }
    }

    fn is_empty(&self) -> bool {
        self.commits.is_empty() && self.changes.is_empty()
    }
}

/// Works until it is closed. `lock` keeps other processes out of the folder for that long.
pub(super) fn run(mut disk: Disk, lock: File, jobs: &mpsc::Receiver<Job>) {
    let mut backlog = Backlog::default();
    let mut last_batch_size = 0;
    while backlog.closer.is_none() || !backlog.is_empty() {
        if backlog.is_empty() {
            let Ok(job) = jobs.recv() else { break };
            backlog.add(job);
            if last_batch_size >= BUSY && !backlog.commits.is_empty() {
                std::thread::sleep(GATHER);
            }
        }
        while backlog.closer.is_none()
            && let Ok(job) = jobs.try_recv()
        {
            backlog.add(job);
        }
        // A batch and another change take turns, so that neither kind can hold up the other.
        if !backlog.commits.is_empty() {
            match backlog.commits.next_turn(Instant::now()) {
                Turn::Write(batches) => {
                    last_batch_size = batches.len();
                    write(&mut disk, batches);
                }
                Turn::WaitUntil(time) => {
                    if let Ok(job) = jobs.recv_timeout(time.saturating_duration_since(Instant::now())) {
                        backlog.add(job);
                    }
                    continue;
                }
            }
        }
        if let Some(change) = backlog.changes.pop_front() {
            change(&mut disk);
        }
    }
    disk.close();
    // Closing it is not enough while a process that another thread is spawning has a copy.
    if let Err(error) = lock.unlock() {
        tracing::warn!(%error, "the data folder stays locked until this process closes it");
    }
    drop(backlog.closer);
}

fn write(disk: &mut Disk, mut batches: Batches) {
    while let Some(commits) = batches.next_batch() {
        let costs: Vec<usize> = commits.iter().map(Commit::cost).collect();
        let connection = &disk.connection;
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
        let has_failed = outcome.is_err();
        batches.finish_batch(outcome.map_err(CommitError::Store));
        if has_failed {
            disk.has_failed();
        } else {
            disk.has_written(costs.iter().sum(), costs.iter().filter(|cost| **cost >= BULKY).sum());
        }
    }
}

//! A host's one writer, which also keeps its lease.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::address::RECONNECT;
use super::batch::{self, Plan};
use super::lease::{self, Lease, NO_HOST};
use super::pool::{Connection, Pool};
use super::wire::Statement;
use crate::model::{Commit, CommitError, CommitResult, Error, Reply, Result, Usage};
use crate::sql::{CommitQueue, Rows, Turn, query};

const RENEWALS_PER_LEASE: u32 = 5;

pub(super) enum Job {
    Commit(Box<Commit>, Reply),
    /// The sender is dropped once the lease has been given up.
    Close(oneshot::Sender<()>),
}

struct Queue {
    jobs: mpsc::UnboundedReceiver<Job>,
    commits: CommitQueue,
    /// Those who wait for the writer to stop.
    closers: Vec<oneshot::Sender<()>>,
}

impl Queue {
    fn add(&mut self, job: Job) {
        match job {
            Job::Commit(commit, reply) => self.commits.push(commit, reply),
            Job::Close(closer) => self.closers.push(closer),
        }
    }

    /// Takes in the jobs that have come, up to the first one that closes the store.
    fn gather(&mut self) {
        while self.closers.is_empty()
            && let Ok(job) = self.jobs.try_recv()
        {
            self.add(job);
        }
    }

    /// Refuses commits as they come, so that nobody waits behind one whose outcome is open.
    async fn refuse_all(&mut self, outage: &Error) -> Infallible {
        for reply in self.commits.take_replies() {
            reply.send(Err(outage.clone().into()));
        }
        while let Some(job) = self.jobs.recv().await {
            match job {
                Job::Commit(_, reply) => reply.send(Err(outage.clone().into())),
                Job::Close(closer) => self.closers.push(closer),
            }
        }
        std::future::pending().await
    }
}

pub(super) struct Writer {
    pool: Pool,
    term: Duration,
    lease: Arc<Mutex<Lease>>,
    /// Counts this host's transactions.
    batch: i64,
}

impl Writer {
    /// Joins the hosts, with a lease that lasts for `term` after each renewal.
    pub(super) async fn join(pool: Pool, term: Duration) -> Result<Self> {
        let lease = Arc::new(Mutex::new(Lease { host: NO_HOST, until: Instant::now() }));
        let mut writer = Self { pool, term, lease, batch: 0 };
        writer.keep_lease().await?;
        Ok(writer)
    }

    pub(super) fn lease(&self) -> Arc<Mutex<Lease>> {
        self.lease.clone()
    }

    fn host(&self) -> i64 {
        self.lease.lock().host
    }

    pub(super) async fn run(mut self, jobs: mpsc::UnboundedReceiver<Job>) {
        let mut queue = Queue { jobs, commits: CommitQueue::default(), closers: Vec::new() };
        let mut next_renewal = Instant::now();
        while queue.closers.is_empty() || !queue.commits.is_empty() {
            // Batches are bounded, so a renewal that is due waits for one short transaction at most.
            if next_renewal <= Instant::now() {
                if let Err(error) = self.keep_lease().await {
                    tracing::error!(%error, "cannot renew the lease");
                }
                next_renewal = Instant::now() + self.term / RENEWALS_PER_LEASE;
            }
            if queue.commits.is_empty() {
                match tokio::time::timeout_at(next_renewal.into(), queue.jobs.recv()).await {
                    Ok(Some(job)) => queue.add(job),
                    Ok(None) => break,
                    Err(_renewal_is_due) => continue,
                }
            }
            queue.gather();
            if queue.commits.is_empty() {
                continue;
            }
            let mut batches = match queue.commits.next_turn(Instant::now()) {
                Turn::Write(batches) => batches,
                Turn::WaitUntil(time) => {
                    if let Ok(Some(job)) = tokio::time::timeout_at(time.into(), queue.jobs.recv()).await {
                        queue.add(job);
                    }
                    continue;
                }
            };
            while let Some(commits) = batches.next_batch() {
                let outcome = self.commit(commits, &mut queue).await;
                batches.finish_batch(outcome);
            }
        }
        if let Err(error) = self.run_each(&[lease::reap(self.host())]).await {
            tracing::warn!(%error, "cannot give up the lease, which will run out by itself");
        }
    }

    fn renewal(&mut self) -> Statement {
        self.batch += 1;
        lease::renew(self.host(), self.batch, self.term)
    }

    async fn run_each(&self, statements: &[Statement]) -> Result<Vec<Rows>> {
        self.pool.connection(self.term).await?.run_each(statements, self.term).await
    }

    /// Renews the lease or gets a new one, and frees the runs of hosts that have lost theirs.
    async fn keep_lease(&mut self) -> Result<()> {
        let asked = Instant::now();
        let renewal = self.renewal();
        let mut granted = self.run_each(&[renewal, lease::reap(NO_HOST)]).await?.swap_remove(0);
        if granted.is_empty() {
            if self.host() != NO_HOST {
                tracing::warn!("this host's lease has run out; the runs that it held go on as after a crash");
            }
            granted = self.run_each(&[lease::reap(self.host()), lease::join(self.term)]).await?.swap_remove(1);
        }
        let host = granted.first()?.ok_or_else(Error::no_lease)?;
        *self.lease.lock() = Lease { host, until: asked + self.term };
        Ok(())
    }

    /// Writes `commits` in one transaction.
    async fn commit(&mut self, commits: &[Commit], queue: &mut Queue) -> Result<Vec<CommitResult>, CommitError> {
        if !self.lease.lock().is_live() {
            self.keep_lease().await?;
        }
        let mut connection = self.pool.connection(self.term).await?;
        let Plan { verdicts, writes } = self.begin(&mut connection, commits).await?;
        let usage = match connection.commit(&writes, self.term).await {
            Ok(mut answers) => answers.pop().unwrap_or_default(),
            Err(error) => {
                tracing::error!(%error, "a commit failed");
                tokio::select! {
                    usage = self.usage_if_committed(&error) => usage?,
                    never = queue.refuse_all(&error), if error.is_outage() => match never {},
                }
            }
        };
        // The batch is stored by now, so an unreadable total must not be passed off as its failure.
        let usage: HashMap<String, Usage> = usage.all().map_err(|_| CommitError::Unknown)?.into_iter().collect();
        let usage_after = |commit: &Commit| usage.get(&*commit.tenant).copied().unwrap_or_default();
        Ok(commits.iter().zip(verdicts).map(|(commit, verdict)| verdict.map(|()| usage_after(commit))).collect())
    }

    /// Opens the transaction, takes its locks, and judges `commits`.
    async fn begin(&mut self, connection: &mut Connection, commits: &[Commit]) -> Result<Plan> {
        let asked = Instant::now();
        let mut statements = vec![self.renewal()];
        let questions = batch::ask(commits, &mut statements);
        let mut answers = connection.begin(&statements, self.term).await?.into_iter();
        // The renewal counts only once it is committed, so it is left to `keep_lease` to extend `self.lease`.
        if answers.next().is_none_or(|renewed| renewed.is_empty()) {
            self.lease.lock().until = asked;
            return Err(Error::no_lease());
        }
        batch::plan(commits, self.host(), questions.into_iter().zip(answers))
    }

    /// Finds out whether the batch that met `error` was committed all the same. If so, it gives every tenant's usage.
    async fn usage_if_committed(&self, error: &Error) -> Result<Rows, CommitError> {
        let statements = [lease::last_batch(self.host()), query!("SELECT tenant, bytes, unfinished FROM usage").into()];
        let give_up = Instant::now() + self.term;
        while Instant::now() < give_up {
            match self.run_each(&statements).await {
                Ok(mut answers) => {
                    let usage = answers.swap_remove(1);
                    return match answers.swap_remove(0).first::<i64>() {
                        Ok(Some(batch)) if batch == self.batch => Ok(usage),
                        Ok(Some(_)) => Err(error.clone().into()),
                        // The host has been reaped, and with it the record of its last batch.
                        Ok(None) | Err(_) => Err(CommitError::Unknown),
                    };
                }
                Err(error) => tracing::debug!(%error, "cannot ask what became of a commit"),
            }
            tokio::time::sleep(RECONNECT).await;
        }
        // The lease has run out meanwhile, so whoever takes up these runs reads what became of them.
        Err(CommitError::Unknown)
    }
}

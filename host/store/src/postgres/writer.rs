//! A host's one writer, which also keeps its lease.
//!
//! Each transaction begins by renewing the lease, and goes no further if that has run out. Whoever finds a
//! lease that has run out frees its runs and raises their revisions, so its host can commit none of them again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{Object, Pool};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::batch::{self, Outcome};
use super::wire::{Statement, pipeline};
use super::{RECONNECT, borrow, within};
use crate::commit::Reply;
use crate::sql::{Row, query};
use crate::{Commit, CommitError, Error, Notice, Result};

const MAX_BATCH: usize = 1024;
/// A batch must be over well within the lease, since nothing renews that meanwhile.
const MAX_BATCH_BYTES: usize = 16 << 20;
const RENEWALS_PER_LEASE: u32 = 5;

const RENEW: &str = "UPDATE hosts SET expires = clock_timestamp() + ?3 * interval '1 second', batch = ?2 \
    WHERE id = ?1 AND expires > clock_timestamp() RETURNING id";
const JOIN: &str =
    "INSERT INTO hosts (expires, batch) VALUES (clock_timestamp() + ?1 * interval '1 second', 0) RETURNING id";
/// Removes the hosts whose leases have run out, and the host `?1`.
const REAP: &str = "WITH gone AS (DELETE FROM hosts WHERE id IN \
        (SELECT id FROM hosts WHERE expires <= clock_timestamp() OR id = ?1 FOR UPDATE SKIP LOCKED) RETURNING id), \
    freed AS (UPDATE runs SET owner = NULL, revision = revision + 1, wake = coalesce(wake, started) WHERE owner IN (SELECT id FROM gone)) \
    SELECT pg_notify('stepbox', ?2) FROM gone";

pub(super) enum Job {
    Commit(Box<Commit>, Reply),
    Close(oneshot::Sender<()>),
}

pub(super) struct Lease {
    /// A host that has lost its lease joins again under a new number.
    pub host: i64,
    /// By this host's clock, and never later than by the database's.
    pub until: Instant,
}

pub(super) struct Writer {
    pool: Pool,
    term: Duration,
    lease: Arc<Mutex<Lease>>,
    batch: i64,
}

impl Writer {
    pub(super) fn new(pool: Pool, term: Duration) -> Self {
        Self { pool, term, lease: Arc::new(Lease { host: 0, until: Instant::now() }.into()), batch: 0 }
    }

    pub(super) fn lease(&self) -> Arc<Mutex<Lease>> {
        self.lease.clone()
    }

    fn host(&self) -> i64 {
        self.lease.lock().host
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let (mut upkeep, mut closing) = (Instant::now(), None);
        while closing.is_none() {
            if upkeep <= Instant::now() {
                self.keep_lease().await.unwrap_or_else(|error| tracing::error!(%error, "cannot renew the lease"));
                upkeep = Instant::now() + self.term / RENEWALS_PER_LEASE;
            }
            let (mut commits, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
            let mut next = match tokio::time::timeout_at(upkeep.into(), queue.recv()).await {
                Ok(None) => break,
                waited => waited.ok().flatten(),
            };
            while let Some(job) = next {
                match job {
                    Job::Commit(commit, reply) => {
                        bytes += commit.size();
                        commits.push(*commit);
                        replies.push(reply);
                    }
                    Job::Close(reply) => closing = Some(reply),
                }
                next = (commits.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES).then(|| queue.try_recv().ok()).flatten();
            }
            if !commits.is_empty() {
                let outcomes = self
                    .commit(&commits, &mut queue, &mut closing)
                    .await
                    .unwrap_or_else(|error| vec![Err(error); commits.len()]);
                replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| _ = reply.send(outcome));
            }
        }
        // If this fails, the lease runs out by itself.
        let _ = self.alone(&[reap(self.host())]).await;
    }

    fn renewal(&mut self) -> Statement {
        self.batch += 1;
        query!(RENEW, self.host(), self.batch, self.term.as_secs_f64()).into()
    }

    /// Takes in the answer to a renewal or a joining that was sent at `asked`, and says whether it was granted.
    fn granted(&self, answer: &[Row], asked: Instant) -> Result<bool> {
        let Some(row) = answer.first() else { return Ok(false) };
        *self.lease.lock() = Lease { host: row.get(0)?, until: asked + self.term };
        Ok(true)
    }

    /// Runs each statement as a transaction of its own.
    async fn alone(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>> {
        let client = within(self.term, borrow(&self.pool)).await?;
        within(self.term, pipeline(&client, "", statements, "")).await.inspect_err(|_| drop(Object::take(client)))
    }

    /// Renews the lease or gets a new one, and frees the runs of hosts that have lost theirs.
    pub(super) async fn keep_lease(&mut self) -> Result<()> {
        let (asked, renewal) = (Instant::now(), self.renewal());
        if !self.granted(&self.alone(&[renewal, reap(0)]).await?[0], asked)? {
            if self.host() != 0 {
                tracing::warn!("this host's lease has run out; the runs that it held go on as after a crash");
            }
            self.granted(
                &self.alone(&[reap(self.host()), query!(JOIN, self.term.as_secs_f64()).into()]).await?[1],
                asked,
            )?;
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        commits: &[Commit],
        queue: &mut mpsc::UnboundedReceiver<Job>,
        closing: &mut Option<oneshot::Sender<()>>,
    ) -> Result<Vec<Outcome>, CommitError> {
        if self.lease.lock().until <= Instant::now() {
            self.keep_lease().await.map_err(CommitError::Store)?;
        }
        let client = within(self.term, borrow(&self.pool)).await.map_err(CommitError::Store)?;
        let (verdicts, writes) = match within(self.term, self.begin(&client, commits)).await {
            Ok(judged) => judged,
            Err(error) => {
                drop(Object::take(client));
                return Err(CommitError::Store(error));
            }
        };
        match within(self.term, pipeline(&client, "", &writes, "COMMIT")).await {
            Ok(answers) => Ok(verdicts.outcomes(commits, answers.last().map_or(&[], Vec::as_slice))),
            Err(error) => {
                drop(Object::take(client));
                tracing::error!(%error, "a commit failed");
                let usage = tokio::select! {
                    usage = self.landed(&error) => usage?,
                    never = refuse(queue, closing, &error) => match never {},
                };
                Ok(verdicts.outcomes(commits, &usage))
            }
        }
    }

    async fn begin(&mut self, client: &Object, commits: &[Commit]) -> Result<(batch::Verdicts, Vec<Statement>)> {
        let asked = Instant::now();
        let reads: Vec<_> = [self.renewal()].into_iter().chain(batch::reads(commits)).collect();
        let answers = pipeline(client, "BEGIN ISOLATION LEVEL READ COMMITTED", &reads, "").await?;
        if answers[0].is_empty() {
            self.lease.lock().until = asked;
            return Err(Error::Unavailable("this host's lease has run out".into()));
        }
        // The renewal counts only once it is committed, so the lease is left to `keep_lease` to extend here.
        batch::judge(commits, self.host(), &answers[1..])
    }

    /// Finds out whether the batch whose answer was lost has landed. If so, it gives every tenant's usage.
    async fn landed(&self, error: &Error) -> Result<Vec<Row>, CommitError> {
        // The lock makes it wait for that transaction to end.
        let ask = [
            query!("SELECT batch FROM hosts WHERE id = ?1 FOR UPDATE", self.host()),
            query!("SELECT tenant, bytes, unfinished FROM usage"),
        ]
        .map(Statement::from);
        let give_up = Instant::now() + self.term;
        while Instant::now() < give_up {
            if let Ok(mut answers) = self.alone(&ask).await {
                return match answers[0].first().and_then(|row| row.get::<i64>(0).ok()) {
                    Some(batch) if batch == self.batch => Ok(answers.swap_remove(1)),
                    Some(_) => Err(CommitError::Store(error.clone())),
                    None => break,
                };
            }
            tokio::time::sleep(RECONNECT).await;
        }
        // The lease has run out meanwhile, so whoever takes up these runs reads what became of them.
        Err(CommitError::Unknown)
    }
}

fn reap(also: i64) -> Statement {
    query!(REAP, also, serde_json::json!(Notice::Due).to_string()).into()
}

/// Refuses commits as they come, so that nobody waits behind one whose outcome is open.
async fn refuse(
    queue: &mut mpsc::UnboundedReceiver<Job>,
    closing: &mut Option<oneshot::Sender<()>>,
    error: &Error,
) -> std::convert::Infallible {
    while let Some(job) = queue.recv().await {
        match job {
            Job::Commit(_, reply) => _ = reply.send(Err(CommitError::Store(error.clone()))),
            Job::Close(reply) => *closing = Some(reply),
        }
    }
    std::future::pending().await
}

//! Joins the hosts on a database, and gives the shared queries a way into it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::address::{Address, CONNECT_TIMEOUT, Database};
use super::lease::Lease;
use super::pool::{BEGIN_SNAPSHOT, BEGIN_WRITE, Connection, Pool};
use super::wire::Statement;
use super::writer::{Job, Writer};
use super::{notices, schema};
use crate::judge::CACHE_OVERHEAD;
use crate::model::{Commit, Error, Layout, Notice, Outstanding, Receipt, Result, RunId};
use crate::objects::Objects;
use crate::sql::{Backend, CatalogChange, IS_NOT_DELETED, Query, Rows, free_usage, in_own_task, query};
use crate::traits::{ClusterStore, Store};

/// Besides these, a host has one connection that writes commits and one that listens.
const CONNECTIONS: usize = 8;
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// No live host but `?2` holds the run.
const IS_FREE: &str = "(owner IS NULL OR owner = ?2 OR NOT EXISTS (SELECT 1 FROM hosts WHERE hosts.id = owner))";

pub(crate) struct Postgres {
    pool: Pool,
    writer: mpsc::UnboundedSender<Job>,
    lease: Arc<Mutex<Lease>>,
    notices: Mutex<Option<mpsc::UnboundedReceiver<Notice>>>,
    listener: tokio::task::AbortHandle,
}

impl Postgres {
    pub(crate) async fn connect(database: &Database) -> Result<Self> {
        let address = Address::new(database)?;
        let pool = Pool::new(&address, CONNECTIONS)?;
        schema::prepare(&pool.first_connection().await?).await?;

        let writer = Writer::join(Pool::new(&address, 1)?, database.lease).await?;
        let lease = writer.lease();
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(writer.run(queue));

        let (heard, notices) = mpsc::unbounded_channel();
        let listener = tokio::spawn(notices::listen(address, heard)).abort_handle();
        Ok(Self { pool, writer: jobs, lease, notices: Mutex::new(Some(notices)), listener })
    }

    fn host_number(&self) -> i64 {
        self.lease.lock().host
    }

    /// Once the writer has stopped the job is dropped, and with it the sender of its answer, which tells the caller.
    fn send(&self, job: Job) {
        let _ = self.writer.send(job);
    }

    async fn connection(&self) -> Result<Connection> {
        self.pool.connection(CONNECT_TIMEOUT).await
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

fn statements(queries: impl IntoIterator<Item = Query>) -> Vec<Statement> {
    queries.into_iter().map(Statement::from).collect()
}

impl Backend for Postgres {
    /// Given `id < ?3`, the planner walks the primary key, past every run that is kept. Only `runs_by_status` can serve
    /// a comparison of rows, and that tells a scan where to start but not where to stop, so it goes backwards.
    const OLD_RUNS: &str = "SELECT id FROM runs WHERE tenant = ?1 AND status = ?2 AND (unsettled, id) < (0, ?3) \
        AND ended < ?4 ORDER BY unsettled DESC, id DESC LIMIT ?5";
    const SKIP_LOCKED: &str = " FOR UPDATE SKIP LOCKED";
    const REVISION: &str = "revision";

    const LAYOUT: Layout = Layout::Postgres;

    fn queue(&self, commit: Commit) -> Receipt {
        let (reply, receipt) = Receipt::pending();
        self.send(Job::Commit(Box::new(commit), reply));
        receipt
    }

    async fn find(&self, query: Query) -> Result<Rows> {
        self.read(query).await
    }

    async fn read(&self, query: Query) -> Result<Rows> {
        let pool = self.pool.clone();
        let read =
            async move { pool.connection(CONNECT_TIMEOUT).await?.run_each(&[query.into()], STATEMENT_TIMEOUT).await };
        let mut answers = in_own_task(read).await?;
        Ok(answers.pop().unwrap_or_default())
    }

    async fn read_all(&self, queries: Vec<Query>) -> Result<Vec<Rows>> {
        let pool = self.pool.clone();
        in_own_task(async move {
            pool.connection(CONNECT_TIMEOUT)
                .await?
                .transact(BEGIN_SNAPSHOT, &statements(queries), STATEMENT_TIMEOUT)
                .await
        })
        .await
    }

    async fn write(&self, queries: Vec<Query>) -> Result<()> {
        self.connection().await?.transact(BEGIN_WRITE, &statements(queries), STATEMENT_TIMEOUT).await?;
        Ok(())
    }

    async fn remove(&self, tenant: &str, queries: Vec<Query>) -> Result<Vec<Rows>> {
        // A commit that has pieces or blobs takes the same lock.
        let lock = query!("SELECT pg_advisory_xact_lock(hashtext('stepbox'), hashtext(?1))", tenant);
        let statements = statements([lock].into_iter().chain(queries));
        Ok(self.connection().await?.transact(BEGIN_WRITE, &statements, STATEMENT_TIMEOUT).await?.split_off(1))
    }

    async fn change_blobs(&self, tenant: &str, queries: Vec<Query>) -> Result<Vec<Rows>> {
        self.remove(tenant, queries).await
    }

    fn blob_host(&self) -> i64 {
        self.host_number()
    }

    fn live_hosts(&self) -> String {
        "SELECT id FROM hosts".into()
    }

    async fn change_catalog(
        &self,
        tenant: &str,
        reads: Vec<Query>,
        decide: impl FnOnce(Vec<Rows>) -> Result<CatalogChange> + Send,
    ) -> Result<()> {
        // It is not the lock that the tenant's commits take, so they go on meanwhile.
        let lock = query!("SELECT pg_advisory_xact_lock(hashtext('stepbox catalog'), hashtext(?1))", tenant);
        let mut connection = self.connection().await?;
        let mut answers = connection.begin(&statements([lock].into_iter().chain(reads)), STATEMENT_TIMEOUT).await?;
        match decide(answers.split_off(1)) {
            Ok(CatalogChange { mut writes, notice }) => {
                writes.extend(notice.as_ref().map(notices::notify));
                connection.commit(&statements(writes), STATEMENT_TIMEOUT).await?;
                Ok(())
            }
            Err(refusal) => {
                // Nothing was written. Ending the transaction frees the lock and keeps the connection.
                connection.commit(&[], STATEMENT_TIMEOUT).await?;
                Err(refusal)
            }
        }
    }

    /// PostgreSQL takes no hints, and has the statistics to do without.
    fn runs_through(_index: &str) -> String {
        "runs".into()
    }

    fn state_query(&self, tenant: &str, id: RunId) -> Query {
        let sql = format!(
            "SELECT state, revision, NOT {IS_FREE} FROM runs WHERE tenant = ?1 AND id = ?3 AND {IS_NOT_DELETED}"
        );
        query!(sql, tenant, self.host_number(), id)
    }

    fn next_wake_query(&self, tenant: &str) -> Query {
        let sql =
            format!("SELECT wake FROM runs WHERE tenant = ?1 AND wake IS NOT NULL AND {IS_FREE} ORDER BY wake LIMIT 1");
        query!(sql, tenant, self.host_number())
    }

    fn claim_due_query(&self, tenant: &str, now: Timestamp, limit: u32) -> Query {
        let due = format!(
            "SELECT id FROM runs WHERE tenant = ?1 AND wake <= ?3 AND {IS_FREE} ORDER BY wake LIMIT ?4 \
             FOR UPDATE SKIP LOCKED"
        );
        let sql = format!("UPDATE runs SET owner = ?2 WHERE id = ANY (ARRAY({due})) RETURNING id");
        query!(sql, tenant, self.host_number(), now, limit)
    }

    fn abandoned_query(&self, tenant: &str) -> Query {
        query!("SELECT id FROM runs WHERE tenant = ?1 AND owner = ?2 AND wake IS NULL", tenant, self.host_number())
    }

    /// Hosts sweep at the same time, so each frees just what it has itself removed.
    fn remove_runs(ids: &Query) -> Vec<Query> {
        vec![ids.with_sql(format!(
            "WITH gone AS (DELETE FROM runs WHERE id IN ({} FOR UPDATE SKIP LOCKED) RETURNING id, bytes), \
             visits AS (DELETE FROM visits WHERE run IN (SELECT id FROM gone)), \
             parts AS (DELETE FROM parts WHERE run IN (SELECT id FROM gone)), \
             tags AS (DELETE FROM tags WHERE run IN (SELECT id FROM gone)) {}",
            ids.sql,
            free_usage("bytes", "gone")
        ))]
    }

    fn remove_cached(keys: &Query) -> Vec<Query> {
        vec![keys.with_sql(format!(
            "WITH gone AS (DELETE FROM cache WHERE tenant = ?1 AND key IN ({} FOR UPDATE SKIP LOCKED) \
             RETURNING output) {}",
            keys.sql,
            free_usage(&format!("{CACHE_OVERHEAD} + octet_length(output)"), "gone")
        ))]
    }
}

#[async_trait]
impl ClusterStore for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    fn host(&self) -> Option<u16> {
        Some(self.host_number() as u16)
    }

    fn lease(&self) -> Option<i64> {
        let lease = *self.lease.lock();
        lease.is_live().then_some(lease.host)
    }

    fn notices(&self) -> Option<mpsc::UnboundedReceiver<Notice>> {
        self.notices.lock().take()
    }

    async fn outstanding(&self, until: Timestamp) -> Result<Outstanding> {
        let host = self.host_number();
        let wakes = format!(
            "SELECT tenant, wake FROM usage, LATERAL (SELECT wake FROM runs \
             WHERE runs.tenant = usage.tenant AND wake <= ?1 AND {IS_FREE} ORDER BY wake LIMIT 1) AS earliest"
        );
        let under_way = query!("SELECT tenant, id FROM runs WHERE owner = ?1 AND wake IS NULL", host);
        let with_any =
            |rows: &str| query!(format!("SELECT tenant FROM usage, LATERAL (SELECT 1 FROM {rows} LIMIT 1) AS found"));
        let with_queues = with_any("places WHERE places.tenant = usage.tenant AND turn > 0");
        let with_events = with_any("events WHERE events.tenant = usage.tenant AND stage > 0");
        let mut answers = self.read_all(vec![query!(wakes, until, host), under_way, with_queues, with_events]).await?;
        Ok(Outstanding {
            wakes: answers.remove(0).all()?,
            under_way: answers.remove(0).all()?,
            with_queues: answers.remove(0).all()?,
            with_events: answers.remove(0).all()?,
        })
    }

    async fn ask_for(&self, tenant: &str, run: RunId, urgent: bool) -> Result<()> {
        self.write(vec![notices::notify(&Notice::Wanted { tenant: tenant.into(), run, urgent })]).await
    }

    async fn release(&self, tenant: &str) -> Result<()> {
        let sql = "UPDATE runs SET owner = NULL, wake = coalesce(wake, started) WHERE owner = ?1 AND tenant = ?2";
        self.write(vec![query!(sql, self.host_number(), tenant), notices::notify(&Notice::Due)]).await
    }
}

#[async_trait]
impl Store for Postgres {
    async fn backup(&self, _file: &Path, _objects: &Objects) -> Result<()> {
        Err(Error::Unusable("back up PostgreSQL with its own tools, such as `pg_dump`".into()))
    }

    /// PostgreSQL's own vacuum makes the room free for later rows.
    async fn shrink(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {
        let (closed, wait) = oneshot::channel();
        self.send(Job::Close(closed));
        // The writer answers by dropping the sender.
        let _ = wait.await;
        self.listener.abort();
        self.pool.close();
    }
}

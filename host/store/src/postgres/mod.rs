//! PostgreSQL, shared by any number of hosts: connecting, the schema, reads and notices.

mod batch;
mod import;
mod wire;
mod writer;

use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::{AsyncMessage, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) use self::import::import;
use self::wire::{Statement, pipeline, unavailable};
use self::writer::{Job, Lease, Writer};
use crate::commit::Reply;
use crate::sql::{Query, Row};
use crate::{Commit, Error, FORMAT, Notice, Result};

/// Entry `n` takes a store from format `n` to the next.
const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("schema.sql")];
/// Besides these, a host has one connection that writes and one that listens.
const READERS: usize = 8;
/// For a connection to be made, or found dead.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const RECONNECT: Duration = Duration::from_millis(200);

/// Where a shared store is.
pub struct Database {
    /// `postgres://USER:PASSWORD@HOST/NAME`, with libpq's parameters.
    pub url: String,
    pub lease: Duration,
    /// Trusts the system's roots, and those in the file that `sslrootcert` names.
    pub tls: fn(Option<&Path>) -> Result<rustls::ClientConfig, String>,
}

#[derive(Clone)]
struct Address {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Address {
    fn new(Database { url, lease, tls }: &Database) -> Result<Self> {
        // The URL may hold a password, so no message repeats it.
        let unusable =
            |why: &dyn std::fmt::Display| Error::Unusable(format!("the database's URL cannot be used: {why}"));
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (roots, others): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.starts_with("sslrootcert="));
        let root =
            roots.last().and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next()).map(|(_, path)| path);
        // Whenever TLS is used, the certificate and the name are verified.
        let others = others
            .join("&")
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let url = if others.is_empty() { base.into() } else { format!("{base}?{others}") };
        let mut config: Config = url
            .parse()
            .map_err(|why: tokio_postgres::Error| unusable(std::error::Error::source(&why).unwrap_or(&why)))?;

        // A frozen host must not keep its locks. Every statement here has an index, and a plan that was cached while
        // a table was small must still use it.
        let options = format!(
            "{} -c search_path=stepbox -c idle_in_transaction_session_timeout={} -c jit=off -c enable_seqscan=off -c enable_hashjoin=off -c enable_mergejoin=off",
            config.get_options().unwrap_or_default(),
            lease.as_millis() / 2
        );
        config
            .options(options)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_user_timeout(CONNECT_TIMEOUT)
            .keepalives_idle(CONNECT_TIMEOUT);
        let tls = tls(root.as_deref().map(Path::new)).map_err(|why| unusable(&why))?;
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    fn pool(&self, size: usize) -> Result<Pool> {
        Pool::builder(Manager::new(self.config.clone(), self.tls.clone()))
            .max_size(size)
            .build()
            .map_err(|why| unavailable(&why))
    }
}

async fn borrow(pool: &Pool) -> Result<Object> {
    pool.get().await.map_err(|why| if let PoolError::Backend(why) = why { why.into() } else { unavailable(&why) })
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| Error::Unavailable("the database does not answer".into()))?
}

pub(crate) struct Postgres {
    readers: Pool,
    writer: mpsc::UnboundedSender<Job>,
    lease: Arc<Mutex<Lease>>,
    pub notices: Mutex<Option<mpsc::UnboundedReceiver<Notice>>>,
    listener: tokio::task::AbortHandle,
}

impl Postgres {
    pub(crate) async fn connect(database: &Database) -> Result<Self> {
        let address = Address::new(database)?;
        let readers = address.pool(READERS)?;
        prepare(&mut borrow(&readers).await?).await?;
        let mut writer = Writer::new(address.pool(1)?, database.lease);
        writer.keep_lease().await?;
        let ((jobs, queue), (heard, notices)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let lease = writer.lease();
        tokio::spawn(writer.run(queue));
        let listener = tokio::spawn(async move {
            while !heard.is_closed() {
                // Whatever ended it, the writer reports a database that is away.
                let _ = listen(&address, &heard).await;
                tokio::time::sleep(RECONNECT).await;
            }
        });
        Ok(Self { readers, writer: jobs, lease, notices: Some(notices).into(), listener: listener.abort_handle() })
    }

    pub(crate) fn host(&self) -> i64 {
        self.lease.lock().host
    }

    pub(crate) fn lease(&self) -> Option<i64> {
        let lease = self.lease.lock();
        (Instant::now() < lease.until).then_some(lease.host)
    }

    pub(crate) fn commit(&self, commit: Commit, reply: Reply) {
        let _ = self.writer.send(Job::Commit(Box::new(commit), reply));
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Vec<Row>> {
        Ok(self.transact("", vec![query]).await?.pop().unwrap_or_default())
    }

    /// `begin` opens the transaction. One statement needs none.
    pub(crate) async fn transact(&self, begin: &str, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        let statements: Vec<Statement> = queries.into_iter().map(Statement::from).collect();
        let client = within(CONNECT_TIMEOUT, borrow(&self.readers)).await?;
        let answers =
            within(READ_TIMEOUT, pipeline(&client, begin, &statements, if begin.is_empty() { "" } else { "COMMIT" }))
                .await;
        answers.inspect_err(|_| drop(Object::take(client)))
    }

    pub(crate) async fn close(&self) {
        let (reply, closed) = oneshot::channel();
        let _ = self.writer.send(Job::Close(reply));
        let _ = closed.await;
        self.listener.abort();
        self.readers.close();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// Creates the tables or brings them up to date. A store that this version cannot read is refused untouched.
async fn prepare(client: &mut Object) -> Result<()> {
    let transaction = client.transaction().await?;
    let sql = "SELECT current_setting('server_encoding') = 'UTF8' AND current_setting('synchronous_commit') <> 'off', pg_advisory_xact_lock(hashtext('stepbox'))";
    if !transaction.query_one(sql, &[]).await?.try_get::<_, bool>(0)? {
        return Err(Error::Unusable(
            "the database must have the encoding UTF8, and `synchronous_commit` must not be off".into(),
        ));
    }
    let exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'stepbox' AND tablename = 'format'";
    let format: i64 = match transaction.query_opt(exists, &[]).await? {
        Some(_) => transaction.query_one("SELECT version FROM format", &[]).await?.try_get(0)?,
        None => 0,
    };
    for migration in
        usize::try_from(format).ok().and_then(|format| MIGRATIONS.get(format..)).ok_or(Error::newer(format))?
    {
        transaction.batch_execute(&format!("{migration}; UPDATE format SET version = version + 1")).await?;
    }
    Ok(transaction.commit().await?)
}

/// Passes on notices until the connection ends.
async fn listen(address: &Address, heard: &mpsc::UnboundedSender<Notice>) -> Result<()> {
    let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
    let receive = async {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            if let AsyncMessage::Notification(notification) = message? {
                // One that does not parse is from a later version, and means nothing to this one.
                serde_json::from_str(notification.payload()).into_iter().for_each(|notice| _ = heard.send(notice));
            }
        }
        Err::<(), _>(crate::sql::closed())
    };
    let subscribe =
        async { Ok(client.batch_execute("LISTEN stepbox").await.map(|()| _ = heard.send(Notice::Missed))?) };
    tokio::try_join!(receive, subscribe).map(drop)
}

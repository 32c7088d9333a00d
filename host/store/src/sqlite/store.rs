//! Opens the data folder, and gives the shared queries a way into it.

use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::oneshot;

use super::backup;
use super::connection::{connect, run, run_in_transaction, values};
use super::disk::{Disk, SHRINK_STEP, give_up_reserve};
use super::readers::Readers;
use super::schema::{self, FILE};
use super::writer::{self, Job};
use crate::judge::CACHE_OVERHEAD;
use crate::migration::OLDEST_READABLE;
use crate::model::{Cause, Commit, Error, Layout, Notice, Outstanding, Receipt, Result, RunId};
use crate::objects::Objects;
use crate::sql::{Backend, CatalogChange, IS_NOT_DELETED, Query, Rows, Value, delete_and_free, free_usage, query};
use crate::traits::{ClusterStore, Store};

/// A long read, such as a backup, keeps the log from being emptied. The log is then overwritten later.
const SCRUB_TRIES: usize = 10;

pub(crate) struct Sqlite {
    readers: Arc<Readers>,
    /// `None` if the store is open for reading only.
    writer: Option<mpsc::Sender<Job>>,
    /// Held from the reads of a change of the catalog until it is written. No other process can make one.
    catalog: Arc<tokio::sync::Mutex<()>>,
    /// Tells this process from those that had the folder before.
    opened_at: Timestamp,
    is_format_1: bool,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let lock = lock_folder(folder).map_err(|why| unusable_folder(folder, why))?;
        let reserve = give_up_reserve(folder).map_err(|why| unusable_folder(folder, why))?;
        let path = folder.join(FILE);
        let mut connection = connect(&path, OpenFlags::default()).map_err(|why| unusable_folder(folder, why))?;
        schema::prepare(&mut connection).map_err(|why| unusable_folder(folder, why))?;
        let disk = Disk::new(connection, folder, reserve);
        let (writer, jobs) = mpsc::channel();
        std::thread::Builder::new()
            .name("stepbox-writer".into())
            .spawn(move || writer::run(disk, lock, &jobs))
            .map_err(|why| unusable_folder(folder, why))?;
        Ok(Self {
            readers: Readers::new(path),
            writer: Some(writer),
            catalog: Arc::default(),
            opened_at: Timestamp::now(),
            is_format_1: false,
        })
    }

    pub(crate) fn open_read_only(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Err(Error::Unusable(format!("there is no Stepbox store in `{}`", folder.display()).into()));
        }
        let readers = Readers::new(path);
        let format = readers.on_this_thread(|connection| schema::format_of(connection))?;
        if format < OLDEST_READABLE {
            let message = "the store has an older format; a host that owns it will bring it up to date";
            return Err(Error::Unusable(message.into()));
        }
        Ok(Self {
            readers,
            writer: None,
            catalog: Arc::default(),
            opened_at: Timestamp::now(),
            is_format_1: format == 1,
        })
    }

    /// Without a writer the job is dropped, and with it the sender of its answer, which tells the caller.
    fn send(&self, job: Job) {
        if let Some(writer) = &self.writer {
            let _ = writer.send(job);
        }
    }

    async fn on_writer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(Job::Change(Box::new(move |disk| {
            // The change stands whether or not the caller still waits.
            let _ = reply.send(work(disk));
        })));
        answer.await.map_err(|_| Error::closed())?
    }

    pub(crate) async fn columns_of(&self, table: &str) -> Result<Vec<String>> {
        self.read(query!("SELECT name FROM pragma_table_info(?1) ORDER BY cid", table)).await?.all()
    }

    /// Sends every row of `table`, as fast as they are taken.
    pub(crate) async fn export(&self, table: &str, rows: tokio::sync::mpsc::Sender<Vec<Value>>) -> Result<()> {
        let sql = format!("SELECT * FROM {table}");
        let export = move |connection: &mut Connection| {
            for row in connection.prepare(&sql)?.query_map([], values)? {
                rows.blocking_send(row?).map_err(|_| Error::closed())?;
            }
            Ok(())
        };
        self.readers.on_another_thread(export).await
    }
}

/// Creates the folder if need be, and keeps other processes out of it while the returned file is open.
fn lock_folder(folder: &Path) -> std::io::Result<File> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let lock = File::create(folder.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(fs::TryLockError::WouldBlock) => Err(std::io::Error::other("another Stepbox process owns it")),
        Err(fs::TryLockError::Error(why)) => Err(why),
    }
}

fn unusable_folder(folder: &Path, why: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Unusable(Cause::new(format!("the data folder `{}` cannot be used: {why}", folder.display()), why))
}

impl Backend for Sqlite {
    const OLD_RUNS: &str = "SELECT id FROM runs INDEXED BY runs_by_status \
        WHERE tenant = ?1 AND status = ?2 AND unsettled = 0 AND id < ?3 AND ended < ?4 LIMIT ?5";
    const SKIP_LOCKED: &str = "";
    const REVISION: &str = "0";

    const LAYOUT: Layout = Layout::Sqlite;

    fn queue(&self, commit: Commit) -> Receipt {
        let (reply, receipt) = Receipt::pending();
        self.send(Job::Commit(Box::new(commit), reply));
        receipt
    }

    async fn find(&self, query: Query) -> Result<Rows> {
        // It takes less time than handing it to another thread would.
        self.readers.on_this_thread(|connection| run(connection, &query))
    }

    async fn read(&self, query: Query) -> Result<Rows> {
        self.readers.on_another_thread(move |connection| run(connection, &query)).await
    }

    async fn read_all(&self, queries: Vec<Query>) -> Result<Vec<Rows>> {
        self.readers.on_another_thread(move |connection| run_in_transaction(connection, &queries)).await
    }

    async fn write(&self, queries: Vec<Query>) -> Result<()> {
        let blob_size = |value: &Value| if let Value::Blob(bytes) = value { bytes.len() } else { 0 };
        let bytes = queries.iter().flat_map(|query| &query.params).map(blob_size).sum();
        self.on_writer(move |disk| {
            run_in_transaction(&mut disk.connection, &queries)?;
            disk.has_written(bytes, bytes);
            Ok(())
        })
        .await
    }

    async fn remove(&self, _tenant: &str, queries: Vec<Query>) -> Result<Vec<Rows>> {
        self.on_writer(move |disk| disk.remove(&queries)).await
    }

    async fn change_blobs(&self, _tenant: &str, queries: Vec<Query>) -> Result<Vec<Rows>> {
        self.on_writer(move |disk| run_in_transaction(&mut disk.connection, &queries)).await
    }

    fn blob_host(&self) -> i64 {
        self.opened_at.as_microsecond()
    }

    fn live_hosts(&self) -> String {
        self.blob_host().to_string()
    }

    async fn change_catalog(
        &self,
        _tenant: &str,
        reads: Vec<Query>,
        decide: impl FnOnce(Vec<Rows>) -> Result<CatalogChange> + Send,
    ) -> Result<()> {
        let lock = self.catalog.clone().lock_owned().await;
        let change = decide(self.read_all(reads).await?)?;
        self.on_writer(move |disk| {
            // The writer holds the lock, since the caller may stop waiting.
            let _lock = lock;
            run_in_transaction(&mut disk.connection, &change.writes)
        })
        .await?;
        Ok(())
    }

    fn newer_column(&self, name: &'static str) -> &'static str {
        if self.is_format_1 { "NULL" } else { name }
    }

    fn runs_through(index: &str) -> String {
        format!("runs INDEXED BY {index}")
    }

    fn state_query(&self, tenant: &str, id: RunId) -> Query {
        query!(format!("SELECT state, 0, 0 FROM runs WHERE id = ?1 AND tenant = ?2 AND {IS_NOT_DELETED}"), id, tenant)
    }

    fn next_wake_query(&self, tenant: &str) -> Query {
        query!("SELECT wake FROM runs WHERE tenant = ?1 AND wake IS NOT NULL ORDER BY wake LIMIT 1", tenant)
    }

    fn claim_due_query(&self, tenant: &str, now: Timestamp, limit: u32) -> Query {
        query!("SELECT id FROM runs WHERE tenant = ?1 AND wake <= ?2 ORDER BY wake LIMIT ?3", tenant, now, limit)
    }

    fn abandoned_query(&self, tenant: &str) -> Query {
        let sql =
            "SELECT id FROM runs INDEXED BY runs_by_status WHERE tenant = ?1 AND status = 'running' AND wake IS NULL";
        query!(sql, tenant)
    }

    fn remove_runs(ids: &Query) -> Vec<Query> {
        let old = &ids.sql;
        vec![
            ids.with_sql(free_usage("bytes", &format!("runs WHERE id IN ({old})"))),
            ids.with_sql(format!("DELETE FROM visits WHERE run IN ({old})")),
            ids.with_sql(format!("DELETE FROM parts WHERE run IN ({old})")),
            ids.with_sql(format!("DELETE FROM tags WHERE run IN ({old})")),
            ids.with_sql(format!("DELETE FROM runs WHERE id IN ({old})")),
        ]
    }

    fn remove_cached(keys: &Query) -> Vec<Query> {
        let expired = format!("cache WHERE tenant = ?1 AND key IN ({})", keys.sql);
        delete_and_free(keys, &format!("{CACHE_OVERHEAD} + octet_length(output)"), &expired)
    }
}

#[async_trait]
impl ClusterStore for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn host(&self) -> Option<u16> {
        None
    }

    /// The lock on the folder is a lease that never ends.
    fn lease(&self) -> Option<i64> {
        Some(0)
    }

    fn notices(&self) -> Option<tokio::sync::mpsc::UnboundedReceiver<Notice>> {
        None
    }

    async fn outstanding(&self, _until: Timestamp) -> Result<Outstanding> {
        Ok(Outstanding::default())
    }

    async fn ask_for(&self, _tenant: &str, _run: RunId, _urgent: bool) -> Result<()> {
        Ok(())
    }

    async fn release(&self, _tenant: &str) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn backup(&self, file: &Path, objects: &Objects) -> Result<()> {
        let unwritable = |why: std::io::Error| {
            Error::Unusable(Cause::new(format!("the backup `{}` cannot be written: {why}", file.display()), why))
        };
        let path = file.to_owned();
        let copy = move |connection: &mut Connection| Ok(backup::write_journal(connection, &path));
        let backup = self.readers.on_another_thread(copy).await?.map_err(unwritable)?;
        backup.add_blobs(self, objects).await
    }

    async fn has_packed_blobs(&self) -> Result<bool> {
        backup::has_packed_blobs(self).await
    }

    async fn unpack_blobs(&self, objects: &Objects) -> Result<()> {
        if self.writer.is_some() && self.has_packed_blobs().await? {
            backup::unpack_blobs(self, objects).await?;
            self.shrink(u64::MAX).await?;
        }
        Ok(())
    }

    async fn shrink(&self, bytes: u64) -> Result<()> {
        for _ in 0..bytes.div_ceil(SHRINK_STEP) {
            if !self.on_writer(Disk::shrink).await? {
                break;
            }
        }
        Ok(())
    }

    async fn scrub(&self) -> Result<()> {
        for _ in 0..SCRUB_TRIES {
            if self.on_writer(Disk::empty_log).await? {
                break;
            }
        }
        Ok(())
    }

    async fn close(&self) {
        self.readers.close_idle();
        let (closed, wait) = oneshot::channel();
        self.send(Job::Close(closed));
        // The writer answers by dropping the sender.
        let _ = wait.await;
    }
}

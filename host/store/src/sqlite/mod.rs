//! The SQLite file: opening it, its one writer, and its readers.

mod writer;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, params_from_iter};
use tokio::sync::{Semaphore, oneshot};

use self::writer::Job;
use crate::commit::Reply;
use crate::sql::{Query, Row, closed};
use crate::{Commit, Error, FORMAT, Result};

const FILE: &str = "stepbox.db";
/// "Stbx".
const APPLICATION_ID: i64 = 0x5374_6278;
/// Entry `n` takes a store from format `n` to the next.
const MIGRATIONS: [&str; FORMAT as usize] = [include_str!("schema.sql")];
/// Each takes a thread and a connection with its cache, and more of them only fight over the cores.
const READS_AT_ONCE: usize = 8;

pub(crate) struct Sqlite {
    readers: Arc<Readers>,
    turns: Arc<Semaphore>,
    writer: Option<mpsc::Sender<Job>>,
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::Unusable(format!("the data folder `{}` cannot be used: {why}", folder.display()))
        };
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder).map_err(|why| unusable(&why))?;
        let lock = File::create(folder.join("lock")).map_err(|why| unusable(&why))?;
        lock.try_lock().map_err(|why| match why {
            fs::TryLockError::WouldBlock => unusable(&"another Stepbox process owns it"),
            why => unusable(&why),
        })?;
        let mut connection = Connection::open(folder.join(FILE))
            .map_err(Error::from)
            .and_then(configured)
            .map_err(|why| unusable(&why))?;
        prepare(&mut connection).map_err(|why| unusable(&why))?;
        let (writer, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("stepbox-writer".into());
        thread.spawn(move || writer::run(connection, lock, &jobs)).map_err(|why| unusable(&why))?;
        Ok(Self { writer: Some(writer), ..Self::readers_of(folder) })
    }

    pub(crate) fn open_read_only(folder: &Path) -> Result<Self> {
        let this = Self::readers_of(folder);
        if !this.readers.path.exists() {
            return Err(Error::Unusable(format!("there is no Stepbox store in `{}`", folder.display())));
        }
        match this.readers.with(|connection| format_of(connection))? {
            FORMAT => Ok(this),
            _ => Err(Error::Unusable(
                "the store has an older format; a host that owns it will bring it up to date".into(),
            )),
        }
    }

    fn readers_of(folder: &Path) -> Self {
        let readers = Arc::new(Readers { path: folder.join(FILE), idle: Mutex::default() });
        Self { readers, turns: Semaphore::new(READS_AT_ONCE).into(), writer: None }
    }

    /// Without a writer the job is dropped, and with it the sender of its answer.
    fn send(&self, job: Job) {
        self.writer.iter().zip([job]).for_each(|(writer, job)| _ = writer.send(job));
    }

    pub(crate) fn commit(&self, commit: Commit, reply: Reply) {
        self.send(Job::Commit(Box::new(commit), reply));
    }

    /// Runs `queries` in one transaction, and returns the rows of each.
    pub(crate) async fn write(&self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        let (reply, answer) = oneshot::channel();
        self.send(Job::Write(queries, reply));
        answer.await.map_err(|_| closed())?
    }

    /// Runs `queries` on one snapshot, off the caller's thread.
    pub(crate) async fn read_all(&self, queries: Vec<Query>) -> Result<Vec<Vec<Row>>> {
        self.blocking(move |connection| transact(connection, &queries)).await
    }

    pub(crate) async fn read(&self, query: Query) -> Result<Vec<Row>> {
        self.blocking(move |connection| rows(connection, &query)).await
    }

    /// A look-up by key. It takes less time than handing it to another thread would.
    pub(crate) fn find(&self, query: &Query) -> Result<Option<Row>> {
        self.readers.with(|connection| Ok(rows(connection, query)?.pop()))
    }

    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (readers, turn) = (self.readers.clone(), self.turns.clone().acquire_owned().await);
        let read = move || {
            let _turn = turn;
            readers.with(work)
        };
        tokio::task::spawn_blocking(read).await.map_err(|_| closed())?
    }

    pub(crate) async fn backup(&self, file: &Path) -> Result<()> {
        let file = file.to_owned();
        self.blocking(move |connection| {
            let failed = |why: &dyn std::fmt::Display| {
                Error::Unusable(format!("the backup `{}` cannot be written: {why}", file.display()))
            };
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let copy = options.write(true).create_new(true).open(&file).map_err(|why| failed(&why))?;
            let written = connection
                .execute("VACUUM INTO ?1", [std::path::absolute(&file).unwrap_or(file.clone()).to_string_lossy()]);
            let synced = written.map_err(|why| failed(&why)).and_then(|_| copy.sync_all().map_err(|why| failed(&why)));
            synced.inspect_err(|_| _ = fs::remove_file(&file))
        })
        .await
    }

    pub(crate) async fn close(&self) {
        self.readers.idle.lock().clear();
        let (reply, closed) = oneshot::channel();
        self.send(Job::Close(reply));
        let _ = closed.await;
    }
}

impl Readers {
    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => configured(Connection::open_with_flags(
                &self.path,
                OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
            )?)?,
        };
        let done = work(&mut connection);
        self.idle.lock().push(connection);
        done
    }
}

fn configured(connection: Connection) -> Result<Connection> {
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// The store's format: 0 if it is empty. One that this version cannot read is refused untouched.
fn format_of(connection: &Connection) -> Result<i64> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let is_empty = number("SELECT count(*) FROM sqlite_schema")? == 0;
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        _ if is_empty => Ok(0),
        (APPLICATION_ID, format @ 1..=FORMAT) => Ok(format),
        (APPLICATION_ID, format) => Err(Error::newer(format)),
        _ => Err(Error::Unusable(format!("`{FILE}` is not a Stepbox store"))),
    }
}

fn prepare(connection: &mut Connection) -> Result<()> {
    let format = format_of(connection)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;",
    )?;
    if format < FORMAT {
        let transaction = connection.transaction()?;
        MIGRATIONS[format as usize..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction
            .execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"))?;
        transaction.commit()?;
    }
    Ok(())
}

pub(crate) fn rows(connection: &Connection, query: &Query) -> Result<Vec<Row>> {
    let mut statement = connection.prepare_cached(&query.sql)?;
    let columns = statement.column_count();
    let rows = statement.query_map(params_from_iter(&query.params), |row| {
        (0..columns).map(|n| row.get(n)).collect::<Result<_, _>>().map(Row)
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn transact(connection: &mut Connection, queries: &[Query]) -> Result<Vec<Vec<Row>>> {
    let transaction = connection.transaction()?;
    let results = queries.iter().map(|query| rows(&transaction, query)).collect::<Result<_>>()?;
    transaction.commit()?;
    Ok(results)
}

//! The journal: runs, their history, keys, components and flows, in SQLite or in PostgreSQL.
//!
//! This package is internal: its API may change in any release. Programs use the `stepbox` package.

mod catalog;
mod commit;
mod keys;
mod postgres;
mod runs;
mod sharing;
mod sql;
mod sqlite;
mod upkeep;

use std::path::Path;

pub use self::catalog::{ComponentRow, FlowRow};
pub use self::commit::{Cached, Commit, CommitError, Receipt, RunWrite, Usage};
pub use self::postgres::Database;
use self::postgres::Postgres;
pub use self::runs::{Filter, RunId, StoredRun};
pub use self::sharing::Notice;
use self::sql::Db;
use self::sqlite::Sqlite;

/// The version of the tables, and of the JSON in them.
pub const FORMAT: i64 = 1;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// It may work later: the disk is full, say.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// It cannot be opened or read as it is.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    fn newer(format: i64) -> Self {
        Self::Unusable(format!(
            "the store has format {format}, which a newer Stepbox wrote; this one reads up to format {FORMAT}"
        ))
    }

    fn unreadable(why: impl std::fmt::Display) -> Self {
        Self::Unusable(format!("the store holds something unreadable: {why}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::unreadable(error)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Store {
    db: Db,
}

impl Store {
    /// Opens or creates the store in `folder`, and owns it until it is closed.
    pub fn open(folder: &Path) -> Result<Self> {
        Sqlite::open(folder).map(|db| Self { db: Db::Sqlite(db) })
    }

    /// Opens an existing store beside whichever host owns it.
    pub fn open_read_only(folder: &Path) -> Result<Self> {
        Sqlite::open_read_only(folder).map(|db| Self { db: Db::Sqlite(db) })
    }

    /// Opens or creates the store in `database`, and joins the hosts that share it.
    pub async fn connect(database: &Database) -> Result<Self> {
        Postgres::connect(database).await.map(|db| Self { db: Db::Postgres(db) })
    }

    /// Copies the store in `folder` into `database`, which must hold nothing yet. Returns how many runs there are.
    pub async fn migrate(folder: &Path, database: &Database) -> Result<u64> {
        // Only this way of opening refuses a folder that has no store.
        Sqlite::open_read_only(folder)?;
        let source = Sqlite::open(folder)?;
        let copied = postgres::import(&source, database).await;
        source.close().await;
        copied
    }

    /// Queues `commit` at once, so commits land in the order of these calls.
    pub fn commit(&self, commit: Commit) -> Receipt {
        let (reply, receipt) = tokio::sync::oneshot::channel();
        match &self.db {
            Db::Sqlite(db) => db.commit(commit, reply),
            Db::Postgres(db) => db.commit(commit, reply),
        }
        Receipt(receipt)
    }

    /// Writes a consistent copy to `file`, which must not exist.
    pub async fn backup(&self, file: &Path) -> Result<()> {
        match &self.db {
            Db::Sqlite(db) => db.backup(file).await,
            Db::Postgres(_) => Err(Error::Unusable("back up PostgreSQL with its own tools, such as `pg_dump`".into())),
        }
    }

    /// Waits for what is queued, and gives up the folder or the lease.
    pub async fn close(&self) {
        match &self.db {
            Db::Sqlite(db) => db.close().await,
            Db::Postgres(db) => db.close().await,
        }
    }
}

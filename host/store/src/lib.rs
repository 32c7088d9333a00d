//! The journal: runs, their history, keys, components and flows.
//!
//! This package is internal: its API may change in any release. Programs use the `stepbox` package.

mod catalog;
mod commit;
mod keys;
mod runs;
mod sql;
mod sqlite;

use std::path::Path;

pub use self::catalog::{ComponentRow, FlowRow};
pub use self::commit::{Cached, Commit, CommitError, Receipt, RunWrite, Usage};
pub use self::runs::{Filter, RunId, StoredRun};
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

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unusable(format!("the store holds something unreadable: {error}"))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Store {
    db: Sqlite,
}

impl Store {
    /// Opens or creates the store in `folder`, and owns it until it is closed.
    pub fn open(folder: &Path) -> Result<Self> {
        Sqlite::open(folder).map(|db| Self { db })
    }

    /// Opens an existing store beside whichever host owns it.
    pub fn open_read_only(folder: &Path) -> Result<Self> {
        Sqlite::open_read_only(folder).map(|db| Self { db })
    }

    /// Queues `commit` at once, so commits land in the order of these calls.
    pub fn commit(&self, commit: Commit) -> Receipt {
        self.db.commit(commit)
    }

    /// Writes a consistent copy to `file`, which must not exist.
    pub async fn backup(&self, file: &Path) -> Result<()> {
        self.db.backup(file).await
    }

    /// Waits for what is queued, and gives up the folder.
    pub async fn close(&self) {
        self.db.close().await;
    }
}

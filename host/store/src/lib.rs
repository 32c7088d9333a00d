//! The journal: runs, their history, keys, components and flows, in SQLite, in PostgreSQL or in memory.
//!
//! Each module imports only from those before it: `model`, `objects`, `traits`, `places`, `judge` and `pins`, `sql`,
//! `migration`, and then the backends.
//!
//! This package is internal: its API may change in any release. Programs use the `stepbox` package.

mod judge;
mod memory;
mod migration;
mod model;
mod objects;
mod pins;
mod places;
mod postgres;
mod sql;
mod sqlite;
mod traits;

use std::path::Path;
use std::sync::Arc;

pub use self::memory::{Fault, MemoryBlobs, MemoryCoordination, MemoryDatabase, MemoryStore};
pub use self::model::{
    Assembly, Blocker, Cause, Commit, CommitError, ComponentRow, CopyId, CostQuery, CostRow, Dimension, ENGINES, Error,
    EventStage, ExpectedVersion, FORMAT, Filter, FlowRow, Holder, InLine, Installation, Line, Notice, Outstanding,
    PLUGIN_MARK, Piece, Receipt, Registry, Result, Retention, Rival, RunId, RunWrite, StoredAlias, StoredBlob,
    StoredRun, StoredVisit, Usage,
};
pub use self::objects::{Objects, SEGMENT, Segment};
pub use self::pins::Pins;
pub use self::postgres::Database;
use self::postgres::Postgres;
use self::sqlite::Sqlite;
pub use self::traits::{
    AdminStore, BlobIndex, CatalogStore, ClusterStore, EventStore, KeyStore, PlaceStore, RunStore, Store,
};

/// Opens or creates the store in `folder`, and owns it until it is closed.
pub fn open(folder: &Path) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Sqlite::open(folder)?))
}

/// Opens an existing store beside whichever host owns it.
pub fn open_read_only(folder: &Path) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Sqlite::open_read_only(folder)?))
}

/// Opens or creates the store in `database`, and joins the hosts that share it.
pub async fn connect(database: &Database) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(Postgres::connect(database).await?))
}

/// Copies the store in `folder` into `database`, which must hold nothing yet. Returns how many runs there are.
/// The folder is brought up to date first, as by any host that opens it. Its blobs are copied to `blobs`, if that is
/// given.
pub async fn migrate(folder: &Path, database: &Database, blobs: Option<&str>) -> Result<u64> {
    // Only this way of opening refuses a folder that has no store.
    Sqlite::open_read_only(folder)?;
    let source = Sqlite::open(folder)?;
    let copy = async {
        let own = Objects::open(None, folder)?;
        source.unpack_blobs(&own).await?;
        if blobs.is_some() {
            sqlite::copy_blobs(&source, &own, &Objects::open(blobs, folder)?).await?;
        }
        postgres::import(&source, database).await
    };
    let copied = copy.await;
    source.close().await;
    copied
}

//! The file's format, and bringing it up to date.

use futures_util::FutureExt;
use rusqlite::Connection;

use super::connection::run;
use crate::migration::{self, Script};
use crate::model::{Error, FORMAT, Result};
use crate::sql::{Query, Rows};

pub(super) const FILE: &str = "stepbox.db";
/// "Stbx".
const APPLICATION_ID: i64 = 0x5374_6278;

/// The store's format: 0 if it is empty. One that this version cannot read is refused untouched.
pub(super) fn format_of(connection: &Connection) -> Result<i64> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    if number("SELECT count(*) FROM sqlite_schema")? == 0 {
        return Ok(0);
    }
    if number("PRAGMA application_id")? != APPLICATION_ID {
        return Err(Error::Unusable(format!("`{FILE}` is not a Stepbox store").into()));
    }
    match number("PRAGMA user_version")? {
        format @ 1..=FORMAT => Ok(format),
        format => Err(Error::newer(format)),
    }
}

/// Sets up the writer's connection, and creates the tables or brings them up to date.
pub(super) fn prepare(connection: &mut Connection) -> Result<()> {
    let format = format_of(connection)?;
    // Setting it writes to the file, which a full disk would refuse.
    if format < FORMAT || !can_shrink(connection)? {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         PRAGMA cache_size = -8192; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 33554432;",
    )?;
    if format < FORMAT {
        let transaction = connection.transaction()?;
        migration::upgrade(&transaction, format).now_or_never().expect("no call to SQLite is ever pending")?;
        transaction
            .execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"))?;
        transaction.commit()?;
    }
    // A file that was made without `auto_vacuum` gets it only by being written anew. That is atomic too.
    if !can_shrink(connection)?
        && let Err(error) = connection.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    {
        tracing::warn!(%error, "the store's file cannot be rewritten, so deleting will not make it smaller");
    }
    // Only now, since those two make temporary copies of whole tables.
    Ok(connection.execute_batch("PRAGMA temp_store = MEMORY")?)
}

fn can_shrink(connection: &Connection) -> Result<bool> {
    Ok(connection.query_row("PRAGMA auto_vacuum", [], |row| row.get::<_, i64>(0))? != 0)
}

impl migration::Transaction for rusqlite::Transaction<'_> {
    async fn script(&self, script: Script) -> Result<()> {
        Ok(self.execute_batch(script.sqlite)?)
    }

    async fn run(&self, query: Query) -> Result<Rows> {
        run(self, &query)
    }
}

//! Copies a SQLite store into PostgreSQL, whole or not at all.

use std::pin::pin;

use rusqlite::types::Value;
use tokio::sync::mpsc;
use tokio_postgres::binary_copy::BinaryCopyInWriter;

use super::wire::Param;
use super::{Address, Database, borrow, prepare};
use crate::sqlite::Sqlite;
use crate::{Error, Result};

const TABLES: [&str; 9] = ["usage", "chunks", "components", "flows", "runs", "parts", "visits", "kv", "cache"];

/// Returns how many runs there are.
pub(crate) async fn import(source: &Sqlite, database: &Database) -> Result<u64> {
    let mut client = borrow(&Address::new(database)?.pool(1)?).await?;
    prepare(&mut client).await?;
    let (transaction, mut runs) = (client.transaction().await?, 0);
    transaction.batch_execute("SET LOCAL idle_in_transaction_session_timeout = 0; LOCK usage, hosts").await?;
    if transaction
        .query_opt("SELECT 1 FROM usage UNION SELECT 1 FROM hosts WHERE expires > now()", &[])
        .await?
        .is_some()
    {
        return Err(Error::Unusable("the database already holds a store, or a host is using it".into()));
    }
    for table in TABLES {
        let sql = format!("SELECT * FROM {table}");
        let columns = source.blocking({
            let sql = sql.clone();
            move |db| Ok(db.prepare(&sql)?.column_names().collect::<Vec<_>>().join(", "))
        });
        let columns = columns.await?;
        let types: Vec<_> = transaction
            .prepare(&format!("SELECT {columns} FROM {table}"))
            .await?
            .columns()
            .iter()
            .map(|column| column.type_().clone())
            .collect();
        let sink = transaction.copy_in(&format!("COPY {table} ({columns}) FROM STDIN BINARY")).await?;
        let ((sender, mut rows), count) = (mpsc::channel(16), types.len());
        let read = source.blocking(move |db| {
            let mut statement = db.prepare(&sql)?;
            for row in statement.query_map([], |row| {
                (0..count).map(|n| row.get::<_, Value>(n).map(Param::One)).collect::<Result<Vec<_>, _>>()
            })? {
                sender.blocking_send(row?).map_err(|_| crate::sql::closed())?;
            }
            Ok(())
        });
        let write = async move {
            let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
            while let Some(row) = rows.recv().await {
                writer.as_mut().write_raw(row).await?;
            }
            Ok(writer.finish().await?)
        };
        let ((), copied) = tokio::try_join!(read, write)?;
        runs += if table == "runs" { copied } else { 0 };
    }
    // No lease will end for the runs that were under way.
    transaction
        .batch_execute("UPDATE runs SET wake = started WHERE status = 'running' AND wake IS NULL; ANALYZE runs, visits")
        .await?;
    transaction.commit().await?;
    Ok(runs)
}

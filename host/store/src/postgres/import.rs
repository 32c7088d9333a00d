//! Copies a SQLite store into PostgreSQL, whole or not at all.

use std::pin::pin;

use deadpool_postgres::Transaction;
use tokio::sync::mpsc;
use tokio_postgres::binary_copy::BinaryCopyInWriter;

use super::address::{Address, Database};
use super::pool::Pool;
use super::schema;
use crate::model::{Error, Result};
use crate::sqlite::Sqlite;

const TABLES: &[&str] = &[
    "installation",
    "usage",
    "chunks",
    "components",
    "flows",
    "runs",
    "parts",
    "visits",
    "kv",
    "cache",
    "pieces",
    "holdings",
    "signatures",
    "blobs",
    "blob_holds",
    "tags",
    "costs",
    "registry",
    "audit",
    "places",
    "aliases",
    "events",
    "waits",
];
/// How far reading may get ahead of writing.
const ROWS_IN_FLIGHT: usize = 16;

/// Returns how many runs there are.
pub(crate) async fn import(source: &Sqlite, database: &Database) -> Result<u64> {
    let mut client = Pool::new(&Address::new(database)?, 1)?.first_connection().await?;
    schema::prepare(&client).await?;
    let transaction = client.transaction().await?;
    transaction.batch_execute("SET LOCAL idle_in_transaction_session_timeout = 0; LOCK usage, hosts").await?;
    let in_use = "SELECT 1 FROM usage UNION SELECT 1 FROM hosts WHERE expires > now()";
    if transaction.query_opt(in_use, &[]).await?.is_some() {
        return Err(Error::Unusable("the database already holds a store, or a host is using it".into()));
    }
    // The database becomes the installation that the folder was.
    transaction.batch_execute("DELETE FROM installation").await?;
    let mut runs = 0;
    for &table in TABLES {
        let copied = copy_table(source, &transaction, table).await?;
        if table == "runs" {
            runs = copied;
        }
    }
    // No lease will end for the runs that were under way.
    transaction
        .batch_execute("UPDATE runs SET wake = started WHERE status = 'running' AND wake IS NULL; ANALYZE runs, visits")
        .await?;
    transaction.commit().await?;
    Ok(runs)
}

/// Returns how many rows the table has.
async fn copy_table(source: &Sqlite, transaction: &Transaction<'_>, table: &str) -> Result<u64> {
    let columns = source.columns_of(table).await?.join(", ");
    let select = transaction.prepare(&format!("SELECT {columns} FROM {table}")).await?;
    let types: Vec<_> = select.columns().iter().map(|column| column.type_().clone()).collect();
    let sink = transaction.copy_in(&format!("COPY {table} ({columns}) FROM STDIN BINARY")).await?;
    let (sender, mut rows) = mpsc::channel(ROWS_IN_FLIGHT);
    let write = async move {
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
        while let Some(row) = rows.recv().await {
            writer.as_mut().write_raw(row).await?;
        }
        Ok(writer.finish().await?)
    };
    let ((), copied) = tokio::try_join!(source.export(table, sender), write)?;
    Ok(copied)
}

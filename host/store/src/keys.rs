//! Reads of the key-value store and of the cache.

use jiff::Timestamp;
use rusqlite::Connection;
use stepbox_core::kv::{Bytes, Scan, Transaction};

use crate::sql::query;
use crate::sqlite::rows;
use crate::{Result, Store};

pub(crate) const GET: &str = "SELECT value FROM kv WHERE tenant = ?1 AND key = ?2";

impl Store {
    pub fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        self.db
            .find(&query!(GET, tenant, key.as_bytes()))?
            .map(|row| row.get::<Vec<u8>>(0).map(Bytes::from))
            .transpose()
    }

    pub async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>> {
        let (tenant, range) = (tenant.to_owned(), range.clone());
        self.db.blocking(move |db| scan(db, &tenant, &range)).await
    }

    /// Whether all that `transaction` read is so at one moment.
    pub async fn holds(&self, tenant: &str, transaction: Transaction) -> Result<bool> {
        let tenant = tenant.to_owned();
        self.db.blocking(move |db| holds(&*db.transaction()?, &tenant, &transaction)).await
    }

    pub fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>> {
        let sql = "SELECT output FROM cache WHERE tenant = ?1 AND key = ?2 AND expires > ?3";
        self.db.find(&query!(sql, tenant, key[..], now.as_microsecond()))?.map(|row| row.get(0)).transpose()
    }
}

fn scan(db: &Connection, tenant: &str, scan: &Scan) -> Result<Vec<String>> {
    // No byte of UTF-8 is 0xff, and nothing sorts between a key and that key with a zero added.
    let past = [scan.prefix.as_bytes(), &[0xff]].concat();
    let from = scan.after.as_ref().map(|after| format!("{after}\0")).unwrap_or_default().max(scan.prefix.clone());
    let sql = "SELECT CAST(key AS TEXT) FROM kv WHERE tenant = ?1 AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4";
    rows(db, &query!(sql, tenant, from.as_bytes(), past, scan.limit))?.iter().map(|row| row.get(0)).collect()
}

/// Comparing values, and not versions, is enough: an attempt sees nothing but the values.
pub(crate) fn holds(db: &Connection, tenant: &str, transaction: &Transaction) -> Result<bool> {
    for (key, seen) in &transaction.reads {
        let now = rows(db, &query!(GET, tenant, key.as_bytes()))?.pop().map(|row| row.get::<Vec<u8>>(0)).transpose()?;
        if now.as_deref() != seen.as_deref() {
            return Ok(false);
        }
    }
    for (range, seen) in &transaction.scans {
        if scan(db, tenant, range)? != *seen {
            return Ok(false);
        }
    }
    Ok(true)
}

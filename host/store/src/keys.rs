//! The key-value store and the cache.

use jiff::Timestamp;
use stepbox_core::kv::{self, Bytes, Scan, Transaction, Write};

use crate::sql::{Query, Row, query};
use crate::{Error, Result, Store};

impl Store {
    pub async fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        value(self.db.find(get(tenant, key)).await?.as_slice())
    }

    pub async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>> {
        names(&self.db.read(scan(tenant, range)).await?)
    }

    /// Whether all that `transaction` read is so at one moment.
    pub async fn holds(&self, tenant: &str, transaction: &Transaction) -> Result<bool> {
        agrees(transaction, &self.db.read_all(checks(tenant, transaction).collect()).await?)
    }

    pub async fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>> {
        let sql = "SELECT output FROM cache WHERE tenant = ?1 AND key = ?2 AND expires > ?3";
        self.db.find(query!(sql, tenant, key[..], now.as_microsecond())).await?.map(|row| row.get(0)).transpose()
    }
}

pub(crate) fn get(tenant: &str, key: &str) -> Query {
    query!("SELECT value FROM kv WHERE tenant = ?1 AND key = ?2", tenant, key.as_bytes())
}

pub(crate) fn value(rows: &[Row]) -> Result<Option<Bytes>> {
    rows.first().map(|row| row.get::<Vec<u8>>(0).map(Bytes::from)).transpose()
}

pub(crate) fn scan(tenant: &str, scan: &Scan) -> Query {
    // No byte of UTF-8 is 0xff, and nothing sorts between a key and that key with a zero added.
    let past = [scan.prefix.as_bytes(), &[0xff]].concat();
    let from = scan.after.as_ref().map(|after| format!("{after}\0")).unwrap_or_default().max(scan.prefix.clone());
    query!(
        "SELECT key FROM kv WHERE tenant = ?1 AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4",
        tenant,
        from.as_bytes(),
        past,
        scan.limit
    )
}

pub(crate) fn names(rows: &[Row]) -> Result<Vec<String>> {
    rows.iter().map(|row| String::from_utf8(row.get(0)?).map_err(Error::unreadable)).collect()
}

/// Reads again all that `transaction` read.
pub(crate) fn checks(tenant: &str, transaction: &Transaction) -> impl Iterator<Item = Query> {
    transaction
        .reads
        .keys()
        .map(|key| get(tenant, key))
        .chain(transaction.scans.iter().map(|(range, _)| scan(tenant, range)))
}

/// Whether the answers to [`checks`] are what the attempt saw. Comparing values, and not versions, is enough: an
/// attempt sees nothing but the values.
pub(crate) fn agrees(transaction: &Transaction, answers: &[Vec<Row>]) -> Result<bool> {
    let (values, scans) = answers.split_at(transaction.reads.len());
    let values = values.iter().map(|rows| value(rows)).collect::<Result<Vec<_>>>()?;
    let scans = scans.iter().map(|rows| names(rows)).collect::<Result<Vec<_>>>()?;
    Ok(values.iter().eq(transaction.reads.values()) && scans.iter().eq(transaction.scans.iter().map(|(_, seen)| seen)))
}

/// What `write` leaves of `old`, and by how many bytes that grows the tenant's usage.
pub(crate) fn written(key: &str, old: Option<&Bytes>, write: &Write) -> (Option<Bytes>, i64) {
    let new = match write {
        Write::Set(value) => Some(value.clone()),
        Write::Add(delta) => Some(kv::added(old.map(|old| &**old), *delta)),
        Write::Delete => None,
    };
    let size = |value: Option<&Bytes>| value.map_or(0, |value| (key.len() + value.len()) as i64);
    let growth = size(new.as_ref()) - size(old);
    (new, growth)
}

//! Reads of the key-value store and the cache.

use std::collections::HashMap;

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::kv::{Bytes, Scan, Transaction};

use super::backend::Backend;
use super::row::Rows;
use super::value::{Query, query};
use crate::judge::{self, KeyView};
use crate::model::{Error, Result};
use crate::traits::KeyStore;

#[async_trait]
impl<B: Backend> KeyStore for B {
    async fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        self.find(value_query(tenant, key)).await?.first()
    }

    async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>> {
        key_names(self.read(scan_query(tenant, range)).await?)
    }

    async fn reads_are_current(&self, tenant: &str, transaction: &Transaction) -> Result<bool> {
        let values = transaction.reads.keys().map(|key| value_query(tenant, key));
        let scans = transaction.scans.iter().map(|(scan, _)| scan_query(tenant, scan));
        let mut answers = self.read_all(values.chain(scans).collect()).await?.into_iter();

        let mut fetched = FetchedKeys::default();
        for (key, rows) in transaction.reads.keys().zip(answers.by_ref()) {
            if let Some(value) = rows.first()? {
                fetched.add_value(tenant.into(), key.as_bytes().into(), value);
            }
        }
        for ((scan, _), rows) in transaction.scans.iter().zip(answers) {
            fetched.add_scan(tenant, scan, rows)?;
        }
        judge::reads_are_current(&fetched, tenant, transaction)
    }

    async fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>> {
        let sql = "SELECT output FROM cache WHERE tenant = ?1 AND key = ?2 AND expires > ?3";
        self.find(query!(sql, tenant, key[..], now)).await?.first()
    }
}

pub(crate) fn value_query(tenant: &str, key: &str) -> Query {
    query!("SELECT value FROM kv WHERE tenant = ?1 AND key = ?2", tenant, key.as_bytes())
}

pub(crate) fn scan_query(tenant: &str, scan: &Scan) -> Query {
    let sql = "SELECT key FROM kv WHERE tenant = ?1 AND key >= ?2 AND key < ?3 ORDER BY key LIMIT ?4";
    query!(sql, tenant, judge::first_key_of(scan).as_bytes(), scan.end()[..], scan.limit)
}

/// Reads the answer to [`scan_query`].
pub(crate) fn key_names(rows: Rows) -> Result<Vec<String>> {
    rows.all()?.into_iter().map(|key| String::from_utf8(key).map_err(Error::unreadable)).collect()
}

/// Values and scans that were read ahead, for a judge that cannot wait for the database. It must be given all that
/// the judge will ask for: a key that it lacks counts as absent.
#[derive(Default)]
pub(crate) struct FetchedKeys {
    values: HashMap<(String, Vec<u8>), Bytes>,
    scans: HashMap<ScanId, Vec<String>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ScanId {
    tenant: String,
    prefix: String,
    after: Option<String>,
    limit: u32,
}

impl ScanId {
    fn new(tenant: &str, scan: &Scan) -> Self {
        Self { tenant: tenant.into(), prefix: scan.prefix.clone(), after: scan.after.clone(), limit: scan.limit }
    }
}

impl FetchedKeys {
    pub(crate) fn add_value(&mut self, tenant: String, key: Vec<u8>, value: Bytes) {
        self.values.insert((tenant, key), value);
    }

    pub(crate) fn add_scan(&mut self, tenant: &str, scan: &Scan, answer: Rows) -> Result<()> {
        self.scans.insert(ScanId::new(tenant, scan), key_names(answer)?);
        Ok(())
    }
}

impl KeyView for FetchedKeys {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        Ok(self.values.get(&(tenant.into(), key.into())).cloned())
    }

    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>> {
        Ok(self.scans.get(&ScanId::new(tenant, scan)).cloned())
    }
}

//! Reads of the key-value store and the cache.

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::kv::{Bytes, Scan, Transaction};

use super::MemoryStore;
use crate::model::Result;
use crate::traits::KeyStore;

#[async_trait]
impl KeyStore for MemoryStore {
    async fn get(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        self.read(|database, _| database.get(tenant, key)).await
    }

    async fn keys(&self, tenant: &str, range: &Scan) -> Result<Vec<String>> {
        self.read(|database, _| database.keys(tenant, range)).await
    }

    async fn reads_are_current(&self, tenant: &str, transaction: &Transaction) -> Result<bool> {
        self.read(|database, _| database.reads_are_current(tenant, transaction)).await
    }

    async fn cached(&self, tenant: &str, key: [u8; 32], now: Timestamp) -> Result<Option<String>> {
        self.read(|database, _| database.cached(tenant, key, now)).await
    }
}

//! A person's view of the keys that steps read and write.

use serde::{Deserialize, Serialize};
use stepbox_core::kv::{Bytes, Scan, Write, check_key, owner_prefix};
use stepbox_core::text::quote;
use stepbox_store::Commit;

use super::list::{next_cursor, page_size};
use super::tenant::Tenant;
use crate::catalog::plugins::PluginId;
use crate::error::{Error, Result};
use crate::executor::attempt_host::without_prefix;
use crate::task::to_completion;

/// How many keys one commit deletes when all of an owner's go.
const DELETED_AT_ONCE: u32 = 200;

/// The keys of a tenant, or of one owner's plug-in. Each change is one transaction, serializable with those of
/// attempts: an attempt that has read the old value runs again.
#[derive(Debug, Clone)]
pub struct Keys {
    tenant: Tenant,
    /// `NAME/OWNER`.
    plugin: Option<String>,
}

/// Some keys, in the order of their bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct KeyPage {
    /// The keys.
    pub keys: Vec<String>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// The keys that its components share.
    pub fn keys(&self) -> Keys {
        Keys { tenant: self.clone(), plugin: None }
    }

    /// The keys of one owner's plug-in.
    pub fn plugin_keys(&self, name: &str, owner: &str) -> Result<Keys> {
        Ok(Keys { tenant: self.clone(), plugin: Some(PluginId::new(name, owner)?.path()) })
    }
}

impl Keys {
    fn prefix(&self) -> String {
        self.plugin.as_deref().map(owner_prefix).unwrap_or_default()
    }

    fn stored_key(&self, key: &str) -> Result<String> {
        check_key(key).map_err(Error::Invalid)?;
        Ok(self.prefix() + key)
    }

    /// Up to `limit` keys that begin with `prefix`: 100 by default, and 1,000 at most.
    pub async fn list(&self, prefix: &str, cursor: Option<&str>, limit: Option<u32>) -> Result<KeyPage> {
        let env = &self.tenant.state.env;
        for text in [prefix, cursor.unwrap_or_default()] {
            check_key(text).map_err(Error::Invalid)?;
        }
        let limit = page_size(limit);
        let namespace = self.prefix();
        let scan = Scan { prefix: prefix.into(), after: cursor.map(String::from), limit: limit + 1 }.within(&namespace);
        let stored = env.read(env.store().keys(&env.name, &scan)).await?;
        let mut keys = without_prefix(stored, &namespace);
        Ok(KeyPage { cursor: next_cursor(&mut keys, limit, String::clone), keys })
    }

    /// The value that is committed under `key`.
    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        let env = &self.tenant.state.env;
        let value = env.read(env.store().get(&env.name, &self.stored_key(key)?)).await?;
        value.map(|value| value.to_vec()).ok_or_else(|| Error::NotFound(format!("there is no key {}", quote(key))))
    }

    /// Sets `key`. With `expected`, it gives [`Error::Conflict`] unless the key still holds that.
    pub async fn set(&self, key: &str, value: impl Into<Vec<u8>>, expected: Option<&[u8]>) -> Result<()> {
        let state = &self.tenant.state;
        let value = Bytes::from(value.into());
        state.quotas.check_payload_size("the value", value.len() as u64)?;
        state.quotas.check_current_storage(value.len() as u64).await?;
        self.write("set", key, Write::Set(value), expected).await
    }

    /// Deletes `key`, if it is there. `expected` is as for [`Keys::set`].
    pub async fn delete(&self, key: &str, expected: Option<&[u8]>) -> Result<()> {
        self.write("delete", key, Write::Delete, expected).await
    }

    async fn write(&self, action: &str, key: &str, write: Write, expected: Option<&[u8]>) -> Result<()> {
        let stored_key = self.stored_key(key)?;
        let mut commit = Commit::new(self.tenant.state.env.name.clone(), Vec::new());
        if let Some(expected) = expected {
            commit.kv.reads.insert(stored_key.clone(), Some(expected.into()));
        }
        commit.kv.writes.insert(stored_key, write);
        let of_plugin = self.plugin.as_ref().map(|path| format!("?plugin={path}")).unwrap_or_default();
        let changed = |error| match error {
            Error::Conflict(_) => {
                Error::Conflict(format!("the key {} no longer holds the value that was expected", quote(key)))
            }
            error => error,
        };
        self.tenant.audited(action, format!("keys/{key}{of_plugin}"), self.commit(commit)).await.map_err(changed)
    }

    pub(super) async fn delete_all(&self) -> Result<()> {
        loop {
            let page = self.list("", None, Some(DELETED_AT_ONCE)).await?;
            if page.keys.is_empty() {
                return Ok(());
            }
            let mut commit = Commit::new(self.tenant.state.env.name.clone(), Vec::new());
            commit.kv.writes.extend(page.keys.iter().map(|key| (self.prefix() + key, Write::Delete)));
            self.commit(commit).await?;
        }
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        let runs = self.tenant.state.runs.clone();
        // The ledger must hear the store's answer, even if the caller leaves.
        let committing = async move { runs.keys.commit(runs.env.store(), commit, false, None).await };
        let usage = to_completion(committing).await?.map_err(Error::commit)?;
        self.tenant.state.quotas.committed(usage);
        Ok(())
    }
}

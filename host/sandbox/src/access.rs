//! A tenant's way out: its policy, its connections and its secrets.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use serde_json::Value;
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Policy, SecretSource};
use tokio::sync::OnceCell;

/// Looks up a tenant's secret by its key, in the embedder's own store.
pub type SecretStore = Arc<dyn Fn(String, String) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// Shorter values would be found all over ordinary text.
const MIN_MASKED: usize = 4;
const MASK: &str = "[secret]";

/// Lives as long as one version of the policy.
pub struct Access {
    pub(crate) tenant: String,
    policy: Arc<Policy>,
    /// One for each `[[http]]` entry, since each has its own rule on addresses.
    pub(crate) clients: Vec<OnceCell<reqwest::Client>>,
    store: Option<SecretStore>,
    /// Every value that a secret has been seen to have.
    seen: RwLock<BTreeSet<String>>,
}

impl Access {
    pub fn new(tenant: String, policy: Arc<Policy>, store: Option<SecretStore>) -> Self {
        Self {
            tenant,
            clients: policy.http.iter().map(|_| OnceCell::new()).collect(),
            policy,
            store,
            seen: RwLock::default(),
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Reads every secret once, so that its value is masked before any attempt has used it.
    pub async fn learn_secrets(&self, earlier: Option<&Access>) {
        self.seen.write().extend(earlier.map(|earlier| earlier.seen.read().clone()).unwrap_or_default());
        for name in self.policy.secrets.keys() {
            // One that is missing is reported to the attempt that needs it.
            let _ = self.secret(name).await;
        }
    }

    /// Read anew each time, so that a rotated secret takes effect at once.
    pub async fn secret(&self, name: &str) -> Result<String, Failure> {
        let (value, place) = match self.policy.secrets.get(name).map(|secret| &secret.source) {
            Some(SecretSource::Env(variable)) => {
                (std::env::var(variable).ok(), format!("the environment variable `{variable}` is not set"))
            }
            Some(SecretSource::File(path)) => {
                let text = tokio::fs::read_to_string(path).await.ok();
                (
                    text.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()),
                    "its file cannot be read".into(),
                )
            }
            Some(SecretSource::Store(key)) => match &self.store {
                Some(store) => {
                    (store(self.tenant.clone(), key.clone()).await, format!("the secret store has no `{key}`"))
                }
                None => (None, "this host has no secret store".into()),
            },
            None => (None, "the policy does not name it".into()),
        };
        let value: String =
            value.ok_or_else(|| Failure::defect("not-found", format!("`secrets.{name}` has no value: {place}")))?;
        if value.len() >= MIN_MASKED && !self.seen.read().contains(&value) {
            self.seen.write().insert(value.clone());
        }
        Ok(value)
    }

    pub fn has_secrets(&self) -> bool {
        !self.seen.read().is_empty()
    }

    pub fn mask(&self, text: &mut String) {
        // In reverse order a secret comes before any that is its beginning.
        for secret in self.seen.read().iter().rev() {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        }
    }

    pub fn mask_failure(&self, failure: &mut Failure) {
        [&mut failure.code, &mut failure.message]
            .into_iter()
            .chain(&mut failure.detail)
            .for_each(|text| self.mask(text));
    }

    pub fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.mask_value(item)),
            _ => {}
        }
    }
}

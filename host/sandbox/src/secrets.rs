//! Reads a tenant's secrets, and masks their values in text that is kept or shown.

use std::collections::BTreeSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Policy, SecretSource};

/// Looks up a tenant's secret by its key, in the embedder's own store.
pub type SecretStore = Arc<dyn Fn(String, String) -> BoxFuture<'static, Option<String>> + Send + Sync>;

/// Shorter values would be found all over ordinary text.
const MIN_MASKED_BYTES: usize = 4;
const MASK: &str = "[secret]";

pub(crate) struct Secrets {
    tenant: String,
    policy: Arc<Policy>,
    store: Option<SecretStore>,
    pub masker: RwLock<Masker>,
}

impl Secrets {
    pub(crate) fn new(tenant: String, policy: Arc<Policy>, store: Option<SecretStore>) -> Self {
        Self { tenant, policy, store, masker: RwLock::default() }
    }

    /// Reads the secret anew each time, so that a rotated one takes effect at once. Its value is masked from then on.
    pub(crate) async fn get(&self, name: &str) -> Result<String, Failure> {
        let value = self
            .read_source(name)
            .await
            .map_err(|why| Failure::defect("not-found", format!("`secrets.{name}` has no value: {why}")))?;
        let is_new = value.len() >= MIN_MASKED_BYTES && !self.masker.read().values.contains(&value);
        if is_new {
            self.masker.write().add([value.clone()]);
        }
        Ok(value)
    }

    /// The error says why there is no value.
    async fn read_source(&self, name: &str) -> Result<String, String> {
        let secret = self.policy.secrets.get(name).ok_or("the policy does not name it")?;
        match &secret.source {
            SecretSource::Env(variable) => {
                std::env::var(variable).map_err(|_| format!("the environment variable `{variable}` is not set"))
            }
            SecretSource::File(path) => {
                let text = tokio::fs::read_to_string(path).await.map_err(|_| "its file cannot be read")?;
                // Editors add a byte order mark and a last line break, which are no part of the secret.
                Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
            }
            SecretSource::Store(key) => {
                let store = self.store.as_ref().ok_or("this host has no secret store")?;
                let value = store(self.tenant.clone(), key.clone()).await;
                value.ok_or_else(|| format!("the secret store has no `{key}`"))
            }
        }
    }
}

/// Finds every value that a secret has been seen to have, in one pass over a text.
#[derive(Default)]
pub(crate) struct Masker {
    pub values: BTreeSet<String>,
    /// Absent while there are no values.
    matcher: Option<AhoCorasick>,
}

impl Masker {
    pub(crate) fn add(&mut self, values: impl IntoIterator<Item = String>) {
        self.values.extend(values);
        if self.values.is_empty() {
            return;
        }
        let matcher = AhoCorasick::builder()
            // Where one secret is the beginning of another, the longer one must not leave its end showing.
            .match_kind(MatchKind::LeftmostLongest)
            // The default, a DFA, takes hundreds of bytes for each byte of a private key.
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(&self.values);
        self.matcher = Some(matcher.expect("a tenant's secrets are smaller than 2 GiB"));
    }

    pub(crate) fn mask(&self, text: &mut String) {
        if let Some(matcher) = &self.matcher
            && matcher.is_match(text.as_str())
        {
            let mut masked = String::with_capacity(text.len());
            matcher.replace_all_with(text, &mut masked, |_, _, masked| {
                masked.push_str(MASK);
                true
            });
            *text = masked;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_secret_is_masked_and_a_mask_is_not_masked_again() {
        let mut masker = Masker::default();
        masker.add(["sesame", "sesame-seed", "cret"].map(String::from));
        let mut text = String::from("sesame-seed, sesame, Grüße");
        masker.mask(&mut text);
        assert_eq!(text, "[secret], [secret], Grüße");
    }
}

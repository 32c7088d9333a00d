//! Reads a tenant's secrets, and masks their values in text that is kept or shown.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Policy, SecretSource};
use stepbox_core::text::SECRET_MASK;

/// Looks up a tenant's secret by its key. It fails only if it cannot tell whether there is one.
pub type SecretStore = Arc<dyn Fn(String, String) -> BoxFuture<'static, Result<Option<String>, Failure>> + Send + Sync>;

/// Shorter values would be found all over ordinary text.
const MIN_MASKED_BYTES: usize = 4;
/// Of one secret. A tenant can set a stored one any number of times.
const MAX_MASKED_VALUES: usize = 32;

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
        let value = self.read_source(name).await?;
        let is_new = value.len() >= MIN_MASKED_BYTES && !self.masker.read().has(name, &value);
        if is_new {
            self.masker.write().add(name, value.clone());
        }
        Ok(value)
    }

    async fn read_source(&self, name: &str) -> Result<String, Failure> {
        let missing = |why: &str| Failure::defect("not-found", format!("`secrets.{name}` has no value: {why}"));
        let secret = self.policy.secrets.get(name).ok_or_else(|| missing("the policy does not name it"))?;
        match &secret.source {
            SecretSource::Env(variable) => std::env::var(variable)
                .map_err(|_| missing(&format!("the environment variable `{variable}` is not set"))),
            SecretSource::File(path) => {
                let text = tokio::fs::read_to_string(path).await.map_err(|_| missing("its file cannot be read"))?;
                Ok(secret_in_file(&text).into())
            }
            SecretSource::Store(key) => {
                let store = self
                    .store
                    .as_ref()
                    .ok_or_else(|| missing("this host has no secret store, since it has no key for one"))?;
                let value = store(self.tenant.clone(), key.clone()).await?;
                value.ok_or_else(|| missing(&format!("the secret store has no `{key}`")))
            }
        }
    }
}

/// Editors add a byte order mark and a last line break, which are no part of the secret.
pub fn secret_in_file(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])
}

/// Finds the values that secrets have been seen to have, in one pass over a text.
#[derive(Clone, Default)]
pub(crate) struct Masker {
    /// By secret, the newest last.
    values: BTreeMap<String, VecDeque<String>>,
    /// Absent while there are no values.
    matcher: Option<AhoCorasick>,
    /// For each of its patterns, the secret's name.
    names: Vec<String>,
}

/// A value as it is, and as it stands in a URL, a form or JSON.
fn spellings(value: &str) -> BTreeSet<String> {
    const IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');
    const IN_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let quoted = serde_json::json!(value).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    BTreeSet::from([
        value.into(),
        utf8_percent_encode(value, IN_PATH).to_string(),
        utf8_percent_encode(value, IN_COMPONENT).to_string(),
        url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
        in_json.into(),
        in_json.replace('/', "\\/"),
    ])
}

impl Masker {
    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn has(&self, name: &str, value: &String) -> bool {
        self.values.get(name).is_some_and(|values| values.contains(value))
    }

    fn add(&mut self, name: &str, value: String) {
        let values = self.values.entry(name.into()).or_default();
        if values.len() == MAX_MASKED_VALUES {
            values.pop_front();
        }
        values.push_back(value);
        let mut patterns = Vec::new();
        self.names.clear();
        for (name, values) in &self.values {
            patterns.extend(values.iter().flat_map(|value| spellings(value)));
            self.names.resize(patterns.len(), name.clone());
        }
        let matcher = AhoCorasick::builder()
            // Where one secret is the beginning of another, the longer one must not leave its end showing.
            .match_kind(MatchKind::LeftmostLongest)
            // The default, a DFA, takes hundreds of bytes for each byte of a private key.
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(patterns);
        self.matcher = Some(matcher.expect("a tenant's secrets are smaller than 2 GiB"));
    }

    /// `bytes` with what `replacement` gives for each secret's name in place of its value. `None` if they have none.
    pub(crate) fn replace(&self, bytes: &[u8], replacement: &dyn Fn(&str) -> String) -> Option<Vec<u8>> {
        let matcher = self.matcher.as_ref().filter(|matcher| matcher.is_match(bytes))?;
        let mut replaced = Vec::with_capacity(bytes.len());
        matcher.replace_all_with_bytes(bytes, &mut replaced, |found, _, replaced| {
            replaced.extend(replacement(&self.names[found.pattern().as_usize()]).bytes());
            true
        });
        Some(replaced)
    }

    pub(crate) fn mask(&self, text: &mut String) {
        if let Some(matcher) = &self.matcher
            && matcher.is_match(text.as_str())
        {
            let mut masked = String::with_capacity(text.len());
            matcher.replace_all_with(text, &mut masked, |_, _, masked| {
                masked.push_str(SECRET_MASK);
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
        for value in ["sesame", "sesame-seed", "cret"] {
            masker.add("door", value.into());
        }
        let mut text = String::from("sesame-seed, sesame, Grüße");
        masker.mask(&mut text);
        assert_eq!(text, "[secret], [secret], Grüße");
    }

    #[test]
    fn a_secret_is_masked_in_a_url_and_in_json() {
        let mut masker = Masker::default();
        masker.add("door", "a b/c+\"".into());
        let mut text = String::from(r#"a%20b/c+%22 a%20b%2Fc%2B%22 a+b%2Fc%2B%22 a b\/c+\""#);
        masker.mask(&mut text);
        assert_eq!(text, [SECRET_MASK; 4].join(" "));
    }
}

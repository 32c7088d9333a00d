//! The secrets that tenants keep in the store, encrypted with ChaCha20-Poly1305 under the host's key.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use jiff::Timestamp;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::{Deserialize, Serialize};
use stepbox_core::failure::Failure;
use stepbox_sandbox::SecretStore;
use stepbox_store::{Registry, Store};

use crate::error::{Error, Result};

/// The key is not stretched, so it must be too long to guess.
const SHORTEST_KEY: usize = 32;

/// A secret as the registry has it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed {
    pub at: Timestamp,
    /// The nonce and then the ciphertext, in Base64.
    sealed: String,
}

/// The first key encrypts, and any decrypts.
pub(crate) struct Vault(Vec<LessSafeKey>);

/// Ties a ciphertext to its place, so that it cannot be copied to another tenant or name.
fn place(tenant: &str, name: &str) -> Aad<String> {
    Aad::from(format!("{tenant}/{name}"))
}

impl Vault {
    pub(crate) fn new(keys: &[String]) -> Result<Self> {
        if keys.iter().any(|key| key.len() < SHORTEST_KEY) {
            let message =
                format!("a key for secrets has at least {SHORTEST_KEY} characters; `openssl rand -hex 32` makes one");
            return Err(Error::Setup(message));
        }
        let derive = |key: &String| {
            let extracted = Salt::new(HKDF_SHA256, b"stepbox secrets").extract(key.as_bytes());
            LessSafeKey::new(extracted.expand(&[], &CHACHA20_POLY1305).expect("a key is short enough for HKDF").into())
        };
        Ok(Self(keys.iter().map(derive).collect()))
    }

    pub(crate) fn seal(&self, tenant: &str, name: &str, value: &str, at: Timestamp) -> Result<Sealed> {
        let Some(key) = self.0.first() else {
            return Err(Error::Conflict(
                "this host cannot store secrets, since it has no key for them: set STEPBOX_SECRET_KEY".into(),
            ));
        };
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut bytes = value.as_bytes().to_vec();
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), place(tenant, name), &mut bytes)
            .expect("a secret is short enough for the cipher");
        Ok(Sealed { at, sealed: BASE64_STANDARD.encode([&nonce[..], &bytes].concat()) })
    }

    fn open(&self, tenant: &str, name: &str, stored: &str) -> Option<String> {
        let bytes = BASE64_STANDARD.decode(serde_json::from_str::<Sealed>(stored).ok()?.sealed).ok()?;
        let (nonce, ciphertext) = bytes.split_first_chunk()?;
        self.0.iter().find_map(|key| {
            let mut text = ciphertext.to_vec();
            let opened =
                key.open_in_place(Nonce::assume_unique_for_key(*nonce), place(tenant, name), &mut text).ok()?;
            String::from_utf8(opened.to_vec()).ok()
        })
    }

    async fn read(&self, store: &dyn Store, tenant: &str, name: &str) -> Result<Option<String>, Failure> {
        let stored = store.registered(tenant, Registry::Secrets, name).await;
        let stored = stored
            .map_err(|why| Failure::temporary("unreachable", format!("the secret `{name}` cannot be read: {why}")))?;
        let undecryptable =
            || Failure::defect("not-found", format!("the secret `{name}` was stored under a key that this host lacks"));
        stored.map(|stored| self.open(tenant, name, &stored).ok_or_else(undecryptable)).transpose()
    }

    /// Asks the embedder's store, if there is one, and then this. `None` if there is neither.
    pub(crate) fn behind(
        self: &Arc<Self>,
        embedders: Option<SecretStore>,
        store: Arc<dyn Store>,
    ) -> Option<SecretStore> {
        if self.0.is_empty() {
            return embedders;
        }
        let vault = self.clone();
        Some(Arc::new(move |tenant, name| {
            let first = embedders.as_ref().map(|find| find(tenant.clone(), name.clone()));
            let (vault, store) = (vault.clone(), store.clone());
            async move {
                if let Some(first) = first
                    && let Some(value) = first.await?
                {
                    return Ok(Some(value));
                }
                vault.read(&*store, &tenant, &name).await
            }
            .boxed()
        }))
    }
}

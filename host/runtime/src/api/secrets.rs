//! The secrets that a tenant keeps in the store.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_store::Registry;

use super::tenant::Tenant;
use crate::error::{Error, Result, check_name};
use crate::registry;
use crate::vault::Sealed;

pub(super) const MAX_SECRET_BYTES: usize = 32 << 10;
const MAX_SECRETS: u32 = 1000;

/// A stored secret. Its value can be set, and never read back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Secret {
    /// What a policy calls it in `store = "NAME"`.
    pub name: String,
    /// When it was last set.
    pub updated_at: Timestamp,
}

impl Tenant {
    /// Stores a secret of up to 32 KiB, encrypted under the host's [key](crate::HostBuilder::secret_key). Attempts use
    /// it from now on, on every host.
    pub async fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        let env = &self.state.env;
        check_name("a secret", name)?;
        if value.is_empty() {
            return Err(Error::Invalid("the secret is empty".into()));
        }
        if value.len() > MAX_SECRET_BYTES {
            return Err(Error::TooLarge(format!("a secret has at most {MAX_SECRET_BYTES} bytes")));
        }
        let stored = self.secrets().await?;
        if stored.len() >= MAX_SECRETS as usize && !stored.iter().any(|secret| secret.name == name) {
            return Err(Error::Conflict(format!("a tenant stores at most {MAX_SECRETS} secrets")));
        }
        let sealed = serde_json::json!(env.host.vault.seal(self.name(), name, value, env.clock().now())?).to_string();
        let set =
            async { registry::set(env.store(), self.name(), Registry::Secrets, name, Some(&sealed)).await.map(drop) };
        self.audited("set", format!("secrets/{name}"), set).await?;
        env.access().learn_secrets(None).await;
        Ok(())
    }

    /// The stored secrets, by name.
    pub async fn secrets(&self) -> Result<Vec<Secret>> {
        let env = &self.state.env;
        let stored = env.read(env.store().list_registered(self.name(), Registry::Secrets, "", u32::MAX)).await?;
        let secret = |(name, sealed): (String, String)| {
            Ok(Secret { name, updated_at: serde_json::from_str::<Sealed>(&sealed).map_err(Error::unreadable)?.at })
        };
        stored.into_iter().map(secret).collect()
    }

    /// Deletes a stored secret.
    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        check_name("a secret", name)?;
        let delete = async {
            let was_there = registry::set(self.state.env.store(), self.name(), Registry::Secrets, name, None).await?;
            if was_there { Ok(()) } else { Err(Error::NotFound(format!("there is no secret `{name}`"))) }
        };
        self.audited("delete", format!("secrets/{name}"), delete).await
    }
}

//! The tokens that a tenant's admin makes, and finding out whose a token is.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stepbox_core::policy::Role;
use stepbox_core::text::quote;
use stepbox_store::Registry;
use subtle::ConstantTimeEq;

use super::host::Host;
use super::list::{next_cursor, page_size};
use super::tenant::Tenant;
use crate::catalog::plugins::PluginId;
use crate::error::{Error, Result};
use crate::{registry, tenancy};

/// Only a token that begins so is looked for in the store.
const STORED_PREFIX: &str = "sbt_";
/// A token's id is this many hex digits from the start of its hash.
const ID_LENGTH: usize = 16;
const MAX_NAME_BYTES: usize = 200;

/// A token in the store, which has only its hash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Token {
    /// What it is revoked by.
    pub id: String,
    /// What histories and the audit log call its holder.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// `plugins/NAME/OWNER`, if it is for that plug-in alone.
    pub only: Option<String>,
    /// When it was made.
    pub created_at: Timestamp,
}

/// A token that has just been made.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NewToken {
    /// The secret itself. It cannot be had again.
    pub token: String,
    /// What the store knows of it.
    #[serde(flatten)]
    pub info: Token,
}

impl std::fmt::Debug for NewToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NewToken").field("info", &self.info).finish_non_exhaustive()
    }
}

/// Some tokens, in the order of their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenPage {
    /// The tokens.
    pub tokens: Vec<Token>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

/// Whose a token is, and what it may do.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Identity {
    /// Its tenant, acting under the token's name.
    pub tenant: Tenant,
    /// Its role.
    pub role: Role,
    /// `plugins/NAME/OWNER`, if it may do nothing but upload, read and try that plug-in.
    pub only: Option<String>,
}

fn hash_of(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Host {
    /// As [`Host::authenticate`], and for the tokens of [`Tenant::create_token`] too. Those are looked up in the store
    /// each time, so one that is revoked stops working on all hosts at once.
    pub async fn identify(&self, token: &str) -> Result<Option<Identity>> {
        if let Some((tenant, role)) = self.authenticate(token) {
            return Ok(Some(Identity { tenant, role, only: None }));
        }
        if !token.starts_with(STORED_PREFIX) {
            return Ok(None);
        }
        Box::pin(self.identify_stored(token)).await
    }

    async fn identify_stored(&self, token: &str) -> Result<Option<Identity>> {
        let found = {
            let _permit = self.0.token_reads.acquire().await;
            self.0.env.store.find_registered(Registry::Tokens, &hash_of(token)).await.map_err(Error::store)?.pop()
        };
        let Some((name, stored)) = found else { return Ok(None) };
        let Token { name: holder, role, only, .. } = serde_json::from_str(&stored).map_err(Error::unreadable)?;
        if self.tenant(&name).is_err()
            && tenancy::stored_policy(&self.0, &name).await?.is_some_and(|(_, stored)| stored.text.is_some())
        {
            // Another host has just added it.
            tenancy::sync(&self.0, &name).await?;
        }
        Ok(self.tenant(&name).ok().map(|tenant| Identity { tenant: tenant.acting_as(&holder), role, only }))
    }

    /// Whether `token` is the one that [`crate::HostBuilder::host_token`] was given.
    pub fn is_host_token(&self, token: &str) -> bool {
        self.0.env.settings.host_token.is_some_and(|hash| hash.ct_eq(&Sha256::digest(token)).into())
    }
}

impl Tenant {
    /// Makes a token, and stores its hash. With `only`, which is `plugins/NAME/OWNER` and needs [`Role::Author`], it
    /// can upload, read and try that plug-in, read the logs and errors of its attempts, and do nothing else.
    pub async fn create_token(&self, role: Role, name: Option<&str>, only: Option<&str>) -> Result<NewToken> {
        let env = &self.state.env;
        if let Some(only) = only {
            let path = only.strip_prefix("plugins/");
            PluginId::parse(
                path.ok_or_else(|| Error::Invalid(format!("`only` is {}, and not `plugins/NAME/OWNER`", quote(only))))?,
            )?;
            if role != Role::Author {
                return Err(Error::Invalid("a token with `only` has the role `author`".into()));
            }
        }
        if name.is_some_and(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control)) {
            return Err(Error::Invalid(format!(
                "a token's name has 1 to {MAX_NAME_BYTES} bytes, and no control characters"
            )));
        }
        self.state.quotas.check_current_storage(0).await?;

        let token = format!("{STORED_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()));
        let hash = hash_of(&token);
        let id = hash[..ID_LENGTH].to_owned();
        let name = name.map_or_else(|| format!("token {id}"), String::from);
        let info = Token { id, name, role, only: only.map(String::from), created_at: env.clock().now() };
        let stored = serde_json::json!(info).to_string();
        let create = registry::set(env.store(), self.name(), Registry::Tokens, &hash, Some(&stored));
        let scope = only.map(|only| format!(", only {only}")).unwrap_or_default();
        let detail = |_: &bool| Some(format!("{}: {role}{scope}", info.name));
        self.audited_with_detail("create", format!("tokens/{}", info.id), create, detail).await?;
        Ok(NewToken { token, info })
    }

    /// One page of the stored tokens: 100 by default, and 1,000 at most. Those of the policy are not among them.
    pub async fn tokens(&self, cursor: Option<&str>, limit: Option<u32>) -> Result<TokenPage> {
        let env = &self.state.env;
        if !cursor.is_none_or(is_hex) {
            return Err(Error::Invalid("this cursor is not valid".into()));
        }
        // `g` sorts after the rest of any hash.
        let after = cursor.map(|id| format!("{id}g")).unwrap_or_default();
        let limit = page_size(limit);
        let stored = env.read(env.store().list_registered(self.name(), Registry::Tokens, &after, limit + 1)).await?;
        let tokens = stored.into_iter().map(|(_, token)| serde_json::from_str(&token));
        let mut tokens = tokens.collect::<Result<_, _>>().map_err(Error::unreadable)?;
        Ok(TokenPage { cursor: next_cursor(&mut tokens, limit, |last: &Token| last.id.clone()), tokens })
    }

    /// Revokes a stored token, and ends its event streams.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let env = &self.state.env;
        let unknown = || Error::NotFound(format!("there is no token with the id {}", quote(id)));
        if id.len() != ID_LENGTH || !is_hex(id) {
            return Err(unknown());
        }
        let next = env.store().list_registered(self.name(), Registry::Tokens, id, 1).await.map_err(Error::store)?.pop();
        let (hash, _) = next.filter(|(hash, _)| hash.starts_with(id)).ok_or_else(unknown)?;
        let revoke = async { registry::set(env.store(), self.name(), Registry::Tokens, &hash, None).await.map(drop) };
        let revoked = self.audited("delete", format!("tokens/{id}"), revoke).await;
        env.tokens_changed.send_replace(());
        revoked
    }
}

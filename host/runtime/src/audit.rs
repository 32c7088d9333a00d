//! Writes the audit log. An entry is stored before its change, so no crash can leave a change without one.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::text::cut;

use crate::env::HostEnv;
use crate::error::{Error, Result};

const MAX_SUBJECT: usize = 2000;

/// One change that someone made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AuditEntry {
    /// When it began.
    pub at: Timestamp,
    /// The name of the token, or what [`crate::Tenant::acting_as`] was given.
    pub by: Option<String>,
    /// `upload`, `deploy`, `rollback`, `pause`, `unpause`, `set`, `create` or `delete`.
    pub action: String,
    /// What was changed, as its path under `/v1/`.
    pub subject: String,
    /// What came of it, such as the new version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// It is under way, or was cut short, and so may or may not have taken effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

/// Who changes a tenant.
pub(crate) struct Auditor<'a> {
    pub host: &'a HostEnv,
    pub tenant: &'a str,
    pub by: Option<&'a str>,
}

impl Auditor<'_> {
    /// Makes `change`. One that is refused leaves no entry, and nor does one that changed nothing, for which
    /// `detail_of` gives `None`.
    pub(crate) async fn record<T>(
        &self,
        action: &str,
        subject: String,
        change: impl Future<Output = Result<T>>,
        detail_of: impl FnOnce(&T) -> Option<String>,
    ) -> Result<T> {
        let Self { host, tenant, by } = *self;
        // `stepbox run` uploads and deploys each time, for nobody but its own user.
        if by.is_none() && host.settings.single_user_cache.is_some() {
            return change.await;
        }
        let at = host.clock.now();
        let id = host.next_run_id(at);
        let subject = cut(subject, MAX_SUBJECT);
        let entry =
            AuditEntry { at, by: by.map(String::from), action: action.into(), subject, detail: None, in_doubt: true };
        let put = async |entry: Option<AuditEntry>| {
            let json = entry.map(|entry| serde_json::json!(entry).to_string());
            host.store.put_audit_entry(tenant, id, json.as_deref()).await
        };
        put(Some(entry.clone())).await.map_err(Error::store)?;
        let result = change.await;
        let outcome = match &result {
            Ok(done) => detail_of(done).map(|detail| AuditEntry {
                detail: Some(detail).filter(|detail| !detail.is_empty()),
                in_doubt: false,
                ..entry
            }),
            Err(Error::Unavailable(_)) => return result,
            Err(_) => None,
        };
        if let Err(error) = put(outcome).await {
            tracing::warn!(tenant, %error, "an entry of the audit log stays in doubt");
        }
        result
    }
}

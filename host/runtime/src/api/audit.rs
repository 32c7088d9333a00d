//! The audit log.

use serde::{Deserialize, Serialize};

use super::list::{next_cursor, page_size, parse_cursor};
use super::tenant::Tenant;
use crate::audit::{AuditEntry, Auditor};
use crate::error::{Error, Result};

/// Some entries of the audit log, newest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AuditPage {
    /// The entries.
    pub entries: Vec<AuditEntry>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    /// Who has uploaded, deployed, changed or deleted what, over the last 400 days. What people do to a run that stays
    /// is in its own `actions`.
    pub async fn audit_log(&self, cursor: Option<&str>, limit: Option<u32>) -> Result<AuditPage> {
        let env = &self.state.env;
        let limit = page_size(limit);
        let read = env.store().audit_entries(self.name(), parse_cursor(cursor)?, limit + 1);
        let mut rows = env.read(read).await?;
        let cursor = next_cursor(&mut rows, limit, |(id, _)| id.to_string());
        let entries = rows.iter().map(|(_, entry)| serde_json::from_str(entry).map_err(Error::unreadable));
        Ok(AuditPage { entries: entries.collect::<Result<_>>()?, cursor })
    }

    /// Makes `change`, with an entry in the log. `detail_of` is as for [`Auditor::record`].
    pub(super) fn audited_with_detail<T>(
        &self,
        action: &str,
        subject: String,
        change: impl Future<Output = Result<T>>,
        detail_of: impl FnOnce(&T) -> Option<String>,
    ) -> impl Future<Output = Result<T>> {
        // Each future that it is passed through would hold a copy of it, and a deploy's would overflow a test's stack.
        let change = Box::pin(change);
        async move {
            let env = &self.state.env;
            let _holds_off_removal = env.hold_open()?;
            let change = async { env.stop.run_until_cancelled(change).await.unwrap_or_else(|| Err(Error::stopping())) };
            let auditor = Auditor { host: &env.host, tenant: self.name(), by: self.requester.name.as_deref() };
            let result = auditor.record(action, subject, change, detail_of).await;
            self.state.quotas.refresh().await;
            result
        }
    }

    pub(super) fn audited(
        &self,
        action: &str,
        subject: String,
        change: impl Future<Output = Result<()>>,
    ) -> impl Future<Output = Result<()>> {
        self.audited_with_detail(action, subject, change, |()| Some(String::new()))
    }
}

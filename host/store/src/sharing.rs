//! What hosts that share a store tell each other. A store that one host owns needs none of it.

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::postgres::Postgres;
use crate::sql::{Db, Query, query};
use crate::{Result, RunId, Store};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// These runs have ended or parked.
    Settled { tenant: String, runs: Vec<RunId> },
    /// Someone wants to act on a run, so its holder should let go of it.
    Wanted { tenant: String, run: RunId },
    /// A flow was deployed or deleted.
    Flow { tenant: String, name: String },
    /// A component was deleted.
    Removed { tenant: String },
    /// A host has gone, so runs may be due that nobody is watching.
    Due,
    /// The connection was lost for a while, and with it any notices.
    Missed,
}

impl Notice {
    pub(crate) fn query(&self) -> Query {
        query!("SELECT pg_notify('stepbox', ?1)", serde_json::json!(self).to_string())
    }
}

impl Store {
    fn shared(&self) -> Option<&Postgres> {
        if let Db::Postgres(db) = &self.db { Some(db) } else { None }
    }

    pub fn is_shared(&self) -> bool {
        self.shared().is_some()
    }

    /// Tells this host's run ids from those that others make in the same microsecond.
    pub fn host(&self) -> Option<u16> {
        self.shared().map(|db| db.host() as u16)
    }

    /// Names the lease in force. While that stays the same, no other host can have taken this one's runs.
    pub fn lease(&self) -> Option<i64> {
        self.shared().map_or(Some(0), Postgres::lease)
    }

    /// Every host's notices, this one's included. Only the first call gets them.
    pub fn notices(&self) -> Option<mpsc::UnboundedReceiver<Notice>> {
        self.shared()?.notices.lock().take()
    }

    /// Runs `queries` in one transaction, which sends `notice` if it commits.
    pub(crate) async fn write_and_tell(&self, mut queries: Vec<Query>, notice: &Notice) -> Result<()> {
        queries.extend(self.is_shared().then(|| notice.query()));
        self.db.write(queries).await.map(drop)
    }

    pub async fn ask_for(&self, tenant: &str, run: RunId) -> Result<()> {
        self.write_and_tell(Vec::new(), &Notice::Wanted { tenant: tenant.into(), run }).await
    }

    /// Leaves to other hosts the runs of a tenant that this one no longer drives.
    pub async fn release(&self, tenant: &str) -> Result<()> {
        let Some(db) = self.shared() else { return Ok(()) };
        let sql = "UPDATE runs SET owner = NULL, wake = coalesce(wake, started) WHERE owner = ?1 AND tenant = ?2";
        self.write_and_tell(vec![query!(sql, db.host(), tenant)], &Notice::Due).await
    }
}

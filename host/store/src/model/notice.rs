//! What hosts that share a store tell each other.

use serde::{Deserialize, Serialize};

use super::admin::Registry;
use super::id::RunId;
use super::rows::PLUGIN_MARK;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// These runs have ended or parked.
    Settled { tenant: String, runs: Vec<RunId> },
    /// Someone wants to act on a run, so its holder should let go of it.
    /// Unless it is `urgent`, the attempts under way finish first.
    Wanted { tenant: String, run: RunId, urgent: bool },
    /// A flow was deployed or deleted.
    Flow { tenant: String, name: String },
    /// A component was deleted.
    Removed { tenant: String },
    /// The plug-in `NAME/OWNER` has other versions now.
    Plugin { tenant: String, path: String },
    /// An entry of the registry was set or removed.
    Registered { tenant: String, kind: Registry, name: String },
    /// A host has gone, so runs may be due that nobody is watching.
    Due,
    /// The connection was lost for a while, and with it any notices.
    Missed,
}

impl Notice {
    /// For a change of the component `name`, if that is a plug-in.
    pub(crate) fn of_plugin(tenant: &str, name: &str) -> Option<Self> {
        Some(Self::Plugin { tenant: tenant.into(), path: name.strip_prefix(PLUGIN_MARK)?.into() })
    }
}

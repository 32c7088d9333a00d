//! What hosts that share a store tell each other.

use serde::{Deserialize, Serialize};

use super::id::RunId;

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
    /// A host has gone, so runs may be due that nobody is watching.
    Due,
    /// The connection was lost for a while, and with it any notices.
    Missed,
}

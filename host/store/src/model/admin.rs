//! What admins keep in a store, and what it tells them.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::metering::Cost;

/// How long the audit log and the costs are kept.
pub(super) const ACCOUNTS_STAY: Duration = Duration::from_secs(400 * 86_400);
/// What a row of the registry or the audit log takes besides its text.
pub(crate) const ENTRY_OVERHEAD: i64 = 80;

/// The registry holds small named texts of these kinds, for each tenant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Registry {
    /// Under the empty name.
    Policy,
    /// By their hashes.
    Tokens,
    Secrets,
    /// By the names of the paused flows.
    Pauses,
    Schedules,
}

impl Registry {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::Tokens => "token",
            Self::Secrets => "secret",
            Self::Pauses => "pause",
            Self::Schedules => "schedule",
        }
    }
}

/// What a row of the registry counts for. Its name is in two indexes.
pub(crate) fn registered_size(name: &str, value: Option<&str>) -> i64 {
    value.map_or(0, |value| ENTRY_OVERHEAD + (3 * name.len() + value.len()) as i64)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Flow,
    Component,
    Owner,
}

impl Dimension {
    pub(crate) fn column(self) -> &'static str {
        match self {
            Self::Flow => "flow",
            Self::Component => "component",
            Self::Owner => "owner",
        }
    }
}

#[derive(Debug, Clone)]
pub struct CostQuery {
    /// The periods that begin within it.
    pub time: Range<Timestamp>,
    pub only: Vec<(Dimension, String)>,
    pub by: Vec<Dimension>,
}

/// The values of [`CostQuery::by`], and what their attempts have cost.
pub type CostRow = (Vec<String>, Cost);

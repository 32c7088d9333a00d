//! A tenant's runs: starting them, driving those that have work to do, and reading those that are stored.

mod alarm;
pub(crate) mod answer;
mod attempts;
mod committer;
pub(crate) mod context;
pub(crate) mod degraded;
pub(crate) mod driver;
pub(crate) mod follow;
mod live;
mod load;
pub(crate) mod operate;
pub(crate) mod pauses;
mod publisher;
mod quarantine;
pub(crate) mod queues;
mod residence;
mod spans;
pub(crate) mod start;
pub(crate) mod stored;

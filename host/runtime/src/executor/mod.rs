//! Making one attempt.

pub(crate) mod attempt_host;
pub(crate) mod blobs;
pub(crate) mod contract;
mod plugins;
pub(crate) mod sandbox;
mod trial;

//! Making one attempt.

mod attempt_host;
pub(crate) mod blobs;
pub(crate) mod contract;
pub(crate) mod sandbox;

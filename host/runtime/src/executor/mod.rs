//! Making one attempt.

mod added_steps;
mod admission;
pub(crate) mod attempt_host;
pub(crate) mod blobs;
mod cache;
mod call;
pub(crate) mod contract;
mod plugins;
pub(crate) mod sandbox;
mod trial;

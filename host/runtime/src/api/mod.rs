//! The library's public types. They are handles on the parts, and hold no state of their own.

pub(crate) mod attention;
pub(crate) mod blobs;
pub(crate) mod builder;
pub(crate) mod components;
pub(crate) mod delete;
pub(crate) mod flows;
pub(crate) mod hook;
pub(crate) mod host;
pub(crate) mod interface;
pub(crate) mod links;
pub(crate) mod list;
pub(crate) mod operations;
mod payload;
pub(crate) mod policy;
pub(crate) mod resume;
pub(crate) mod runs;
pub mod serving;
pub(crate) mod start;
pub(crate) mod tenant;

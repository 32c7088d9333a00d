//! A tenant's components and flows: storing them, and keeping loaded what is in use.

pub(crate) mod code;
mod compiler;
pub(crate) mod components;
pub(crate) mod deploy;
pub(crate) mod engines;
pub(crate) mod flows;
pub(crate) mod plugins;
pub(crate) mod upgrade;

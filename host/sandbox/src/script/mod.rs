//! Scripts: components whose source is text, and the engines that interpret them.
//!
//! A script's top level runs once, in [`Loader::load`]. What that changes in the engine's memory is its snapshot, which
//! each attempt writes into a fresh instance of the engine. So one compiled engine serves any number of scripts.

mod archive;
mod call;
mod dispatch;
mod engine;
mod functions;
mod installed;
mod loaded;
mod loader;
mod snapshot;

pub use self::archive::{Language, Script};
pub(crate) use self::call::LinkedScript;
pub use self::engine::{LinkedEngine, compile_engine};
pub use self::installed::{engine_file, find_engine, users_engine_dir};
pub use self::loaded::LoadedScript;
pub use self::loader::Loader;

//! Inspects, compiles and runs components with wasmtime.
//!
//! This package is internal: its API may change in any release. Programs use the `stepbox` package.

mod access;
mod artifact;
mod attempt;
mod binary;
mod blobs;
mod byte_lists;
mod command;
mod compile;
mod context;
mod convert;
mod deadline;
mod description;
mod effects;
mod engine;
mod extension;
mod features;
mod function_cache;
mod go_heap;
mod guest;
mod imports;
mod inspect;
mod log;
mod merge;
mod outside;
mod pool;
mod recording;
mod replay;
mod script;
mod secrets;
mod stand_in;
mod tape;
mod tls;
mod trap;
mod writes;

pub use self::access::Access;
pub use self::artifact::Artifacts;
pub use self::attempt::{Outcome, memory_for_arguments, send_mail, send_request};
pub use self::blobs::{BlobHost, BlobReader, BlobWriter};
pub use self::command::{is_command, memory_for_streams};
pub use self::compile::{Compiled, SMALL_COMPONENT, compile, compile_with_cache};
pub use self::context::{AttemptContext, AttemptHost};
pub use self::description::Description;
pub use self::effects::embedded::{CallContext, Embedded, HostFunction};
pub use self::effects::{Interfaces, WIT};
pub use self::engine::{LinkedComponent, Sandbox, engine_config};
pub use self::guest::yield_once;
pub use self::inspect::{describe, digest, inspect};
pub use self::replay::Replayed;
pub use self::script::{
    Language, LinkedEngine, LoadedScript, Loader, Script, compile_engine, engine_file, find_engine, users_engine_dir,
};
pub use self::secrets::{SecretStore, secret_in_file};
pub use self::stand_in::{StandIn, Unanswered};
pub use self::tape::{Difference, Stop};
pub use self::tls::client_config;

//! Inspects, compiles and runs components with wasmtime.
//!
//! This package is internal: its API may change in any release. Programs use the `stepbox` package.

mod access;
mod artifact;
mod attempt;
mod convert;
mod effects;
mod engine;
mod guest;
mod inspect;
mod log;
mod tls;
mod trap;

pub use self::access::{Access, SecretStore};
pub use self::artifact::Artifacts;
pub use self::attempt::{Outcome, send_mail};
pub use self::effects::embedded::{CallContext, Embedded, HostFunction};
pub use self::effects::{Interfaces, WIT};
pub use self::engine::{LinkedComponent, Sandbox, compile, engine_config};
pub use self::guest::{AttemptContext, AttemptHost};
pub use self::inspect::{digest, inspect};
pub use self::tls::client_config;

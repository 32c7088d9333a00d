//! Runs workflow steps as sandboxed WebAssembly components.
//!
//! A [`Host`] owns a data folder and serves tenants. A [`Tenant`] uploads components, deploys flows and
//! starts runs, within its [`Policy`]. The library installs no subscriber, signal handler or runtime: it
//! runs on the caller's Tokio runtime, which needs timers and I/O.
//!
//! ```
//! use serde_json::json;
//! use stepbox::{Host, Policy, RunStatus};
//!
//! const DOUBLE: &str = r#"(component
//!   (core module $m (func (export "double") (param i32) (result i32) (i32.shl (local.get 0) (i32.const 1))))
//!   (core instance $i (instantiate $m))
//!   (func (export "double") (param "n" u32) (result u32) (canon lift (core func $i "double"))))"#;
//!
//! const FLOW: &str = "
//! name: twice
//! components: { math: math.wat }
//! input: { n: u32 }
//! steps:
//!   - { id: double, uses: math.double, with: { n: '{input.n}' } }
//!   - { id: done, set: { n: '{steps.double}' } }";
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data = tempfile::tempdir()?;
//! let host = Host::builder().data_dir(data.path()).tenant("acme", Policy::from_toml("")?).build().await?;
//! let acme = host.tenant("acme")?;
//! acme.upload("math", DOUBLE).await?;
//! acme.deploy(FLOW).await?;
//!
//! let run = acme.start("twice", &json!({ "n": 21 })).await?.finished().await?;
//! assert_eq!((run.status, &run.record["n"]), (RunStatus::Completed, &json!(42)));
//! host.shutdown().await;
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

mod builder;
mod code;
mod driver;
mod error;
mod fair;
mod gates;
mod host;
mod interface;
mod keys;
mod metrics;
mod notices;
mod pace;
mod policy;
mod scheduler;
mod tenant;
mod triggers;

pub use stepbox_core::diagnostic::{Diagnostic, Severity};
pub use stepbox_core::effect::Class;
pub use stepbox_core::failure::{Failure, FailureClass};
pub use stepbox_core::history::{Action, Attempt, Run, RunStatus, RunSummary, StepStatus, Unsettled, Visit};
pub use stepbox_core::machine::Verdict;
pub use stepbox_core::policy::Role;
pub use stepbox_sandbox::CallContext;

pub use self::builder::HostBuilder;
pub use self::error::{Error, Result};
pub use self::host::{Host, SignalLink};
pub use self::interface::Interface;
pub use self::policy::Policy;
pub use self::tenant::Tenant;
pub use self::tenant::attention::{Attention, Cause, Degraded};
pub use self::tenant::components::{Component, ComponentInfo, FunctionInfo, Param};
pub use self::tenant::flows::{FlowInfo, FlowVersion, Pin};
pub use self::tenant::runs::{Events, Resumed, RunEvent, RunFilter, RunPage};
pub use self::tenant::start::{RunHandle, StartOptions};
pub use self::triggers::Hook;

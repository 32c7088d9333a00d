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
//! format: 2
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

mod account;
mod api;
mod audit;
mod backlog;
mod blobs;
mod cache;
mod catalog;
mod clock;
mod cluster;
mod credentials;
mod env;
mod error;
mod events;
mod executor;
mod host;
mod kv;
mod lab;
mod limits;
mod mask;
mod metrics;
mod prune;
mod registry;
mod replay;
mod retention;
mod retry;
mod runs;
mod scheduler;
mod settings;
mod task;
mod tenancy;
mod tenant;
#[cfg(test)]
mod tests;
mod triggers;
mod vault;

pub use stepbox_core::blob::Blob;
pub use stepbox_core::diagnostic::{Diagnostic, Severity};
pub use stepbox_core::effect::Class;
pub use stepbox_core::failure::{Failure, FailureClass};
pub use stepbox_core::history::{
    Action, Attempt, OutsideCall, PluginChoice, Run, RunStatus, RunSummary, StepStatus, Unsettled, Visit,
};
pub use stepbox_core::machine::{LinkState, StepRef, Verdict};
pub use stepbox_core::policy::Role;
pub use stepbox_sandbox::CallContext;

pub use self::api::activity::{Activity, ActivityPeriod};
pub use self::api::attention::{Attention, Blocker, Cause};
pub use self::api::audit::AuditPage;
pub use self::api::backtest::{Backtest, BacktestGroup, BacktestRun};
pub use self::api::blobs::BlobContents;
pub use self::api::builder::HostBuilder;
pub use self::api::cancel::Cancelled;
pub use self::api::components::{Component, ComponentInfo, FunctionInfo, Param};
pub use self::api::delete::Deleted;
pub use self::api::events::{EventPage, PublishedEvent};
pub use self::api::flows::{FlowInfo, Schedule};
pub use self::api::hook::{Hook, HookAnswer, HookRequest};
pub use self::api::host::Host;
pub use self::api::interface::Interface;
pub use self::api::keys::{KeyPage, Keys};
pub use self::api::links::SignalLink;
pub use self::api::list::{RunFilter, RunPage};
pub use self::api::overview::{NotableEntry, RunOverview, StepOverview};
pub use self::api::plugins::{Plugin, PluginInfo, PluginPage};
pub use self::api::policy::Policy;
pub use self::api::preview::{Difference, FlowPreview};
pub use self::api::recordings::ReplayOptions;
pub use self::api::resume::Resumed;
pub use self::api::schedules::{NewSchedule, SchedulePage, StoredSchedule};
pub use self::api::secrets::Secret;
#[doc(hidden)]
pub use self::api::serving;
pub use self::api::start::{RunHandle, StartOptions};
pub use self::api::tenant::Tenant;
pub use self::api::tenants::TenantInfo;
pub use self::api::testing::{TestOptions, TestReport, TestedEnding};
pub use self::api::tokens::{Identity, NewToken, Token, TokenPage};
pub use self::api::trials::{PluginAttempt, PluginAttemptPage, Trial};
pub use self::api::usage::{Usage, UsageFilter, UsageGroup, UsageRow};
pub use self::audit::AuditEntry;
pub use self::catalog::deploy::Pin;
pub use self::catalog::flows::FlowVersion;
pub use self::catalog::upgrade::ComponentUpgrade;
pub use self::error::{Error, Result};
pub use self::events::{Events, RunEvent};
pub use self::lab::result::{TestProblem, TestResult};
#[doc(hidden)]
pub use self::replay::replayer::Replayer;
pub use self::replay::report::{CallDifference, Recording, Replay, ReplayedCall};
pub use self::runs::degraded::Degraded;
#[doc(hidden)]
pub use self::settings::{ENGINE_ARTIFACTS, SHARED_ARTIFACTS};

//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand, ValueEnum};
use stepbox::{Class, FailureClass, Role};

use crate::backtest::BacktestArgs;
use crate::given::GivenPlugins;
use crate::manage::accounts::{AuditArgs, UsageArgs};
use crate::manage::components::ComponentsCommand;
use crate::manage::credentials::{SecretsCommand, TokensCommand};
use crate::manage::events::EventsCommand;
use crate::manage::flows::FlowsCommand;
use crate::manage::keys::KeysCommand;
use crate::manage::plugins::PluginsCommand;
use crate::manage::schedules::ScheduleCommand;
use crate::manage::tenants::TenantsArgs;
use crate::replay::ReplayArgs;
use crate::schema::Schema;
use crate::target::Target;
use crate::testing::TestArgs;
use crate::types::TypesArgs;

/// Runs workflow steps as sandboxed WebAssembly components.
#[derive(Parser)]
#[command(
    name = "stepbox",
    version,
    after_help = "Exit status: 0 success; 1 the run or call failed, or was cancelled; 2 refused before anything ran; 3 the run is parked or waiting."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Check a flow, then run it until it ends, parks or waits for a signal
    Run(RunArgs),
    /// Check a flow against its components and a policy
    Check {
        flow: PathBuf,
        /// The tenant's policy [default: grants kv-read, kv-write and stages]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        #[command(flatten)]
        interfaces: Interfaces,
        #[command(flatten)]
        plugins: GivenPlugins,
    },
    /// Show every way that a run of a flow can end, without running anything
    Explore(ExploreArgs),
    /// Run the tests of flows, in virtual time and apart from the world
    Test(TestArgs),
    /// Try a new version of a flow on stored runs, and say which it would change
    Backtest(BacktestArgs),
    /// Print the JSON Schema of a kind of file, for an editor
    Schema { file: Schema },
    /// Print the types of a flow's input, output and signals, for a program that calls it
    Types(TypesArgs),
    /// Explain a diagnostic's code, or list the codes
    Explain { code: Option<String> },
    /// Show the class, effects, functions and types of a component or a script
    Inspect {
        component: PathBuf,
        #[command(flatten)]
        interfaces: Interfaces,
    },
    /// Make one attempt at a function, and print its output
    Call(CallArgs),
    /// Create a step project
    New {
        /// The folder to create; its last part names the step
        name: PathBuf,
        /// [default with --script or --like: typescript]
        #[arg(long, required_unless_present_any = ["script", "like"])]
        lang: Option<Language>,
        /// Begin a script, which needs no build
        #[arg(long)]
        script: bool,
        /// Begin a plug-in that has the functions of this component or script
        #[arg(long, value_name = "COMPONENT")]
        like: Option<PathBuf>,
    },
    /// Manage the engines that run scripts
    Engines {
        #[command(subcommand)]
        command: EnginesCommand,
    },
    /// Serve the HTTP API
    Serve(ServeArgs),
    /// Make a token, and the lines that add it to a policy
    Token {
        /// admin, operator, author or viewer
        #[arg(long, default_value = "admin")]
        role: Role,
        /// What runs' histories call its holder
        #[arg(long)]
        name: Option<String>,
    },
    /// Make a webhook's secret URL, and the lines that add it to a policy
    Hook {
        /// What the flow's trigger calls it
        name: String,
        /// The flow that it starts
        #[arg(long)]
        flow: String,
    },
    /// Copy a data folder's store into an empty PostgreSQL database, while no host uses either
    Migrate {
        #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data: PathBuf,
        #[arg(long, value_name = "URL", env = "STEPBOX_DATABASE", hide_env_values = true)]
        database: String,
        /// Copy its blobs to this folder, or to s3://BUCKET/PREFIX [default: they stay in the data folder]
        #[arg(long, value_name = "DIR|URL", env = "STEPBOX_BLOBS", hide_env_values = true)]
        blobs: Option<String>,
    },
    /// Copy a data folder's store and blobs to one file, also while a server runs
    Backup {
        #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data: PathBuf,
        #[command(flatten)]
        blobs: BlobLocation,
        file: PathBuf,
    },
    /// Upload a component or a script to a server
    Upload {
        component: PathBuf,
        /// The name that flows use for it [default: the file's stem]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        server: Server,
    },
    /// Upload a flow's components and children to a server, then deploy it with them pinned
    Deploy {
        flow: PathBuf,
        #[command(flatten)]
        server: Server,
    },
    /// Show when each `cron` trigger of a flow on a server next ticks
    Schedules {
        /// The name of a deployed flow
        flow: String,
        #[command(flatten)]
        server: Server,
    },
    /// Set, list, pause and delete a server's stored schedules
    Schedule {
        #[command(subcommand)]
        command: ScheduleCommand,
        #[command(flatten)]
        server: Server,
    },
    /// Publish and list events
    Events {
        #[command(subcommand)]
        command: EventsCommand,
        #[command(flatten)]
        target: Target,
    },
    /// Start a run on a server
    Start(StartArgs),
    /// List, show and recover runs, on a server or in a data folder
    Runs(RunsArgs),
    /// List, show, roll back, pause and delete deployed flows
    Flows {
        #[command(subcommand)]
        command: FlowsCommand,
        #[command(flatten)]
        target: Target,
    },
    /// List, fetch and delete uploaded components
    Components {
        #[command(subcommand)]
        command: ComponentsCommand,
        #[command(flatten)]
        target: Target,
    },
    /// Upload, try and look after owners' plug-ins
    Plugins {
        #[command(subcommand)]
        command: PluginsCommand,
        #[command(flatten)]
        target: Target,
    },
    /// List, read, set and delete keys
    Keys {
        #[command(subcommand)]
        command: KeysCommand,
        /// The keys of an owner's plug-in, and not the tenant's
        #[arg(long, value_name = "NAME/OWNER", global = true)]
        plugin: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Make, list and revoke the tokens in a server's store
    Tokens {
        #[command(subcommand)]
        command: TokensCommand,
        #[command(flatten)]
        server: Server,
    },
    /// Set, list and delete the secrets in a server's store
    Secrets {
        #[command(subcommand)]
        command: SecretsCommand,
        #[command(flatten)]
        server: Server,
    },
    /// Add, show and delete a server's tenants, with the host token
    Tenants(TenantsArgs),
    /// Sum the attempts, fuel and time of a period
    Usage(UsageArgs),
    /// Show who has uploaded, deployed, changed or deleted what
    Audit(AuditArgs),
    /// Fetch and upload blobs
    Blobs {
        #[command(subcommand)]
        command: BlobsCommand,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Compile the component on standard input to native code, for a host
    #[command(hide = true)]
    Compile(CompileArgs),
}

#[derive(Subcommand)]
pub(crate) enum BlobsCommand {
    /// Write a blob's bytes to standard output, or to a file
    Get(GetBlobArgs),
    /// Upload a file to a server, and print its handle, as for a signal
    Put {
        file: PathBuf,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Args)]
pub(crate) struct GetBlobArgs {
    /// Its digest, or its whole handle as JSON
    pub digest: String,
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Use this data folder and no server [default: .stepbox, unless a server is named]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub(crate) struct BlobLocation {
    /// Where blobs are kept: a folder, or s3://BUCKET/PREFIX [default: `blobs` in the data folder]
    #[arg(long = "blobs", value_name = "DIR|URL", env = "STEPBOX_BLOBS", hide_env_values = true)]
    pub location: Option<String>,
}

#[derive(Args)]
pub(crate) struct Files {
    /// Give a file as a blob in this field of the input. `a.b` is a nested field, and `a[]` adds to a list
    #[arg(long = "file", value_name = "FIELD=PATH", value_parser = field_and_path)]
    pub fields: Vec<(String, PathBuf)>,
}

fn field_and_path(text: &str) -> Result<(String, PathBuf), String> {
    let (field, path) = text.split_once('=').ok_or("expected a field, `=` and a path")?;
    Ok((field.into(), path.into()))
}

#[derive(Subcommand)]
pub(crate) enum EnginesCommand {
    /// Build them from registry packages, for a binary that came without them
    Install {
        /// [default: both]
        engine: Option<Engine>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Engine {
    Javascript,
    Python,
}

#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct CompileArgs {
    /// Only read its WIT
    #[arg(long)]
    pub inspect: bool,
    /// It is an engine of scripts
    #[arg(long)]
    pub engine: bool,
    /// It is a script: load it on the engine whose native code is in this file
    #[arg(long, value_name = "FILE")]
    pub script: Option<PathBuf>,
    /// Also give its compiled functions, and take those that this file has
    #[arg(long, value_name = "FILE")]
    pub functions: Option<Option<PathBuf>>,
}

pub(crate) const DEFAULT_DATA_DIR: &str = ".stepbox";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Language {
    Rust,
    Python,
    Typescript,
    C,
    Go,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Parses `NAME=CLASS`.
fn name_and_class<T: FromStr<Err = String>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected a name, `=` and a class")?;
    Ok((name.into(), value.parse()?))
}

#[derive(Args, Default)]
pub(crate) struct Interfaces {
    /// An interface that an embedder offers: pure, reads or writes
    #[arg(long = "interface", value_name = "NAME=CLASS", value_parser = name_and_class::<Class>)]
    pub classes: Vec<(String, Class)>,
}

#[derive(Args)]
pub(crate) struct Input {
    /// JSON, or @FILE, or @- for standard input
    #[arg(long = "input", value_name = "JSON|@FILE", default_value = "{}", allow_hyphen_values = true)]
    pub text: String,
}

#[derive(Args)]
pub(crate) struct Labels {
    /// A label by which the run can be found
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = stepbox_core::label::parse)]
    pub pairs: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    pub flow: PathBuf,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub files: Files,
    /// The tenant's policy [default: grants kv-read, kv-write and stages]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data: PathBuf,
    /// The same key again continues, or prints, the same run
    #[arg(long)]
    pub key: Option<String>,
    /// Make a step's attempts fail: temporary, defect or permanent
    #[arg(long, value_name = "STEP=CLASS", value_parser = name_and_class::<FailureClass>)]
    pub fail: Vec<(String, FailureClass)>,
    #[command(flatten)]
    pub labels: Labels,
    #[command(flatten)]
    pub plugins: GivenPlugins,
    /// Run again whenever the flow or one of its files is saved
    #[arg(long, conflicts_with = "key")]
    pub watch: bool,
}

#[derive(Args)]
pub(crate) struct ExploreArgs {
    pub flow: PathBuf,
    /// The tenant's policy, whose limits the worst case is worked out from [default: grants what the flow needs]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    #[command(flatten)]
    pub interfaces: Interfaces,
    /// Draw the flow with its failure routes, as Mermaid
    #[arg(long, conflicts_with_all = ["json", "deny", "all"])]
    pub mermaid: bool,
    /// Exit with 1 if a failed run can leave a write standing that `allow` does not cover
    #[arg(long, value_name = "WHAT")]
    pub deny: Option<Deny>,
    /// List every ending, and not just the first twenty
    #[arg(long)]
    pub all: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Deny {
    Standing,
}

#[derive(Args)]
pub(crate) struct CallArgs {
    pub component: PathBuf,
    pub function: String,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub files: Files,
    /// The tenant's policy [default: grants kv-read, kv-write and stages]
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Use this data folder's keys [default: an empty store that is thrown away]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// One TOML file for each tenant. SIGHUP reads it again
    #[arg(long, value_name = "DIR")]
    pub policies: Option<PathBuf>,
    /// The token for /v1/tenants, whose holder writes policies
    #[arg(long, env = "STEPBOX_HOST_TOKEN", hide_env_values = true)]
    pub host_token: Option<String>,
    /// The key that stored secrets are encrypted under. Old keys may follow, with commas between
    #[arg(long, value_name = "KEY", env = "STEPBOX_SECRET_KEY", hide_env_values = true, value_delimiter = ',')]
    pub secret_key: Vec<String>,
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub data: PathBuf,
    /// Keep everything in PostgreSQL, shared with other hosts. The hosts must share --blobs too
    #[arg(long, value_name = "URL", env = "STEPBOX_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
    #[command(flatten)]
    pub blobs: BlobLocation,
    /// With a database: how long after this host's last sign of life others take over its runs
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = stepbox_core::units::duration)]
    pub lease: std::time::Duration,
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: SocketAddr,
    /// Serve /metrics here. They name tenants and need no token
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// What signal links begin with [default: the listen address]
    #[arg(long, value_name = "URL")]
    pub public_url: Option<url::Url>,
    /// For a program that runs a host of its own: print the URL as JSON, and stop once standard input closes
    #[arg(long)]
    pub private: bool,
    /// Start no attempt, for looking at a restored backup
    #[arg(long)]
    pub paused: bool,
    /// Attempts at once, over all tenants
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(16..=8192))]
    pub slots: u32,
    /// How much native code stays loaded
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = stepbox_core::units::size)]
    pub code_memory: u64,
    /// How much is held for all tenants' runs, values, requests and answers
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = stepbox_core::units::size)]
    pub working_memory: u64,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Args)]
pub(crate) struct Server {
    /// The server's URL
    #[arg(long, value_name = "URL", env = "STEPBOX_SERVER", global = true)]
    pub server: Option<url::Url>,
    #[arg(long, env = "STEPBOX_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
}

impl Server {
    pub(crate) fn is_named(&self) -> bool {
        self.server.is_some() || self.token.is_some()
    }
}

#[derive(Args)]
pub(crate) struct StartArgs {
    /// The name of a deployed flow
    pub flow: String,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub files: Files,
    /// The same key again gives the same run
    #[arg(long)]
    pub key: Option<String>,
    #[command(flatten)]
    pub labels: Labels,
    /// Put the run off until this time, or for this long
    #[arg(long, value_name = "TIME|DURATION")]
    pub at: Option<String>,
    /// Wait this long for the run to end or park
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m")]
    pub wait: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub(crate) struct RunsArgs {
    #[command(subcommand)]
    pub command: RunsCommand,
    /// Use this data folder and no server [default: .stepbox, unless a server is named]
    #[arg(long, value_name = "DIR", global = true)]
    pub data: Option<PathBuf>,
    /// With a data folder: the policy of the runs' tenant, which is needed to go on with them
    #[arg(long, value_name = "FILE", global = true)]
    pub policy: Option<PathBuf>,
    /// With a server: wait this long for the run to end or park
    #[arg(long, value_name = "DURATION", global = true)]
    pub wait: Option<String>,
    /// Makes a cancel, resume, resolve, rerun or signal take effect once, however often it is sent
    #[arg(long, value_name = "KEY", global = true)]
    pub idempotency_key: Option<String>,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Subcommand)]
pub(crate) enum RunsCommand {
    /// List runs, newest first
    List {
        #[command(flatten)]
        filters: Filters,
        #[arg(long, default_value_t = 100)]
        limit: u32,
        /// Where the page before ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Show a run and its history
    Show { id: String },
    /// Make a recorded attempt again on this machine, reaching nothing
    Replay(ReplayArgs),
    /// Stop a run and unwind it; without an id, all that match
    Cancel {
        #[arg(conflicts_with_all = ["Filters", "dry_run"], required_unless_present = "Filters")]
        id: Option<String>,
        /// Only say what the filters would cancel
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Take a failed run off what needs a person
    Dismiss { id: String },
    /// Try the step of a parked or failed run again; without an id, of all that match
    Resume {
        #[arg(conflicts_with = "Filters", required_unless_present_any = ["Filters", "dry_run"])]
        id: Option<String>,
        /// First take the newest code for each component
        #[arg(long)]
        upgrade: bool,
        /// With --upgrade and a data folder: upload this flow's components first
        #[arg(long, value_name = "FLOW", requires = "upgrade")]
        from: Option<PathBuf>,
        /// Only say what would be resumed, and with which code
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Delete a run that has ended; without an id, all that match
    Delete {
        /// Leave it out to delete by filter, such as --status failed
        #[arg(conflicts_with_all = ["Filters", "dry_run"], required_unless_present = "Filters")]
        id: Option<String>,
        /// Only say what the filters would delete
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        filters: Filters,
    },
    /// Give a verdict on a parked step or compensation, or settle the writes of a step that is over
    Resolve {
        id: String,
        #[command(flatten)]
        verdict: Verdict,
        /// Which parked step [default: the first]
        #[arg(long)]
        step: Option<String>,
        /// Which visit to the step; an item and a compensation must then be named too
        #[arg(long, requires = "step")]
        visit: Option<u32>,
        /// Which item of a fan-out, from 0
        #[arg(long, requires = "step")]
        item: Option<u64>,
        /// The verdict is on the step's compensation
        #[arg(long, requires = "step")]
        compensation: bool,
        /// The last attempt that the step has made; the verdict is refused once it has made another
        #[arg(long, requires = "step")]
        attempt: Option<usize>,
    },
    /// Start a new, linked run with the same input
    Rerun { id: String },
    /// Deliver a signal
    Signal {
        id: String,
        name: String,
        /// The payload, in place of --input
        #[arg(value_name = "JSON|@FILE", conflicts_with = "text")]
        payload: Option<String>,
        /// Deliver it only if this wait is open
        #[arg(long)]
        step: Option<String>,
        /// Which visit to the step
        #[arg(long, requires = "step")]
        visit: Option<u32>,
        #[command(flatten)]
        input: Input,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Verdict {
    /// It took effect, with this output
    #[arg(long, value_name = "JSON|@FILE", num_args = 0..=1, default_missing_value = "null", allow_negative_numbers = true)]
    pub succeeded: Option<String>,
    /// It did not take effect, and is not to be tried again
    #[arg(long)]
    pub failed: bool,
    /// It is safe to try again
    #[arg(long)]
    pub retry: bool,
}

#[derive(Args)]
pub(crate) struct Filters {
    /// One status, or several with commas between
    #[arg(long)]
    pub status: Option<String>,
    #[arg(long)]
    pub flow: Option<String>,
    /// The step of the run's error
    #[arg(long)]
    pub step: Option<String>,
    /// The code of the run's error
    #[arg(long)]
    pub code: Option<String>,
    #[arg(long)]
    pub key: Option<String>,
    /// A time, or how long ago, such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// Runs that have this label. With several, put the rarest first
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = stepbox_core::label::parse)]
    pub labels: Vec<(String, String)>,
    /// Only runs with unsettled writes
    #[arg(long)]
    pub unsettled: bool,
}

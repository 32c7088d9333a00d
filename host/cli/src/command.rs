//! The commands, as `--help` lists them.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use stepbox::Role;

use crate::args::{BlobLocation, DEFAULT_DATA_DIR, IfVersion, Interfaces, Server};
use crate::backtest::BacktestArgs;
use crate::blobs::BlobsCommand;
use crate::compile::CompileArgs;
use crate::explore::ExploreArgs;
use crate::given::GivenPlugins;
use crate::local::call::CallArgs;
use crate::local::run::RunArgs;
use crate::manage::accounts::{AuditArgs, UsageArgs};
use crate::manage::components::ComponentsCommand;
use crate::manage::credentials::{SecretsCommand, TokensCommand};
use crate::manage::events::EventsCommand;
use crate::manage::flows::FlowsCommand;
use crate::manage::keys::KeysCommand;
use crate::manage::plugins::PluginsCommand;
use crate::manage::schedules::ScheduleCommand;
use crate::manage::tenants::TenantsArgs;
use crate::remote::StartArgs;
use crate::runs::RunsArgs;
use crate::scaffold::Language;
use crate::schema::Schema;
use crate::scripts::EnginesCommand;
use crate::serve::ServeArgs;
use crate::target::Target;
use crate::testing::TestArgs;
use crate::types::TypesArgs;

/// Runs workflow steps as sandboxed WebAssembly components.
#[derive(Parser)]
#[command(
    name = "stepbox",
    version,
    after_help = "Exit status: 0 success; 1 the run or call failed, or was cancelled; 2 refused before anything ran; 3 the run is parked, waiting or queued."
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
        if_version: IfVersion,
        #[command(flatten)]
        server: Server,
    },
    /// Upload a flow's components and children to a server, then deploy it with them pinned
    Deploy {
        flow: PathBuf,
        #[command(flatten)]
        if_version: IfVersion,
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
    /// List, show, preview, roll back, pause and delete deployed flows
    Flows {
        #[command(subcommand)]
        command: FlowsCommand,
        #[command(flatten)]
        target: Target,
    },
    /// List, fetch, preview and delete uploaded components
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

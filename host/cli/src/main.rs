//! The `stepbox` command.

mod api;
mod args;
mod author;
mod backtest;
mod blobs;
mod command;
mod compile;
mod confine;
mod disk;
mod download;
mod explore;
mod given;
mod hints;
mod like;
mod local;
mod manage;
mod oci;
mod output;
mod progress;
mod project;
mod remote;
mod runs;
mod scaffold;
mod schema;
mod scripts;
mod secrets;
mod serve;
mod show;
mod signals;
mod table;
mod target;
mod telemetry;
mod testing;
mod types;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::blobs::BlobsCommand;
use self::command::{Cli, Command};
use self::output::{Exit, Output, Refusal, Result};
use self::scaffold::Language;
use self::scripts::EnginesCommand;
use self::watch::Watched;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // With `--json`, even a wrong command line is reported as JSON.
        Err(why) if why.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            return Output { json: true }.refuse(&Refusal::message(why)).into();
        }
        Err(why) => why.exit(),
    };
    let output = Output { json: cli.json };
    let result = match cli.command {
        // The limits of `compile` must be in place before any other thread starts.
        Command::Compile(args) => compile::run(&args),
        command => run(command, output),
    };
    match result {
        Ok(exit) => exit.into(),
        Err(refusal) => output.refuse(&refusal).into(),
    }
}

fn run(command: Command, output: Output) -> Result<Exit> {
    // This fails only if a provider is installed already, and then that one serves.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let _telemetry = match &command {
        Command::Serve(args) => telemetry::for_server(args.log_format)?,
        _ => telemetry::for_command(),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(64).build()?;
    runtime.block_on(dispatch(command, output))
}

async fn dispatch(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Run(args) if args.watch => {
            watch::repeat(output, async |seen| local::run::run(&args, seen, output).await).await
        }
        Command::Run(args) => local::run::run(&args, &mut Watched::default(), output).await,
        Command::Test(args) if args.watch => {
            watch::repeat(output, async |seen| testing::run(&args, seen, output).await).await
        }
        Command::Test(args) => testing::run(&args, &mut Watched::default(), output).await,
        Command::Backtest(args) => backtest::run(&args, output).await,
        Command::Call(args) => local::call::call(args, output).await,
        Command::Backup { data, blobs, file } => local::copy::backup(data, blobs.location, file, output).await,
        Command::Check { flow, policy, interfaces, plugins } => {
            author::check(&flow, policy.as_deref(), &interfaces, &plugins, output)
        }
        Command::Explore(args) => explore::run(&args, output),
        Command::Inspect { component, interfaces } => author::inspect(&component, &interfaces, output),
        Command::Schema { file } => {
            output::print(file.text());
            Ok(Exit::Success)
        }
        Command::Types(args) => types::run(&args, output),
        Command::Explain { code } => author::explain(code.as_deref(), output),
        Command::New { name, lang, like: Some(like), .. } => {
            scaffold::new_plugin(&name, lang.unwrap_or(Language::Typescript), &like, output)
        }
        Command::New { name, lang, script, like: None } => {
            scaffold::new(&name, lang.unwrap_or(Language::Typescript), script, output)
        }
        Command::Engines { command: EnginesCommand::Install { engine } } => scripts::install_engines(engine, output),
        Command::Serve(args) => serve::serve(args).await,
        Command::Token { role, name } => Ok(secrets::token(role, name, output)),
        Command::Hook { name, flow } => secrets::hook(&name, &flow, output),
        Command::Migrate { data, database, blobs } => {
            local::copy::migrate(&data, database, blobs.as_deref(), output).await
        }
        Command::Upload { component, name, if_version, server } => {
            remote::upload(&component, name, if_version, &server, output).await
        }
        Command::Deploy { flow, if_version, server } => remote::deploy(&flow, if_version, &server, output).await,
        Command::Schedules { flow, server } => remote::schedules(&flow, &server, output).await,
        Command::Schedule { command, server } => manage::schedules::run(command, &server, output).await,
        Command::Events { command, target } => manage::events::run(command, target, output).await,
        Command::Start(args) => remote::start(args, output).await,
        Command::Runs(args) => runs::run(args, output).await,
        Command::Flows { command, target } => manage::flows::run(command, target, output).await,
        Command::Components { command, target } => manage::components::run(command, target, output).await,
        Command::Plugins { command, target } => manage::plugins::run(command, target, output).await,
        Command::Keys { command, plugin, target } => manage::keys::run(command, plugin, target, output).await,
        Command::Tokens { command, server } => manage::credentials::tokens(command, &server, output).await,
        Command::Secrets { command, server } => manage::credentials::secrets(command, &server, output).await,
        Command::Tenants(args) => manage::tenants::run(args, output).await,
        Command::Usage(args) => manage::accounts::usage(args, output).await,
        Command::Audit(args) => manage::accounts::audit(args, output).await,
        Command::Blobs { command: BlobsCommand::Get(args) } => blobs::get(args, output).await,
        Command::Blobs { command: BlobsCommand::Put { file, server } } => blobs::put(&file, &server, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "stepbox", &mut script);
            output::print(&String::from_utf8_lossy(&script));
            Ok(Exit::Success)
        }
        Command::Compile(args) => compile::run(&args),
    }
}

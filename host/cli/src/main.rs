//! The `stepbox` command.

mod api;
mod args;
mod author;
mod compile;
mod explore;
mod local;
mod output;
mod progress;
mod project;
mod remote;
mod runs;
mod scaffold;
mod secrets;
mod serve;
mod show;
mod telemetry;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::args::{Cli, Command};
use self::output::{Exit, Out, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Cli { command, json } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(why) if why.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            return ExitCode::from(Out { json: true }.refuse(&why.to_string().into()) as u8);
        }
        Err(why) => why.exit(),
    };
    let out = Out { json };
    // The limits of `compile` must be in place before any other thread starts.
    let done = if let Command::Compile { inspect } = command { compile::run(inspect) } else { run(command, out) };
    ExitCode::from(done.unwrap_or_else(|refusal| out.refuse(&refusal)) as u8)
}

fn run(command: Command, out: Out) -> Result<Exit> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and needs no CMake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let _telemetry = if let Command::Serve(args) = &command {
        telemetry::for_server(args.log_format)?
    } else {
        telemetry::for_command()
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(64).build()?;
    runtime.block_on(async {
        match command {
            Command::Run(args) => local::run(args, out).await,
            Command::Call(args) => local::call(args, out).await,
            Command::Backup { data, file } => local::backup(data, file, out).await,
            Command::Check { flow, policy, interfaces } => author::check(&flow, policy.as_deref(), &interfaces, out),
            Command::Explore(args) => explore::run(&args, out),
            Command::Inspect { component, interfaces } => author::inspect(&component, &interfaces, out),
            Command::Explain { code } => author::explain(code.as_deref(), out),
            Command::New { name, lang } => scaffold::new(&name, lang, out),
            Command::Serve(args) => serve::serve(args).await,
            Command::Token { role, name } => Ok(secrets::token(role, name, out)),
            Command::Hook { name, flow } => secrets::hook(&name, &flow, out),
            Command::Migrate { data, database } => local::migrate(&data, database, out).await,
            Command::Upload { component, name, server } => remote::upload(&component, name, &server, out).await,
            Command::Deploy { flow, server } => remote::deploy(&flow, &server, out).await,
            Command::Start(args) => remote::start(args, out).await,
            Command::Runs(args) => runs::run(args, out).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "stepbox", &mut script);
                output::print(&String::from_utf8_lossy(&script));
                Ok(Exit::Success)
            }
            Command::Compile { inspect } => compile::run(inspect),
        }
    })
}

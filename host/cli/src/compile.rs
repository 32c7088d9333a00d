//! `stepbox compile`: the child process in which a host compiles and loads what it does not trust.

use std::io::{Read, Write};
use std::path::PathBuf;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, nice, setrlimit};
use stepbox_sandbox::{Compiled, Loader, Script};

use crate::confine::confine;
use crate::output::{Exit, Result};

/// The host enforces the wall time. The CPU limit is for a child whose host has died.
const LIMITS: [(Resource, u64); 3] = [(Resource::Data, 4 << 30), (Resource::Cpu, 1200), (Resource::Core, 0)];
/// Runs come first, but on a host that is never idle each of its threads still gets a third of what one of theirs does.
const NICENESS: i32 = 5;

#[derive(Args)]
#[group(multiple = false)]
pub(crate) struct CompileArgs {
    /// Only read its WIT
    #[arg(long)]
    inspect: bool,
    /// It is an engine of scripts
    #[arg(long)]
    engine: bool,
    /// It is a script: load it on the engine whose native code is in this file
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Also give its compiled functions, and take those that this file has
    #[arg(long, value_name = "FILE")]
    functions: Option<Option<PathBuf>>,
}

pub(crate) fn run(args: &CompileArgs) -> Result<Exit> {
    limit_this_process()?;
    let loader = args.script.as_deref().map(Loader::open);
    // The cache may be deleted at any moment.
    let functions = args.functions.as_ref().map(|file| file.as_ref().and_then(|file| std::fs::read(file).ok()));
    confine().map_err(|why| format!("the compiler cannot be confined: {why}"))?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let result = if let Some(loader) = loader {
        loader.and_then(|loader| Ok(loader.load(Script::from_archive(&bytes)?)?.to_bytes()))
    } else if args.engine {
        stepbox_sandbox::compile_engine(&bytes)
    } else if args.inspect {
        stepbox_sandbox::describe(&bytes).map(|description| description.to_json().into_bytes())
    } else if let Some(functions) = functions {
        stepbox_sandbox::compile_with_cache(&bytes, functions.unwrap_or_default()).map(Compiled::into_bytes)
    } else {
        stepbox_sandbox::compile(&bytes)
    };
    match result {
        Ok(artifact) => {
            std::io::stdout().write_all(&artifact)?;
            Ok(Exit::Success)
        }
        Err(diagnostic) => {
            write!(std::io::stdout(), "{}", serde_json::json!(diagnostic))?;
            Ok(Exit::Refused)
        }
    }
}

fn limit_this_process() -> std::io::Result<()> {
    nice(NICENESS)?;
    for (resource, wanted) in LIMITS {
        // A process may only lower its hard limit.
        let limit = getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted));
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    Ok(())
}

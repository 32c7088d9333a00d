//! `stepbox compile`: the child process in which a host compiles what it does not trust.

use std::io::{Read, Write};

use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};

use crate::output::{Exit, Result};

/// The host enforces the wall time. The CPU limit is for a child whose host has died.
const LIMITS: [(Resource, u64); 3] = [(Resource::Data, 4 << 30), (Resource::Cpu, 1200), (Resource::Core, 0)];
const LOWEST_PRIORITY: i32 = 19;

pub(crate) fn run(inspect: bool) -> Result<Exit> {
    limit_this_process()?;
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let result = if inspect {
        stepbox_sandbox::inspect(&bytes, &Default::default()).map(|_| Vec::new())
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
    setpriority_process(None, LOWEST_PRIORITY)?;
    for (resource, wanted) in LIMITS {
        // A process may only lower its hard limit.
        let limit = getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted));
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    Ok(())
}

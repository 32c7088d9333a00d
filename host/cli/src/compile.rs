//! `stepbox compile`: the child process in which a host compiles what it does not trust.

use std::io::{Read, Write};

use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};

use crate::output::{Exit, Result};

/// The host enforces the wall time. The CPU limit is for a child whose host has died.
const LIMITS: [(Resource, u64); 3] = [(Resource::Data, 4 << 30), (Resource::Cpu, 1200), (Resource::Core, 0)];
const LOWEST_PRIORITY: i32 = 19;

pub(crate) fn run(inspect: bool) -> Result<Exit> {
    setpriority_process(None, LOWEST_PRIORITY).map_err(std::io::Error::from)?;
    for (resource, limit) in LIMITS {
        let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit }).map_err(std::io::Error::from)?;
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let made = if inspect {
        stepbox_sandbox::inspect(&bytes, &Default::default()).map(|_| Vec::new())
    } else {
        stepbox_sandbox::compile(&bytes)
    };
    let (output, exit) = match made {
        Ok(artifact) => (artifact, Exit::Success),
        Err(diagnostic) => (serde_json::json!(diagnostic).to_string().into(), Exit::Refused),
    };
    std::io::stdout().write_all(&output)?;
    Ok(exit)
}

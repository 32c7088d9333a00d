//! Reads a run as it was last committed.

use stepbox_core::history::Run;
use stepbox_core::machine::Machine;
use stepbox_core::text::quote;
use stepbox_store::{RunId, StoredRun};

use crate::env::TenantEnv;
use crate::error::{Error, Result};

pub(crate) fn no_run(id: &str) -> Error {
    Error::NotFound(format!("there is no run {}", quote(id)))
}

pub(crate) fn parse_id(id: &str) -> Result<RunId> {
    RunId::parse(id).ok_or_else(|| no_run(id))
}

/// The run as users see it, with up to `visits` entries of its history, but with its secrets not yet masked.
pub(crate) async fn unmasked(env: &TenantEnv, id: RunId, visits: u32) -> Result<Run> {
    let stored = env.store().shown(&env.name, id, visits).await.map_err(Error::store)?;
    let stored = stored.ok_or_else(|| no_run(&id.to_string()))?;
    Ok(Machine::restore(&stored.state, &stored.parts).map_err(Error::unreadable)?.view(stored.visits))
}

/// The run's whole state, without its flow.
pub(crate) async fn restore(env: &TenantEnv, id: RunId) -> Result<(Machine, StoredRun)> {
    let stored = env.store().state(&env.name, id).await.map_err(Error::store)?;
    let stored = stored.ok_or_else(|| no_run(&id.to_string()))?;
    Ok((Machine::restore(&stored.state, &stored.parts).map_err(Error::unreadable)?, stored))
}

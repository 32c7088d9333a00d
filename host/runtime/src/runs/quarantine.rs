//! Parks a run that the host cannot drive, so that a person sees it. Otherwise it would stay `running` for ever.

use std::collections::BTreeSet;

use jiff::Timestamp;
use stepbox_core::coordination::{Coordination, PlaceChange};
use stepbox_core::failure::Failure;
use stepbox_core::history::RunStatus;
use stepbox_core::machine::{Checkpoint, Machine};
use stepbox_core::protocol::{RunChange, StoredVersion};
use stepbox_store::{Commit, Filter, RunId, RunWrite};

use super::context::RunContext;
use super::publisher::send_event;
use super::stored;
use crate::account::memory::Lane;
use crate::error::{Error, Result};
use crate::retry::Backoff;

/// A run with any other status has ended, or is parked already.
const CAN_BE_PARKED: [RunStatus; 3] = [RunStatus::Running, RunStatus::Waiting, RunStatus::Queued];
/// Hosts that start runs in the same microsecond give them neighbouring ids.
const NEIGHBOURS: u32 = 64;

/// The run's driver has gone, for the reason `cause`.
pub(super) async fn quarantine(runs: &RunContext, id: RunId, cause: Failure) {
    let env = &runs.env;
    tracing::error!(tenant = &*env.name, run = %id, code = cause.code, cause = cause.message, "cannot drive a run");
    // If another driver has taken the run meanwhile, it either gets on with it or comes here too.
    let Some(_place) = runs.live.enter(id, None) else { return };
    let mut backoff = Backoff::for_outage();
    loop {
        match park(runs, id, cause.clone()).await {
            Ok(()) => return,
            Err(Error::Unavailable(_)) if !env.stop.is_cancelled() => backoff.pause(env.clock()).await,
            Err(error) => return tracing::error!(tenant = &*env.name, run = %id, %error, "cannot park a run"),
        }
    }
}

async fn park(runs: &RunContext, id: RunId, cause: Failure) -> Result<()> {
    let env = &runs.env;
    let stored = env.store().state(&env.name, id).await.map_err(Error::store)?;
    let Some(stored) = stored.filter(|stored| !stored.held_elsewhere) else { return Ok(()) };
    let parked = match stored::restore_in(env, Lane::Runs, id).await {
        Ok((restored, _)) => park_readable(restored.machine, cause)?,
        Err(error @ Error::Unavailable(_)) => return Err(error),
        Err(_) => park_unreadable(runs, id, stored.state, cause).await?,
    };
    let Some((status, checkpoint)) = parked else { return Ok(()) };

    let summary = checkpoint.summary.clone();
    let change = RunChange { checkpoint, replaces: Some(StoredVersion { status, revision: stored.revision }) };
    let commit = Commit::new(env.name.clone(), vec![RunWrite::new(id, change, &BTreeSet::new())]);
    env.store().commit(commit).await.map_err(Error::commit)?;
    runs.counters.became(RunStatus::Parked);
    env.backlog.queues.add((summary.flow.clone(), None));
    send_event(runs, id, || summary, &[]);
    runs.events.settled(id);
    Ok(())
}

/// The run's status so far and its checkpoint as parked, unless it is already at rest.
fn park_readable(mut machine: Machine, cause: Failure) -> Result<Option<(RunStatus, Checkpoint)>> {
    let status = machine.status();
    if !CAN_BE_PARKED.contains(&status) {
        return Ok(None);
    }
    machine.park_after_host_error(cause);
    Ok(Some((status, machine.checkpoint().map_err(Error::unreadable)?)))
}

/// As [`park_readable`], but only what lists show of the run changes. Its state stays as it is, for a repair.
async fn park_unreadable(
    runs: &RunContext,
    id: RunId,
    state: String,
    cause: Failure,
) -> Result<Option<(RunStatus, Checkpoint)>> {
    let filter = Filter {
        statuses: CAN_BE_PARKED.into(),
        before: Some(id.next(Timestamp::MIN, 0)),
        limit: NEIGHBOURS,
        ..Filter::default()
    };
    let listed = runs.env.store().runs(&runs.env.name, &filter).await.map_err(Error::store)?;
    let Some(mut summary) = listed.into_iter().find(|run| run.id == id.to_string()) else { return Ok(None) };
    let status = std::mem::replace(&mut summary.status, RunStatus::Parked);
    summary.error = Some(cause);
    let checkpoint = Checkpoint {
        summary,
        // Only a run's first commit stores its key.
        key_owner: Default::default(),
        wake: None,
        // Nobody can tell what it has written.
        has_unsettled: true,
        state,
        parts: Vec::new(),
        visits: Vec::new(),
        compensations: Vec::new(),
        contents: Vec::new(),
        values: Vec::new(),
        blobs: Default::default(),
        tags: Default::default(),
        costs: Vec::new(),
        coordination: Coordination {
            place: (status == RunStatus::Queued).then_some(PlaceChange::Leave { key: None }),
            awaited: Some(Vec::new()),
            ..Coordination::default()
        },
        sizes: Default::default(),
    };
    Ok(Some((status, checkpoint)))
}

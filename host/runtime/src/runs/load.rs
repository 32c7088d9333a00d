//! Makes a stored run ready to be driven.

use std::sync::Arc;

use stepbox_core::history::RunStatus;
use stepbox_core::protocol::{Input, Protocol};
use stepbox_store::RunId;

use super::context::RunContext;
use super::live::Inbox;
use super::stored::{self, Restored};
use crate::account::memory::{Lane, Reservation};
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::executor::contract::{Message, Reply};
use crate::retry::Backoff;

pub(super) struct LoadedRun {
    pub protocol: Protocol<Reply>,
    /// `None` if it cannot be loaded, in which case the run parks.
    pub flow: Option<Arc<LoadedFlow>>,
    /// What was reserved for reading it.
    pub memory: Option<Reservation>,
}

/// `None` if there is nothing to drive, as when another host holds the run. An error means that it cannot be read.
/// Operations that wait for the run are told of any error.
pub(super) async fn load(runs: &RunContext, id: RunId, mut lane: Lane, inbox: &mut Inbox) -> Result<Option<LoadedRun>> {
    let env = &runs.env;
    let mut backoff = Backoff::for_outage();
    loop {
        let loaded = tokio::select! {
            biased;
            loaded = try_load(runs, id, lane) => loaded,
            // An operation must not wait behind all the runs that are due.
            Some(message) = inbox.receiver.recv(), if matches!(lane, Lane::Runs) => {
                inbox.put_back(message);
                lane = Lane::Operations;
                continue;
            }
        };
        let error = match loaded {
            Ok(loaded) => return Ok(loaded),
            Err(error) => error,
        };
        refuse_operations(inbox, &error);
        match error {
            // Nothing else would ever come back for a run that was under way.
            Error::Unavailable(_) if !env.stop.is_cancelled() => backoff.pause(env.clock()).await,
            Error::Unavailable(_) | Error::NotFound(_) => return Ok(None),
            error => return Err(error),
        }
    }
}

async fn try_load(runs: &RunContext, id: RunId, lane: Lane) -> Result<Option<LoadedRun>> {
    let (Restored { mut machine, revision, held_elsewhere }, memory) = stored::restore_in(&runs.env, lane, id).await?;
    if held_elsewhere {
        return Ok(None);
    }
    runs.quotas.refresh_if_old().await;
    let flow = match runs.catalog.flows.bind(&mut machine).await {
        Ok(flow) => Ok(flow),
        Err(error @ Error::Unavailable(_)) => return Err(error),
        Err(error) => Err(error.to_string()),
    };
    if machine.status() == RunStatus::Queued && !machine.waits_for_place() && flow.is_ok() {
        let is_paused = runs.catalog.flows.is_paused_in_store(machine.pinned().0).await?;
        machine.dequeue(is_paused, runs.env.clock().now());
    }
    let bound = flow.as_ref().map(|_| ()).map_err(String::as_str);
    let protocol = Protocol::resume(machine, revision, bound, runs.waits());
    Ok(Some(LoadedRun { protocol, flow: flow.ok(), memory }))
}

fn refuse_operations(inbox: &mut Inbox, error: &Error) {
    while let Ok(message) = inbox.receiver.try_recv() {
        if let Message::Input(Input::Operation(_, _, reply)) = message {
            // The caller may have gone.
            let _ = reply.send(Err(error.clone()));
        }
    }
}

//! Wakes the queued runs of flows that are no longer paused.
//!
//! It goes by what the store has, and not by what has just happened. So it also finds a run that was queued by a host
//! which had not yet heard of the unpause, and goes on after a crash.

use std::sync::Arc;
use std::time::Duration;

use super::context::RunContext;
use crate::error::{Error, Result};

/// Each queued start asks for a look, and those of a burst share one.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub(crate) async fn wake_for_ever(runs: Arc<RunContext>) {
    let env = &runs.env;
    loop {
        let woken = wake_unpaused(&runs).await;
        env.clock().sleep(BETWEEN_LOOKS).await;
        match woken {
            Ok(()) => env.backlog.pauses.notified().await,
            Err(Error::Unavailable(_)) => {}
            Err(error) => {
                tracing::error!(tenant = &*env.name, %error, "cannot wake the runs of unpaused flows");
                env.backlog.pauses.notified().await;
            }
        }
    }
}

pub(crate) async fn wake_unpaused(runs: &RunContext) -> Result<()> {
    let env = &runs.env;
    for flow in env.store().flows_with_paused_runs(&env.name).await.map_err(Error::store)? {
        while !runs.catalog.flows.is_paused_in_store(&flow).await?
            && env.store().wake_paused(&env.name, &flow).await.map_err(Error::store)?
        {
            runs.alarm.ring_no_later_than(env.clock().now());
        }
    }
    Ok(())
}

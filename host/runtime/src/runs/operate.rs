//! Gets a person's operation to the driver of its run, on whichever host that is.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::machine::{Operation, Requester};
use stepbox_core::protocol::Input;
use stepbox_store::RunId;
use tokio::sync::oneshot;

use super::context::RunContext;
use super::driver;
use crate::error::{Error, Result};
use crate::retry::Backoff;

const MAX_KEY: usize = 255;

pub(crate) fn check_idempotency_key(key: &str) -> Result<()> {
    if !(1..=MAX_KEY).contains(&key.len()) || key.contains(char::is_control) {
        return Err(Error::Invalid(format!("an idempotency key has 1 to {MAX_KEY} bytes, and no control characters")));
    }
    Ok(())
}

/// Returns once the operation is on disk.
pub(crate) async fn operate(runs: &Arc<RunContext>, id: RunId, operation: Operation, by: Requester) -> Result<()> {
    if let Some(key) = &by.idempotency_key {
        check_idempotency_key(key)?;
    }
    let env = &runs.env;
    let longest_attempt = env.policy().limits.attempt.timeout;
    let insist_at = env.clock().instant() + longest_attempt;
    let give_up_at = insist_at + longest_attempt + env.settings().lease;
    let mut backoff = Backoff::between(Duration::from_millis(5), Duration::from_millis(100));
    loop {
        let (reply, answer) = oneshot::channel();
        driver::send(runs, id, Some(Input::Operation(Box::new(operation.clone()), by.clone(), reply)));
        if let Ok(answer) = answer.await {
            return answer;
        }
        // A driver that gives no answer has changed nothing: it is stopping, or another host holds the run.
        if env.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        if env.clock().instant() > give_up_at {
            return Err(Error::Unavailable("the host that holds the run has not let go of it".into()));
        }
        if env.store().is_shared() {
            // Only a cancel is worth the loss of the attempts under way. Those that are still there after a whole
            // timeout were waiting for a slot, and could go on doing so.
            let is_urgent =
                matches!(operation, Operation::Cancel | Operation::Displace(_)) || env.clock().instant() > insist_at;
            env.store().ask_for(&env.name, id, is_urgent).await.map_err(Error::store)?;
        }
        backoff.pause(env.clock()).await;
    }
}

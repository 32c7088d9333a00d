//! Follows one run: all of it, and then each of its commits. A run that does not change costs its followers nothing.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::protocol::StoredVersion;
use stepbox_store::RunId;
use tokio::sync::broadcast::Receiver;

use super::answer::{Answer, Encoded};
use super::context::RunContext;
use super::stored;
use crate::error::Result;
use crate::events::Change;
use crate::settings::Mode;

/// After so long without a commit here, the whole run is sent again if it has changed.
const QUIET: Duration = Duration::from_secs(1);
/// After so many quiet seconds, the follower is told that nothing has happened.
const SECONDS_TO_KEEP_ALIVE: u32 = 15;

/// What a follower is told.
pub enum Update {
    /// The whole run.
    Run(Encoded),
    /// One commit.
    Change(Encoded),
    /// Nothing has happened for a while.
    Nothing,
}

/// Follows one run.
pub struct Follower {
    runs: Arc<RunContext>,
    id: RunId,
    /// `None` until the run has been sent.
    changes: Option<Receiver<Arc<Change>>>,
    /// Of the run as it was last sent whole, unless changes have followed.
    sent: Option<StoredVersion>,
}

impl Follower {
    pub(crate) fn new(runs: Arc<RunContext>, id: RunId) -> Self {
        Self { runs, id, changes: None, sent: None }
    }

    /// `None` once the run's end has been told, or the tenant has stopped.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        if self.sent.is_some_and(|sent| sent.status.has_ended()) {
            return Ok(None);
        }
        let env = self.runs.env.clone();
        for _ in 0..SECONDS_TO_KEEP_ALIVE {
            let Some(changes) = &mut self.changes else { return self.whole_run().await.map(Some) };
            let Some(heard) = env.stop.run_until_cancelled(tokio::time::timeout(QUIET, changes.recv())).await else {
                return Ok(None);
            };
            match heard {
                Ok(Ok(change)) if !change.run.status.has_ended() => {
                    self.sent = None;
                    let size = change.size();
                    return Ok(Some(Update::Change(Answer::new(&env, change, size).await.encode().await?)));
                }
                Err(_quiet) if self.is_as_sent().await? => {}
                // It has ended or changed, or commits were missed.
                _ => return self.whole_run().await.map(Some),
            }
        }
        Ok(Some(Update::Nothing))
    }

    async fn is_as_sent(&self) -> Result<bool> {
        let env = &self.runs.env;
        let Some(sent) = self.sent else { return Ok(false) };
        let has_other_writers = env.store().is_shared() || env.settings().mode == Mode::ReadOnly;
        Ok(!has_other_writers || stored::version(env, self.id).await? == sent)
    }

    async fn whole_run(&mut self) -> Result<Update> {
        let env = &self.runs.env;
        self.changes = Some(self.runs.events.follow(self.id));
        let version = stored::version(env, self.id).await?;
        let run = stored::masked_run(env, self.id).await?;
        self.sent = Some(StoredVersion { status: run.value.status, ..version });
        Ok(Update::Run(run.encode().await?))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.changes = None;
        self.runs.events.unfollow(self.id);
    }
}

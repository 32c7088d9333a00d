//! What people do to runs.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use stepbox_core::flow::Flow;
use stepbox_core::machine::{Env, Machine, Operation};
use stepbox_store::RunId;
use tokio::sync::oneshot;

use super::runs::parse_id;
use super::{Space, Tenant};
use crate::driver::Message;
use crate::{Error, Result, Resumed, RunFilter, RunHandle, RunStatus, StartOptions, Verdict};

/// Enough for their commits to share an fsync.
const RESUMED_AT_ONCE: usize = 32;
/// The shortest pause before asking another host for a run again.
const ASK_AGAIN: Duration = Duration::from_millis(10);

impl Tenant {
    async fn operate(&self, id: &str, operation: Operation) -> Result<()> {
        self.space.operate(parse_id(id)?, operation, self.actor.clone()).await
    }

    /// Stops a run and unwinds it. An attempt that has begun an outside write finishes first, and is compensated.
    /// Like the other operations, this returns once it is on disk; [`Tenant::finished`] waits for the ending.
    pub async fn cancel(&self, id: &str) -> Result<()> {
        self.operate(id, Operation::Cancel).await
    }

    /// Tries the step again, with its full count of retries, in a parked run or in a failed one where no
    /// compensation or `finally` has run. It never touches a step that is in doubt.
    ///
    /// With `upgrade`, the run first takes the newest upload of each component, if the flow still passes the checker
    /// with them and they bring no new effect. Other runs and the deployed flow stay as they are.
    pub async fn resume(&self, id: &str, upgrade: bool) -> Result<()> {
        let upgrade =
            if upgrade { Some(self.space.upgrade(&self.space.restored(parse_id(id)?).await?.0).await?) } else { None };
        self.operate(id, Operation::Resume { upgrade }).await
    }

    /// Resumes one page of the parked and failed runs that `filter` matches. A dry run only says what it would do.
    pub async fn resume_all(&self, filter: &RunFilter, upgrade: bool, dry_run: bool) -> Result<Resumed> {
        let mut filter = filter.clone();
        if filter.status.is_empty() {
            filter.status = vec![RunStatus::Parked, RunStatus::Failed];
        }
        let page = self.runs(&filter).await?;
        let each = page.runs.into_iter().map(|run| async move {
            let result =
                if dry_run { self.check_resume(&run.id, upgrade).await } else { self.resume(&run.id, upgrade).await };
            (run.id, result)
        });
        let mut done = Resumed { cursor: page.cursor, ..Resumed::default() };
        for (id, result) in stream::iter(each.collect::<Vec<_>>()).buffered(RESUMED_AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(()) => done.resumed.push(id),
                Err(why) => _ = done.skipped.insert(id, why.to_string()),
            }
        }
        Ok(done)
    }

    async fn check_resume(&self, id: &str, upgrade: bool) -> Result<()> {
        let (space, policy) = (&self.space, self.space.policy());
        let mut copy = space.bound(parse_id(id)?).await?;
        let upgrade = if upgrade { Some(space.upgrade(&copy).await?) } else { None };
        let env = Env { now: Timestamp::now(), policy: &policy, public_url: "" };
        copy.advance(&env);
        copy.operate(Operation::Resume { upgrade }, None, &env).map_err(Error::rejected)
    }

    /// Gives a verdict on the first parked step or compensation, or on the first with the id `step`.
    pub async fn resolve(&self, id: &str, step: Option<&str>, verdict: Verdict) -> Result<()> {
        if let Verdict::Succeeded(output) = &verdict {
            self.space.check_payload("the output", output)?;
        }
        self.operate(id, Operation::Resolve { verdict, step: step.map(String::from) }).await
    }

    /// Delivers a signal. One that comes early waits for its step.
    pub async fn signal(&self, id: &str, name: &str, payload: Value) -> Result<()> {
        self.space.check_payload("the payload", &payload)?;
        self.operate(id, Operation::Signal { name: name.into(), payload }).await
    }

    /// Starts a new run of the flow's newest version, with the input of a run that has ended. Its `origin` is that run.
    pub async fn rerun(&self, id: &str) -> Result<RunHandle> {
        let run = self.space.unmasked(parse_id(id)?, 0).await?;
        if !run.status.has_ended() {
            return Err(Error::Conflict(format!("the run is {}; cancel it before running it again", run.status)));
        }
        let mut options = StartOptions::default();
        options.origin = Some(run.id);
        self.start_with(&run.flow, Arc::unwrap_or_clone(run.input), options).await
    }
}

impl Space {
    pub(crate) async fn operate(self: &Arc<Self>, id: RunId, operation: Operation, by: Option<String>) -> Result<()> {
        let began = Instant::now();
        loop {
            let (reply, answer) = oneshot::channel();
            self.tell(id, Some(Message::Operation(Box::new(operation.clone()), by.clone(), reply)));
            // A driver that gives no answer has changed nothing: it is stopping, or another host holds the run.
            match answer.await {
                Ok(answer) => return answer,
                Err(_) if self.stop.is_cancelled() => return Err(Error::stopping()),
                Err(_) if began.elapsed() > self.policy().limits.attempt.timeout + self.host.settings.lease => {
                    return Err(Error::Unavailable("the host that holds the run has not let go of it".into()));
                }
                Err(_) if self.host.store.is_shared() => {
                    self.host.store.ask_for(&self.name, id).await.map_err(Error::store)?
                }
                Err(_) => {}
            }
            tokio::time::sleep((began.elapsed() / 4).clamp(ASK_AGAIN, 20 * ASK_AGAIN)).await;
        }
    }

    /// The run's flow with the newest upload of each component, and the digests that differ.
    async fn upgrade(&self, machine: &Machine) -> Result<(Arc<Flow>, BTreeMap<String, String>)> {
        let (name, version, earlier) = machine.pinned();
        let current = self.upgraded(name, version, earlier).await?;
        let (mut changed, mut seen, mut open) = (BTreeMap::new(), HashSet::new(), vec![&current.flow]);
        while let Some(flow) = open.pop() {
            open.extend(flow.children.values().filter(|child| seen.insert(Arc::as_ptr(child).addr())));
            for (component, pinned) in &flow.components {
                let newest = match self.uploads(component).await {
                    Err(Error::NotFound(_)) => continue,
                    uploads => self.signature(&uploads?[0].digest).await?,
                };
                if let Some(new) =
                    newest.effects.iter().find(|effect| !pinned.effects.iter().any(|old| old.name() == effect.name()))
                {
                    return Err(Error::Conflict(format!(
                        "the newest `{component}` brings a new effect, `{}`; deploy the flow again and use `rerun`",
                        new.name()
                    )));
                }
                changed.extend((newest.digest != pinned.digest).then(|| (component.clone(), newest.digest.clone())));
            }
        }
        let all = earlier.clone().into_iter().chain(changed.clone()).collect();
        Ok((self.upgraded(name, version, &all).await?.flow.clone(), changed))
    }
}

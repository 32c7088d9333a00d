//! What people do to runs.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use stepbox_core::history::{self, RunStatus};
use stepbox_core::json::Json;
use stepbox_core::machine::{Env, Operation, Start, Verdict};

use super::runs::RunFilter;
use super::start::{RunHandle, read_exact};
use super::tenant::Tenant;
use crate::catalog;
use crate::error::{Error, Result};
use crate::runs::operate::operate;
use crate::runs::stored::{self, parse_id};

/// Enough for their commits to share an fsync.
const RESUMED_AT_ONCE: usize = 32;

/// What [`Tenant::resume_all`] did with one page of runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Resumed {
    /// The runs that were resumed, or in a dry run would be.
    pub resumed: Vec<String>,
    /// By id, why each of the others was not.
    pub skipped: BTreeMap<String, String>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

impl Tenant {
    async fn operate(&self, id: &str, operation: Operation) -> Result<()> {
        operate(&self.state.runs, parse_id(id)?, operation, self.actor.clone()).await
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
        let upgrade = if upgrade {
            let (machine, _) = stored::restore(&self.state.env, parse_id(id)?).await?;
            Some(catalog::upgrade::upgrade(&self.state.catalog, &machine).await?)
        } else {
            None
        };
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
        let state = &self.state;
        let (mut copy, _) = stored::restore(&state.env, parse_id(id)?).await?;
        state.catalog.flows.bind(&mut copy).await?;
        let upgrade = if upgrade { Some(catalog::upgrade::upgrade(&state.catalog, &copy).await?) } else { None };
        let policy = state.env.policy();
        let env = Env { now: state.env.clock().now(), policy: &policy, public_url: "" };
        copy.advance(&env);
        copy.operate(Operation::Resume { upgrade }, None, &env).map_err(Error::rejected)
    }

    /// Gives a verdict on the first parked step or compensation, or on the first with the id `step`.
    pub async fn resolve(&self, id: &str, step: Option<&str>, verdict: Verdict) -> Result<()> {
        match &verdict {
            Verdict::Succeeded(output) => self.state.quotas.check_payload("the output", &output.into())?,
            Verdict::SucceededExact(output) => self.state.quotas.check_payload("the output", output)?,
            _ => {}
        }
        self.operate(id, Operation::Resolve { verdict, step: step.map(String::from) }).await
    }

    /// Delivers a signal. One that comes early waits for its step.
    pub async fn signal(&self, id: &str, name: &str, payload: Value) -> Result<()> {
        self.send_signal(id, name, payload.into()).await
    }

    /// As [`Tenant::signal`], keeping every digit of the payload's numbers.
    pub async fn signal_exact(&self, id: &str, name: &str, payload: &RawValue) -> Result<()> {
        self.send_signal(id, name, read_exact("the payload", payload)?).await
    }

    async fn send_signal(&self, id: &str, name: &str, payload: Json) -> Result<()> {
        self.state.quotas.check_payload("the payload", &payload)?;
        self.operate(id, Operation::Signal { name: name.into(), payload }).await
    }

    /// Starts a new run of the flow's newest version, with the input of a run that has ended. Its `origin` is that run.
    pub async fn rerun(&self, id: &str) -> Result<RunHandle> {
        let run = stored::unmasked(&self.state.env, parse_id(id)?, 0).await?;
        if !run.status.has_ended() {
            return Err(Error::Conflict(format!("the run is {}; cancel it before running it again", run.status)));
        }
        let input = history::input_of(&run);
        let start = Start { origin: Some(run.id), ..Start::default() };
        self.start_run(&run.flow, input, start).await
    }
}

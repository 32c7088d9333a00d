//! Starting runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::machine::{Machine, Start};
use stepbox_core::text::{quote, suggest};
use stepbox_store::RunId;
use tokio::sync::oneshot;

use super::flows::Deployed;
use super::{Space, Tenant};
use crate::builder::Mode;
use crate::driver::{self, Unstarted};
use crate::{Error, FailureClass, Result, Run};

const MAX_KEY: usize = 255;
/// A version 00 `traceparent` has 55 characters, and later ones may add a few.
pub(crate) const MAX_TRACEPARENT: usize = 128;

/// What [`Tenant::start_with`] takes besides the input.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct StartOptions {
    key: Option<String>,
    trace: Option<String>,
    rehearse: BTreeMap<String, FailureClass>,
    pub(super) origin: Option<String>,
}

impl StartOptions {
    /// An idempotency key of up to 255 bytes. Starting again with it gives the same run, for as long as that is
    /// kept, or [`Error::Conflict`] if the flow or the input differs.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// The W3C `traceparent` of the caller. See [`crate::HostBuilder::link_traces`].
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> Self {
        self.trace = Some(traceparent.into()).filter(|trace| trace.len() <= MAX_TRACEPARENT);
        self
    }

    /// Makes every attempt of `step` fail with `class` without running, to rehearse its failure route.
    pub fn fail(mut self, step: impl Into<String>, class: FailureClass) -> Self {
        self.rehearse.insert(step.into(), class);
        self
    }
}

/// A run that is on disk. Dropping this does not stop it.
#[derive(Debug)]
pub struct RunHandle {
    id: String,
    tenant: Tenant,
    word: Option<Word>,
}

/// What a new run's driver says of it, which spares reads of the store.
#[derive(Debug)]
pub(crate) struct Word {
    first: Option<Box<Run>>,
    settled: oneshot::Receiver<Run>,
}

impl RunHandle {
    /// The run's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits until the run has ended or parked.
    pub async fn finished(self) -> Result<Run> {
        if let Some(word) = self.word
            && let Ok(run) = word.settled.await
        {
            return Ok(run);
        }
        self.tenant.finished(&self.id).await
    }

    /// As [`RunHandle::finished`], but waits no longer than `limit`, and then gives the run as it stands. With a
    /// limit of zero, that may be as it stood when it was started.
    pub async fn wait(mut self, limit: Duration) -> Result<Run> {
        if let Some(run) = self.word.as_mut().and_then(|word| word.first.take()).filter(|_| limit.is_zero()) {
            return Ok(*run);
        }
        let (tenant, id) = (self.tenant.clone(), self.id.clone());
        match tokio::time::timeout(limit, self.finished()).await {
            Ok(Ok(run)) => Ok(run),
            // A shutdown ends the wait, but the run is on disk.
            _ => tenant.run(&id).await,
        }
    }
}

impl Tenant {
    /// Starts a run of the newest version of `flow`, and returns once it is on disk.
    pub async fn start(&self, flow: &str, input: &(impl Serialize + ?Sized)) -> Result<RunHandle> {
        let input =
            serde_json::to_value(input).map_err(|why| Error::Invalid(format!("the input has no JSON form: {why}")))?;
        self.start_with(flow, input, StartOptions::default()).await
    }

    /// As [`Tenant::start`], with options.
    pub async fn start_with(&self, flow: &str, input: Value, options: StartOptions) -> Result<RunHandle> {
        let space = &self.space;
        let deployed = space.deployed(flow, None).await?;
        let input = space.admit(&deployed, input, &options)?;
        let keyed = options.key.clone().map(|key| (key, input.clone()));
        let StartOptions { key, trace, rehearse, origin } = options;
        match space.start(deployed, input, Start { key, trace, rehearse, origin, ..Start::default() }).await? {
            (id, word @ Some(_)) => Ok(RunHandle { id: id.to_string(), tenant: self.clone(), word }),
            (id, None) => {
                let (key, input) = keyed.unwrap_or_default();
                self.existing(id, &key, flow, &input).await
            }
        }
    }

    async fn existing(&self, id: RunId, key: &str, flow: &str, input: &Value) -> Result<RunHandle> {
        let space = &self.space;
        let run = space.unmasked(id, 0).await?;
        if run.flow != flow || *run.input != *input {
            let differs = if run.flow == flow { "another input".into() } else { format!("flow `{}`", run.flow) };
            return Err(Error::Conflict(format!("the key {} already started run {id} with {differs}", quote(key))));
        }
        if space.host.settings.mode == Mode::OnDemand && !run.status.has_ended() {
            space.take_up(id);
        }
        Ok(RunHandle { id: run.id, tenant: self.clone(), word: None })
    }
}

impl Space {
    /// Starts a run and returns once it is on disk, with the driver's word on it. If another run has the
    /// key, it returns that one, and no such word.
    pub(crate) async fn start(
        self: &Arc<Self>,
        deployed: Arc<Deployed>,
        input: Value,
        start: Start,
    ) -> Result<(RunId, Option<Word>)> {
        let key = start.key.clone();
        let existing = async || match &key {
            Some(key) => self.host.store.run_with_key(&self.name, key).await.map_err(Error::store),
            None => Ok(None),
        };
        if let Some(id) = existing().await? {
            return Ok((id, None));
        }
        self.check_quotas()?;
        let (id, machine) = self.new_run(&deployed, input, start);
        let (acknowledged, settled) = driver::start(self, id, machine, deployed);
        match acknowledged.await.unwrap_or(Err(Unstarted::Failed(Error::stopping()))) {
            Ok(first) => Ok((id, Some(Word { first, settled }))),
            Err(Unstarted::Failed(error)) => Err(error),
            Err(Unstarted::Duplicate) => Ok((
                existing().await?.ok_or_else(|| Error::Conflict("the run with this key was just removed".into()))?,
                None,
            )),
        }
    }

    /// The input in its canonical form, if a run may start with it.
    pub(crate) fn admit(&self, deployed: &Deployed, input: Value, options: &StartOptions) -> Result<Value> {
        let flow = &deployed.flow;
        if options.key.as_ref().is_some_and(|key| !(1..=MAX_KEY).contains(&key.len()) || key.contains(char::is_control))
        {
            return Err(Error::Invalid(format!(
                "an idempotency key has 1 to {MAX_KEY} bytes, and no control characters"
            )));
        }
        if let Some(step) = options.rehearse.keys().find(|step| flow.find(step).and_then(|step| step.call()).is_none())
        {
            let help = suggest(step, flow.steps.iter().filter(|step| step.call().is_some()).map(|step| &step.id));
            return Err(Error::refused(diagnostic(
                Code::UnknownStep,
                format!("there is no step {} that makes attempts", quote(step)),
                help,
            )));
        }
        self.check_payload("the input", &input)?;
        stepbox_core::check::input(flow, input).map_err(Error::refused)
    }

    fn check_quotas(&self) -> Result<()> {
        let limits = &self.policy().limits;
        if self.stop.is_cancelled() {
            return Err(Error::stopping());
        } else if self.usage().unfinished.max(0) as u64 >= limits.unfinished {
            let message =
                format!("the tenant has the {} unfinished runs that `limits.unfinished` allows", limits.unfinished);
            return Err(Error::OverQuota { message, retry_after: Duration::from_secs(1) });
        }
        self.check_storage(0)?;
        let taken = limits.rate.map_or(Ok(()), |rate| self.starts.take(rate, Instant::now()));
        taken.map_err(|retry_after| Error::OverQuota {
            message: "runs are starting faster than `limits.rate` allows".into(),
            retry_after,
        })
    }

    pub(crate) fn new_run(&self, deployed: &Arc<Deployed>, input: Value, start: Start) -> (RunId, Machine) {
        let now = Timestamp::now();
        let id = self.host.next_id(now);
        let start = Start { id: id.to_string(), version: deployed.version.version, seed: rand::random(), ..start };
        (id, Machine::start(deployed.flow.clone(), input, start, now))
    }
}

//! Starting runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::failure::FailureClass;
use stepbox_core::history::{ExactRun, Run, RunStatus};
use stepbox_core::json::Json;
use stepbox_core::machine::Start;
use stepbox_core::text::quote;
use stepbox_core::trace::TraceContext;
use stepbox_store::RunId;

use super::payload::{parse, to_json};
use super::serving::Serving;
use super::tenant::Tenant;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::runs::answer::Answer;
use crate::runs::start::{self, StartReceipt, Started};
use crate::runs::{driver, queues, stored};
use crate::settings::Mode;

const LONGEST_LOOK_FOR_EVENTS: Duration = Duration::from_secs(10);

/// What [`Tenant::start_with`] takes besides the input.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct StartOptions {
    key: Option<String>,
    trace: TraceContext,
    rehearse: BTreeMap<String, FailureClass>,
    labels: BTreeMap<String, String>,
    begins_at: Option<Timestamp>,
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
        self.trace.set_parent(traceparent.into());
        self
    }

    /// A W3C `tracestate` header that came with the `traceparent`. Call it for each, if there were several. Entries
    /// past 512 bytes are dropped. See [`crate::HostBuilder::link_traces_with_state`].
    pub fn tracestate(mut self, tracestate: &str) -> Self {
        self.trace.add_state(tracestate);
        self
    }

    /// Makes every attempt of `step` fail with `class` without running, to rehearse its failure route.
    pub fn fail(mut self, step: impl Into<String>, class: FailureClass) -> Self {
        self.rehearse.insert(step.into(), class);
        self
    }

    /// A label by which the run can be found, unless the flow has one of that name. A value has up to 256 bytes.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Puts the run off until `time`. It is stored at once, as [queued](crate::RunStatus::Queued), and is not debounced.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.begins_at = Some(time);
        self
    }

    fn into_start(self) -> Start {
        let Self { key, trace, rehearse, labels, begins_at } = self;
        Start { key, trace, rehearse, labels, begins_at, ..Start::default() }
    }
}

/// A run that is on disk. Dropping this does not stop it.
#[derive(Debug)]
pub struct RunHandle {
    id: String,
    tenant: Tenant,
    is_new: bool,
    receipt: Option<StartReceipt>,
}

impl RunHandle {
    pub(super) fn of_stored(tenant: &Tenant, id: &str) -> Self {
        Self { id: id.into(), tenant: tenant.clone(), is_new: false, receipt: None }
    }

    pub(super) fn of(tenant: &Tenant, started: Started) -> Self {
        match started {
            Started::New(id, receipt) => {
                Self { id: id.to_string(), tenant: tenant.clone(), is_new: true, receipt: Some(receipt) }
            }
            Started::Existing(id) | Started::Joined(id) => Self::of_stored(tenant, &id.to_string()),
        }
    }

    pub(super) fn of_rerun(tenant: &Tenant, id: &str, is_new: bool) -> Self {
        Self { is_new, ..Self::of_stored(tenant, id) }
    }

    /// Whether this call stored the run. If not, the request was a repeat, or was debounced or skipped.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits until the run has ended or parked.
    pub async fn finished(mut self) -> Result<Run> {
        match self.until_at_rest().await? {
            Some(run) => Ok(Run::from(*run)),
            None => self.tenant.run(&self.id).await,
        }
    }

    /// As [`RunHandle::finished`], but waits no longer than `limit`, and then gives the run as it stands. With a
    /// limit of zero, that may be as it stood when it was started.
    pub async fn wait(self, limit: Duration) -> Result<Run> {
        Ok(self.answer_within(limit).await?.map(Run::from).await?.value)
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn answer_within(mut self, limit: Duration) -> Result<Answer<ExactRun>> {
        if limit.is_zero()
            && let Some(run) = self.receipt.as_mut().and_then(|receipt| receipt.first.take())
        {
            return Ok(Answer::small(*run));
        }
        match tokio::time::timeout(limit, self.until_at_rest()).await {
            Ok(Ok(Some(run))) => Ok(Answer::small(*run)),
            // A shutdown ends the wait, but the run is on disk.
            _ => Box::pin(Serving(&self.tenant).run(&self.id)).await,
        }
    }

    /// Gives the run too, if its driver has handed it over.
    async fn until_at_rest(&mut self) -> Result<Option<Box<ExactRun>>> {
        if let Some(receipt) = self.receipt.take()
            && let Ok(run) = receipt.settled.await
        {
            return Ok(Some(run));
        }
        Box::pin(Serving(&self.tenant).until_at_rest(&self.id)).await?;
        Ok(None)
    }
}

impl Tenant {
    /// Starts a run of the newest version of `flow`, and returns once it is on disk. A `RawValue`, as the input or
    /// as a part of it, keeps every digit of its numbers.
    ///
    /// A start that the flow's `debounce` joins to another, or that its `whenFull: skip` skips, gives that other run.
    pub async fn start(&self, flow: &str, input: &(impl Serialize + ?Sized)) -> Result<RunHandle> {
        let input = to_json("the input", input)?;
        self.start_run(flow, input.size(), || Ok(input), Start::default()).await
    }

    /// As [`Tenant::start`], with options.
    pub async fn start_with(&self, flow: &str, input: Value, options: StartOptions) -> Result<RunHandle> {
        let input = Json::from(input);
        self.start_run(flow, input.size(), || Ok(input), options.into_start()).await
    }

    /// As [`Tenant::start_with`], from JSON text, keeping every digit of its numbers.
    pub async fn start_exact(&self, flow: &str, input: &str, options: StartOptions) -> Result<RunHandle> {
        let text = input.to_owned();
        self.start_run(flow, text.len() as u64, move || parse("the input", &text), options.into_start()).await
    }

    /// `read` gives the input, which has about `size` bytes.
    async fn start_run(
        &self,
        flow: &str,
        size: u64,
        read: impl FnOnce() -> Result<Json> + Send + 'static,
        start: Start,
    ) -> Result<RunHandle> {
        let runs = &self.state.runs;
        let mut loaded = self.state.catalog.flows.newest(flow).await?;
        if let Err(conflict) = self.expected.check(flow, Some(loaded.version.version)) {
            loaded = Box::pin(self.version_of_repeat(flow, &start)).await?.ok_or_else(|| Error::store(conflict))?;
        }
        let context = runs.clone();
        let admit = move || Ok::<_, Error>((start::admit(&context, &loaded, read()?, &start)?, loaded, start));
        let (input, loaded, start) = runs.env.account.cpu.run_on(size, admit).await??;
        let keyed = start.key.clone().map(|key| (key, input.clone()));
        match start::start(runs, loaded, input, start).await? {
            new @ (Started::New(..) | Started::Joined(_)) => Ok(RunHandle::of(self, new)),
            Started::Existing(id) => {
                let (key, input) = keyed.unwrap_or_default();
                Box::pin(self.existing(id, &key, flow, input)).await
            }
        }
    }

    /// The expected version of `flow`, if `start` has led to a run already. That is then its answer, whatever has been
    /// deployed since.
    async fn version_of_repeat(&self, flow: &str, start: &Start) -> Result<Option<Arc<LoadedFlow>>> {
        match start::run_with_key(&self.state.runs, start.key_owner, start.key.as_deref()).await? {
            Some(_) => self.state.catalog.flows.get(flow, self.expected.0).await.map(Some),
            None => Ok(None),
        }
    }

    /// The run that `key` has already started, if that was the same request.
    async fn existing(&self, id: RunId, key: &str, flow: &str, input: Json) -> Result<RunHandle> {
        let env = &self.state.env;
        let run = match stored::unmasked(env, id, 0).await {
            Err(Error::NotFound(_)) => {
                let message = format!("the key {} already started run {id}, which has been deleted", quote(key));
                return Err(Error::Conflict(message));
            }
            run => run?.value,
        };
        if let Some(first) = env.read(env.store().fingerprint_of_start(&env.name, KeyOwner::Caller, key)).await? {
            if first != start::fingerprint(&self.state.runs, flow, input).await? {
                return Err(Error::Conflict(format!(
                    "the key {} already led to run {id} with another flow or input",
                    quote(key)
                )));
            }
            return Ok(RunHandle::of_stored(self, &run.id));
        }

        let stored_input = run.input.clone();
        let size = input.size().max(stored_input.size());
        // Version 0.1 stored numbers rounded.
        let compare = move || stored_input == input || stored_input == Json::from(input.to_value());
        let is_same_input = env.account.cpu.run_on(size, compare).await?;
        if run.flow != flow || !is_same_input {
            let differs = if run.flow == flow { "another input".into() } else { format!("flow `{}`", run.flow) };
            return Err(Error::Conflict(format!("the key {} already started run {id} with {differs}", quote(key))));
        }
        if env.settings().mode == Mode::OnDemand && !run.status.has_ended() {
            self.go_on_with(id, &run).await;
        }
        Ok(RunHandle::of_stored(self, &run.id))
    }

    /// For a host that has no background tasks, and so must itself see whether the run's place or event has come.
    async fn go_on_with(&self, id: RunId, run: &ExactRun) {
        let runs = &self.state.runs;
        if run.status == RunStatus::Queued {
            queues::admit_if_free(runs, id, &run.flow).await;
        }
        let mut commits = runs.events.follow(id);
        driver::activate(runs, id);
        if !run.awaiting_events.is_empty() {
            // A run that has a driver already may commit nothing.
            let _ = tokio::time::timeout(LONGEST_LOOK_FOR_EVENTS, commits.recv()).await;
        }
        drop(commits);
        runs.events.unfollow(id);
    }
}

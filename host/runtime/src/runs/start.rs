//! Starting runs.

use std::sync::Arc;

use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::failure::Failure;
use stepbox_core::flow::Flow;
use stepbox_core::history::ExactRun;
use stepbox_core::json::Json;
use stepbox_core::machine::{KeyOwner, Start};
use stepbox_core::text::{quote, suggest};
use stepbox_store::{CommitError, RunId};
use tokio::sync::oneshot;

use super::context::RunContext;
use super::driver;
use super::publisher::Settled;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};

const MAX_KEY: usize = 255;

pub(crate) enum Started {
    New(RunId, StartReceipt),
    /// This run already has the idempotency key.
    Existing(RunId),
}

/// What a new run's driver says of it, which spares reads of the store.
#[derive(Debug)]
pub(crate) struct StartReceipt {
    /// The run as its first commit left it, unless it has settled or is not small.
    pub first: Option<Box<ExactRun>>,
    /// The run once it has ended or parked, if that happens in the same driver and it is small.
    pub settled: oneshot::Receiver<Settled>,
}

/// The input in its canonical form, if a run may start with it.
pub(crate) fn admit(runs: &RunContext, flow: &LoadedFlow, input: Json, start: &Start) -> Result<Json> {
    // The input of a rerun has been admitted before. If a hook made it, it may be larger than its request was.
    if start.origin.is_none() {
        runs.quotas.check_payload("the input", &input)?;
    }
    admit_any_size(flow, input, start)
}

/// As [`admit`], for an input whose size has been checked in another form.
pub(crate) fn admit_any_size(flow: &LoadedFlow, input: Json, start: &Start) -> Result<Json> {
    if let Some(key) = &start.key {
        check_idempotency_key(key)?;
    }
    for step in start.rehearse.keys() {
        check_rehearsed_step(&flow.flow, step)?;
    }
    Ok(stepbox_core::check::input(&flow.flow, &input).map_err(Error::refused)?.compacted())
}

pub(crate) fn check_idempotency_key(key: &str) -> Result<()> {
    if !(1..=MAX_KEY).contains(&key.len()) || key.contains(char::is_control) {
        return Err(Error::Invalid(format!("an idempotency key has 1 to {MAX_KEY} bytes, and no control characters")));
    }
    Ok(())
}

fn check_rehearsed_step(flow: &Flow, label: &str) -> Result<()> {
    if flow.find(label).is_some_and(|step| step.call().is_some()) {
        return Ok(());
    }
    let help = suggest(label, flow.steps.iter().filter(|step| step.call().is_some()).map(|step| &step.id));
    let message = format!("there is no step {} that makes attempts", quote(label));
    Err(Error::refused(diagnostic(Code::UnknownStep, message, help)))
}

/// Starts a run with an input that [`admit`] has passed, and returns once it is on disk.
pub(crate) async fn start(
    runs: &Arc<RunContext>,
    flow: Arc<LoadedFlow>,
    input: Json,
    mut start: Start,
) -> Result<Started> {
    let key = start.key.clone();
    let owner = start.key_owner;
    if let Some(id) = run_with_key(runs, owner, key.as_deref()).await? {
        return Ok(Started::Existing(id));
    }
    if runs.env.stop.is_cancelled() {
        return Err(Error::stopping());
    }
    prepare(runs, &flow, &input, &mut start).await?;
    runs.quotas.refresh_if_old().await;
    runs.quotas.admit_start()?;
    let (id, machine) = runs.new_run(&flow, input, start);
    let (acknowledged, settled) = driver::start(runs, id, machine, flow);
    match acknowledged.await {
        Ok(Ok(first)) => Ok(Started::New(id, StartReceipt { first, settled })),
        Ok(Err(CommitError::Duplicate)) => match run_with_key(runs, owner, key.as_deref()).await? {
            Some(id) => Ok(Started::Existing(id)),
            None => Err(Error::Conflict("the run with this key was just removed".into())),
        },
        Ok(Err(error)) => Err(Error::commit(error)),
        Err(_) => Err(Error::stopping()),
    }
}

/// Fills in what a start takes from its flow: its labels, and whether it must wait for an unpause.
pub(crate) async fn prepare(runs: &RunContext, flow: &LoadedFlow, input: &Json, start: &mut Start) -> Result<()> {
    if start.refusal.is_some() {
        return Ok(());
    }
    start.is_queued = runs.catalog.flows.is_paused(&flow.flow.name).await?;
    match flow.flow.labels_of(input, std::mem::take(&mut start.labels), &runs.env.policy(), &runs.env.account.cpu) {
        Ok(labels) => start.labels = labels,
        Err(why) if start.key_owner == KeyOwner::Caller => return Err(Error::Invalid(why)),
        // A trigger has nobody to tell, and would only try again.
        Err(why) => start.refusal = Some(Failure::permanent("invalid-value", why)),
    }
    Ok(())
}

async fn run_with_key(runs: &RunContext, owner: KeyOwner, key: Option<&str>) -> Result<Option<RunId>> {
    let Some(key) = key else { return Ok(None) };
    let env = &runs.env;
    env.account.read(env.store().run_with_key(&env.name, owner, key)).await.map_err(Error::store)
}

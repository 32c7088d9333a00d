//! Starting runs.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::coordination::{Alias, KeyOwner, WhenFull};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::failure::Failure;
use stepbox_core::flow::Flow;
use stepbox_core::history::ExactRun;
use stepbox_core::json::Json;
use stepbox_core::machine::{LaterStart, Operation, Requester, Start};
use stepbox_core::text::{quote, suggest};
use stepbox_store::{Commit, CommitError, Line, RunId, StoredAlias};
use tokio::sync::oneshot;

use super::context::RunContext;
use super::driver;
use super::operate::{check_idempotency_key, operate};
use super::publisher::Settled;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::settings::Mode;

const MAX_DEBOUNCE_TRIES: usize = 20;

pub(crate) enum Started {
    New(RunId, StartReceipt),
    /// This run already has the idempotency key.
    Existing(RunId),
    /// The start was debounced into this run, or skipped because this run has its concurrency key.
    Joined(RunId),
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

fn check_rehearsed_step(flow: &Flow, label: &str) -> Result<()> {
    if flow.find(label).is_some_and(|step| step.call().is_some()) {
        return Ok(());
    }
    let help = suggest(label, flow.steps.iter().filter(|step| step.call().is_some()).map(|step| &step.id));
    let message = format!("there is no step {} that makes attempts", quote(label));
    Err(Error::refused(diagnostic(Code::UnknownStep, message, help)))
}

/// Starts a run with an input that [`admit`] has passed, and returns once it is on disk.
pub(crate) async fn start(runs: &Arc<RunContext>, flow: Arc<LoadedFlow>, input: Json, start: Start) -> Result<Started> {
    start_unless_queue_is_full(runs, flow, input, start).await?.ok_or_else(|| Error::commit(CommitError::QueueIsFull))
}

/// For a trigger that has nobody to tell of a refusal. A start that does not fit, or finds its queue full, leaves a
/// failed run.
pub(crate) async fn start_or_fail(
    runs: &Arc<RunContext>,
    flow: Arc<LoadedFlow>,
    input: Json,
    start: Start,
) -> Result<()> {
    if start_unless_queue_is_full(runs, flow.clone(), input.clone(), start.clone()).await?.is_none() {
        let refusal = Some(Failure::permanent("queue-full", CommitError::QueueIsFull.to_string()));
        start_unless_queue_is_full(runs, flow, input, Start { refusal, ..start }).await?;
    }
    Ok(())
}

/// The order is: idempotency key, debounce, concurrency.
async fn start_unless_queue_is_full(
    runs: &Arc<RunContext>,
    flow: Arc<LoadedFlow>,
    input: Json,
    mut start: Start,
) -> Result<Option<Started>> {
    let key = start.key.clone();
    let owner = start.key_owner;
    if let Some(id) = run_with_key(runs, owner, key.as_deref()).await? {
        return Ok(Some(Started::Existing(id)));
    }
    if runs.env.stop.is_cancelled() {
        return Err(Error::stopping());
    }
    prepare(runs, &flow, &input, &mut start).await?;
    runs.quotas.refresh_if_old().await;
    if start.debounce_key.is_some() || start.concurrency_key.is_some() {
        runs.quotas.admit_start_that_may_join()?;
    } else {
        runs.quotas.admit_start()?;
    }

    let result = if start.debounce_key.is_some() {
        Box::pin(debounce(runs, &flow, input, start)).await
    } else if start.concurrency_key.is_some() {
        Box::pin(compete(runs, &flow, input, start)).await
    } else {
        store_new(runs, &flow, input, start).await
    };
    match result {
        Ok(started) => Ok(Some(started)),
        Err(Refusal::Commit(CommitError::QueueIsFull)) => Ok(None),
        Err(Refusal::Commit(CommitError::Duplicate)) => match run_with_key(runs, owner, key.as_deref()).await? {
            Some(id) => Ok(Some(Started::Existing(id))),
            None => Err(Error::Conflict("the run with this key was just removed".into())),
        },
        Err(Refusal::Commit(error)) => Err(Error::commit(error)),
        Err(Refusal::Other(error)) => Err(error),
    }
}

enum Refusal {
    Commit(CommitError),
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

async fn store_new(
    runs: &Arc<RunContext>,
    flow: &Arc<LoadedFlow>,
    input: Json,
    start: Start,
) -> Result<Started, Refusal> {
    let (id, machine) = runs.new_run(flow, input, start);
    let (acknowledged, settled) = driver::start(runs, id, machine, flow.clone());
    let first = acknowledged.await.map_err(|_| Error::stopping())?.map_err(Refusal::Commit)?;
    Ok(Started::New(id, StartReceipt { first, settled }))
}

/// Takes a place if there is one, and otherwise queues for one or is skipped.
async fn compete(
    runs: &Arc<RunContext>,
    flow: &Arc<LoadedFlow>,
    input: Json,
    mut start: Start,
) -> Result<Started, Refusal> {
    let skips = flow.flow.concurrency.as_ref().is_some_and(|concurrency| concurrency.rule.when_full == WhenFull::Skip);
    loop {
        match store_new(runs, flow, input.clone(), start.clone()).await {
            Err(Refusal::Commit(CommitError::KeyIsFull(holder))) if skips => {
                if let Some(alias) = take_alias(runs, flow, &input, &mut start).await? {
                    let mut commit = Commit::new(runs.env.name.clone(), Vec::new());
                    commit.aliases.push(StoredAlias::of_start(&alias, holder));
                    runs.quotas.committed(runs.env.store().commit(commit).await.map_err(Refusal::Commit)?);
                }
                return Ok(Started::Joined(holder));
            }
            Err(Refusal::Commit(CommitError::KeyIsFull(_) | CommitError::FlowIsFull)) => start.is_queued = true,
            result => return result,
        }
    }
}

/// Joins the run that has the debounce key, or else becomes it.
async fn debounce(
    runs: &Arc<RunContext>,
    flow: &Arc<LoadedFlow>,
    input: Json,
    mut start: Start,
) -> Result<Started, Refusal> {
    let env = &runs.env;
    // Even the first start's key is an alias, since the run's input will not stay that of its request.
    start.alias = take_alias(runs, flow, &input, &mut start).await?;
    let line =
        Line { tenant: &env.name, flow: &flow.flow.name, key: start.debounce_key.as_deref().unwrap_or_default() };
    // Each further try means that the run has just begun, or that another start has just become it.
    for _ in 0..MAX_DEBOUNCE_TRIES {
        let Some(id) = env.read(env.store().debounced(line)).await? else {
            match store_new(runs, flow, input.clone(), start.clone()).await {
                Err(Refusal::Commit(CommitError::AlreadyDebounced)) => continue,
                result => return result,
            }
        };
        let Start { labels, concurrency_key, alias, .. } = start.clone();
        let later = LaterStart { input: input.clone(), labels, concurrency_key, alias };
        match operate(runs, id, Operation::Debounce(later.into()), Requester::default()).await {
            Ok(()) => return Ok(Started::Joined(id)),
            Err(Error::Conflict(_) | Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(id) = run_with_key(runs, start.key_owner, start.alias.as_ref().map(|alias| &*alias.key)).await? {
            return Ok(Started::Existing(id));
        }
    }
    Err(Error::Unavailable("the debounced run keeps changing; try again".into()).into())
}

/// Makes an alias of the start's idempotency key, if it has one.
async fn take_alias(runs: &RunContext, flow: &LoadedFlow, input: &Json, start: &mut Start) -> Result<Option<Alias>> {
    let Some(key) = start.key.take() else { return Ok(None) };
    let fingerprint = fingerprint(runs, &flow.flow.name, input.clone()).await?;
    Ok(Some(Alias { owner: start.key_owner, key, fingerprint, at: runs.env.clock().now() }))
}

/// Tells a repeat of the request that gives `value` to `name` from another request.
pub(crate) async fn fingerprint(runs: &RunContext, name: &str, value: Json) -> Result<String> {
    let name = name.to_owned();
    let size = value.size();
    let hash = move || hex::encode(&Sha256::digest(format!("{name:?} {}", value.with_sorted_keys()))[..16]);
    runs.env.account.cpu.run_on(size, hash).await
}

/// Fills in what a start takes from its flow: its labels and keys, and whether it must wait for an unpause.
pub(crate) async fn prepare(runs: &RunContext, flow: &LoadedFlow, input: &Json, start: &mut Start) -> Result<()> {
    if start.refusal.is_some() {
        return Ok(());
    }
    start.is_queued = runs.catalog.flows.is_paused(&flow.flow.name).await?;
    match fill_in(runs, flow, input, start) {
        Ok(()) => {}
        Err(why) if start.key_owner == KeyOwner::Caller => return Err(Error::Invalid(why)),
        // A trigger has nobody to tell, and would only try again.
        Err(why) => start.refusal = Some(Failure::permanent("invalid-value", why)),
    }
    Ok(())
}

fn fill_in(runs: &RunContext, loaded: &LoadedFlow, input: &Json, start: &mut Start) -> Result<(), String> {
    let (flow, policy, cpu) = (&loaded.flow, runs.env.policy(), &runs.env.account.cpu);
    start.labels = flow.labels_of(input, std::mem::take(&mut start.labels), &policy, cpu)?;
    start.concurrency_key = flow.concurrency_key(input, &policy, cpu)?;
    // A host that runs only what it is asked for would never come back to a debounced run.
    let is_debounced =
        start.origin.is_none() && start.begins_at.is_none() && runs.env.settings().mode != Mode::OnDemand;
    if is_debounced {
        // A run cannot take an input that was admitted by another version.
        start.debounce_key =
            flow.debounce_key(input, &policy, cpu)?.map(|key| format!("{}/{key}", loaded.version.version));
    }
    Ok(())
}

pub(crate) async fn run_with_key(runs: &RunContext, owner: KeyOwner, key: Option<&str>) -> Result<Option<RunId>> {
    let Some(key) = key else { return Ok(None) };
    let env = &runs.env;
    env.read(env.store().run_with_key(&env.name, owner, key)).await
}

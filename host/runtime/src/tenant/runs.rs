//! Reading runs, and hearing of them. All of it shows only what is committed.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepbox_core::machine::Machine;
use stepbox_core::text::quote;
use stepbox_sandbox::Access;
use stepbox_store::{Filter, RunId, StoredRun};
use tokio::sync::{broadcast, watch};

use super::{Space, Tenant};
use crate::{Error, Result, Run, RunStatus, RunSummary, Visit};

/// The most runs, or entries of a history, in one answer.
pub(crate) const PAGE: u32 = 1000;

/// Which runs to list. The default is the newest hundred.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RunFilter {
    /// Any of these, or any at all if it is empty.
    pub status: Vec<RunStatus>,
    /// Runs of this flow.
    pub flow: Option<String>,
    /// Runs whose error is at this step.
    pub step: Option<String>,
    /// Runs whose error has this code.
    pub code: Option<String>,
    /// The run with this idempotency key.
    pub key: Option<String>,
    /// Runs that started at or after this time.
    pub since: Option<Timestamp>,
    /// Only runs with unsettled writes.
    pub unsettled: bool,
    /// The `cursor` of the page before.
    pub cursor: Option<String>,
    /// How many, up to 1,000.
    pub limit: Option<u32>,
}

/// Some runs, newest first.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunPage {
    /// The runs.
    pub runs: Vec<RunSummary>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

/// What [`Tenant::resume_all`] did with one page of runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Resumed {
    /// The runs that were resumed, or in a dry run would be.
    pub resumed: Vec<String>,
    /// By id, why each of the others was not.
    pub skipped: std::collections::BTreeMap<String, String>,
    /// Where the next page begins, if there is one.
    pub cursor: Option<String>,
}

/// One commit of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RunEvent {
    /// The run after it.
    pub run: RunSummary,
    /// The history entries that changed, each with its place from 0.
    pub steps: Vec<(u64, Visit)>,
    /// The compensations that changed, each with the place of the entry that it undoes.
    pub compensations: Vec<(u64, Visit)>,
}

/// A tenant's events, from the moment of [`Tenant::subscribe`].
///
/// ```no_run
/// # async fn example(acme: stepbox::Tenant) {
/// let mut events = acme.subscribe();
/// while let Some(event) = events.next().await {
///     if event.run.status == stepbox::RunStatus::Parked {
///         eprintln!("run {} needs a person", event.run.id);
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Events {
    receiver: broadcast::Receiver<Arc<RunEvent>>,
    stop: tokio_util::sync::CancellationToken,
    missed: u64,
}

impl Events {
    /// The next event, or `None` once the tenant has stopped. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Arc<RunEvent>> {
        loop {
            match self.stop.run_until_cancelled(self.receiver.recv()).await? {
                Err(broadcast::error::RecvError::Lagged(missed)) => self.missed += missed,
                event => return event.ok(),
            }
        }
    }

    /// How many events were dropped so far because this subscriber was more than 4,096 behind. Runs never wait for one.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

pub(crate) fn no_run(id: &str) -> Error {
    Error::NotFound(format!("there is no run {}", quote(id)))
}

pub(crate) fn parse_id(id: &str) -> Result<RunId> {
    RunId::parse(id).ok_or_else(|| no_run(id))
}

impl Tenant {
    /// A run, with the newest 1,000 entries of its history, or as many as fit in 64 MiB.
    pub async fn run(&self, id: &str) -> Result<Run> {
        Ok(masked(self.space.unmasked(parse_id(id)?, PAGE).await?, &self.space.access()))
    }

    /// Up to `limit` entries of a run's history from the place `from` on, and at most 1,000.
    pub async fn steps(&self, id: &str, from: u64, limit: u32) -> Result<Vec<Visit>> {
        let (store, run) = (&self.space.host.store, parse_id(id)?);
        store
            .tenant_of(run)
            .await
            .map_err(Error::store)?
            .filter(|tenant| tenant == self.name())
            .ok_or_else(|| no_run(id))?;
        let mut visits =
            store.visits(run, from..from.saturating_add(limit.min(PAGE).into())).await.map_err(Error::store)?;
        visits.iter_mut().for_each(|visit| mask_visit(visit, &self.space.access()));
        Ok(visits)
    }

    /// One page of the runs that `filter` matches.
    pub async fn runs(&self, filter: &RunFilter) -> Result<RunPage> {
        let RunFilter { status, flow, step, code, key, since, unsettled, cursor, limit } = filter.clone();
        let before = cursor
            .map(|cursor| RunId::parse(&cursor).ok_or_else(|| Error::Invalid("this cursor is not valid".into())))
            .transpose()?;
        let limit = limit.unwrap_or(100).clamp(1, PAGE);
        let filter = Filter {
            statuses: status,
            flow,
            step,
            code,
            key,
            since,
            unsettled,
            before,
            limit: limit + 1,
            key_prefix: None,
        };
        let mut runs = self.space.host.store.runs(self.name(), &filter).await.map_err(Error::store)?;
        let more = runs.len() > limit as usize;
        runs.truncate(limit as usize);
        runs.iter_mut().flat_map(|run| &mut run.error).for_each(|error| self.space.access().mask_failure(error));
        Ok(RunPage { cursor: runs.last().filter(|_| more).map(|run| run.id.clone()), runs })
    }

    /// Waits until a run has ended or parked.
    pub async fn finished(&self, id: &str) -> Result<Run> {
        let run = parse_id(id)?;
        let mut watch = Watch::new(&self.space, run);
        loop {
            let status = self.space.unmasked(run, 0).await?.status;
            if status.has_ended() || status == RunStatus::Parked {
                return self.run(id).await;
            }
            self.space
                .stop
                .run_until_cancelled(watch.receiver.changed())
                .await
                .and_then(Result::ok)
                .ok_or_else(Error::stopping)?;
        }
    }

    /// Hears of every commit that this host makes of the tenant's runs.
    pub fn subscribe(&self) -> Events {
        Events { receiver: self.space.events.subscribe(), stop: self.space.stop.clone(), missed: 0 }
    }
}

/// Rung when its run ends or parks.
struct Watch<'a> {
    space: &'a Space,
    id: RunId,
    receiver: watch::Receiver<()>,
}

impl<'a> Watch<'a> {
    fn new(space: &'a Space, id: RunId) -> Self {
        Self { space, id, receiver: space.watched.lock().entry(id).or_default().subscribe() }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.space.watched.lock();
        // Let go of the channel under the lock, so that the last of several watchers knows that it is the last.
        self.receiver = watch::channel(()).1;
        if watched.get(&self.id).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.id);
        }
    }
}

impl Space {
    pub(crate) async fn unmasked(&self, id: RunId, visits: u32) -> Result<Run> {
        let stored = self
            .host
            .store
            .shown(&self.name, id, visits)
            .await
            .map_err(Error::store)?
            .ok_or_else(|| no_run(&id.to_string()))?;
        Ok(Machine::restore(&stored.state, &stored.parts).map_err(Error::unreadable)?.view(stored.visits))
    }

    /// The run's whole state, without its flow.
    pub(crate) async fn restored(&self, id: RunId) -> Result<(Machine, StoredRun)> {
        let stored = self
            .host
            .store
            .state(&self.name, id)
            .await
            .map_err(Error::store)?
            .ok_or_else(|| no_run(&id.to_string()))?;
        Ok((Machine::restore(&stored.state, &stored.parts).map_err(Error::unreadable)?, stored))
    }

    /// Gives `machine` its flow.
    pub(crate) async fn bind(&self, machine: &mut Machine) -> Result<Arc<super::flows::Deployed>> {
        let (name, version, upgrades) = machine.pinned();
        let deployed = self.upgraded(name, version, upgrades).await?;
        let flow = deployed.flow.clone();
        if machine.has_grown() {
            let mut copy = machine.clone();
            *machine = self.checking(move || copy.bind(flow).map(|()| copy)).await?.map_err(Error::Conflict)?;
        } else {
            machine.bind(flow).map_err(Error::Conflict)?;
        }
        Ok(deployed)
    }

    /// A copy of the run as last committed, to ask questions of.
    pub(crate) async fn bound(&self, id: RunId) -> Result<Machine> {
        let (mut machine, _) = self.restored(id).await?;
        self.bind(&mut machine).await?;
        Ok(machine)
    }
}

pub(crate) fn masked(mut run: Run, access: &Access) -> Run {
    if access.has_secrets() {
        [&mut run.input, &mut run.record].into_iter().for_each(|value| mask_value(value, access));
        run.error.iter_mut().for_each(|error| access.mask_failure(error));
        run.unsettled.iter_mut().for_each(|write| access.mask(&mut write.target));
        run.steps.iter_mut().for_each(|visit| mask_visit(visit, access));
    }
    run
}

fn mask_value(value: &mut Arc<Value>, access: &Access) {
    access.mask_value(Arc::make_mut(value));
}

/// Attempts' logs and errors were masked before they were stored. Values were not, since later steps need them.
pub(crate) fn mask_visit(visit: &mut Visit, access: &Access) {
    if access.has_secrets() {
        visit.with.iter_mut().chain(&mut visit.output).for_each(|value| mask_value(value, access));
        visit.error.iter_mut().for_each(|error| access.mask_failure(error));
        visit.attempts.iter_mut().flat_map(|attempt| &mut attempt.error).for_each(|error| access.mask_failure(error));
        visit.compensation.iter_mut().for_each(|compensation| mask_visit(compensation, access));
    }
}

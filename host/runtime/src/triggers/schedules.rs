//! Stored schedules. Only the time of each one's next tick is in memory. A tick's run has the key `schedule:NAME:TICK`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox_core::coordination::KeyOwner;
use stepbox_core::failure::Failure;
use stepbox_core::flow::Cron;
use stepbox_core::json::Json;
use stepbox_core::machine::Start;
use stepbox_core::units::{after, until};
use stepbox_store::Registry;

use crate::backlog::Scope;
use crate::clock::LONGEST_SLEEP;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::runs::context::RunContext;
use crate::runs::start;

const AFTER_ERROR: Duration = Duration::from_secs(1);

const PAGE_SIZE: u32 = 500;

/// Enough for their commits to share an fsync.
const STARTED_AT_ONCE: usize = 64;

/// A schedule as the registry has it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub flow: String,
    pub cron: String,
    pub timezone: String,
    pub input: Json,
    pub paused: bool,
    /// When it was last changed. No earlier tick is caught up on.
    pub since: Timestamp,
}

impl Entry {
    pub(crate) fn read(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(Error::unreadable)
    }

    pub(crate) fn to_cron(&self) -> Result<Cron> {
        Ok(Cron { input: self.input.clone(), ..Cron::parse(&self.cron, &self.timezone).map_err(Error::Invalid)? })
    }

    /// The last tick up to `now`, unless it is too old to start a run. Past `keep`, its run may have been removed, and
    /// its key with it.
    fn tick_to_catch_up(&self, cron: &Cron, now: Timestamp, keep: Duration) -> Option<Timestamp> {
        cron.latest(now).filter(|tick| *tick > self.since && until(*tick, now) < cron.catch_up.min(keep))
    }
}

/// When the stored schedule is first to be looked at. `None` if it is paused, or cannot be read.
fn first_look(json: &str, now: Timestamp, keep: Duration) -> Option<Timestamp> {
    let entry = Entry::read(json).ok().filter(|entry| !entry.paused)?;
    let cron = entry.to_cron().ok()?;
    entry.tick_to_catch_up(&cron, now, keep).or_else(|| cron.next(now))
}

#[derive(Default)]
struct Timetable {
    by_time: BTreeSet<(Timestamp, Arc<str>)>,
    by_name: HashMap<Arc<str>, Timestamp>,
}

impl Timetable {
    fn set(&mut self, name: Arc<str>, time: Option<Timestamp>) {
        if let Some(earlier) = self.by_name.remove(&name) {
            self.by_time.remove(&(earlier, name.clone()));
        }
        if let Some(time) = time {
            self.by_time.insert((time, name.clone()));
            self.by_name.insert(name, time);
        }
    }

    async fn follow_changes(&mut self, env: &TenantEnv) -> Result<()> {
        let Scope::Only(names) = env.backlog.schedules.take() else { return self.read_all(env).await };
        for name in names {
            let stored = env.store().registered(&env.name, Registry::Schedules, &name).await.map_err(Error::store)?;
            let time = stored.and_then(|json| first_look(&json, env.clock().now(), env.policy().limits.keep));
            self.set(name.into(), time);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn read_all(&mut self, env: &TenantEnv) -> Result<()> {
        *self = Self::default();
        let mut last = String::new();
        loop {
            let page = env
                .store()
                .list_registered(&env.name, Registry::Schedules, &last, PAGE_SIZE)
                .await
                .map_err(Error::store)?;
            let Some((name, _)) = page.last() else { return Ok(()) };
            last = name.clone();
            let (now, keep) = (env.clock().now(), env.policy().limits.keep);
            let looks =
                move || Vec::from_iter(page.into_iter().map(|(name, json)| (name, first_look(&json, now, keep))));
            for (name, time) in env.account.cpu.run(looks).await? {
                self.set(name.into(), time);
            }
        }
    }

    async fn tick_some(&mut self, runs: &Arc<RunContext>) {
        let now = runs.env.clock().now();
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now).take(PAGE_SIZE as usize);
        let ticks: Vec<_> = due.map(|(_, name)| named_tick(runs.clone(), name.clone())).collect();
        if ticks.is_empty() {
            return;
        }
        let ticked = stream::iter(ticks).buffer_unordered(STARTED_AT_ONCE).collect::<Vec<_>>();
        let mut has_failed = false;
        for (name, next) in runs.env.account.cpu.pace(Duration::ZERO, Box::pin(ticked)).await {
            let next = next.unwrap_or_else(|error| {
                tracing::debug!(tenant = &*runs.env.name, schedule = &*name, %error, "a tick cannot start its run yet");
                has_failed = true;
                Some(after(now, AFTER_ERROR))
            });
            self.set(name, next);
        }
        // What has stopped one, such as a quota, would stop the others too.
        if has_failed {
            runs.env.clock().sleep(AFTER_ERROR).await;
        }
    }
}

pub(crate) async fn tick_for_ever(runs: Arc<RunContext>) {
    let env = &runs.env;
    let mut timetable = Timetable::default();
    loop {
        if let Err(error) = timetable.follow_changes(env).await {
            tracing::error!(tenant = &*env.name, %error, "cannot read the stored schedules");
            env.clock().sleep(AFTER_ERROR).await;
            env.backlog.schedules.look_everywhere();
            continue;
        }
        timetable.tick_some(&runs).await;
        let Some((next, _)) = timetable.by_time.first() else {
            env.backlog.schedules.added().await;
            continue;
        };
        tokio::select! {
            () = env.clock().sleep(until(env.clock().now(), *next).min(LONGEST_SLEEP)) => {}
            () = env.backlog.schedules.added() => {}
        }
    }
}

async fn named_tick(runs: Arc<RunContext>, name: Arc<str>) -> (Arc<str>, Result<Option<Timestamp>>) {
    let next = tick(&runs, &name).await;
    (name, next)
}

/// Returns the time of the next one.
/// It reads the schedule again, so that one which another host has just paused or deleted starts nothing.
async fn tick(runs: &Arc<RunContext>, name: &str) -> Result<Option<Timestamp>> {
    let env = &runs.env;
    let stored = env.read(env.store().registered(&env.name, Registry::Schedules, name)).await?;
    let Some(entry) = stored.as_deref().map(Entry::read).transpose()?.filter(|entry| !entry.paused) else {
        return Ok(None);
    };
    let (cron, now, policy) = (entry.to_cron()?, env.clock().now(), env.policy());
    if let Some(tick) = entry.tick_to_catch_up(&cron, now, policy.limits.keep)
        && policy.triggers.cron
        && !runs.catalog.flows.is_paused(&entry.flow).await?
    {
        match start_run(runs, name, &entry.flow, cron.input_at(tick), tick).await {
            Err(error @ (Error::Unavailable(_) | Error::OverQuota { .. })) => return Err(error),
            Err(error) => tracing::warn!(tenant = &*env.name, schedule = name, %tick, %error, "a tick starts no run"),
            Ok(()) => {}
        }
    }
    Ok(cron.next(now))
}

async fn start_run(runs: &Arc<RunContext>, name: &str, flow: &str, input: Json, tick: Timestamp) -> Result<()> {
    let flow = runs.catalog.flows.newest(flow).await?;
    let labels = [("schedule".into(), name.into())].into();
    let mut start = Start {
        key: Some(format!("schedule:{name}:{tick}")),
        key_owner: KeyOwner::Trigger,
        labels,
        ..Start::default()
    };
    // The flow may have changed since the schedule was set.
    let input = start::admit(runs, &flow, input.clone(), &start).unwrap_or_else(|why| {
        start.refusal = Some(Failure::permanent("type-mismatch", why.to_string()));
        input
    });
    start::start_or_fail(runs, flow, input, start).await
}

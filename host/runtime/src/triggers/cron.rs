//! Schedules. Nothing is stored for them: a tick's run has the key `cron:FLOW:SCHEDULE:TICK`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::flow::{Cron, Overlap};
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::machine::Start;
use stepbox_core::units::until;
use stepbox_store::{Filter, RunId};

use crate::catalog::flows::LoadedFlow;
use crate::clock::LONGEST_SLEEP;
use crate::error::{Error, Result};
use crate::retry::Backoff;
use crate::runs::context::RunContext;
use crate::runs::start;

/// A tick this late is on time, even with no catching up.
const ON_TIME: Duration = Duration::from_secs(5);
const PAGE_SIZE: u32 = 1000;

struct Ticker<'a> {
    runs: &'a Arc<RunContext>,
    flow: &'a Arc<LoadedFlow>,
    cron: &'a Cron,
    /// The schedules whose runs hold up a tick: this one, and those that earlier versions of the flow had and this
    /// version lacks. Editing a schedule changes its id, so any of those may be this one as it was. They start no more
    /// runs, so they are looked up only once.
    overlapping_ids: Option<BTreeSet<String>>,
}

pub(super) async fn run(runs: &Arc<RunContext>, flow: &Arc<LoadedFlow>, cron: &Cron) {
    let env = &runs.env;
    let mut ticker = Ticker { runs, flow, cron, overlapping_ids: None };
    let mut handled_until = flow.version.deployed_at;
    let mut backoff = None;
    loop {
        let now = env.clock().now();
        // Past `keep`, a tick's run may have been removed, and its key with it.
        let oldest_allowed = cron.catch_up.min(env.policy().limits.keep).max(ON_TIME);
        if let Some(tick) = cron.latest(now)
            && tick > handled_until
            && until(tick, now) < oldest_allowed
        {
            if let Err(error) = ticker.handle(tick).await {
                let tenant = &*env.name;
                tracing::error!(tenant, flow = flow.flow.name, %tick, %error, "a tick cannot start its run yet");
                let new_backoff = || Backoff::between(Duration::from_millis(500), Duration::from_secs(2));
                backoff.get_or_insert_with(new_backoff).pause(env.clock()).await;
                continue;
            }
            handled_until = tick;
            backoff = None;
        }
        let until_next_tick = cron.next(now).map_or(LONGEST_SLEEP, |next| until(env.clock().now(), next));
        env.clock().sleep(until_next_tick.min(LONGEST_SLEEP)).await;
    }
}

impl Ticker<'_> {
    /// Starts the tick's run, or skips it.
    async fn handle(&mut self, tick: Timestamp) -> Result<()> {
        let key = format!("{}{}:{tick}", self.key_prefix(), self.cron.id);
        if self.cron.overlap == Overlap::Skip
            && let Some(earlier) = self.overlapping_run(tick, &key).await?
        {
            let tenant = &*self.runs.env.name;
            let flow = &self.flow.flow.name;
            let run = earlier.id;
            tracing::warn!(tenant, flow, %tick, run, "a tick is skipped, since an earlier one's run goes on");
            return Ok(());
        }
        let input = start::admit(self.runs, self.flow, self.cron.input_at(tick), &Start::default())?;
        let start = Start { key: Some(key), key_owner: KeyOwner::Trigger, ..Start::default() };
        start::start(self.runs, self.flow.clone(), input, start).await?;
        Ok(())
    }

    /// What the keys of all the flow's schedules begin with.
    fn key_prefix(&self) -> String {
        format!("cron:{}:", self.flow.flow.name)
    }

    /// The run of an earlier tick that was running or waiting at `tick`. `key` is this tick's own, which another host
    /// may have used already.
    async fn overlapping_run(&mut self, tick: Timestamp, key: &str) -> Result<Option<RunSummary>> {
        if self.overlapping_ids.is_none() {
            self.overlapping_ids = Some(self.find_overlapping_ids().await?);
        }
        // A tick that is being caught up on may have been skipped in its time, for a run that has ended since.
        let is_late = until(tick, self.runs.env.clock().now()) > ON_TIME;
        let statuses =
            if is_late { Vec::new() } else { vec![RunStatus::Running, RunStatus::Waiting, RunStatus::Queued] };
        for id in self.overlapping_ids.iter().flatten() {
            let filter = Filter { statuses: statuses.clone(), limit: 1, ..self.filter(&format!("{id}:")) };
            let Some(newest) = self.list(&filter).await?.pop() else { continue };
            let was_under_way = match newest.ended_at {
                Some(ended_at) => ended_at > tick,
                None => newest.status != RunStatus::Parked,
            };
            if was_under_way && newest.key.as_deref() != Some(key) {
                return Ok(Some(newest));
            }
        }
        Ok(None)
    }

    async fn find_overlapping_ids(&self) -> Result<BTreeSet<String>> {
        // The newest runs count whatever their status: one may have ended after a tick that is being caught up on.
        let mut ids = self.schedule_ids(&self.list(&self.filter("")).await?);
        let mut unfinished = Filter { statuses: Filter::unfinished().statuses, ..self.filter("") };
        loop {
            let page = self.list(&unfinished).await?;
            ids.extend(self.schedule_ids(&page));
            unfinished.before = page.last().and_then(|run| RunId::parse(&run.id));
            if page.len() < PAGE_SIZE as usize {
                break;
            }
        }
        // The flow's other schedules are independent of this one.
        for schedule in self.flow.flow.schedules() {
            ids.remove(&schedule.id);
        }
        ids.insert(self.cron.id.clone());
        Ok(ids)
    }

    fn schedule_ids(&self, runs: &[RunSummary]) -> BTreeSet<String> {
        let prefix = self.key_prefix();
        let id_of = |run: &RunSummary| {
            let (id, _tick) = run.key.as_ref()?.strip_prefix(&prefix)?.split_once(':')?;
            Some(id.to_owned())
        };
        runs.iter().filter_map(id_of).collect()
    }

    /// A page of the flow's scheduled runs whose key goes on with `rest`.
    fn filter(&self, rest: &str) -> Filter {
        Filter {
            flow: Some(self.flow.flow.name.clone()),
            trigger_key_prefix: Some(self.key_prefix() + rest),
            limit: PAGE_SIZE,
            ..Filter::default()
        }
    }

    async fn list(&self, filter: &Filter) -> Result<Vec<RunSummary>> {
        self.runs.env.store().runs(&self.runs.env.name, filter).await.map_err(Error::store)
    }
}

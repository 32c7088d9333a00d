//! Gives queued runs their places, and sees to `whenFull`.
//!
//! It only proposes. The store judges each run's turn in the commit with which the run begins, so any number of hosts
//! can do this side by side.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use stepbox_core::coordination::{PlaceLimits, WhenFull, after_key};
use stepbox_core::machine::{Operation, Requester};
use stepbox_core::protocol::Input;
use stepbox_store::{Line, Rival, RunId};
use tokio::sync::oneshot;

use super::context::RunContext;
use super::driver;
use super::operate::operate;
use crate::backlog::Scope;
use crate::error::{Error, Result};

/// Enough for their commits to share an fsync.
const ADMITTED_AT_ONCE: usize = 64;

/// How many runs one flow is given before the next has its turn.
const ROUND: usize = 512;

const AFTER_ERROR: Duration = Duration::from_millis(500);
const SHORT_PAUSE: Duration = Duration::from_millis(20);

/// The keys of a flow to look at.
type Keys = Scope<String>;

struct Dispatcher {
    runs: Arc<RunContext>,
    /// By flow, where the next round over its keys begins, so that they take turns at its `total`.
    next_keys: HashMap<String, String>,
    /// The flows that had no ready run left after their last round. Only a hint can tell of a new one.
    unhindered: HashSet<String>,
    /// Those that a task is seeing to.
    rivals: Arc<Mutex<HashSet<RunId>>>,
}

pub(crate) async fn serve_for_ever(runs: Arc<RunContext>) {
    let env = runs.env.clone();
    let mut dispatcher =
        Dispatcher { runs, next_keys: HashMap::new(), unhindered: HashSet::new(), rivals: Arc::default() };
    loop {
        if let Err(error) = dispatcher.serve_hinted().await {
            if !matches!(error, Error::Unavailable(_)) {
                tracing::error!(tenant = &*env.name, %error, "cannot give queued runs their places");
            }
            env.clock().sleep(AFTER_ERROR).await;
            env.backlog.queues.look_everywhere();
        }
        env.backlog.queues.added().await;
    }
}

/// Lets the queued run `id` begin if it is its turn, and otherwise leaves it to the dispatcher. So whoever has just
/// resumed it finds it under way, even on a host that has no dispatcher.
pub(crate) async fn admit_if_free(runs: &Arc<RunContext>, id: RunId, flow: &str) {
    if let Ok(false) = runs.catalog.flows.is_paused(flow).await
        && let Ok(limits) = limits_of(runs, flow).await
    {
        // The run is on disk as queued, whatever comes of this.
        let _ = admit(runs, id, limits).await;
        // It may have taken the place that the dispatcher had meant for a run of another key.
        if limits.is_some_and(|limits| limits.total.is_some()) {
            runs.env.backlog.queues.add((flow.into(), None));
        }
    }
}

/// Those of the flow's newest version hold for the runs of all its versions.
async fn limits_of(runs: &RunContext, flow: &str) -> Result<Option<PlaceLimits>> {
    Ok(runs.catalog.flows.newest(flow).await?.flow.concurrency.as_ref().map(|concurrency| concurrency.rule.limits))
}

/// Says whether it got an answer. It gets none if another host has changed the run meanwhile. A refusal is no error.
async fn admit(runs: &Arc<RunContext>, id: RunId, limits: Option<PlaceLimits>) -> Result<bool> {
    let (reply, answer) = oneshot::channel();
    driver::send(runs, id, Some(Input::Operation(Box::new(Operation::Admit(limits)), Requester::default(), reply)));
    match answer.await {
        Ok(Err(error @ Error::Unavailable(_))) => Err(error),
        answer => Ok(answer.is_ok()),
    }
}

impl Dispatcher {
    async fn serve_hinted(&mut self) -> Result<()> {
        let mut result = Ok(());
        for (flow, keys) in self.hinted().await? {
            // One flow that cannot be loaded must not hold up the others.
            result = self.serve(&flow, keys).await.and(result);
        }
        result
    }

    async fn hinted(&self) -> Result<BTreeMap<String, Keys>> {
        let env = &self.runs.env;
        let mut flows = BTreeMap::<String, Keys>::new();
        let Scope::Only(hints) = env.backlog.queues.take() else {
            let mut from = String::new();
            while let Some(flow) = env.store().next_flow_with_queue(&env.name, &from).await.map_err(Error::store)? {
                from = after_key(&flow);
                flows.insert(flow, Scope::Everywhere);
            }
            return Ok(flows);
        };
        for (flow, key) in hints {
            match (flows.entry(flow).or_insert_with(|| Scope::Only(BTreeSet::new())), key) {
                (Scope::Only(keys), Some(key)) => {
                    keys.insert(key);
                }
                (keys, _) => *keys = Scope::Everywhere,
            }
        }
        Ok(flows)
    }

    async fn serve(&mut self, flow: &str, keys: Keys) -> Result<()> {
        if self.next_key(flow, "").await?.is_none() {
            self.next_keys.remove(flow);
            self.unhindered.remove(flow);
            return Ok(());
        }
        if self.runs.catalog.flows.is_paused(flow).await? {
            return Ok(());
        }
        let limits = limits_of(&self.runs, flow).await?;
        let held_back = self.see_to_rivals(flow, limits).await?;

        let (mut ready, is_all) = self.choose(flow, &keys, limits).await?;
        ready.retain(|run| !held_back.contains(run));
        let all_have_answered = self.admit_all(ready, limits).await?;
        let env = &self.runs.env;
        if !all_have_answered {
            env.clock().sleep(SHORT_PAUSE).await;
        }
        if is_all && all_have_answered {
            return Ok(());
        }
        match keys {
            Scope::Only(keys) => {
                for key in keys {
                    env.backlog.queues.add((flow.into(), Some(key)));
                }
            }
            Scope::Everywhere => env.backlog.queues.add((flow.into(), None)),
        }
        Ok(())
    }

    /// The runs to admit now, and whether that is all for which there is room.
    async fn choose(&mut self, flow: &str, keys: &Keys, limits: Option<PlaceLimits>) -> Result<(Vec<RunId>, bool)> {
        let env = self.runs.env.clone();
        let total = limits.and_then(|limits| limits.total);
        let mut room = usize::MAX;
        if let Some(total) = total {
            let holding = env.read(env.store().holding(&env.name, flow)).await?;
            room = total.saturating_sub(holding) as usize;
        }
        // A place that one key frees may be another's, if that was kept waiting by `total`. Only a host that has no
        // peers can tell.
        let was_unhindered = self.unhindered.remove(flow);
        if let Scope::Only(keys) = keys
            && (total.is_none() || was_unhindered)
        {
            let ready = self.ready_under(flow, keys, limits).await?;
            if ready.len() <= room {
                if was_unhindered {
                    self.unhindered.insert(flow.into());
                }
                return Ok((ready, true));
            }
        }

        let ready = self.ready_in_turns(flow, limits, room.min(ROUND)).await?;
        let is_all = ready.len() < ROUND;
        if is_all && ready.len() < room && !env.store().is_shared() {
            self.unhindered.insert(flow.into());
        }
        Ok((ready, is_all))
    }

    async fn next_key(&self, flow: &str, from: &str) -> Result<Option<String>> {
        let env = &self.runs.env;
        env.read(env.store().next_key_with_queue(Line { tenant: &env.name, flow, key: from })).await
    }

    /// The queued runs that the limit of `key` has room for.
    async fn ready(&self, flow: &str, key: &str, limits: Option<PlaceLimits>) -> Result<VecDeque<RunId>> {
        let env = &self.runs.env;
        let limit = limits.map_or(u32::MAX, |limits| limits.per_key);
        let front = env.read(env.store().front(Line { tenant: &env.name, flow, key }, limit)).await?;
        Ok(front.iter().filter(|entry| !entry.is_holding).map(|entry| entry.run).collect())
    }

    async fn ready_under(
        &self,
        flow: &str,
        keys: &BTreeSet<String>,
        limits: Option<PlaceLimits>,
    ) -> Result<Vec<RunId>> {
        let mut ready = Vec::new();
        for key in keys {
            ready.extend(self.ready(flow, key, limits).await?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(ready)
    }

    /// Up to `room` ready runs: one of each key in turn, from where the last round ended.
    async fn ready_in_turns(&mut self, flow: &str, limits: Option<PlaceLimits>, room: usize) -> Result<Vec<RunId>> {
        let first = self.next_keys.get(flow).cloned().unwrap_or_default();
        let mut lines = VecDeque::new();
        for (mut from, end) in [(first.clone(), None), (String::new(), Some(&first))] {
            while lines.len() < room
                && let Some(key) = self.next_key(flow, &from).await?
                && end.is_none_or(|end| key < *end)
            {
                from = after_key(&key);
                let ready = self.ready(flow, &key, limits).await?;
                if !ready.is_empty() {
                    lines.push_back((from.clone(), ready));
                }
                tokio::task::coop::consume_budget().await;
            }
        }

        let mut chosen = Vec::new();
        while chosen.len() < room
            && let Some((next_key, mut ready)) = lines.pop_front()
        {
            if let Some(run) = ready.pop_front() {
                chosen.push(run);
                self.next_keys.insert(flow.into(), next_key.clone());
                lines.push_back((next_key, ready));
            }
        }
        Ok(chosen)
    }

    /// Says whether all have answered.
    async fn admit_all(&self, ready: Vec<RunId>, limits: Option<PlaceLimits>) -> Result<bool> {
        let admit_when_there_is_room = |id| {
            let runs = self.runs.clone();
            async move {
                while !runs.has_room() {
                    runs.env.clock().sleep(SHORT_PAUSE).await;
                }
                admit(&runs, id, limits).await
            }
        };
        let results: Vec<_> =
            stream::iter(ready).map(admit_when_there_is_room).buffer_unordered(ADMITTED_AT_ONCE).collect().await;
        let mut all_have_answered = true;
        for has_answered in results {
            all_have_answered &= has_answered?;
        }
        Ok(all_have_answered)
    }

    /// Each gets a task, since a run on another host may take long to be handed over. Returns those that must not begin
    /// before their task has decided.
    async fn see_to_rivals(&self, flow: &str, limits: Option<PlaceLimits>) -> Result<HashSet<RunId>> {
        let env = &self.runs.env;
        let mut held_back = HashSet::new();
        for rival in env.store().rivals(&env.name, flow).await.map_err(Error::store)? {
            held_back.insert(rival.run);
            if !self.rivals.lock().insert(rival.run) {
                continue;
            }
            let (runs, rivals, flow) = (self.runs.clone(), self.rivals.clone(), flow.to_owned());
            env.spawn_until_stopped(async move {
                if let Err(error) = see_to_rival(&runs, &flow, &rival, limits).await {
                    let tenant = &*runs.env.name;
                    tracing::warn!(tenant, flow, run = %rival.run, %error, "`whenFull` cannot be seen to yet");
                    runs.env.clock().sleep(AFTER_ERROR).await;
                }
                rivals.lock().remove(&rival.run);
                runs.env.backlog.queues.add((flow, Some(rival.key)));
            });
        }
        Ok(held_back)
    }
}

async fn see_to_rival(runs: &Arc<RunContext>, flow: &str, rival: &Rival, limits: Option<PlaceLimits>) -> Result<()> {
    let env = &runs.env;
    let line =
        env.store().front(Line { tenant: &env.name, flow, key: &rival.key }, u32::MAX).await.map_err(Error::store)?;
    let position = line.iter().position(|entry| entry.run == rival.run && !entry.is_holding).unwrap_or(0);
    let mut too_many = limits.map_or(0, |limits| (position + 1).saturating_sub(limits.per_key as usize));

    if rival.when_full == WhenFull::Skip && too_many > 0 {
        displace(runs, rival.run, format!("skip, since run {} has its key", line[0].run)).await?;
    } else {
        for earlier in &line[..position] {
            if too_many > 0 && displace(runs, earlier.run, format!("replace with run {}", rival.run)).await? {
                too_many -= 1;
            }
        }
    }
    env.store().settle_rival(&env.name, rival.run).await.map_err(Error::store)
}

/// Says whether the run is going to leave its line. One that is parked, or cannot be read, is not.
async fn displace(runs: &Arc<RunContext>, id: RunId, action: String) -> Result<bool> {
    match operate(runs, id, Operation::Displace(action), Requester::default()).await {
        Ok(()) | Err(Error::NotFound(_)) => Ok(true),
        Err(error @ Error::Unavailable(_)) => Err(error),
        Err(_) => Ok(false),
    }
}

//! Hands on published events: wakes the runs that wait for them, and then starts those that they trigger.
//!
//! An event moves to its next stage only afterwards, so after a crash either is done again. That changes nothing: a
//! triggered run has the key `event:FLOW:SEQUENCE`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stepbox_core::coordination::{Event, KeyOwner};
use stepbox_core::machine::Start;
use stepbox_store::EventStage;
use tokio::sync::Notify;

use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::runs::context::RunContext;
use crate::runs::start;

/// Enough for their commits to share an fsync.
const STARTED_AT_ONCE: usize = 64;

const AFTER_ERROR: Duration = Duration::from_millis(500);

pub(crate) async fn wake_for_ever(runs: Arc<RunContext>) {
    for_ever(&runs, &runs.env.backlog.events_to_wake, || wake_some(&runs)).await;
}

pub(crate) async fn trigger_for_ever(runs: Arc<RunContext>) {
    for_ever(&runs, &runs.env.backlog.events_to_trigger, || trigger_some(&runs)).await;
}

/// `hand_on_some` says whether there were any.
async fn for_ever<F: Future<Output = Result<bool>>>(runs: &RunContext, bell: &Notify, hand_on_some: impl Fn() -> F) {
    let env = &runs.env;
    loop {
        match hand_on_some().await {
            Ok(true) => {}
            Ok(false) => bell.notified().await,
            Err(Error::OverQuota { retry_after, .. }) => env.clock().sleep(retry_after.min(AFTER_ERROR)).await,
            Err(error) => {
                if !matches!(error, Error::Unavailable(_)) {
                    tracing::error!(tenant = &*env.name, %error, "cannot hand on events");
                }
                env.clock().sleep(AFTER_ERROR).await;
            }
        }
    }
}

pub(crate) async fn wake_some(runs: &RunContext) -> Result<bool> {
    let env = &runs.env;
    let events = env.store().events_at(&env.name, EventStage::ToWake).await.map_err(Error::store)?;
    let Some(last) = events.last() else { return Ok(false) };
    env.store().wake_waiters(&env.name, &events).await.map_err(Error::store)?;
    runs.alarm.ring_no_later_than(env.clock().now());

    let triggered = runs.catalog.flows.triggered_by_events().await?;
    let triggers_any = events.iter().any(|event| triggered.iter().any(|flow| flow.events.contains(&event.name)));
    let next = if triggers_any { EventStage::ToTrigger } else { EventStage::Done };
    env.store().move_events(&env.name, last.sequence, EventStage::ToWake, next).await.map_err(Error::store)?;
    if triggers_any {
        env.backlog.events_to_trigger.notify_one();
    }
    Ok(true)
}

async fn trigger_some(runs: &Arc<RunContext>) -> Result<bool> {
    let env = &runs.env;
    let events = env.store().events_at(&env.name, EventStage::ToTrigger).await.map_err(Error::store)?;
    let Some(last) = events.last().map(|event| event.sequence) else { return Ok(false) };
    let events: Vec<_> = events.into_iter().map(Arc::new).collect();

    let mut sequences = Vec::new();
    for version in runs.catalog.flows.triggered_by_events().await?.iter() {
        let own: Vec<_> = events.iter().filter(|event| version.events.contains(&event.name)).cloned().collect();
        if own.is_empty() {
            continue;
        }
        match runs.catalog.flows.get(&version.name, Some(version.version)).await {
            Ok(flow) => sequences.extend(
                in_order(&flow, own).into_iter().map(|events| trigger_each(runs.clone(), flow.clone(), events)),
            ),
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(error) => {
                let tenant = &*env.name;
                let flow = &version.name;
                tracing::error!(tenant, flow, %error, "a flow cannot be loaded, so its triggers are off");
            }
        }
    }
    let results: Vec<_> = stream::iter(sequences).buffer_unordered(STARTED_AT_ONCE).collect().await;
    results.into_iter().collect::<Result<()>>()?;
    env.store().move_events(&env.name, last, EventStage::ToTrigger, EventStage::Done).await.map_err(Error::store)?;
    Ok(true)
}

/// Groups the events whose runs must start one after the other: those of one key, if the flow queues or debounces.
fn in_order(flow: &LoadedFlow, events: Vec<Arc<Event>>) -> Vec<Vec<Arc<Event>>> {
    if flow.flow.concurrency.is_none() && flow.flow.debounce.is_none() {
        return events.into_iter().map(|event| vec![event]).collect();
    }
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        by_key.entry(event.key.clone()).or_default().push(event);
    }
    by_key.into_values().collect()
}

async fn trigger_each(runs: Arc<RunContext>, flow: Arc<LoadedFlow>, events: Vec<Arc<Event>>) -> Result<()> {
    for event in events {
        trigger(&runs, &flow, event).await?;
    }
    Ok(())
}

async fn trigger(runs: &Arc<RunContext>, loaded: &Arc<LoadedFlow>, event: Arc<Event>) -> Result<()> {
    let key = Some(format!("event:{}:{}", loaded.flow.name, event.sequence));
    let start = Start { key, key_owner: KeyOwner::Trigger, chain: event.chain, ..Start::default() };
    let (flow, policy) = (loaded.flow.clone(), runs.env.policy());
    let decide = move || {
        let trigger = flow.event_triggers().find(|trigger| trigger.name == event.name)?;
        let event = event.to_value();
        match trigger.input_for(&event, &flow, &policy) {
            Ok(input) => Some((input?.compacted(), None)),
            Err(refusal) => Some((event["payload"].clone(), Some(refusal.with_detail(event.to_string())))),
        }
    };
    let Some((input, refusal)) = runs.env.account.cpu.run(decide).await? else { return Ok(()) };
    start::start_or_fail(runs, loaded.clone(), input, Start { refusal, ..start }).await
}

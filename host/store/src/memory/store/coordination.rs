//! Places and events.

use async_trait::async_trait;
use stepbox_core::coordination::{AwaitedEvent, Event};

use super::MemoryStore;
use crate::model::{Blocker, EventStage, InLine, Line, Result, Rival, RunId, run_key};
use crate::traits::{EventStore, PlaceStore};

#[async_trait]
impl PlaceStore for MemoryStore {
    async fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<InLine>> {
        self.read(|database, _| database.coordination(line.tenant).line(line, limit)).await
    }

    async fn debounced(&self, line: Line<'_>) -> Result<Option<RunId>> {
        self.read(|database, _| database.coordination(line.tenant).debounced(line)).await
    }

    async fn next_flow_with_queue(&self, tenant: &str, from: &str) -> Result<Option<String>> {
        self.read(|database, _| {
            let flows = database.coordination(tenant).queued().map(|(flow, _)| flow);
            flows.filter(|flow| *flow >= from).min().map(String::from)
        })
        .await
    }

    async fn next_key_with_queue(&self, from: Line<'_>) -> Result<Option<String>> {
        self.read(|database, _| {
            let later = database
                .coordination(from.tenant)
                .queued()
                .filter(|(flow, key)| *flow == from.flow && *key >= from.key);
            later.map(|(_, key)| key).min().map(String::from)
        })
        .await
    }

    async fn holding(&self, tenant: &str, flow: &str) -> Result<u32> {
        self.read(|database, _| database.coordination(tenant).holders(flow).count() as u32).await
    }

    async fn rivals(&self, tenant: &str, flow: &str) -> Result<Vec<Rival>> {
        self.read(|database, _| database.coordination(tenant).rivals(flow)).await
    }

    async fn settle_rival(&self, tenant: &str, run: RunId) -> Result<()> {
        self.change(|database| database.change_coordination(tenant, |coordination| coordination.settle_rival(run)))
    }

    async fn blockers(&self, tenant: &str) -> Result<Vec<Blocker>> {
        self.read(|database, _| database.blockers(tenant)).await
    }
}

#[async_trait]
impl EventStore for MemoryStore {
    async fn next_event(&self, tenant: &str, awaited: &AwaitedEvent) -> Result<Option<Event>> {
        self.read(|database, _| database.coordination(tenant).next_event(awaited)).await
    }

    async fn events(&self, tenant: &str, name: &str, key: Option<&str>, before: i64, limit: u32) -> Result<Vec<Event>> {
        let is_wanted =
            |event: &&Event| event.name == name && key.is_none_or(|key| event.key == key) && event.sequence < before;
        self.read(|database, _| {
            database.coordination(tenant).events().rev().filter(is_wanted).take(limit as usize).cloned().collect()
        })
        .await
    }

    async fn fingerprint_of_event(&self, tenant: &str, key: &str) -> Result<Option<String>> {
        self.read(|database, _| database.fingerprint(tenant, &run_key::of_event(key))).await
    }

    async fn events_at(&self, tenant: &str, stage: EventStage) -> Result<Vec<Event>> {
        self.read(|database, _| database.coordination(tenant).events_at(stage)).await
    }

    async fn wake_waiters(&self, tenant: &str, events: &[Event]) -> Result<()> {
        self.change(|database| database.wake_waiters(tenant, events))
    }

    async fn move_events(&self, tenant: &str, last: i64, from: EventStage, to: EventStage) -> Result<()> {
        self.change(|database| {
            database.change_coordination(tenant, |coordination| coordination.move_events(last, from, to))
        })
    }
}

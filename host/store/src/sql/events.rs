//! The tables `events`, `waits` and `aliases`.
//!
//! No run misses an event. One that is committed before a run's waits is found by the run's own commit, which then
//! leaves the run due. One that is committed after them stays at [`EventStage::ToWake`] until its waiters have been
//! woken.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use stepbox_core::coordination::{AwaitedEvent, Event};

use super::backend::{Backend, Sweep, delete_and_free};
use super::row::{FromRow, Row};
use super::value::{Query, query};
use crate::judge::Changes;
use crate::model::{Commit, EventStage, MAX_SWEPT, Result, Retention, RunId, run_key, size_of_event};
use crate::traits::EventStore;

const COLUMNS: &str = "name, key, payload, sequence, chain";

/// How many events are handed on at once.
const BATCH: u32 = 100;

const WAKE: &str = "UPDATE runs SET wake = started WHERE id = ?1 AND status || '' IN ('waiting', 'parked')";

pub(crate) fn last_event_query(tenant: &str) -> Query {
    query!("SELECT sequence FROM events WHERE tenant = ?1 ORDER BY sequence DESC LIMIT 1", tenant)
}

pub(super) fn fingerprint_query(tenant: &str, stored_key: &str) -> Query {
    query!("SELECT fingerprint FROM aliases WHERE tenant = ?1 AND key = ?2", tenant, stored_key)
}

/// They must come after the rows of the commit's runs.
pub(crate) fn writes(commit: &Commit, changes: &Changes<'_>) -> Vec<Query> {
    let tenant = &*commit.tenant;
    let mut writes = Vec::new();
    for alias in &commit.aliases {
        let sql = "INSERT INTO aliases VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        writes.push(query!(sql, tenant, alias.key, alias.run, alias.fingerprint, alias.at, alias.size()));
    }
    for (sequence, event) in &changes.events {
        let sql = "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        let stage = EventStage::ToWake as i64;
        writes.push(query!(
            sql,
            tenant,
            sequence,
            event.name,
            event.key,
            event.chain,
            stage,
            size_of_event(event),
            event.payload
        ));
    }
    for run in &commit.runs {
        let Some(awaited) = &run.checkpoint.coordination.awaited else { continue };
        writes.push(query!("DELETE FROM waits WHERE run = ?1", run.id));
        for AwaitedEvent { name, key, after } in awaited {
            writes.push(query!("INSERT INTO waits VALUES (?1, ?2, ?3, ?4, ?5)", tenant, name, key, run.id, after));
            let has_come = "SELECT 1 FROM events WHERE tenant = ?2 AND name = ?3 AND key = ?4 AND sequence > ?5";
            writes.push(query!(format!("{WAKE} AND EXISTS ({has_come})"), run.id, tenant, name, key, after));
        }
    }
    writes
}

/// The events and the aliases that `retention` no longer keeps.
pub(super) fn expired(tenant: &str, retention: &Retention) -> [Sweep; 2] {
    let waiter = "SELECT 1 FROM waits WHERE waits.tenant = ?1 AND waits.name = events.name AND waits.key = events.key \
                  AND past < sequence";
    let events = format!(
        "SELECT sequence FROM events WHERE tenant = ?1 AND stage = 0 AND sequence < ?2 AND NOT EXISTS ({waiter}) \
         ORDER BY sequence LIMIT ?3"
    );
    let aliases = "SELECT key FROM aliases WHERE tenant = ?1 AND at < ?2 ORDER BY at, key LIMIT ?3";
    let candidates = [
        ("events", "sequence", query!(events, tenant, retention.events_cutoff, BATCH)),
        ("aliases", "key", query!(aliases, tenant, retention.cutoff, MAX_SWEPT)),
    ];
    candidates.map(|(table, column, search)| {
        let rows = format!("{table} WHERE tenant = ?1 AND {column} IN ({})", search.sql);
        Sweep { removals: delete_and_free(&search, "size", &rows), search }
    })
}

#[async_trait]
impl<B: Backend> EventStore for B {
    async fn next_event(&self, tenant: &str, awaited: &AwaitedEvent) -> Result<Option<Event>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM events WHERE tenant = ?1 AND name = ?2 AND key = ?3 AND sequence > ?4 \
             ORDER BY sequence LIMIT 1"
        );
        self.find(query!(sql, tenant, awaited.name, awaited.key, awaited.after)).await?.first()
    }

    async fn events(&self, tenant: &str, name: &str, key: Option<&str>, before: i64, limit: u32) -> Result<Vec<Event>> {
        let mut query = query!("", tenant, name, before, limit);
        let of_key = key.map(|key| format!(" AND key = {}", query.bind(key))).unwrap_or_default();
        let sql = format!(
            "SELECT {COLUMNS} FROM events WHERE tenant = ?1 AND name = ?2{of_key} AND sequence < ?3 \
             ORDER BY sequence DESC LIMIT ?4"
        );
        self.read(query.with_sql(sql)).await?.all()
    }

    async fn fingerprint_of_event(&self, tenant: &str, key: &str) -> Result<Option<String>> {
        self.find(fingerprint_query(tenant, &run_key::of_event(key))).await?.first()
    }

    async fn events_at(&self, tenant: &str, stage: EventStage) -> Result<Vec<Event>> {
        let sql =
            format!("SELECT {COLUMNS} FROM events WHERE tenant = ?1 AND stage = ?2 ORDER BY sequence LIMIT {BATCH}");
        self.read(query!(sql, tenant, (stage as i64))).await?.all()
    }

    async fn wake_waiters(&self, tenant: &str, events: &[Event]) -> Result<()> {
        let sql = "SELECT run FROM waits WHERE tenant = ?1 AND name = ?2 AND key = ?3 AND past < ?4 AND run > ?5 \
            ORDER BY run LIMIT ?6";
        let mut newest = BTreeMap::new();
        for event in events {
            newest.insert((&event.name, &event.key), event.sequence);
        }
        // Each with the last run that has been woken for it.
        let mut searches: Vec<_> = newest.into_iter().map(|(event, sequence)| (event, sequence, RunId(0))).collect();
        while !searches.is_empty() {
            let pages = searches
                .iter()
                .map(|((name, key), sequence, last)| query!(sql, tenant, name, key, sequence, last, MAX_SWEPT));
            let pages = self.read_all(pages.collect()).await?;
            let mut waiters = BTreeSet::new();
            for ((event, sequence, _), page) in std::mem::take(&mut searches).into_iter().zip(pages) {
                let page: Vec<RunId> = page.all()?;
                if let Some(last_of_full_page) = page.get(MAX_SWEPT as usize - 1) {
                    searches.push((event, sequence, *last_of_full_page));
                }
                waiters.extend(page);
            }
            // In the order in which commits lock runs too.
            for some in Vec::from_iter(waiters).chunks(MAX_SWEPT as usize) {
                self.write(some.iter().map(|id| query!(WAKE, id)).collect()).await?;
            }
        }
        Ok(())
    }

    async fn move_events(&self, tenant: &str, last: i64, from: EventStage, to: EventStage) -> Result<()> {
        let sql = "UPDATE events SET stage = ?4 WHERE tenant = ?1 AND stage = ?3 AND sequence <= ?2";
        self.write(vec![query!(sql, tenant, last, (from as i64), (to as i64))]).await
    }
}

impl FromRow for Event {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            name: row.read()?,
            key: row.read()?,
            payload: row.read()?,
            sequence: row.read()?,
            chain: row.read()?,
        })
    }
}

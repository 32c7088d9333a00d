//! The table `places`.

use async_trait::async_trait;

use super::backend::Backend;
use super::row::{FromRow, Row};
use super::value::{Query, query};
use crate::model::{Blocker, Error, InLine, Line, MAX_CAUSES, MAX_RUNS_IN_CAUSES, MAX_SWEPT, Result, Rival, RunId};
use crate::places::{PlaceRow, Queue, Totals};
use crate::traits::PlaceStore;

const OF_FLOW: &str = "places WHERE tenant = ?1 AND flow = ?2";
const OF_LINE: &str = "places WHERE tenant = ?1 AND flow = ?2 AND key = ?3";

/// Selects an [`InLine`] for each.
pub(crate) fn front_query(line: Line<'_>, limit: u32) -> Query {
    let sql = format!("SELECT run, turn FROM {OF_LINE} AND turn >= 0 ORDER BY turn, run LIMIT ?4");
    query!(sql, line.tenant, line.flow, line.key, limit)
}

/// Selects a [`Queue`]. Its runs are counted only if its first and last turn are so far apart that it may be full.
pub(crate) fn queue_query(line: Line<'_>, max_queued: u32) -> Query {
    // The condition on `turn` is not that of the index `places_queued`, which is not in the order of turns.
    let end = |order| format!("(SELECT turn FROM {OF_LINE} AND turn >= 1 ORDER BY turn {order} LIMIT 1)");
    let ends = format!("SELECT coalesce({}, 1) AS front, coalesce({}, 0) AS back", end("ASC"), end("DESC"));
    let count = format!("(SELECT count(*) FROM {OF_LINE} AND turn >= 1)");
    let sql = format!(
        "SELECT back, CASE WHEN back - front + 1 < ?4 THEN back - front + 1 ELSE {count} END FROM ({ends}) AS ends"
    );
    query!(sql, line.tenant, line.flow, line.key, max_queued)
}

/// Selects [`Totals`].
pub(crate) fn totals_query(line: Line<'_>, total: u32) -> Query {
    let count = |turns| format!("(SELECT count(*) FROM (SELECT 1 FROM {OF_FLOW} AND {turns} LIMIT ?3) AS counted)");
    query!(format!("SELECT {}, {}", count("turn = 0"), count("turn > 0")), line.tenant, line.flow, total)
}

pub(crate) fn debounced_query(line: Line<'_>) -> Query {
    query!(format!("SELECT run FROM {OF_LINE} AND turn = -1"), line.tenant, line.flow, line.key)
}

pub(crate) fn write(row: &PlaceRow<'_>) -> Query {
    let Some(turn) = row.turn else { return query!("DELETE FROM places WHERE run = ?1", row.run) };
    let sql = "INSERT INTO places VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
               ON CONFLICT (run) DO UPDATE SET key = excluded.key, turn = excluded.turn, rival = excluded.rival";
    query!(sql, row.run, row.line.tenant, row.line.flow, row.line.key, turn, row.rival.map(|rival| rival.as_str()))
}

#[async_trait]
impl<B: Backend> PlaceStore for B {
    async fn front(&self, line: Line<'_>, limit: u32) -> Result<Vec<InLine>> {
        let query = front_query(line, limit);
        if limit <= MAX_SWEPT { self.find(query).await?.all() } else { self.read(query).await?.all() }
    }

    async fn debounced(&self, line: Line<'_>) -> Result<Option<RunId>> {
        self.find(debounced_query(line)).await?.first()
    }

    async fn next_flow_with_queue(&self, tenant: &str, from: &str) -> Result<Option<String>> {
        let sql = "SELECT flow FROM places WHERE tenant = ?1 AND flow >= ?2 AND turn > 0 ORDER BY flow LIMIT 1";
        self.find(query!(sql, tenant, from)).await?.first()
    }

    async fn next_key_with_queue(&self, from: Line<'_>) -> Result<Option<String>> {
        let sql = format!("SELECT key FROM {OF_FLOW} AND key >= ?3 AND turn > 0 ORDER BY key LIMIT 1");
        self.find(query!(sql, from.tenant, from.flow, from.key)).await?.first()
    }

    async fn holding(&self, tenant: &str, flow: &str) -> Result<u32> {
        let count = query!(format!("SELECT count(*) FROM {OF_FLOW} AND turn = 0"), tenant, flow);
        Ok(self.read(count).await?.first()?.unwrap_or(0))
    }

    async fn rivals(&self, tenant: &str, flow: &str) -> Result<Vec<Rival>> {
        let sql = format!("SELECT run, key, rival FROM {OF_FLOW} AND rival IS NOT NULL ORDER BY run LIMIT {MAX_SWEPT}");
        self.find(query!(sql, tenant, flow)).await?.all()
    }

    async fn settle_rival(&self, _tenant: &str, run: RunId) -> Result<()> {
        self.write(vec![query!("UPDATE places SET rival = NULL WHERE run = ?1", run)]).await
    }

    async fn blockers(&self, tenant: &str) -> Result<Vec<Blocker>> {
        let parked = format!(
            "SELECT id FROM runs WHERE tenant = ?1 AND status = 'parked' ORDER BY id DESC LIMIT {MAX_RUNS_IN_CAUSES}"
        );
        let behind = "places AS other WHERE other.tenant = ?1 AND other.flow = places.flow AND other.key = places.key \
            AND other.turn > 0";
        let blockers = format!(
            "SELECT run, flow, key FROM places WHERE run IN ({parked}) AND EXISTS (SELECT 1 FROM {behind}) \
             ORDER BY run DESC LIMIT {MAX_CAUSES}"
        );
        let sql = format!(
            "SELECT run, flow, key, (SELECT count(*) FROM {behind}) FROM ({blockers}) AS places ORDER BY run DESC"
        );
        self.read(query!(sql, tenant)).await?.all()
    }
}

impl FromRow for InLine {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { run: row.read()?, is_holding: row.read::<i64>()? == 0 })
    }
}

impl FromRow for Queue {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { last_turn: row.read()?, length: row.read()? })
    }
}

impl FromRow for Totals {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { holding: row.read()?, queued: row.read()? })
    }
}

impl FromRow for Rival {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (run, key, when_full): (_, _, String) = row.read()?;
        Ok(Self { run, key, when_full: when_full.parse().map_err(|why: String| Error::Damaged(why.into()))? })
    }
}

impl FromRow for Blocker {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self { run: row.read()?, flow: row.read()?, key: row.read()?, queued: row.read()? })
    }
}

//! Reads of runs.

use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::label::Tag;
use stepbox_core::machine::SHOWN_TABLES;
use stepbox_core::protocol::StoredVersion;
use stepbox_core::recording;

use super::backend::Backend;
use super::events::fingerprint_query;
use super::lists;
use super::queue::stage_pieces;
use super::removal::{self, IS_NOT_DELETED};
use super::row::Rows;
use super::value::query;
use crate::model::{
    Commit, ENGINES, Filter, MAX_HISTORY_BYTES, MAX_SWEPT, Piece, Receipt, Result, Retention, RunId, StoredRun,
    StoredVisit, Usage, run_key,
};
use crate::traits::RunStore;

const PARTS: &str = "SELECT name, key, value FROM parts WHERE run = ?1";
/// How many pieces one statement reads.
const PIECES_AT_ONCE: usize = 32;

#[async_trait]
impl<B: Backend> RunStore for B {
    fn commit(&self, mut commit: Commit) -> Receipt {
        commit.add_padding(B::LAYOUT);
        for stage in stage_pieces(&mut commit) {
            // If one fails, the judge finds its pieces missing.
            drop(self.queue(stage));
        }
        self.queue(commit)
    }

    async fn newest_id(&self) -> Result<RunId> {
        let newest = self.find(query!("SELECT id FROM runs ORDER BY id DESC LIMIT 1")).await?.first()?;
        Ok(newest.unwrap_or(RunId(0)))
    }

    async fn tenant_of(&self, id: RunId) -> Result<Option<String>> {
        self.find(query!(format!("SELECT tenant FROM runs WHERE id = ?1 AND {IS_NOT_DELETED}"), id)).await?.first()
    }

    async fn version(&self, tenant: &str, id: RunId) -> Result<Option<StoredVersion>> {
        let sql =
            format!("SELECT status, {} FROM runs WHERE id = ?1 AND tenant = ?2 AND {IS_NOT_DELETED}", B::REVISION);
        let found = self.find(query!(sql, id, tenant)).await?.first()?;
        Ok(found.map(|(status, revision)| StoredVersion { status, revision }))
    }

    async fn fingerprint_of_start(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<String>> {
        self.find(fingerprint_query(tenant, &run_key::stored(owner, key))).await?.first()
    }

    async fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<RunId>> {
        let [own, shared] = run_key::in_namespace(owner, key);
        let sql = "SELECT id FROM runs WHERE tenant = ?1 AND key IN (?2, ?3) \
            UNION ALL SELECT run FROM aliases WHERE tenant = ?1 AND key = ?2";
        self.find(query!(sql, tenant, own, shared)).await?.first()
    }

    async fn state(&self, tenant: &str, id: RunId) -> Result<Option<StoredRun>> {
        let parts = format!("{PARTS} AND name <> '{}'", recording::TABLE);
        stored_run(self.read_all(vec![self.state_query(tenant, id), query!(parts, id)]).await?)
    }

    async fn shown(&self, tenant: &str, id: RunId, visits: u32) -> Result<Option<StoredRun>> {
        let parts = format!("{PARTS} AND name IN ('{}')", SHOWN_TABLES.join("', '"));
        let history = history_sql("WHERE run = ?1 ORDER BY place DESC LIMIT ?2", "DESC");
        let queries = vec![self.state_query(tenant, id), query!(parts, id), query!(history, id, visits)];
        stored_run(self.read_all(queries).await?)
    }

    async fn visits(&self, id: RunId, places: Range<u64>) -> Result<Vec<StoredVisit>> {
        let sql = history_sql("WHERE run = ?1 AND place >= ?2 AND place < ?3", "ASC");
        self.read(query!(sql, id, places.start, places.end)).await?.all()
    }

    async fn recording(&self, id: RunId, number: u64) -> Result<Option<String>> {
        let sql = "SELECT value FROM parts WHERE run = ?1 AND name = ?2 AND key = ?3";
        self.read(query!(sql, id, recording::TABLE, number.to_string())).await?.first()
    }

    async fn pieces(&self, tenant: &str, digests: &[Digest]) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for some in digests.chunks(PIECES_AT_ONCE) {
            // A short list is repeated, so that there is one statement to prepare.
            let mut query = query!("", tenant);
            let wanted: Vec<_> =
                some.iter().cycle().take(PIECES_AT_ONCE).map(|digest| query.bind(&digest[..])).collect();
            let wanted = wanted.join(", ");
            query.sql = format!("SELECT digest, bytes FROM pieces WHERE tenant = ?1 AND digest IN ({wanted})").into();
            pieces.extend(self.read(query).await?.all::<Piece>()?);
        }
        Ok(pieces)
    }

    async fn runs(&self, tenant: &str, filter: &Filter) -> Result<Vec<RunSummary>> {
        self.read(lists::list_query(self, tenant, filter)).await?.all()
    }

    async fn count_matching(&self, tenant: &str, filter: &Filter) -> Result<u64> {
        Ok(self.read(lists::count_query::<B>(tenant, filter)).await?.first()?.unwrap_or(0))
    }

    async fn flows_with_paused_runs(&self, tenant: &str) -> Result<Vec<String>> {
        // It skips from flow to flow, however many runs each has.
        let sql = "SELECT tag FROM tags WHERE tenant = ?1 AND tag > ?2 ORDER BY tag LIMIT 1";
        let mut flows: Vec<String> = Vec::new();
        loop {
            let after = Tag::paused(flows.last().map_or("", String::as_str));
            let next: Option<String> = self.find(query!(sql, tenant, after.as_str())).await?.first()?;
            match next.as_ref().and_then(|tag| tag.strip_prefix(Tag::paused("").as_str())) {
                Some(flow) => flows.push(flow.into()),
                None => return Ok(flows),
            }
        }
    }

    async fn wake_paused(&self, tenant: &str, flow: &str) -> Result<bool> {
        let tag = Tag::paused(flow);
        let oldest = query!(
            "SELECT run FROM tags WHERE tenant = ?1 AND tag = ?2 ORDER BY run LIMIT ?3",
            tenant,
            tag.as_str(),
            MAX_SWEPT
        );
        let ids: Vec<RunId> = self.read(oldest).await?.all()?;
        // One at a time, in the order in which commits lock runs too.
        let wakes =
            ids.iter().map(|id| query!("UPDATE runs SET wake = started WHERE id = ?1 AND status || '' = 'queued'", id));
        let untag =
            |id| query!("DELETE FROM tags WHERE tenant = ?1 AND tag = ?2 AND run = ?3", tenant, tag.as_str(), id);
        if !ids.is_empty() {
            self.write(wakes.chain(ids.iter().map(untag)).collect()).await?;
        }
        Ok(!ids.is_empty())
    }

    async fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Result<Vec<(u64, RunSummary)>> {
        self.read(lists::causes_query(self, tenant, status)).await?.all()
    }

    async fn count(&self, tenant: &str, status: RunStatus) -> Result<i64> {
        let sql = "SELECT count(*) FROM runs WHERE tenant = ?1 AND status = ?2";
        Ok(self.read(query!(sql, tenant, status.as_str())).await?.first()?.unwrap_or(0))
    }

    async fn next_wake(&self, tenant: &str) -> Result<Option<Timestamp>> {
        self.find(self.next_wake_query(tenant)).await?.first()
    }

    async fn claim_due(&self, tenant: &str, now: Timestamp, limit: u32) -> Result<Vec<RunId>> {
        self.read(self.claim_due_query(tenant, now, limit)).await?.all()
    }

    async fn abandoned(&self, tenant: &str) -> Result<Vec<RunId>> {
        self.read(self.abandoned_query(tenant)).await?.all()
    }

    async fn sweep(&self, tenant: &str, retention: &Retention) -> Result<bool> {
        removal::sweep(self, tenant, retention).await
    }

    async fn delete(&self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Result<Vec<RunId>> {
        removal::delete(self, tenant, runs, cutoff).await
    }

    async fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Result<Vec<Digest>> {
        self.read(query!("SELECT digest FROM holdings WHERE tenant = ?1 AND holder = ?2 LIMIT ?3", tenant, id, limit))
            .await?
            .all()
    }

    async fn release_staged(&self, tenant: &str, stager: i64) -> Result<()> {
        removal::release_staged(self, tenant, stager).await
    }

    async fn purge(&self, tenant: &str) -> Result<bool> {
        removal::purge(self, tenant).await
    }

    async fn usage(&self, tenant: &str) -> Result<Usage> {
        let rows = self.find(query!("SELECT bytes, unfinished FROM usage WHERE tenant = ?1", tenant)).await?;
        Ok(rows.first()?.unwrap_or_default())
    }

    async fn tenants(&self) -> Result<Vec<String>> {
        self.read(query!("SELECT tenant FROM usage WHERE tenant <> ?1 ORDER BY tenant", ENGINES)).await?.all()
    }
}

/// Reads the answers to the queries for a run's state, its parts and, if that was asked for, its history.
fn stored_run(answers: Vec<Rows>) -> Result<Option<StoredRun>> {
    let mut answers = answers.into_iter();
    let Some((state, revision, held_elsewhere)) = answers.next().unwrap_or_default().first()? else {
        return Ok(None);
    };
    let parts = answers.next().unwrap_or_default().all()?;
    let visits = answers.next().unwrap_or_default().all()?;
    Ok(Some(StoredRun { revision, held_elsewhere, state, parts, visits }))
}

/// Selects the visits that `which` names, oldest first. Going in `direction`, it stops once it has enough bytes.
fn history_sql(which: &str, direction: &str) -> String {
    let sizes = format!(
        "SELECT place, octet_length(visit) + coalesce(octet_length(compensation), 0) AS size FROM visits {which}"
    );
    let sums =
        format!("SELECT place, sum(size) OVER (ORDER BY place {direction}) - size AS before FROM ({sizes}) AS sizes");
    let places = format!("SELECT place FROM ({sums}) AS sums WHERE before < {MAX_HISTORY_BYTES}");
    // Given `place IN`, PostgreSQL may compare each of the run's visits with each of the places.
    format!(
        "WITH fitting AS ({places}) SELECT visit, compensation FROM visits WHERE run = ?1 \
         AND place BETWEEN (SELECT min(place) FROM fitting) AND (SELECT max(place) FROM fitting) ORDER BY place"
    )
}

//! Deleting runs, and retention. No transaction here is long, however large a run is.
//!
//! A run is deleted by giving its row the status `deleting`, after which nothing finds it. Purging then removes its
//! history a part at a time. If its idempotency key must outlive it, the row stays, with the status `deleted`.

use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::history::RunStatus;
use stepbox_core::stored::RUN_OVERHEAD;

use super::admin::remove_audit_entries;
use super::backend::{Backend, Sweep, delete_and_free, free_usage};
use super::blobs::{holds_where, release_holds};
use super::events;
use super::row::last_has_rows;
use super::value::{Query, query};
use crate::model::{MAX_SWEPT, Result, Retention, RunId};

/// Whether a row of `runs` is a run.
pub(crate) const IS_NOT_DELETED: &str = "status NOT IN ('deleting', 'deleted')";
/// Whether a run is too large to be removed in one go.
const IS_LARGE: &str = "(bytes > 16384 \
    OR EXISTS (SELECT 1 FROM holdings WHERE holdings.tenant = runs.tenant AND holder = runs.id) \
    OR EXISTS (SELECT 1 FROM blob_holds WHERE blob_holds.tenant = runs.tenant AND holder = runs.id))";
/// How many entries of history, how many parts and how many holdings one transaction removes.
const MAX_PURGED_ROWS: u32 = 200;
const MAX_PURGED_HOLDINGS: u32 = 64;
/// Staged pieces that no run has taken over by then belong to a commit whose host could not release them.
const LONGEST_STAGING: Duration = Duration::from_secs(600);

pub(super) async fn sweep<B: Backend>(store: &B, tenant: &str, retention: &Retention) -> Result<bool> {
    let mut sweeps = old_runs::<B>(tenant, retention);
    sweeps.push(expired_cache_entries::<B>(tenant, retention.now));
    sweeps.extend(events::expired(tenant, retention));
    sweeps.push(old_audit_entries(tenant, retention.accounts_cutoff()));
    sweeps.push(old_costs(tenant, retention.accounts_cutoff()));
    sweeps.push(abandoned_staging(tenant));
    sweeps.push(Sweep { search: deleting::<B>(tenant), removals: purge_step::<B>(tenant) });

    // Most sweeps find nothing, and need not hold up the writer.
    let searches = sweeps.iter().map(|sweep| sweep.search.clone()).collect();
    let answers = store.read_all(searches).await?;
    let mut found_any = false;
    for (found, sweep) in answers.into_iter().zip(sweeps) {
        if !found.is_empty() {
            store.remove(tenant, sweep.removals).await?;
            found_any = true;
        }
    }
    Ok(found_any)
}

/// One sweep for each status that retention covers.
fn old_runs<B: Backend>(tenant: &str, retention: &Retention) -> Vec<Sweep> {
    let Retention { cutoff, failed_cutoff, .. } = *retention;
    let ended_before = |status: &str, time| query!(B::OLD_RUNS, tenant, status, RunId::at(time), time, MAX_SWEPT);
    let mut sweeps = Vec::new();
    for status in [RunStatus::Completed.as_str(), RunStatus::Cancelled.as_str(), "deleted"] {
        let old = ended_before(status, cutoff);
        let large = format!("id IN ({}{}) AND {IS_LARGE}", old.sql, B::SKIP_LOCKED);
        let small = format!("SELECT id FROM runs WHERE id IN ({}) AND NOT {IS_LARGE}", old.sql);
        let mut removals = vec![mark_as_deleting(old.with_sql(large), cutoff)];
        removals.extend(B::remove_runs(&old.with_sql(small)));
        sweeps.push(Sweep { search: old, removals });
    }
    if let Some(failed_cutoff) = failed_cutoff {
        let old = ended_before(RunStatus::Failed.as_str(), failed_cutoff);
        let marking = mark_as_deleting(old.with_sql(format!("id IN ({}{})", old.sql, B::SKIP_LOCKED)), cutoff);
        sweeps.push(Sweep { search: old, removals: vec![marking] });
    }
    sweeps
}

fn expired_cache_entries<B: Backend>(tenant: &str, now: Timestamp) -> Sweep {
    let search = query!("SELECT key FROM cache WHERE tenant = ?1 AND expires < ?2 LIMIT ?3", tenant, now, MAX_SWEPT);
    Sweep { removals: B::remove_cached(&search), search }
}

fn old_audit_entries(tenant: &str, cutoff: Timestamp) -> Sweep {
    let sql = "SELECT id FROM audit WHERE tenant = ?1 AND id < ?2 ORDER BY id LIMIT ?3";
    let search = query!(sql, tenant, RunId::at(cutoff), MAX_SWEPT);
    Sweep { removals: remove_audit_entries(&search.with_sql(format!("id IN ({sql})"))), search }
}

fn old_costs(tenant: &str, cutoff: Timestamp) -> Sweep {
    let key = "period, flow, component, owner";
    let sql = format!("SELECT {key} FROM costs WHERE tenant = ?1 AND period < ?2 LIMIT ?3");
    let search = query!(sql, tenant, cutoff, MAX_SWEPT);
    let removal = search.with_sql(format!("DELETE FROM costs WHERE tenant = ?1 AND ({key}) IN ({})", search.sql));
    Sweep { search, removals: vec![removal] }
}

fn abandoned_staging(tenant: &str) -> Sweep {
    // Staging goes by the system's clock.
    let newest_abandoned = -(Timestamp::now() - LONGEST_STAGING).as_microsecond();
    let search = query!(holdings_where("holder > ?2 AND holder < 0"), tenant, newest_abandoned);
    Sweep { removals: release(&search), search }
}

pub(super) async fn delete(
    store: &impl Backend,
    tenant: &str,
    runs: &[(RunId, RunStatus)],
    cutoff: Timestamp,
) -> Result<Vec<RunId>> {
    // Commits lock runs in this order too.
    let mut runs = runs.to_vec();
    runs.sort_unstable_by_key(|(id, _)| *id);
    let mark = |(id, status): &(RunId, RunStatus)| {
        mark_as_deleting(query!("tenant = ?1 AND id = ?2 AND status || '' = ?3", tenant, id, status.as_str()), cutoff)
    };
    let answers = store.remove(tenant, runs.iter().map(mark).collect()).await?;
    answers.into_iter().filter_map(|rows| rows.first().transpose()).collect()
}

pub(super) async fn release_staged(store: &impl Backend, tenant: &str, stager: i64) -> Result<()> {
    let holdings = query!(holdings_where("holder = ?2"), tenant, stager);
    while !store.read(holdings.clone()).await?.is_empty() {
        store.remove(tenant, release(&holdings)).await?;
    }
    Ok(())
}

pub(super) async fn purge<B: Backend>(store: &B, tenant: &str) -> Result<bool> {
    let mut queries = purge_step::<B>(tenant);
    queries.push(deleting::<B>(tenant));
    Ok(last_has_rows(&store.remove(tenant, queries).await?))
}

/// Deletes the runs that meet `condition` and may be deleted, and selects them.
fn mark_as_deleting(mut condition: Query, key_cutoff: Timestamp) -> Query {
    let key_cutoff = condition.bind(key_cutoff);
    // The columns are wrapped in expressions, so that no planner looks the runs up by their status.
    condition.with_sql(format!(
        "UPDATE runs SET status = 'deleting', key = CASE WHEN ended >= {key_cutoff} THEN key END, \
         state = '', details = NULL, error = NULL, code = NULL, step = NULL, wake = NULL \
         WHERE {} AND +unsettled = 0 AND status || '' IN ('completed', 'failed', 'cancelled') RETURNING id",
        condition.sql
    ))
}

/// Selects the oldest of the runs that are being purged.
fn deleting<B: Backend>(tenant: &str) -> Query {
    let runs = B::runs_through("runs_by_status");
    let condition = "tenant = ?1 AND status = 'deleting' AND unsettled = 0";
    query!(format!("SELECT id FROM {runs} WHERE {condition} ORDER BY id LIMIT {MAX_SWEPT}"), tenant)
}

fn purge_step<B: Backend>(tenant: &str) -> Vec<Query> {
    let deleting = deleting::<B>(tenant);
    let ids = &deleting.sql;
    let remove_some = |table: &str, key: &str| {
        let some = format!("SELECT {key} FROM {table} WHERE run IN ({ids}) LIMIT {MAX_PURGED_ROWS}");
        deleting.with_sql(format!("DELETE FROM {table} WHERE ({key}) IN ({some})"))
    };
    let mut queries = vec![
        remove_some("visits", "run, place"),
        remove_some("parts", "run, name, key"),
        remove_some("tags", "tenant, tag, run"),
    ];
    let is_theirs = format!("holder IN ({ids})");
    queries.extend(release(&deleting.with_sql(holdings_where(&is_theirs))));
    queries.extend(release_holds(&deleting.with_sql(holds_where(&is_theirs))));

    let is_empty = format!(
        "id IN ({ids}) AND NOT EXISTS (SELECT 1 FROM visits WHERE run = runs.id) \
         AND NOT EXISTS (SELECT 1 FROM parts WHERE run = runs.id) \
         AND NOT EXISTS (SELECT 1 FROM tags WHERE run = runs.id) \
         AND NOT EXISTS (SELECT 1 FROM holdings WHERE holdings.tenant = ?1 AND holder = runs.id) \
         AND NOT EXISTS (SELECT 1 FROM blob_holds WHERE blob_holds.tenant = ?1 AND holder = runs.id)"
    );
    let kept_bytes = format!("coalesce({RUN_OVERHEAD} + 2 * octet_length(key), 0)");
    // The rows that go get a status of their own first, since `ids` selects others once any row has changed.
    let status = "CASE WHEN key IS NULL THEN 'purged' ELSE 'deleted' END";
    let endings = [
        free_usage(&format!("bytes - {kept_bytes}"), &format!("runs WHERE {is_empty}")),
        format!("UPDATE runs SET status = {status}, bytes = {kept_bytes} WHERE {is_empty}"),
        format!("DELETE FROM {} WHERE tenant = ?1 AND status = 'purged'", B::runs_through("runs_by_status")),
    ];
    queries.extend(endings.map(|sql| deleting.with_sql(sql)));
    queries
}

/// Selects the first few of the holdings of tenant `?1` that meet `condition`.
fn holdings_where(condition: &str) -> String {
    format!(
        "SELECT holder, digest FROM holdings WHERE tenant = ?1 AND {condition} \
         ORDER BY holder, digest LIMIT {MAX_PURGED_HOLDINGS}"
    )
}

/// Removes the `holdings` that it selects, and the pieces that have no others.
fn release(holdings: &Query) -> Vec<Query> {
    let ending = &holdings.sql;
    let unheld = format!(
        "pieces WHERE tenant = ?1 AND digest IN (SELECT digest FROM ({ending}) AS ending) AND NOT EXISTS ( \
         SELECT 1 FROM holdings AS other WHERE other.tenant = ?1 AND other.digest = pieces.digest \
         AND (other.holder, other.digest) NOT IN ({ending}))"
    );
    let mut queries = delete_and_free(holdings, "size", &unheld);
    let remove = format!("DELETE FROM holdings WHERE tenant = ?1 AND (holder, digest) IN ({ending})");
    queries.push(holdings.with_sql(remove));
    queries
}

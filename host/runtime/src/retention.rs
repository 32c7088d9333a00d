//! Removes a tenant's runs: those that its policy no longer keeps, and those that someone deletes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use stepbox_core::history::RunStatus;
use stepbox_core::policy::Limits;
use stepbox_store::{Retention, RunId};

use crate::blobs::storage::Blobs;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::limits::quotas::Quotas;
use crate::task::to_completion;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For a tenant that has committed nothing on this host since its last sweep.
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(3600);
/// Few enough for one transaction to fit on a full disk.
const DELETED_AT_ONCE: usize = 50;

fn retention(limits: &Limits, now: Timestamp) -> Retention {
    let cutoff = |keep| now.checked_sub(keep).unwrap_or(Timestamp::MIN);
    Retention {
        now,
        cutoff: cutoff(limits.keep),
        failed_cutoff: limits.keep_failed.map(cutoff),
        events_cutoff: cutoff(limits.keep_events),
    }
}

pub(crate) async fn sweep_for_ever(env: Arc<TenantEnv>, quotas: Arc<Quotas>) {
    loop {
        // A host may have queued a run and died before it could look again.
        env.backlog.pauses.notify_one();
        let policy = env.policy();
        let limits = &policy.limits;
        let mut swept = env.store().sweep(&env.name, &retention(limits, env.clock().now())).await;
        if let Ok(false) = swept {
            swept = Blobs::without_retries(&env, &quotas).sweep().await.map(|()| false);
        }
        match &swept {
            Ok(true) => {
                quotas.refresh().await;
                continue;
            }
            Ok(false) => {}
            Err(error) => tracing::error!(tenant = &*env.name, %error, "cannot remove old runs and blobs"),
        }

        let half_of_keep = limits.keep.min(limits.keep_events).min(limits.keep_failed.unwrap_or(Duration::MAX)) / 2;
        let pause = half_of_keep.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let idle_until = env.clock().instant() + half_of_keep.min(LONGEST_IDLE_PAUSE);
        loop {
            tokio::select! {
                () = env.clock().sleep(pause) => {}
                () = env.retention_changed.notified() => break,
            }
            if swept.is_err() || quotas.take_has_committed() || env.clock().instant() >= idle_until {
                break;
            }
        }
    }
}

/// Frees what was written ahead of a commit that has failed. Its caller does not wait, since the store may be away.
pub(crate) fn release_staged(env: &Arc<TenantEnv>, quotas: &Arc<Quotas>, stager: i64) {
    let (owner, quotas) = (env.clone(), quotas.clone());
    env.tasks.spawn(async move {
        match owner.store().release_staged(&owner.name, stager).await {
            Ok(()) => quotas.refresh().await,
            Err(error) => tracing::debug!(tenant = &*owner.name, %error, "staged pieces are left to a later sweep"),
        }
    });
}

/// Deletes those of `runs` that still have the status given, have ended and have no unsettled writes. Returns them once
/// their room is free.
pub(crate) async fn delete(
    env: &Arc<TenantEnv>,
    quotas: &Arc<Quotas>,
    runs: Vec<(RunId, RunStatus)>,
) -> Result<Vec<RunId>> {
    let env = env.clone();
    let quotas = quotas.clone();
    // A run that is gone must also be purged, so this goes on if the caller leaves.
    let deleting = async move {
        let work = delete_and_purge(&env, &quotas, &runs);
        env.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopping()))
    };
    to_completion(deleting).await?
}

async fn delete_and_purge(
    env: &Arc<TenantEnv>,
    quotas: &Arc<Quotas>,
    runs: &[(RunId, RunStatus)],
) -> Result<Vec<RunId>> {
    let store = env.store();
    let cutoff = retention(&env.policy().limits, env.clock().now()).cutoff;
    let mut deleted = Vec::new();
    for some in runs.chunks(DELETED_AT_ONCE) {
        quotas.refresh().await;
        let bytes_before = quotas.usage().bytes;
        // If its answer is lost, the runs may be gone all the same, and a sweep must purge them.
        let marked = store.delete(&env.name, some, cutoff).await.inspect_err(|_| env.retention_changed.notify_one());
        deleted.extend(marked.map_err(Error::store)?);
        let purged = async {
            while store.purge(&env.name).await? {}
            quotas.refresh().await;
            // Rows leave their pages partly empty, so more pages can come free than bytes.
            store.shrink(2 * (bytes_before - quotas.usage().bytes).max(0) as u64).await?;
            Blobs::without_retries(env, quotas).delete_discarded().await
        };
        if let Err(error) = purged.await {
            let tenant = &*env.name;
            tracing::error!(tenant, %error, "the room of deleted runs is freed later, by a host that is serving");
            env.retention_changed.notify_one();
        }
    }
    if !deleted.is_empty()
        && let Err(error) = store.scrub().await
    {
        tracing::debug!(tenant = &*env.name, %error, "deleted runs stay in the store's log until that is overwritten");
    }
    env.account.memory.drop_unused_values();
    Ok(deleted)
}

//! Commits, and reads of runs.

use std::ops::Range;

use async_trait::async_trait;
use jiff::Timestamp;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::protocol::StoredVersion;

use super::MemoryStore;
use crate::model::{
    Commit, CommitError, CommitResult, Error, Filter, Notice, Piece, Receipt, Result, Retention, RunId, StoredRun,
    StoredVisit, Usage, run_key,
};
use crate::traits::RunStore;

impl MemoryStore {
    fn commit_now(&self, commit: Commit) -> CommitResult {
        let mut host = self.host.lock();
        if host.is_closed {
            return Err(Error::closed().into());
        }
        host.commit_fault.strike().map_err(Error::from)?;

        let mut cluster = self.cluster.lock();
        let tenant = commit.tenant.clone();
        let settled: Vec<_> = commit.settled_runs().collect();
        let mut result = cluster.database.commit(host.number, commit);
        if result.is_ok() && !settled.is_empty() {
            cluster.announce(&Notice::Settled { tenant: tenant.to_string(), runs: settled });
        }
        if result.is_ok() && host.answers_to_lose > 0 {
            host.answers_to_lose -= 1;
            cluster.expire(host.number);
            result = Err(CommitError::Unknown);
        }
        if !cluster.database.has_lease(host.number) {
            host.number = cluster.database.join();
        }
        result
    }
}

#[async_trait]
impl RunStore for MemoryStore {
    fn commit(&self, commit: Commit) -> Receipt {
        let (reply, receipt) = Receipt::pending();
        reply.send(self.commit_now(commit));
        receipt
    }

    async fn newest_id(&self) -> Result<RunId> {
        self.read(|database, _| database.newest_id()).await
    }

    async fn tenant_of(&self, id: RunId) -> Result<Option<String>> {
        self.read(|database, _| database.tenant_of(id)).await
    }

    async fn fingerprint_of_start(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<String>> {
        self.read(|database, _| database.fingerprint(tenant, &run_key::stored(owner, key))).await
    }

    async fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Result<Option<RunId>> {
        self.read(|database, _| database.run_with_key(tenant, owner, key)).await
    }

    async fn state(&self, tenant: &str, id: RunId) -> Result<Option<StoredRun>> {
        self.read(|database, host| database.state(host, tenant, id)).await
    }

    async fn shown(&self, tenant: &str, id: RunId, visits: u32) -> Result<Option<StoredRun>> {
        self.read(|database, host| database.shown(host, tenant, id, visits)).await
    }

    async fn visits(&self, id: RunId, places: Range<u64>) -> Result<Vec<StoredVisit>> {
        self.read(|database, _| database.visits(id, places)).await
    }

    async fn version(&self, tenant: &str, id: RunId) -> Result<Option<StoredVersion>> {
        self.read(|database, _| database.version(tenant, id)).await
    }

    async fn pieces(&self, tenant: &str, digests: &[Digest]) -> Result<Vec<Piece>> {
        self.read(|database, _| database.pieces(tenant, digests)).await
    }

    async fn runs(&self, tenant: &str, filter: &Filter) -> Result<Vec<RunSummary>> {
        self.read(|database, _| database.runs(tenant, filter)).await
    }

    async fn count_matching(&self, tenant: &str, filter: &Filter) -> Result<u64> {
        Ok(self.runs(tenant, filter).await?.len() as u64)
    }

    async fn flows_with_paused_runs(&self, tenant: &str) -> Result<Vec<String>> {
        self.read(|database, _| database.flows_with_paused_runs(tenant)).await
    }

    async fn wake_paused(&self, tenant: &str, flow: &str) -> Result<bool> {
        self.change(|database| database.wake_paused(tenant, flow))
    }

    async fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Result<Vec<(u64, RunSummary)>> {
        self.read(|database, _| database.causes(tenant, status)).await
    }

    async fn count(&self, tenant: &str, status: RunStatus) -> Result<i64> {
        self.read(|database, _| database.count(tenant, status)).await
    }

    async fn next_wake(&self, tenant: &str) -> Result<Option<Timestamp>> {
        self.read(|database, host| database.next_wake(host, tenant)).await
    }

    async fn claim_due(&self, tenant: &str, now: Timestamp, limit: u32) -> Result<Vec<RunId>> {
        self.read(|database, host| database.claim_due(host, tenant, now, limit)).await
    }

    async fn abandoned(&self, tenant: &str) -> Result<Vec<RunId>> {
        self.read(|database, host| database.abandoned(host, tenant)).await
    }

    async fn sweep(&self, tenant: &str, retention: &Retention) -> Result<bool> {
        self.change(|database| database.sweep(tenant, retention))
    }

    async fn delete(&self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Result<Vec<RunId>> {
        self.change(|database| database.delete(tenant, runs, cutoff))
    }

    async fn recording(&self, id: RunId, number: u64) -> Result<Option<String>> {
        self.read(|database, _| database.recording(id, number)).await
    }

    async fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Result<Vec<Digest>> {
        self.read(|database, _| database.holdings(tenant, id, limit)).await
    }

    /// Nothing is staged here.
    async fn release_staged(&self, _tenant: &str, _stager: i64) -> Result<()> {
        Ok(())
    }

    /// Deleting leaves nothing here.
    async fn purge(&self, _tenant: &str) -> Result<bool> {
        Ok(false)
    }

    async fn usage(&self, tenant: &str) -> Result<Usage> {
        self.read(|database, _| database.usage(tenant)).await
    }

    async fn tenants(&self) -> Result<Vec<String>> {
        self.read(|database, _| database.tenants()).await
    }
}

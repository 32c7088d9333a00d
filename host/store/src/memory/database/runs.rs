//! Reading, waking and removing runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::history::{RunStatus, RunSummary};
use stepbox_core::json::Digest;
use stepbox_core::label::Tag;
use stepbox_core::machine::SHOWN_TABLES;
use stepbox_core::protocol::StoredVersion;
use stepbox_core::stored::{Contents, Needs};

use super::MemoryDatabase;
use crate::memory::run::{Run, read_history};
use crate::model::{
    Assembly, ENGINES, Filter, MAX_CAUSES, MAX_RUNS_IN_CAUSES, Piece, Result, Retention, RunId, StoredRun, StoredVisit,
    Usage, run_key,
};

impl MemoryDatabase {
    pub fn newest_id(&self) -> RunId {
        self.tenants.values().filter_map(|tenant| tenant.runs.keys().next_back()).max().copied().unwrap_or(RunId(0))
    }

    pub fn tenant_of(&self, id: RunId) -> Option<String> {
        self.tenants.iter().find(|(_, tenant)| tenant.runs.contains_key(&id)).map(|(name, _)| name.to_string())
    }

    pub fn run_with_key(&self, tenant: &str, owner: KeyOwner, key: &str) -> Option<RunId> {
        let runs_by_key = &self.tenants.get(tenant)?.runs_by_key;
        let own = run_key::in_namespace(owner, key).iter().find_map(|form| runs_by_key.get(form)).copied();
        own.or_else(|| Some(self.coordination(tenant).aliases.get(&*run_key::stored(owner, key))?.run))
    }

    pub fn state(&self, host: i64, tenant: &str, id: RunId) -> Option<StoredRun> {
        self.run(tenant, id).map(|run| self.stored(host, run))
    }

    fn stored(&self, host: i64, run: &Run) -> StoredRun {
        StoredRun {
            revision: run.revision,
            held_elsewhere: self.is_held_elsewhere(host, run),
            state: run.state.clone(),
            parts: run.parts().collect(),
            visits: Vec::new(),
        }
    }

    pub fn version(&self, tenant: &str, id: RunId) -> Option<StoredVersion> {
        self.run(tenant, id).map(|run| StoredVersion { status: run.summary.status, revision: run.revision })
    }

    pub fn shown(&self, host: i64, tenant: &str, id: RunId, visits: u32) -> Option<StoredRun> {
        let run = self.run(tenant, id)?;
        let mut shown = self.stored(host, run);
        shown.parts.retain(|part| SHOWN_TABLES.contains(&part.table.as_str()));
        shown.visits = read_history(run.history.values().rev().take(visits as usize));
        shown.visits.reverse();
        Some(shown)
    }

    pub fn visits(&self, id: RunId, places: Range<u64>) -> Vec<StoredVisit> {
        match self.run_of_any_tenant(id) {
            Some(run) if !places.is_empty() => read_history(run.history.range(places).map(|(_, entry)| entry)),
            _ => Vec::new(),
        }
    }

    pub fn recording(&self, id: RunId, number: u64) -> Option<String> {
        self.run_of_any_tenant(id)?.recording(number)
    }

    pub fn pieces(&self, tenant: &str, digests: &[Digest]) -> Vec<Piece> {
        digests.iter().filter_map(|digest| self.tenants.get(tenant)?.pieces.get(digest).cloned()).collect()
    }

    /// The contents that `documents` name.
    pub fn contents<'a>(&self, tenant: &str, documents: impl IntoIterator<Item = &'a str>) -> Result<Contents> {
        let needs = Needs::of(documents)?;
        let mut assembly = Assembly::default();
        for _ in 0..Assembly::ROUNDS {
            assembly.add(self.pieces(tenant, &assembly.lacking(&needs)));
        }
        assembly.contents(&needs)
    }

    pub fn runs(&self, tenant: &str, filter: &Filter) -> Vec<RunSummary> {
        let matching = self.runs_of(tenant).rev().filter(|(id, run)| run.matches(*id, filter));
        matching.take(filter.limit as usize).map(|(_, run)| run.summary.clone()).collect()
    }

    pub fn flows_with_paused_runs(&self, tenant: &str) -> Vec<String> {
        let paused = self.runs_of(tenant).filter(|(_, run)| run.tags.contains(&Tag::paused(&run.summary.flow)));
        BTreeSet::from_iter(paused.map(|(_, run)| run.summary.flow.clone())).into_iter().collect()
    }

    pub fn wake_paused(&mut self, tenant: &str, flow: &str) -> bool {
        let tag = Tag::paused(flow);
        let runs = self.tenants.get_mut(tenant).into_iter().flat_map(|tenant| tenant.runs.values_mut());
        let mut found_any = false;
        for run in runs.filter(|run| run.tags.contains(&tag)).map(Arc::make_mut) {
            run.tags.remove(&tag);
            if run.summary.status == RunStatus::Queued {
                run.wake = Some(run.summary.started_at);
            }
            found_any = true;
        }
        found_any
    }

    pub fn causes(&self, tenant: &str, status: Option<RunStatus>) -> Vec<(u64, RunSummary)> {
        let is_wanted = |run: &Run| {
            status
                .map_or(run.has_unsettled, |status| run.summary.status == status && run.summary.dismissed_at.is_none())
        };
        let mut groups = BTreeMap::new();
        for (id, run) in self.runs_of(tenant).rev().filter(|(_, run)| is_wanted(run)).take(MAX_RUNS_IN_CAUSES) {
            let RunSummary { flow, status, dismissed_at, error, .. } = &run.summary;
            let is_compensation = error.as_ref().is_some_and(|error| error.compensation);
            let cause = (flow, run.step(), run.code(), status.to_string(), dismissed_at.is_some(), is_compensation);
            let (_, size, _) = groups.entry(cause).or_insert((id, 0, run));
            *size += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|(newest, ..)| Reverse(*newest));
        groups.into_iter().take(MAX_CAUSES).map(|(_, size, newest)| (size, newest.summary.clone())).collect()
    }

    pub fn count(&self, tenant: &str, status: RunStatus) -> i64 {
        self.runs_of(tenant).filter(|(_, run)| run.summary.status == status).count() as i64
    }

    /// Says whether there may be more to remove.
    pub fn sweep(&mut self, tenant: &str, retention: &Retention) -> bool {
        self.tenants.get_mut(tenant).is_some_and(|tenant| tenant.sweep(retention))
    }

    pub fn delete(&mut self, tenant: &str, runs: &[(RunId, RunStatus)], cutoff: Timestamp) -> Vec<RunId> {
        let Some(tenant) = self.tenants.get_mut(tenant) else { return Vec::new() };
        let mut deleted = Vec::new();
        for &(id, status) in runs {
            let has_status = tenant.runs.get(&id).is_some_and(|run| run.summary.status == status);
            if has_status && tenant.delete(id, cutoff) {
                deleted.push(id);
            }
        }
        deleted
    }

    pub fn holdings(&self, tenant: &str, id: RunId, limit: u32) -> Vec<Digest> {
        self.run(tenant, id).into_iter().flat_map(|run| &run.holds).take(limit as usize).copied().collect()
    }

    pub fn usage(&self, tenant: &str) -> Usage {
        self.tenants.get(tenant).map(|tenant| tenant.usage).unwrap_or_default()
    }

    pub fn tenants(&self) -> Vec<String> {
        self.tenants.keys().map(ToString::to_string).filter(|name| name != ENGINES).collect()
    }
}

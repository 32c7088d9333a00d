//! Shows the judge what the database holds, and writes the commits that it accepts.

use std::sync::Arc;

use stepbox_core::json::Digest;
use stepbox_core::kv::{Bytes, Scan};

use super::MemoryDatabase;
use crate::judge::{self, KeyView, Revision, View};
use crate::memory::run::Run;
use crate::model::{Commit, CommitError, Error, Result, RunWrite, Usage};
use crate::places::PlaceView;

impl MemoryDatabase {
    pub fn commit(&mut self, host: i64, commit: Commit) -> Result<Usage, CommitError> {
        if !self.has_lease(host) {
            return Err(Error::no_lease().into());
        }
        let changes = judge::judge(self, &commit)?;
        let tenant = self.tenants.entry(commit.tenant.clone()).or_default();
        tenant.usage += changes.usage;
        let answered = tenant.coordination.apply(&commit, &changes);
        for (key, value) in changes.values {
            match value {
                Some(value) => tenant.values.insert(key.into(), value),
                None => tenant.values.remove(key),
            };
        }
        tenant.pieces.extend(changes.pieces.into_iter().map(|piece| (piece.digest, piece.clone())));
        for hold in changes.blob_holds {
            tenant.blobs.hold(hold);
        }
        for entry in changes.cache {
            tenant.cache.insert(entry.key, Arc::new(entry.clone()));
        }
        for write in commit.runs {
            for (meter, cost) in &write.checkpoint.costs {
                *tenant.admin.costs.entry(meter.clone()).or_default() += *cost;
            }
            if write.is_new
                && let Some(key) = write.stored_key()
            {
                tenant.runs_by_key.insert(key.into_owned(), write.id);
            }
            let run = tenant.runs.entry(write.id).or_insert_with(|| Arc::new(Run::new(&write)));
            Arc::make_mut(run).write(host, write);
        }
        tenant.wake(answered);
        Ok(tenant.usage)
    }
}

impl KeyView for MemoryDatabase {
    fn value(&self, tenant: &str, key: &str) -> Result<Option<Bytes>> {
        Ok(self.get(tenant, key))
    }

    fn keys(&self, tenant: &str, scan: &Scan) -> Result<Option<Vec<String>>> {
        Ok(Some(MemoryDatabase::keys(self, tenant, scan)))
    }
}

impl View for MemoryDatabase {
    fn places(&self, tenant: &str) -> &impl PlaceView {
        self.coordination(tenant)
    }

    fn last_event(&self, tenant: &str) -> Result<i64> {
        Ok(self.coordination(tenant).events().next_back().map_or(0, |event| event.sequence))
    }

    fn revision(&self, run: &RunWrite) -> Result<Revision> {
        Ok(self.run_of_any_tenant(run.id).map_or(Revision::Absent, |stored| Revision::At(stored.revision)))
    }

    fn has_run_with_key(&self, tenant: &str, key: &str) -> Result<bool> {
        Ok(self.tenants.get(tenant).is_some_and(|tenant| {
            tenant.runs_by_key.contains_key(key) || tenant.coordination.aliases.contains_key(key)
        }))
    }

    fn value_size(&self, tenant: &str, key: &str) -> Result<Option<i64>> {
        Ok(judge::size_of_value(&self.get(tenant, key)))
    }

    fn has_piece(&self, tenant: &str, digest: &Digest) -> Result<bool> {
        Ok(self.tenants.get(tenant).is_some_and(|tenant| tenant.pieces.contains_key(digest)))
    }

    fn blob_size(&self, tenant: &str, digest: &Digest) -> Result<Option<u64>> {
        Ok(self.blob(tenant, digest).map(|blob| blob.size))
    }

    fn unfinished(&self, tenant: &str) -> Result<i64> {
        Ok(self.usage(tenant).unfinished)
    }

    fn cached_size(&self, tenant: &str, key: &[u8; 32]) -> Result<Option<i64>> {
        Ok(self.tenants.get(tenant).and_then(|tenant| tenant.cache.get(key)).map(|entry| entry.output.len() as i64))
    }
}

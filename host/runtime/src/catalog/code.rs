//! The native code that a host has loaded, for all its tenants.

use std::sync::Arc;

use quick_cache::Equivalent;
use stepbox_sandbox::{LinkedComponent, Sandbox};

use super::compiler;
use crate::cache::LoadingCache;
use crate::env::{TenantEnv, TenantId};
use crate::error::{Error, Result};
use crate::limits::checks::blocking;
use crate::limits::fair::FairSemaphore;

pub(crate) struct CodeCache {
    pub sandbox: Sandbox,
    /// By tenant and digest. An attempt under way keeps its own reference to what is evicted.
    linked: LoadingCache<(TenantId, String), Arc<LinkedComponent>>,
    /// One compilation at a time, going round the tenants.
    compilations: FairSemaphore,
}

/// Looks code up without copying its digest.
#[derive(Hash)]
struct CodeKey<'a>(TenantId, &'a str);

impl Equivalent<(TenantId, String)> for CodeKey<'_> {
    fn equivalent(&self, (tenant, digest): &(TenantId, String)) -> bool {
        self.0 == *tenant && self.1 == digest
    }
}

impl CodeCache {
    /// Keeps up to `memory` bytes of code loaded.
    pub(crate) fn new(sandbox: Sandbox, memory: u64) -> Self {
        let linked = LoadingCache::weighted(memory, |code: &Arc<LinkedComponent>| code.size());
        Self { sandbox, linked, compilations: FairSemaphore::new(1, 0) }
    }

    pub(super) fn get(&self, tenant: TenantId, digest: &str) -> Option<Arc<LinkedComponent>> {
        self.linked.get(&CodeKey(tenant, digest))
    }

    pub(super) async fn get_or_load(
        &self,
        tenant: TenantId,
        digest: &str,
        load: impl Future<Output = Result<Arc<LinkedComponent>>>,
    ) -> Result<Arc<LinkedComponent>> {
        let linked = self.linked.get_or_load((tenant, digest.into()), load).await?;
        // A full cache drops a large entry as soon as it is loaded. It makes room only for a key that it has no trace of.
        if self.get(tenant, digest).is_none() {
            self.forget(tenant, digest);
            self.linked.insert((tenant, digest.into()), linked.clone());
        }
        Ok(linked)
    }

    /// `component` is read only once it is this tenant's turn, so that those who wait hold no bytes.
    pub(super) async fn compile(
        &self,
        env: &TenantEnv,
        component: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<Vec<u8>> {
        let _permit = self.compilations.acquire(env.id, 1, 1).await;
        let component = component.await?;
        match &env.settings().compiler {
            Some(program) => compiler::compile(program, &component).await,
            None => blocking(move || stepbox_sandbox::compile(&component)).await?.map_err(Error::refused),
        }
    }

    pub(super) fn forget(&self, tenant: TenantId, digest: &str) {
        self.linked.forget(&CodeKey(tenant, digest));
    }

    pub(crate) fn forget_tenant(&self, tenant: TenantId) {
        self.linked.forget_where(|(owner, _)| *owner == tenant);
    }
}

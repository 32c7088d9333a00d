//! The native code that a host has loaded, for all its tenants.

use std::sync::Arc;
use std::time::Instant;

use quick_cache::Equivalent;
use stepbox_sandbox::{Description, LinkedComponent, Sandbox};

use super::compiler;
use crate::account::cpu::blocking;
use crate::account::fair::{FairSemaphore, TenantId};
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result};

/// A component up to this size compiles in moments, and so must not wait for a larger one.
const SMALL_COMPONENT: u64 = 1 << 20;

pub(crate) struct CodeCache {
    pub sandbox: Sandbox,
    /// By tenant and digest. An attempt under way keeps its own reference to what is evicted.
    linked: LoadingCache<(TenantId, String), Arc<LinkedComponent>>,
    /// Each goes round the tenants, and a tenant has one place in each at most.
    large_compilations: FairSemaphore,
    small_compilations: FairSemaphore,
    inspections: FairSemaphore,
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
        Self {
            sandbox,
            linked,
            large_compilations: FairSemaphore::new(1, 0),
            small_compilations: FairSemaphore::new(2, 0),
            inspections: FairSemaphore::new(2, 0),
        }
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

    /// `component`, of `size` bytes, is read only once it is this tenant's turn, so that those who wait hold no bytes.
    pub(super) async fn compile(
        &self,
        env: &TenantEnv,
        size: u64,
        component: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<Vec<u8>> {
        let line = if size <= SMALL_COMPONENT { &self.small_compilations } else { &self.large_compilations };
        let mut permit = line.acquire(env.id, 1, 1).await;
        let component = component.await?;
        let began = Instant::now();
        let compiled = match &env.settings().compiler {
            Some(program) => compiler::compile(program, &component).await,
            None => blocking(move || stepbox_sandbox::compile(&component)).await?.map_err(Error::refused),
        };
        permit.cost = began.elapsed();
        compiled
    }

    /// Reads the WIT of `component`, as the JSON of a [`Description`]. With a compiler, this process parses none of it.
    pub(super) async fn describe(&self, env: &TenantEnv, component: Arc<[u8]>) -> Result<String> {
        let Some(program) = &env.settings().compiler else {
            let describe = move || stepbox_sandbox::describe(&component).map(|wit| Description::to_json(&wit));
            return env.account.cpu.run(describe).await?.map_err(Error::refused);
        };
        let _permit = self.inspections.acquire(env.id, 1, 1).await;
        compiler::describe(program, &component).await
    }

    pub(super) fn forget(&self, tenant: TenantId, digest: &str) {
        self.linked.forget(&CodeKey(tenant, digest));
    }

    pub(crate) fn forget_tenant(&self, tenant: TenantId) {
        self.linked.forget_where(|(owner, _)| *owner == tenant);
    }
}

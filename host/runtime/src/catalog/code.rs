//! The native code that a host has loaded, for all its tenants.

use std::sync::Arc;

use quick_cache::Equivalent;
use stepbox_sandbox::{Interfaces, LinkedComponent, Sandbox};

use super::compiler::Compiler;
use super::engines::Engines;
use crate::account::fair::TenantId;
use crate::cache::LoadingCache;
use crate::error::{Error, Result};
use crate::settings::Settings;

pub(crate) fn new_sandbox(slots: u32, interfaces: Interfaces) -> Result<Sandbox> {
    Sandbox::new(slots, interfaces).map_err(|why| Error::Setup(format!("the sandbox cannot be set up: {why:#}")))
}

pub(crate) struct CodeCache {
    pub sandbox: Arc<Sandbox>,
    pub(super) compiler: Arc<Compiler>,
    pub(super) engines: Engines,
    /// By tenant and digest. An attempt under way keeps its own reference to what is evicted.
    linked: LoadingCache<(TenantId, String), Arc<LinkedComponent>>,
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
    pub(crate) fn new(sandbox: Sandbox, settings: &Settings) -> Self {
        let sandbox = Arc::new(sandbox);
        let compiler = Arc::new(Compiler::new());
        let engines = Engines::new(settings, sandbox.clone(), compiler.clone());
        let linked = LoadingCache::weighted(settings.code_memory, |code: &Arc<LinkedComponent>| code.size());
        Self { sandbox, compiler, engines, linked }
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
        // A full cache drops a large entry as soon as it is loaded.
        // It makes room only for a key that it has no trace of.
        if self.get(tenant, digest).is_none() {
            self.forget(tenant, digest);
            self.linked.insert((tenant, digest.into()), linked.clone());
        }
        Ok(linked)
    }

    pub(super) fn forget(&self, tenant: TenantId, digest: &str) {
        self.linked.forget(&CodeKey(tenant, digest));
    }

    pub(crate) fn forget_tenant(&self, tenant: TenantId) {
        self.linked.forget_where(|(owner, _)| *owner == tenant);
    }
}

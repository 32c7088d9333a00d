//! A tenant's stored components, with their signatures and native code.

use std::sync::Arc;

use stepbox_core::check::component_problems;
use stepbox_core::signature::Signature;
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_sandbox::{Artifacts, LinkedComponent};
use stepbox_store::ComponentRow;

use super::code::CodeCache;
use super::compiler;
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::limits::checks::{CheckPool, blocking};

/// Signatures that are kept in memory.
const MAX_SIGNATURES: u64 = 1000;

pub(crate) struct Components {
    env: Arc<TenantEnv>,
    code: Arc<CodeCache>,
    checks: Arc<CheckPool>,
    artifacts: Artifacts,
    /// By digest.
    signatures: LoadingCache<String, Arc<Signature>>,
}

impl Components {
    pub(crate) fn new(env: Arc<TenantEnv>, code: Arc<CodeCache>, checks: Arc<CheckPool>) -> Self {
        let artifacts = Artifacts::new(env.settings().artifacts_of(&env.name), &code.sandbox);
        Self { env, code, checks, artifacts, signatures: LoadingCache::of_entries(MAX_SIGNATURES) }
    }

    /// Every upload, by name and then newest first.
    pub(crate) async fn all(&self) -> Result<Vec<ComponentRow>> {
        self.env.store().components(&self.env.name, None).await.map_err(Error::store)
    }

    /// The uploads under `name`, newest first.
    pub(super) async fn versions_of(&self, name: &str) -> Result<Vec<ComponentRow>> {
        self.env.store().components(&self.env.name, Some(name)).await.map_err(Error::store)
    }

    /// As [`Self::versions_of`], but there is at least one.
    pub(crate) async fn uploads(&self, name: &str) -> Result<Vec<ComponentRow>> {
        let uploads = self.versions_of(name).await?;
        if uploads.is_empty() {
            return Err(Error::NotFound(format!("no component {} has been uploaded", quote(name))));
        }
        Ok(uploads)
    }

    pub(super) async fn newest(&self, name: &str) -> Result<Option<ComponentRow>> {
        let uploads = self.versions_of(name).await?;
        Ok(uploads.into_iter().next())
    }

    /// The signature of an upload, if it may be stored under `name`.
    pub(super) async fn check_upload(&self, name: &str, bytes: &Arc<[u8]>) -> Result<Arc<Signature>> {
        if !is_name(name) {
            return Err(Error::Invalid(format!("{} cannot name a component: {NAME_RULE}", quote(name))));
        }
        let limit = self.env.policy().limits.component;
        if bytes.len() as u64 > limit {
            let message = format!("component `{name}` is {} bytes, and `limits.component` allows {limit}", bytes.len());
            return Err(Error::TooLarge(message));
        }
        if let Some(program) = &self.env.settings().compiler {
            compiler::inspect(program, bytes).await?;
        }
        let signature = self.inspect(bytes.clone()).await?;
        let problems = component_problems(name, &signature, None);
        if !problems.is_empty() {
            return Err(Error::Refused(problems));
        }
        Ok(signature)
    }

    pub(crate) async fn signature(&self, digest: &str) -> Result<Arc<Signature>> {
        let load = async {
            let signature = self.inspect(self.stored_bytes(digest).await?).await?;
            if signature.digest != digest {
                let message = format!("the stored component {} is damaged", quote(digest));
                return Err(Error::Damaged { message, source: None });
            }
            Ok(signature)
        };
        self.signatures.get_or_load(digest.into(), load).await
    }

    /// A stored component, ready to run.
    pub(crate) async fn linked(&self, signature: &Arc<Signature>) -> Result<Arc<LinkedComponent>> {
        match self.code.get(self.env.id, &signature.digest) {
            Some(linked) => Ok(linked),
            // Boxed, so that each attempt's future is not as large as a compilation's.
            None => Box::pin(self.link(signature, self.stored_bytes(&signature.digest))).await,
        }
    }

    /// Loads a component's native code, and first compiles `bytes` if the disk has none.
    pub(super) async fn link(
        &self,
        signature: &Arc<Signature>,
        bytes: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<Arc<LinkedComponent>> {
        let load = async {
            match self.load_artifact(signature).await {
                Ok(Some(linked)) => return Ok(linked),
                // One that is sound but does not load may have come from another version's compiler.
                Ok(None) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
            let artifact = self.code.compile(&self.env, bytes).await?;
            self.store_artifact(&signature.digest, artifact).await?;
            let loaded = self.load_artifact(signature).await.inspect_err(|_| self.remove_artifact(&signature.digest));
            loaded?.ok_or_else(|| cannot_cache("it does not read back"))
        };
        self.code.get_or_load(self.env.id, &signature.digest, load).await
    }

    pub(super) fn remember(&self, signature: Arc<Signature>) {
        self.signatures.insert(signature.digest.clone(), signature);
    }

    /// Drops all that is cached of a component that has been deleted.
    pub(super) fn forget(&self, digest: &str) {
        self.signatures.forget(digest);
        self.code.forget(self.env.id, digest);
        self.remove_artifact(digest);
    }

    pub(crate) fn forget_signatures(&self) {
        self.signatures.clear();
    }

    async fn stored_bytes(&self, digest: &str) -> Result<Arc<[u8]>> {
        match self.env.store().component_bytes(&self.env.name, digest).await.map_err(Error::store)? {
            Some(bytes) => Ok(bytes.into()),
            None => Err(Error::NotFound(format!("no component with the digest {} has been uploaded", quote(digest)))),
        }
    }

    async fn inspect(&self, bytes: Arc<[u8]>) -> Result<Arc<Signature>> {
        let code = self.code.clone();
        let inspected = self.checks.run(move || stepbox_sandbox::inspect(&bytes, code.sandbox.interfaces())).await?;
        inspected.map(Arc::new).map_err(Error::refused)
    }

    async fn load_artifact(&self, signature: &Arc<Signature>) -> Result<Option<Arc<LinkedComponent>>> {
        let artifacts = self.artifacts.clone();
        let code = self.code.clone();
        let signature = signature.clone();
        let loaded = blocking(move || artifacts.load(&code.sandbox, &signature)).await?;
        Ok(loaded.transpose().map_err(Error::refused)?.map(Arc::new))
    }

    async fn store_artifact(&self, digest: &str, artifact: Vec<u8>) -> Result<()> {
        let artifacts = self.artifacts.clone();
        let digest = digest.to_owned();
        blocking(move || artifacts.store(&digest, &artifact)).await?.map_err(cannot_cache)
    }

    fn remove_artifact(&self, digest: &str) {
        if let Err(error) = self.artifacts.remove(digest) {
            tracing::debug!(digest, %error, "native code stays behind in the cache");
        }
    }
}

fn cannot_cache(why: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("native code cannot be cached: {why}"))
}

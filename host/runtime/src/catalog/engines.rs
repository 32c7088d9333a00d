//! The engines that run scripts. All tenants share them, and each is compiled once for a host.
//!
//! A stored script names its engine by digest. So that it still runs after an upgrade, and on the other hosts of a
//! cluster, the engine is stored too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::text::quote;
use stepbox_sandbox::{Artifacts, Language, LinkedEngine, Sandbox, find_engine};
use stepbox_store::{ComponentRow, ENGINES, ExpectedVersion};

use super::compiler::{Compiler, Kind};
use crate::account::cpu::blocking;
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result};
use crate::settings::Settings;

/// Engines that stay loaded although no loaded script uses them.
const MAX_LINKED: u64 = 16;

pub(crate) struct Engines {
    sandbox: Arc<Sandbox>,
    compiler: Arc<Compiler>,
    artifacts: Artifacts,
    folder: Option<PathBuf>,
    /// The digests of those that new scripts get. They are in the store.
    current: LoadingCache<Language, String>,
    /// By digest.
    linked: LoadingCache<String, Arc<LinkedEngine>>,
}

impl Engines {
    pub(super) fn new(settings: &Settings, sandbox: Arc<Sandbox>, compiler: Arc<Compiler>) -> Self {
        Self {
            artifacts: Artifacts::new(settings.artifacts_of_engines(), &sandbox),
            sandbox,
            compiler,
            folder: settings.engine_dir.clone(),
            current: LoadingCache::of_entries(MAX_LINKED),
            linked: LoadingCache::of_entries(MAX_LINKED),
        }
    }

    /// The digest of the installed engine of `language`.
    pub(super) async fn current(&self, env: &TenantEnv, language: Language) -> Result<String> {
        let load = async {
            let folder = self.folder.clone();
            let (digest, bytes) = blocking(move || read(language, folder.as_deref())).await?.map_err(Error::refused)?;
            let stored = env.store().components(ENGINES, Some(language.name())).await.map_err(Error::store)?;
            if !stored.iter().any(|row| row.digest == digest) {
                let row = ComponentRow {
                    name: language.name().into(),
                    version: 1,
                    digest: digest.clone(),
                    size: bytes.len() as i64,
                    at: env.clock().now(),
                    for_deploy: false,
                };
                env.store().add_component(ENGINES, &row, &bytes, ExpectedVersion::ANY).await.map_err(Error::store)?;
            }
            Ok(digest)
        };
        self.current.get_or_load(language, load).await
    }

    /// A stored engine, which is first compiled if the disk has no native code of it.
    pub(super) async fn linked(&self, env: &TenantEnv, digest: &str) -> Result<Arc<LinkedEngine>> {
        let load = async {
            if let Some(Ok(engine)) = self.load_artifact(digest).await? {
                return Ok(Arc::new(engine));
            }
            tracing::info!(digest, "compiling a script engine, which this host does once");
            let artifact = self.compiler.compile(env, Kind::Engine, stored_bytes(env, digest)).await?;
            let artifacts = self.artifacts.clone();
            let key = digest.to_owned();
            blocking(move || artifacts.store(&key, &artifact)).await?.map_err(Error::cannot_cache)?;
            let loaded = self.load_artifact(digest).await?;
            loaded.ok_or_else(Error::cache_does_not_read_back)?.map(Arc::new).map_err(Error::refused)
        };
        self.linked.get_or_load(digest.into(), load).await
    }

    /// The file of an engine's native code. It is made again if the cache has been deleted.
    pub(super) async fn artifact(&self, env: &TenantEnv, digest: &str) -> Result<PathBuf> {
        if !self.linked(env, digest).await?.artifact().exists() {
            self.linked.forget(digest);
        }
        Ok(self.linked(env, digest).await?.artifact().into())
    }

    async fn load_artifact(&self, digest: &str) -> Result<Option<Result<LinkedEngine, Diagnostic>>> {
        let artifacts = self.artifacts.clone();
        let sandbox = self.sandbox.clone();
        let digest = digest.to_owned();
        blocking(move || artifacts.load_engine(&sandbox, &digest)).await
    }
}

fn read(language: Language, folder: Option<&Path>) -> Result<(String, Vec<u8>), Diagnostic> {
    let bytes = find_engine(language, folder)?;
    Ok((stepbox_sandbox::digest(&bytes), bytes))
}

pub(crate) async fn stored_bytes(env: &TenantEnv, digest: &str) -> Result<Arc<[u8]>> {
    let stored = env.store().component_bytes(ENGINES, digest).await.map_err(Error::store)?;
    let expected = digest.to_owned();
    let intact = blocking(move || stored.filter(|bytes| stepbox_sandbox::digest(bytes) == expected)).await?;
    intact.map(Arc::from).ok_or_else(|| Error::Damaged {
        message: format!("the stored engine {} is missing or damaged", quote(digest)),
        source: None,
    })
}

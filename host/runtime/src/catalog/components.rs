//! A tenant's stored components, with their signatures and native code.

use std::sync::Arc;

use stepbox_core::check::component_problems;
use stepbox_core::signature::Signature;
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_sandbox::{Artifacts, Description, Language, LinkedComponent, LoadedScript, Script};
use stepbox_store::ComponentRow;

use super::code::CodeCache;
use super::compiler::Kind;
use crate::account::cpu::blocking;
use crate::cache::LoadingCache;
use crate::env::TenantEnv;
use crate::error::{Error, Result};

/// How much of their descriptions the signatures that are kept in memory may have.
const SIGNATURE_BYTES: u64 = 32 << 20;

/// An upload that may be stored.
pub(super) struct CheckedUpload {
    pub name: String,
    /// For a script, the archive that names its engine.
    pub bytes: Arc<[u8]>,
    pub signature: Arc<Signature>,
    /// What the signature was read from.
    pub description: Arc<str>,
    pub loaded: Option<LoadedScript>,
}

/// What a component's code is made of, if the disk has none.
pub(super) enum Source {
    Store,
    Upload(Arc<[u8]>),
    LoadedScript(LoadedScript),
}

pub(crate) struct Components {
    env: Arc<TenantEnv>,
    code: Arc<CodeCache>,
    artifacts: Artifacts,
    /// By digest, with the sizes of their descriptions.
    signatures: LoadingCache<String, (Arc<Signature>, usize)>,
}

impl Components {
    pub(crate) fn new(env: Arc<TenantEnv>, code: Arc<CodeCache>) -> Self {
        let artifacts = Artifacts::new(env.settings().artifacts_of(&env.name), &code.sandbox);
        Self { env, code, artifacts, signatures: LoadingCache::weighted(SIGNATURE_BYTES, |(_, size)| *size as u64) }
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
        // Plug-ins are stored under what is no name.
        let uploads = if is_name(name) { self.versions_of(name).await? } else { Vec::new() };
        if uploads.is_empty() {
            return Err(Error::NotFound(format!("no component {} has been uploaded", quote(name))));
        }
        Ok(uploads)
    }

    pub(super) async fn newest(&self, name: &str) -> Result<Option<ComponentRow>> {
        let uploads = self.versions_of(name).await?;
        Ok(uploads.into_iter().next())
    }

    /// `file` is the component's name, with an extension if `bytes` are the text of a script.
    pub(super) async fn check_upload(&self, file: &str, bytes: Arc<[u8]>) -> Result<CheckedUpload> {
        let name = match file.rsplit_once('.') {
            Some((stem, _)) if Language::of_file(file).is_some() => stem,
            _ => file,
        };
        if !is_name(name) {
            return Err(Error::Invalid(format!("{} cannot name a component: {NAME_RULE}", quote(file))));
        }
        let limit = self.env.policy().limits.component;
        if bytes.len() as u64 > limit {
            let message = format!("component `{name}` is {} bytes, and `limits.component` allows {limit}", bytes.len());
            return Err(Error::TooLarge(message));
        }
        let bytes = self.with_engine(file, bytes).await?;
        let digest = self.digest_of(bytes.clone()).await?;
        let (description, loaded) = self.describe(&digest, bytes.clone()).await?;
        let description = Arc::<str>::from(description);
        let signature = self.signature_from(digest, description.clone()).await?;
        let problems = component_problems(name, &signature, None);
        if !problems.is_empty() {
            return Err(Error::Refused(problems));
        }
        Ok(CheckedUpload { name: name.into(), bytes, signature, description, loaded })
    }

    /// Makes of a script the archive that is stored, which pins this host's engine. Anything else stays as it is.
    async fn with_engine(&self, file: &str, bytes: Arc<[u8]>) -> Result<Arc<[u8]>> {
        let mut script = if Script::is_archive(&bytes) {
            self.read_archive(bytes).await?
        } else if Language::of_file(file).is_some()
            && let Some(script) = Script::of_one_file(file, bytes.to_vec())
        {
            script
        } else {
            return Ok(bytes);
        };
        script.engine = Some(self.code.engines.current(&self.env, script.language).await?);
        self.env.account.cpu.run(move || script.to_archive()).await?.map(Arc::from).map_err(Error::refused)
    }

    async fn read_archive(&self, archive: Arc<[u8]>) -> Result<Script> {
        self.env.account.cpu.run(move || Script::from_archive(&archive)).await?.map_err(Error::refused)
    }

    /// The JSON of a component's description. That of a script is known only once it is loaded.
    async fn describe(&self, digest: &str, bytes: Arc<[u8]>) -> Result<(String, Option<LoadedScript>)> {
        if !Script::is_archive(&bytes) {
            return Ok((self.code.compiler.describe(&self.env, bytes).await?, None));
        }
        let loaded = match self.cached_script(digest).await? {
            Some(loaded) => loaded,
            None => {
                let engine = self.read_archive(bytes.clone()).await?.engine.unwrap_or_default();
                self.load_script(&engine, async { Ok(bytes) }).await?
            }
        };
        Ok((loaded.description.clone(), Some(loaded)))
    }

    async fn cached_script(&self, digest: &str) -> Result<Option<LoadedScript>> {
        let artifacts = self.artifacts.clone();
        let digest = digest.to_owned();
        blocking(move || artifacts.load_script(&digest)).await
    }

    async fn load_script(
        &self,
        engine: &str,
        archive: impl Future<Output = Result<Arc<[u8]>>>,
    ) -> Result<LoadedScript> {
        let engine = self.code.engines.artifact(&self.env, engine).await?;
        self.code.compiler.load_script(&self.env, engine, archive).await
    }

    pub(crate) async fn signature(&self, digest: &str) -> Result<Arc<Signature>> {
        if let Some((signature, _)) = self.signatures.get(digest) {
            return Ok(signature);
        }
        let load = async {
            let stored = self.env.store().signature(&self.env.name, digest).await.map_err(Error::store)?;
            let description = match stored {
                Some(description) => description,
                None => {
                    let description = self.describe(digest, self.stored_bytes(digest).await?).await?.0;
                    self.store_description(digest, &description).await;
                    description
                }
            };
            let size = description.len();
            Ok((self.signature_from(digest.into(), description.into()).await?, size))
        };
        Ok(Box::pin(self.signatures.get_or_load(digest.into(), load)).await?.0)
    }

    /// A stored component, ready to run.
    pub(crate) async fn linked(&self, signature: &Arc<Signature>) -> Result<Arc<LinkedComponent>> {
        match self.code.get(self.env.id, &signature.digest) {
            Some(linked) => Ok(linked),
            // Boxed, so that each attempt's future is not as large as a compilation's.
            None => Box::pin(self.link(signature, Source::Store)).await,
        }
    }

    /// Loads a component's native code or a script's snapshot, and first makes it if the disk has none.
    pub(super) async fn link(&self, signature: &Arc<Signature>, source: Source) -> Result<Arc<LinkedComponent>> {
        let load = async {
            match &signature.engine {
                Some(engine) => self.link_script(&signature.digest, engine, source).await,
                None => self.link_compiled(signature, source).await,
            }
        };
        self.code.get_or_load(self.env.id, &signature.digest, load).await
    }

    async fn link_compiled(&self, signature: &Arc<Signature>, source: Source) -> Result<Arc<LinkedComponent>> {
        match self.load_artifact(signature).await {
            Ok(Some(linked)) => return Ok(linked),
            // One that is sound but does not load may have come from another version's compiler.
            Ok(None) | Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        let digest = &signature.digest;
        let compiler = &self.code.compiler;
        let kind = |size| Kind::Component { size, artifacts: &self.artifacts };
        let artifact = if let Source::Upload(bytes) = source {
            compiler.compile(&self.env, kind(bytes.len() as u64), async { Ok(bytes) }).await?
        } else {
            let size = self.size_of(digest).await?.unwrap_or(0);
            compiler.compile(&self.env, kind(size), self.stored_bytes(digest)).await?
        };
        self.store_artifact(digest, artifact).await?;
        let loaded = self.load_artifact(signature).await.inspect_err(|_| self.remove_artifact(digest));
        loaded?.ok_or_else(Error::cache_does_not_read_back)
    }

    async fn link_script(&self, digest: &str, engine: &str, source: Source) -> Result<Arc<LinkedComponent>> {
        let script = match self.cached_script(digest).await? {
            Some(cached) => cached,
            None => {
                let loaded = match source {
                    Source::LoadedScript(loaded) => loaded,
                    Source::Store | Source::Upload(_) => self.load_script(engine, self.stored_bytes(digest)).await?,
                };
                self.store_artifact(digest, loaded.to_bytes()).await?;
                loaded
            }
        };
        Ok(Arc::new(LinkedComponent::of_script(self.code.engines.linked(&self.env, engine).await?, script)))
    }

    /// For a component that has just been stored.
    pub(super) async fn remember(&self, signature: Arc<Signature>, description: &str) {
        self.store_description(&signature.digest, description).await;
        self.signatures.insert(signature.digest.clone(), (signature, description.len()));
    }

    async fn store_description(&self, digest: &str, description: &str) {
        if let Err(error) = self.env.store().add_signature(&self.env.name, digest, description).await {
            tracing::debug!(digest, %error, "the component will be read again for its signature");
        }
    }

    async fn size_of(&self, digest: &str) -> Result<Option<u64>> {
        self.env.store().component_size(&self.env.name, digest).await.map_err(Error::store)
    }

    /// Drops all that is cached of an upload that was deleted or refused, unless another has the same code.
    pub(super) async fn forget(&self, digest: &str) {
        if !matches!(self.size_of(digest).await, Ok(None)) {
            return;
        }
        self.signatures.forget(digest);
        self.code.forget(self.env.id, digest);
        self.remove_artifact(digest);
    }

    pub(crate) fn forget_signatures(&self) {
        self.signatures.clear();
    }

    pub(crate) async fn stored_bytes(&self, digest: &str) -> Result<Arc<[u8]>> {
        let Some(bytes) = self.env.store().component_bytes(&self.env.name, digest).await.map_err(Error::store)? else {
            return Err(Error::NotFound(format!("no component with the digest {} has been uploaded", quote(digest))));
        };
        let bytes = Arc::<[u8]>::from(bytes);
        if self.digest_of(bytes.clone()).await? != digest {
            let message = format!("the stored component {} is damaged", quote(digest));
            return Err(Error::Damaged { message, source: None });
        }
        Ok(bytes)
    }

    async fn digest_of(&self, bytes: Arc<[u8]>) -> Result<String> {
        self.env.account.cpu.run(move || stepbox_sandbox::digest(&bytes)).await
    }

    async fn signature_from(&self, digest: String, description: Arc<str>) -> Result<Arc<Signature>> {
        let code = self.code.clone();
        let size = description.len() as u64;
        let read =
            move || Description::from_json(&description).map(|wit| wit.signature(digest, code.sandbox.interfaces()));
        self.env.account.cpu.run_on(size, read).await?.map(Arc::new).map_err(Error::unreadable)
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
        blocking(move || artifacts.store(&digest, &artifact)).await?.map_err(Error::cannot_cache)
    }

    fn remove_artifact(&self, digest: &str) {
        if let Err(error) = self.artifacts.remove(digest) {
            tracing::debug!(digest, %error, "native code stays behind in the cache");
        }
    }
}

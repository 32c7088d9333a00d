//! Loads scripts in this process, for the commands that check them with no host.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;

use stepbox::ENGINE_ARTIFACTS;
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::signature::Signature;
use stepbox_sandbox::{
    Artifacts, Description, Interfaces, Language, Loader, Sandbox, Script, compile_engine, digest, find_engine,
};

use super::{unusable, user_cache};
use crate::progress::announce;

#[derive(Default)]
pub(crate) struct ScriptLoader {
    /// The artifacts of the host that will run the scripts, which then need not load them again.
    snapshots: Option<PathBuf>,
    engines: HashMap<Language, OpenEngine>,
}

struct OpenEngine {
    digest: String,
    loader: Loader,
}

impl ScriptLoader {
    pub(crate) fn keeping_snapshots_in(folder: PathBuf) -> Self {
        Self { snapshots: Some(folder), engines: HashMap::new() }
    }

    pub(crate) fn signature(&mut self, archive: &[u8]) -> Result<Signature, Diagnostic> {
        let mut script = Script::from_archive(archive)?;
        let engine = match self.engines.entry(script.language) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacancy) => vacancy.insert(OpenEngine::of(script.language)?),
        };
        script.engine = Some(engine.digest.clone());
        let digest = digest(&script.to_archive()?);

        let snapshots = self.snapshots.clone().map(artifacts).transpose()?;
        let loaded = match snapshots.as_ref().and_then(|snapshots| snapshots.load_script(&digest)) {
            Some(cached) => cached,
            None => {
                let loaded = engine.loader.load(script)?;
                if let Some(snapshots) = &snapshots {
                    snapshots.store(&digest, &loaded.to_bytes()).map_err(cannot_cache)?;
                }
                loaded
            }
        };
        let description = Description::from_json(&loaded.description).map_err(cannot_cache)?;
        Ok(description.signature(digest, &Interfaces::default()))
    }
}

impl OpenEngine {
    fn of(language: Language) -> Result<Self, Diagnostic> {
        let bytes = find_engine(language, None)?;
        let digest = digest(&bytes);
        let cache = artifacts(user_cache().join(ENGINE_ARTIFACTS))?;
        let artifact = match cache.find(&digest) {
            Some(artifact) => artifact,
            None => {
                let _progress = announce(&format!("compiling the {} engine, once for this machine", language.name()));
                cache.store(&digest, &compile_engine(&bytes)?).map_err(cannot_cache)?;
                cache.find(&digest).ok_or_else(|| cannot_cache("it does not read back"))?
            }
        };
        Ok(Self { digest, loader: Loader::open(&artifact)? })
    }
}

fn artifacts(folder: PathBuf) -> Result<Artifacts, Diagnostic> {
    let smallest = Sandbox::new(1, Interfaces::default()).map_err(cannot_cache)?;
    Ok(Artifacts::new(folder, &smallest))
}

fn cannot_cache(why: impl std::fmt::Display) -> Diagnostic {
    unusable(format!("native code cannot be cached: {why}"), "name a folder that can be written in `STEPBOX_CACHE`")
}

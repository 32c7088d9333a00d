//! Scripts on disk: gathering their files and packages, and loading them for their signatures.

mod engines;
mod javascript;
mod loading;
mod packages;
mod python;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_sandbox::{Language, Script};

pub(crate) use self::engines::{EnginesCommand, SOURCES as ENGINE_SOURCES, install as install_engines};
pub(crate) use self::loading::ScriptLoader;
use crate::watch::Watched;

/// Files by their paths in a script's archive.
type Files = BTreeMap<String, Vec<u8>>;

/// Where engines' native code and bundled packages are kept, for all of a user's projects.
pub(crate) fn user_cache() -> PathBuf {
    let usual = || etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("stepbox"));
    let named = std::env::var_os("STEPBOX_CACHE").map(PathBuf::from);
    named.or_else(usual).unwrap_or_else(|| Path::new(crate::args::DEFAULT_DATA_DIR).join("artifacts"))
}

/// Reads the author's files, and remembers which, so that they can be watched.
pub(crate) struct Sources<'a> {
    pub read: &'a dyn Fn(&Path) -> Result<Vec<u8>, Diagnostic>,
    pub seen: &'a mut Watched,
}

impl Sources<'_> {
    fn read(&mut self, path: &Path) -> Result<Vec<u8>, Diagnostic> {
        self.seen.add(path);
        (self.read)(path)
    }

    /// Whether there is such a file. One that is not there yet is watched too.
    fn has(&mut self, path: &Path) -> bool {
        self.seen.add(path);
        path.is_file()
    }
}

/// The archive of the script at `path`, with the local files and the packages that it imports.
pub(crate) fn gather(path: &Path, language: Language, mut sources: Sources<'_>) -> Result<Vec<u8>, Diagnostic> {
    let (entry, files) = match language {
        Language::JavaScript => javascript::gather(path, &mut sources)?,
        Language::Python => python::gather(path, &mut sources)?,
    };
    Script { language, entry, files, engine: None }.to_archive()
}

fn unusable(message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    diagnostic(Code::InvalidComponent, message.into(), help.into())
}

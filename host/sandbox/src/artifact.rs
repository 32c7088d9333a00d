//! The cache on disk of native code, and of the snapshots of scripts.
//!
//! Loading an artifact runs whatever it holds, so each is named for the component, the engine's settings
//! and its own checksum, which is verified every time. The cache can be deleted at any moment.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::signature::Signature;

use crate::engine::{LinkedComponent, Sandbox};
use crate::script::{LinkedEngine, LoadedScript};

/// Raised when Stepbox changes what it makes of a component before wasmtime compiles it.
const PREPARATION: u32 = 2;
/// Stands for a digest in the name of the function cache's file.
const FUNCTIONS: &str = "functions";

#[derive(Debug, Clone)]
pub struct Artifacts {
    folder: PathBuf,
    /// Of the engine's version and settings, on which native code depends.
    engine_hash: u64,
}

impl Artifacts {
    pub fn new(folder: PathBuf, sandbox: &Sandbox) -> Self {
        let mut hasher = DefaultHasher::new();
        (sandbox.engine.precompile_compatibility_hash(), PREPARATION).hash(&mut hasher);
        Self { folder, engine_hash: hasher.finish() }
    }

    /// The files of one component, whichever engine made them. What cannot be listed counts as not cached.
    fn files_of(&self, digest: &str) -> Vec<PathBuf> {
        let Ok(entries) = fs::read_dir(&self.folder) else { return Vec::new() };
        entries
            .filter_map(Result::ok)
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(hex_digits(digest)))
            .map(|entry| entry.path())
            .collect()
    }

    /// Where `artifact` belongs. The checksum covers the digest too, so one component's code cannot stand in for another's.
    fn path_for(&self, digest: &str, artifact: impl io::Read) -> io::Result<PathBuf> {
        let mut hasher = Sha256::new_with_prefix(digest);
        io::copy(&mut io::BufReader::with_capacity(1 << 20, artifact), &mut hasher)?;
        let checksum = hex::encode(hasher.finalize());
        Ok(self.folder.join(format!("{}-{:016x}-{checksum}.cwasm", hex_digits(digest), self.engine_hash)))
    }

    /// Whether the file has the name that its contents and this engine call for.
    fn is_intact(&self, digest: &str, path: &Path) -> bool {
        let expected = File::open(path).and_then(|file| self.path_for(digest, file));
        expected.is_ok_and(|expected| expected == path)
    }

    /// `None` if there is no intact artifact, so that the component must be compiled.
    pub fn load(&self, sandbox: &Sandbox, signature: &Signature) -> Option<Result<LinkedComponent, Diagnostic>> {
        Some(sandbox.link(&self.find(&signature.digest)?, signature))
    }

    /// As [`Self::load`], for an engine of scripts.
    pub fn load_engine(&self, sandbox: &Sandbox, digest: &str) -> Option<Result<LinkedEngine, Diagnostic>> {
        Some(LinkedEngine::new(sandbox, &self.find(digest)?))
    }

    /// What was stored of [`LoadedScript::to_bytes`].
    pub fn load_script(&self, digest: &str) -> Option<LoadedScript> {
        LoadedScript::from_bytes(&fs::read(self.find(digest)?).ok()?)
    }

    /// The intact artifact of a component.
    pub fn find(&self, digest: &str) -> Option<PathBuf> {
        self.files_of(digest).into_iter().find(|path| self.is_intact(digest, path))
    }

    /// The file that holds a [`crate::Compiled::functions`], if there is an intact one.
    pub fn find_functions(&self) -> Option<PathBuf> {
        self.find(FUNCTIONS)
    }

    pub fn store_functions(&self, functions: &[u8]) -> io::Result<()> {
        self.store(FUNCTIONS, functions)
    }

    /// Stores an artifact, in place of any other of the same component.
    pub fn store(&self, digest: &str, artifact: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).recursive(true).create(&self.folder)?;
        let path = self.path_for(digest, artifact)?;
        for other in self.files_of(digest) {
            if other != path {
                fs::remove_file(other)?;
            }
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(artifact)?;
        file.persist(path)?;
        Ok(())
    }

    pub fn remove(&self, digest: &str) -> io::Result<()> {
        for path in self.files_of(digest) {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}

fn hex_digits(digest: &str) -> &str {
    digest.trim_start_matches("sha256:")
}

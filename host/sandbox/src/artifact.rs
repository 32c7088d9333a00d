//! The cache of native artifacts on disk.
//!
//! Loading an artifact runs whatever it holds, so each is named for the component, the engine's settings
//! and its own checksum, which is verified every time. The cache can be deleted at any moment.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::signature::Signature;

use crate::engine::{LinkedComponent, Sandbox};

#[derive(Debug, Clone)]
pub struct Artifacts {
    folder: PathBuf,
    engine: u64,
}

impl Artifacts {
    pub fn new(folder: PathBuf, sandbox: &Sandbox) -> Self {
        let mut hasher = DefaultHasher::new();
        sandbox.engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { folder, engine: hasher.finish() }
    }

    /// The files of one component, whichever engine made them.
    fn files(&self, digest: &str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(digest.trim_start_matches("sha256:")))
            .map(|entry| entry.path())
    }

    /// Where `artifact` belongs. The checksum covers the digest too, so one component's code cannot stand in for another's.
    fn path(&self, digest: &str, artifact: impl io::Read) -> io::Result<PathBuf> {
        let mut hasher = Sha256::new_with_prefix(digest);
        io::copy(&mut io::BufReader::with_capacity(1 << 20, artifact), &mut hasher)?;
        let (digest, checksum) = (digest.trim_start_matches("sha256:"), hex::encode(hasher.finalize()));
        Ok(self.folder.join(format!("{digest}-{:016x}-{checksum}.cwasm", self.engine)))
    }

    /// `None` if there is no sound artifact, so that it must be compiled.
    pub fn load(&self, sandbox: &Sandbox, signature: &Arc<Signature>) -> Option<Result<LinkedComponent, Diagnostic>> {
        let is_sound = |path: &PathBuf| {
            File::open(path).and_then(|file| self.path(&signature.digest, file)).is_ok_and(|right| right == *path)
        };
        self.files(&signature.digest).find(is_sound).map(|path| sandbox.link(&path, signature.clone()))
    }

    /// Stores an artifact, in place of any other of the same component.
    pub fn store(&self, digest: &str, artifact: &[u8]) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).recursive(true).create(&self.folder)?;
        let path = self.path(digest, artifact)?;
        self.files(digest).filter(|other| *other != path).try_for_each(fs::remove_file)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(artifact)?;
        Ok(file.persist(path).map(drop)?)
    }

    pub fn remove(&self, digest: &str) -> io::Result<()> {
        self.files(digest).try_for_each(fs::remove_file)
    }
}

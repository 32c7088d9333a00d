//! The cache of native artifacts on disk.
//!
//! Loading an artifact runs whatever it holds, so each is named for the component and for the engine's
//! settings, and is checked against its checksum every time. The cache can be deleted at any moment.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::signature::Signature;

use crate::engine::{Loaded, Sandbox};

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

    fn path(&self, digest: &str) -> PathBuf {
        self.folder.join(format!("{}-{:016x}.cwasm", digest.trim_start_matches("sha256:"), self.engine))
    }

    /// `None` if there is no sound artifact, so that it must be compiled.
    pub fn load(&self, sandbox: &Sandbox, signature: &Arc<Signature>) -> Option<Result<Loaded, Diagnostic>> {
        let path = self.path(&signature.digest);
        let expected = fs::read(path.with_extension("sum")).ok()?;
        (checksum(&path, File::open(&path).ok()?).ok()? == expected).then(|| sandbox.link(&path, signature.clone()))
    }

    /// Stores an artifact, in place of any that another engine made of the same component.
    pub fn store(&self, digest: &str, artifact: &[u8]) -> io::Result<()> {
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.folder)?;
        self.remove(digest)?;
        let path = self.path(digest);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(artifact)?;
        file.persist(&path)?;
        fs::write(path.with_extension("sum"), checksum(&path, artifact)?)
    }

    pub fn remove(&self, digest: &str) -> io::Result<()> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut stale =
            paths.filter(|entry| entry.file_name().to_string_lossy().starts_with(digest.trim_start_matches("sha256:")));
        stale.try_for_each(|entry| fs::remove_file(entry.path()))
    }
}

/// Covers the file's name too, so that one component's artifact cannot stand in for another's.
fn checksum(path: &Path, artifact: impl io::Read) -> io::Result<Vec<u8>> {
    let mut hasher = Sha256::new_with_prefix(path.file_name().unwrap_or_default().as_encoded_bytes());
    io::copy(&mut io::BufReader::with_capacity(1 << 20, artifact), &mut hasher)?;
    Ok(hasher.finalize().to_vec())
}

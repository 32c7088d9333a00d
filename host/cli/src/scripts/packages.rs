//! Runs the author's npm or pip, and keeps what comes of it.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::text::cut;

use super::{unusable, user_cache};
use crate::disk::{Readers, write_whole};

const MAX_COMPLAINT_BYTES: usize = 2000;

/// What `make` gives, which depends only on `key`. That is asked for again afterwards, since npm may write a lock file.
pub(super) fn cached(
    key: impl Fn() -> Vec<Vec<u8>>,
    make: impl FnOnce() -> Result<Vec<u8>, Diagnostic>,
) -> Result<Vec<u8>, Diagnostic> {
    if let Ok(bytes) = std::fs::read(file_for(&key())) {
        return Ok(bytes);
    }
    let bytes = make()?;
    if let Err(error) = write_whole(&file_for(&key()), &bytes, Readers::OnlyOwner) {
        tracing::debug!(%error, "the packages will be installed again");
    }
    Ok(bytes)
}

fn file_for(key: &[Vec<u8>]) -> PathBuf {
    let mut hasher = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
    for part in key {
        hasher.update(Sha256::digest(part));
    }
    user_cache().join(".packages").join(hex::encode(hasher.finalize()))
}

/// Gives the tool's standard output. If it fails, the diagnostic has its own words.
pub(super) fn run_tool(mut command: Command, input: &str) -> Result<Vec<u8>, Diagnostic> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut run = || {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        command.stdin(stdin).output()
    };
    let output = run().map_err(|why| {
        unusable(format!("the script has packages, and `{program}` cannot be run: {why}"), "install it")
    })?;
    if !output.status.success() {
        let complaint = cut(String::from_utf8_lossy(&output.stderr).trim().into(), MAX_COMPLAINT_BYTES);
        let help = "check the package.json or requirements.txt beside the script";
        return Err(unusable(format!("the script's packages cannot be bundled: {complaint}"), help));
    }
    Ok(output.stdout)
}

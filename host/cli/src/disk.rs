//! Writes files so that no reader sees a part of one, and says why a file cannot be used.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Who may read a file that is written.
#[derive(Clone, Copy)]
pub(crate) enum Readers {
    OnlyOwner,
    /// As with any new file.
    ByUmask,
}

pub(crate) fn unreadable(path: &Path, why: impl Display) -> String {
    format!("`{}` cannot be read: {why}", path.display())
}

pub(crate) fn unwritable(path: &Path, why: impl Display) -> String {
    format!("`{}` cannot be written: {why}", path.display())
}

/// The folder that holds `file`, as an absolute path.
pub(crate) fn folder_of(file: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(file)?.with_file_name(""))
}

/// A temporary file beside `file`. `persist` renames it to that, and dropping it before removes it.
pub(crate) fn draft_of(file: &Path, readers: Readers) -> io::Result<NamedTempFile> {
    let mode = match readers {
        Readers::OnlyOwner => 0o600,
        Readers::ByUmask => 0o666,
    };
    tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder_of(file)?)
}

/// Writes `file` through a draft, and makes any folders that are missing.
pub(crate) fn write_whole(file: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    fs::create_dir_all(folder_of(file)?)?;
    let mut draft = draft_of(file, readers)?;
    draft.write_all(bytes)?;
    draft.persist(file)?;
    Ok(())
}

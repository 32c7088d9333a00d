//! `files-read` and `files-write`: the tenant's mounts, through cap-std, which no path or link can leave.

use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use stepbox_core::failure::Failure;
use stepbox_core::text::{is_name, quote};

use super::{Answer, denied, host, invalid};
use crate::guest::{Attempt, Guest};

const MAX_PATH: usize = 1024;
const MAX_ENTRIES: usize = 100_000;

/// A guest's `mount/relative/path`, allowed by the policy.
struct Located {
    shown: String,
    root: PathBuf,
    inside: PathBuf,
}

impl Located {
    fn new(attempt: &Attempt, path: &str, writing: bool) -> Result<Self, Failure> {
        if path.len() > MAX_PATH || path.contains('\0') {
            return Err(invalid(format!("the path {} is longer than {MAX_PATH} bytes or holds a NUL", quote(path))));
        }
        let (name, inside) = path.split_once('/').unwrap_or((path, ""));
        let key = format!("files.{}", if is_name(name) { name } else { "NAME" });
        let Some(mount) = attempt.context.access.policy().files.get(name) else {
            return Err(denied(format!(
                "{} is in no mount: a path is `MOUNT/relative/path`, and the policy has no `[{key}]`",
                quote(path)
            )));
        };
        if writing && !mount.writable {
            return Err(denied(format!("{} may not be changed: that needs `{key}.writable = true`", quote(path))));
        }
        Ok(Self { shown: quote(path), root: mount.path.clone(), inside: Path::new(".").join(inside) })
    }

    async fn with<T: Send + 'static>(
        self,
        work: impl FnOnce(Dir, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let Self { shown, root, inside } = self;
        let done = tokio::task::spawn_blocking(move || {
            Dir::open_ambient_dir(root, cap_std::ambient_authority()).map(|dir| work(dir, &inside))
        })
        .await;
        let mounted = done.map_err(io::Error::other).flatten();
        let done = mounted
            .map_err(|why| Failure::defect("not-found", format!("the mount of {shown} cannot be opened: {why}")))?;
        done.map_err(|why| match why.kind() {
            ErrorKind::NotFound => Failure::permanent("not-found", format!("there is no {shown}")),
            ErrorKind::PermissionDenied => denied(format!("{shown} is out of reach: {why}")),
            ErrorKind::FileTooLarge => Failure::permanent("too-large", format!("{shown} is too large: {why}")),
            ErrorKind::InvalidInput
            | ErrorKind::InvalidFilename
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::AlreadyExists => invalid(format!("{shown} cannot be used: {why}")),
            _ => Failure::temporary("unreachable", format!("{shown} cannot be used: {why}")),
        })
    }
}

/// Makes a change, which either happens whole or, if it fails, not at all.
async fn change(
    attempt: &Attempt,
    path: &str,
    work: impl FnOnce(Dir, &Path) -> io::Result<()> + Send + 'static,
) -> Result<(), Failure> {
    let (located, host) = (Located::new(attempt, path, true)?, &attempt.context.host);
    host.intend("files-write", path).await?;
    located.with(work).await.inspect_err(|_| host.withdraw("files-write", path))
}

impl host::files_read::Host for Guest {
    async fn read(&mut self, path: String) -> Answer<Vec<u8>> {
        let limit = self.attempt.payload_limit();
        let read = Located::new(&self.attempt, &path, false)?.with(move |dir, path| {
            // Opening a pipe would block the thread for good.
            if !dir.metadata(path)?.is_file() {
                return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
            }
            let mut contents = Vec::new();
            dir.open(path)?.take(limit + 1).read_to_end(&mut contents).map(|_| contents)
        });
        let contents = read.await?;
        self.attempt.payload(&quote(&path), contents.len())?;
        Ok(contents)
    }

    async fn entries(&mut self, directory: String) -> Answer<Vec<String>> {
        let listed = Located::new(&self.attempt, &directory, false)?.with(|dir, path| {
            let names = dir
                .read_dir(path)?
                .take(MAX_ENTRIES + 1)
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            if names.len() > MAX_ENTRIES {
                return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it has more than {MAX_ENTRIES} entries")));
            }
            names.sort();
            Ok(names)
        });
        Ok(listed.await?)
    }
}

impl host::files_write::Host for Guest {
    async fn write(&mut self, path: String, contents: Vec<u8>) -> Answer<()> {
        self.attempt.payload("the file", contents.len())?;
        let written = change(&self.attempt, &path, move |dir, path| {
            let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
            let folder = match dir.open_dir(folder) {
                Err(why) if why.kind() == ErrorKind::NotFound => {
                    dir.create_dir_all(folder).and_then(|()| dir.open_dir(folder))
                }
                opened => opened,
            }?;
            let mut file = cap_tempfile::TempFile::new(&folder)?;
            file.write_all(&contents)?;
            file.as_file().sync_all()?;
            file.replace(name)?;
            folder.open(".")?.sync_all()
        });
        Ok(written.await?)
    }

    async fn remove(&mut self, path: String) -> Answer<()> {
        Ok(change(&self.attempt, &path, |dir, path| dir.remove_file(path)).await?)
    }
}

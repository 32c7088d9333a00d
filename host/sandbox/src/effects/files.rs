//! `files-read` and `files-write`: the tenant's mounts, through cap-std, which no path or link can leave.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use stepbox_core::blob::Blob;
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::recording::Message;
use stepbox_core::text::{cut, is_name, quote};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::{HostResult, blobs, denied, host, invalid, run_blocking};
use crate::context::Attempt;
use crate::guest::Guest;
use crate::tape::Answer;
use crate::writes::OutsideWrite;

const MAX_PATH_BYTES: usize = 1024;
const MAX_ENTRIES: usize = 100_000;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Read,
    Write,
}

/// A guest's `mount/relative/path`, allowed by the policy.
#[derive(Clone)]
struct MountedPath {
    /// The guest's own path, for messages.
    quoted: String,
    mount: PathBuf,
    relative: PathBuf,
}

/// A change that has been made.
enum Change {
    Durable,
    /// A crash of the machine could still undo it.
    NotSynced(io::Error),
}

impl MountedPath {
    fn new(attempt: &Attempt, path: &str, mode: Mode) -> Result<Self, Failure> {
        attempt.require(if mode == Mode::Read { &EffectKind::FilesRead } else { &EffectKind::FilesWrite })?;
        let quoted = quote(path);
        if path.len() > MAX_PATH_BYTES || path.contains('\0') {
            return Err(invalid(format!("the path {quoted} is longer than {MAX_PATH_BYTES} bytes or holds a NUL")));
        }
        let (mount_name, relative) = path.split_once('/').unwrap_or((path, ""));
        let key = format!("files.{}", if is_name(mount_name) { mount_name } else { "NAME" });
        let Some(mount) = attempt.context.access.policy().files.get(mount_name) else {
            return Err(denied(format!(
                "{quoted} is in no mount: a path is `MOUNT/relative/path`, and the policy has no `[{key}]`"
            )));
        };
        if mode == Mode::Write && !mount.writable {
            return Err(denied(format!("{quoted} may not be changed: that needs `{key}.writable = true`")));
        }
        if let Some(stand_in) = attempt.stand_in() {
            stand_in.before_using_file(path, mode == Mode::Write)?;
        }
        Ok(Self { quoted, mount: mount.path.clone(), relative: Path::new(".").join(relative) })
    }

    /// Opens the mount, and calls `operation` with it and the path within it.
    async fn run<T: Send + 'static>(
        self,
        operation: impl FnOnce(&Dir, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        run_blocking(move || {
            let mount = Dir::open_ambient_dir(&self.mount, cap_std::ambient_authority()).map_err(|why| {
                Failure::defect("not-found", format!("the mount of {} cannot be opened: {why}", self.quoted))
            })?;
            operation(&mount, &self.relative).map_err(|why| self.explain(&why))
        })
        .await
    }

    /// Makes a change and syncs its folder. `operation` must either happen whole or, if it fails, not at all.
    async fn change(
        self,
        mut write: OutsideWrite<'_>,
        operation: impl FnOnce(&Dir, &Path) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Failure> {
        let quoted = self.quoted.clone();
        // The thread goes on even if the attempt times out.
        write.mark_sent();
        let changed = self.run(|mount, path| {
            operation(mount, path)?;
            Ok(match sync_parent(mount, path) {
                Ok(()) => Change::Durable,
                Err(why) => Change::NotSynced(why),
            })
        });
        match changed.await {
            Ok(Change::Durable) => {
                write.answered();
                Ok(())
            }
            Ok(Change::NotSynced(why)) => {
                let message = format!("{quoted} was changed, but its folder cannot be synced: {why}");
                Err(write.failed(Failure::temporary("unreachable", message)))
            }
            Err(failure) => {
                write.mark_not_made();
                Err(write.failed(failure))
            }
        }
    }

    fn explain(&self, why: &io::Error) -> Failure {
        let path = &self.quoted;
        match why.kind() {
            ErrorKind::NotFound => Failure::permanent("not-found", format!("there is no {path}")),
            ErrorKind::PermissionDenied => denied(format!("{path} is out of reach: {why}")),
            ErrorKind::FileTooLarge => Failure::permanent("too-large", format!("{path} is too large: {why}")),
            ErrorKind::InvalidInput
            | ErrorKind::InvalidFilename
            | ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::AlreadyExists => invalid(format!("{path} cannot be used: {why}")),
            _ => Failure::temporary("unreachable", format!("{path} cannot be used: {why}")),
        }
    }
}

fn open_file(mount: &Dir, path: &Path) -> io::Result<std::fs::File> {
    // Opening a pipe would block the thread for good.
    if !mount.metadata(path)?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    Ok(mount.open(path)?.into_std())
}

fn read_at_most(mount: &Dir, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    open_file(mount, path)?.take(max_bytes).read_to_end(&mut contents)?;
    Ok(contents)
}

fn list_sorted(mount: &Dir, path: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in mount.read_dir(path)? {
        if names.len() == MAX_ENTRIES {
            return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it has more than {MAX_ENTRIES} entries")));
        }
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

/// Writes a temporary file and renames it over `path`, making any folders that are missing.
fn replace_atomically(mount: &Dir, path: &Path, mut contents: impl Read) -> io::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(ErrorKind::IsADirectory.into());
    };
    let folder = match mount.open_dir(parent) {
        Err(why) if why.kind() == ErrorKind::NotFound => {
            mount.create_dir_all(parent)?;
            mount.open_dir(parent)?
        }
        opened => opened?,
    };
    let mut file = cap_tempfile::TempFile::new(&folder)?;
    io::copy(&mut contents, &mut file)?;
    file.as_file().sync_all()?;
    file.replace(name)
}

/// A rename or a removal is durable only once its folder is synced.
fn sync_parent(mount: &Dir, path: &Path) -> io::Result<()> {
    let parent = path.parent().ok_or(ErrorKind::IsADirectory)?;
    mount.open(parent)?.sync_all()
}

/// One use of a file, through the tape and listed in the history. `name` is `EFFECT.FUNCTION`.
async fn use_file<T: Answer>(
    attempt: &Attempt,
    name: &str,
    path: &str,
    request: impl FnOnce() -> Message,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let listed = async {
        let effect = name.split('.').next().unwrap_or(name);
        let call = attempt.outside.begin(effect, cut(path.into(), MAX_PATH_BYTES));
        call.end(work.await)
    };
    attempt.tape.begin(name, path, request).answer(listed).await
}

pub(crate) async fn read_into_blob(attempt: &Attempt, path: &str) -> Result<Blob, Failure> {
    let blob = use_file(attempt, "files-read.read-blob", path, Message::default, copy_into_blob(attempt, path)).await?;
    attempt.handles.add(&blob);
    Ok(blob)
}

async fn copy_into_blob(attempt: &Attempt, path: &str) -> Result<Blob, Failure> {
    let source = MountedPath::new(attempt, path, Mode::Read)?;
    let mut file = tokio::fs::File::from_std(source.clone().run(open_file).await?);
    let mut writer = attempt.begin_blob(mime_guess::from_path(path).first_raw().unwrap_or_default())?;
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match file.read(&mut chunk).await.map_err(|why| source.explain(&why))? {
            0 => return attempt.finish_blob(writer).await,
            length => writer.write(&chunk[..length]).await?,
        }
    }
}

pub(crate) async fn write_from_blob(attempt: &Attempt, path: String, blob: &Blob) -> Result<(), Failure> {
    let copy = copy_from_blob(attempt, path.clone(), blob);
    use_file(attempt, "files-write.write-blob", &path, || blob.to_message(), copy).await
}

async fn copy_from_blob(attempt: &Attempt, path: String, blob: &Blob) -> Result<(), Failure> {
    let target = MountedPath::new(attempt, &path, Mode::Write)?;
    let mut reader = attempt.read_blob(blob)?;
    // It first goes into a file without a name, so that no write begins unless all of it can be read.
    let spool = target.clone().run(|mount, _| cap_tempfile::TempFile::new_anonymous(mount)).await?;
    let mut spool = tokio::fs::File::from_std(spool.into_std());
    let mut offset = 0;
    while offset < blob.size() {
        let bytes = reader.read(offset).await?;
        spool.write_all(&bytes).await.map_err(|why| target.explain(&why))?;
        offset += bytes.len() as u64;
    }
    spool.flush().await.map_err(|why| target.explain(&why))?;
    spool.rewind().await.map_err(|why| target.explain(&why))?;
    let spool = spool.into_std().await;
    let write = attempt.begin_write(EffectKind::FilesWrite.name(), path).await?;
    target.change(write, move |mount, path| replace_atomically(mount, path, spool)).await
}

impl host::files_read::Host for Guest {
    async fn read_blob(&mut self, path: String) -> HostResult<host::types::Blob> {
        Ok(blobs::to_guest(&read_into_blob(&self.attempt, &path).await?))
    }

    async fn read(&mut self, path: String) -> HostResult<Vec<u8>> {
        let attempt = &*self.attempt;
        let read = async {
            let file = MountedPath::new(attempt, &path, Mode::Read)?;
            // One byte more than is allowed shows that the file is too large.
            let max_bytes = attempt.payload_limit() + 1;
            let contents = file.run(move |mount, path| read_at_most(mount, path, max_bytes)).await?;
            attempt.check_payload(&quote(&path), contents.len())?;
            Ok(contents)
        };
        Ok(use_file(attempt, "files-read.read", &path, Message::default, read).await?)
    }

    async fn entries(&mut self, directory: String) -> HostResult<Vec<String>> {
        let attempt = &*self.attempt;
        let list = async { MountedPath::new(attempt, &directory, Mode::Read)?.run(list_sorted).await };
        Ok(use_file(attempt, "files-read.entries", &directory, Message::default, list).await?)
    }
}

impl host::files_write::Host for Guest {
    async fn write(&mut self, path: String, contents: Vec<u8>) -> HostResult<()> {
        let attempt = &*self.attempt;
        let contents = bytes::Bytes::from(contents);
        let replace = async {
            attempt.check_payload("the file", contents.len())?;
            let file = MountedPath::new(attempt, &path, Mode::Write)?;
            let write = attempt.begin_write(EffectKind::FilesWrite.name(), path.clone()).await?;
            let contents = contents.clone();
            file.change(write, move |mount, path| replace_atomically(mount, path, &contents[..])).await
        };
        Ok(use_file(attempt, "files-write.write", &path, || Message::of_bytes(&contents), replace).await?)
    }

    async fn write_blob(&mut self, path: String, contents: host::types::Blob) -> HostResult<()> {
        Ok(write_from_blob(&self.attempt, path, &blobs::from_guest(&contents)?).await?)
    }

    async fn remove(&mut self, path: String) -> HostResult<()> {
        let attempt = &*self.attempt;
        let remove = async {
            let file = MountedPath::new(attempt, &path, Mode::Write)?;
            let write = attempt.begin_write(EffectKind::FilesWrite.name(), path.clone()).await?;
            file.change(write, |mount, path| mount.remove_file(path)).await
        };
        Ok(use_file(attempt, "files-write.remove", &path, Message::default, remove).await?)
    }
}

#[cfg(test)]
mod tests {
    use stepbox_core::kv::{Bytes, Scan};

    use super::*;
    use crate::AttemptHost;
    use crate::writes::WriteLog;

    struct NeverWithdraws;

    #[async_trait::async_trait]
    impl AttemptHost for NeverWithdraws {
        async fn get(&self, _: &str) -> Result<Option<Bytes>, Failure> {
            Ok(None)
        }
        async fn keys(&self, _: &Scan) -> Result<Vec<String>, Failure> {
            Ok(Vec::new())
        }
        fn has_room(&self) -> bool {
            true
        }
        async fn intend(&self, _: &str, _: &str) -> Result<(), Failure> {
            Ok(())
        }
        fn withdraw(&self, _: &str, target: &str) {
            panic!("the intent to change {target} was withdrawn");
        }
    }

    #[tokio::test]
    async fn a_change_whose_folder_cannot_be_synced_has_an_unknown_outcome() {
        let mount = tempfile::tempdir().unwrap();
        let file = MountedPath { quoted: "the file".into(), mount: mount.path().into(), relative: "./a/file".into() };
        let log = WriteLog::default();
        let write = log.begin(&NeverWithdraws, "files-write", "the file".into()).await.unwrap();

        // The folder moves away between the rename and the sync.
        let changed = file.change(write, |mount, path| {
            replace_atomically(mount, path, &b"new"[..])?;
            mount.rename("a", mount, "b")
        });
        let failure = changed.await.unwrap_err();

        assert_eq!(std::fs::read(mount.path().join("b/file")).unwrap(), b"new");
        assert!(failure.message.contains("the outcome is unknown"), "{failure}");
        assert_eq!(log.lost_answer(), Some(&failure));
    }
}

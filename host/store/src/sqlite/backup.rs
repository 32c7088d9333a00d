//! A backup is one file: a copy of the journal, with the segments of its blobs in a table of their own. The first host
//! that opens it moves them out again.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, params};
use stepbox_core::blob::show_digest;
use stepbox_core::json::Digest;

use super::connection::run;
use crate::model::{CopyId, Error, Result};
use crate::objects::{Objects, SEGMENT, Segment};
use crate::sql::{Backend, query};
use crate::traits::BlobIndex;

const PUBLISHED_BLOBS: &str = "SELECT tenant, digest, copy, size FROM blobs WHERE digest IS NOT NULL";

/// A file that is removed again unless it is completed.
pub(super) struct Backup {
    path: PathBuf,
    is_complete: bool,
}

impl Drop for Backup {
    fn drop(&mut self) {
        if !self.is_complete
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, file = %self.path.display(), "cannot remove the incomplete backup");
        }
    }
}

pub(super) fn write_journal(connection: &Connection, path: &Path) -> std::io::Result<Backup> {
    // SQLite would take a relative name that begins with `file:` for a URI.
    let path = std::path::absolute(path)?;
    let file = File::options().mode(0o600).write(true).create_new(true).open(&path)?;
    let backup = Backup { path, is_complete: false };
    connection.execute("VACUUM INTO ?1", [backup.path.to_string_lossy()]).map_err(std::io::Error::other)?;
    file.sync_all()?;
    Ok(backup)
}

/// A connection for async code.
struct SharedConnection(Arc<Mutex<Connection>>);

impl SharedConnection {
    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Connection) -> Result<T> + Send + 'static) -> Result<T> {
        let connection = self.0.clone();
        tokio::task::spawn_blocking(move || work(&connection.lock())).await.map_err(|_| Error::closed())?
    }
}

impl Backup {
    /// `live` is the store that it is a backup of, where runs go on meanwhile.
    pub(super) async fn add_blobs(mut self, live: &impl Backend, objects: &Objects) -> Result<()> {
        let file = SharedConnection(Arc::new(Connection::open(&self.path)?.into()));
        let blobs = file.with(begin_packing).await?;
        for (tenant, digest, (copy, size)) in blobs {
            for number in 0..size.div_ceil(SEGMENT) {
                let Some(segment) = current_segment(live, objects, &tenant, &digest, number).await? else { continue };
                let tenant = tenant.clone();
                let insert = move |file: &Connection| {
                    let row = params![tenant, copy, number as i64, &segment.0[..]];
                    Ok(file.execute("INSERT INTO packed_segments VALUES (?1, ?2, ?3, ?4)", row)?)
                };
                file.with(insert).await?;
            }
        }
        file.with(|file| Ok(file.execute_batch("COMMIT")?)).await?;
        self.is_complete = true;
        Ok(())
    }
}

/// A tenant, a digest, and the copy with its size.
type Listed = (String, Digest, (i64, u64));

fn begin_packing(file: &Connection) -> Result<Vec<Listed>> {
    file.execute_batch("BEGIN")?;
    // Format 1 has no blobs, and a backup that no host has opened yet has them packed already.
    if !file.table_exists(None, "blobs")? || file.table_exists(None, "packed_segments")? {
        return Ok(Vec::new());
    }
    let blobs = run(file, &query!(PUBLISHED_BLOBS))?;
    if !blobs.is_empty() {
        file.execute_batch("CREATE TABLE packed_segments (tenant TEXT, copy INTEGER, number INTEGER, bytes BLOB)")?;
    }
    blobs.all()
}

/// The blob may have been stored again since the journal was copied, or deleted with its runs.
async fn current_segment(
    live: &impl Backend,
    objects: &Objects,
    tenant: &str,
    digest: &Digest,
    number: u64,
) -> Result<Option<Segment>> {
    let mut tried = None;
    while let Some(blob) = live.blob(tenant, digest).await? {
        if tried.replace(blob.copy) == Some(blob.copy) {
            return Err(missing_blob(tenant, digest));
        }
        if let Some(segment) = objects.get(tenant, blob.copy, number).await? {
            return Ok(Some(segment));
        }
    }
    Ok(None)
}

fn missing_blob(tenant: &str, digest: &Digest) -> Error {
    let message = format!(
        "the blob `{}` of tenant `{tenant}` is not there. If blobs are kept elsewhere, give `--blobs`; if it is lost, \
         upload it again or delete its runs",
        show_digest(digest)
    );
    Error::Unusable(message.into())
}

pub(super) async fn has_packed_blobs(store: &impl Backend) -> Result<bool> {
    Ok(!store.read(query!("SELECT 1 FROM sqlite_schema WHERE name = 'packed_segments'")).await?.is_empty())
}

/// If it is cut short, the next host begins again.
pub(super) async fn unpack_blobs(store: &impl Backend, objects: &Objects) -> Result<()> {
    let next = "SELECT rowid, tenant, copy, number, bytes FROM packed_segments WHERE rowid > ?1 ORDER BY rowid LIMIT 1";
    let mut last = 0;
    while let Some(row) = store.read(query!(next, last)).await?.first()? {
        let (rowid, tenant, (copy, number, bytes)): (i64, String, (i64, u64, Vec<u8>)) = row;
        objects.put(&tenant, CopyId(copy), number, Segment(bytes.into())).await?;
        last = rowid;
    }
    store.write(vec![query!("DROP TABLE packed_segments")]).await
}

/// Copies the store's blobs, but for those that are only in `to`.
pub(crate) async fn copy_blobs(store: &impl Backend, from: &Objects, to: &Objects) -> Result<()> {
    let blobs = store.read(query!(PUBLISHED_BLOBS)).await?;
    for (tenant, digest, (copy, size)) in blobs.all::<Listed>()? {
        for number in 0..size.div_ceil(SEGMENT) {
            if let Some(segment) = from.get(&tenant, CopyId(copy), number).await? {
                to.put(&tenant, CopyId(copy), number, segment).await?;
            } else if to.get(&tenant, CopyId(copy), number).await?.is_none() {
                return Err(missing_blob(&tenant, &digest));
            }
        }
    }
    Ok(())
}

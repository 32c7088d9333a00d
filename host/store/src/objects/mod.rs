//! The bytes of blobs, in a folder or in S3. All of the layout is part of the store's format.
//!
//! A copy of a blob is the objects `TENANT/COPY/0`, `TENANT/COPY/1` and so on, one for each segment. Each is written
//! with one request, since a crash would leave the parts of a multipart upload where no listing shows them.

mod location;
mod segment;

use std::path::Path;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::Error::{Generic, JoinError};
use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, RetryError};

use self::location::Location;
use self::segment::Window;
pub use self::segment::{SEGMENT, Segment};
use crate::model::{Cause, CopyId, Error, Result, StoredBlob};

pub struct Objects(Location);

fn prefix(tenant: &str, copy: CopyId) -> Key {
    Key::from(tenant).join(format!("{:016x}", copy.0))
}

fn key(tenant: &str, copy: CopyId, segment: u64) -> Key {
    prefix(tenant, copy).join(segment.to_string())
}

/// The error's own words go only to the log. They can have the bucket's address and key id, which no tenant is to see.
fn explain(error: object_store::Error) -> Error {
    tracing::error!(%error, "the storage of blobs has failed");
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let status = causes.find_map(|cause| cause.downcast_ref::<RetryError>()?.status()).map(|status| status.as_u16());
    let is_outage =
        matches!(error, Generic { .. } | JoinError { .. }) && matches!(status, None | Some(408 | 429 | 500..));
    let message = "the storage of blobs has failed; the host's log has the cause";
    if is_outage { Error::Unavailable(message.into()) } else { Error::Unusable(message.into()) }
}

impl Objects {
    /// `location` is a folder or an `s3://` URL. Without one it is `blobs` in `data_dir`. Nothing is touched yet.
    pub fn open(location: Option<&str>, data_dir: &Path) -> Result<Self> {
        Location::parse(location, data_dir).map(Self)
    }

    /// They are gone when this is dropped.
    pub fn in_memory() -> Self {
        Self(Location::Memory(Default::default()))
    }

    /// Returns once the segment is durable.
    pub async fn put(&self, tenant: &str, copy: CopyId, number: u64, segment: Segment) -> Result<()> {
        self.0.store().await?.put(&key(tenant, copy, number), segment.0.into()).await.map_err(explain)?;
        Ok(())
    }

    /// A whole segment, unchecked. `None` if it is missing.
    pub(crate) async fn get(&self, tenant: &str, copy: CopyId, number: u64) -> Result<Option<Segment>> {
        match self.0.store().await?.get(&key(tenant, copy, number)).await {
            Ok(object) => Ok(Some(Segment(object.bytes().await.map_err(explain)?))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(explain(error)),
        }
    }

    /// Up to a megabyte from `offset`, which is within the blob. `None` if that part is missing.
    pub async fn read(&self, tenant: &str, blob: StoredBlob, offset: u64) -> Result<Option<Bytes>> {
        let store = self.0.store().await?;
        let window = Window::at(offset, blob.size);
        let key = key(tenant, blob.copy, window.segment);
        match store.get_range(&key, window.stored_range()).await {
            Ok(stored) => window.verify(&stored).map(Some),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            // A range past the end of an object that was cut short looks like any other error.
            Err(error) => match store.head(&key).await {
                Ok(object) if object.size < window.stored_range().end => window.verify(&[]).map(Some),
                _ => Err(explain(error)),
            },
        }
    }

    pub async fn delete(&self, tenant: &str, copy: CopyId) -> Result<()> {
        let prefix = prefix(tenant, copy);
        // A listing of a folder leaves out the files that a crash has left half written.
        if let Location::Folder(folder, _) = &self.0 {
            return match tokio::fs::remove_dir_all(folder.join(prefix.as_ref())).await {
                Err(why) if why.kind() != std::io::ErrorKind::NotFound => {
                    Err(Error::Unavailable(Cause::new(format!("a blob cannot be deleted: {why}"), why)))
                }
                _ => Ok(()),
            };
        }
        let store = self.0.store().await?;
        let keys = store.list(Some(&prefix)).map_ok(|object| object.location).boxed();
        store.delete_stream(keys).try_for_each(async |_| Ok(())).await.map_err(explain)
    }
}

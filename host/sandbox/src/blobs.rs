//! The blobs that an attempt may use: those in its arguments, and those that it has made.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use stepbox_core::blob::{Blob, check_media_type, handles_in};
use stepbox_core::failure::Failure;
use stepbox_core::json::{Digest, Json};
use stepbox_core::types::Type;

use crate::context::Attempt;
use crate::effects::{denied, invalid};

/// How many blobs one attempt may begin.
const MAX_MADE: u32 = 1000;

/// The tenant's blobs. Whether an attempt may read one is decided here in the sandbox, before this is asked.
pub trait BlobHost: Send + Sync {
    fn reader(&self, blob: &Blob) -> Box<dyn BlobReader>;
    fn writer(&self, media_type: String) -> Box<dyn BlobWriter>;
}

#[async_trait]
pub trait BlobReader: Send {
    /// Some bytes from `offset` on. There are none only at the end.
    async fn read(&mut self, offset: u64) -> Result<Bytes, Failure>;
}

/// Dropping it discards what it has written.
#[async_trait]
pub trait BlobWriter: Send {
    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure>;
    /// Returns once the blob is durable.
    async fn finish(self: Box<Self>) -> Result<Blob, Failure>;
}

#[derive(Default)]
pub(crate) struct Handles(Mutex<Known>);

#[derive(Default)]
struct Known {
    sizes: BTreeMap<Digest, u64>,
    made: u32,
}

impl Handles {
    pub(crate) fn add(&self, blob: &Blob) {
        self.0.lock().sizes.insert(*blob.hash(), blob.size());
    }

    fn check(&self, blob: &Blob) -> Result<(), String> {
        match self.0.lock().sizes.get(blob.hash()) {
            Some(&size) if size == blob.size() => Ok(()),
            Some(size) => Err(format!("the blob `{}` has {size} bytes, and not {}", blob.digest(), blob.size())),
            None => Err(format!("the attempt was not given the blob `{}`, and has not made it", blob.digest())),
        }
    }

    pub(crate) fn check_output(&self, output: &Json, ty: &Type) -> Result<(), Failure> {
        for blob in handles_in(output, ty) {
            self.check(&blob).map_err(|why| Failure::defect("invalid-output", why))?;
        }
        Ok(())
    }
}

/// A blob with a file name.
#[derive(serde::Deserialize)]
pub(crate) struct Attachment {
    pub name: String,
    pub content: Blob,
}

impl Attachment {
    pub(crate) fn to_json(&self) -> Json {
        Json::from_iter([("name", self.name.as_str().into()), ("content", self.content.to_json())])
    }

    /// What tells it from any other.
    pub(crate) fn identity(&self) -> [&[u8]; 2] {
        [self.name.as_bytes(), self.content.hash()]
    }
}

impl Attempt {
    fn blob_host(&self) -> Result<&dyn BlobHost, Failure> {
        self.context.host.blobs().ok_or_else(|| denied("this host keeps no blobs"))
    }

    pub(crate) fn read_blob(&self, blob: &Blob) -> Result<Box<dyn BlobReader>, Failure> {
        self.check_handle(blob)?;
        Ok(self.blob_host()?.reader(blob))
    }

    pub(crate) fn check_handle(&self, blob: &Blob) -> Result<(), Failure> {
        self.handles.check(blob).map_err(denied)
    }

    /// To be ended with [`Self::finish_blob`].
    pub(crate) fn begin_blob(&self, media_type: &str) -> Result<Box<dyn BlobWriter>, Failure> {
        let media_type = check_media_type(media_type).map_err(invalid)?;
        let mut known = self.handles.0.lock();
        if known.made == MAX_MADE {
            return Err(Failure::permanent("too-large", format!("an attempt makes at most {MAX_MADE} blobs")));
        }
        known.made += 1;
        Ok(self.blob_host()?.writer(media_type))
    }

    pub(crate) async fn finish_blob(&self, writer: Box<dyn BlobWriter>) -> Result<Blob, Failure> {
        let blob = writer.finish().await?;
        self.handles.add(&blob);
        Ok(blob)
    }

    /// A blob in the arguments of an `http` or `notify` step, where the checker has found a value of that type.
    pub(crate) fn given_blob(&self, handle: &Json) -> Result<Blob, Failure> {
        let blob = Blob::from_json(handle).map_err(invalid)?;
        self.handles.add(&blob);
        Ok(blob)
    }

    /// Likewise for files: null, a blob, a `{ name, content }`, or a list of such. One without a name is called `stem`.
    pub(crate) fn given_files(&self, files: &Json, stem: &str, found: &mut Vec<Attachment>) -> Result<(), Failure> {
        if let Some(items) = files.as_array() {
            return items.iter().try_for_each(|item| self.given_files(item, stem, found));
        }
        let name = files["name"].as_str();
        let handle = if name.is_some() { &files["content"] } else { files };
        if !handle.is_null() {
            let content = self.given_blob(handle)?;
            let name = name.map_or_else(|| default_name(stem, found.len(), &content), String::from);
            found.push(Attachment { name, content });
        }
        Ok(())
    }
}

/// Such as `attachment.csv`, and then `attachment-2.pdf`.
fn default_name(stem: &str, earlier: usize, blob: &Blob) -> String {
    let media_type = stepbox_core::body::media_type(blob.media_type());
    let subtype = media_type.split(['/', '+']).nth(1).unwrap_or_default();
    let extensions = mime_guess::get_mime_extensions_str(&media_type).unwrap_or_default();
    // The table lists them by the alphabet, and not by how common they are.
    let extension =
        [subtype, "bin", "txt"].into_iter().find(|common| extensions.contains(common)).or(extensions.last().copied());
    let number = if earlier == 0 { String::new() } else { format!("-{}", earlier + 1) };
    format!("{stem}{number}.{}", extension.unwrap_or("bin"))
}

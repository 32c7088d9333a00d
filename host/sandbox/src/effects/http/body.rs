//! A request's body: bytes, a blob, or a form with both.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;

use crate::blobs::{Attachment, BlobReader};
use crate::context::{Attempt, hash_parts};

pub(super) type WireBody = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Default)]
pub(crate) struct Body {
    parts: Vec<Part>,
    /// What the request gets if it has no `Content-Type`.
    pub(super) media_type: Option<String>,
    /// A form's type names its boundary, so it replaces any other.
    pub(super) is_multipart: bool,
}

#[derive(Clone)]
enum Part {
    Bytes(Bytes),
    Blob(Blob),
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Blob(blob) => blob.size(),
        }
    }

    /// What tells it from any other.
    fn identity(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Blob(blob) => blob.hash(),
        }
    }
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
pub(crate) enum FormValue {
    Text(String),
    File(Attachment),
}

impl Body {
    pub(crate) fn of_bytes(bytes: impl Into<Bytes>) -> Self {
        Self { parts: vec![Part::Bytes(bytes.into())], ..Self::default() }
    }

    pub(crate) fn of_blob(blob: Blob) -> Self {
        Self { media_type: Some(blob.media_type().into()), parts: vec![Part::Blob(blob)], is_multipart: false }
    }

    /// `multipart/form-data`, as browsers write it.
    pub(crate) fn of_form(fields: Vec<(String, FormValue)>) -> Self {
        let escape =
            |name: &str| name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C");
        let mut headed = Vec::new();
        for (name, value) in fields {
            let disposition = format!("Content-Disposition: form-data; name=\"{}\"", escape(&name));
            headed.push(match value {
                FormValue::Text(text) => (disposition, Part::Bytes(text.into())),
                FormValue::File(Attachment { name, content }) => {
                    let head = format!(
                        "{disposition}; filename=\"{}\"\r\nContent-Type: {}",
                        escape(&name),
                        content.media_type()
                    );
                    (head, Part::Blob(content))
                }
            });
        }
        // A retry must send the same bytes, and no content can hold a hash of itself.
        let boundary =
            hex::encode(hash_parts(headed.iter().flat_map(|(head, part)| [head.as_bytes(), part.identity()])));
        let mut parts = Vec::new();
        for (head, part) in headed {
            parts.extend([
                Part::Bytes(format!("--{boundary}\r\n{head}\r\n\r\n").into()),
                part,
                Part::Bytes("\r\n".into()),
            ]);
        }
        parts.push(Part::Bytes(format!("--{boundary}--\r\n").into()));
        Self { parts, media_type: Some(format!("multipart/form-data; boundary={boundary}")), is_multipart: true }
    }

    pub(super) fn len(&self) -> u64 {
        self.parts.iter().map(Part::len).fold(0, u64::saturating_add)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of all but its blobs.
    pub(super) fn len_in_memory(&self) -> usize {
        self.parts.iter().filter(|part| matches!(part, Part::Bytes(_))).map(|part| part.len() as usize).sum()
    }

    /// For the request's idempotency key.
    pub(super) fn identity(&self) -> Vec<&[u8]> {
        if self.parts.is_empty() { vec![b""] } else { self.parts.iter().map(Part::identity).collect() }
    }

    /// Reads the start of each blob, so that one that is missing is found before a write begins.
    pub(super) async fn to_wire(&self, attempt: &Attempt) -> Result<WireBody, Failure> {
        match &self.parts[..] {
            [] => return Ok(whole(Bytes::new())),
            [Part::Bytes(bytes)] => return Ok(whole(bytes.clone())),
            _ => {}
        }
        let mut streams = Vec::new();
        for part in &self.parts {
            streams.push(match part {
                Part::Bytes(bytes) => stream::iter([Ok(bytes.clone())]).boxed(),
                Part::Blob(blob) => {
                    let mut reader = attempt.read_blob(blob)?;
                    reader.read(0).await?;
                    // A form may have many, and each reader keeps what it has read.
                    if self.is_multipart {
                        reader = attempt.read_blob(blob)?;
                    }
                    stream::try_unfold((reader, 0), next_chunk).boxed()
                }
            });
        }
        Ok(StreamBody::new(stream::iter(streams).flatten().map_ok(Frame::data)).boxed_unsync())
    }
}

fn whole(bytes: Bytes) -> WireBody {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// A reader and its offset.
type Reading = (Box<dyn BlobReader>, u64);

async fn next_chunk((mut reader, offset): Reading) -> io::Result<Option<(Bytes, Reading)>> {
    let bytes = reader.read(offset).await.map_err(|failure| io::Error::other(failure.message))?;
    let end = offset + bytes.len() as u64;
    Ok((end > offset).then_some((bytes, (reader, end))))
}

//! Handles on bytes that are stored apart from runs.
//!
//! Only a value of the type `blob` is a handle. The checker lets no other value into a place of that type, so a run can
//! reach only the blobs that its input, its signals and its attempts have given it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::json::{Digest, Json};
use crate::text::quote;
use crate::types::Type;

/// The media type of bytes that are not known to be anything else.
pub const OCTET_STREAM: &str = "application/octet-stream";
/// The code of a step that needs a blob which the store has lost.
pub const BLOB_MISSING: &str = "blob-missing";
/// Likewise for one whose bytes have changed.
pub const BLOB_DAMAGED: &str = "blob-damaged";
const MAX_MEDIA_TYPE_BYTES: usize = 255;

/// A handle on stored bytes. As JSON it is a value of the type `blob`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Handle", into = "Handle")]
pub struct Blob {
    digest: Digest,
    size: u64,
    media_type: String,
}

#[derive(Serialize, Deserialize)]
struct Handle {
    blob: String,
    size: u64,
    #[serde(rename = "type")]
    media_type: String,
}

impl Blob {
    /// `sha256:` and the hash of the bytes, in hex.
    pub fn digest(&self) -> String {
        show_digest(&self.digest)
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Such as `text/csv`. It belongs to the handle, so the same bytes can have several.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }
}

/// For Stepbox's own packages. These are no part of the stable API.
#[doc(hidden)]
impl Blob {
    /// `media_type` has passed [`check_media_type`].
    pub fn new(digest: Digest, size: u64, media_type: String) -> Self {
        Self { digest, size, media_type }
    }

    pub fn parse(digest: &str, size: u64, media_type: &str) -> Result<Self, String> {
        Ok(Self::new(parse_digest(digest)?, size, check_media_type(media_type)?))
    }

    pub fn from_json(value: &Json) -> Result<Self, String> {
        match (value["blob"].as_str(), value["size"].as_u64(), value["type"].as_str()) {
            (Some(digest), Some(size), Some(media_type)) => Self::parse(digest, size, media_type),
            _ => Err("a blob is `{ blob, size, type }`, as its upload answered".into()),
        }
    }

    pub fn to_json(&self) -> Json {
        Json::from_iter([
            ("blob", self.digest().into()),
            ("size", self.size.into()),
            ("type", self.media_type().into()),
        ])
    }

    pub fn hash(&self) -> &Digest {
        &self.digest
    }
}

impl TryFrom<Handle> for Blob {
    type Error = String;

    fn try_from(handle: Handle) -> Result<Self, String> {
        Self::parse(&handle.blob, handle.size, &handle.media_type)
    }
}

impl From<Blob> for Handle {
    fn from(blob: Blob) -> Self {
        Self { blob: blob.digest(), size: blob.size, media_type: blob.media_type }
    }
}

pub fn show_digest(digest: &Digest) -> String {
    format!("sha256:{}", hex::encode(digest))
}

pub fn parse_digest(text: &str) -> Result<Digest, String> {
    let mut digest = Digest::default();
    match text.strip_prefix("sha256:").map(|digits| hex::decode_to_slice(digits, &mut digest)) {
        Some(Ok(())) => Ok(digest),
        _ => Err(format!("{} is not `sha256:` and 64 hex digits", quote(text))),
    }
}

/// A media type that can stand in a header. An empty one is [`OCTET_STREAM`].
pub fn check_media_type(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(OCTET_STREAM.into());
    }
    let is_plain = text.len() <= MAX_MEDIA_TYPE_BYTES && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if !is_plain || text.parse::<mime::Mime>().is_err() {
        return Err(format!("{} is not a media type, such as `text/csv`", quote(text)));
    }
    Ok(text.into())
}

/// The handles in `value`, which has the canonical form of `ty`.
pub fn handles_in(value: &Json, ty: &Type) -> Vec<Blob> {
    let mut handles = Vec::new();
    gather_handles(value, ty, &mut handles);
    handles
}

fn gather_handles(value: &Json, ty: &Type, handles: &mut Vec<Blob>) {
    // Looking into a large value would unpack it.
    if !ty.has_blob() {
        return;
    }
    match ty {
        Type::Blob => handles.extend(Blob::from_json(value).ok()),
        Type::List(item) => {
            for value in value.as_array().unwrap_or_default() {
                gather_handles(value, item, handles);
            }
        }
        Type::Tuple(types) => {
            for (value, ty) in value.as_array().unwrap_or_default().iter().zip(types.iter()) {
                gather_handles(value, ty, handles);
            }
        }
        Type::Option(inner) if inner.is_option() => gather_handles(&value["some"], inner, handles),
        Type::Option(inner) => gather_handles(value, inner, handles),
        Type::Record(parts) | Type::Variant(parts) | Type::Result(parts) => {
            for (name, ty) in parts.iter() {
                if let Some(part) = value.get(name) {
                    gather_handles(part, ty, handles);
                }
            }
        }
        _ => {}
    }
}

/// Whether `value` has, anywhere, the JSON of a handle that is not one by `ty`.
pub(crate) fn names_other_blobs(value: &Json, ty: &Type) -> bool {
    let handles: BTreeSet<Digest> = handles_in(value, ty).iter().map(|blob| blob.digest).collect();
    names_blob_outside(value, &handles)
}

fn names_blob_outside(value: &Json, handles: &BTreeSet<Digest>) -> bool {
    match value {
        Json::Array(items) => items.iter().any(|item| names_blob_outside(item, handles)),
        Json::Object(fields) => {
            Blob::from_json(value).is_ok_and(|blob| !handles.contains(&blob.digest))
                || fields.iter().any(|(_, field)| names_blob_outside(field, handles))
        }
        _ => false,
    }
}

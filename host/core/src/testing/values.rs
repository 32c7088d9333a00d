//! The values that a test spells out.
//! Where a blob is wanted, it gives the bytes: as `{ file: PATH }` or `{ text: TEXT }`.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::read::Reader;
use crate::blob::{Blob, OCTET_STREAM, check_media_type};
use crate::diagnostic::{Code, Problems};
use crate::document::{Kind, Node};
use crate::json::Json;
use crate::text::cut;
use crate::types::Type;
use crate::value;

impl Reader<'_> {
    /// Whether it has the type `wanted` is still to be checked.
    pub(super) fn literal(&mut self, node: &Node, wanted: &Type) -> Option<Json> {
        if !wanted.has_blob() {
            return Some(node.to_literal(wanted));
        }
        let part = |name: &str| wanted.without_option().find_part(name).unwrap_or(&Type::Json);
        match &node.kind {
            _ if *wanted.without_option() == Type::Blob && !node.is_null() => self.blob(node),
            Kind::Scalar(_) => Some(node.to_literal(wanted)),
            Kind::List(items) => {
                items.iter().enumerate().map(|(index, item)| self.literal(item, part(&index.to_string()))).collect()
            }
            Kind::Map(entries) => entries
                .iter()
                .map(|entry| Some((entry.key.as_str(), self.literal(&entry.value, part(&entry.key))?)))
                .collect(),
        }
    }

    /// `value`, which was written at `node`, in its canonical form. `what` is the thing that has the type.
    pub(super) fn conformed(&mut self, value: &Json, node: &Node, wanted: &Type, what: &str) -> Option<Json> {
        match value::conform(value, wanted) {
            Ok(value) => Some(value),
            Err(why) => {
                let message = format!("this does not fit {what}: {why}");
                let help = format!("it has the type {}", cut(format!("`{wanted}`"), 1000));
                self.problems.add(Code::TypeMismatch, node.first_key_span(), message, help);
                None
            }
        }
    }

    pub(super) fn typed(&mut self, node: &Node, wanted: &Type, what: &str) -> Option<Json> {
        let value = self.literal(node, wanted)?;
        self.conformed(&value, node, wanted, what)
    }

    fn blob(&mut self, node: &Node) -> Option<Json> {
        let fields = self.problems.fields(node, &["file", "text", "type"])?;
        let bytes = match (fields.get("file"), fields.get("text")) {
            (Some(path), None) => self.file(path)?,
            (None, Some(text)) => self.problems.text(text)?.as_bytes().into(),
            _ => return self.problems.invalid(node.span, "a blob needs its bytes", "give either `file` or `text`"),
        };
        let read_type = |problems: &mut Problems, node| problems.parsed(node, "such as `text/csv`", check_media_type);
        let media_type = self.problems.optional(fields, "type", read_type);
        let media_type = media_type.unwrap_or_else(|| OCTET_STREAM.into());
        let blob = Blob::new(Sha256::digest(&bytes).into(), bytes.len() as u64, media_type);
        self.blobs.push(bytes);
        Some(blob.to_json())
    }

    pub(super) fn file(&mut self, path: &Node) -> Option<Arc<[u8]>> {
        self.problems.parsed(path, "a path starts at the folder of the test file", self.read_file)
    }

    /// Of a key or a file: text as it is, `{ file: PATH }`, or else any other value as JSON.
    pub(super) fn contents(&mut self, node: &Node) -> Option<Arc<[u8]>> {
        match (node.as_str(), node.entries()) {
            (Some(text), _) => Some(text.as_bytes().into()),
            (None, [only]) if only.key == "file" => self.file(&only.value),
            (None, _) => Some(node.to_literal(&Type::Json).to_string().into_bytes().into()),
        }
    }
}

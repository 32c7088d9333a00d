//! Checks the places that take blobs: the files of a mail or a form, and a fan-out over rows.

use std::sync::Arc;

use encoding_rs::Encoding;

use super::Checker;
use super::expr::{Typed, ValueSite};
use crate::diagnostic::{Code, Span};
use crate::document::{Kind, Node};
use crate::flow::expr::Expr;
use crate::flow::rows::{RowFormat, RowSyntax};
use crate::text::quote;
use crate::types::Type;

const MAX_BATCH: u64 = 100_000;
const MAX_SKIPPED_LINES: u64 = 1000;

pub(super) const WHERE_BLOBS_COME_FROM: &str = "a blob comes from an input, signal or output of the type `blob`, \
    or from `as: blob`; neither `json` nor a literal can name one";

/// Whether each value of `ty` is null, a blob, a `{ name, content }` with a blob, or a list of such.
pub(super) fn is_files(ty: &Type) -> bool {
    match ty.without_option() {
        Type::Blob | Type::Unit => true,
        Type::List(item) => is_files(item),
        ty => {
            ty.has_blob()
                && ty.fits(&Type::record([("name", Type::String), ("content", Type::Option(Type::Blob.into()))]))
        }
    }
}

impl Checker<'_> {
    pub(super) fn refuse_named_blob(&mut self, span: Span) {
        self.problems.add(Code::TypeMismatch, span, "this would name a blob by its digest", WHERE_BLOBS_COME_FROM);
    }

    pub(super) fn refuse_printed_blob(&mut self, ty: &Type, span: Span) {
        if *ty.without_option() == Type::Blob {
            let help = "only a step can read its bytes; for the handle, write `.blob`, `.size` or `json.encode(…)`";
            self.problems.add(Code::TypeMismatch, span, "a blob cannot be a part of text", help);
        }
    }

    /// What [`is_files`] accepts. The items of a list that is written out may differ in type.
    pub(super) fn files(&mut self, node: &Node, site: &ValueSite) -> Expr {
        if let Kind::List(items) = &node.kind {
            return Expr::List(items.iter().map(|item| self.files(item, site)).collect());
        }
        let Typed { expr, ty } = self.structured(node, site);
        if !is_files(&ty) {
            let message = format!("expected a blob or `{{ name, content }}`, found {}", ty.quoted());
            self.problems.add(Code::TypeMismatch, node.span, message, WHERE_BLOBS_COME_FROM);
        }
        expr
    }

    /// The blob and the format of a `forEach` that has `lines` or `csv`.
    pub(super) fn rows(&mut self, node: &Node, site: &ValueSite) -> Option<(Expr, Arc<RowFormat>)> {
        self.require_format_2(node.first_key_span(), "a fan-out over a blob");
        let is_csv = node.get("csv").is_some();
        let keys: &[&str] = if is_csv {
            &["csv", "batch", "skip", "encoding", "delimiter"]
        } else {
            &["lines", "batch", "skip", "encoding"]
        };
        let fields = self.problems.fields(node, keys)?;
        let blob = self.expr(fields.get(keys[0])?, &Type::Blob, site);

        let problems = &mut self.problems;
        let batch = fields.get("batch").and_then(|node| problems.count(node, 1..=MAX_BATCH)).map(|rows| rows as u32);
        let skip = fields.get("skip").and_then(|node| problems.count(node, 0..=MAX_SKIPPED_LINES)).unwrap_or(0);
        let help = "name one such as `utf-8`, `windows-1252` or `shift_jis`";
        let encoding = fields.get("encoding").and_then(|node| problems.parsed(node, help, parse_encoding));
        let help = "write `\";\"`, `\"|\"` or `tab`";
        let delimiter = fields.get("delimiter").and_then(|node| problems.parsed(node, help, parse_delimiter));
        let syntax = if is_csv { RowSyntax::Csv { delimiter } } else { RowSyntax::Lines };
        Some((blob, RowFormat { syntax, batch, skip, encoding }.into()))
    }
}

pub(super) fn type_of_item(format: &RowFormat) -> Type {
    let row = if format.syntax == RowSyntax::Lines { Type::String } else { Type::Json };
    if format.batch.is_some() { Type::list(row) } else { row }
}

/// By the labels of the WHATWG standard, and as Python spells them.
fn parse_encoding(text: &str) -> Result<&'static Encoding, String> {
    let label = text.to_ascii_lowercase().replace('_', "-");
    let labels = [text, label.trim_end_matches("-sig"), &label.replace('-', "")];
    let encoding = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    encoding.ok_or_else(|| format!("{} is not a known encoding", quote(text)))
}

fn parse_delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("a delimiter is one ASCII character, and no quote or line break".into()),
    }
}

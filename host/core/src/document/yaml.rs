//! YAML and JSON text to a [`Node`], within a budget.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{Location, NonFiniteFloatPolicy, Spanned};

use super::{Entry, Kind, Node, Scalar, report_syntax_error, within_size_limit};
use crate::diagnostic::{Code, Problems, Span};
use crate::text::cut;

const MAX_DEPTH: usize = 40;
/// Counted with aliases expanded.
const MAX_NODES: usize = 200_000;
const MAX_TEXT: usize = 4 << 20;
/// The parser's messages quote the text, so they are cut.
const MAX_MESSAGE: usize = 300;

pub fn parse(text: &str, problems: &mut Problems) -> Option<Node> {
    let text = within_size_limit(text, problems)?;
    if let Some(start) = text.find('\0') {
        let span = Span { start, end: start + 1 };
        problems.add(Code::Syntax, span, "this is not valid YAML: it holds a NUL", "save it as UTF-8");
        return None;
    }
    match serde_saphyr::from_str_with_options(text, parser_options()) {
        Ok(mut node) => {
            restore_spellings(&mut node, text);
            Some(node)
        }
        Err(error) => {
            report(&error, text, problems);
            None
        }
    }
}

fn parser_options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    options.strict_booleans = true;
    options.with_snippet = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.leading_zero_numbers_as_strings = true;
    options.alias_limits.max_total_replayed_events = MAX_NODES;
    let budget = options.budget.get_or_insert_default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_NODES;
    budget.max_total_scalar_bytes = MAX_TEXT;
    budget.enforce_alias_anchor_ratio = false;
    options
}

fn report(error: &serde_saphyr::Error, text: &str, problems: &mut Problems) {
    let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    // The diagnostic has the place already.
    let cause = cut(rendered.split(" at line ").next().unwrap_or_default().into(), MAX_MESSAGE);
    let is_over_a_limit = error.budget_breach().is_some() || cause.contains("alias") || cause.contains("too large");
    let help = if is_over_a_limit {
        format!(
            "with its aliases expanded, a flow holds at most {MAX_NODES} values and 4 MiB of text, {MAX_DEPTH} deep"
        )
    } else {
        "check the indentation (spaces, not tabs), and put quotes around text that holds `{`, `: ` or `#`".into()
    };
    report_syntax_error(text, span_of_error(error, text), format!("this is not valid YAML: {cause}"), &help, problems);
}

/// The scanner's errors count characters, and have no offset in bytes.
fn span_of_error(error: &serde_saphyr::Error, text: &str) -> Span {
    let Some(location) = error.location() else { return Span::default() };
    let to_bytes = |characters: u64| text.char_indices().nth(characters as usize).map_or(text.len(), |(byte, _)| byte);
    let characters = location.span();
    Span { start: to_bytes(characters.offset()), end: to_bytes(characters.offset() + characters.len()) }
}

/// Looks up in `source` how each number and boolean was typed, which serde has no way to pass on.
fn restore_spellings(node: &mut Node, source: &str) {
    match &mut node.kind {
        Kind::Scalar(scalar) if is_inferred(&scalar.value) => {
            scalar.spelling = unquoted_word(source, node.span).map(Box::from);
        }
        Kind::Scalar(_) => {}
        Kind::List(items) => {
            for item in items {
                restore_spellings(item, source);
            }
        }
        Kind::Map(entries) => {
            for entry in entries {
                // A key is always text.
                if let Some(spelling) = unquoted_word(source, entry.key_span)
                    && !spelling.eq_ignore_ascii_case("null")
                {
                    entry.key = spelling.into();
                }
                restore_spellings(&mut entry.value, source);
            }
        }
    }
}

/// Whether the parser may have read an unquoted word as `value`, and so lost its spelling.
fn is_inferred(value: &Value) -> bool {
    match value {
        Value::Bool(_) | Value::Number(_) => true,
        // The parser's names for what is not finite, which `12e4567` is to it.
        Value::String(text) => matches!(text.as_str(), ".inf" | "-.inf" | ".nan"),
        _ => false,
    }
}

/// The text at `span`, if it has only characters that numbers and booleans have.
fn unquoted_word(source: &str, span: Span) -> Option<&str> {
    let word = source.get(span.start..span.end)?;
    let is_word = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte));
    (is_word && !word.is_empty()).then_some(word)
}

fn span(location: &Location) -> Span {
    let start = location.span().byte_offset().unwrap_or(0) as usize;
    Span { start, end: start + location.span().byte_len().unwrap_or(0) as usize }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Kind>::deserialize(deserializer)?;
        Ok(Self { span: span(&spanned.defined), kind: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident: $ty:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $ty) -> Result<Kind, E> {
            Ok(Kind::Scalar(Scalar::new(value)))
        })*
    };
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    // Their digits come from their spelling.
    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Kind, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Kind, E> {
        self.visit_f64(value as f64)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Kind, E> {
        Ok(Kind::Scalar(Scalar::new(Value::Null)))
    }

    fn visit_none<E: de::Error>(self) -> Result<Kind, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kind, A::Error> {
        let mut nodes = Vec::new();
        while let Some(node) = items.next_element()? {
            nodes.push(node);
        }
        Ok(Kind::List(nodes))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Kind, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Node, Node>()? {
            let Some(scalar) = key.scalar() else {
                return Err(de::Error::custom("a key must be text; a placeholder is written \"{input.x}\""));
            };
            entries.push(Entry { key: crate::value::print(&scalar.into()), key_span: key.span, value });
        }
        Ok(Kind::Map(entries))
    }
}

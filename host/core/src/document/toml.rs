//! TOML text to a [`Node`].

use std::ops::Range;

use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Entry, Kind, Node, Scalar, report_syntax_error, within_size_limit};
use crate::diagnostic::{Problems, Span};
use crate::value::from_f64;

pub fn parse(text: &str, problems: &mut Problems) -> Option<Node> {
    let text = within_size_limit(text, problems)?;
    match DeTable::parse(text) {
        Ok(root) => Some(Node { span: Span::default(), kind: table(root.get_ref()) }),
        Err(error) => {
            let message = format!("this is not valid TOML: {}", error.message());
            let help = "durations, sizes and other text need quotes, as in `timeout = \"30s\"`";
            report_syntax_error(text, span(error.span().unwrap_or_default()), message, help, problems);
            None
        }
    }
}

fn span(range: Range<usize>) -> Span {
    Span { start: range.start, end: range.end }
}

fn table(table: &DeTable<'_>) -> Kind {
    let entries = table.iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        key_span: span(key.span()),
        value: node(value),
    });
    Kind::Map(entries.collect())
}

fn scalar(value: Value) -> Kind {
    Kind::Scalar(Scalar::new(value))
}

fn node(value: &Spanned<DeValue<'_>>) -> Node {
    let kind = match value.get_ref() {
        DeValue::String(text) => scalar(text.as_ref().into()),
        DeValue::Boolean(flag) => scalar((*flag).into()),
        DeValue::Integer(integer) => match i64::from_str_radix(integer.as_str(), integer.radix()) {
            Ok(integer) => scalar(integer.into()),
            // A number too large for TOML stays text, and whatever wants a number says so.
            Err(_) => scalar(integer.as_str().into()),
        },
        DeValue::Float(float) => scalar(from_f64(float.as_str().parse().unwrap_or(f64::NAN)).to_value()),
        DeValue::Datetime(time) => scalar(time.to_string().into()),
        DeValue::Array(items) => Kind::List(items.iter().map(node).collect()),
        DeValue::Table(inner) => table(inner),
    };
    Node { span: span(value.span()), kind }
}

//! HTTP bodies, queries and headers as values, for `http` steps and hooks.

use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;

use crate::json::Json;
use crate::text::quote;
use crate::value::{describe, print};

pub const JSON: &str = "application/json";
pub const FORM: &str = "application/x-www-form-urlencoded";
pub const TEXT: &str = "text/plain; charset=utf-8";

type Ordered<T> = IndexMap<String, T, std::hash::RandomState>;

/// A `Content-Type` without its parameters, in lower case.
pub fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_json(media_type: &str) -> bool {
    media_type == JSON || media_type.ends_with("+json")
}

/// Whether a body is JSON by its type or, since many servers send that as plain text, by its first bracket.
pub fn may_be_json(media_type: &str, body: &[u8]) -> bool {
    is_json(media_type) || matches!(without_byte_order_mark(body).trim_ascii_start().first(), Some(b'{' | b'['))
}

pub fn parse_json(body: &[u8]) -> serde_json::Result<Json> {
    Json::from_slice(without_byte_order_mark(body))
}

/// By its byte order mark, else by the `charset` of its `Content-Type`, and else as UTF-8.
pub fn text(body: &[u8], content_type: &str) -> Json {
    charset(content_type).unwrap_or(UTF_8).decode(body).0.into_owned().into()
}

/// The encoding that a `Content-Type` names.
pub fn charset(content_type: &str) -> Option<&'static Encoding> {
    let content_type: mime::Mime = content_type.parse().ok()?;
    Encoding::for_label_no_replacement(content_type.get_param(mime::CHARSET)?.as_str().as_bytes())
}

fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

/// A query or a form as a map of text. A name that comes more than once has a list.
pub fn parse_form(encoded: &[u8]) -> Json {
    let mut fields = Ordered::<Vec<Json>>::default();
    for (name, value) in url::form_urlencoded::parse(encoded) {
        fields.entry(name.into_owned()).or_default().push(value.into_owned().into());
    }
    let field = |(name, mut values): (String, Vec<Json>)| {
        (name, if values.len() == 1 { values.remove(0) } else { values.into() })
    };
    fields.into_iter().map(field).collect()
}

/// The names and values of a query, a form or headers. A null is left out, and a list repeats its name.
pub fn pairs(map: &Json) -> Result<Vec<(&str, String)>, String> {
    let fields = match map {
        Json::Null => return Ok(Vec::new()),
        Json::Object(fields) => fields,
        other => return Err(format!("expected a map, found {}", describe(other))),
    };
    let mut pairs = Vec::new();
    for (name, value) in fields.iter() {
        for item in value.as_array().unwrap_or(std::slice::from_ref(value)) {
            if item.depth() > 0 {
                let name = quote(name);
                return Err(format!("{name} has {}, which has no text; use `json.encode(…)`", describe(item)));
            }
            if !item.is_null() {
                pairs.push((&**name, print(item)));
            }
        }
    }
    Ok(pairs)
}

/// By name in lower case. The values of a repeated header are joined with commas.
pub fn headers<N: AsRef<str>, V: AsRef<str>>(headers: impl IntoIterator<Item = (N, V)>) -> Json {
    let mut joined = BTreeMap::<String, String>::new();
    for (name, value) in headers {
        let value = value.as_ref();
        let append = |earlier: &mut String| earlier.extend([", ", value]);
        joined.entry(name.as_ref().to_lowercase()).and_modify(append).or_insert_with(|| value.into());
    }
    joined.into_iter().map(|(name, value)| (name, value.into())).collect()
}

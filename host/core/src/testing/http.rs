//! `http`: the answers that a test gives to requests.

use std::sync::Arc;

use url::Url;

use super::read::Reader;
use crate::body;
use crate::diagnostic::Problems;
use crate::document::{Fields, Node};
use crate::text::{is_token, quote};
use crate::types::Type;

const BODY_KEYS: [&str; 3] = ["json", "body", "file"];

/// Those with the same method and URL answer in turn, and the last is repeated.
#[derive(Debug, Clone)]
pub struct HttpMock {
    pub line: usize,
    /// In upper case. Without one, any.
    method: Option<String>,
    url: String,
    /// Tells the list that it stands in from those of the file's defaults.
    list: usize,
    pub reply: HttpReply,
}

#[derive(Debug, Clone)]
pub enum HttpReply {
    Answer {
        status: u16,
        headers: Vec<(String, String)>,
        body: Arc<[u8]>,
    },
    /// The request never leaves.
    Refused,
    /// It is sent, and no answer comes.
    Lost,
}

impl HttpMock {
    /// A pattern that begins with `/` is held against the path. The query counts only if the pattern has one.
    pub fn answers(&self, method: &str, url: &Url) -> bool {
        let from = if self.url.starts_with('/') { url::Position::BeforePath } else { url::Position::BeforeScheme };
        let to = if self.url.contains('?') { url::Position::AfterQuery } else { url::Position::AfterPath };
        let text = &url[from..to];
        let is_origin = url.path() == "/" && text.strip_suffix('/') == Some(&self.url);
        self.method.as_ref().is_none_or(|own| own == method) && (is_origin || matches_pattern(&self.url, text))
    }

    pub fn takes_turns_with(&self, other: &Self) -> bool {
        (&self.method, &self.url, self.list) == (&other.method, &other.url, other.list)
    }
}

/// `*` stands for any text.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

impl Reader<'_> {
    pub(super) fn http_mocks(&mut self, node: Option<&Node>) -> Vec<HttpMock> {
        let list = node.map_or(0, |node| node.span.start);
        self.problems.list(node).iter().filter_map(|node| self.http_mock(node, list)).collect()
    }

    fn http_mock(&mut self, node: &Node, list: usize) -> Option<HttpMock> {
        let keys = [&["method", "url", "status", "headers", "fail"][..], &BODY_KEYS].concat();
        let fields = self.problems.fields(node, &keys)?;
        let method = self.problems.optional(fields, "method", Problems::text).map(str::to_uppercase);
        let url = self.problems.required(fields, "url")?;
        let url = self.problems.parsed(url, "write a whole URL or a path, with `*` for any text", |text| {
            let is_pattern =
                text.starts_with(['/', '*']) || text.starts_with("http://") || text.starts_with("https://");
            if is_pattern { Ok(text.to_owned()) } else { Err(format!("{} is neither a URL nor a path", quote(text))) }
        });
        let reply = match fields.get("fail") {
            None => self.answer(fields)?,
            Some(_) if fields.has("status") || BODY_KEYS.iter().any(|key| fields.has(key)) => {
                let message = "a request that fails has no answer";
                let help = "remove one of them";
                return self.problems.invalid(fields.span("fail"), message, help);
            }
            Some(node) => self.problems.parsed(node, "give `refused` or `lost`", |text| match text {
                "refused" => Ok(HttpReply::Refused),
                "lost" => Ok(HttpReply::Lost),
                _ => Err(format!("a request cannot fail as {}", quote(text))),
            })?,
        };
        Some(HttpMock { line: self.lines.number(node.first_key_span()), method, url: url?, list, reply })
    }

    fn answer(&mut self, fields: Fields<'_>) -> Option<HttpReply> {
        let status = fields.get("status").and_then(|node| self.problems.count(node, 200..=599)).unwrap_or(200) as u16;
        let mut headers = Vec::new();
        for entry in self.problems.map(fields.get("headers")) {
            let value = self.problems.text(&entry.value)?;
            if !is_token(&entry.key) || value.contains(char::is_control) {
                let message = "HTTP does not allow this header";
                let help = "check its name and value";
                return self.problems.invalid(entry.key_span, message, help);
            }
            headers.push((entry.key.to_lowercase(), value.to_owned()));
        }
        let body = match BODY_KEYS.map(|key| fields.get(key)) {
            [None, None, None] => Arc::default(),
            [Some(json), None, None] => {
                if !headers.iter().any(|(name, _)| name == "content-type") {
                    headers.push(("content-type".into(), body::JSON.into()));
                }
                json.to_literal(&Type::Json).to_string().into_bytes().into()
            }
            [None, Some(text), None] => self.problems.text(text)?.as_bytes().into(),
            [None, None, Some(path)] => self.file(path)?,
            _ => {
                let message = "an answer has one body";
                let help = "give `json`, `body` or `file`";
                return self.problems.invalid(fields.span("url"), message, help);
            }
        };
        Some(HttpReply::Answer { status, headers, body })
    }
}

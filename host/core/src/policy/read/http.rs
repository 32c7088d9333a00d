//! `[[http]]` and `[proxy]`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Reader;
use super::limits::small_count;
use crate::diagnostic::{Code, Problems};
use crate::document::{Entry, Fields, Node};
use crate::policy::{Header, HttpRule, Origin, Proxy};
use crate::text::{is_token, quote};

const RULE_KEYS: &[&str] =
    &["origin", "effects", "methods", "paths", "private", "headers", "ca", "proxy", "rate", "concurrency"];

impl Reader<'_> {
    /// `has_proxy` is whether the policy has a `[proxy]`.
    pub(super) fn http_rule(&mut self, node: &Node, has_proxy: bool) -> Option<HttpRule> {
        let fields = self.problems.fields(node, RULE_KEYS)?;
        let effects = match fields.get("effects") {
            Some(node) => self.effects(Some(node), Some(&BTreeSet::from(["http-read".into(), "http-write".into()]))),
            None => BTreeSet::from(["http-read".into()]),
        };
        let methods = self.restriction(fields, "methods", "write a method such as `POST`", parse_method);
        let paths = self.restriction(fields, "paths", "write a prefix such as `/v1/orders`", parse_path_prefix);
        let headers = self.problems.map(fields.get("headers")).iter().filter_map(|entry| self.header(entry)).collect();
        let private = self.flag(fields, "private");
        let ca = self.path(fields, "ca");
        let rate = self.problems.optional(fields, "rate", Problems::rate);
        let concurrency = self.problems.optional(fields, "concurrency", small_count);
        let uses_proxy = self.problems.optional(fields, "proxy", Problems::flag);
        if uses_proxy == Some(true) && !has_proxy {
            let help = "add `[proxy]` with its `url`, or leave this key out";
            self.problems.add(Code::InvalidValue, fields.span("proxy"), "the policy names no proxy", help);
        }

        let help = "write a scheme, a host and an optional port, as in `https://*.example.com`; narrow it with `paths`";
        let origin = self.problems.required(fields, "origin")?;
        let origin = self.problems.parsed(origin, help, Origin::parse)?;
        Some(HttpRule {
            origin,
            read: effects.contains("http-read"),
            write: effects.contains("http-write"),
            methods,
            paths,
            private,
            headers,
            ca,
            uses_proxy: uses_proxy.unwrap_or(has_proxy),
            rate,
            concurrency,
        })
    }

    /// A list that narrows an entry. An empty one is refused, since it could mean all or nothing.
    fn restriction(
        &mut self,
        fields: Fields<'_>,
        key: &str,
        help: &str,
        parse_item: fn(&str) -> Option<String>,
    ) -> Vec<String> {
        let Some(node) = fields.get(key) else { return Vec::new() };
        if node.to_json() == Value::Array(Vec::new()) {
            let message = format!("`{key}` is empty");
            self.problems.add(Code::InvalidValue, fields.span(key), message, "leave it out to allow any");
        }
        let parse = |text: &str| parse_item(text).ok_or_else(|| format!("{} is not valid in `{key}`", quote(text)));
        self.list(Some(node), |reader, item| reader.problems.parsed(item, help, parse))
    }

    fn header(&mut self, entry: &Entry) -> Option<(String, Header)> {
        if !is_token(&entry.key) {
            let message = format!("{} is not a header name", quote(&entry.key));
            return self.problems.invalid(entry.key_span, message, "use letters, digits and `-`");
        }
        let header = match entry.value.as_str() {
            Some(text) => Header::Text(text.into()),
            None => {
                let fields = self.problems.fields(&entry.value, &["secret", "prefix"])?;
                let prefix = self.text(fields, "prefix").unwrap_or_default();
                Header::Secret { name: self.secret_name(fields)?, prefix }
            }
        };
        Some((entry.key.clone(), header))
    }

    pub(super) fn proxy(&mut self, node: &Node) -> Option<Proxy> {
        let fields = self.problems.fields(node, &["url", "username", "password"])?;
        let login = self.login(fields);
        if login.as_ref().is_some_and(|login| login.username.contains(':')) {
            let help = "the proxy would take what follows it for the password";
            let message = "a proxy's `username` cannot hold `:`";
            self.problems.add(Code::InvalidValue, fields.span("username"), message, help);
        }
        let help = "write `http://HOST:PORT`; a login goes in `username` and `password`";
        let url = self.problems.required(fields, "url")?;
        let url = self.problems.parsed(url, help, |text| match Origin::parse(text) {
            Ok(Origin { url, subdomains: false }) if url.scheme() == "http" => Ok(url),
            _ => Err("this is not the address of an HTTP proxy".into()),
        })?;
        Some(Proxy { url, login })
    }
}

fn parse_method(text: &str) -> Option<String> {
    is_token(text).then(|| text.to_uppercase())
}

/// A prefix may end in `/*`, which changes nothing. It has no other wildcard, and no query.
fn parse_path_prefix(text: &str) -> Option<String> {
    let is_prefix = text.starts_with('/') && !text.trim_end_matches("/*").contains(['*', '?']);
    is_prefix.then(|| text.to_owned())
}

//! Checks the request of an `http` step, fallback or compensation.

use url::Url;

use super::Checker;
use super::blobs::is_files;
use super::expr::{Typed, ValueSite};
use crate::diagnostic::{Code, Problems, Span};
use crate::document::{Fields, Kind, Node, Scalar};
use crate::expression::Root;
use crate::flow::expr::{Escaping, Expr};
use crate::flow::http::{BLOB_KEY, BODY_KEYS, BYTES_KEY, HttpCall, is_offered_method};
use crate::json::Json;
use crate::policy::{HttpRule, Policy};
use crate::text::{is_token, quote, suggest};
use crate::types::Type;

const KEYS: &[&str] =
    &["method", "url", "query", "headers", "json", "form", "body", "multipart", "accept", "type", "as"];
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

impl Checker<'_> {
    /// All of a request that needs no values. `step` is the index of the step that it belongs to.
    pub(super) fn resolve_http(&mut self, node: &Node, step: usize) -> Option<HttpCall> {
        if self.declared[step].is_added {
            let help = "import `http-read` or `http-write` in a component, and add a step that uses it";
            self.problems.add(Code::EffectNotGranted, node.first_key_span(), "an added step may not use `http`", help);
        }
        let fields = self.problems.fields(node, KEYS)?;
        let method = match fields.get("method") {
            Some(method) => self.problems.parsed(method, "a method is a constant, such as `POST`", parse_method)?,
            None => "GET".into(),
        };
        let statuses = match fields.get("accept") {
            Some(status) if status.scalar().is_some() => std::slice::from_ref(status),
            list => self.problems.list(list),
        };
        let accept =
            statuses.iter().filter_map(|status| Some(self.problems.count(status, 400..=599)? as u16)).collect();
        Some(HttpCall::new(method, accept, self.body_type(fields)))
    }

    /// What `as` or `type` says of the answer's body.
    fn body_type(&mut self, fields: Fields<'_>) -> Option<Type> {
        if let Some(node) = fields.get("as") {
            self.report_idle_keys(fields, &["type"], "beside `as`", "remove one of the two");
            let parse =
                |text: &str| if text == "blob" { Ok(Type::Blob) } else { Err("`as` can only be `blob`".into()) };
            return self.problems.parsed(node, "for anything else, give `type`", parse);
        }
        let node = fields.get("type")?;
        let ty = self.read_type(node);
        if ty != Type::Blob && ty.has_blob() {
            self.refuse_named_blob(node.span);
        }
        Some(ty)
    }

    /// The arguments of the request under `node`.
    pub(super) fn http_arguments(&mut self, node: &Node, http: &HttpCall, site: &ValueSite) -> Option<Expr> {
        // Its keys have been reported already.
        let fields = Problems::default().fields(node, KEYS)?;
        let url = self.problems.required(fields, "url")?;
        let mut args =
            vec![("method", Expr::Constant(http.method.as_str().into())), ("url", self.url(url, http, site))];
        for key in ["query", "headers"] {
            args.extend(fields.get(key).map(|node| (key, self.pairs(node, key, site))));
        }
        args.extend(self.request_body(fields, http, site));
        Some(map_of(args))
    }

    fn url(&mut self, node: &Node, http: &HttpCall, site: &ValueSite) -> Expr {
        let parts = match self.expr(node, &Type::String, site) {
            Expr::Text(parts, _) => parts,
            whole => vec![whole],
        };
        if let Some(start) = parts[0].as_constant().and_then(Json::as_str)
            && !["http://", "https://"].iter().any(|scheme| start.to_ascii_lowercase().starts_with(scheme))
        {
            let help = "begin it with `https://`, or with a placeholder such as `{vars.api}`";
            self.problems.add(Code::InvalidValue, node.span, format!("{} begins no HTTP URL", quote(start)), help);
        }
        if let Some(policy) = self.context.policy {
            self.check_request_is_granted(node.span, known_origin(&parts, policy), http, policy);
        }
        Expr::Text(parts, Escaping::Url)
    }

    fn check_request_is_granted(&mut self, span: Span, url: Option<Url>, http: &HttpCall, policy: &Policy) {
        let effect = http.effect();
        let grant = effect.name();
        if policy.denies(None, grant).is_some() {
            let message = format!("`http` sends a {}, but the policy does not grant `{grant}`", http.method);
            let help = format!("add \"{grant}\" to `effects` in the tenant's policy");
            self.problems.add(Code::EffectNotGranted, span, message, help);
        }
        let Some(url) = url else { return };
        let has_effect = |rule: &HttpRule| if http.is_read() { rule.read } else { rule.write };
        if !policy.http.iter().any(|rule| rule.origin.covers(&url) && has_effect(rule)) {
            let origin = url.origin().ascii_serialization();
            let message = format!("the policy allows no {} to {}", http.method, quote(&origin));
            let help = format!(
                "add `[[http]]` with `origin = \"{origin}\"` and `effects = [\"{grant}\"]` to the tenant's policy"
            );
            self.problems.add(Code::EffectNotGranted, span, message, help);
        }
    }

    /// A query, a form or headers: a map whose values are scalars, or lists of them.
    fn pairs(&mut self, node: &Node, key: &str, site: &ValueSite) -> Expr {
        let Typed { expr, ty } = self.structured(node, site);
        match ty.without_option() {
            Type::Json if !matches!(&expr, Expr::Constant(value) if !value.is_null()) => {}
            Type::Record(fields) => {
                for (name, ty) in fields.iter() {
                    self.check_pair(key, name, ty, node.get(name).map_or(node.span, |value| value.span));
                }
            }
            _ => {
                self.problems.add(Code::TypeMismatch, node.span, format!("`{key}` is a map"), "write `{ name: value }`")
            }
        }
        as_written(expr, node)
    }

    /// The entry `name` of the map under `key`.
    fn check_pair(&mut self, key: &str, name: &str, ty: &Type, span: Span) {
        let item = if let Type::List(item) = ty.without_option() { item } else { ty };
        if matches!(item.without_option(), Type::Record(_) | Type::List(_) | Type::Tuple(_) | Type::Blob) {
            let message = format!("a value in `{key}` cannot be {}", ty.quoted());
            let help = if ty.has_blob() {
                "send it as `body`, or as a field of `multipart`"
            } else {
                "make text of it, as with `json.encode(…)`"
            };
            self.problems.add(Code::TypeMismatch, span, message, help);
        } else if key == "headers" && !is_token(name) {
            let message = format!("{} is not a header name", quote(name));
            self.problems.add(Code::InvalidValue, span, message, "use letters, digits and `-`");
        }
    }

    fn request_body(&mut self, fields: Fields<'_>, http: &HttpCall, site: &ValueSite) -> Option<(&'static str, Expr)> {
        let mut given = BODY_KEYS.into_iter().filter_map(|key| Some((key, fields.get(key)?)));
        let (key, node) = given.next()?;
        if let Some((second, _)) = given.next() {
            let message = "a request has one body";
            let help = "give `json`, `form`, `multipart` or `body`";
            return self.problems.invalid(fields.span(second), message, help);
        }
        if http.is_read() {
            let message = format!("a {} has no body", http.method);
            return self.problems.invalid(fields.span(key), message, "add `method: POST`, or use `query`");
        }
        Some(match key {
            "json" => (key, self.expr(node, &Type::Json, site)),
            "form" => (key, self.pairs(node, key, site)),
            "multipart" => (key, self.multipart(node, site)),
            _ => self.raw_body(node, site),
        })
    }

    /// The type of each field says whether it is text or files, so that no JSON can pass for a blob.
    fn multipart(&mut self, node: &Node, site: &ValueSite) -> Expr {
        let mut parts = Vec::new();
        for entry in self.problems.map(Some(node)) {
            let value = &entry.value;
            let is_named_file = |node: &Node| node.get("content").is_some();
            let has_named_files = matches!(&value.kind, Kind::List(items) if items.iter().any(is_named_file));
            let files = if has_named_files || is_named_file(value) {
                self.files(value, site)
            } else {
                let Typed { expr, ty } = self.structured(value, site);
                if !ty.has_blob() || !is_files(&ty) {
                    self.check_pair("multipart", &entry.key, &ty, value.span);
                    parts.push(map_of(vec![("text", map_of(vec![(&entry.key, as_written(expr, value))]))]));
                    continue;
                }
                expr
            };
            parts.push(map_of(vec![("name", Expr::Constant(entry.key.as_str().into())), ("files", files)]));
        }
        Expr::List(parts)
    }

    fn raw_body(&mut self, node: &Node, site: &ValueSite) -> (&'static str, Expr) {
        if let Some(text) = node.as_str().filter(|text| !text.contains(['{', '}'])) {
            return ("body", Expr::Constant(text.into()));
        }
        let Typed { expr, ty } = self.structured(node, site);
        if ty == Type::Blob {
            return (BLOB_KEY, expr);
        }
        if ty != Type::Bytes && (!ty.fits(&Type::String) || matches!(expr, Expr::Map(_))) {
            let message = format!("`body` is text, bytes or a blob, and this is {}", ty.quoted());
            self.problems.add(Code::TypeMismatch, node.span, message, "put it under `json` or `form`");
        }
        (if ty == Type::Bytes { BYTES_KEY } else { "body" }, expr)
    }
}

fn map_of(entries: Vec<(&str, Expr)>) -> Expr {
    Expr::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// Gives unquoted numbers such as `0x1F` back their spelling, since they are sent as text.
fn as_written(expr: Expr, node: &Node) -> Expr {
    match (expr, &node.kind) {
        (Expr::Constant(_), Kind::Scalar(Scalar { spelling: Some(spelling), value, .. })) if value.is_number() => {
            Expr::Constant(Json::from(&**spelling))
        }
        (Expr::List(items), Kind::List(nodes)) => {
            Expr::List(items.into_iter().zip(nodes).map(|(item, node)| as_written(item, node)).collect())
        }
        (Expr::Map(fields), Kind::Map(entries)) => {
            let fields = fields.into_iter().zip(entries);
            Expr::Map(fields.map(|((name, value), entry)| (name, as_written(value, &entry.value))).collect())
        }
        (expr, _) => expr,
    }
}

fn parse_method(text: &str) -> Result<String, String> {
    let method = text.to_ascii_uppercase();
    let is_valid = is_token(text) && is_offered_method(&method);
    if is_valid { Ok(method) } else { Err(format!("{} is not a method; {}", quote(text), suggest(text, METHODS))) }
}

/// A URL with the origin that `parts` have, if the flow and the policy spell that out.
fn known_origin(parts: &[Expr], policy: &Policy) -> Option<Url> {
    let first = match &parts[0] {
        Expr::Placeholder(placeholder) => match placeholder.term.root()? {
            Root::Var(name) => policy.vars.get(name)?,
            _ => return None,
        },
        other => other.as_constant()?,
    };
    let constants: Vec<&str> = parts[1..].iter().map_while(|part| part.as_constant()?.as_str()).collect();
    let start = [first.as_str()?, &constants.concat()].concat();
    let has_whole_origin = 1 + constants.len() == parts.len() || start.split_once("://")?.1.contains(['/', '?']);
    Url::parse(&start).ok().filter(|url| has_whole_origin && matches!(url.scheme(), "http" | "https"))
}

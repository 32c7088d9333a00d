//! A guest's request: what it may hold, what a redirect makes of it, and what goes on the wire.

use base64::Engine;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode, Uri};
use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::flow::http::is_offered_method;
use stepbox_core::json::Json;
use stepbox_core::recording::Message;
use stepbox_core::text::{cut, quote};
use url::{Position, Url};

use super::body::{Body, WireBody};
use crate::effects::{denied, invalid};
use crate::guest::MAX_HEADER_BYTES;
use crate::outside::MAX_TARGET_BYTES;
use crate::tape::{Begun, Place, Tape, headers_to_json};

const MAX_URL_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 200;

/// These would send the request somewhere else, change its method, or break its framing.
const FORBIDDEN_HEADERS: &[&str] = &[
    "host",
    "x-forwarded-host",
    "x-original-url",
    "x-rewrite-url",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// These describe the request's body, and go wherever it goes.
const BODY_HEADERS: &[HeaderName] = &[header::CONTENT_TYPE, header::CONTENT_ENCODING, header::CONTENT_LANGUAGE];

/// These say which form or part of a resource is wanted. Any header in neither list may hold a credential, so a
/// redirect does not take it to another origin.
const NEGOTIATION_HEADERS: &[HeaderName] =
    &[header::ACCEPT, header::ACCEPT_ENCODING, header::ACCEPT_LANGUAGE, header::RANGE, header::IF_RANGE];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Redirects {
    Follow,
    /// For scripts, whose HTTP clients follow them with their own cookies and rules.
    Return,
}

/// What becomes of the answer's body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    InMemory,
    /// The response then has no body, and the [`stepbox_core::blob::Blob`] among its extensions.
    AsBlob,
    /// Likewise if its status is below 400.
    SuccessAsBlob,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Body,
    pub redirects: Redirects,
    pub keep: Keep,
}

impl Request {
    pub(crate) fn new<'h>(
        method: &str,
        url: &str,
        headers: impl Iterator<Item = (&'h str, &'h [u8])>,
        body: Body,
    ) -> Result<Self, Failure> {
        let method = parse_method(method)?;
        let url = parse_url(url)?;
        let mut headers = parse_headers(headers)?;
        if let Some(media_type) = body.media_type.as_ref().and_then(|media_type| HeaderValue::try_from(media_type).ok())
            && (body.is_multipart || !headers.contains_key(header::CONTENT_TYPE))
        {
            headers.insert(header::CONTENT_TYPE, media_type);
        }
        Ok(Self { method, url, headers, body, redirects: Redirects::Follow, keep: Keep::InMemory })
    }

    /// Notes it as the guest gave it, and so without the headers that the policy adds.
    pub(crate) fn begin_on<'t>(&self, tape: &'t Tape, place: Option<Place>, interface: &str) -> Begun<'t> {
        let value = || if self.headers.is_empty() { Json::Null } else { headers_to_json(&self.headers) };
        let message = || Message { value: value(), bytes: self.body.identity().concat() };
        tape.begin_at(place, interface, &format!("{} {}", self.method, self.url), message)
    }

    /// Adds to what the URL has there already.
    pub(super) fn add_to_query(&mut self, pairs: &[(&str, String)]) -> Result<(), Failure> {
        if !pairs.is_empty() {
            self.url.query_pairs_mut().extend_pairs(pairs);
        }
        check_url_length(self.url.as_str())
    }

    pub(super) fn has_safe_method(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    /// The effect that its method needs.
    pub(super) fn effect(&self) -> EffectKind {
        if self.has_safe_method() { EffectKind::HttpRead } else { EffectKind::HttpWrite }
    }

    /// The method and the URL, without the login and the query, which may be private.
    pub(super) fn target(&self) -> String {
        cut(self.whole_target(), MAX_TARGET_BYTES)
    }

    pub(super) fn whole_target(&self) -> String {
        format!("{} {}{}", self.method, self.url.origin().ascii_serialization(), self.url.path())
    }

    /// The server's host and port.
    pub(super) fn peer(&self) -> String {
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port_or_known_default().unwrap_or_default())
    }

    /// Whether a redirect with `status` says that this write was made, and that a GET will fetch its result.
    pub(super) fn is_completed_by(&self, status: StatusCode) -> bool {
        match status {
            StatusCode::SEE_OTHER => !self.has_safe_method(),
            StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        }
    }

    /// The request that a redirect asks for.
    pub(super) fn redirected(&self, status: StatusCode, location: &HeaderValue) -> Result<Self, Failure> {
        // Servers put raw UTF-8 here, and even other encodings. Escaping each byte gives them back what they sent.
        let location = percent_encode(location.as_bytes(), CONTROLS).to_string();
        let url = self
            .url
            .join(&location)
            .map_err(|_| invalid(format!("{} redirects to something that is not a URL", self.target())))?;

        let mut next = Self { url, ..self.clone() };
        if next.url.origin() != self.url.origin() {
            next.headers.clear();
            for (name, value) in &self.headers {
                if BODY_HEADERS.contains(name) || NEGOTIATION_HEADERS.contains(name) {
                    next.headers.append(name, value.clone());
                }
            }
        }
        if self.is_completed_by(status) || (status == StatusCode::SEE_OTHER && self.method == Method::GET) {
            next.method = Method::GET;
            next.body = Body::default();
            for name in BODY_HEADERS {
                next.headers.remove(name);
            }
        }
        Ok(next)
    }

    /// The request as it is sent, with the headers that the host adds where the guest gave none.
    pub(super) fn to_wire(&self, body: WireBody) -> Result<http::Request<WireBody>, Failure> {
        let url = &self.url;
        // A login goes in a header, and a fragment is never sent.
        let uri: Uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery])
            .parse()
            .map_err(|why| invalid(format!("{} cannot be requested: {why}", self.target())))?;

        let mut headers = self.headers.clone();
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("stepbox"));
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if !url.username().is_empty() || url.password().is_some() {
            let username: Vec<u8> = percent_decode_str(url.username()).collect();
            let password: Vec<u8> = percent_decode_str(url.password().unwrap_or_default()).collect();
            headers.entry(header::AUTHORIZATION).or_insert(basic_auth(&username, &password));
        }
        // hyper gives no length to a stream or an empty body, and strict servers answer these methods 411 without one.
        if !self.body.is_empty() || matches!(self.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, self.body.len().into());
        }

        let mut request = http::Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

pub(super) fn basic_auth(username: &[u8], password: &[u8]) -> HeaderValue {
    let encoded = base64::engine::general_purpose::STANDARD.encode([username, b":", password].concat());
    HeaderValue::try_from(format!("Basic {encoded}")).expect("Base64 is valid in a header")
}

fn parse_method(text: &str) -> Result<Method, Failure> {
    match Method::from_bytes(text.to_uppercase().as_bytes()) {
        Ok(method) if is_offered_method(method.as_str()) => Ok(method),
        _ => Err(invalid("this HTTP method is not valid, or not offered")),
    }
}

fn check_url_length(text: &str) -> Result<(), Failure> {
    if text.len() > MAX_URL_BYTES {
        return Err(invalid(format!("the URL is longer than {MAX_URL_BYTES} bytes")));
    }
    Ok(())
}

fn parse_url(text: &str) -> Result<Url, Failure> {
    check_url_length(text)?;
    Url::parse(text).map_err(|why| invalid(format!("{} is not a URL: {why}", quote(text))))
}

fn parse_headers<'h>(pairs: impl Iterator<Item = (&'h str, &'h [u8])>) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    let mut bytes = 0;
    for (name, value) in pairs {
        bytes += name.len() + value.len();
        if bytes > MAX_HEADER_BYTES || headers.len() >= MAX_HEADERS {
            let message = format!("a request has at most {MAX_HEADERS} headers, of {MAX_HEADER_BYTES} bytes in all");
            return Err(Failure::permanent("too-large", message));
        }
        let Some((name, value)) = parse_header(name, value) else {
            return Err(invalid(format!("the header {} has a name or value that HTTP does not allow", quote(name))));
        };
        // Servers that follow CGI take `_` and `-` for the same.
        let normalized = name.as_str().replace('_', "-");
        if FORBIDDEN_HEADERS.contains(&normalized.as_str()) {
            let message = format!("a step may not set the header `{name}`; `headers` in an `[[http]]` entry can");
            return Err(denied(message));
        }
        headers.append(name, value);
    }
    // The length is that of the body, whatever the guest says.
    headers.remove(header::CONTENT_LENGTH);
    Ok(headers)
}

pub(super) fn parse_header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::from_bytes(name.as_bytes()).ok()?;
    let value = HeaderValue::from_bytes(value).ok()?;
    Some((name, value))
}

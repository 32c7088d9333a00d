//! `http-read` and `http-write`, and the one client and allow-list that `wasi:http` goes through too.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Header, HttpRule, is_public};
use stepbox_core::text::{cut, quote};
use url::Url;

use super::{Answer, denied, host, invalid, unreachable};
use crate::guest::{Attempt, Guest, MAX_HEADER_BYTES};

const MAX_URL: usize = 16 << 10;
const MAX_HEADERS: usize = 200;
const MAX_REDIRECTS: usize = 5;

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

pub(super) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub(super) fn new<'h>(
        method: &str,
        url: &str,
        headers: impl Iterator<Item = (&'h str, &'h [u8])>,
        body: Bytes,
    ) -> Result<Self, Failure> {
        let method = Method::from_bytes(method.to_uppercase().as_bytes())
            .ok()
            .filter(|m| m.as_str().len() <= 32 && ![Method::CONNECT, Method::TRACE].contains(m));
        let method = method.ok_or_else(|| invalid("this HTTP method is not valid, or not offered"))?;
        if url.len() > MAX_URL {
            return Err(invalid(format!("the URL is longer than {MAX_URL} bytes")));
        }
        let url = Url::parse(url).map_err(|why| invalid(format!("{} is not a URL: {why}", quote(url))))?;
        let (mut map, mut size) = (HeaderMap::new(), 0);
        for (name, value) in headers {
            size += name.len() + value.len();
            if size > MAX_HEADER_BYTES || map.len() >= MAX_HEADERS {
                return Err(Failure::permanent(
                    "too-large",
                    format!("a request has at most {MAX_HEADERS} headers, of {MAX_HEADER_BYTES} bytes in all"),
                ));
            }
            let parsed = HeaderName::from_bytes(name.as_bytes()).ok().zip(HeaderValue::from_bytes(value).ok());
            let (name, value) = parsed.ok_or_else(|| {
                invalid(format!("the header {} has a name or value that HTTP does not allow", quote(name)))
            })?;
            if FORBIDDEN_HEADERS.contains(&&*name.as_str().replace('_', "-")) {
                return Err(denied(format!(
                    "a guest may not set the header `{name}`; `headers` in an `[[http]]` entry can"
                )));
            }
            map.append(name, value);
        }
        map.remove(header::CONTENT_LENGTH);
        Ok(Self { method, url, headers: map, body })
    }

    /// The URL without what may be private.
    fn target(&self) -> String {
        cut(format!("{} {}{}", self.method, self.url.origin().ascii_serialization(), self.url.path()), 300)
    }

    /// The request that a redirect asks for.
    fn redirected(mut self, status: StatusCode, location: &HeaderValue) -> Result<Self, Failure> {
        let url = location.to_str().ok().and_then(|location| self.url.join(location).ok());
        let url = url.ok_or_else(|| invalid(format!("{} redirects to something that is not a URL", self.target())))?;
        if url.origin() != self.url.origin() {
            self.headers = self
                .headers
                .iter()
                .filter(|(name, _)| **name == header::CONTENT_TYPE)
                .map(|(n, v)| (n.clone(), v.clone()))
                .collect();
        }
        if (status == StatusCode::SEE_OTHER && self.method != Method::HEAD)
            || (status.as_u16() < 303 && self.method == Method::POST)
        {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.headers.remove(header::CONTENT_TYPE);
        }
        Ok(Self { url, ..self })
    }
}

/// Sends `request`, following redirects. `may_write` is whether it came through a writing interface.
pub(super) async fn exchange(
    attempt: &Attempt,
    mut request: Request,
    may_write: bool,
) -> Result<http::Response<Bytes>, Failure> {
    attempt.payload("the request's body", request.body.len())?;
    for _ in 0..=MAX_REDIRECTS {
        let mut response = hop(attempt, &request, may_write).await?;
        let status = response.status();
        if let Some(location) =
            response.headers().get(header::LOCATION).filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308))
        {
            request = request.redirected(status, location)?;
            continue;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|why| unreachable(&why, &peer(&request.url)))? {
            attempt.payload(&format!("the answer to {}", request.target()), body.len() + chunk.len())?;
            body.extend(chunk);
        }
        return Ok(http::Response::from(response).map(|_| body.into()));
    }
    Err(invalid(format!("{} still redirects after {MAX_REDIRECTS} redirects", request.target())))
}

async fn hop(attempt: &Attempt, request: &Request, may_write: bool) -> Result<reqwest::Response, Failure> {
    let (access, host, target) = (&attempt.context.access, &attempt.context.host, request.target());
    let rules = &access.policy().http;
    let (entry, writes) = permit(rules, request, may_write)?;
    let client = access.clients[entry].get_or_try_init(|| async {
        let rule = rules[entry].clone();
        tokio::task::spawn_blocking(move || client(&rule)).await?
    });
    let client =
        client.await.map_err(|why| Failure::defect("unreachable", format!("no client for {target}: {why}")))?;

    let mut headers = request.headers.clone();
    for (name, header) in &rules[entry].headers {
        let text = match header {
            Header::Text(text) => text.clone(),
            Header::Secret { name, prefix } => format!("{prefix}{}", access.secret(name).await?),
        };
        let parsed = HeaderName::from_bytes(name.as_bytes()).ok().zip(HeaderValue::from_str(&text).ok());
        let (name, value) = parsed.ok_or_else(|| {
            Failure::defect("invalid", format!("the policy's header `{name}` has a value that HTTP does not allow"))
        })?;
        headers.insert(name, value);
    }
    if writes {
        if !headers.contains_key("idempotency-key") {
            let key = attempt.request_key(&[
                request.method.as_str().as_bytes(),
                request.url.as_str().as_bytes(),
                &request.body,
            ])?;
            headers.extend(HeaderValue::from_str(&key).map(|key| (HeaderName::from_static("idempotency-key"), key)));
        }
        host.intend("http-write", &target).await?;
    }
    let sent = client
        .request(request.method.clone(), request.url.clone())
        .headers(headers)
        .body(request.body.clone())
        .send()
        .await;
    sent.map_err(|why| {
        if writes && why.is_connect() {
            host.withdraw("http-write", &target);
        }
        let mut causes = std::iter::successors(Some(&why as &dyn std::error::Error), |cause| cause.source());
        causes
            .find_map(|cause| cause.downcast_ref::<Failure>().cloned())
            .unwrap_or_else(|| unreachable(&why, &peer(&request.url)))
    })
}

fn peer(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// The `[[http]]` entry that allows `request`, and whether the request counts as a write.
fn permit(rules: &[HttpRule], request: &Request, may_write: bool) -> Result<(usize, bool), Failure> {
    let reads = [Method::GET, Method::HEAD].contains(&request.method);
    let mut refusal = None;
    // An entry that allows reads is the operator's word that a GET changes nothing, whichever interface sends it.
    for writes in [false, true].into_iter().filter(|writes| if *writes { may_write } else { reads }) {
        for (entry, rule) in rules.iter().enumerate().filter(|(_, rule)| rule.has_origin(&request.url)) {
            match rule.refuses(writes, request.method.as_str(), &request.url) {
                None => return Ok((entry, writes)),
                Some(key) => refusal = refusal.filter(|earlier| *earlier != "effects").or(Some(key)),
            }
        }
    }
    let (target, origin) = (request.target(), request.url.origin().ascii_serialization());
    Err(denied(match refusal {
        None => format!("{target} is denied: no `[[http]]` entry has `origin = \"{origin}\"`"),
        Some("effects") => format!(
            "{target} is denied: its `[[http]]` entry needs \"http-{}\" in `effects`",
            if reads { "read" } else { "write" }
        ),
        Some(key) => format!("{target} is denied by `{key}` in its `[[http]]` entry"),
    }))
}

fn client(rule: &HttpRule) -> anyhow::Result<reqwest::Client> {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    let builder = builder
        .user_agent("stepbox")
        .tls_backend_preconfigured(crate::tls::client_config(rule.ca.as_deref()).map_err(anyhow::Error::msg)?);
    Ok(if rule.allows_private() { builder } else { builder.dns_resolver(Arc::new(PublicOnly)) }.build()?)
}

/// Checks a name's addresses and hands the same ones to the connector, so a second look-up cannot swap them.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(public_only(name.as_str(), addresses)?.into_iter()) as Addrs)
        })
    }
}

fn public_only(name: &str, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Failure> {
    if addresses.iter().all(|address| is_public(address.ip())) {
        return Ok(addresses);
    }
    Err(denied(format!(
        "`{name}` resolves to an address that is not public; `private = true` in its `[[http]]` entry would allow that"
    )))
}

async fn from_guest(
    attempt: &Attempt,
    method: &str,
    url: &str,
    headers: host::http_types::Headers,
    body: Vec<u8>,
    may_write: bool,
) -> Answer<host::http_types::Response> {
    let request =
        Request::new(method, url, headers.iter().map(|(name, value)| (&**name, value.as_bytes())), body.into())?;
    let (head, body) = exchange(attempt, request, may_write).await?.into_parts();
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect();
    Ok(host::http_types::Response { status: head.status.as_u16(), headers, body: body.into() })
}

impl host::http_read::Host for Guest {
    async fn get(&mut self, url: String, headers: host::http_types::Headers) -> Answer<host::http_types::Response> {
        from_guest(&self.attempt, "GET", &url, headers, Vec::new(), false).await
    }
}

impl host::http_write::Host for Guest {
    async fn send(
        &mut self,
        method: String,
        url: String,
        headers: host::http_types::Headers,
        body: Vec<u8>,
    ) -> Answer<host::http_types::Response> {
        from_guest(&self.attempt, &method, &url, headers, body, true).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_resolves_to_a_mapped_loopback_address_is_refused() {
        let addresses = ["93.184.216.34:0", "[::ffff:127.0.0.1]:0"].map(|address| address.parse().unwrap());
        let refusal = public_only("api.example.com", addresses.into()).unwrap_err();
        assert_eq!(refusal.code, "denied");
        assert!(refusal.message.contains("private = true"));
        assert_eq!(public_only("api.example.com", addresses[..1].into()).unwrap(), addresses[..1]);
    }

    #[tokio::test]
    async fn the_client_refuses_before_it_connects() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let policy =
            stepbox_core::policy::Policy::parse("[[http]]\norigin = 'http://api.example.com'", "".as_ref()).unwrap();
        let url = format!("http://localhost:{}/", listener.local_addr().unwrap().port());
        let error = client(&policy.http[0]).unwrap().get(url).send().await.unwrap_err();
        assert!(format!("{error:?}").contains("not public"), "{error:?}");
        assert!(listener.accept().is_err());
    }
}

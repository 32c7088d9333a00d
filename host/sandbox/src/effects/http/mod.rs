//! `http-read` and `http-write`, and the one client and allow-list that `wasi:http` goes through too.

mod allow_list;
mod client;
mod connector;
mod exchange;
mod request;
mod response;
pub(crate) mod step;
mod timeouts;

use bytes::Bytes;
use stepbox_core::failure::Failure;

pub(crate) use self::client::Client;
pub(crate) use self::exchange::Interface;
pub(super) use self::exchange::exchange;
pub(crate) use self::request::Redirects;
pub(super) use self::request::Request;
pub(super) use self::timeouts::{CONNECT_TIMEOUT, READ_TIMEOUT};
use super::host::http_types::{Headers, Response};
use super::{HostResult, host};
use crate::context::Attempt;
use crate::guest::Guest;

impl host::http_read::Host for Guest {
    async fn get(&mut self, url: String, headers: Headers) -> HostResult<Response> {
        Ok(send(&self.attempt, "GET", &url, &headers, Vec::new(), Interface::HttpRead, Redirects::Follow).await?)
    }
}

impl host::http_write::Host for Guest {
    async fn send(&mut self, method: String, url: String, headers: Headers, body: Vec<u8>) -> HostResult<Response> {
        Ok(send(&self.attempt, &method, &url, &headers, body, Interface::HttpWrite, Redirects::Follow).await?)
    }
}

pub(crate) async fn send(
    attempt: &Attempt,
    method: &str,
    url: &str,
    headers: &Headers,
    body: Vec<u8>,
    interface: Interface,
    redirects: Redirects,
) -> Result<Response, Failure> {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let request = Request { redirects, ..Request::new(method, url, headers, body.into())? };
    if interface == Interface::HttpRead && !(request.has_safe_method() && request.body.is_empty()) {
        return Err(super::denied("`http-read` sends only a GET or a HEAD, with no body"));
    }
    Ok(to_guest(exchange(attempt, request, interface).await?))
}

fn to_guest(response: http::Response<Bytes>) -> Response {
    let (head, body) = response.into_parts();
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
        .collect();
    Response { status: head.status.as_u16(), headers, body: body.into() }
}

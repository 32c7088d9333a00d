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

pub(crate) use self::client::Client;
pub(super) use self::exchange::{Interface, exchange};
pub(super) use self::request::Request;
pub(super) use self::timeouts::{CONNECT_TIMEOUT, READ_TIMEOUT};
use super::host::http_types::{Headers, Response};
use super::{HostResult, host};
use crate::guest::Guest;

impl host::http_read::Host for Guest {
    async fn get(&mut self, url: String, headers: Headers) -> HostResult<Response> {
        let request = Request::new("GET", &url, as_bytes(&headers), Bytes::new())?;
        Ok(to_guest(exchange(&self.attempt, request, Interface::HttpRead).await?))
    }
}

impl host::http_write::Host for Guest {
    async fn send(&mut self, method: String, url: String, headers: Headers, body: Vec<u8>) -> HostResult<Response> {
        let request = Request::new(&method, &url, as_bytes(&headers), body.into())?;
        Ok(to_guest(exchange(&self.attempt, request, Interface::HttpWrite).await?))
    }
}

fn as_bytes(headers: &Headers) -> impl Iterator<Item = (&str, &[u8])> {
    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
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

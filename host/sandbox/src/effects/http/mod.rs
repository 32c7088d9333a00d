//! `http-read` and `http-write`, and the one client and allow-list that `wasi:http` goes through too.

mod allow_list;
mod body;
mod client;
mod connector;
mod exchange;
mod request;
mod response;
pub(crate) mod step;
mod timeouts;
mod turns;

use bytes::Bytes;
use stepbox_core::blob::Blob;
use stepbox_core::failure::Failure;

pub(crate) use self::body::{Body, FormValue};
pub(crate) use self::client::Client;
pub(crate) use self::exchange::Interface;
pub(super) use self::exchange::exchange;
use self::request::Keep;
pub(crate) use self::request::{Redirects, Request};
pub(super) use self::timeouts::{CONNECT_TIMEOUT, READ_TIMEOUT};
pub(crate) use self::turns::Limiter;
use super::host::http_types::{BlobResponse, Content, Headers, Response};
use super::{HostResult, blobs, host};
use crate::context::Attempt;
use crate::guest::Guest;

impl host::http_read::Host for Guest {
    async fn get(&mut self, url: String, headers: Headers) -> HostResult<Response> {
        Ok(send(&self.attempt, request("GET", &url, &headers, Body::default())?, Interface::HttpRead).await?)
    }

    async fn download(&mut self, url: String, headers: Headers) -> HostResult<BlobResponse> {
        let request = request("GET", &url, &headers, Body::default())?;
        Ok(with_blob(download(&self.attempt, request, Interface::HttpRead).await?))
    }
}

impl host::http_write::Host for Guest {
    async fn send(&mut self, method: String, url: String, headers: Headers, body: Vec<u8>) -> HostResult<Response> {
        self.upload(method, url, headers, Content::Bytes(body)).await
    }

    async fn upload(&mut self, method: String, url: String, headers: Headers, body: Content) -> HostResult<Response> {
        Ok(send(&self.attempt, request(&method, &url, &headers, body_of(body)?)?, Interface::HttpWrite).await?)
    }

    async fn download(
        &mut self,
        method: String,
        url: String,
        headers: Headers,
        body: Content,
    ) -> HostResult<BlobResponse> {
        let request = request(&method, &url, &headers, body_of(body)?)?;
        Ok(with_blob(download(&self.attempt, request, Interface::HttpWrite).await?))
    }
}

fn body_of(content: Content) -> Result<Body, Failure> {
    let value_of = |value| match value {
        host::http_types::FormValue::Text(text) => Ok(FormValue::Text(text)),
        host::http_types::FormValue::File(file) => blobs::attachment_from_guest(file).map(FormValue::File),
    };
    Ok(match content {
        Content::Bytes(bytes) => Body::of_bytes(bytes),
        Content::Stored(blob) => Body::of_blob(blobs::from_guest(&blob)?),
        Content::Multipart(fields) => {
            let fields = fields.into_iter().map(|(name, value)| Ok((name, value_of(value)?)));
            Body::of_form(fields.collect::<Result<_, Failure>>()?)
        }
    })
}

pub(crate) fn request(method: &str, url: &str, headers: &Headers, body: Body) -> Result<Request, Failure> {
    Request::new(method, url, headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())), body)
}

async fn exchange_for_guest(
    attempt: &Attempt,
    request: Request,
    interface: Interface,
) -> Result<http::Response<Bytes>, Failure> {
    if interface == Interface::HttpRead && !(request.has_safe_method() && request.body.is_empty()) {
        return Err(super::denied("`http-read` sends only a GET or a HEAD, with no body"));
    }
    let name = if interface == Interface::HttpRead { "http-read" } else { "http-write" };
    let call = request.begin_on(&attempt.tape, attempt.tape.next_place(), name);
    let keeps_blob = request.keep == Keep::AsBlob;
    let real = async {
        let mut response = exchange(attempt, request, interface).await?;
        if keeps_blob {
            keep_blob(attempt, &mut response).await?;
        }
        Ok(response)
    };
    call.answer(real).await
}

pub(crate) async fn send(attempt: &Attempt, request: Request, interface: Interface) -> Result<Response, Failure> {
    Ok(to_guest(exchange_for_guest(attempt, request, interface).await?))
}

/// The response has no body of its own.
pub(crate) async fn download(
    attempt: &Attempt,
    request: Request,
    interface: Interface,
) -> Result<(Response, Blob), Failure> {
    let mut response = exchange_for_guest(attempt, Request { keep: Keep::AsBlob, ..request }, interface).await?;
    let blob = response.extensions_mut().remove::<Blob>().ok_or_else(|| super::invalid("the answer has no blob"))?;
    attempt.handles.add(&blob);
    Ok((to_guest(response), blob))
}

/// Sees that the response has a blob. A redirect that says that a write was made stands even if its body could not be
/// read. That is then empty.
async fn keep_blob(attempt: &Attempt, response: &mut http::Response<Bytes>) -> Result<(), Failure> {
    if response.extensions().get::<Blob>().is_none() {
        response.extensions_mut().insert(attempt.finish_blob(attempt.begin_blob("")?).await?);
    }
    Ok(())
}

fn with_blob((response, blob): (Response, Blob)) -> BlobResponse {
    BlobResponse { status: response.status, headers: response.headers, body: blobs::to_guest(&blob) }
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

//! `wasi:http/outgoing-handler`, which JavaScript's `fetch` uses.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use stepbox_core::failure::Failure;
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::http::{Body, CONNECT_TIMEOUT, Interface, READ_TIMEOUT, Request, exchange};
use super::invalid;
use crate::context::Attempt;
use crate::tape::Place;

/// Requests of one attempt that are under way at once. Further ones wait.
const MAX_IN_FLIGHT: u32 = 8;
const BODY_CHUNK_BYTES: usize = 32 << 10;

/// wasmtime's way to report an error in streaming a body. Bodies are whole here, so there is none.
type BodyResult = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// An attempt's requests, which wasmtime runs as tasks of their own. Each holds a permit while it is under way.
#[derive(Clone)]
pub(crate) struct InFlight(Arc<Semaphore>);

impl InFlight {
    fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)))
    }

    /// Waits until no request is under way, and lets none begin afterwards.
    pub(crate) async fn stopped(self) {
        let _all_permits = self.0.acquire_many(MAX_IN_FLIGHT).await;
        self.0.close();
    }
}

pub(crate) struct Hooks {
    attempt: Arc<Attempt>,
    /// Made on first use, since most guests never fetch.
    in_flight: Option<InFlight>,
}

impl Hooks {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        Self { attempt, in_flight: None }
    }

    pub(crate) fn take_in_flight(&mut self) -> Option<InFlight> {
        self.in_flight.take()
    }
}

impl WasiHttpHooks for Hooks {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        timeouts: Option<RequestOptions>,
        _: BodyResult,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, BodyResult), Error>> + Send> {
        let attempt = self.attempt.clone();
        let place = attempt.tape.next_place();
        let in_flight = self.in_flight.get_or_insert_with(InFlight::new).clone();
        Box::new(async move {
            match send(&attempt, place, &in_flight, request, timeouts.unwrap_or_default()).await {
                Ok(response) => {
                    let body_result: BodyResult = Box::new(async { Ok(()) });
                    Ok((response, body_result))
                }
                Err(failure) => {
                    // `fetch` turns every error into the same few words, so the cause goes to the log as well.
                    attempt.tape.log_from_background(&attempt.log, format!("fetch: {}", failure.message));
                    Err(to_wasi_error(failure))
                }
            }
        })
    }
}

async fn send(
    attempt: &Attempt,
    place: Option<Place>,
    in_flight: &InFlight,
    request: http::Request<WasiBody>,
    timeouts: RequestOptions,
) -> Result<http::Response<WasiBody>, Failure> {
    let (head, body) = request.into_parts();
    let body = read_request_body(attempt, body).await?;
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let request = Request::new(head.method.as_str(), &head.uri.to_string(), headers, Body::of_bytes(body))?;

    let call = request.begin_on(&attempt.tape, place, "fetch");
    if call.was_left_unanswered() {
        return std::future::pending().await;
    }
    let real = async {
        let Ok(_permit) = in_flight.0.acquire().await else {
            return Err(Failure::temporary("unreachable", "the attempt has ended"));
        };
        exchange(attempt, request, Interface::Wasi(timeouts)).await
    };
    let response = call.answer(real).await?;
    Ok(response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync()))
}

/// The whole body is needed before sending, for the idempotency key and for redirects.
async fn read_request_body(attempt: &Attempt, mut stream: WasiBody) -> Result<Bytes, Failure> {
    let mut body = Vec::new();
    while let Some(frame) = stream.frame().await {
        let frame = frame.map_err(|why| invalid(format!("the request's body is broken: {why}")))?;
        if let Some(chunk) = frame.data_ref() {
            attempt.check_payload("the request's body", body.len() + chunk.len())?;
            attempt.charge_memory(chunk.len())?;
            body.extend_from_slice(chunk);
        }
    }
    Ok(body.into())
}

fn to_wasi_error(failure: Failure) -> Error {
    match failure.code.as_str() {
        "denied" => Error::HttpRequestDenied,
        CONNECT_TIMEOUT => Error::ConnectionTimeout,
        READ_TIMEOUT => Error::ConnectionReadTimeout,
        _ => Error::InternalError(Some(failure.message)),
    }
}

//! `wasi:http/outgoing-handler`, which JavaScript's `fetch` uses.

use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use stepbox_core::failure::Failure;
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::http::{Request, exchange};
use crate::guest::Attempt;

/// Requests of one attempt that are under way at once. Further ones wait.
const MAX_IN_FLIGHT: usize = 8;

type Done = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub(crate) struct Hooks {
    attempt: Arc<Attempt>,
    in_flight: Option<Arc<Semaphore>>,
}

impl Hooks {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        Self { attempt, in_flight: None }
    }
}

impl WasiHttpHooks for Hooks {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        32 << 10
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Done,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Done), Error>> + Send> {
        let (attempt, in_flight) =
            (self.attempt.clone(), self.in_flight.get_or_insert_with(|| Semaphore::new(MAX_IN_FLIGHT).into()).clone());
        Box::new(async move {
            let response = send(&attempt, &in_flight, request).await.map_err(|failure| {
                // `fetch` turns every error into the same few words, so the cause goes to the log as well.
                attempt.log.line(&format!("fetch: {}", failure.message));
                if failure.code == "denied" {
                    Error::HttpRequestDenied
                } else {
                    Error::InternalError(Some(failure.message))
                }
            })?;
            Ok((response, Box::new(async { Ok(()) }) as Done))
        })
    }
}

async fn send(
    attempt: &Attempt,
    in_flight: &Semaphore,
    request: http::Request<WasiBody>,
) -> Result<http::Response<WasiBody>, Failure> {
    let (head, mut stream) = request.into_parts();
    let mut body = Vec::new();
    while let Some(frame) = stream.frame().await {
        let chunk = frame
            .map_err(|why| super::invalid(format!("the request's body is broken: {why}")))?
            .into_data()
            .unwrap_or_default();
        attempt.payload("the request's body", body.len() + chunk.len())?;
        attempt.hold(chunk.len())?;
        body.extend(chunk);
    }
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let request = Request::new(head.method.as_str(), &head.uri.to_string(), headers, body.into())?;
    let _turn = in_flight.acquire().await;
    let response = exchange(attempt, request, true).await?;
    // The guest may keep the response unread for as long as it likes.
    attempt.hold(
        response.body().len()
            + response.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>(),
    )?;
    Ok(response.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync()))
}

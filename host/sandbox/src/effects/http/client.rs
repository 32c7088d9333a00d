//! The pooled connections of one `[[http]]` entry.
//!
//! This is hyper's own client. reqwest cannot tunnel to a checked address while it verifies a name, and does not say
//! when a request has been given to a connection.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::capture_connection;
use hyper_util::client::legacy::{self, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use stepbox_core::failure::Failure;
use wasmtime_wasi_http::RequestOptions;

use super::Request;
use super::body::WireBody;
use super::connector::Connector;
use super::timeouts::{CONNECT_TIMEOUT, READ_TIMEOUT, within};
use crate::access::Access;
use crate::effects::{causes, run_blocking, unreachable};
use crate::stand_in::{StandIn, Unanswered};
use crate::writes::OutsideWrite;

const READ_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// A write on a connection that the server is just closing, or that a firewall has forgotten, has an unknown outcome.
/// Common servers close an idle connection after 2 to 5 seconds, so writes give theirs up sooner.
const WRITE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

type Pool = legacy::Client<HttpsConnector<Connector>, WireBody>;

/// The body of an answer: from the network, or from a stand-in.
pub(super) type AnswerBody = Either<Incoming, Full<Bytes>>;

/// What a request is handed to.
pub(super) enum Transport<'a> {
    Network(&'a Client),
    StandIn(&'a dyn StandIn),
}

impl<'a> Transport<'a> {
    pub(super) async fn for_entry(access: &'a Access, entry: usize) -> Result<Self, Failure> {
        match &access.stand_in {
            Some(stand_in) => Ok(Self::StandIn(&**stand_in)),
            None => Client::for_entry(access, entry).await.map(Self::Network),
        }
    }

    /// As [`Client::send`].
    pub(super) async fn send(
        &self,
        request: &Request,
        wire: http::Request<WireBody>,
        timeouts: RequestOptions,
        write: Option<&mut OutsideWrite<'_>>,
    ) -> Result<Response<AnswerBody>, Failure> {
        match self {
            Self::Network(client) => Ok(client.send(request, wire, timeouts, write).await?.map(Either::Left)),
            Self::StandIn(stand_in) => Box::pin(ask_stand_in(*stand_in, request, wire, write)).await,
        }
    }
}

async fn ask_stand_in(
    stand_in: &dyn StandIn,
    request: &Request,
    wire: http::Request<WireBody>,
    write: Option<&mut OutsideWrite<'_>>,
) -> Result<Response<AnswerBody>, Failure> {
    let (head, body) = wire.into_parts();
    let body = body.collect().await.map_err(|why| unreachable(&why, &request.peer()))?;
    let answer = match stand_in.answer(http::Request::from_parts(head, body.to_bytes())) {
        Err(Unanswered::NotSent(failure)) => return Err(failure),
        Err(Unanswered::Lost(failure)) => Err(failure),
        Ok(response) => Ok(response.map(|body| Either::Right(Full::new(body)))),
    };
    if let Some(write) = write {
        write.mark_sent();
    }
    answer
}

pub(crate) struct Client {
    reads: Pool,
    writes: Pool,
}

impl Client {
    /// The client of the `[[http]]` entry with this index, which is made on first use.
    async fn for_entry(access: &Access, entry: usize) -> Result<&Self, Failure> {
        access.http_clients[entry].get_or_try_init(|| Self::new(access, entry)).await
    }

    async fn new(access: &Access, entry: usize) -> Result<Self, Failure> {
        let rule = &access.policy().http[entry];
        let ca = rule.ca.clone();
        let origin = rule.origin.to_string();
        // This reads the system's certificates from disk.
        let tls = run_blocking(move || {
            crate::tls::client_config(ca.as_deref())
                .map_err(|why| Failure::defect("unreachable", format!("no client for {origin}: {why}")))
        });
        let connector = HttpsConnector::from((Connector::new(access, rule), tls.await?));

        // hyper repeats a request only if a pooled connection closed before any of it was written.
        let pool = |idle_timeout| {
            legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(idle_timeout)
                .build(connector.clone())
        };
        Ok(Self { reads: pool(READ_IDLE_TIMEOUT), writes: pool(WRITE_IDLE_TIMEOUT) })
    }

    /// Sends `wire`, which is `request` as it goes out. `write` is told whether any of it may have left.
    async fn send(
        &self,
        request: &Request,
        mut wire: http::Request<WireBody>,
        timeouts: RequestOptions,
        mut write: Option<&mut OutsideWrite<'_>>,
    ) -> Result<Response<Incoming>, Failure> {
        let pool = if write.is_some() { &self.writes } else { &self.reads };
        let connection = capture_connection(&mut wire);
        let mut response = pin!(pool.request(wire));

        // hyper notes the connection in the same poll in which it hands the request over. So this ends before the
        // call can be dropped with a request on its way.
        let until_connected = std::future::poll_fn(|context| match response.as_mut().poll(context) {
            Poll::Ready(result) => Poll::Ready(Some(result)),
            Poll::Pending if connection.connection_metadata().is_some() => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        });
        let early_result = within(timeouts.connect_timeout, CONNECT_TIMEOUT, request, until_connected).await?;
        if let Some(write) = &mut write {
            write.mark_sent();
        }

        let result = match early_result {
            Some(result) => result,
            None => within(timeouts.first_byte_timeout, READ_TIMEOUT, request, response).await?,
        };
        result.map_err(|error| {
            if let Some(write) = write
                && nothing_was_sent(&error)
            {
                write.mark_not_made();
            }
            // The connector gives a failure of its own for an address that is not allowed, and for the proxy.
            match causes(&error).find_map(|cause| cause.downcast_ref::<Failure>()) {
                Some(failure) => failure.clone(),
                None => unreachable(&error, &request.peer()),
            }
        })
    }
}

/// Connecting covers the look-up, the proxy and the TLS handshake. hyper calls a request canceled only if its
/// connection closed before it began to write it.
fn nothing_was_sent(error: &Error) -> bool {
    error.is_connect() || causes(error).filter_map(|cause| cause.downcast_ref()).any(hyper::Error::is_canceled)
}

//! Accepts HTTP connections, and closes those that are idle or too slow.
//!
//! `axum::serve` has no time limits. Hyper has one, which covers both the wait for a request and the arrival of its
//! head. An idle connection needs a long limit and a head a short one, so the head is timed here.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::IntoResponse;
use backon::{ExponentialBuilder, Retryable};
use futures_util::{FutureExt, TryFutureExt};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use stepbox::Host;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Sleep;
use tower::ServiceExt;

/// Proxies commonly keep an idle connection for 60 to 90 seconds. If the server closed it first, the proxy might be
/// sending a request at that moment, and would answer 502.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// From the first byte of a request's head to its last.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_SIZE: usize = 64 << 10;
/// Hyper skips a body of this size in one read.
const SMALL_BODY: u64 = 4 << 10;
/// How long a client may take none of its response. The response counts against its tenant's memory meanwhile.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the rest of a refused request is read and dropped. Closing at once would fail the client's write, and many
/// clients then never read the refusal.
const LINGER: Duration = Duration::from_secs(2);

/// Serves until the host stops, and then waits for the responses that are under way.
pub(super) async fn serve(listener: TcpListener, router: Router, host: Host) {
    let graceful = GracefulShutdown::new();
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_SIZE);
    loop {
        let stream = tokio::select! {
            () = host.stopping() => break,
            Ok(stream) = accept_with_retries(&listener) => stream,
        };
        if let Err(error) = stream.set_nodelay(true) {
            tracing::debug!(%error, "cannot set TCP_NODELAY");
        }
        let phase = Arc::new(Phase::default());
        let stream =
            TimedStream { stream, phase: phase.clone(), head_deadline: None, write_deadline: None, linger: None };
        let router = router.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            phase.head_has_arrived();
            let phase = phase.clone();
            let has_large_body = request.body().size_hint().upper().is_none_or(|size| size > SMALL_BODY);
            let response = if head_size(&request) > MAX_HEAD_SIZE {
                std::future::ready(Ok(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response())).left_future()
            } else {
                router.clone().oneshot(request).right_future()
            };
            response.map_ok(move |mut response| {
                phase.handler_has_returned();
                // Hyper closes a connection whose request was left unread. A client must know that before it sends the next.
                if has_large_body && !response.status().is_success() {
                    phase.has_refused_body.store(true, Ordering::Relaxed);
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        tokio::spawn(graceful.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Hyper applies its limit only to a head that is still incomplete, so one that arrives in few reads passes that.
fn head_size<B>(request: &Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let headers = request.headers().iter().map(|(name, value)| name.as_str().len() + ": \r\n".len() + value.len());
    request.method().as_str().len() + target + "  HTTP/1.1\r\n\r\n".len() + headers.sum::<usize>()
}

/// Never gives up: accepting fails while the process is out of files, and works again once connections close.
async fn accept_with_retries(listener: &TcpListener) -> io::Result<TcpStream> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times();
    let accept = || listener.accept();
    let (stream, _peer) =
        accept.retry(backoff).notify(|error, _| tracing::error!(%error, "cannot accept a connection")).await?;
    Ok(stream)
}

/// How far a connection's request has come. With no flag set, the connection is idle.
#[derive(Default)]
struct Phase {
    is_receiving_head: AtomicBool,
    /// What arrives meanwhile is the request's body, which its handler times.
    is_handling: AtomicBool,
    has_refused_body: AtomicBool,
}

// One task does all of a connection's work, so no ordering is needed.
impl Phase {
    fn head_has_arrived(&self) {
        self.is_receiving_head.store(false, Ordering::Relaxed);
        self.is_handling.store(true, Ordering::Relaxed);
    }

    fn handler_has_returned(&self) {
        self.is_handling.store(false, Ordering::Relaxed);
    }

    fn is_receiving_head(&self) -> bool {
        self.is_receiving_head.load(Ordering::Relaxed)
    }

    fn bytes_have_arrived(&self) {
        if !self.is_handling.load(Ordering::Relaxed) {
            self.is_receiving_head.store(true, Ordering::Relaxed);
        }
    }
}

/// A stream whose reads fail once a request's head has taken too long, and whose writes fail once they have stalled.
struct TimedStream {
    stream: TcpStream,
    phase: Arc<Phase>,
    /// Set only when a head does not arrive at once, so that most requests need no timer.
    head_deadline: Option<Pin<Box<Sleep>>>,
    /// Set while a write waits for the client.
    write_deadline: Option<Pin<Box<Sleep>>>,
    /// Set once the server has stopped writing, if the client may still be.
    linger: Option<Pin<Box<Sleep>>>,
}

impl TimedStream {
    fn time_write(&mut self, written: Poll<io::Result<usize>>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.write_deadline = None;
            return written;
        }
        let deadline = self.write_deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(WRITE_TIMEOUT)));
        ready!(deadline.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for TimedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.phase.is_receiving_head() {
            self.head_deadline = None;
        }
        let read = Pin::new(&mut self.stream).poll_read(cx, buf);
        if read.is_ready() {
            self.phase.bytes_have_arrived();
        } else if self.phase.is_receiving_head() {
            let deadline = self.head_deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(HEAD_TIMEOUT)));
            ready!(deadline.as_mut().poll(cx));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for TimedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.time_write(written, cx)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.time_write(written, cx)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, phase, linger, .. } = &mut *self;
        if linger.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
        if !phase.has_refused_body.load(Ordering::Relaxed) {
            return Poll::Ready(Ok(()));
        }
        let linger = linger.get_or_insert_with(|| Box::pin(tokio::time::sleep(LINGER)));
        let mut dropped = [0; 16 << 10];
        while linger.as_mut().poll(cx).is_pending() {
            let mut rest = ReadBuf::new(&mut dropped);
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut rest))?;
            if rest.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

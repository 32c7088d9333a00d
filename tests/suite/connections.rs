//! How long the server keeps a connection.

use std::time::Duration;

use stepbox_tests::{PATIENCE, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The head comes in two parts, so that the server has to time it.
async fn is_answered(stream: &mut TcpStream) -> bool {
    for part in ["GET /healthz HTTP/1.1\r\n", "Host: localhost\r\n\r\n"] {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if stream.write_all(part.as_bytes()).await.is_err() {
            return false;
        }
    }
    let mut response = Vec::new();
    while !response.ends_with(b"ok\n") {
        if !matches!(stream.read_buf(&mut response).await, Ok(1..)) {
            return false;
        }
    }
    true
}

/// One test, since each half has to wait out a real limit.
#[tokio::test]
async fn an_idle_connection_outlasts_a_minute_but_a_slow_head_does_not() {
    let server = Server::start("", &[]).await;
    let address = server.url.trim_start_matches("http://");
    let mut idle = TcpStream::connect(address).await.unwrap();
    let mut slow = TcpStream::connect(address).await.unwrap();
    assert!(is_answered(&mut idle).await && is_answered(&mut slow).await);

    // A byte every second must not keep the head alive.
    slow.write_all(b"GET /healthz HTTP/1.1\r\nX-Slow: ").await.unwrap();
    let drip = async {
        while slow.write_all(b"x").await.is_ok() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let (dripped, ()) = tokio::join!(tokio::time::timeout(PATIENCE, drip), tokio::time::sleep(Duration::from_secs(62)));
    assert!(dripped.is_ok(), "a slow head was never cut off");
    // Had the slow head lasted as long as an idle connection may, this one would be closed by now too.
    assert!(is_answered(&mut idle).await, "the idle connection was closed");
}

#[tokio::test]
async fn a_refusal_that_may_leave_a_body_unread_says_that_the_connection_closes() {
    let server = Server::start("", &[]).await;
    for (size, closes) in [(2, false), (40_000, true)] {
        let reply = server.send_as("nobody", "POST /v1/flows/f/runs", " ".repeat(size)).await;
        assert_eq!(
            (reply.status, reply.headers.get("connection").is_some_and(|value| value == "close")),
            (401, closes)
        );
    }
}

#[tokio::test]
async fn a_client_that_reads_only_once_it_has_sent_all_gets_its_refusal() {
    let server = Server::start("", &[]).await;
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    // More than the sockets' buffers hold.
    let body = " ".repeat(12 << 20);
    let head = "POST /v1/flows/f/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer acme-admin\r\n";
    stream.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("limits.payload"), "{response}");
}

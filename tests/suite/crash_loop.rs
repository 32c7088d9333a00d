//! A run that is executing at every crash may be their cause, and is parked.

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::{Mock, Server, has, until};

const CRASHES: usize = 5;

/// Starts a run whose attempt hangs, and stops the server with `signal` during each of its first five attempts.
async fn interrupt_five_times(mock: &Mock, signal: Signal) -> (Server, String) {
    let mut server = Server::start(&format!("{}[limits]\ntimeout = '5m'\n", mock.policy()), &[]).await;
    server.deploy("hangs", "- { id: a, uses: reads.run, with: { ops: [[fetch, '{vars.api}/held']] } }").await;
    server.deploy("waits", "- { id: a, wait: { signal: go } }").await;
    server.begin("waits", json!({})).await;
    let id = server.begin("hangs", json!({})).await;
    for attempts in 1..=CRASHES {
        until("the attempt is under way", async || (mock.seen().len() == attempts).then_some(())).await;
        server.restart(signal).await;
    }
    (server, id)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_executing_at_five_crashes_is_parked_until_it_is_resumed() {
    let mock = Mock::start().await;
    let (server, id) = interrupt_five_times(&mock, Signal::KILL).await;
    mock.release();
    let run = server.get(&format!("/v1/runs/{id}?wait=2m")).await;
    has!(run, { "status": "parked", "error": { "step": "a", "class": "defect", "code": "crash-loop" } });
    assert_eq!(mock.seen().len(), CRASHES);
    has!(server.runs("flow=waits").await, [{ "status": "waiting" }]);

    has!(server.send(&format!("POST /v1/runs/{id}/resume?wait=2m"), "").await.is(200), { "status": "completed" });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graceful_restart_is_no_crash() {
    let mock = Mock::start().await;
    let (server, id) = interrupt_five_times(&mock, Signal::TERM).await;
    mock.release();
    has!(server.get(&format!("/v1/runs/{id}?wait=2m")).await, { "status": "completed" });
}

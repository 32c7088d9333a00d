//! The export of spans, beyond the happy path.

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::{Mock, Reply, Server, until};

/// A server that exports to `collector` at once, and has the flow `flow`.
async fn exporting_server(collector: &Mock, variables: &[(&str, &str)]) -> Server {
    let server = Server::with("", |cli, serve| {
        let mut command = cli.command(serve);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "10");
        command.envs(variables.iter().copied());
        command
    });
    let server = server.await;
    server.deploy("flow", "- { id: a, set: {} }").await;
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_fails_is_logged_once_and_so_is_its_return() {
    let collector = Mock::start().await;
    collector.answer_with(404);
    let mut server = exporting_server(&collector, &[]).await;
    for exports in 1..=5 {
        server.run("flow", json!({})).await;
        until("an export is refused", async || (collector.seen().len() >= exports).then_some(())).await;
    }
    assert_eq!(server.process.log().matches("cannot export spans").count(), 1, "{}", server.process.log());

    collector.answer_with(200);
    server.run("flow", json!({})).await;
    server.process.says("exporting spans again").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn otel_sdk_disabled_turns_the_export_off() {
    for (value, exports) in [("TRUE", false), ("false", true)] {
        let collector = Mock::start().await;
        let mut server = exporting_server(&collector, &[("OTEL_SDK_DISABLED", value)]).await;
        server.run("flow", json!({})).await;
        // A graceful stop sends whatever is left.
        server.process.stop(Signal::TERM).await;
        assert_eq!(!collector.seen().is_empty(), exports, "with `{value}`");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_callers_tracestate_is_on_the_spans_even_after_a_restart() {
    let collector = Mock::start().await;
    let mut server = exporting_server(&collector, &[]).await;
    server.deploy("waits", "- { id: a, wait: { signal: go } }").await;
    let request = server
        .request("POST /v1/flows/waits/runs")
        .bearer_auth("acme-admin")
        .header("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
        .header("tracestate", "congo=t61rcWkgMzE")
        .header("tracestate", "rojo=00f067aa0ba902b7");
    let run = Reply::of(request).await.unwrap().is(202);
    server.restart(Signal::TERM).await;
    let before_restart = collector.seen().len();
    server.send(&format!("POST /v1/runs/{}/signals/go", run["id"].as_str().unwrap()), "1").await.is(200);
    server.process.stop(Signal::TERM).await;

    let exports = collector.seen();
    for exports in [&exports[..before_restart], &exports[before_restart..]] {
        assert!(exports.iter().any(|export| export.body.contains("congo=t61rcWkgMzE,rojo=00f067aa0ba902b7")));
    }
}

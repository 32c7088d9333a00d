//! The three-step workload, and wrk's load on it.

use std::process::Command;

use serde_json::json;
use stepbox_tests::{Said, Server, has, root, until};

use crate::builds::Build;

pub(crate) const POLICY: &str = "effects = ['kv-read', 'kv-write', 'test:guests/outside']\n";

pub(crate) const THREE_STEPS: &str = "
input: { n: u32 }
steps:
  - { id: a, uses: GUEST.add-one, with: { n: '{input.n}' } }
  - { id: b, uses: GUEST.add-one, with: { n: '{steps.a}' } }
  - { id: c, uses: GUEST.add-one, with: { n: '{steps.b}' } }
  - { id: done, set: { n: '{steps.c}' } }";

const THREE_SETS: &str = "
input: { n: u32 }
steps:
  - { id: a, set: { n: '{input.n * 3 - 1}' } }
  - { id: b, set: { n: '{(record.n + 4) / 2}' } }
  - { id: c, set: { n: '{record.n % 10 + 1}' } }
  - { id: done, set: { n: '{record.n}' } }";

/// Runs a second, and latencies in milliseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Figures {
    pub rate: f64,
    pub p50: f64,
    pub p99: f64,
}

impl Figures {
    /// Reads a line of `NAME=VALUE` pairs, as the scripts in `tests/bench/peers` print.
    pub(crate) fn parse(line: &str) -> Self {
        let field = |name: &str| {
            line.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse::<f64>().ok())
        };
        let required = |name| field(name).unwrap_or_else(|| panic!("no {name} in {line}"));
        assert_eq!(field("errors").unwrap_or(0.0), 0.0, "{line}");
        Self { rate: required("runs_per_s"), p50: required("p50_ms"), p99: field("p99_ms").unwrap_or(f64::NAN) }
    }
}

/// A server with default settings, and the flow `three` of `guest`'s `add-one`.
pub(crate) async fn three_steps(build: &Build, guest: &str, policy: &str, database: Option<&str>) -> Server {
    let server = Server::with(policy, |cli, serve| {
        // Only an embedder can offer the interface that this guest imports.
        let is_embedded = guest == "add-outside";
        let mut command = if is_embedded { build.bench(serve) } else { build.stepbox(cli, serve) };
        command.current_dir(cli.folder.path());
        if let Some(url) = database {
            command.env(if is_embedded { "DATABASE" } else { "STEPBOX_DATABASE" }, url);
        }
        command
    });
    let server = server.await;
    server.deploy("three", &THREE_STEPS.replace("GUEST", guest)).await;
    has!(server.run("three", json!({ "n": 1 })).await["record"], { "n": 4 });
    server
}

/// A server whose flow `three` calculates with expressions.
pub(crate) async fn three_sets(build: &Build) -> Server {
    let server = build.serve("").await;
    server.deploy("three", &format!("format: 2{THREE_SETS}")).await;
    server
}

/// `clients` post to `path`, each as soon as its last request is answered.
pub(crate) async fn post(server: &Server, path: &str, clients: u32, seconds: u32) -> Figures {
    post_body(server, path, r#"{"n":1}"#, clients, seconds).await
}

pub(crate) async fn post_body(server: &Server, path: &str, body: &str, clients: u32, seconds: u32) -> Figures {
    post_to(format!("{}{path}", server.url), body, Some("acme-operator"), clients, seconds).await
}

pub(crate) async fn post_to(url: String, body: &str, token: Option<&str>, clients: u32, seconds: u32) -> Figures {
    let mut wrk = Command::new(root("tests/bench/peers/http_load"));
    wrk.args(["load", &url, body, &clients.to_string(), &seconds.to_string()]).args(token);
    Figures::parse(&tokio::task::spawn_blocking(move || Said::of(&mut wrk).exits(0).out).await.expect("wrk runs"))
}

/// Loads `three`, and then checks that every run completed and that the newest have the right result.
pub(crate) async fn measure(server: &Server, clients: u32, seconds: u32) -> Figures {
    let figures = post(server, "/v1/flows/three/runs?wait=30s", clients, seconds).await;
    until("the last runs end", async || server.runs("flow=three&status=running").await.is_empty().then_some(())).await;
    assert!(server.runs("flow=three&status=waiting,parked,failed,cancelled").await.is_empty());
    for run in server.get("/v1/runs?flow=three&limit=20").await["runs"].as_array().expect("a page") {
        has!(server.get(&format!("/v1/runs/{}", run["id"].as_str().expect("an id"))).await, { "record": { "n": 4 }, "stepCount": 4 });
    }
    figures
}

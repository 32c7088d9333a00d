//! `stepbox serve` as an operator runs it, and the commands that talk to it.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::{Cli, Mock, Process, Reply, Server, free_port, has, root, tokens, until};

#[tokio::test]
async fn an_empty_policy_folder_says_how_to_begin() {
    let cli = Cli::default();
    let mut process = Process::spawn(&mut cli.command(&["serve", "--policies", ".", "--listen", "127.0.0.1:0"]));
    let url = process.says("listening").await.split("url=").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    assert!(process.log().contains("stepbox token >> ./acme.toml"));
    let made = cli.run(&["token"]).exits(0);
    cli.write("acme.toml", made.out);
    process.signal(Signal::HUP);
    process.says("reloaded").await;
    let token = made.err.rsplit('=').next().unwrap().trim();
    assert!(cli.run(&["runs", "list", "--server", &url, "--token", token]).exits(0).out.contains("No run"));
    assert!(
        cli.run(&["serve", "--policies", ".", "--listen", "127.0.0.1:0"])
            .exits(2)
            .err
            .contains("another Stepbox process")
    );
}

#[tokio::test]
async fn a_reload_adds_and_removes_tenants_and_keeps_the_last_good_policy() {
    let mut server = Server::start("", &[]).await;
    server.cli.write("policies/acme.toml", "efects = []").write("policies/new.toml", tokens("new"));
    std::fs::remove_file(server.cli.path("policies/other.toml")).unwrap();
    server.process.signal(Signal::HUP);
    server.process.says("reloaded").await;
    assert!(server.process.log().contains("did you mean `effects`"));
    for (token, status) in [("acme-admin", 200), ("new-admin", 200), ("other-admin", 401)] {
        server.send_as(token, "GET /v1/runs", "").await.is(status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_tenants_token_dies_at_once_and_stays_dead_whatever_its_write_holds_up() {
    let world = Mock::start().await;
    let mut server = Server::start(&world.policy(), &[]).await;
    server.deploy("flow", "- { id: a, uses: outside.run, with: { ops: [[post, '{vars.api}/held', '']] } }").await;
    server.begin("flow", json!({})).await;
    world.has_seen("/held").await;
    let policy = std::fs::read(server.cli.path("policies/acme.toml")).unwrap();
    for (number, is_there) in [false, true, false].into_iter().enumerate() {
        if is_there {
            server.cli.write("policies/acme.toml", &policy);
        } else {
            std::fs::remove_file(server.cli.path("policies/acme.toml")).unwrap();
        }
        // A new tenant shows that this reload has begun, and is not held up either.
        server.cli.write(&format!("policies/new{number}.toml"), tokens(&format!("new{number}")));
        server.process.signal(Signal::HUP);
        let token = format!("new{number}-admin");
        until("it is added", async || (server.send_as(&token, "GET /v1/runs", "").await.status == 200).then_some(()))
            .await;
        server.send("GET /v1/runs", "").await.is(401);
    }
    world.release();
    until("all reloads end", async || (server.process.log().matches("reloaded").count() == 3).then_some(())).await;
    server.send("GET /v1/runs", "").await.is(401);
    assert_eq!(server.process.stop(Signal::TERM).await, Some(0));
}

#[tokio::test]
async fn the_cli_deploys_starts_and_recovers() {
    let server = Server::start("effects = ['kv-read', 'kv-write']\n", &[]).await;
    let flow = |name| root(&format!("guest-examples/flows/{name}.yaml")).display().to_string();
    assert!(server.command(&["deploy", &flow("refused")]).exits(2).err.contains("fallback-writes"));
    has!(server.command(&["deploy", &flow("checkout"), "--json"]).exits(0).json(), { "name": "checkout", "version": 1 });
    has!(server.command(&["start", "checkout", "--input", r#"{"sku": "tea", "quantity": 2}"#, "--wait"]).exits(0).json(), { "total": 900 });
    server.command(&["upload", stepbox_tests::guest("probe").unwrap().to_str().unwrap()]).exits(0);

    server.deploy("flaky", "- { id: a, uses: probe.flaky, with: { until: 2 } }").await;
    let failed = server.command(&["start", "flaky", "--wait", "--json"]).exits(1).json();
    let id = failed["id"].as_str().unwrap();
    has!(server.command(&["runs", "rerun", id, "--wait", "1m", "--json"]).exits(1).json(), { "origin": id });
    let offered = server.command(&["runs", "resume", "--code", "flaky", "--dry-run", "--json"]).exits(0).json();
    has!(offered, { "resumed": ["~"], "skipped": { id: "~it has been run again" } });
    has!(server.command(&["runs", "resume", id, "--wait", "1m", "--json"]).exits(0).json(), { "actions": [{ "action": "~rerun as" }, { "action": "resume", "by": "the admin" }] });
    has!(server.command(&["runs", "list", "--status", "failed", "--json"]).exits(0).json(), { "runs": [{ "flow": "flaky" }] });
}

#[tokio::test(flavor = "multi_thread")]
async fn more_endless_loops_than_threads_all_time_out_while_the_server_answers() {
    let server = Server::start("[limits]\nfuel = 1_000_000_000_000_000\ntimeout = '1h'\n", &[]).await;
    server.deploy("endless", "- { id: a, uses: probe.spin }").await;
    server
        .deploy("brief", "[{ id: a, wait: { for: 300ms } }, { id: b, uses: probe.spin, limits: { timeout: 200ms } }]")
        .await;
    join_all((0..16).map(|_| server.begin("endless", json!({})))).await;
    for run in join_all((0..16).map(|_| server.run("brief", json!({})))).await {
        has!(run["error"], { "code": "timeout" });
    }
    server.get("/healthz").await;
    assert_eq!(server.runs("status=running").await.len(), 16);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graceful_stop_leaves_nothing_in_doubt() {
    let mock = Mock::start().await;
    let mut server = Server::start(&mock.policy(), &[]).await;
    let post = |id| format!("{{ id: {id}, uses: outside.run, with: {{ ops: [[post, '{{vars.api}}/{id}', '']] }} }}");
    server.deploy("flow", &format!("[{}, {}]", post("held"), post("next"))).await;
    let id = server.begin("flow", json!({})).await;
    mock.has_seen("/held").await;
    server.process.signal(Signal::TERM);
    server.process.says("stopping").await;
    mock.release();
    assert_eq!(server.process.stop(Signal::CONT).await, Some(0));
    server.start_again().await;
    has!(server.get(&format!("/v1/runs/{id}?wait=1m")).await, { "status": "completed" });
    assert_eq!(mock.paths(), ["/held", "/next"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_logs_and_spans_tell_of_runs() {
    let (collector, metrics) = (Mock::start().await, format!("127.0.0.1:{}", free_port()));
    let mut server = Server::with("", |cli, serve| {
        let mut command = cli.command(&[serve, &["--metrics-listen", &metrics, "--log-format", "json"]].concat());
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "50");
        command
    })
    .await;
    server.deploy("flow", "[{ id: a, uses: probe.flaky, with: { until: 9 }, fallback: { value: 1 } }, { id: b, uses: probe.not-json }]").await;
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let request = server.request("POST /v1/flows/flow/runs?wait=1m").bearer_auth("acme-admin");
    let run = Reply::of(request.header("traceparent", format!("00-{trace}-{parent}-01"))).await.unwrap().is(200);

    let text = Reply::of(server.client.get(format!("http://{metrics}/metrics"))).await.unwrap().text;
    for line in [
        r#"stepbox_steps_degraded_total{tenant="acme"} 1"#,
        r#"stepbox_runs{tenant="acme",status="parked"} 1"#,
        r#"stepbox_runs{tenant="other",status="parked"} 0"#,
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
    server.send("GET /metrics", "").await.is(404);
    let logged: serde_json::Value = serde_json::from_str(&server.process.says("run parked").await).unwrap();
    has!(logged, { "run": run["id"], "step": "b", "code": "invalid-output" });
    until("the run's span is exported as the caller's child", async || {
        let exported: String = collector.seen().iter().map(|seen| hex::encode(&seen.bytes)).collect();
        (exported.matches(trace).count() >= 5
            && exported.contains(parent)
            && exported.contains(&hex::encode("attempt")))
        .then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_host_is_ready_only_while_its_store_answers() {
    let mut database = stepbox_tests::Postgres::start().await;
    let server = Server::start("", &["--database", &database.url]).await;
    server.send_as("", "GET /readyz", "").await.is(200);
    database.crash();
    server.send_as("", "GET /readyz", "").await.is(503);
    server.send_as("", "GET /healthz", "").await.is(200);
    database.start_again().await;
    stepbox_tests::until("it is ready", async || {
        (server.send_as("", "GET /readyz", "").await.status == 200).then_some(())
    })
    .await;
}

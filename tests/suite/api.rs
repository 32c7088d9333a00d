//! The HTTP API.

use serde_json::json;
use stepbox_tests::{Reply, Said, Server, expand, guest_bytes, has, root};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const KEYS: &str = "effects = ['kv-read', 'kv-write']\n";
const WAITS: &str = "[{ id: link, set: { url: '{signals.go.url}' } }, { id: a, wait: { signal: go, type: { ok: bool, note: string } } }]";

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let server = Server::start(KEYS, &[]).await;
    server.deploy("add", "- { id: a, uses: add.add-one, with: { n: '{input.n}' }, retry: { count: 1 } }").await;
    let run = server.run("add", json!({})).await;
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,response_headers_conformance,ignored_auth";
    // Once with names that it makes up, and once with those of things that exist.
    for known in
        [String::new(), format!("[parameters]\n'path.name' = 'add'\n'path.id' = {}\n'query.wait' = '1ms'", run["id"])]
    {
        server.cli.write("schemathesis.toml", &known);
        let mut command = std::process::Command::new(root(".tools/py/bin/schemathesis"));
        command.args([
            "run",
            &format!("{}/openapi.json", server.url),
            "-H",
            "Authorization: Bearer acme-admin",
            "-c",
            checks,
        ]);
        command.args(["--seed", "1", "-n", "10", "--phases", "coverage,fuzzing", "--exclude-path-regex", "events$"]);
        command.args(["--exclude-method", "DELETE"].iter().filter(|_| !known.is_empty()));
        Said::of(command.current_dir(server.cli.folder.path())).exits(0);
    }
}

#[tokio::test]
async fn a_later_upload_changes_no_deployed_flow() {
    let server = Server::start(KEYS, &[]).await;
    let flow = "- { id: a, uses: probe.spin, limits: { fuel: 100 }, fallback: { uses: add.add-one, with: { n: 1 } } }";
    server.deploy("flow", flow).await;
    let pinned = server.get("/v1/flows/flow").await["components"]["add"].take();
    has!(server.send("PUT /v1/components/add", guest_bytes("add-key")).await.is(200), { "class": "writes", "versions": [{}, {}] });
    has!(server.run("flow", json!({})).await["steps"], [{ "status": "degraded", "output": 2 }]);
    has!(server.send("PUT /v1/flows/flow", expand("flow", flow)).await.is(422), { "diagnostics": [{ "code": "fallback-writes" }] });
    has!(server.send(&format!("PUT /v1/flows/flow?pin=add={}", pinned.as_str().unwrap()), expand("flow", flow)).await.is(200), { "version": 1 });
    server.send("DELETE /v1/components/add", "").await.is(409);
    server.send("DELETE /v1/flows/flow", "").await.is(204);
    server.send("DELETE /v1/components/add", "").await.is(204);
}

#[tokio::test]
async fn an_idempotency_key_gives_one_run_and_numbers_stay_exact() {
    let server = Server::start("", &[]).await;
    for name in ["one", "two"] {
        server.deploy(name, "input: { n: u64 }\nsteps: [{ id: a, set: { n: '{input.n}' } }]").await;
    }
    let start = async |flow: &str, body: &'static str| {
        let request = server.request(&format!("POST /v1/flows/{flow}/runs?wait=1m")).bearer_auth("acme-operator");
        Reply::of(request.header("idempotency-key", "k").body(body)).await.unwrap()
    };
    let replies = futures_util::future::join_all((0..20).map(|_| start("one", r#"{"n": 9007199254740993}"#))).await;
    assert!(replies.iter().all(|reply| reply.is(200) == replies[0].is(200)));
    start("one", r#"{"n": 1}"#).await.is(409);
    start("two", r#"{"n": 9007199254740993}"#).await.is(409);
    has!(server.runs("").await, [{ "key": "k", "status": "completed" }]);
    has!(server.get(&format!("/v1/runs/{}", replies[0].is(200)["id"].as_str().unwrap())).await["record"], { "n": 9007199254740993u64 });
}

#[tokio::test]
async fn a_signal_link_shows_a_form_and_works_once() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", WAITS).await;
    let id = server.begin("flow", json!({})).await;
    let url = server.get(&format!("/v1/runs/{id}")).await["record"]["url"].as_str().unwrap().to_owned();
    let mut events =
        server.request(&format!("GET /v1/runs/{id}/events")).bearer_auth("acme-viewer").send().await.unwrap();
    assert!(events.chunk().await.unwrap().unwrap().starts_with(b"event: run"));

    let post = async |url: &str, body: &'static str| {
        Reply::of(server.client.post(url).header("content-type", "application/x-www-form-urlencoded").body(body))
            .await
            .unwrap()
    };
    assert!(Reply::of(server.client.get(&url)).await.unwrap().text.contains(r#"<button name="ok" value="true">Yes"#));
    post(&format!("{url}0"), "ok=true").await.is(404);
    post(&url, "ok=perhaps").await.is(400);
    post(&url, "ok=true&note=%3Cb%3E").await.is(200);
    post(&url, "ok=false").await.is(404);
    let rest = events.text().await.unwrap();
    assert!(
        rest.contains(r#""output":{"ok":true,"note":"<b>"}"#) && rest.contains(r#""status":"completed""#),
        "{rest}"
    );
}

#[tokio::test]
async fn bad_requests_are_refused_and_store_nothing() {
    let server = Server::start("[limits]\npayload = 100\ncomponent = 1000\n", &[]).await;
    server.deploy("flow", "input: { n: u8 }\nsteps: [{ id: a, set: {} }]").await;
    for (route, body, status, words) in [
        ("POST /v1/flows/flow/runs", "{", 400, "~not JSON"),
        ("POST /v1/flows/flow/runs", r#"{"n": 256}"#, 422, "~out of range"),
        ("POST /v1/flows/flow/runs", &" ".repeat(101), 413, "~limits.payload"),
        ("POST /v1/flows/flow/runs?wait=soon", r#"{"n": 1}"#, 400, "~not a duration"),
        ("POST /v1/flows/none/runs", "", 404, "~not deployed"),
        ("PUT /v1/components/a", "junk", 422, "~not WebAssembly"),
        ("PUT /v1/components/a", &" ".repeat(1001), 413, "~limits.component"),
        ("PUT /v1/components/..%2Fa", "(component)", 400, "~cannot name"),
        ("PUT /v1/flows/other", "name: flow", 400, "~the path says"),
        ("GET /v1/runs?status=faild", "", 400, "~did you mean `failed`"),
        ("PATCH /v1/runs", "", 405, "~method"),
    ] {
        has!(server.send(route, body.to_owned()).await.is(status), { "status": status, "detail": words });
    }
    // One body never ends, and the other never comes.
    for (rest, status) in [
        (format!("transfer-encoding: chunked\r\n\r\nc8\r\n{}\r\n", " ".repeat(200)), "413"),
        ("content-length: 9\r\n\r\n{".into(), "408"),
    ] {
        let mut stream = tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        stream
            .write_all(
                format!("POST /v1/flows/flow/runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer acme-admin\r\n{rest}")
                    .as_bytes(),
            )
            .await
            .unwrap();
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.unwrap();
        assert_eq!(line, *format!("HTTP/1.1 {status}").as_bytes());
    }
    assert!(server.runs("").await.is_empty());
    has!(server.get("/v1/components").await, { "components": [] });
}

#[tokio::test]
async fn a_tenant_over_a_quota_gets_429_and_another_does_not() {
    for (limit, key) in [
        ("rate = '1/1h'", "~limits.rate"),
        ("unfinished = 1", "~limits.unfinished"),
        ("storage = 600", "~limits.storage"),
    ] {
        let server = Server::start(&format!("[limits]\n{limit}\n"), &[]).await;
        for token in ["acme-admin", "other-admin"] {
            server.deploy_as(token, "flow", WAITS).await;
            server.send_as(token, "POST /v1/flows/flow/runs", "").await.is(202);
            let refused = server.send_as(token, "POST /v1/flows/flow/runs", "").await;
            has!(refused.is(429), { "detail": key });
            assert!(refused.headers.contains_key("retry-after"));
        }
    }
}

//! Outgoing HTTP, against servers on loopback.

use serde_json::json;
use stepbox_tests::{Helper, Lab, Mock, free_port, has, until};

#[tokio::test]
async fn a_denial_names_the_key_that_would_allow_it() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let lab = Lab::new(&(mock.policy().replace("effects = ['http-read', 'http-write']", "paths = ['/open']"))).await;
    for (op, words) in [
        (json!(["fetch", other.at("/open")]), format!("~origin = \"{}\"", other.url)),
        (json!(["fetch", mock.at("/open/../admin")]), "~`paths`".into()),
        (json!(["post", mock.at("/open"), ""]), "~\"http-write\" in `effects`".into()),
        (json!(["fetch", mock.at("/open"), { "Host": "elsewhere" }]), "~`host`".into()),
        (json!(["fetch", mock.at("/open"), { "X-HTTP-Method-Override": "DELETE" }]), "~override".into()),
    ] {
        has!(lab.script("outside", json!([op])).await["error"], { "code": "denied", "message": words });
    }
    has!(lab.script("outside", json!([["fetch", mock.at("/open"), { "a": "b\r\nc: d" }]])).await["error"], { "code": "invalid" });
    assert!(mock.seen().is_empty() && other.seen().is_empty());
}

#[tokio::test]
async fn each_redirect_is_checked_and_gets_only_its_own_headers() {
    let (mock, other, folder) = (Mock::start().await, Mock::start().await, tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("token"), "sesame-1234\r\n").unwrap();
    let policy = format!(
        "{}headers = {{ Authorization = {{ secret = 'token', prefix = 'Bearer ' }} }}\n[secrets]\ntoken = {{ file = {} }}\n",
        mock.policy(),
        json!(folder.path().join("token"))
    );
    let (lab, ops) = (
        Lab::new(&policy).await,
        json!([["fetch", mock.at(&format!("/redirect?{}/next", other.url)), { "cookie": "mine" }]]),
    );
    has!(lab.script("reads", ops.clone()).await["error"], { "code": "denied" });
    has!(mock.seen(), [{ "headers": { "authorization": "Bearer sesame-1234", "cookie": "mine" } }]);
    assert!(other.seen().is_empty());

    lab.set_policy(&format!("{policy}[[http]]\norigin = '{}'", other.url)).await;
    has!(lab.script("reads", ops).await, { "status": "succeeded" });
    has!(other.seen(), [{ "path": "/next", "headers": { "authorization": null, "cookie": null } }]);
}

#[tokio::test]
async fn a_response_is_bounded_in_time_and_size() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    has!(lab.script("reads", json!([["fetch", mock.at("/big")]])).await["error"], { "code": "too-large" });
    let dripped =
        lab.call("reads.run", json!({ "ops": [["fetch", mock.at("/drip")]] }), "limits: { timeout: 1s }").await;
    has!(dripped["error"], { "code": "timeout" });
    mock.has_seen("/drip").await;
    until("the connection is closed", async || (!mock.is_dripping()).then_some(())).await;
}

#[tokio::test]
async fn an_idempotency_key_stays_across_attempts_and_differs_within_one() {
    let mock = Mock::start().await;
    let post = json!(["post", mock.at("/"), "same"]);
    let ops = json!([post, post, ["post", mock.at("/"), "", { "Idempotency-Key": "own" }], ["before", 2, ["fail", "temporary"]]]);
    Lab::new(&mock.policy())
        .await
        .call("outside.run", json!({ "ops": ops }), "idempotent: true, retry: { count: 1, every: 1ms }")
        .await;
    let keys: Vec<_> = mock.seen().iter().map(|seen| seen.headers["idempotency-key"].clone()).collect();
    assert!(keys.len() == 6 && keys[..3] == keys[3..] && keys[0] != keys[1] && keys[2] == "own", "{keys:?}");
}

#[tokio::test]
async fn a_write_that_never_connected_is_not_unsettled() {
    let origin = format!("http://127.0.0.1:{}", free_port());
    let lab =
        Lab::new(&format!("{}[[http]]\norigin = '{origin}'\neffects = ['http-write']", Mock::start().await.policy()))
            .await;
    let run = lab.run(&format!("- {{ id: a, uses: outside.run, with: {{ ops: [[post, '{origin}', '']] }} }}")).await;
    has!(run, { "status": "failed", "unsettled": [], "error": { "code": "unreachable", "message": "~connection refused by 127.0.0.1:" } });
}

#[tokio::test]
async fn https_is_verified_and_its_connection_used_again() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let _server = Helper::start("https", port, folder.path()).await;
    let policy = format!("{}[[http]]\norigin = 'https://localhost:{port}'\n", Mock::start().await.policy());
    let (lab, ops) = (Lab::new(&policy).await, json!([["fetch", format!("https://localhost:{port}/")]]));
    has!(lab.script("reads", ops.clone()).await["error"], { "code": "unreachable", "message": "~certificate" });
    lab.set_policy(&format!("{policy}ca = {}", json!(folder.path().join("ca.pem")))).await;
    let (first, second) = (lab.script("reads", ops.clone()).await, lab.script("reads", ops).await);
    assert!(first["output"][0][0] == 200 && first["output"] == second["output"], "{first} {second}");
}

#[tokio::test]
async fn fetch_goes_through_the_same_allow_list() {
    let (mock, other) = (Mock::start().await, Mock::start().await);
    let lab = Lab::new(&mock.policy()).await;
    let forward =
        async |url| lab.call("webhook.forward", json!({ "url": url, "title": "t", "event": { "a": [1] } }), "").await;
    has!(forward(mock.at("/chat")).await["output"], { "title": "t", "fields": [{ "name": "a.0", "value": "1" }] });
    has!(mock.seen(), [{ "method": "POST", "body": "~a.0", "headers": { "idempotency-key": "~-" } }]);
    has!(forward(other.at("/chat")).await, { "status": "failed", "attempts": [{ "log": "~no `[[http]]` entry" }] });
    assert!(other.seen().is_empty());
}

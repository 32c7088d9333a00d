//! What goes out over HTTP, and what a guest is given of the response.

use std::io::Write;

use serde_json::{Value, json};
use stepbox::Policy;
use stepbox_tests::{Behaviour, FaultyServer, Helper, Lab, free_port, has};

fn redirect(status: u16, location: &str) -> Behaviour {
    Behaviour::answer(status, &[("Location", location)], "redirect")
}

/// It answers `/STATUS?LOCATION` with that redirect, `/missing` with 404, `/drop` not at all, and all else with 200.
async fn redirecting_server() -> FaultyServer {
    FaultyServer::start(|request, _| match request.path.split_once('?') {
        Some((status, location)) => redirect(status[1..].parse().unwrap(), location),
        None if request.path == "/missing" => Behaviour::answer(404, &[], ""),
        None if request.path == "/drop" => Behaviour::hang_up(),
        None => Behaviour::answer(200, &[], "page"),
    })
    .await
}

async fn post(lab: &Lab, url: String) -> Value {
    lab.script("outside", json!([["post", url, "order"]])).await
}

#[tokio::test]
async fn an_empty_post_states_its_length_and_a_get_does_not() {
    let server = redirecting_server().await;
    let lab = Lab::new(&server.policy()).await;
    lab.script("outside", json!([["post", server.at("/"), ""], ["fetch", server.at("/")]])).await;
    has!(server.seen(), [{ "headers": { "content-length": "0" } }, { "headers": { "content-length": null } }]);
}

#[tokio::test]
async fn a_login_in_the_url_becomes_a_header_and_a_fragment_is_not_sent() {
    let server = redirecting_server().await;
    let lab = Lab::new(&server.policy()).await;
    lab.script("reads", json!([["fetch", format!("http://ada:p%40ss@{}/a#part", server.address)]])).await;
    let headers = json!({ "authorization": "Basic YWRhOnBAc3M=", "host": server.address, "accept": "*/*", "user-agent": "stepbox" });
    has!(server.seen(), [{ "path": "/a", "headers": headers }]);
}

#[tokio::test]
async fn a_post_that_is_answered_301_fails_as_redirected_with_nothing_unsettled() {
    let server = redirecting_server().await;
    let lab = Lab::new(&server.policy()).await;
    let ops = json!([["post", server.at("/301?/new"), "order"]]);
    let run = lab.run(&format!("- {{ id: a, uses: outside.run, with: {{ ops: {ops} }} }}")).await;
    has!(run, { "status": "failed", "unsettled": [], "error": { "class": "permanent", "code": "redirected", "message": "~/new" } });
    assert_eq!(server.seen().len(), 1);
}

#[tokio::test]
async fn a_post_is_repeated_whole_after_307_and_308() {
    let server = redirecting_server().await;
    let lab = Lab::new(&server.policy()).await;
    has!(post(&lab, server.at("/307?/308?/new")).await["output"], [[200, "page"]]);
    has!(server.seen()[2], { "method": "POST", "path": "/new", "body": "order" });
}

#[tokio::test]
async fn a_write_whose_result_cannot_be_fetched_gives_the_guest_its_redirect() {
    let server = redirecting_server().await;
    let not_allowed = redirecting_server().await;
    let lab = Lab::new(&server.policy()).await;
    for status in [302, 303] {
        has!(post(&lab, server.at(&format!("/{status}?/result"))).await["output"], [[200, "page"]]);
        has!(server.seen().last(), { "method": "GET", "path": "/result", "body": "" });
        for location in ["/missing", "/drop", "/302?/missing", "http://", &not_allowed.url] {
            has!(post(&lab, server.at(&format!("/{status}?{location}"))).await["output"], [[status, "redirect"]]);
        }
    }
    assert!(not_allowed.seen().is_empty());
    has!(lab.script("outside", json!([["fetch", server.at("/302?/missing")]])).await["output"], [[404, ""]]);
}

#[tokio::test]
async fn range_and_accept_cross_origins_and_credentials_do_not() {
    let first = redirecting_server().await;
    let second = redirecting_server().await;
    let lab = Lab::new(&(first.policy() + &second.entry())).await;
    let headers = json!({ "Range": "bytes=0-9", "Accept": "text/csv", "X-Api-Key": "mine" });
    lab.script("reads", json!([["fetch", first.at(&format!("/302?{}", second.url)), headers]])).await;
    has!(second.seen(), [{ "headers": { "range": "bytes=0-9", "accept": "text/csv", "x-api-key": null } }]);
}

#[tokio::test]
async fn a_location_in_utf_8_is_followed() {
    let server = FaultyServer::start(|_, earlier| match earlier {
        0 => redirect(302, "/grüße?q=é"),
        _ => Behaviour::answer(200, &[], "page"),
    })
    .await;
    let lab = Lab::new(&server.policy()).await;
    has!(lab.script("reads", json!([["fetch", server.at("/")]])).await["output"], [[200, "page"]]);
    assert_eq!(server.seen()[1].path, "/gr%C3%BC%C3%9Fe?q=%C3%A9");
}

#[tokio::test]
async fn retry_after_as_a_date_reaches_the_guest_in_seconds() {
    let headers = [("Date", "Sun, 06 Nov 1994 08:49:37 GMT"), ("Retry-After", "Sun, 06 Nov 1994 08:51:37 GMT")];
    let server = FaultyServer::start(move |_, _| Behaviour::answer(503, &headers, "")).await;
    let lab = Lab::new(&server.policy()).await;
    let visit = lab.call("payments.charge", json!({ "api": server.url, "cents": 1 }), "").await;
    has!(visit["attempts"][0]["error"], { "code": "http-503", "retryAfterMs": 120_000 });
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn gzip_is_decoded_within_the_payload_limit_unless_the_guest_chose_encodings() {
    let server = FaultyServer::start(|request, _| {
        let body = match request.path.as_str() {
            "/large" => gzip(&"x".repeat(100_000)),
            "/truncated" => gzip("plain text")[..15].to_vec(),
            _ => gzip("plain text"),
        };
        Behaviour::answer(200, &[("Content-Encoding", "gzip")], body)
    })
    .await;
    let lab = Lab::new(&(server.policy() + "[limits]\npayload = '10KiB'")).await;
    let fetch = async |path, headers| lab.script("reads", json!([["fetch", server.at(path), headers]])).await;

    has!(fetch("/", json!({})).await["output"], [[200, "plain text"]]);
    has!(
        fetch("/", json!({ "Accept-Encoding": "gzip" })).await["output"],
        [[200, String::from_utf8_lossy(&gzip("plain text"))]]
    );
    has!(fetch("/large", json!({})).await["error"], { "code": "too-large" });
    let truncated = String::from_utf8_lossy(&gzip("plain text")[..15]).into_owned();
    has!(fetch("/truncated", json!({})).await["output"], [[200, truncated]]);
}

/// It wants the login `ada` with `sesame`.
async fn proxy_server() -> FaultyServer {
    FaultyServer::start(|request, _| match request.headers.get("proxy-authorization") {
        Some(login) if login == "Basic YWRhOnNlc2FtZQ==" => Behaviour::Tunnel,
        _ => Behaviour::answer(407, &[], ""),
    })
    .await
}

async fn lab_behind(proxy: &FaultyServer, password: &str, policy: &str) -> Lab {
    let policy = format!(
        "{policy}\n[proxy]\nurl = '{}'\nusername = 'ada'\npassword = {{ secret = 'proxy' }}\n[secrets]\nproxy.store = '{password}'",
        proxy.url
    );
    Lab::with(&policy, |builder| builder.secrets(async |_, key| Some(key))).await
}

#[tokio::test]
async fn a_proxy_tunnels_to_the_resolved_address_and_tls_checks_the_name() {
    let folder = tempfile::tempdir().unwrap();
    let port = free_port();
    let _secure = Helper::start("https", port, folder.path()).await;
    let plain = redirecting_server().await;
    let direct = redirecting_server().await;
    let proxy = proxy_server().await;
    let ca = json!(folder.path().join("ca.pem"));
    let policy = format!(
        "{}{}proxy = false\n[[http]]\norigin = 'https://localhost:{port}'\nca = {ca}",
        plain.policy(),
        direct.entry()
    );
    let lab = lab_behind(&proxy, "sesame", &policy).await;

    has!(post(&lab, direct.at("/")).await["output"], [[200, "page"]]);
    assert!(proxy.seen().is_empty());

    has!(post(&lab, plain.at("/")).await["output"], [[200, "page"]]);
    has!(proxy.seen(), [{ "method": "CONNECT", "path": plain.address }]);
    has!(plain.seen(), [{ "path": "/", "headers": { "proxy-authorization": null } }]);

    has!(lab.script("reads", json!([["fetch", format!("https://localhost:{port}/")]])).await["output"][0][0], 200);
    has!(proxy.seen().last(), { "method": "CONNECT", "path": format!("127.0.0.1:{port}") });
}

#[tokio::test]
async fn a_write_that_the_proxy_refuses_fails_cleanly() {
    let server = redirecting_server().await;
    let lab = lab_behind(&proxy_server().await, "wrong-one", &server.policy()).await;
    let run =
        lab.run(&format!("- {{ id: a, uses: outside.run, with: {{ ops: [[post, '{}', '']] }} }}", server.url)).await;
    has!(run, { "status": "failed", "unsettled": [], "error": { "code": "unreachable", "message": "~proxy authorization required" } });
    assert!(server.seen().is_empty());
}

#[test]
fn a_proxy_that_cannot_work_is_refused_with_the_policy() {
    for (policy, words) in [
        ("proxy.url = 'socks5://proxy.example.com'", "not the address of an HTTP proxy"),
        ("proxy.url = 'http://ada:sesame@proxy.example.com'", "not the address of an HTTP proxy"),
        ("proxy = { url = 'http://proxy.example.com', username = 'ada' }", "`password` is missing"),
        ("proxy = { url = 'http://proxy.example.com', username = 'ada', password.secret = 'p' }", "`[secrets]` has no"),
        ("[[http]]\norigin = 'https://example.com'\nproxy = true", "the policy names no proxy"),
    ] {
        let refusal = Policy::from_toml(policy).unwrap_err().to_string();
        assert!(refusal.contains(words), "{policy}: {refusal}");
    }
}

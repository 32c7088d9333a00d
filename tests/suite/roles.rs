//! What each kind of token can reach.

use std::collections::BTreeSet;

use serde_json::json;
use stepbox_tests::{HOST_TOKEN, Reply, SECRET_KEY, Server, guest_bytes, has};

const FLOW: &str = "
format: 2
components: { add: add.wasm }
plugins: { add-on: { like: add, owner: '42', effects: [] } }
steps:
  - { id: a, uses: add-on.add-one, with: { n: 1 } }
  - { id: b, wait: { signal: add, timeout: 1ms, onTimeout: end } }
";

const SCHEDULE: &str = r#"{"flow": "add", "cron": "0 0 1 1 *"}"#;

/// Every route that needs a token, and who may use it. An `admin` may use all but those of the `host`. An `owner` has a
/// token for the plug-in in the path alone.
const ROUTES: &[(&str, &str)] = &[
    ("GET /v1/whoami", "operator viewer author owner stranger"),
    ("GET /v1/attention", "operator viewer"),
    ("GET /v1/flows/{name}/graph", "operator viewer"),
    ("GET /v1/flows/{name}/endings", "operator viewer"),
    ("GET /v1/flows/{name}/effects", "operator viewer"),
    ("GET /v1/flows/{name}/activity", "operator viewer"),
    ("GET /v1/runs/{id}/overview", "operator viewer"),
    ("POST /v1/previews/flows", ""),
    ("POST /v1/previews/components/{name}", "author"),
    ("POST /v1/blobs", "operator"),
    ("GET /v1/blobs/{digest}", "operator viewer"),
    ("GET /v1/components", "operator viewer author"),
    ("GET /v1/components/{name}", "operator viewer author"),
    ("GET /v1/components/{name}/code", "operator viewer author"),
    ("PUT /v1/components/{name}", "author"),
    ("GET /v1/plugins", "operator viewer author owner stranger"),
    ("GET /v1/plugins/{name}", "operator viewer author"),
    ("PUT /v1/plugins/{name}/{owner}", "author owner"),
    ("GET /v1/plugins/{name}/{owner}", "operator viewer author owner"),
    ("GET /v1/plugins/{name}/{owner}/code", "operator viewer author owner"),
    ("GET /v1/plugins/{name}/{owner}/attempts", "operator viewer owner"),
    ("POST /v1/plugins/{name}/{owner}/try", "author owner"),
    ("POST /v1/plugins/{name}/{owner}/rollback", "author"),
    ("GET /v1/flows", "operator viewer"),
    ("GET /v1/flows/{name}", "operator viewer"),
    ("PUT /v1/flows/{name}", ""),
    ("POST /v1/flows/{name}/rollback", ""),
    ("POST /v1/flows/{name}/pause", "operator"),
    ("POST /v1/flows/{name}/unpause", "operator"),
    ("POST /v1/flows/{name}/runs", "operator"),
    ("GET /v1/runs", "operator viewer"),
    ("GET /v1/runs/{id}", "operator viewer"),
    ("GET /v1/runs/{id}/steps", "operator viewer"),
    ("GET /v1/runs/{id}/events", "operator viewer"),
    ("GET /v1/runs/{id}/recordings/{number}", ""),
    ("GET /v1/runs/{id}/recordings/{number}/code", ""),
    ("GET /v1/runs/{id}/recordings/{number}/engine", ""),
    ("POST /v1/runs/{id}/cancel", "operator"),
    ("POST /v1/runs/{id}/dismiss", "operator"),
    ("POST /v1/runs/{id}/resume", "operator"),
    ("POST /v1/runs/{id}/resolve", "operator"),
    ("POST /v1/runs/{id}/rerun", "operator"),
    ("POST /v1/runs/{id}/signals/{name}", "operator"),
    ("POST /v1/runs/resume", "operator"),
    ("POST /v1/runs/cancel", "operator"),
    ("GET /v1/keys", "operator viewer"),
    ("GET /v1/keys/{key}", "operator viewer"),
    ("PUT /v1/keys/{key}", ""),
    ("POST /v1/events/{name}", "operator"),
    ("GET /v1/events/{name}", "operator viewer"),
    ("PUT /v1/schedules/{name}", "operator"),
    ("GET /v1/schedules", "operator viewer"),
    ("GET /v1/schedules/{name}", "operator viewer"),
    ("POST /v1/schedules/{name}/pause", "operator"),
    ("POST /v1/schedules/{name}/unpause", "operator"),
    ("DELETE /v1/schedules/{name}", "operator"),
    ("GET /v1/usage", "operator viewer"),
    ("GET /v1/audit", ""),
    ("POST /v1/tokens", ""),
    ("GET /v1/tokens", ""),
    ("GET /v1/secrets", ""),
    ("PUT /v1/secrets/{name}", ""),
    ("GET /v1/tenants", "host"),
    ("PUT /v1/tenants/{name}", "host"),
    ("GET /v1/tenants/{name}", "host"),
    ("DELETE /v1/tenants/{name}", "host"),
    ("DELETE /v1/secrets/{name}", ""),
    ("DELETE /v1/tokens/{id}", ""),
    ("DELETE /v1/keys/{key}", ""),
    ("DELETE /v1/runs", ""),
    ("DELETE /v1/runs/{id}", ""),
    ("DELETE /v1/plugins/{name}/{owner}", ""),
    ("DELETE /v1/components/{name}", ""),
    ("DELETE /v1/flows/{name}", ""),
];

async fn make_token(server: &Server, admin: &str, request: serde_json::Value) -> (String, String) {
    let made = server.send_as(admin, "POST /v1/tokens", request.to_string()).await.is(200);
    (made["token"].as_str().unwrap().into(), made["id"].as_str().unwrap().into())
}

async fn owners_token(server: &Server, admin: &str, owner: &str) -> String {
    make_token(server, admin, json!({ "role": "author", "only": format!("plugins/add-on/{owner}") })).await.0
}

#[tokio::test]
async fn the_table_has_every_route_that_takes_a_token() {
    let document = Server::start("", &[]).await.get("/openapi.json").await;
    let paths = document["paths"].as_object().unwrap();
    let methods =
        paths.iter().flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |method| (path, method)));
    let guarded = methods
        .filter(|(_, (_, route))| route["security"][0].is_object())
        .map(|(path, (method, _))| format!("{} {path}", method.to_uppercase()));
    assert_eq!(guarded.collect::<BTreeSet<_>>(), ROUTES.iter().map(|(route, _)| route.to_string()).collect());
}

#[tokio::test]
async fn every_route_answers_to_its_roles_and_its_tenant_alone() {
    let args = ["--host-token", HOST_TOKEN, "--secret-key", SECRET_KEY];
    let server = Server::start("triggers = { cron = true }\nrecording = { attempts = 'all' }\n", &args).await;
    server.deploy("add", FLOW).await;
    server.send("PUT /v1/plugins/add-on/42.ts", guest_bytes("ts-add")).await.is(200);
    server.send("PUT /v1/keys/rutabaga", "").await.is(204);
    let run = server.run("add", json!({})).await;
    let (id, recording) =
        (run["id"].as_str().unwrap().to_owned(), run["steps"][0]["attempts"][0]["recording"].to_string());
    let digest = server.send("POST /v1/blobs", "contents").await.is(200)["blob"].as_str().unwrap().to_owned();
    let (_, token_id) = make_token(&server, "acme-admin", json!({ "role": "viewer" })).await;
    let other_tenants_owner = owners_token(&server, "other-admin", "42").await;
    // Those who may delete come last.
    let callers = [
        ("stranger", owners_token(&server, "acme-admin", "4").await),
        ("owner", owners_token(&server, "acme-admin", "42").await),
        ("viewer", "acme-viewer".into()),
        ("author", "acme-author".into()),
        ("operator", "acme-operator".into()),
        ("host", HOST_TOKEN.into()),
        ("admin", "acme-admin".into()),
    ];

    for (pattern, allowed) in ROUTES {
        let name = if pattern.contains("plugins") { "add-on" } else { "add" };
        let route =
            pattern.replace("tokens/{id}", &format!("tokens/{token_id}")).replace("/rollback", "/rollback?version=1");
        let route = route.replace("{name}", name).replace("{owner}", "42").replace("{key}", "rutabaga");
        let route = route.replace("{id}", &id).replace("{digest}", &digest).replace("{number}", &recording);
        let body = match *pattern {
            "POST /v1/runs/{id}/resolve" => r#"{"verdict": "retry"}"#,
            "PUT /v1/secrets/{name}" => "value",
            "PUT /v1/schedules/{name}" => SCHEDULE,
            _ => "",
        };
        for refused in
            [Reply::of(server.request(&route)).await.unwrap(), server.send_as("sbt_nobody", &route, body).await]
        {
            has!(refused.is(401), { "status": 401 });
            assert_eq!(refused.headers["content-type"], "application/problem+json");
        }

        for token in ["other-admin", &other_tenants_owner] {
            let theirs = server.send_as(token, &route, body).await;
            let is_about_a_thing =
                pattern.contains('{') && !pattern.starts_with("PUT") && *pattern != "DELETE /v1/keys/{key}";
            let is_a_list = ["GET /v1/plugins/{name}", "GET /v1/plugins/{name}/{owner}/attempts"].contains(pattern)
                || pattern.contains("/v1/events/")
                || pattern.contains("/v1/previews/");
            if is_about_a_thing && !is_a_list && *pattern != "DELETE /v1/secrets/{name}" {
                assert!([403, 404].contains(&theirs.status), "{route}: {}", theirs.text);
                let unknown = server.send_as(token, &route.replace(&id, "0000000000000001"), body).await;
                assert_eq!(theirs.text.replace(&id, "0000000000000001"), unknown.text, "{route}");
            } else {
                let ours = [id.as_str(), &digest, &token_id, "\"attempts\":1", "\"owner\":\"42\"", "[\"rutabaga\"]"];
                assert!(!ours.iter().any(|text| theirs.text.contains(text)), "{route}: {}", theirs.text);
                assert!(route == "POST /v1/blobs" || !theirs.text.contains("sha256:"), "{route}: {}", theirs.text);
            }
        }

        for (caller, token) in &callers {
            // Two roles may delete it.
            if *pattern == "DELETE /v1/schedules/{name}" {
                server.send("PUT /v1/schedules/add", SCHEDULE).await.is(200);
            }
            let status = server.send_as(token, &route, body).await.status;
            let may = allowed.split(' ').any(|name| name == *caller) || (*caller == "admin" && *allowed != "host");
            assert_eq!(status != 403, may, "{caller}: {route}: {status}");
            assert!(![401, 404, 500].contains(&status), "{caller}: {route}: {status}");
        }
    }
    assert!(callers.iter().all(|(_, token)| !server.process.log().contains(token)));
}

#[tokio::test]
async fn a_viewer_cannot_read_a_signal_link() {
    let server = Server::start("effects = ['kv-read', 'kv-write']\n", &[]).await;
    let flow = "
      - { id: link, set: { url: '{signals.go.url}' } }
      - { id: keep, uses: keys.run, with: { ops: [[set, link, '{record.url}'], [log, '{record.url}']] } }
      - { id: a, wait: { signal: go } }";
    server.deploy("flow", flow).await;
    let id = server.begin("flow", json!({})).await;
    let run = stepbox_tests::until("the run waits", async || {
        Some(server.get(&format!("/v1/runs/{id}")).await).filter(|run| run["status"] == "waiting")
    });
    let url = run.await["record"]["url"].as_str().unwrap().to_owned();
    let secret = url.rsplit('.').next().unwrap();
    for path in [format!("runs/{id}"), format!("runs/{id}/steps"), "keys/link".into()] {
        let route = format!("GET /v1/{path}");
        assert!(server.send_as("acme-operator", &route, "").await.text.contains(secret), "{path}");
        let text = server.send_as("acme-viewer", &route, "").await.text;
        assert!(!text.contains(secret) && text.contains("hidden-from-viewers"), "{text}");
    }
    server.send_as("acme-viewer", &format!("GET /v1/keys?prefix=pending/{id}.a"), "").await.is(403);
    let events = server.request(&format!("GET /v1/runs/{id}/events")).bearer_auth("acme-viewer").send().await.unwrap();
    Reply::of(server.client.post(&url).body("{}")).await.unwrap().is(200);
    let text = events.text().await.unwrap();
    assert!(!text.contains(secret) && text.contains("hidden-from-viewers"), "{text}");
}

#[tokio::test]
async fn an_event_stream_ends_with_its_token() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", "- { id: a, wait: { signal: go } }").await;
    let route = format!("GET /v1/runs/{}/events", server.begin("flow", json!({})).await);
    let (stored, token_id) = make_token(&server, "acme-admin", json!({ "role": "viewer" })).await;
    let open = async |token: &str| server.request(&route).bearer_auth(token).send().await.unwrap();
    let (of_stored, of_policy) = (open(&stored).await, open("acme-viewer").await);

    server.send(&format!("DELETE /v1/tokens/{token_id}"), "").await.is(204);
    assert!(of_stored.text().await.unwrap().starts_with("event: run"));
    server.cli.write("policies/acme.toml", "");
    server.process.signal(rustix::process::Signal::HUP);
    assert!(of_policy.text().await.unwrap().starts_with("event: run"));
}

//! Tenants, tokens and secrets that are kept in the store.

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::{HOST_TOKEN, Lab, Mock, Postgres, SECRET_KEY, Said, Server, has, is_on_disk, tokens, until};

const KEEPS: &str = "
- { id: a, uses: keys.run, with: { ops: [[set, '{input.word}', '{input.word}']] } }
- { id: b, wait: { signal: go } }";

async fn host(args: &[&str]) -> Server {
    Server::start("", &[&["--host-token", HOST_TOKEN, "--secret-key", SECRET_KEY], args].concat()).await
}

async fn store_shop(server: &Server, policy: &str) {
    server.send_as(HOST_TOKEN, "PUT /v1/tenants/shop", format!("{policy}{}", tokens("shop"))).await.is(200);
}

async fn answers(server: &Server, token: &str, route: &str, status: u16) {
    let has_status = async || (server.send_as(token, route, "").await.status == status).then_some(());
    until(&format!("{route} gets {status}"), has_status).await;
}

#[tokio::test]
async fn a_stored_tenant_outlasts_a_restart_and_an_erased_one_leaves_nothing() {
    let mut server = host(&[]).await;
    has!(server.send_as(HOST_TOKEN, "PUT /v1/tenants/shop", "effect = []").await.is(422), { "detail": "~effect" });
    server.send_as(HOST_TOKEN, "PUT /v1/tenants/shop", tokens("acme")).await.is(409);
    for route in ["PUT /v1/tenants/acme", "DELETE /v1/tenants/acme?erase=true"] {
        has!(server.send_as(HOST_TOKEN, route, "").await.is(409), { "detail": "~from a file" });
    }
    let policy = "effects = ['kv-read', 'kv-write']\n";
    store_shop(&server, policy).await;
    server.deploy_as("shop-admin", "flow", KEEPS).await;
    server.send_as("shop-admin", "POST /v1/flows/flow/runs", r#"{"word": "rutabaga"}"#).await.is(202);
    answers(&server, "shop-admin", "GET /v1/keys/rutabaga", 200).await;
    let blob = server.send_as("shop-admin", "POST /v1/blobs", "rutabaga").await.is(200);
    let made = server.send_as("shop-admin", "POST /v1/tokens", r#"{"role": "viewer"}"#).await.is(200);
    let viewer = made["token"].as_str().unwrap();

    server.restart(Signal::KILL).await;
    has!(server.send_as(viewer, "GET /v1/runs", "").await.is(200), { "count": 1 });
    server.send_as(HOST_TOKEN, "DELETE /v1/tenants/shop", "").await.is(204);
    server.send_as(viewer, "GET /v1/runs", "").await.is(401);
    store_shop(&server, policy).await;
    has!(server.send_as(viewer, "GET /v1/runs", "").await.is(200), { "count": 1 });

    let data = server.cli.path(".stepbox");
    assert!(is_on_disk(&data, "rutabaga") && !is_on_disk(&data, viewer));
    server.send_as(HOST_TOKEN, "DELETE /v1/tenants/shop?erase=true", "").await.is(204);
    assert!(!is_on_disk(&data, "rutabaga"));
    server.send_as(HOST_TOKEN, "GET /v1/tenants/shop", "").await.is(404);
    store_shop(&server, policy).await;
    server.send_as(viewer, "GET /v1/runs", "").await.is(401);
    server.send_as("shop-admin", &format!("GET /v1/blobs/{}", blob["blob"].as_str().unwrap()), "").await.is(404);
    for (path, field) in [
        ("runs", "runs"),
        ("flows", "flows"),
        ("components", "components"),
        ("keys", "keys"),
        ("usage?by=flow", "rows"),
    ] {
        assert_eq!(
            server.send_as("shop-admin", &format!("GET /v1/{path}"), "").await.is(200)[field],
            json!([]),
            "{path}"
        );
    }
}

#[tokio::test]
async fn all_hosts_follow_a_tenant_its_tokens_its_plugins_and_its_pauses() {
    let database = Postgres::start().await;
    let args = ["--database", &database.url];
    let (one, two) = tokio::join!(host(&args), host(&args));
    store_shop(&one, "").await;
    let made = one.send_as("shop-admin", "POST /v1/tokens", r#"{"role": "admin"}"#).await.is(200);
    let admin = made["token"].as_str().unwrap();
    has!(two.send_as(admin, "GET /v1/whoami", "").await.is(200), { "tenant": "shop" });

    let flow = "format: 2\ncomponents: { add: x }\nplugins: { rule: { like: add, owner: '1', effects: [] } }\nsteps: [{ id: a, uses: rule.add-one, with: { n: 1 } }]\noutput: '{steps.a}'";
    two.deploy_as(admin, "flow", flow).await;
    let output_on = async |server: &Server| {
        server.send_as(admin, "POST /v1/flows/flow/runs?wait=1m", "").await.is(200)["output"].take()
    };
    assert_eq!([output_on(&one).await, output_on(&two).await], [2, 2]);
    has!(one.send_as(admin, "GET /v1/usage", "").await.is(200), { "rows": [{ "attempts": 2 }] });
    one.send_as(admin, "PUT /v1/plugins/rule/1.js", "export const addOne = (n) => n + 10;").await.is(200);
    until("the other host takes the plug-in", async || (output_on(&two).await == 11).then_some(())).await;

    one.send_as(admin, "POST /v1/flows/flow/pause", "").await.is(200);
    let queued = until("the other host queues a start", async || {
        let reply = two.send_as(admin, "POST /v1/flows/flow/runs", "").await;
        Some(reply.is(reply.status)).filter(|run| run["status"] == "queued")
    });
    let route = format!("GET /v1/runs/{}?wait=1m", queued.await["id"].as_str().unwrap());
    one.send_as(admin, "POST /v1/flows/flow/unpause", "").await.is(200);
    has!(two.send_as(admin, &route, "").await.is(200), { "status": "completed", "output": 11 });

    one.send_as(admin, &format!("DELETE /v1/tokens/{}", made["id"].as_str().unwrap()), "").await.is(204);
    two.send_as(admin, "GET /v1/whoami", "").await.is(401);
    one.send_as(HOST_TOKEN, "DELETE /v1/tenants/shop?erase=true", "").await.is(204);
    answers(&two, "shop-admin", "GET /v1/whoami", 401).await;
    let tables = "SELECT string_agg(table_name, ' ') FROM information_schema.columns WHERE table_schema = 'stepbox' AND column_name = 'tenant'";
    for table in database.sql(tables).await.unwrap().split(' ') {
        let count = database.sql(&format!("SELECT count(*) FROM stepbox.{table} WHERE tenant = 'shop'")).await;
        assert_eq!(count.unwrap(), "0", "{table}");
    }
}

#[tokio::test]
async fn a_stored_secret_is_used_and_never_shown_or_stored_as_it_is() {
    let (server, world) = (host(&[]).await, Mock::start().await);
    let secret = "headers = { Authorization = { secret = 'api' } }\n[secrets]\napi = { store = 'api-key' }\n";
    store_shop(&server, &format!("{}{secret}", world.policy())).await;
    server.deploy_as("shop-admin", "flow", "format: 2\nsteps: [{ id: a, http: { url: '{vars.api}/' } }]").await;
    let run = async || server.send_as("shop-admin", "POST /v1/flows/flow/runs?wait=1m", "").await.is(200);
    has!(run().await, { "error": { "message": "~api" } });

    for value in ["first-rutabaga", "second-rutabaga"] {
        server.send_as("shop-admin", "PUT /v1/secrets/api-key", format!("{value}\r\n")).await.is(204);
        has!(run().await, { "status": "completed" });
        assert_eq!(world.seen().pop().unwrap().headers["authorization"], value);
    }
    has!(server.send_as("shop-admin", "GET /v1/secrets", "").await.is(200), { "secrets": [{ "name": "api-key" }] });
    server.send_as("shop-admin", "GET /v1/secrets/api-key", "").await.is(405);
    assert!(!is_on_disk(&server.cli.path(".stepbox"), "rutabaga"));

    let keyless = Server::start("", &[]).await;
    has!(keyless.send("PUT /v1/secrets/api-key", "value").await.is(409), { "detail": "~STEPBOX_SECRET_KEY" });
}

#[tokio::test]
async fn the_command_line_sets_up_a_tenant() {
    let server = host(&[]).await;
    server
        .cli
        .write("shop.toml", format!("\u{feff}effects = []\r\n{}", tokens("shop")))
        .write("secret.txt", "rutabaga\n");
    let as_host = |args: &[&str]| {
        Said::of(server.cli.command(args).env("STEPBOX_SERVER", &server.url).env("STEPBOX_HOST_TOKEN", HOST_TOKEN))
    };
    as_host(&["tenants", "set", "shop", "shop.toml"]).exits(0);
    assert_eq!(as_host(&["tenants", "list"]).exits(0).out, "acme\nother\nshop\n");
    assert!(as_host(&["tenants", "show", "shop"]).exits(0).out.contains("\neffects = []"));
    server.command(&["secrets", "set", "api", "--file", "secret.txt", "--token", "shop-admin"]).exits(0);
    server.command(&["secrets", "delete", "api", "--token", "shop-admin"]).exits(0);
    has!(server.command(&["audit", "--json", "--token", "shop-admin"]).exits(0).json()["entries"], [
        { "by": "the admin", "action": "delete", "subject": "secrets/api" },
        { "action": "set", "subject": "secrets/api" },
        { "by": "the host", "action": "set", "subject": "tenants/shop" },
    ]);
    as_host(&["tenants", "delete", "shop", "--erase"]).exits(0);
    as_host(&["tenants", "show", "shop"]).exits(2);
}

#[tokio::test]
async fn a_request_that_outlasts_its_tenant_stores_nothing_for_the_next_of_that_name() {
    let lab = Lab::local().await;
    let erased = lab.host.store_tenant("shop", "").await.unwrap();
    lab.host.erase_tenant("shop").await.unwrap();
    let successor = lab.host.store_tenant("shop", "").await.unwrap();
    erased.create_token(stepbox::Role::Admin, None, None).await.unwrap_err();
    erased.keys().set("key", "value", None).await.unwrap_err();
    erased.upload_blob("", &b"contents"[..]).await.unwrap_err();
    has!(successor.audit_log(None, None).await.unwrap().entries, [{ "subject": "tenants/shop" }]);
}

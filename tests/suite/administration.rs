//! Rolling back and pausing flows, looking after components and keys, and the audit log.

use futures_util::future::join_all;
use serde_json::json;
use stepbox_tests::{Lab, Postgres, Reply, Server, guest_bytes, has, until};

const KEYS: &str = "effects = ['kv-read', 'kv-write']\n";

#[tokio::test]
async fn a_rollback_restores_a_version_with_its_pins_and_the_audit_log_says_who_did_it() {
    let server = Server::start(KEYS, &[]).await;
    let flow = "- { id: a, uses: add.add-one, with: { n: 1 } }";
    server.deploy("flow", flow).await;
    server.deploy("second", flow).await;
    let first = server.get("/v1/flows/flow").await;
    server.send_as("acme-author", "PUT /v1/components/add", guest_bytes("add-key")).await.is(200);
    server.send("PUT /v1/flows/flow", first["source"].as_str().unwrap().to_owned()).await.is(200);

    let restored = server.command(&["flows", "rollback", "flow", "--json"]).exits(0).json();
    has!(restored, { "version": 3, "components": first["components"] });
    has!(server.run("flow", json!({})).await["steps"], [{ "digest": first["components"]["add"] }]);
    has!(server.command(&["flows", "list", "--json"]).exits(0).json()["flows"], [{ "version": 3 }, { "name": "second" }]);
    assert!(server.command(&["flows", "show", "flow", "--version", "2"]).exits(0).out.contains("uses: add.add-one"));
    server.command(&["components", "get", "add", "--version", "1", "-o", "add.wasm"]).exits(0);
    assert_eq!(std::fs::read(server.cli.path("add.wasm")).unwrap(), guest_bytes("add"));

    let refusal = server.command(&["components", "delete", "add"]).exits(2).err;
    assert!(refusal.contains("`flow`") && refusal.contains("`second`"), "{refusal}");
    server.command(&["flows", "delete", "second"]).exits(0);
    has!(server.get("/v1/audit?limit=4").await["entries"], [
        { "by": "the admin", "action": "delete", "subject": "flows/second" },
        { "action": "rollback", "subject": "flows/flow" },
        { "action": "deploy", "subject": "flows/flow", "detail": "~2" },
        { "by": "the author", "action": "upload", "subject": "components/add" },
    ]);
}

async fn a_paused_flow_stores_its_starts_and_runs_none(lab: Lab) {
    lab.deploy(
        "flow",
        "deadline: 1h\nsteps: [{ id: a, uses: add.add-one, with: { n: 1 } }, { id: b, wait: { signal: go } }]",
    )
    .await;
    let begun = lab.start("flow", json!({})).await;
    lab.tenant.pause_flow("flow").await.unwrap();
    let (queued, cancelled) = (lab.start("flow", json!({})).await, lab.start("flow", json!({})).await);
    for id in [&begun, &queued] {
        lab.tenant.signal(id, "go", json!(null)).await.unwrap();
    }
    has!(lab.finished(&begun).await, { "status": "completed" });
    lab.tenant.cancel(&cancelled).await.unwrap();

    let lab = lab.restart().await;
    assert_eq!(lab.tenant.paused_flows().await.unwrap(), ["flow"]);
    has!(lab.tenant.run(&queued).await.unwrap(), { "status": "queued", "steps": [] });
    lab.tenant.unpause_flow("flow").await.unwrap();
    has!(lab.finished(&queued).await, { "status": "completed", "steps": [{ "output": 2 }, {}] });
    has!(lab.finished(&cancelled).await, { "status": "cancelled", "steps": [] });
}

#[tokio::test]
async fn a_paused_flow_queues_its_starts_on_sqlite() {
    a_paused_flow_stores_its_starts_and_runs_none(Lab::local().await).await;
}

#[tokio::test]
async fn a_paused_flow_queues_its_starts_on_postgres() {
    let database = Postgres::start().await;
    a_paused_flow_stores_its_starts_and_runs_none(Lab::on(Some(&database.url)).await).await;
}

#[tokio::test]
async fn a_paused_flows_schedule_stops() {
    let server = Server::start("[triggers]\ncron = true\n", &[]).await;
    let flow = "triggers: [{ cron: '* * * * * *' }]\nsteps: [{ id: a, set: {} }]";
    let count = async |name: &str| server.runs(&format!("flow={name}")).await.len();
    let two_more_ticks = async |name: &str| {
        let before = count(name).await;
        until("a schedule ticks", async || (count(name).await >= before + 2).then_some(())).await;
    };
    server.deploy("paused", flow).await;
    server.deploy("clock", flow).await;
    server.command(&["flows", "pause", "paused"]).exits(0);
    two_more_ticks("clock").await;
    let while_paused = count("paused").await;
    two_more_ticks("clock").await;
    assert_eq!(count("paused").await, while_paused);
    server.command(&["flows", "unpause", "paused"]).exits(0);
    two_more_ticks("paused").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_persons_change_of_a_key_is_serializable_with_attempts() {
    let lab = Lab::local().await;
    let script = "import { get } from 'stepbox:kv-read'; import { set } from 'stepbox:kv-write';
        export function raise() { set('n', String(Number(get('n')) + 1)); }";
    lab.tenant.upload("counter.js", script).await.unwrap();
    lab.deploy("flow", "components: { counter: x }\nsteps: [{ id: a, uses: counter.raise }]").await;
    let keys = lab.tenant.keys();
    keys.set("n", "0", None).await.unwrap();
    let by_steps = join_all((0..50).map(async |_| lab.finished(&lab.start("flow", json!({})).await).await));
    let by_hand = async {
        let mut raised = 0;
        while raised < 20 {
            let seen = keys.get("n").await.unwrap();
            let next = str::from_utf8(&seen).unwrap().parse::<u32>().unwrap() + 1;
            raised += u32::from(keys.set("n", next.to_string(), Some(&seen)).await.is_ok());
        }
    };
    tokio::join!(by_steps, by_hand);
    assert_eq!(keys.get("n").await.unwrap(), b"70");
}

#[tokio::test]
async fn keys_of_any_spelling_can_be_set_listed_and_deleted() {
    let server = Server::start(KEYS, &[]).await;
    let names = ["a b?c#d%20", "stock/tea", "stock/é"];
    for key in names {
        server.command(&["keys", "set", key, "-5"]).exits(0);
        assert_eq!(server.command(&["keys", "get", key]).exits(0).out, "-5");
    }
    assert_eq!(server.command(&["keys", "list", "stock/"]).exits(0).out, "stock/tea\nstock/é\n");
    has!(server.get("/v1/keys?limit=2").await, { "keys": names[..2], "cursor": "stock/tea" });

    let tag = server.send("GET /v1/keys/stock/tea", "").await.headers["etag"].clone();
    for status in [204, 412] {
        let request = server.request("PUT /v1/keys/stock/tea").bearer_auth("acme-admin").header("if-match", &tag);
        Reply::of(request.body("6")).await.unwrap().is(status);
    }
    server.command(&["keys", "delete", "stock/tea"]).exits(0);
    server.command(&["keys", "get", "stock/tea"]).exits(2);
}

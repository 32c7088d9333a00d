//! Finding runs by their labels, and cancelling, dismissing and erasing them.

use serde_json::json;
use stepbox_tests::{Postgres, Server, has, is_on_disk};

const LABELLED: &str = "
format: 2
labels: { customer: '{input.customer}', channel: web }
steps:
  - { id: a, wait: { signal: go } }
";

async fn labels_find_runs_wherever_runs_are_filtered(server: Server) {
    server.deploy("flow", LABELLED).await;
    for input in [json!({ "customer": 42 }), json!({ "customer": "42" }), json!({ "customer": "a=b & c" }), json!({})] {
        server.begin("flow", input).await;
    }
    let own =
        server.send("POST /v1/flows/flow/runs?label=ticket=7&label=customer=9", r#"{"customer": 4}"#).await.is(202);
    has!(own["labels"], { "customer": "4", "channel": "web", "ticket": "7" });
    server.send("POST /v1/flows/flow/runs?label=ticket", "").await.is(400);
    server.send("POST /v1/flows/flow/runs", json!({ "customer": "x".repeat(300) }).to_string()).await.is(400);

    for (filter, count) in [
        ("label=channel=web", 5),
        ("label=customer=42", 2),
        ("label=customer=a%3Db%20%26%20c", 1),
        ("label=channel=web&label=ticket=7", 1),
        ("label=customer=42&label=ticket=7", 0),
        ("label=customer=42&status=failed", 0),
    ] {
        has!(server.get(&format!("/v1/runs?limit=1&{filter}")).await, { "count": count });
        assert_eq!(server.runs(filter).await.len(), count, "{filter}");
    }

    let refusal = server.command(&["runs", "delete", "--label", "customer=42"]).exits(0).out;
    assert_eq!(refusal.matches("cancel it before deleting it").count(), 2, "{refusal}");
    server.command(&["runs", "cancel"]).exits(2);
    server.command(&["runs", "cancel", "--label", "customer=42", "--dry-run"]).exits(0);
    assert!(server.runs("status=cancelled").await.is_empty());
    server.command(&["runs", "cancel", "--label", "customer=42"]).exits(0);
    for run in server.runs("label=customer=42").await {
        has!(server.get(&format!("/v1/runs/{}?wait=1m", run["id"].as_str().unwrap())).await, { "status": "cancelled" });
    }
    server.command(&["runs", "delete", "--label", "customer=42"]).exits(0);
    has!(server.get("/v1/runs?label=channel=web").await, { "count": 3 });
    has!(server.runs("label=ticket=7").await, [{ "status": "waiting", "awaiting": ["go"] }]);
}

#[tokio::test]
async fn labels_find_runs_on_sqlite() {
    labels_find_runs_wherever_runs_are_filtered(Server::start("", &[]).await).await;
}

#[tokio::test]
async fn labels_find_runs_on_postgres() {
    let database = Postgres::start().await;
    labels_find_runs_wherever_runs_are_filtered(Server::start("", &["--database", &database.url]).await).await;
}

#[tokio::test]
async fn sqlite_overwrites_a_deleted_run_and_keeps_what_another_names() {
    let server = Server::start("", &[]).await;
    let flow = "format: 2\nlabels: { customer: '{input.customer}' }\nsteps: [{ id: a, set: { all: '{input}' } }]";
    server.deploy("flow", flow).await;
    let shared = stepbox_tests::incompressible(1, 20_000);
    let mut kept = String::new();
    for customer in ["rutabaga", "kohlrabi"] {
        let run = server.run("flow", json!({ "customer": customer, "shared": shared })).await;
        kept = run["id"].as_str().unwrap().into();
    }
    let data = server.cli.path(".stepbox");
    assert!(is_on_disk(&data, "rutabaga"));
    has!(server.send("DELETE /v1/runs?label=customer=rutabaga", "").await.is(200), { "deleted": ["~"] });
    assert!(!is_on_disk(&data, "rutabaga"));
    has!(server.get(&format!("/v1/runs/{kept}")).await["input"], { "shared": shared });
}

#[tokio::test]
async fn a_dismissed_run_needs_nobody_until_it_fails_again() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", "- { id: a, uses: probe.spin, limits: { fuel: 100 } }").await;
    let id = server.run("flow", json!({})).await["id"].as_str().unwrap().to_owned();
    let needs_a_person = async || server.get("/v1/attention").await.to_string().contains("\"flow\":\"flow\"");
    assert!(needs_a_person().await);
    server.command(&["runs", "dismiss", &id]);
    assert!(!needs_a_person().await);
    has!(server.runs("status=failed").await, [{ "dismissedAt": "~T" }]);
    has!(server.send(&format!("POST /v1/runs/{id}/resume?wait=1m"), "").await.is(200), { "status": "failed", "dismissedAt": null });
    assert!(needs_a_person().await);

    server.deploy("waits", LABELLED).await;
    server.send(&format!("POST /v1/runs/{}/dismiss", server.begin("waits", json!({})).await), "").await.is(409);
}

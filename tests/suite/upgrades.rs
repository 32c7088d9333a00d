//! Flows can give one name to different code. No run gets another flow's code, or pays for its failures.

use serde_json::{Value, json};
use stepbox_tests::{Server, has};

/// A component whose `f` returns `answer`, or traps without one.
fn component(answer: Option<u32>) -> String {
    let body = answer.map_or("unreachable".into(), |answer| format!("i32.const {answer}"));
    format!(
        r#"(component
          (core module $m (func (export "f") (result i32) {body}))
          (core instance $i (instantiate $m))
          (func (export "f") (result u32) (canon lift (core func $i "f"))))"#
    )
}

/// Deploys the flow `name` with the command line. It calls its own component `step`, after `before`.
fn deploy_with(server: &Server, name: &str, answer: Option<u32>, flows: &str, before: &str) {
    let steps = format!("[{before}{{ id: a, uses: step.f }}, {{ id: done, set: {{ n: '{{steps.a}}' }} }}]");
    let flow = format!("name: {name}\ncomponents: {{ step: {name}.wat }}\n{flows}\nsteps: {steps}");
    server.cli.write(&format!("{name}.wat"), component(answer)).write(&format!("{name}.yaml"), flow);
    server.command(&["deploy", &format!("{name}.yaml")]).exits(0);
}

fn deploy(server: &Server, name: &str, answer: Option<u32>) {
    deploy_with(server, name, answer, "", "");
}

async fn parked(server: &Server, flow: &str) -> String {
    let run = server.run(flow, json!({})).await;
    has!(run, { "status": "parked" });
    run["id"].as_str().unwrap().into()
}

async fn upgraded(server: &Server, id: &str) -> Value {
    server.send(&format!("POST /v1/runs/{id}/resume?upgrade=true&wait=1m"), "").await.is(200)
}

#[tokio::test]
async fn an_upgrade_takes_the_flows_own_pin_or_a_plain_upload_and_never_another_flows_code() {
    let server = Server::start("", &[]).await;
    deploy(&server, "team-a", None);
    let ids = [parked(&server, "team-a").await, parked(&server, "team-a").await, parked(&server, "team-a").await];
    deploy(&server, "team-b", Some(2));
    let said = server.command(&["runs", "resume", &ids[0], "--upgrade", "--wait", "1m"]);
    assert!(said.err.contains("Nothing is newer"), "{said:?}");
    has!(server.get(&format!("/v1/runs/{}", ids[0])).await, { "status": "parked", "actions": [{ "action": "~nothing is newer" }] });

    let fix = server.send("PUT /v1/components/step", component(Some(3))).await.is(200);
    deploy(&server, "team-b", Some(4));
    let dry_run = server.command(&["runs", "resume", &ids[0], "--upgrade", "--dry-run", "--json"]).exits(0).json();
    let pinned = server.get("/v1/flows/team-a").await["components"]["step"].take();
    has!(dry_run["upgrades"][&ids[0]], [{ "flow": "team-a", "component": "step", "from": pinned, "to": fix["digest"] }]);
    has!(upgraded(&server, &ids[0]).await, { "record": { "n": 3 }, "actions": [{}, {}] });

    deploy(&server, "team-a", Some(5));
    has!(upgraded(&server, &ids[1]).await, { "record": { "n": 5 } });
    // The same bytes as a deploy's count for everyone once they are uploaded plainly.
    deploy(&server, "team-b", Some(6));
    server.send("PUT /v1/components/step", component(Some(6))).await.is(200);
    has!(upgraded(&server, &ids[2]).await, { "record": { "n": 6 } });
}

#[tokio::test]
async fn a_parent_and_its_child_are_upgraded_apart() {
    let server = Server::start("", &[]).await;
    let deploy_parent =
        || deploy_with(&server, "parent", Some(1), "flows: { child: child.yaml }", "{ id: c, flow: child }, ");
    deploy(&server, "child", None);
    deploy_parent();
    let id = parked(&server, "parent").await;
    deploy(&server, "child", Some(2));
    has!(upgraded(&server, &id).await, { "record": { "n": 1 }, "steps": [{ "output": { "n": 2 } }, {}, {}, {}, {}] });
}

#[tokio::test]
async fn one_digests_traps_do_not_open_anothers_breaker() {
    let server = Server::start("[components.step]\nbreaker = { failures = 1, for = '1h' }\n", &[]).await;
    deploy(&server, "team-a", None);
    deploy(&server, "team-b", Some(2));
    parked(&server, "team-a").await;
    has!(server.run("team-a", json!({})).await, { "error": { "code": "breaker-open" } });
    has!(server.run("team-b", json!({})).await, { "status": "completed" });
}

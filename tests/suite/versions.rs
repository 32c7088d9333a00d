//! Previews, and requests that hold only for the version or the run that their sender has seen.

use serde_json::json;
use stepbox::{Error, StartOptions};
use stepbox_tests::{Lab, Mock, Reply, Server, guest_bytes, has, until};

use crate::stores::on_both;

on_both! {
    an_operation_is_refused_once_its_run_has_changed_and_its_repeat_is_not
    a_change_is_refused_once_another_has_come_and_its_repeat_is_not
    a_start_is_refused_after_a_deploy_and_its_repeat_is_not
}

fn flow(number: u32) -> String {
    format!("name: flow\ninput: {{ field-{number}: u8 }}\nsteps: [{{ id: a, set: {{}} }}]")
}

#[track_caller]
fn conflicts<T: std::fmt::Debug>(result: stepbox::Result<T>, words: &str) {
    assert!(matches!(&result, Err(Error::Conflict(message)) if message.contains(words)), "{result:?}");
}

async fn a_change_is_refused_once_another_has_come_and_its_repeat_is_not(lab: Lab) {
    let seeing = |version| lab.tenant.clone().if_version(version);
    conflicts(seeing(1).deploy(&flow(1)).await, "has no version");
    for _ in 0..2 {
        assert_eq!(seeing(0).deploy(&flow(1)).await.unwrap().deployed.version, 1);
        assert_eq!(seeing(0).upload("code", guest_bytes("add")).await.unwrap().version, 1);
    }
    conflicts(seeing(0).deploy(&flow(2)).await, "exists already");
    conflicts(seeing(0).upload("code", guest_bytes("keys")).await, "exists already");
    seeing(1).deploy(&flow(2)).await.unwrap();

    conflicts(seeing(1).roll_back_flow("flow", 1).await, "is 2, and not 1");
    for _ in 0..2 {
        assert_eq!(seeing(2).roll_back_flow("flow", 1).await.unwrap().deployed.version, 3);
    }
    // It comes late, after the rollback.
    conflicts(seeing(1).deploy(&flow(2)).await, "is 3, and not 1");
}

async fn a_start_is_refused_after_a_deploy_and_its_repeat_is_not(lab: Lab) {
    let seen = lab.tenant.clone().if_version(1);
    let start =
        async |key: &str| seen.start_with("flow", json!({ "field-1": 7 }), StartOptions::default().key(key)).await;
    lab.tenant.deploy(&flow(1)).await.unwrap();
    let first = start("first").await.unwrap().finished().await.unwrap();
    lab.tenant.deploy(&flow(2)).await.unwrap();

    assert_eq!(start("first").await.unwrap().id(), first.id);
    conflicts(start("second").await, "is 2, and not 1");
    conflicts(seen.rerun(&first.id).await, "is 2, and not 1");
    assert_eq!(lab.tenant.runs(&Default::default()).await.unwrap().count, 1);
}

async fn an_operation_is_refused_once_its_run_has_changed_and_its_repeat_is_not(lab: Lab) {
    let steps = "
        - { id: first, wait: { signal: go } }
        - { id: second, wait: { signal: on } }
        - { id: stumble, uses: keys.run, with: { ops: [[trap]] } }";
    let seeing = async |id: &str| lab.tenant.clone().if_unchanged(&lab.tenant.run(id).await.unwrap());
    let [goes_on, parks] = [lab.begin(steps).await, lab.begin(steps).await];
    let [saw_it_wait, also_saw_it_wait] = [seeing(&goes_on).await, seeing(&parks).await];
    for (id, signal) in [(&goes_on, "go"), (&parks, "go"), (&parks, "on")] {
        lab.tenant.signal(id, signal, json!(null)).await.unwrap();
    }
    saw_it_wait.cancel(&goes_on).await.unwrap();
    lab.finished(&parks).await;
    conflicts(also_saw_it_wait.cancel(&parks).await, "is now parked");

    let saw_it_parked = seeing(&parks).await;
    for _ in 0..2 {
        saw_it_parked.clone().acting_as("Ada").with_idempotency_key("once").resume(&parks, false).await.unwrap();
        has!(lab.finished(&parks).await, { "status": "parked", "actions": [{}, {}, { "action": "resume" }] });
    }
    conflicts(saw_it_parked.resume(&parks, false).await, "Ada has acted on the run meanwhile (resume)");
    seeing(&parks).await.cancel(&parks).await.unwrap();
}

#[tokio::test]
async fn an_operation_is_refused_once_another_write_is_in_doubt() {
    let world = Mock::start().await;
    let server = Server::start(&world.policy(), &[]).await;
    let steps = "
        - id: both
          parallel:
            join: all
            branches:
              stuck: [{ id: stumble, uses: keys.run, with: { ops: [[trap]] } }]
              paying:
                - { id: gate, wait: { signal: pay } }
                - { id: pay, uses: outside.run, with: { ops: [[post, '{vars.api}', ''], [trap]] } }";
    server.deploy("flow", steps).await;
    let id = server.run("flow", json!({})).await["id"].as_str().unwrap().to_owned();
    server.send(&format!("POST /v1/runs/{id}/signals/pay"), "").await.is(200);
    let path = format!("/v1/runs/{id}?steps=0");
    let in_doubt =
        async || Some(server.get(&path).await).filter(|run| run["unsettled"] != json!([]) && run["status"] == "parked");
    assert_eq!(until("the payment is in doubt", in_doubt).await["steps"], json!([]));

    let cancel = async |seen: &str| {
        let request = server.request(&format!("POST /v1/runs/{id}/cancel")).bearer_auth("acme-admin");
        Reply::of(request.header("stepbox-if-unchanged", seen)).await.unwrap()
    };
    for malformed in ["parked", "stuck 0", "parked 1 yesterday"] {
        cancel(malformed).await.is(400);
    }
    for route in [format!("DELETE /v1/runs/{id}"), "POST /v1/runs/cancel?flow=flow".into()] {
        let request = server.request(&route).bearer_auth("acme-admin").header("stepbox-if-unchanged", "parked 1");
        has!(Reply::of(request).await.unwrap().is(400), { "detail": "~does not take" });
    }
    has!(cancel("parked 0").await.is(409), { "detail": "~in doubt" });
    cancel("parked 1").await.is(200);
}

#[tokio::test]
async fn a_preview_says_what_would_change_and_stores_nothing() {
    let world = Mock::start().await;
    let server = Server::start(&world.policy(), &[]).await;
    let preview = async |text: &str| server.send("POST /v1/previews/flows", text.to_owned()).await;
    has!(preview(&flow(1)).await.is(200), { "name": "flow", "replaces": null, "endingsAreComplete": true });
    has!(preview("name: flow\nsteps: [{ id: a, uses: no.such }]").await.is(422), { "diagnostics": [{ "line": 2 }] });
    has!(server.send("POST /v1/previews/components/keys", guest_bytes("keys")).await.is(200), { "class": "writes" });
    server.send("POST /v1/previews/components/junk", "junk").await.is(422);
    assert_eq!(server.get("/v1/components").await["components"], json!([]));
    assert_eq!(server.get("/v1/flows").await["flows"], json!([]));

    server.send("PUT /v1/flows/flow?ifVersion=newest", flow(1)).await.is(400);
    server.send("PUT /v1/flows/flow?ifVersion=0", flow(1)).await.is(200);
    let unchanged = json!({ "added": [], "removed": [] });
    has!(preview(&flow(2)).await.is(200), { "replaces": 1, "effects": unchanged, "endings": unchanged });
    let paying = "format: 2\nname: flow\nsteps: [{ id: pay, http: { method: POST, url: '{vars.api}' } }]";
    let changed = preview(paying).await.is(200);
    has!(changed, { "effects": { "added": ["http-write"], "removed": [] }, "endings": { "removed": ["completed"] } });
    assert!(changed["endings"]["added"].as_array().unwrap().contains(&json!("parked; in doubt: pay")), "{changed}");
}

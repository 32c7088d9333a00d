//! Publishing, emitting and waiting for events, and the flows that they trigger.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepbox::{Error, RunFilter};
use stepbox_core::check::{Context, check, grow};
use stepbox_core::flow::Addition;
use stepbox_tests::{Cli, Lab, Reply, Server, format_2, has, until};

crate::stores::on_both! {
    an_event_reaches_every_run_that_waits_for_its_key
    a_run_takes_each_event_since_its_start_once_and_in_order
    an_event_that_races_its_wait_is_never_lost
    an_event_that_does_not_fit_parks_the_run_and_is_shown
    an_event_counts_by_when_it_was_published
    an_emitted_event_triggers_a_flow_and_chains_end
    events_go_after_their_time_and_give_their_room_back
}

const PAYMENT: &str = "
    format: 2
    steps: [{ id: paid, wait: { event: payment, key: '{input}', type: { cents: u64 } } }]
    output: '{steps.paid}'";

async fn publish(lab: &Lab, key: &str, payload: Value) {
    lab.tenant.publish("payment", key, &payload).await.unwrap();
}

/// The runs of `flow`, oldest first, once there are `count` and all have ended or parked.
async fn runs_of(lab: &Lab, flow: &str, count: usize) -> Vec<Value> {
    let mut filter = RunFilter::default();
    filter.flow = Some(flow.into());
    let runs = until("the runs have started", async || {
        Some(lab.tenant.runs(&filter).await.unwrap().runs).filter(|runs| runs.len() == count)
    })
    .await;
    join_all(runs.iter().rev().map(|run| lab.finished(&run.id))).await
}

async fn an_event_reaches_every_run_that_waits_for_its_key(lab: Lab) {
    lab.deploy("flow", PAYMENT).await;
    // More than are woken at once.
    let ids = join_all((0..250).map(|_| lab.start("flow", json!(7)))).await;
    let other = lab.start("flow", json!(8)).await;
    lab.reaches(&other, json!({ "status": "waiting", "awaitingEvents": ["payment/8"] })).await;

    let lab = lab.restart().await;
    publish(&lab, "7", json!({ "cents": u64::MAX, "currency": "EUR" })).await;
    for id in &ids {
        assert_eq!(lab.finished(id).await["output"], json!({ "cents": u64::MAX }));
    }
    has!(lab.tenant.run(&other).await.unwrap(), { "status": "waiting" });
    lab.tenant.cancel(&other).await.unwrap();
    has!(lab.finished(&other).await, { "status": "cancelled", "awaitingEvents": null });
}

async fn a_run_takes_each_event_since_its_start_once_and_in_order(lab: Lab) {
    let flow = "
        format: 2
        steps:
          - { id: old, wait: { event: payment, key: before, since: 10m } }
          - { id: ready, wait: { signal: go } }
          - { id: a, wait: { event: payment } }
          - { id: b, wait: { event: payment } }
          - { id: c, wait: { event: payment, timeout: 10ms, onTimeout: end } }
          - { id: twice, fail: an event was taken twice }";
    lab.deploy("flow", flow).await;
    publish(&lab, "before", json!("old")).await;
    publish(&lab, "", json!("too early")).await;
    let id = lab.start("flow", json!({})).await;
    let once = lab.tenant.clone().with_idempotency_key("delivery-1");
    for published in join_all((0..5).map(|_| once.publish("payment", "", "first"))).await {
        published.unwrap();
    }
    assert!(matches!(once.publish("payment", "", "another").await, Err(Error::Conflict(_))));
    publish(&lab, "", json!("second")).await;

    lab.tenant.signal(&id, "go", json!(null)).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed", "steps": [{ "output": "old" }, {}, { "output": "first" }, { "output": "second" }, {}] });
}

async fn an_event_that_races_its_wait_is_never_lost(lab: Lab) {
    let flow = "
        format: 2
        input: u32
        steps:
          - { id: pause, uses: probe.sleep, with: { ms: '{input % 5}' } }
          - id: both
            parallel:
              join: any
              branches:
                event: [{ id: paid, wait: { event: payment, key: '{input}' } }]
                other:
                  - { id: busy, if: input % 20 == 0, uses: probe.sleep, with: { ms: 20000 } }
                  - { id: idle, wait: { signal: never } }";
    lab.deploy("flow", flow).await;
    let race = async |n: u32| {
        let id = lab.start("flow", json!(n)).await;
        publish(&lab, &n.to_string(), json!(n)).await;
        has!(lab.finished(&id).await["steps"][1], { "output": n });
    };
    join_all((0..100).map(race)).await;
}

async fn an_event_that_does_not_fit_parks_the_run_and_is_shown(lab: Lab) {
    lab.deploy("flow", PAYMENT).await;
    let id = lab.start("flow", json!("a")).await;
    publish(&lab, "a", json!({ "cents": "many" })).await;
    has!(lab.finished(&id).await, { "status": "parked", "error": { "code": "invalid-event", "message": "~cents", "detail": r#"{"cents":"many"}"# } });
    publish(&lab, "a", json!({ "cents": 5 })).await;
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "output": { "cents": 5 } });
    has!(lab.tenant.events("payment", Some("a"), None, None).await.unwrap().events, [{ "payload": { "cents": 5 } }, { "payload": { "cents": "many" } }]);
}

async fn an_event_counts_by_when_it_was_published(lab: Lab) {
    lab.deploy("flow", "format: 2\nsteps: [{ id: a, wait: { event: payment, key: '{input}', timeout: 3s } }]").await;
    let (in_time, late) = (lab.start("flow", json!("in time")).await, lab.start("flow", json!("late")).await);
    let waiting = lab.reaches(&late, json!({ "status": "waiting" })).await;
    let until_time: jiff::Timestamp = waiting["steps"][0]["nextAttemptAt"].as_str().unwrap().parse().unwrap();
    publish(&lab, "in time", json!(1)).await;

    let lab = lab.restart_with(|builder| builder.paused()).await;
    until("the wait is over", async || (jiff::Timestamp::now() > until_time).then_some(())).await;
    publish(&lab, "late", json!(2)).await;
    let lab = lab.restart().await;
    has!(lab.finished(&in_time).await, { "status": "completed" });
    has!(lab.finished(&late).await, { "status": "failed", "error": { "code": "timeout" } });
}

async fn an_emitted_event_triggers_a_flow_and_chains_end(lab: Lab) {
    let flow = "
        format: 2
        input: { n: u32 }
        triggers: [{ event: said.again, if: event.key != 'ignored', input: { n: '{event.payload.n}' } }]
        steps: [{ id: tell, emit: { event: said.again, payload: { n: '{input.n + 1}' } } }]";
    lab.deploy("echo", flow).await;
    lab.tenant.publish("said.again", "ignored", &json!({ "n": 100 })).await.unwrap();
    lab.tenant.publish("said.again", "", &json!({ "n": "one" })).await.unwrap();
    has!(runs_of(&lab, "echo", 1).await, [{ "status": "failed", "input": { "n": "one" }, "error": { "code": "invalid-event", "detail": "~\"name\":\"said.again\"" } }]);

    lab.tenant.publish("said.again", "", &json!({ "n": 1 })).await.unwrap();
    let runs = runs_of(&lab, "echo", 17).await;
    has!(runs[1], { "status": "completed", "key": "~event:echo:", "steps": [{ "with": { "payload": { "n": 2 } } }] });
    has!(runs[16], { "status": "parked", "input": { "n": 16 }, "error": { "code": "event-chain" } });
}

async fn events_go_after_their_time_and_give_their_room_back(lab: Lab) {
    let before = lab.stored().await;
    lab.tenant.clone().with_idempotency_key("a").publish("payment", "", &"x".repeat(1000)).await.unwrap();
    assert!(lab.stored().await > before + 1000);
    assert!(matches!(lab.tenant.publish("payment", "", &"x".repeat(300_000)).await, Err(Error::TooLarge(_))));
    lab.set_policy("limits = { keepEvents = '1ms', keep = '1ms' }").await;
    until("the event has gone", async || (lab.stored().await == before).then_some(())).await;
    assert!(lab.tenant.events("payment", None, None, None).await.unwrap().events.is_empty());
}

#[tokio::test]
async fn an_event_whose_queue_is_full_leaves_a_failed_run() {
    let lab = Lab::local().await;
    let flow = "format: 2\ntriggers: [{ event: payment }]\nconcurrency: { maxQueued: 1 }\nsteps: [{ id: a, wait: { signal: go } }]";
    lab.deploy("flow", flow).await;
    for n in 0..3 {
        publish(&lab, "", json!(n)).await;
    }
    let runs = until("each has a run", async || {
        Some(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs).filter(|runs| runs.len() == 3)
    })
    .await;
    has!(lab.finished(&runs[0].id).await, { "input": 2, "error": { "code": "queue-full" } });
    has!(runs[1], { "status": "queued" });
}

#[tokio::test]
async fn events_are_published_and_listed_over_http_and_from_the_command_line() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", PAYMENT).await;
    let id = server.begin("flow", json!(42)).await;
    server.send_as("other-admin", "POST /v1/events/payment", r#"{"key": 42, "payload": {"cents": 1}}"#).await.is(204);
    for _ in 0..2 {
        let request =
            server.request("POST /v1/events/payment").bearer_auth("acme-operator").header("idempotency-key", "a");
        Reply::of(request.body(r#"{"key": 42, "payload": {"cents": 2, "rate": 1.10000000000000000001}}"#))
            .await
            .unwrap()
            .is(204);
    }
    has!(server.get(&format!("/v1/runs/{id}?wait=1m")).await, { "output": { "cents": 2 } });
    for body in [r#"{"key": null}"#, r#"{"key": "a\u0000"}"#, r#"{"cents": 1}"#] {
        server.send("POST /v1/events/payment", body).await.is(400);
    }

    server.command(&["events", "publish", "payment", r#"{"cents": 3}"#, "--key", "43"]).exits(0);
    let listed = server.command(&["events", "list", "payment", "--json"]).exits(0);
    assert!(listed.out.contains("1.10000000000000000001"), "{}", listed.out);
    has!(listed.json()["events"], [{ "key": "43" }, { "key": "42" }]);
}

#[test]
fn a_local_run_stops_at_an_event_and_goes_on_after_it() {
    let cli = Cli::default();
    cli.write("flow.yaml", format_2("- { id: a, wait: { event: payment, timeout: 1d } }"));
    let run = || cli.run(&["run", "flow.yaml", "--key", "one", "--json"]);
    assert!(run().exits(3).err.contains("stepbox events publish payment"));
    cli.run(&["events", "publish", "payment", "5"]).exits(0);
    has!(run().exits(0).json()["steps"], [{ "output": 5 }]);
}

#[test]
fn an_emit_is_a_write_that_explore_shows_and_no_guest_can_add() {
    let cli = Cli::default();
    let text = format_2("- { id: tell, emit: { event: e } }\n- { id: a, wait: { event: f, type: u8, timeout: 1h } }");
    cli.write("flow.yaml", &text);
    let endings = cli.run(&["explore", "flow.yaml", "--json"]).exits(0).json();
    has!(endings["endings"], [
        { "status": "failed", "standing": ["tell"] },
        { "status": "completed" },
        { "status": "cancelled" },
        { "status": "parked", "path": ["a: gets an event that does not fit"] },
    ]);

    let flow = check(&text, &Context::default()).flow.unwrap();
    assert_eq!(flow.class(), stepbox::Class::Writes);
    for steps in [r#"[{"id": "b", "emit": {"event": "e"}}]"#, r#"[{"id": "b", "wait": {"event": "e"}}]"#] {
        let grown = grow(&flow, [Addition { after: "a".into(), steps: steps.into() }], None);
        has!(grown.diagnostics, [{ "message": "~an added step may not" }]);
    }
}

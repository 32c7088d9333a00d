//! Concurrency keys, debounce, and starts that are put off.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use stepbox::{Error, RunFilter, RunStatus, StartOptions};
use stepbox_tests::{Lab, Server, has, until};

crate::stores::on_both! {
    a_key_lets_its_runs_through_in_order_and_leaks_no_place
    many_starts_at_once_never_pass_a_limit
    keys_take_turns_at_the_total
    a_skipped_start_answers_with_the_holder
    a_replaced_run_has_unwound_before_its_successor_begins
    a_parked_run_keeps_its_place_and_is_never_replaced
    a_resumed_or_rerun_run_takes_a_place_again
    a_redeploy_changes_the_limit_of_runs_that_are_queued
    starts_with_one_key_become_one_run_with_the_last_input
    a_start_that_is_put_off_meets_its_key_when_it_begins
}

/// A flow whose runs hold their places until they are signalled.
fn held(settings: &str) -> String {
    format!("format: 2\n{settings}\nsteps: [{{ id: hold, wait: {{ signal: go }} }}]\noutput: '{{input}}'")
}

async fn start(lab: &Lab, key: &str) -> String {
    lab.start("flow", json!({ "key": key })).await
}

async fn is(lab: &Lab, id: &str, status: &str) -> Value {
    lab.reaches(id, json!({ "status": status })).await
}

async fn finish(lab: &Lab, id: &str) {
    is(lab, id, "waiting").await;
    lab.tenant.signal(id, "go", json!(null)).await.unwrap();
    has!(lab.finished(id).await, { "status": "completed" });
}

async fn a_key_lets_its_runs_through_in_order_and_leaks_no_place(lab: Lab) {
    lab.deploy("flow", &held("concurrency: { key: '{input.key}', maxQueued: 3 }")).await;
    let [first, second, cancelled, third] =
        [start(&lab, "a").await, start(&lab, "a").await, start(&lab, "a").await, start(&lab, "a").await];
    finish(&lab, &start(&lab, "b").await).await;
    has!(lab.tenant.run(&second).await.unwrap(), { "status": "queued", "concurrencyKey": "a", "steps": [] });
    let refusal = lab.tenant.start("flow", &json!({ "key": "a" })).await.unwrap_err();
    assert!(matches!(&refusal, Error::OverQuota { message, .. } if message.contains("maxQueued")), "{refusal}");
    assert!(matches!(lab.tenant.start("flow", &json!({ "key": [1] })).await, Err(Error::Invalid(_))));

    assert!(lab.tenant.delete_run(&cancelled).await.is_err());
    lab.tenant.cancel(&cancelled).await.unwrap();
    lab.tenant.delete_run(&cancelled).await.unwrap();
    let fourth = start(&lab, "a").await;
    let lab = lab.restart().await;
    for (id, next) in [(&first, &second), (&second, &third), (&third, &fourth)] {
        is(&lab, id, "waiting").await;
        has!(lab.tenant.run(next).await.unwrap(), { "status": "queued" });
        finish(&lab, id).await;
    }
    finish(&lab, &fourth).await;
    finish(&lab, &start(&lab, "a").await).await;
}

async fn many_starts_at_once_never_pass_a_limit(lab: Lab) {
    let flow = "
        format: 2
        concurrency: { key: '{input}', limit: 2, total: 5 }
        steps:
          - { id: enter, uses: keys.run, with: { ops: [[add, '{input}', 1], [add, all, 1]] } }
          - { id: pause, wait: { for: 5ms } }
          - { id: leave, uses: keys.run, with: { ops: [[add, '{input}', -1], [add, all, -1]] } }";
    lab.deploy("flow", flow).await;
    let run = async |n: u32| lab.finished(&lab.start("flow", json!(format!("key-{}", n % 4))).await).await;
    for run in join_all((0..100).map(run)).await {
        let [under_key, in_all] = [0, 1].map(|place| run["steps"][0]["output"][place].as_u64().unwrap());
        assert!(run["status"] == "completed" && under_key <= 2 && in_all <= 5, "{run}");
    }
}

async fn keys_take_turns_at_the_total(lab: Lab) {
    lab.deploy("flow", &held("concurrency: { key: '{input.key}', limit: 5, total: 1 }")).await;
    let mut ids = Vec::new();
    for key in ["z", "a", "a", "a", "b", "b", "c"] {
        ids.push(start(&lab, key).await);
    }
    for place in [0, 1, 4, 6, 2, 5, 3] {
        finish(&lab, &ids[place]).await;
    }
}

async fn a_skipped_start_answers_with_the_holder(lab: Lab) {
    lab.deploy("flow", &held("concurrency: { key: '{input.key}', whenFull: skip }")).await;
    let ids = join_all((0..10).map(|_| start(&lab, "a"))).await;
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");

    let keyed = async |n: u32| {
        lab.tenant.start_with("flow", json!({ "key": "a", "n": n }), StartOptions::default().key("once")).await
    };
    assert!(keyed(1).await.is_ok_and(|run| run.id() == ids[0] && !run.is_new()));
    finish(&lab, &ids[0]).await;
    assert_eq!(keyed(1).await.unwrap().id(), ids[0]);
    assert!(matches!(keyed(2).await, Err(Error::Conflict(_))));
    assert_ne!(start(&lab, "a").await, ids[0]);
}

async fn a_replaced_run_has_unwound_before_its_successor_begins(lab: Lab) {
    let flow = "
        format: 2
        concurrency: { key: '{input.key}', whenFull: replace }
        steps: [{ id: hold, wait: { signal: go } }]
        finally: [{ id: tidy, wait: { signal: tidied } }]";
    lab.deploy("flow", flow).await;
    let (first, second) = (start(&lab, "a").await, start(&lab, "a").await);
    let unwinding = lab.reaches(&first, json!({ "awaiting": ["tidied"] })).await;
    has!(unwinding["actions"], [{ "action": format!("replace with run {second}") }]);

    let third = start(&lab, "a").await;
    has!(lab.finished(&second).await, { "status": "cancelled", "steps": [] });
    has!(lab.tenant.run(&third).await.unwrap(), { "status": "queued" });
    lab.tenant.signal(&first, "tidied", json!(null)).await.unwrap();
    lab.reaches(&third, json!({ "awaiting": ["go"] })).await;
    has!(lab.tenant.run(&first).await.unwrap(), { "status": "cancelled" });
}

async fn a_parked_run_keeps_its_place_and_is_never_replaced(lab: Lab) {
    let flow = "
        format: 2
        concurrency: { key: '{input.key}', whenFull: replace }
        steps: [{ id: a, uses: keys.run, with: { ops: [[trap]] } }]";
    lab.deploy("flow", flow).await;
    let parked = start(&lab, "a").await;
    has!(lab.finished(&parked).await, { "status": "parked" });
    let (second, third) = (start(&lab, "a").await, start(&lab, "a").await);
    has!(lab.finished(&second).await, { "status": "cancelled" });
    has!(lab.tenant.run(&parked).await.unwrap(), { "status": "parked", "actions": [] });
    has!(lab.tenant.attention().await.unwrap().blocking, [{ "run": parked, "flow": "flow", "key": "a", "queued": 1 }]);

    lab.tenant.cancel(&parked).await.unwrap();
    has!(lab.finished(&third).await, { "status": "parked" });
    assert!(lab.tenant.attention().await.unwrap().blocking.is_empty());
}

async fn a_resumed_or_rerun_run_takes_a_place_again(lab: Lab) {
    let flow = "
        format: 2
        concurrency: { key: '{input.key}' }
        steps: [{ id: hold, wait: { signal: go, timeout: '{input.timeout ?? \"1h\"}' } }]";
    lab.deploy("flow", flow).await;
    let failed = lab.start("flow", json!({ "key": "a", "timeout": "1ms" })).await;
    has!(lab.finished(&failed).await, { "status": "failed" });
    let holder = start(&lab, "a").await;
    let rerun = lab.tenant.rerun(&failed).await.unwrap().id().to_owned();
    lab.tenant.resume(&failed, false).await.unwrap();
    for id in [&failed, &rerun] {
        has!(lab.tenant.run(id).await.unwrap(), { "status": "queued" });
    }

    lab.tenant.signal(&failed, "go", json!(null)).await.unwrap();
    finish(&lab, &holder).await;
    has!(lab.finished(&rerun).await, { "status": "failed" });
    has!(lab.finished(&failed).await, { "status": "completed" });
}

async fn a_redeploy_changes_the_limit_of_runs_that_are_queued(lab: Lab) {
    lab.deploy("flow", &held("concurrency: { limit: 1 }")).await;
    lab.tenant.pause_flow("flow").await.unwrap();
    let ids = [start(&lab, "").await, start(&lab, "").await, start(&lab, "").await, start(&lab, "").await];
    lab.tenant.unpause_flow("flow").await.unwrap();
    is(&lab, &ids[0], "waiting").await;
    lab.deploy("flow", &held("concurrency: { limit: 2 }")).await;
    is(&lab, &ids[1], "waiting").await;

    lab.deploy("flow", &held("concurrency: { limit: 1 }")).await;
    finish(&lab, &ids[0]).await;
    has!(lab.tenant.run(&ids[2]).await.unwrap(), { "status": "queued" });
    lab.deploy("flow", &held("")).await;
    is(&lab, &ids[3], "waiting").await;
}

async fn starts_with_one_key_become_one_run_with_the_last_input(lab: Lab) {
    lab.deploy("flow", &held("debounce: { key: '{input.key}', for: 1h }")).await;
    let ids = join_all((0..10).map(|_| start(&lab, "a"))).await;
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_ne!(start(&lab, "b").await, ids[0]);
    let keyed = async |n: u32, key: &str| {
        let started =
            lab.tenant.start_with("flow", json!({ "key": "a", "n": n }), StartOptions::default().key(key)).await;
        started.map(|run| run.id().to_owned())
    };
    for (n, key) in [(1, "first"), (2, "second"), (1, "first")] {
        assert_eq!(keyed(n, key).await.unwrap(), ids[0]);
    }
    assert!(matches!(keyed(3, "first").await, Err(Error::Conflict(_))));
    has!(lab.tenant.run(&ids[0]).await.unwrap(), { "status": "queued", "input": { "n": 2 }, "beginsAt": "~T", "actions": [] });
    lab.tenant.cancel(&ids[0]).await.unwrap();
    assert_ne!(start(&lab, "a").await, ids[0]);

    // Starts that never stop put it off only until `atMost`.
    lab.deploy("flow", &held("debounce: { for: 1s, atMost: 1500ms }\nconcurrency: { limit: 1 }")).await;
    let first = lab.start("flow", json!(0)).await;
    let mut last = 0;
    let next = until("the run begins", async || {
        let id = lab.start("flow", json!(last + 1)).await;
        last += i32::from(id == first);
        (id != first).then_some(id)
    });
    let next = next.await;
    finish(&lab, &first).await;
    has!(lab.finished(&first).await, { "output": last });
    finish(&lab, &next).await;
}

async fn a_start_that_is_put_off_meets_its_key_when_it_begins(lab: Lab) {
    lab.deploy("flow", &held("concurrency: { key: '{input.key}', whenFull: skip }")).await;
    let holder = start(&lab, "a").await;
    let time = Timestamp::now() + Duration::from_millis(500);
    let put_off = async |key: &str, time| {
        lab.tenant
            .start_with("flow", json!({ "key": key }), StartOptions::default().at(time))
            .await
            .unwrap()
            .id()
            .to_owned()
    };
    let (skipped, free, late) =
        (put_off("a", time).await, put_off("b", time).await, put_off("c", Timestamp::MAX).await);

    let lab = lab.restart().await;
    finish(&lab, &free).await;
    assert!(lab.tenant.run(&free).await.unwrap().ended_at >= Some(time));
    // On a slow machine its time may have passed before it was started.
    if skipped != holder {
        has!(lab.finished(&skipped).await, { "status": "cancelled", "actions": [{ "action": format!("~run {holder} has") }] });
    }
    let mut filter = RunFilter::default();
    filter.status = vec![RunStatus::Queued];
    has!(lab.tenant.runs(&filter).await.unwrap().runs, [{ "id": late, "wakesAt": "~9999", "concurrencyKey": "c" }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn starts_that_overlap_without_a_gap_do_not_keep_a_debounced_run_from_beginning() {
    let lab = Lab::local().await;
    lab.deploy("flow", &held("debounce: { for: 200ms, atMost: 200ms }")).await;
    let first = start(&lab, "").await;
    let over = lab.tenant.run(&first).await.unwrap().started_at + Duration::from_millis(200);
    let joins_when_late = async |_| {
        let mut late = 0;
        loop {
            let is_late = Timestamp::now() > over;
            if start(&lab, "").await != first {
                return late;
            }
            late += u32::from(is_late);
        }
    };
    assert!(join_all((0..8).map(joins_when_late)).await.iter().sum::<u32>() <= 1);
    is(&lab, &first, "waiting").await;
}

#[tokio::test]
async fn a_start_that_adds_no_run_is_taken_at_the_limit_of_unfinished_ones() {
    for settings in ["debounce: { key: '{input.key}', for: 1h }", "concurrency: { key: '{input.key}', whenFull: skip }"]
    {
        let lab = Lab::new("limits = { unfinished = 1 }").await;
        lab.deploy("flow", &held(settings)).await;
        assert_eq!(start(&lab, "a").await, start(&lab, "a").await);
        assert!(matches!(lab.tenant.start("flow", &json!({ "key": "b" })).await, Err(Error::OverQuota { .. })));
    }
}

#[tokio::test]
async fn the_api_and_the_command_line_show_why_a_run_is_queued() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &held("concurrency: { key: '{input.key}', maxQueued: 1 }")).await;
    let input = r#"{"key": 42}"#;
    server.begin("flow", json!({ "key": "42" })).await;
    let queued = server.send("POST /v1/flows/flow/runs", input).await.is(202);
    has!(server.send("POST /v1/flows/flow/runs", input).await.is(429), { "detail": "~maxQueued" });
    let shown = server.command(&["runs", "show", queued["id"].as_str().unwrap()]).out;
    assert!(shown.contains("waits for a place under the concurrency key `42`"), "{shown}");

    has!(server.send("POST /v1/flows/flow/runs?at=2999-01-01T01:00:00+01:00", input).await.is(202), { "beginsAt": "2999-01-01T00:00:00Z" });
    has!(server.command(&["start", "flow", "--input", input, "--at", "2h", "--json"]).exits(0).json(), { "status": "queued", "beginsAt": "~T" });
    server.send("POST /v1/flows/flow/runs?at=soon", input).await.is(400);
}

#[tokio::test]
async fn the_checker_names_what_is_wrong_with_a_key_or_an_event() {
    let lab = Lab::local().await;
    let step = "steps: [{ id: a, set: {} }]";
    for (flow, cause) in [
        (format!("concurrency: {{ key: input.customer }}\n{step}"), "the same for every run"),
        (format!("input: {{ ids: [u32] }}\nconcurrency: {{ key: '{{input.ids}}' }}\n{step}"), "cannot be a key"),
        (format!("concurrency: {{ key: '{{run.id}}' }}\n{step}"), "as the run starts"),
        (format!("concurrency: {{ whenFull: drop }}\n{step}"), "`drop` is not known"),
        (format!("debounce: {{ for: 1m, atMost: 1s }}\n{step}"), "shorter than `for`"),
        (format!("triggers: [{{ event: e, if: input.x }}]\n{step}"), "there is no run yet"),
        ("steps: [{ id: a, wait: { event: e, type: blob } }]".into(), "cannot carry a blob"),
        ("steps: [{ id: a, wait: { event: e, since: 2d } }]".into(), "keepEvents"),
        (
            "steps: [{ id: a, parallel: { join: any, branches: { b: [{ id: b, emit: { event: e } }] } } }]".into(),
            "join: any",
        ),
    ] {
        let refusal = lab.try_deploy("flow", &format!("format: 2\n{flow}")).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{flow}: {refusal}");
    }
}

//! What runs take in the store, what of it is counted, and deleting them.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepbox::{Error, RunFilter, RunStatus, StartOptions, Verdict};
use stepbox_tests::{Behaviour, FaultyServer, Lab, Server, has, incompressible, until};

use crate::stores::on_both;

on_both! {
    a_large_value_is_stored_once_and_goes_with_the_last_run_that_has_it
    a_conversation_that_grows_is_stored_about_once
    early_signals_and_failed_runs_use_up_the_quota_and_deleting_frees_it
    a_loop_parks_at_twice_the_quota
    a_deleted_run_keeps_its_idempotency_key_until_keep_ends
    only_a_run_that_has_ended_and_is_settled_can_be_deleted
    runs_are_deleted_by_filter_and_page
    failed_runs_go_when_keep_failed_ends
    a_refused_start_leaves_none_of_its_large_input_behind
    a_run_that_is_taken_up_again_pays_for_its_pieces_once
}

const FAILS: &str = "- { id: a, fail: no }";
const EARLY: &str = "[{ id: a, wait: { signal: first } }, { id: b, wait: { signal: later } }]";

/// Runs `flow` until it ends or parks.
async fn ended(lab: &Lab, flow: &str, input: Value) -> String {
    let id = lab.start(flow, input).await;
    lab.finished(&id).await;
    id
}

async fn a_large_value_is_stored_once_and_goes_with_the_last_run_that_has_it(lab: Lab) {
    let steps = "
        - { id: a, uses: probe.echo, with: { value: '{input.text}' } }
        - { id: b, forEach: '{input.items}', uses: probe.echo, with: { value: { nested: ['{steps.a}', '$0'] } } }
        - { id: c, set: { text: '{steps.a}' } }";
    lab.deploy("copies", steps).await;
    let before = lab.stored().await;
    let text = incompressible(1, 400_000);
    let first = ended(&lab, "copies", json!({ "text": text, "items": [1, 2, 3] })).await;
    let second = ended(&lab, "copies", json!({ "text": text, "items": [4] })).await;
    assert!((300_000..400_000).contains(&(lab.stored().await - before)));

    lab.tenant.delete_run(&first).await.unwrap();
    let lab = lab.restart().await;
    let run = json!(lab.tenant.run(&second).await.unwrap());
    assert!(run["record"]["text"] == text && run["input"]["text"] == text);
    assert!(
        lab.tenant
            .steps(&second, 0, 9)
            .await
            .unwrap()
            .iter()
            .any(|visit| { json!(visit)["output"] == json!({ "nested": [text, "$0"] }) })
    );
    lab.tenant.delete_run(&second).await.unwrap();
    assert_eq!(lab.stored().await, before);
}

async fn a_conversation_that_grows_is_stored_about_once(lab: Lab) {
    let steps = "
        - { id: begin, set: { said: '' } }
        - { id: hear, wait: { signal: turn } }
        - { id: think, uses: probe.echo, with: { value: '{record.said}{steps.hear}' } }
        - { id: keep, set: { said: '{steps.think}' }, next: hear }";
    lab.deploy("agent", steps).await;
    let before = lab.stored().await;
    let id = lab.start("agent", json!({})).await;
    let turns: Vec<_> = (0..40).map(|turn| incompressible(turn, 10_000)).collect();
    for turn in &turns {
        lab.tenant.signal(&id, "turn", json!(turn)).await.unwrap();
    }
    let run = lab.reaches(&id, json!({ "stepCount": 122, "status": "waiting" })).await;
    assert!(run["record"]["said"] == turns.concat());
    // Each turn's own copy would make 8 MB, and each of its three mentions 24.
    assert!(lab.stored().await - before < 2_000_000);
}

async fn early_signals_and_failed_runs_use_up_the_quota_and_deleting_frees_it(lab: Lab) {
    lab.set_policy("limits.storage = '1MiB'").await;
    lab.deploy("early", EARLY).await;
    lab.deploy("fails", FAILS).await;
    let payload = |number| json!(incompressible(number, 200_000));
    let id = lab.start("early", json!({})).await;
    for number in 0..7 {
        lab.tenant.signal(&id, "later", payload(number)).await.unwrap();
    }
    assert!(matches!(lab.tenant.signal(&id, "later", payload(7)).await, Err(Error::OverQuota { .. })));
    assert!(matches!(lab.tenant.start("fails", &()).await, Err(Error::OverQuota { .. })));
    // The signal that it waits for is taken all the same.
    lab.tenant.signal(&id, "first", json!(1)).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed" });
    lab.tenant.delete_run(&id).await.unwrap();

    for number in 0..7 {
        ended(&lab, "fails", payload(number)).await;
    }
    assert!(matches!(lab.tenant.start("fails", &()).await, Err(Error::OverQuota { .. })));
    assert_eq!(lab.tenant.delete_runs(&RunFilter::default(), false).await.unwrap().deleted.len(), 7);
    ended(&lab, "fails", json!({})).await;
}

async fn a_loop_parks_at_twice_the_quota(lab: Lab) {
    lab.set_policy("limits.storage = '1MiB'").await;
    lab.deploy("loop", "- { id: a, set: { text: '{input}' }, next: a }").await;
    let id = lab.start("loop", json!("x".repeat(1000))).await;
    has!(lab.finished(&id).await, { "status": "parked", "error": { "code": "storage" } });
    assert!((2 << 20..4 << 20).contains(&lab.stored().await));

    lab.set_policy("limits.storage = '3MiB'").await;
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "status": "parked", "actions": [{ "action": "resume" }] });
    assert!(lab.stored().await > 6 << 20);
}

async fn a_refused_start_leaves_none_of_its_large_input_behind(lab: Lab) {
    lab.set_policy("limits.unfinished = 1").await;
    lab.deploy("early", EARLY).await;
    let before = lab.stored().await;
    let inputs: Vec<_> = (0..8).map(|number| incompressible(number, 600_000)).collect();
    let started = join_all(inputs.iter().map(|input| lab.tenant.start("early", input))).await;
    for run in started.into_iter().flatten() {
        lab.tenant.cancel(run.id()).await.unwrap();
        lab.tenant.delete_run(run.id()).await.unwrap();
    }
    until("all of it is free", async || (lab.stored().await == before).then_some(())).await;
}

async fn a_run_that_is_taken_up_again_pays_for_its_pieces_once(lab: Lab) {
    let steps = "[{ id: a, wait: { signal: go } }, { id: b, set: { text: '{input}{steps.a}' }, next: a }]";
    lab.deploy("appends", steps).await;
    // It has some 30 pieces, and each turn changes the last, which compresses to nearly nothing.
    let id = lab.start("appends", json!(incompressible(1, 500_000) + &"x".repeat(40_000))).await;
    lab.tenant.signal(&id, "go", json!("first")).await.unwrap();
    let before = lab.stored().await;
    for turn in 0..10 {
        lab.tenant.signal(&id, "go", json!(turn)).await.unwrap();
    }
    let for_each_turn = (lab.stored().await - before) / 10;
    assert!(for_each_turn < 4500, "{for_each_turn}");
}

async fn a_deleted_run_keeps_its_idempotency_key_until_keep_ends(lab: Lab) {
    lab.deploy("fails", FAILS).await;
    let before = lab.stored().await;
    let start = async || lab.tenant.start_with("fails", json!({}), StartOptions::default().key("order-1")).await;
    let id = start().await.unwrap().finished().await.unwrap().id;
    lab.tenant.delete_run(&id).await.unwrap();
    assert!(matches!(lab.tenant.run(&id).await, Err(Error::NotFound(_))));
    assert!(matches!(lab.tenant.delete_run(&id).await, Err(Error::NotFound(_))));
    assert!(matches!(lab.tenant.resume(&id, false).await, Err(Error::NotFound(_))));
    assert!(matches!(start().await, Err(Error::Conflict(why)) if why.contains("deleted")));
    assert!(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs.is_empty());

    lab.set_policy("limits.keep = '1ms'").await;
    until("the key is free", async || (lab.stored().await == before).then_some(())).await;
    assert_ne!(start().await.unwrap().id(), id);
}

async fn only_a_run_that_has_ended_and_is_settled_can_be_deleted(lab: Lab) {
    let bank = FaultyServer::start(|_, _| Behaviour::hang_up()).await;
    lab.set_policy(&bank.policy()).await;
    let id = lab.begin("- { id: charge, uses: outside.run, with: { ops: [[post, '{vars.api}', '']] } }").await;
    has!(lab.finished(&id).await, { "status": "parked" });
    assert!(matches!(lab.tenant.delete_run(&id).await, Err(Error::Conflict(why)) if why.contains("is parked")));

    lab.tenant.cancel(&id).await.unwrap();
    lab.reaches(&id, json!({ "status": "cancelled" })).await;
    assert!(matches!(lab.tenant.delete_run(&id).await, Err(Error::Conflict(why)) if why.contains("unsettled")));
    for dry_run in [true, false] {
        let done = lab.tenant.delete_runs(&RunFilter::default(), dry_run).await.unwrap();
        has!(done, { "deleted": [], "skipped": { &id: "~unsettled" } });
    }
    lab.tenant.resolve(&id, Some("charge"), Verdict::Failed).await.unwrap();
    lab.tenant.delete_run(&id).await.unwrap();
}

async fn runs_are_deleted_by_filter_and_page(lab: Lab) {
    lab.deploy("fails", FAILS).await;
    lab.deploy("ends", "- { id: a, set: { n: 1 } }").await;
    let kept = ended(&lab, "ends", json!({})).await;
    let before = lab.stored().await;
    for _ in 0..70 {
        ended(&lab, "fails", json!({})).await;
    }
    let mut failed = RunFilter::default();
    failed.status = vec![RunStatus::Failed];
    failed.limit = Some(60);
    let planned = lab.tenant.delete_runs(&failed, true).await.unwrap();
    assert_eq!(planned.deleted.len(), 60);
    assert_eq!(lab.tenant.delete_runs(&failed, false).await.unwrap(), planned);
    failed.cursor = planned.cursor;
    let rest = lab.tenant.delete_runs(&failed, false).await.unwrap();
    assert_eq!((rest.deleted.len(), rest.cursor), (10, None));
    has!(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs, [{ "id": kept }]);
    assert_eq!(lab.stored().await, before);
}

async fn failed_runs_go_when_keep_failed_ends(lab: Lab) {
    let completed = lab.run("- { id: a, set: { n: 1 } }").await;
    lab.deploy("fails", FAILS).await;
    let before = lab.stored().await;
    ended(&lab, "fails", json!(incompressible(1, 100_000))).await;
    lab.set_policy("limits.keepFailed = '1ms'").await;
    until("the failed run is gone", async || (lab.stored().await == before).then_some(())).await;
    has!(lab.tenant.runs(&RunFilter::default()).await.unwrap().runs, [{ "id": completed["id"] }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_count_is_within_a_fifth_of_the_file_and_deleting_shrinks_the_file() {
    let mut lab = Lab::local().await;
    lab.deploy("fails", "[{ id: a, uses: probe.echo, with: { value: '{input}' } }, { id: b, fail: no }]").await;
    let mut sizes = Vec::new();
    for (count, size) in [(0, 0), (1000, 10), (200, 1000), (200, 3000), (100, 20_000), (3, 1_000_000)] {
        let runs = (0..count).map(|number| ended(&lab, "fails", json!(incompressible(number + size, size as usize))));
        join_all(runs).await;
        lab = lab.restart().await;
        sizes.push((lab.stored().await, std::fs::metadata(lab.path().join("stepbox.db")).unwrap().len()));
    }
    for pair in sizes.windows(2) {
        let ratio = (pair[1].0 - pair[0].0) as f64 / (pair[1].1 - pair[0].1) as f64;
        assert!((0.8..1.2).contains(&ratio), "{sizes:?}");
    }

    while !lab.tenant.delete_runs(&RunFilter::default(), false).await.unwrap().deleted.is_empty() {}
    let lab = lab.restart().await;
    assert!(std::fs::metadata(lab.path().join("stepbox.db")).unwrap().len() < sizes[0].1 + 100_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_and_the_cli_delete_runs_but_never_without_a_filter() {
    let server = Server::start("", &[]).await;
    server.deploy("fails", FAILS).await;
    server.deploy("early", EARLY).await;
    let waiting = server.begin("early", json!({})).await;
    let mut failed = Vec::new();
    for _ in 0..4 {
        failed.push(server.run("fails", json!({})).await["id"].as_str().unwrap().to_owned());
    }

    for route in ["DELETE /v1/runs", "DELETE /v1/runs?limit=5"] {
        has!(server.send(route, "").await.is(400), { "detail": "~give a filter" });
    }
    server.send(&format!("DELETE /v1/runs/{waiting}"), "").await.is(409);
    server.send(&format!("DELETE /v1/runs/{}?dryRun=true", failed[0]), "").await.is(400);
    server.send(&format!("DELETE /v1/runs/{}", failed[0]), r#"{"dryRun": true}"#).await.is(400);
    server.send(&format!("DELETE /v1/runs/{}", failed[0]), "").await.is(204);
    server.send(&format!("DELETE /v1/runs/{}", failed[0]), "").await.is(404);

    server.command(&["runs", "delete"]).exits(2);
    assert!(server.command(&["runs", "delete", &failed[1]]).exits(0).out.contains("Deleted 1 run"));
    let planned = server.command(&["runs", "delete", "--flow", "fails", "--dry-run", "--json"]).exits(0).json();
    has!(planned, { "deleted": [failed[3], failed[2]] });
    assert_eq!(server.command(&["runs", "delete", "--flow", "fails", "--json"]).exits(0).json(), planned);
    has!(server.runs("").await, [{ "id": waiting }]);
}

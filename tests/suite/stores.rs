//! One suite for both stores.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use stepbox::{Error, RunFilter, RunStatus, StartOptions};
use stepbox_tests::{Lab, guest_bytes, has, until};

/// Runs each of a module's tests with a [`Lab`] on SQLite, and with one on PostgreSQL.
macro_rules! on_both {
    ($($test:ident)*) => {
        mod sqlite {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::$test(stepbox_tests::Lab::on(None).await).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let database = stepbox_tests::Postgres::start().await;
                super::$test(stepbox_tests::Lab::on(Some(&database.url)).await).await;
            }
        )*}
    };
}
pub(crate) use on_both;

on_both! {
    an_attempt_reads_its_own_writes_and_a_failed_one_leaves_nothing
    a_thousand_runs_at_once_sell_exactly_a_hundred_items
    a_scan_is_part_of_the_transaction
    a_step_reads_what_earlier_ones_wrote_without_reading
    components_and_flows_keep_their_versions
    a_large_run_survives_a_restart_and_unwinds
    runs_are_filtered_and_paged
    one_key_starts_one_run
    a_handle_tells_what_the_store_holds
    retention_frees_what_was_used_and_keeps_failed_runs
}

async fn an_attempt_reads_its_own_writes_and_a_failed_one_leaves_nothing(lab: Lab) {
    lab.script("keys", json!([["set", "a/1", "x"], ["set", "a/2", "y"], ["set", "b", "z"]])).await;
    let ops = json!([
        ["delete", "a/1"],
        ["set", "a/3", "w"],
        ["add", "n", 2],
        ["add", "n", 3],
        ["get", "a/1"],
        ["keys", "a/"],
        ["keys", "", "a/2", 2]
    ]);
    has!(lab.script("keys", ops).await["output"], [null, null, 2, 5, null, ["a/2", "a/3"], ["a/3", "b"]]);
    lab.script("keys", json!([["add", "n", 1], ["fail", "permanent"]])).await;
    lab.script("keys", json!([["add", "n", 1], ["trap"]])).await;
    assert_eq!(lab.key("n").await, "5");
    has!(lab.script("keys", json!([["add", "b", 1]])).await["error"], { "code": "invalid", "message": "~counter" });
}

async fn a_thousand_runs_at_once_sell_exactly_a_hundred_items(lab: Lab) {
    lab.deploy("buy", "- { id: a, uses: inventory.reserve, with: { sku: tea, quantity: 1 } }").await;
    let runs = join_all((0..1000).map(async |_| lab.finished(&lab.start("buy", json!({})).await).await)).await;
    assert_eq!(runs.iter().filter(|run| run["status"] == "completed").count(), 100);
    assert_eq!(runs.iter().filter(|run| run["error"]["code"] == "out-of-stock").count(), 900);
    runs.iter().for_each(|run| has!(run["steps"], [{ "attempts": [{}] }]));
    assert_eq!(lab.key("taken/tea").await, "100");
}

async fn a_step_reads_what_earlier_ones_wrote_without_reading(lab: Lab) {
    let ops = [
        "[[set, a, '1'], [set, b, '1']]",
        "[[set, a, '2'], [delete, b]]",
        "[[keys, '']]",
        "[[set, c, '5']]",
        "[[add, c, 1], [get, a]]",
        "[[set, d, x]]",
    ];
    let run = lab
        .run(
            &ops.iter()
                .enumerate()
                .map(|(n, ops)| format!("- {{ id: s{n}, uses: keys.run, with: {{ ops: {ops} }} }}\n"))
                .collect::<String>(),
        )
        .await;
    has!(run["steps"], [{}, {}, { "output": [["a"]] }, {}, { "output": [6, "2"] }, {}]);
    assert_eq!(lab.restart().await.key("d").await, "x");
}

async fn a_scan_is_part_of_the_transaction(lab: Lab) {
    lab.deploy("flow", "- { id: a, uses: keys.run, with: { ops: [[keys, seat/], [set, 'seat/{run.id}', x]] } }").await;
    let runs = join_all((0..30).map(async |_| lab.finished(&lab.start("flow", json!({})).await).await)).await;
    let mut seen: Vec<_> = runs.iter().map(|run| run["steps"][0]["output"][0].as_array().unwrap().len()).collect();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..30));
}

async fn components_and_flows_keep_their_versions(lab: Lab) {
    // A custom section makes it several chunks long.
    let padded = [&guest_bytes("add")[..], &[0, 0x82, 0x80, 0x40, 1, b'x'], &vec![7; 1 << 20]].concat();
    for bytes in [guest_bytes("add"), padded.clone(), padded] {
        lab.tenant.upload("Add_1", bytes).await.unwrap();
    }
    let flow = "components: { Add_1: '' }\nsteps: [{ id: a, uses: Add_1.add-one, with: { n: 1 } }]";
    lab.deploy("flow", flow).await;
    let lab = lab.restart().await;
    has!(lab.tenant.components().await.unwrap(), [{ "name": "Add_1", "version": 2 }, { "version": 1 }]);
    has!(lab.finished(&lab.start("flow", json!({})).await).await, { "status": "completed", "version": 1 });
    lab.tenant.delete_flow("flow").await.unwrap();
    has!(lab.try_deploy("flow", flow).await.unwrap(), { "version": 2 });
    lab.tenant.delete_flow("flow").await.unwrap();
    lab.tenant.delete_component("Add_1").await.unwrap();
    assert!(lab.tenant.components().await.unwrap().is_empty() && lab.tenant.flows().await.unwrap().is_empty());
}

async fn a_large_run_survives_a_restart_and_unwinds(lab: Lab) {
    let add = |delta| format!("uses: keys.run, with: {{ ops: [[add, n, {delta}], [value, '{{item}}']] }}");
    lab.deploy(
        "flow",
        &format!(
            "[{{ id: a, forEach: '{{input}}', {}, compensate: {{ {} }} }}, {{ id: b, wait: {{ signal: go }} }}]",
            add(1),
            add(-1)
        ),
    )
    .await;
    let input = json!(vec!["a NUL \0, a \u{1f600} and ' OR 1 = ?1 --"; 100]);
    let id = lab.start("flow", input.clone()).await;
    let before = lab.reaches(&id, json!({ "awaiting": ["go"], "input": input })).await;
    let lab = lab.restart().await;
    assert_eq!((json!(lab.tenant.run(&id).await.unwrap()), lab.key("n").await), (before, json!("100")));
    lab.tenant.cancel(&id).await.unwrap();
    has!(lab.finished(&id).await["steps"][99], { "status": "compensated", "item": 99, "compensation": { "attempts": [{}] } });
    has!(lab.tenant.steps(&id, 99, 5).await.unwrap(), [{ "id": "a" }, { "id": "b", "status": "cancelled" }]);
    assert_eq!(lab.key("n").await, "0");
}

async fn runs_are_filtered_and_paged(lab: Lab) {
    lab.deploy("good", "- { id: a, set: {} }").await;
    lab.deploy("bad", "- { id: z, fail: { code: nope, message: '{input}' } }").await;
    let mut ids = Vec::new();
    for flow in ["good", "bad", "good", "bad", "bad"] {
        ids.push(lab.finished(&lab.start(flow, json!("\0")).await).await["id"].take());
    }
    has!(lab.tenant.attention().await.unwrap(), { "parked": [], "unsettled": [], "failed": [{ "count": 3, "newest": { "id": ids[4] } }] });
    let list = async |set: &dyn Fn(&mut RunFilter)| {
        let mut filter = RunFilter::default();
        set(&mut filter);
        let page = lab.tenant.runs(&filter).await.unwrap();
        (page.runs.iter().map(|run| ids.iter().position(|id| *id == run.id).unwrap()).collect::<Vec<_>>(), page.cursor)
    };
    assert_eq!(list(&|filter| filter.flow = Some("good".into())).await, (vec![2, 0], None));
    assert_eq!(list(&|filter| (filter.code, filter.step) = (Some("nope".into()), Some("z".into()))).await.0, [4, 3, 1]);
    assert!(list(&|filter| filter.code = Some("\0".into())).await.0.is_empty());
    assert!(list(&|filter| filter.unsettled = true).await.0.is_empty());
    assert!(list(&|filter| filter.since = Some(jiff::Timestamp::now())).await.0.is_empty());
    let (first, cursor) = list(&|filter| (filter.status, filter.limit) = (vec![RunStatus::Failed], Some(2))).await;
    assert_eq!((first, list(&|filter| filter.cursor = cursor.clone()).await.0), (vec![4, 3], vec![2, 1, 0]));
}

async fn one_key_starts_one_run(lab: Lab) {
    lab.deploy("flow", "- { id: a, uses: keys.run, with: { ops: [[add, n, 1]] } }").await;
    let start = |input| lab.tenant.start_with("flow", input, StartOptions::default().key("k"));
    join_all((0..20).map(async |_| start(json!(1)).await.unwrap().finished().await.unwrap())).await;
    assert!(matches!(start(json!(2)).await, Err(Error::Conflict(_))));
    assert_eq!(lab.key("n").await, "1");
}

async fn retention_frees_what_was_used_and_keeps_failed_runs(lab: Lab) {
    let failed = lab.run("- { id: a, fail: no }").await;
    lab.deploy("flow", "- { id: a, uses: add.add-one, with: { n: 1 }, cache: { for: 1s } }").await;
    let before = lab.stored().await;
    for _ in 0..2 {
        lab.finished(&lab.start("flow", json!({})).await).await;
    }
    assert_ne!(lab.stored().await, before);
    lab.set_policy("[limits]\nkeep = '200ms'").await;
    let lab = lab.restart().await;
    until("all that they used is free", async || (lab.stored().await == before).then_some(())).await;
    has!(lab.tenant.runs(&Default::default()).await.unwrap().runs, [{ "id": failed["id"] }]);
}

async fn a_handle_tells_what_the_store_holds(lab: Lab) {
    lab.deploy("waits", "- { id: a, wait: { signal: go, timeout: 1h } }").await;
    lab.deploy("ends", "- { id: a, set: { n: 1 } }").await;
    for (flow, status) in [("waits", RunStatus::Waiting), ("ends", RunStatus::Completed)] {
        for limit in [Duration::ZERO, Duration::from_millis(20)] {
            let run = lab.tenant.start(flow, &json!({ "n": 1 })).await.unwrap().wait(limit).await.unwrap();
            assert_eq!(run.status, status);
            assert_eq!(json!(run), json!(lab.tenant.run(&run.id).await.unwrap()));
        }
    }
}

//! `stepbox backtest`, and `Tenant::backtest`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stepbox::{Backtest, RunFilter};
use stepbox_tests::{Lab, Mock, Server, format_2, has};

use crate::stores::on_both;

on_both! { a_changed_threshold_finds_exactly_the_runs_that_it_affects }

const ORDER: &str = "
    input: { n: u32 }
    steps:
      - { id: total, uses: add.add-one, with: { n: '{input.n}' } }
      - { id: count, uses: add-count.add-one, with: { n: '{steps.total}' }, compensate: { uses: add-key.add-one, with: { n: 0 } } }
      - { id: approval, if: steps.total > 10, wait: { signal: approval, type: bool, timeout: 3d } }
      - { id: declined, if: has(steps.approval) && !steps.approval, fail: declined }
      - { id: tell, emit: { event: paid, payload: '{steps.total}' } }
    output: '{steps.total}'";

/// Tries `flow` on the runs of `lab`, from a host in memory.
async fn backtest(lab: &Lab, flow: &str) -> Backtest {
    let candidate = Lab::open(tempfile::tempdir().unwrap(), lab.tenant.policy(), |builder| builder.in_memory()).await;
    candidate.deploy("flow", &format_2(flow)).await;
    candidate.tenant.backtest("flow", &lab.tenant, &RunFilter::default()).await.unwrap()
}

fn changed(report: &Backtest) -> BTreeSet<&str> {
    report.changed.iter().flat_map(|group| &group.runs).map(|run| run.id.as_str()).collect()
}

async fn a_changed_threshold_finds_exactly_the_runs_that_it_affects(lab: Lab) {
    lab.deploy("flow", &format_2(ORDER)).await;
    let mut ids = Vec::new();
    for n in 0..22 {
        let id = lab.start("flow", json!({ "n": n })).await;
        if n >= 10 {
            lab.reaches(&id, json!({ "status": "waiting" })).await;
        }
        match n % 4 {
            _ if n < 10 => {}
            0 => lab.tenant.cancel(&id).await.unwrap(),
            1 | 2 => lab.tenant.signal(&id, "approval", json!(n % 4 == 1)).await.unwrap(),
            _ => {}
        }
        if n < 10 || n % 4 != 3 {
            lab.finished(&id).await;
        }
        ids.push(id);
    }
    let stored = lab.stored().await;

    let same = backtest(&lab, ORDER).await;
    has!(same, { "runs": 22, "same": 22, "changed": [], "unjudged": [], "fuelAfter": same.fuel_before });
    assert!(same.fuel_before > 0);

    let lower = backtest(&lab, &ORDER.replace("> 10", "> 7")).await;
    assert_eq!(changed(&lower), ids[7..10].iter().map(String::as_str).collect());
    has!(lower.changed, [{ "step": "approval", "reason": "would run, and was skipped" }]);

    let higher = backtest(&lab, &ORDER.replace("> 10", "> 14")).await;
    assert_eq!(changed(&higher), ids[10..14].iter().map(String::as_str).collect());
    has!(higher, { "same": 18, "changed": [{ "step": "approval", "reason": "would be skipped, and ran" }] });

    let other_write = backtest(&lab, &ORDER.replace("n: '{steps.total}'", "n: '{input.n}'")).await;
    has!(other_write.changed, [{ "step": "count", "reason": "would write something else" }]);
    has!(other_write.changed[0].runs[0], { "id": ids[21], "detail": "`with.n` from 22 to 21" });

    let other_output = backtest(&lab, &ORDER.replace("output: '{steps.total}'", "output: '{input.n}'")).await;
    has!(other_output.changed, [{ "step": null, "reason": "would have another output" }]);
    assert_eq!(lab.stored().await, stored);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_read_or_failed_is_answered_from_the_history_and_the_rest_is_not_judged() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let flow = "
        - { id: ask, http: { url: '{vars.api}/a' }, retry: { count: 1, every: 1ms } }
        - { id: paid, wait: { event: payment, since: 1h } }
        - { id: each, forEach: [1, 2], http: { method: POST, url: '{vars.api}/b', json: ['{item}', '{steps.paid}'] } }";
    mock.script("/a", 503, Value::Null);
    lab.tenant.publish("payment", "", &7).await.unwrap();
    has!(lab.run(&format_2(flow)).await, { "status": "completed" });
    let requests = mock.seen().len();

    has!(backtest(&lab, flow).await, { "same": 1 });
    let without_retry = backtest(&lab, &flow.replace(", retry: { count: 1, every: 1ms }", "")).await;
    has!(without_retry.changed, [{ "step": "ask", "reason": "~would be failed (http-503)", "writes": { "each": -2 } }]);
    has!(backtest(&lab, &flow.replace("/a", "/other")).await, { "changed": [], "unjudged": [{ "step": "ask" }] });
    let with_key =
        backtest(&lab, &format!("{flow}\n        - {{ id: key, uses: add-key.add-one, with: {{ n: 1 }} }}")).await;
    has!(with_key, { "changed": [{ "step": "key", "writes": { "key": 1 } }], "effectsAdded": ["kv-write"] });
    assert_eq!(mock.seen().len(), requests);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_tries_a_file_on_a_servers_runs_and_does_not_judge_chance() {
    let server = Server::start("", &[]).await;
    let script = "export const price = (n: number) => (n > 2 ? Math.random() : n * 2);";
    let flow = "format: 2\nname: flow\ncomponents: { step: step.ts }\nsteps: [{ id: price, uses: step.price, with: { n: '{input}' } }]\noutput: '{steps.price}'";
    server.cli.write("step.ts", script).write("flow.yaml", flow);
    server.command(&["deploy", "flow.yaml"]).exits(0);
    for n in 0..4 {
        server.run("flow", json!(n)).await;
    }
    let chance = json!([{ "step": "price", "reason": "~random" }]);
    has!(server.command(&["backtest", "flow.yaml", "--json"]).exits(0).json(), { "runs": 4, "same": 3, "unjudged": chance });

    server.cli.write("step.ts", script.replace("n * 2", "n * n"));
    let said = server.command(&["backtest", "flow.yaml", "--last", "3"]).exits(1).out;
    assert!(
        said.contains("The same: 1. Changed: 1. Not judged: 1.") && said.contains("`output` from 2 to 1"),
        "{said}"
    );
    assert_eq!(server.get("/v1/flows/flow").await["version"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_would_take_its_answer_in_another_way_is_never_the_same() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let flow = "
        input: { n: u32 = 1 }
        steps:
          - { id: gone, http: { url: '{vars.api}/gone', accept: [404] } }
          - { id: typed, http: { url: '{vars.api}/slow', type: { id: string } }, limits: { timeout: 25s } }
          - { id: down, http: { url: '{vars.api}/down' }, fallback: { http: { url: '{vars.api}/old' } } }
          - { id: last, http: { url: '{vars.api}/last' }, classify: { http-410: defect } }";
    for (path, status) in [("/gone", 404), ("/down", 503), ("/last", 410)] {
        mock.script(path, status, Value::Null);
    }
    has!(lab.run(&format_2(flow)).await, { "status": "parked" });
    has!(backtest(&lab, flow).await, { "same": 1 });
    has!(backtest(&lab, &flow.replace(", accept: [404]", "")).await.changed, [{ "step": "gone", "reason": "~failed (http-404)" }]);
    let changes = [
        ("/last' }", "/last', accept: [410] }", json!("last")),
        ("{ id: string }", "{ id: string, more: option<u32> }", json!("typed")),
        ("timeout: 25s", "timeout: 1ms", json!("typed")),
        ("/old", "/new", json!("down.fallback")),
        (", classify: { http-410: defect }", "", json!("last")),
        ("u32 = 1", "u32 = 2", Value::Null),
    ];
    for (before, now, step) in changes {
        has!(backtest(&lab, &flow.replace(before, now)).await, { "same": 0, "unjudged": [{ "step": step }] });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waits_are_answered_when_and_where_they_were() {
    let lab = Lab::local().await;
    let flow = "
        deadline: 1m
        steps:
          - { id: paid, wait: { event: payment, timeout: 300ms, onTimeout: nag }, next: asked }
          - { id: nag, emit: { event: reminder }, next: paid }
          - { id: asked, wait: { signal: go, timeout: 300ms, onTimeout: again }, next: end }
          - { id: again, emit: { event: reminder }, next: asked }";
    lab.deploy("flow", &format_2(flow)).await;
    let later = stepbox::StartOptions::default().at(jiff::Timestamp::now() + std::time::Duration::from_millis(1500));
    let id = lab.tenant.start_with("flow", json!({}), later).await.unwrap().id().to_owned();
    let has_visited =
        async |step: &str| lab.tenant.run(&id).await.unwrap().steps.iter().any(|visit| visit.id == step).then_some(());
    stepbox_tests::until("it nags", async || has_visited("nag").await).await;
    lab.tenant.publish("payment", "", &1).await.unwrap();
    stepbox_tests::until("it asks again", async || has_visited("again").await).await;
    lab.tenant.signal(&id, "go", Value::Null).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed" });
    has!(backtest(&lab, flow).await, { "same": 1 });
}

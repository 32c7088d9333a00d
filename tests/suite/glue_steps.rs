//! `if`, defaults, `output`, fan-outs of flows, `tolerate`, `failFast`, `effects` and mail in HTML.

use serde_json::{Value, json};
use stepbox_tests::{Cli, Helper, Lab, Mock, format_2, free_port, has};

use crate::stores::on_both;

on_both! {
    a_skipped_step_has_no_output_even_if_an_earlier_visit_had
    defaults_and_output_hold_for_a_run_and_for_a_child
    each_item_has_its_own_child_across_a_restart
    the_first_failure_stops_the_other_branches
}

async fn run(lab: &Lab, text: &str, input: Value) -> Value {
    lab.deploy("flow", &format_2(text)).await;
    lab.finished(&lab.start("flow", input).await).await
}

async fn a_skipped_step_has_no_output_even_if_an_earlier_visit_had(lab: Lab) {
    let text = "
        - { id: begin, set: { round: 0, seen: [] } }
        - { id: add, if: record.round == 0, uses: add.add-one, with: { n: 1 } }
        - { id: both, if: record.round == 0, parallel: { branches: { x: [{ id: inner, uses: add.add-one, with: { n: 2 } }] } } }
        - { id: note, set: { round: '{record.round + 1}', seen: '{record.seen + [steps.add ?? 0, steps.inner ?? 0]}' } }
        - { id: never, if: record.round > 5, fail: no }
        - { id: again, if: record.round < 2, choose: [], else: add }";
    let run = run(&lab, text, json!({})).await;
    has!(run, { "status": "completed", "record": { "seen": [2, 3, 0, 0] } });
    let skipped = run["steps"].as_array().unwrap().iter().filter(|step| step["status"] == "skipped");
    assert_eq!(skipped.map(|step| &step["id"]).collect::<Vec<_>>(), ["never", "add", "both", "never", "again"]);
}

async fn defaults_and_output_hold_for_a_run_and_for_a_child(lab: Lab) {
    let child = "
        format: 2
        name: child
        input: { n: u32 = 2, label: 'string = 1.10', cap: 'option<u8> = 9', page: { size: u8 = 5 } }
        steps: [{ id: a, set: { scratch: 1 } }]
        output: { total: '{input.n * input.page.size}', label: '{input.label}', cap: '{input.cap}' }";
    lab.deploy("child", child).await;
    let alone = lab.finished(&lab.start("child", json!({ "n": null, "cap": null })).await).await;
    assert_eq!(alone["output"], json!({ "total": 10, "label": "1.10", "cap": null }));

    let parent =
        "flows: { child: '' }\nsteps: [{ id: a, flow: child, with: { n: 3 } }]\noutput: ['{steps.a}', '{input.big}']";
    let id = run(&lab, parent, json!({ "big": "x".repeat(50_000) })).await["id"].take();
    let stored = lab.restart().await.finished(id.as_str().unwrap()).await;
    assert_eq!(stored["output"], json!([{ "total": 15, "label": "1.10", "cap": 9 }, "x".repeat(50_000)]));
}

#[tokio::test]
async fn an_output_that_fails_unwinds_the_run() {
    let lab = Lab::local().await;
    let text = "
        steps: [{ id: a, uses: keys.run, with: { ops: [[add, n, 1]] }, compensate: { uses: keys.run, with: { ops: [[add, n, -1]] } } }]
        output: '{1 / input.n}'";
    let error = json!({ "step": "output", "code": "expression" });
    has!(run(&lab, text, json!({ "n": 0 })).await, { "status": "failed", "output": null, "error": error });
    assert_eq!(lab.key("n").await, "0");
}

#[test]
fn the_command_line_prints_the_output_with_all_its_digits() {
    let text = "steps: [{ id: a, if: 'false', set: { scratch: 1 } }]\noutput: '{input.n}'";
    let cli = Cli::default();
    let said = cli.write("flow.yaml", format_2(text)).run(&["run", "flow.yaml", "--input", r#"{"n": 1.10}"#]).exits(0);
    assert_eq!(said.out.trim(), "1.10");
    assert!(said.err.contains("a: skipped"), "{}", said.err);
}

const ITEM: &str = "
    format: 2
    name: item
    components: { keys: '' }
    input: { n: u32 }
    steps:
      - { id: take, uses: keys.run, with: { ops: [[add, taken, 1]] }, compensate: { uses: keys.run, with: { ops: [[add, taken, -1]] } } }
      - { id: hold, if: input.n == 9, wait: { signal: go } }
      - { id: odd, if: input.n == 1, fail: { code: odd, message: 'item {input.n}' } }
    output: '{input.n * 10}'";

fn each_item(keys: &str) -> String {
    let step = format!("{{ id: each, forEach: '{{input}}', flow: item, with: {{ n: '{{item}}' }}, {keys} }}");
    format!("flows: {{ item: '' }}\nsteps: [{step}]\noutput: '{{steps.each}}'")
}

async fn each_item_has_its_own_child_across_a_restart(lab: Lab) {
    lab.deploy("item", ITEM).await;
    lab.deploy("flow", &format_2(&each_item("tolerate: 1, concurrency: 3"))).await;
    let id = lab.start("flow", json!([9, 1, 2, 9])).await;
    lab.reaches(&id, json!({ "status": "waiting", "awaiting": ["go", "go"] })).await;
    let lab = lab.restart().await;
    for _ in 0..2 {
        lab.tenant.signal(&id, "go", json!(null)).await.unwrap();
    }
    let done = lab.finished(&id).await;
    has!(done["output"], [{ "ok": 90 }, { "err": { "code": "odd", "step": "each/odd", "message": "item 1" } }, { "ok": 20 }, { "ok": 90 }]);
    let failed = done["steps"].as_array().unwrap().iter().filter(|step| step["status"] == "failed");
    has!(failed.collect::<Vec<_>>(), [{ "id": "each", "item": 1 }, { "id": "each/odd", "item": 1 }]);
    assert_eq!(lab.key("taken").await, "3");
}

#[tokio::test]
async fn one_failure_past_the_tolerance_fails_the_step_and_undoes_every_child() {
    let lab = Lab::local().await;
    lab.deploy("item", ITEM).await;
    for (keys, items, status) in [
        ("", json!([2, 1, 2]), "failed"),
        ("tolerate: 1", json!([1, 2, 1]), "failed"),
        ("tolerate: 49%", json!([1, 2]), "failed"),
        ("tolerate: 50%", json!([1, 2]), "completed"),
    ] {
        has!(run(&lab, &each_item(keys), items).await, { "status": status });
    }
    assert_eq!(lab.key("taken").await, "1");
}

async fn the_first_failure_stops_the_other_branches(lab: Lab) {
    let text = "
        - id: both
          parallel:
            failFast: true
            branches:
              slow: [{ id: slow, wait: { for: 1h } }]
              asks: [{ id: asks, wait: { signal: go } }, { id: refuses, fail: { code: refused, message: no } }]
          onError: sorry
          next: end
        - { id: sorry, set: { why: '{error.code} at {error.step}' } }";
    let id = lab.begin(&format_2(text)).await;
    lab.tenant.signal(&id, "go", json!(null)).await.unwrap();
    let statuses = json!([{ "status": "failed" }, { "status": "cancelled" }, { "status": "succeeded" }, { "status": "failed" }, {}]);
    has!(lab.finished(&id).await, { "status": "completed", "record": { "why": "refused at refuses" }, "steps": statuses });
}

#[tokio::test]
async fn a_resume_goes_on_with_the_branches_that_a_failure_stopped() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    mock.script("/", 401, json!(null));
    let branches = "x: [{ id: asks, wait: { signal: go } }], y: [{ id: get, http: { url: '{vars.api}' } }]";
    let failed =
        run(&lab, &format!("- {{ id: both, failFast: true, parallel: {{ branches: {{ {branches} }} }} }}"), json!({}))
            .await;
    has!(failed, { "status": "failed", "error": { "code": "http-401" } });
    let id = failed["id"].as_str().unwrap();
    lab.tenant.resume(id, false).await.unwrap();
    lab.tenant.signal(id, "go", json!(1)).await.unwrap();
    has!(lab.finished(id).await["steps"][0], { "status": "succeeded", "output": { "x": 1, "y": { "status": 200 } } });
}

#[tokio::test]
async fn effects_narrow_a_step_and_the_host_holds_it_to_them() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let call = async |guest: &str, effects: &str, op: Value| {
        // Neither key would pass the checker without `effects`.
        let keys = format!("effects: [{effects}], retry: {{ count: 1, every: 1ms }}, cache: {{ for: 1h }}");
        let text = format!("- {{ id: a, uses: {guest}.run, with: '{{input}}', {keys} }}");
        run(&lab, &text, json!({ "ops": [op] })).await["steps"][0].take()
    };
    has!(call("outside", "http-read", json!(["fetch", mock.url])).await, { "status": "succeeded" });
    has!(call("outside", "kv-read", json!(["get", "k"])).await, { "status": "succeeded" });
    for op in [
        json!(["post", mock.url, ""]),
        json!(["set", "k", "v"]),
        json!(["add", "k", 1]),
        json!(["delete", "k"]),
        json!(["get", "k"]),
        json!(["read", "data/a"]),
        json!(["write", "data/a", "x"]),
        json!(["mail", "a@example.com", "s", "b"]),
        json!(["secret", "s"]),
    ] {
        has!(call("outside", "http-read", op).await["error"], { "code": "denied", "message": "~the step's `effects` do not have" });
    }
    has!(call("outside", "", json!(["fetch", mock.url])).await["error"], { "code": "denied" });
    has!(call("stages", "", json!(["try", ["append", []]])).await["error"], { "code": "denied" });
    has!(mock.seen(), [{ "method": "GET" }]);
}

#[tokio::test]
async fn a_mail_has_html_with_its_values_escaped_and_goes_to_its_copies() {
    let port = free_port();
    let lab =
        Lab::new(&format!("effects = ['mail']\n[mail]\nurl = 'smtp://127.0.0.1:{port}'\nfrom = 'orders@example.com'"))
            .await;
    let server = Helper::start("smtp", port, lab.path()).await;
    let text = "
        - id: a
          notify:
            to: ada@example.com
            cc: [bo@example.com, ada@example.com]
            replyTo: Help <help@example.com>
            subject: Hello
            body: 'Dear {input.name}'
            html: '<b>{input.name}</b>'";
    has!(run(&lab, text, json!({ "name": "<i>\"&'" })).await, { "status": "completed" });
    has!(server.mail(), [{
        "to": ["ada@example.com", "bo@example.com"],
        "headers": { "cc": "~bo@example.com", "reply-to": "Help <help@example.com>", "content-type": "~multipart/alternative" },
        "body": "~Dear <i>\"&'",
        "html": "~<b>&lt;i&gt;&quot;&amp;&#x27;</b>",
    }]);
}

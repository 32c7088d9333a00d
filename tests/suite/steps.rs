//! The kinds of step that steer a run: waits, branches, fan-outs, children and loops.

use serde_json::json;
use stepbox::Error;
use stepbox_tests::{Lab, has};

#[tokio::test]
async fn signals_are_typed_may_come_early_and_time_out() {
    let lab = Lab::local().await;
    let steps = "
        - { id: first, wait: { signal: open } }
        - { id: second, wait: { signal: count, type: u8 } }
        - { id: third, wait: { signal: never, timeout: 300ms, onTimeout: late }, next: end }
        - { id: late, set: { count: '{steps.second}' } }
        - { id: past, wait: { until: '2020-01-01T00:00:00Z' } }
        - { id: last, wait: { signal: never, timeout: 1ms } }";
    let id = lab.begin(steps).await;
    assert!(matches!(lab.tenant.signal(&id, "count", json!("x")).await, Err(Error::Invalid(_))));
    assert!(matches!(lab.tenant.signal(&id, "cuont", json!(1)).await, Err(Error::NotFound(_))));
    lab.tenant.signal(&id, "count", json!(7)).await.unwrap();
    has!(lab.tenant.run(&id).await.unwrap(), { "status": "waiting", "awaiting": ["open"] });
    let lab = lab.restart().await;
    lab.tenant.signal(&id, "open", json!(null)).await.unwrap();
    has!(lab.finished(&id).await, { "status": "failed", "record": { "count": 7 }, "error": { "step": "last", "code": "timeout" } });
}

#[tokio::test]
async fn all_lets_every_branch_settle_and_any_drops_the_rest() {
    let lab = Lab::local().await;
    let steps = "
        - id: race
          parallel: { join: any, branches: { slow: [{ id: a, uses: probe.sleep, with: { ms: 3600000 } }], quick: [{ id: b, uses: probe.flaky, with: { until: 0 } }] } }
        - id: both
          parallel:
            branches:
              fails: [{ id: c, fail: no }]
              late:
                - { id: d, wait: { for: 50ms } }
                - { id: e, uses: keys.run, with: { ops: [[add, n, 1]] }, compensate: { uses: keys.run, with: { ops: [[add, n, -1]] } } }";
    let run = lab.run(steps).await;
    let statuses = ["succeeded", "cancelled", "succeeded", "failed", "failed", "succeeded", "compensated"]
        .map(|status| json!({ "status": status }));
    has!(run, { "status": "failed", "steps": statuses });
    assert_eq!((&run["steps"][0]["output"], lab.key("n").await), (&json!(1), json!("0")));
}

#[tokio::test]
async fn each_item_has_its_own_retries_fallback_and_compensation() {
    let lab = Lab::local().await;
    let steps = "
        - { id: a, forEach: [1, 2, 9], uses: probe.flaky, with: { until: '{item}' }, retry: { count: 1, every: 1ms }, fallback: { value: 0 } }
        - { id: b, set: { results: '{steps.a}' } }
        - id: c
          forEach: [[add, n, 1], [add, n, 1], [fail, permanent], [add, n, 1]]
          concurrency: 1
          uses: keys.run
          with: { ops: ['{item}'] }
          compensate: { uses: keys.run, with: { ops: [[add, undone, 1]] } }";
    has!(lab.run(steps).await, { "status": "failed", "record": { "results": [1, 2, 0] }, "stepCount": 7 });
    assert_eq!([lab.key("n").await, lab.key("undone").await], ["2", "2"]);
}

#[tokio::test]
async fn a_childs_record_is_its_output_and_its_compensations_join_the_parents() {
    let lab = Lab::local().await;
    let child = "
        input: { by: u8 }
        steps:
          - { id: a, uses: keys.run, with: { ops: [[add, n, '{input.by}']] }, compensate: { uses: keys.run, with: { ops: [[delete, n]] } } }
          - { id: b, set: { total: '{steps.a.0}' } }";
    lab.deploy("child", child).await;
    let id = lab.begin("flows: { child: '' }\nsteps: [{ id: call, flow: child, with: { by: 5 } }, { id: go, wait: { signal: go } }, { id: stop, fail: '{steps.call.total}' }]").await;
    lab.deploy("child", "- { id: other, fail: 'a later version' }").await;
    let lab = lab.restart().await;
    lab.tenant.signal(&id, "go", json!(1)).await.unwrap();
    has!(lab.finished(&id).await, { "error": { "message": "5" }, "steps": [{}, { "id": "call/a", "status": "compensated" }, {}, {}, {}] });
    assert_eq!(lab.key("n").await, json!(null));
}

#[tokio::test]
async fn the_policy_bounds_a_loop_and_its_history_is_paged() {
    let lab = Lab::new("[limits]\nvisits = 1500").await;
    let run = lab.run("- { id: again, set: { n: 1 }, next: again }").await;
    has!(run, { "status": "parked", "error": { "code": "visits" }, "stepCount": 1500 });
    assert_eq!((run["steps"].as_array().unwrap().len(), &run["steps"][0]["visit"]), (1000, &json!(501)));
    has!(lab.tenant.steps(run["id"].as_str().unwrap(), 0, 2).await.unwrap(), [{ "visit": 1 }, { "visit": 2 }]);
}

#[tokio::test]
async fn what_a_child_does_under_finally_is_not_undone() {
    let lab = Lab::local().await;
    lab.deploy("tidy", "- { id: a, uses: keys.run, with: { ops: [[add, n, 1]] }, compensate: { uses: keys.run, with: { ops: [[add, n, -1]] } } }").await;
    let run = lab.run("flows: { tidy: '' }\nsteps: [{ id: a, fail: no }]\nfinally: [{ id: b, flow: tidy }, { id: c, uses: probe.sleep, with: { ms: 1 } }]").await;
    assert_eq!((&run["status"], lab.key("n").await), (&json!("failed"), json!("1")));
}

#[tokio::test]
async fn one_resume_tries_every_failed_item_again() {
    let lab = Lab::local().await;
    let id = lab.begin("- { id: a, forEach: [0, 1, 2], uses: keys.run, with: { ops: [[before, 2, [trap]]] } }").await;
    has!(lab.finished(&id).await, { "status": "parked" });
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed" });
}

#[tokio::test]
async fn child_flows_cannot_make_a_type_vast() {
    let lab = Lab::local().await;
    lab.deploy("f0", "- { id: a, set: { n: 1 } }").await;
    let fields: serde_json::Value = (0..100).map(|n| (format!("f{n}"), "{steps.c}")).collect();
    for n in 1..8 {
        let steps = format!("[{{ id: c, flow: f{} }}, {{ id: s, set: {fields} }}]", n - 1);
        lab.deploy(&format!("f{n}"), &format!("flows: {{ f{}: '' }}\nsteps: {steps}", n - 1)).await;
    }
    let wrong = lab.try_deploy("top", "flows: { f7: '' }\nsteps: [{ id: c, flow: f7 }, { id: d, uses: add.add-one, with: { n: ['{steps.c}', '{steps.c}'] } }]").await;
    assert!(wrong.unwrap_err().to_string().contains("type-mismatch"));
}

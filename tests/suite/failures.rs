//! Classes, retries, fallbacks and routes.

use serde_json::json;
use stepbox_tests::{Lab, has};

#[tokio::test]
async fn the_class_decides_retries_and_the_ending() {
    let lab = Lab::local().await;
    for (class, attempts, status) in [("temporary", 4, "failed"), ("defect", 1, "parked"), ("permanent", 1, "failed")] {
        let run = lab
            .run(&format!(
                "- {{ id: a, uses: keys.run, with: {{ ops: [[fail, {class}]] }}, retry: {{ count: 3, every: 1ms }} }}"
            ))
            .await;
        has!(run, { "status": status, "error": { "step": "a", "class": class }, "steps": [{ "attempts": vec![json!({}); attempts] }] });
    }
}

#[tokio::test]
async fn someone_elses_error_type_is_temporary_until_it_is_classified() {
    let (lab, keys) = (Lab::local().await, "retry: { count: 1, every: 1ms }, classify: { declined: permanent }");
    has!(lab.call("probe.foreign", json!({ "declined": false }), keys).await, { "attempts": [{}, {}], "error": { "code": "busy" } });
    let declined = lab.call("probe.foreign", json!({ "declined": true }), keys).await;
    has!(declined, { "attempts": [{}], "error": { "class": "permanent", "code": "declined", "message": "~no funds" } });
}

#[tokio::test]
async fn a_failure_can_lengthen_a_wait_past_its_cap() {
    let lab = Lab::local().await;
    let id = lab.begin("- { id: a, uses: keys.run, with: { ops: [[fail, temporary, 3600000]] }, retry: { count: 1, every: 1ms, maxEvery: 1s } }").await;
    let run = lab.reaches(&id, json!({ "status": "waiting" })).await;
    let next: jiff::Timestamp = run["steps"][0]["nextAttemptAt"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_until(next).as_mins() > 50);
}

#[tokio::test]
async fn a_fallback_is_asked_once_for_its_classes_and_its_failure_leaves_the_steps_own() {
    let lab = Lab::local().await;
    let flaky = async |keys| lab.call("probe.flaky", json!({ "until": 9 }), keys).await;
    has!(flaky("retry: { count: 1, every: 1ms }, fallback: { value: 5 }").await, { "status": "degraded", "output": 5, "attempts": [{}, {}] });
    has!(flaky("fallback: { value: 5, classes: [defect] }").await, { "status": "failed", "fallback": null });
    let both = flaky("fallback: { uses: probe.spin, with: {}, limits: { fuel: 1000 } }").await;
    has!(both, { "status": "failed", "error": { "code": "flaky" }, "fallback": { "error": { "code": "fuel" } } });
}

#[tokio::test]
async fn a_routed_failure_is_on_the_record_and_unwinds_nothing() {
    let lab = Lab::local().await;
    let steps = "
        defaults: { retry: { count: 1, every: 1ms } }
        steps:
          - { id: a, uses: keys.run, with: { ops: [[add, n, 1]] }, compensate: { uses: keys.run, with: { ops: [[add, n, -1]] } } }
          - { id: b, uses: probe.flaky, with: { until: 9 }, onError: which, next: end }
          - { id: which, choose: [{ value: '{error.code}', equals: flaky, next: note }], else: end }
          - id: note
            set:
              message: {error}
              step: {error.step}
              literal: { error: null }";
    let run = lab.run(steps).await;
    has!(run, { "status": "completed", "error": { "step": "b" }, "record": { "message": "attempt 2 failed", "step": "b", "literal": { "error": null } } });
    assert_eq!(lab.key("n").await, "1");
}

#[tokio::test]
async fn every_attempt_gets_a_fresh_instance() {
    let lab = Lab::local().await;
    let counter = r#"(component
      (core module $m (memory 1) (func (export "f") (result i32)
        (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (i32.const 1))) (i32.load (i32.const 0))))
      (core instance $i (instantiate $m))
      (func (export "f") (result u32) (canon lift (core func $i "f"))))"#;
    lab.tenant.upload("counter", counter).await.unwrap();
    let steps =
        "[{ id: a, uses: counter.f, forEach: [0, 0, 0], concurrency: 1 }, { id: b, set: { counts: '{steps.a}' } }]";
    has!(lab.run(&format!("components: {{ counter: '' }}\nsteps: {steps}")).await["record"], { "counts": [1, 1, 1] });
}

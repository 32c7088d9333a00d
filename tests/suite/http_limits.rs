//! `rate` and `concurrency` on an `[[http]]` entry.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use stepbox_tests::{Lab, Mock, has};

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_waits_for_its_turn_uses_no_time_and_is_not_in_doubt() {
    let mock = Mock::start().await;
    let policy = format!("{}concurrency = 1\n", mock.policy());
    let lab = Lab::new(&policy).await;
    lab.deploy("holds", "format: 2\nsteps: [{ id: a, http: { url: '{vars.api}/held' } }]").await;
    lab.deploy(
        "waits",
        "- { id: a, uses: outside.run, with: { ops: [[post, '{vars.api}/pay', x]] }, limits: { timeout: 1s } }",
    )
    .await;
    lab.start("holds", json!({})).await;
    mock.has_seen("/held").await;
    lab.set_policy(&policy).await;
    let (patient, cancelled) = (lab.start("waits", json!({})).await, lab.start("waits", json!({})).await);

    tokio::time::sleep(Duration::from_millis(1500)).await;
    lab.tenant.cancel(&cancelled).await.unwrap();
    has!(lab.finished(&cancelled).await, { "status": "cancelled", "unsettled": [] });
    assert_eq!(mock.paths(), ["/held"]);
    mock.release();
    has!(lab.finished(&patient).await, { "status": "completed", "steps": [{ "attempts": [{ "error": null }] }] });

    mock.script_raw("/order", 303, &[("location", "/receipt")], b"");
    has!(lab.run("format: 2\nsteps: [{ id: a, http: { method: POST, url: '{vars.api}/order' } }]").await, { "status": "completed" });
    assert_eq!(mock.paths(), ["/held", "/pay", "/order", "/receipt"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_holds_retries_too() {
    let mock = Mock::start().await;
    mock.answer_with(503);
    let lab = Lab::new(&format!("{}rate = '20/s'\n", mock.policy())).await;
    lab.deploy("flow", "format: 2\nsteps: [{ id: a, http: { url: '{vars.api}/' }, retry: { count: 2, every: 1ms } }]")
        .await;
    let began = Instant::now();
    for run in join_all((0..7).map(async |_| lab.finished(&lab.start("flow", json!({})).await).await)).await {
        has!(run, { "error": { "code": "http-503" }, "steps": [{ "attempts": [{}, {}, {}] }] });
    }
    assert!(mock.seen().len() == 21 && began.elapsed() >= Duration::from_millis(990));
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_wait_for_a_slow_origin_leave_the_tenants_slots_to_others() {
    let mock = Mock::start().await;
    let lab = Lab::new(&format!(
        "{}concurrency = 50\nrate = '1/m'\n[limits]\nconcurrency = 4\ntimeout = '5m'\n",
        mock.policy()
    ))
    .await;
    lab.deploy("holds", "format: 2\nsteps: [{ id: a, http: { url: '{vars.api}/held' } }]").await;
    join_all((0..10).map(|_| lab.start("holds", json!({})))).await;
    mock.has_seen("/held").await;
    has!(lab.call("add.add-one", json!({ "n": 1 }), "").await, { "output": 2 });
    mock.release();
}

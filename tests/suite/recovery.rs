//! Unwinding, restarts, doubt, and what people do about them.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use stepbox::{Error, RunFilter, Verdict};
use stepbox_tests::{Lab, Mock, Server, crash, has, simulation};

/// A step that posts to `/NAME`, and is undone by a post to `/UNDO`.
fn post(name: &str, undo: &str) -> String {
    let call = |path| format!("uses: outside.run, with: {{ ops: [[post, '{{vars.api}}/{path}', '']] }}");
    format!("{{ id: {name}, {}, compensate: {{ {}, idempotent: true }} }}", call(name), call(undo))
}

#[test]
fn the_rules_hold_in_a_quick_simulation() {
    let tally = simulation::run(0.., 6000);
    for thing in [
        "completed",
        "failed",
        "cancelled",
        "parked",
        "crash",
        "failed commit",
        "conflict",
        "fallback",
        "compensation",
        "operation",
        "predicted ending",
    ] {
        assert!(tally.met.get(thing) > Some(&20), "the schedules hardly reach `{thing}`: {tally:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_hold_when_the_real_binary_is_killed() {
    let statuses = crash::kill_repeatedly(5, 1).await;
    assert!(statuses.contains_key("completed") && statuses.contains_key("failed"), "{statuses:?}");
}

#[tokio::test]
async fn a_restart_keeps_the_count_of_attempts() {
    let lab = Lab::local().await;
    let id = lab
        .begin("- { id: a, uses: probe.flaky, with: { until: 9 }, retry: { count: 2, every: 10ms, backoff: 100 } }")
        .await;
    lab.reaches(&id, json!({ "status": "waiting", "steps": [{ "attempts": [{}, {}] }] })).await;
    has!(lab.restart().await.finished(&id).await, { "status": "failed", "steps": [{ "attempts": [{}, {}, {}] }] });
}

#[tokio::test]
async fn a_cancel_ends_an_hours_backoff_at_once_and_finally_still_runs() {
    let lab = Lab::local().await;
    let steps = "steps: [{ id: a, uses: probe.flaky, with: { until: 9 }, retry: { count: 2, every: 1h } }]\nfinally: [{ id: z, set: { was: '{run.status}' } }]";
    let id = lab.begin(steps).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;
    lab.tenant.cancel(&id).await.unwrap();
    has!(lab.tenant.run(&id).await.unwrap(), { "status": "cancelled", "record": { "was": "cancelled" }, "steps": [{ "attempts": [{}] }, {}] });
    assert!(matches!(lab.tenant.cancel(&id).await, Err(Error::Conflict(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_in_the_third_step_and_a_crash_while_unwinding_undo_the_second_and_then_the_first() {
    let mock = Mock::start().await;
    let mut server = Server::start(&mock.policy(), &[]).await;
    let third = "{ id: third, uses: reads.run, with: { ops: [[fetch, '{vars.api}/drip']] } }";
    server.deploy("saga", &format!("[{}, {}, {third}]", post("first", "undo-first"), post("second", "held"))).await;
    let id = server.begin("saga", json!({})).await;
    mock.has_seen("/drip").await;
    server.send(&format!("POST /v1/runs/{id}/cancel"), "").await.is(200);
    mock.has_seen("/held").await;
    server.process.stop(Signal::KILL).await;
    mock.release();
    server.start_again().await;
    let run = server.get(&format!("/v1/runs/{id}?wait=2m")).await;
    has!(run, { "status": "cancelled", "steps": [{ "status": "compensated" }, { "status": "compensated" }, { "status": "cancelled" }] });
    assert_eq!(mock.paths(), ["/first", "/second", "/drip", "/held", "/held", "/undo-first"]);
}

#[tokio::test]
async fn a_cancel_lets_an_outside_write_finish_and_then_compensates_it() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let id = lab.begin(&format!("[{}, {}]", post("held", "undo"), post("next", "undo"))).await;
    mock.has_seen("/held").await;
    lab.tenant.cancel(&id).await.unwrap();
    mock.release();
    has!(lab.finished(&id).await, { "status": "cancelled", "unsettled": [], "steps": [{ "status": "compensated" }] });
    assert_eq!(mock.paths(), ["/held", "/undo"]);
}

#[tokio::test]
async fn the_deadline_skips_fallbacks_and_routes() {
    let steps = "deadline: 50ms\nsteps: [{ id: a, uses: probe.sleep, with: { ms: 20000 }, fallback: { value: null }, onError: end }]";
    has!(Lab::local().await.run(steps).await, { "status": "failed", "error": { "code": "deadline" }, "steps": [{ "fallback": null }] });
}

#[tokio::test]
async fn a_write_that_is_cut_short_is_in_doubt_until_a_person_says_what_happened() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let steps = format!(
        "[{}, {{ id: stop, fail: '{{steps.pay}}' }}]",
        post("pay", "undo").replacen("'']]", "''], [before, 2, [trap]]]", 1)
    );
    for (verdict, message, paths) in [
        (Verdict::Succeeded(json!("by hand")), "by hand", &["/pay", "/undo"][..]),
        (Verdict::Failed, "~outcome is unknown", &["/pay"]),
        (Verdict::Retry, "~200", &["/pay", "/pay", "/undo"]),
    ] {
        let (before, id) = (mock.seen().len(), lab.begin(&steps).await);
        let unsettled = json!([{ "step": "pay", "effect": "http-write", "target": format!("POST {}/pay", mock.url) }]);
        has!(lab.finished(&id).await, { "status": "parked", "error": { "code": "in-doubt" }, "unsettled": unsettled });
        assert!(matches!(lab.tenant.resume(&id, false).await, Err(Error::Conflict(_))));
        lab.tenant.resolve(&id, None, verdict).await.unwrap();
        has!(lab.finished(&id).await, { "status": "failed", "error": { "message": message } });
        assert_eq!(mock.paths()[before..], *paths);
    }
}

#[tokio::test]
async fn a_compensation_that_fails_parks_the_run_and_a_failed_run_that_unwound_can_only_be_run_again() {
    let lab = Lab::local().await;
    let undo = "compensate: { uses: keys.run, with: { ops: [[before, 2, [fail, permanent]]] } }";
    let id =
        lab.begin(&format!("[{{ id: a, uses: keys.run, with: {{ ops: [] }}, {undo} }}, {{ id: b, fail: no }}]")).await;
    has!(lab.finished(&id).await, { "status": "parked", "error": { "step": "a" } });
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "status": "failed", "error": { "step": "b" }, "steps": [{ "status": "compensated" }, {}] });
    assert!(lab.tenant.resume(&id, false).await.unwrap_err().to_string().contains("rerun"));
    has!(lab.tenant.rerun(&id).await.unwrap().finished().await.unwrap(), { "origin": id, "status": "parked" });
}

#[tokio::test]
async fn many_runs_are_resumed_at_once_by_their_cause() {
    let lab = Lab::local().await;
    lab.deploy("flow", "- { id: a, uses: keys.run, with: { ops: [[before, 2, '{input}']] } }").await;
    for op in [json!(["trap"]), json!(["trap"]), json!(["fail", "permanent"])] {
        lab.finished(&lab.start("flow", op).await).await;
    }
    let mut filter = RunFilter::default();
    filter.code = Some("trap".into());
    let would = lab.tenant.resume_all(&filter, false, true).await.unwrap().resumed;
    assert_eq!((would.len(), &would), (2, &lab.tenant.resume_all(&filter, false, false).await.unwrap().resumed));
    for id in would {
        has!(lab.finished(&id).await, { "status": "completed" });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_starts_while_recovery_scans_runs_once() {
    const RUNS: usize = 200;
    let mock = Mock::start().await;
    // The header tells the requests of the killed host from those of the next.
    let policy = |host| format!("{}headers.x-host = '{host}'\n[limits]\ntimeout = '5m'\n", mock.policy());
    let mut server = Server::start(&policy("killed"), &[]).await;
    let steps = "
        - { id: a, uses: reads.run, with: { ops: [[fetch, '{vars.api}/held', { x-run: '{run.id}' }]] } }
        - { id: b, uses: keys.run, with: { ops: [[add, n, 1]] } }";
    server.deploy("flow", steps).await;
    let mut ids = join_all((0..RUNS).map(|_| server.begin("flow", json!({})))).await;
    server.process.stop(Signal::KILL).await;
    let abandoned = server.cli.run(&["runs", "list", "--status", "running", "--limit", "1000", "--json"]).exits(0);
    assert_eq!(abandoned.json()["runs"].as_array().unwrap().len(), RUNS, "the scan has less to find than it should");

    server.cli.write("policies/acme.toml", policy("next") + &stepbox_tests::tokens("acme"));
    server.start_again().await;
    // No recovered run can end before all the new ones have started.
    ids.extend(join_all((0..RUNS).map(|_| server.begin("flow", json!({})))).await);
    mock.release();
    for id in &ids {
        has!(server.get(&format!("/v1/runs/{id}?wait=2m")).await, { "status": "completed" });
    }

    let requests = mock.seen().into_iter().filter(|seen| seen.headers["x-host"] == "next");
    let mut attempted: Vec<_> = requests.map(|seen| seen.headers["x-run"].clone()).collect();
    attempted.sort();
    ids.sort();
    assert_eq!(attempted, ids);
    let one_more = server.run("flow", json!({})).await;
    assert_eq!(one_more["steps"][1]["output"][0], 2 * RUNS + 1);
}

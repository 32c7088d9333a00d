//! What is worked out for people: a run's overview, a flow's activity, and what needs attention.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use stepbox::{Error, StepRef, Verdict};
use stepbox_tests::{Lab, Mock, format_2, has};

use crate::stores::on_both;

on_both! {
    a_parked_step_and_its_parked_compensation_are_two_causes
    an_overview_finds_one_failed_item_beyond_the_newest_entries
    activity_counts_one_flows_runs_in_the_period_that_they_started_in
}

async fn an_overview_finds_one_failed_item_beyond_the_newest_entries(lab: Lab) {
    let steps = "
        - { id: nap, wait: { for: 1ms } }
        - { id: ask, wait: { signal: go, timeout: 1ms, onTimeout: each } }
        - { id: each, forEach: '{input.items}', tolerate: 100%, uses: keys.run, with: { ops: ['{item}'] } }";
    lab.deploy("flow", &format_2(steps)).await;
    let fails = |item: u32| item == 42 || item >= 1000;
    let items: Vec<_> = (0..1200).map(|item| if fails(item) { json!(["fail"]) } else { json!(["value", 1]) }).collect();
    let id = lab.start("flow", json!({ "items": items })).await;
    has!(lab.finished(&id).await, { "status": "completed", "stepCount": 1202 });

    let overview = lab.tenant.overview(&id).await.unwrap();
    assert_eq!(
        json!(overview.steps),
        json!([
            { "id": "nap", "place": 0, "outcomes": { "succeeded": 1 } },
            { "id": "ask", "place": 1, "outcomes": { "timed-out": 1 } },
            { "id": "each", "place": 2, "outcomes": { "failed": 201, "succeeded": 999 } },
        ])
    );
    has!(overview.notable[1], { "place": 44, "item": 42, "outcome": "failed", "message": "~failed as" });
    assert_eq!(overview.notable.len(), 1 + 100);
    assert!(matches!(lab.tenant.overview("0000000000000001").await, Err(Error::NotFound(_))));
}

async fn activity_counts_one_flows_runs_in_the_period_that_they_started_in(lab: Lab) {
    let steps = "[{ id: nap, wait: { for: 50ms } }, { id: refuse, if: input.fails, fail: no }]";
    for flow in ["counted", "other"] {
        lab.deploy(flow, &format_2(steps).replace("name: flow", &format!("name: {flow}"))).await;
        for fails in [false, false, true] {
            lab.finished(&lab.start(flow, json!({ "fails": fails })).await).await;
        }
    }
    let hours_ago = |hours| Timestamp::now() - SignedDuration::from_hours(hours);
    for (hours, period_seconds, periods) in [(-1, 60, 1), (1, 300, 13), (24, 3600, 25), (100_000, 604_800, 60)] {
        let activity = lab.tenant.activity("counted", hours_ago(hours)).await.unwrap();
        assert_eq!((activity.period_seconds, activity.periods.len()), (period_seconds, periods));
    }

    let periods = lab.tenant.activity("counted", hours_ago(24)).await.unwrap().periods;
    // The hour may have turned meanwhile.
    let (earlier, recent) = periods.split_at(periods.len() - 2);
    assert!(earlier.iter().all(|period| period.runs == 0 && period.median_ms.is_none()));
    assert_eq!(recent.iter().map(|period| period.runs).sum::<u64>(), 3);
    assert_eq!(recent.iter().map(|period| period.failures).sum::<u64>(), 1);
    assert!(recent.iter().any(|period| period.median_ms >= Some(50.0)));
    assert!(matches!(lab.tenant.activity("unknown", hours_ago(1)).await, Err(Error::NotFound(_))));
}

async fn a_parked_step_and_its_parked_compensation_are_two_causes(lab: Lab) {
    let steps = "
        - { id: charge, uses: keys.run, with: '{input}', compensate: { uses: keys.run, with: { ops: [[trap]] } } }
        - { id: refuse, fail: no }";
    lab.deploy("flow", steps).await;
    for ops in [json!([["trap"]]), json!([]), json!([])] {
        lab.finished(&lab.start("flow", json!({ "ops": ops })).await).await;
    }
    let cause =
        json!({ "count": 2, "newest": { "error": { "step": "charge", "code": "trap", "compensation": true } } });
    has!(lab.tenant.attention().await.unwrap().parked, [cause, { "count": 1 }]);
}

#[tokio::test]
async fn a_parked_compensation_is_told_from_its_step() {
    let lab = Lab::local().await;
    let steps = "
        - { id: charge, uses: keys.run, with: { ops: [] }, compensate: { uses: keys.run, with: { ops: [[trap]] } } }
        - { id: refuse, fail: no }";
    let run = lab.run(steps).await;
    has!(run, { "status": "parked", "error": { "step": "charge", "compensation": true } });
    let id = run["id"].as_str().unwrap();
    has!(lab.tenant.overview(id).await.unwrap().notable[0], { "id": "charge", "outcome": "undo-parked" });

    lab.tenant.resolve_step(id, StepRef::new("charge").compensation(), Verdict::Failed).await.unwrap();
    let run = lab.finished(id).await;
    assert_eq!((&run["error"]["step"], run["error"].get("compensation")), (&json!("refuse"), None));
    has!(lab.tenant.overview(id).await.unwrap().notable[0], { "id": "charge", "outcome": "not-undone" });
}

#[tokio::test]
async fn unsettled_runs_are_grouped_apart_once_they_are_on_no_other_list() {
    let world = Mock::start().await;
    let lab = Lab::new(&world.policy()).await;
    lab.deploy("flow", "- { id: pay, uses: outside.run, with: { ops: [[post, '{vars.api}', ''], [fail]] } }").await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(lab.start("flow", json!({})).await);
        has!(lab.finished(&ids[ids.len() - 1]).await, { "status": "failed", "unsettled": [{}] });
    }
    lab.tenant.dismiss(&ids[0]).await.unwrap();
    has!(lab.tenant.attention().await.unwrap(), {
        "failed": [{ "count": 2 }],
        "unsettled": [{ "count": 2 }, { "count": 1, "newest": { "id": ids[0] } }],
    });
}

//! `stepbox explore`. The simulation holds it against the endings that runs really come to.

use serde_json::{Value, json};
use stepbox_tests::{Cli, Said, expand, has, includes, root};

fn explore(text: &str, flags: &[&str]) -> Said {
    Cli::default().write("flow.yaml", expand("flow", text)).run(&[&["explore", "flow.yaml"], flags].concat())
}

fn order() -> String {
    std::fs::read_to_string(root("guest-examples/flows/order.yaml"))
        .unwrap()
        .replace("../build", root("guest-examples/build").to_str().unwrap())
}

fn ends(found: &Value, ending: Value) -> bool {
    found["endings"].as_array().unwrap().iter().any(|found| includes(found, &ending))
}

#[test]
fn the_order_saga_leaves_a_charge_standing_only_without_its_refund() {
    let sound = explore(&order(), &["--json", "--deny", "standing"]).exits(0).json();
    has!(sound, { "complete": true });
    assert!(
        sound["endings"]
            .as_array()
            .unwrap()
            .iter()
            .all(|ending| ending["status"] != "failed" || ending["standing"] == json!([]))
    );
    assert!(ends(&sound, json!({ "status": "failed", "undone": ["charge", "reserve"] })));
    assert!(ends(&sound, json!({ "status": "parked", "standing": ["reserve"], "inDoubt": ["charge"] })));

    let without: String =
        order().lines().filter(|line| !line.contains("payments.refund")).map(|line| format!("{line}\n")).collect();
    let found = explore(&without, &["--json", "--deny", "standing"]).exits(1);
    has!(found.json()["endings"][0], { "status": "failed", "standing": ["charge"], "undone": ["reserve"] });
    assert!(found.err.contains("`charge`"));
    insta::assert_snapshot!(explore(&without, &[]).exits(0).out);
    explore(
        &format!("allow: [{{ code: write-not-compensated, step: charge, owner: finance }}]\n{without}"),
        &["--deny", "standing"],
    )
    .exits(0);
}

#[test]
fn mermaid_shows_the_failure_routes() {
    let steps = "
        steps:
          - { id: a, uses: probe.spin, fallback: { value: 1 }, onError: sorry }
          - { id: both, parallel: { branches: { x: [{ id: b, uses: keys.run, with: { ops: [] } }], y: [{ id: c, wait: { signal: go, timeout: 1h, onTimeout: end } }] } }, next: end }
          - { id: sorry, fail: no }
        finally: [{ id: z, set: {} }]";
    insta::assert_snapshot!(explore(steps, &["--mermaid"]).exits(0).out);
}

#[test]
fn the_worst_case_adds_up_attempts_waits_and_compensations() {
    let limits = "limits: { fuel: 100, timeout: 2s }";
    let steps = format!(
        "- {{ id: a, uses: keys.run, with: {{ ops: [] }}, {limits}, retry: {{ count: 2, every: 1s, backoff: 2 }}, compensate: {{ uses: keys.run, with: {{ ops: [] }}, {limits} }} }}\n- {{ id: b, wait: {{ for: 1m }} }}"
    );
    has!(explore(&steps, &["--json"]).json()["worstCase"], { "seconds": 71.0, "fuel": 400, "perRound": false });
    has!(explore("- { id: a, wait: { signal: go }, next: a }", &["--json"]).json(), { "complete": true, "worstCase": { "seconds": null, "perRound": true } });
}

#[test]
fn a_run_is_parked_while_the_branch_that_will_win_backs_off() {
    for (retry, parks) in [("false", false), ("{ count: 1 }", true)] {
        let sure = format!(
            "id: a, uses: probe.spin, retry: {retry}, onError: {{ next: end, classes: [temporary, permanent, defect] }}"
        );
        let steps = format!(
            "- {{ id: race, parallel: {{ join: any, branches: {{ x: [{{ {sure} }}], y: [{{ id: b, uses: probe.spin }}] }} }} }}"
        );
        let found = explore(&steps, &["--json"]).exits(0).json();
        assert_eq!(ends(&found, json!({ "status": "parked" })), parks);
        assert_eq!(ends(&found, json!({ "status": "parked", "path": ["~b: fails", "~and waits to retry"] })), parks);
    }
}

#[test]
fn a_wait_beside_a_parked_branch_is_followed() {
    let steps = "
        steps: [{ id: a, set: {} }]
        finally:
          - { id: race, parallel: { join: any, branches: { x: [{ id: b, fail: no }], y: [{ id: c, wait: { signal: go } }] } } }";
    let found = explore(steps, &["--json"]).exits(0).json();
    assert!(ends(&found, json!({ "status": "parked" })));
    assert!(ends(&found, json!({ "status": "completed", "path": ["c: gets its signal"] })));
}

#[test]
fn it_says_what_it_could_not_cover() {
    let write = "uses: keys.run, with: { ops: [] }";
    for (steps, words) in [
        (format!("- {{ id: a, {write}, compensate: {{ {write} }}, next: a }}"), "~the loop through step `a`"),
        (format!("- {{ id: a, {write}, forEach: '{{input}}' }}"), "~the fan-out of step `a`"),
        ("- { id: a, uses: stages.run, with: { ops: [] } }".into(), "~can add steps"),
    ] {
        has!(explore(&steps, &["--json"]).json(), { "complete": false, "bounds": [words] });
    }
}

#[test]
fn a_value_that_may_be_missing_is_a_way_to_fail_and_fifty_steps_are_covered() {
    let steps = "[{ id: a, uses: keys.run, with: { ops: [] } }, { id: b, set: { n: '{input.n}' } }]";
    has!(explore(steps, &["--json"]).json()["endings"][0], { "standing": ["a"], "path": ["a: succeeds", "~b: a value is missing"] });
    explore(&format!("input: {{ n: u8 }}\nsteps: {steps}"), &["--deny", "standing"]).exits(0);

    let steps: String = (0..50).map(|n| format!("- {{ id: s{n}, uses: probe.spin, retry: {{ count: 3 }}, fallback: {{ uses: probe.spin }}, onError: end }}\n")).collect();
    has!(explore(&steps, &["--json"]).json(), { "complete": true, "endings": [{ "status": "completed" }, { "status": "cancelled" }] });
}

#[test]
fn a_step_that_succeeds_as_the_deadline_passes_is_compensated_even_if_it_wrote_nothing() {
    let flow = "
        deadline: 40s
        steps:
          - { id: a, uses: probe.spin, fallback: { value: 1 }, compensate: { uses: keys.run, with: { ops: [] } } }";
    let path = ["a: succeeds as the deadline passes", "a: its compensation fails"];
    assert!(ends(&explore(flow, &["--json"]).exits(0).json(), json!({ "status": "parked", "path": path })));
}

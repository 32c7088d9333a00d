//! A checkout that many customers use: with a plug-in for each, and with a label for each.

use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Server, guest_bytes, has};

use crate::Plan;
use crate::builds::{Build, take_turns};
use crate::load::post_body;
use crate::report::{Report, milliseconds};
use crate::scale::stored_runs;

/// `http_load` counts from 1 to this in place of `EACH`.
const CUSTOMERS: u32 = 1000;
const BASKET: &str = r#"{"customer":EACH,"cents":20000}"#;
const SEARCHES: [&str; 5] = [
    "label=customer=42",
    "label=customer=nobody",
    "label=channel=web",
    "label=customer=42&label=channel=web",
    "label=customer=42&status=failed",
];

/// `owner` is an expression.
async fn deploy_checkout(server: &Server, name: &str, owner: &str) {
    let flow = format!(
        "
format: 2
components: {{ standard-discount: standard.wasm }}
plugins:
  discount: {{ like: standard-discount, owner: '{{{owner}}}', effects: [] }}
input: {{ customer: u32, cents: u32 }}
labels: {{ customer: '{{input.customer}}', channel: web }}
steps:
  - {{ id: off, uses: discount.apply, with: {{ cents: '{{input.cents}}' }}, limits: {{ fuel: 5000000 }} }}
output: '{{steps.off}}'"
    );
    server.deploy(name, &flow).await;
}

/// Code that no other customer has, and that asks 16,000 cents for the basket.
fn plugin(extension: &str, customer: u32) -> Vec<u8> {
    match extension {
        ".ts" => format!("export const apply = (cents: number) => Math.max(cents * 0.8, {customer});").into(),
        ".py" => format!("def apply(cents: int) -> int:\n    return max(cents * 4 // 5, {customer})").into(),
        // A custom section, named `n`, gives it a digest and so native code of its own.
        _ => [&guest_bytes("tiered-discount")[..], &[0, 6, 1, b'n'], &customer.to_le_bytes()].concat(),
    }
}

pub(crate) async fn plugins(plan: &Plan) -> Report {
    let mut report = Report::new("checkouts with customers' plug-ins, 64 clients");
    for (language, extension) in [("Rust", ""), ("TypeScript", ".ts"), ("Python", ".py")] {
        one_and_many(plan, &plan.builds.all()[0], language, extension, &mut report).await;
    }
    report
}

async fn one_and_many(plan: &Plan, build: &Build, language: &str, extension: &str, report: &mut Report) {
    let server = build.serve("").await;
    deploy_checkout(&server, "one", "1").await;
    deploy_checkout(&server, "many", "input.customer").await;
    let began = Instant::now();
    for customer in 1..=CUSTOMERS {
        server
            .send(&format!("PUT /v1/plugins/discount/{customer}{extension}"), plugin(extension, customer))
            .await
            .is(200);
        let run = server.run("many", json!({ "customer": customer, "cents": 20_000 })).await;
        has!(run, { "output": 16_000, "plugins": [{ "version": 1 }] });
    }
    report.add(build, &format!("{language}: an upload and a run, ms"), milliseconds(began.elapsed() / CUSTOMERS));

    for flow in take_turns(&["one", "many"], 3) {
        let path = format!("/v1/flows/{flow}/runs?wait=30s");
        let figures = post_body(&server, &path, BASKET, 64, plan.full_or_short(5, 2)).await;
        report.add(build, &format!("{language}: runs/s, {flow}"), figures.rate);
    }
    assert!(server.runs("status=failed,parked").await.is_empty());
    let [one, many] = ["one", "many"].map(|flow| report.median(&format!("{language}: runs/s, {flow}")).expect("a row"));
    report.add(build, &format!("{language}: {CUSTOMERS} against one, %"), 100.0 * many / one);
    report.add(build, &format!("{language}: the server, MiB"), server.process.memory("VmRSS"));
}

pub(crate) async fn labels(plan: &Plan) -> Report {
    let goal = plan.full_or_short(1_000_000, 60_000);
    let mut report = Report::new(format!("a page of 100 and a count, among over {goal} runs"));
    let build = &plan.builds.all()[0];
    let server = build.serve("").await;
    deploy_checkout(&server, "checkout", "input.customer").await;
    while stored_runs(&server) < goal {
        post_body(&server, "/v1/flows/checkout/runs?wait=30s", BASKET, 64, plan.full_or_short(10, 2)).await;
    }
    for search in take_turns(&SEARCHES, 21) {
        let began = Instant::now();
        let reply = server.send(&format!("GET /v1/runs?{search}"), "").await;
        report.add(build, &format!("{search}, ms"), milliseconds(began.elapsed()));
        let finds_some = !search.contains("nobody") && !search.contains("failed");
        assert_eq!(reply.is(200)["count"] != 0, finds_some, "{search}");
    }
    report
}

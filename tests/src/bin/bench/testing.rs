//! How long tests and backtests of the order example take.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Cli, Helper, Mock, Said, Server, free_port, has, root, until};

use crate::Plan;
use crate::coordination::send_all;
use crate::report::Report;

const RUNS: usize = 10_000;

pub(crate) fn tests(plan: &Plan) -> Report {
    let mut report = Report::new("100 tests of the order example that wait two days");
    let build = &plan.builds.all()[0];
    let test = |n: usize| {
        let approved = n.is_multiple_of(2);
        json!({
            "name": format!("test {n}"),
            "input": { "sku": "tea", "quantity": 30 + n / 2, "email": "ada@example.com" },
            "http": [{ "url": "/charges", "status": 503 }, { "url": "/charges", "json": { "id": "ch_1" } }, { "url": "/refunds", "json": {} }],
            "signals": [{ "name": "approval", "after": "2d", "payload": { "approved": approved } }],
            "expect": { "status": if approved { "completed" } else { "failed" }, "elapsed": "2d" },
        })
    };
    let file = json!({
        "flow": root("guest-examples/flows/order.yaml"),
        "policy": root("policies/development.toml"),
        "tests": Vec::from_iter((0..100).map(test)),
    });
    let cli = Cli::default();
    cli.write("order.test.yaml", file.to_string());
    let run = || has!(Said::of(&mut build.stepbox(&cli, &["test", "--json"])).exits(0).json(), { "passed": 100 });
    run();
    for _ in 0..5 {
        let began = Instant::now();
        run();
        report.add(build, "the whole command, s", began.elapsed().as_secs_f64());
    }
    report
}

pub(crate) async fn backtest(plan: &Plan) -> Report {
    let mut report = Report::new(format!("a changed threshold, on {RUNS} runs of the order example"));
    let build = &plan.builds.all()[0];
    let (payments, port, folder) = (Mock::start().await, free_port(), tempfile::tempdir().expect("a folder"));
    let _relay = Helper::start("smtp", port, folder.path()).await;
    let policy = format!("{}[mail]\nurl = 'smtp://127.0.0.1:{port}'\nfrom = 'orders@example.com'\n", payments.policy());
    let server = build.serve(&policy).await;
    let flow = std::fs::read_to_string(root("guest-examples/flows/order.yaml")).expect("the example");
    server.deploy("order", &flow).await;
    store_orders(&server).await;

    // Ten or more cost 405 cents each, and from 25 on they need approval.
    let flow = flow.replace("../build", &root("guest-examples/build").to_string_lossy());
    for (threshold, quantities) in [(8_000, 20..25), (12_000, 25..30)] {
        server.cli.write("order.yaml", flow.replace("vars.approval-above", &threshold.to_string()));
        let mut affected = BTreeSet::new();
        for quantity in quantities {
            affected.extend(
                server.runs(&format!("label=quantity={quantity}")).await.iter().map(|run| run["id"].to_string()),
            );
        }
        let last = RUNS.to_string();
        let mut command = build.stepbox(
            &server.cli,
            &["backtest", "order.yaml", "--last", &last, "--policy", "policies/acme.toml", "--json"],
        );
        command.env("STEPBOX_SERVER", &server.url).env("STEPBOX_TOKEN", "acme-viewer");
        for _ in 0..3 {
            let began = Instant::now();
            let found = Said::of(&mut command).exits(1).json();
            report.add(build, &format!("to {threshold}: the whole command, s"), began.elapsed().as_secs_f64());
            has!(found, { "runs": RUNS, "unjudged": [], "changed": [{ "step": "approval" }] });
            let changed = found["changed"][0]["runs"].as_array().expect("its runs");
            assert_eq!(BTreeSet::from_iter(changed.iter().map(|run| run["id"].to_string())), affected);
        }
        report.add(build, &format!("to {threshold}: runs affected, and found"), affected.len() as f64);
    }
    report
}

/// Of those that need approval, a third each are approved, declined and left waiting.
async fn store_orders(server: &Server) {
    server.send("PUT /v1/keys/taken/tea", "-100000000").await.is(204);
    let start = |n: usize| {
        let quantity = 1 + n % 40;
        let route = format!("POST /v1/flows/order/runs?label=quantity={quantity}");
        (route, json!({ "sku": "tea", "quantity": quantity, "email": "ada@example.com" }))
    };
    send_all(server, RUNS, start).await;
    let none_runs = async || server.get("/v1/runs?status=running&limit=1").await["runs"][0].is_null().then_some(());
    until("the orders are at rest", none_runs).await;

    let waiting = server.runs("status=waiting").await;
    let signal = |n: usize| {
        let id = waiting[n].get("id").and_then(|id| id.as_str()).expect("an id");
        (format!("POST /v1/runs/{id}/signals/approval"), json!({ "approved": n.is_multiple_of(2) }))
    };
    send_all(server, waiting.len() * 2 / 3, signal).await;
    until("the orders are at rest", none_runs).await;
}

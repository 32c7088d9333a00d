//! How long tests and backtests of the order example take, and what recording costs.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Cli, Helper, Mock, Said, Server, free_port, has, root, until};

use crate::Plan;
use crate::coordination::send_all;
use crate::load::{POLICY, measure, three_steps};
use crate::report::Report;
use crate::throughput::WORKLOADS;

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

/// Both servers are under load at once, so that whatever else the machine does slows them alike.
pub(crate) async fn recording(plan: &Plan) -> Report {
    let mut report = Report::new("CPU for a run of three steps, with recording against without");
    let build = &plan.builds.all()[0];
    let cpu_for_a_run = async |server: &Server| {
        let before = server.process.cpu();
        let figures = measure(server, 32, 2).await;
        (server.process.cpu() - before).as_secs_f64() / figures.rate
    };
    for (workload, guest) in
        WORKLOADS.into_iter().chain([("pure, JavaScript script", "ts-add"), ("pure, Python script", "py-add")])
    {
        // Two servers of one kind differ by a few percent, so several pairs are measured.
        for _ in 0..plan.full_or_short(5, 3) {
            let recording = three_steps(build, guest, POLICY, None).await;
            let plain =
                three_steps(build, guest, &format!("{POLICY}recording = {{ attempts = 'none' }}\n"), None).await;
            tokio::join!(measure(&recording, 32, 1), measure(&plain, 32, 1));
            for _ in 0..2 {
                let (with, without) = tokio::join!(cpu_for_a_run(&recording), cpu_for_a_run(&plain));
                report.add(build, &format!("{workload}, %"), 100.0 * with / without);
            }
        }
    }
    report
}

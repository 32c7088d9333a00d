//! A server with many runs waiting, with many stored, and under load for long.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::Server;

use crate::Plan;
use crate::builds::take_turns;
use crate::load::{POLICY, measure, post, three_steps};
use crate::report::{Report, milliseconds};

const STORE: &str = ".stepbox/stepbox.db";
const FILTERS: [&str; 10] = [
    "",
    "status=completed",
    "status=failed",
    "flow=three",
    "flow=bad",
    "code=rare",
    "step=a&flow=bad",
    "key=none",
    "unsettled=true",
    "since=30s",
];

fn resident_mib(server: &Server) -> f64 {
    server.process.memory("VmRSS")
}

pub(crate) fn stored_runs(server: &Server) -> i64 {
    let store = rusqlite::Connection::open(server.cli.path(STORE)).expect("the store");
    store.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)).expect("a count")
}

pub(crate) async fn waiting(plan: &Plan) -> Report {
    let mut report = Report::new("runs that wait on a timer");
    for build in take_turns(plan.builds.all(), 3) {
        report.add(build, "an idle server, MiB", resident_mib(&build.serve("").await));
    }
    let policy = format!("{POLICY}limits.unfinished = 2_000_000\n");
    let mut servers = plan.builds.set_up(async |build| three_steps(build, "add", &policy, None).await).await;
    for (build, server) in &servers {
        server.deploy("wait", "[{ id: a, uses: add.add-one, with: '{input}' }, { id: b, wait: { for: 1d } }]").await;
        report.add(build, "with none, MiB", resident_mib(server));
    }
    for goal in plan.full_or_short([100_000, 1_000_000], [20_000, 60_000]) {
        while servers.iter().any(|(_, server)| stored_runs(server) < goal) {
            for (build, server) in take_turns(&servers, 2) {
                let figures = post(server, "/v1/flows/wait/runs", 64, 1).await;
                report.add(build, &format!("up to {goal}: starts/s"), figures.rate);
            }
        }
        for (build, server) in &servers {
            report.add(build, &format!("with at least {goal}: MiB"), resident_mib(server));
        }
        for _ in 0..5 {
            for (build, server) in &mut servers {
                let name = format!("with at least {goal}: from a restart to a completed run, ms");
                report.add(build, &name, milliseconds(time_to_recover(server).await));
            }
        }
    }
    report
}

async fn time_to_recover(server: &mut Server) -> Duration {
    server.process.stop(Signal::KILL).await;
    let began = Instant::now();
    server.start_again().await;
    server.run("three", json!({ "n": 1 })).await;
    began.elapsed()
}

pub(crate) async fn stored(plan: &Plan) -> Report {
    let goal = plan.full_or_short(1_000_000, 60_000);
    let mut report = Report::new(format!("over {goal} ended runs stored"));
    let servers = plan.builds.set_up(async |build| three_steps(build, "add", POLICY, None).await).await;
    for (build, server) in &servers {
        server.deploy("bad", "- { id: a, fail: { code: rare, message: no } }").await;
        server.run("bad", json!({})).await;
        while stored_runs(server) < goal {
            measure(server, 64, plan.full_or_short(10, 2)).await;
        }
        let bytes = std::fs::metadata(server.cli.path(STORE)).expect("the store").len();
        report.add(build, "one run, bytes", bytes as f64 / stored_runs(server) as f64);
    }
    let seconds = plan.full_or_short(4, 1);
    for (build, full) in take_turns(&servers, 5) {
        let empty = three_steps(build, "add", POLICY, None).await;
        measure(&empty, 64, 1).await;
        let full_rate = measure(full, 64, seconds).await.rate;
        let empty_rate = measure(&empty, 64, seconds).await.rate;
        report.add(build, "runs/s", full_rate);
        report.add(build, "of an empty store's runs/s, %", 100.0 * full_rate / empty_rate);
        report.add(build, "the slowest of ten filtered pages, ms", milliseconds(slowest_page(full).await));
    }
    report
}

async fn slowest_page(server: &Server) -> Duration {
    let mut slowest = Duration::ZERO;
    for filter in FILTERS {
        let began = Instant::now();
        server.get(&format!("/v1/runs?{filter}")).await;
        slowest = slowest.max(began.elapsed());
    }
    slowest
}

/// Retention works meanwhile, since the runs of ten minutes are more than the default quota.
pub(crate) async fn endurance(plan: &Plan) -> Report {
    let seconds = plan.full_or_short(60, 4);
    let mut report = Report::new(format!("periods of {seconds} s without errors, keeping runs for one period"));
    // The builds do not alternate here: one's retention would work during the other's turn.
    for build in plan.builds.all() {
        let server = three_steps(build, "add", &format!("{POLICY}limits.keep = '{seconds}s'\n"), None).await;
        for period in 1..=plan.full_or_short(10, 3) {
            let figures = measure(&server, 64, seconds).await;
            report.add(build, &format!("period {period}: runs/s"), figures.rate);
            report.add(build, &format!("period {period}: p99, ms"), figures.p99);
            report.add(build, &format!("period {period}: MiB"), resident_mib(&server));
        }
    }
    report
}

//! A server with many runs waiting, with many stored, and under load for long.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::Server;

use crate::load::{POLICY, measure, post, three_steps};
use crate::median;

const RESIDENT: &str = "VmRSS";

fn stored_runs(server: &Server) -> i64 {
    let store = rusqlite::Connection::open(server.cli.path(".stepbox/stepbox.db")).expect("the store");
    store.query_row("SELECT count(*) FROM runs", [], |row| row.get(0)).expect("a count")
}

pub(crate) async fn waiting() {
    println!("\nidle server: {:.1} MiB", Server::start("", &[]).await.process.memory(RESIDENT));
    let mut server = three_steps("add", &format!("{POLICY}limits.unfinished = 2_000_000\n"), None).await;
    server.deploy("wait", "[{ id: a, uses: add.add-one, with: '{input}' }, { id: b, wait: { for: 1d } }]").await;
    let idle = server.process.memory(RESIDENT);
    for goal in [100_000, 1_000_000] {
        let mut rates = Vec::new();
        while stored_runs(&server) < goal {
            rates.push(post(&server, "/v1/flows/wait/runs", 64, 2).await.rate);
        }
        let grown = server.process.memory(RESIDENT) - idle;
        server.process.stop(Signal::KILL).await;
        let began = Instant::now();
        server.start_again().await;
        server.run("three", json!({ "n": 1 })).await;
        let serving = began.elapsed();
        println!(
            "{} waiting runs, started at {:.0} a second: {grown:.1} MiB more than the {idle:.1} before; a run completes {serving:.0?} after a restart",
            stored_runs(&server),
            median(rates)
        );
    }
}

pub(crate) async fn stored() {
    let full = three_steps("add", POLICY, None).await;
    full.deploy("bad", "- { id: a, fail: { code: rare, message: no } }").await;
    full.run("bad", json!({})).await;
    while stored_runs(&full) < 1_000_000 {
        measure(&full, 64, 10).await;
    }
    let mut shares = Vec::new();
    for _ in 0..5 {
        let empty = three_steps("add", POLICY, None).await;
        measure(&empty, 64, 1).await;
        shares.push(measure(&full, 64, 4).await.rate / measure(&empty, 64, 4).await.rate);
    }
    let mut slowest: f64 = 0.0;
    for filter in [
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
    ] {
        let began = Instant::now();
        full.get(&format!("/v1/runs?{filter}")).await;
        slowest = slowest.max(began.elapsed().as_secs_f64() * 1000.0);
    }
    let bytes =
        std::fs::metadata(full.cli.path(".stepbox/stepbox.db")).expect("the store").len() as i64 / stored_runs(&full);
    println!(
        "\nover 1,000,000 ended runs stored, of {bytes} bytes each: {:.0}% of an empty store's throughput; the slowest of ten filtered pages takes {slowest:.1} ms",
        median(shares) * 100.0
    );
}

/// Retention works meanwhile, since the runs of ten minutes are more than the default quota.
pub(crate) async fn endurance() {
    let server = three_steps("add", &format!("{POLICY}limits.keep = '1m'\n"), None).await;
    println!();
    for minute in 1..=10 {
        let figures = measure(&server, 64, 60).await;
        println!(
            "minute {minute}: {:.0} runs/s, p99 {:.1} ms, no errors, {:.1} MiB",
            figures.rate,
            figures.p99,
            server.process.memory(RESIDENT)
        );
    }
}

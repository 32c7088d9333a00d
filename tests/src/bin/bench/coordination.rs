//! Concurrency keys, long queues, many waiters and many schedules.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use stepbox_tests::{Server, has, until};

use crate::Plan;
use crate::builds::take_turns;
use crate::load::{post_body, three_steps};
use crate::report::{Report, milliseconds};

const CLIENTS: usize = 64;

/// Sends `count` requests, each a route and a body.
pub(crate) async fn send_all(server: &Server, count: usize, request: impl Fn(usize) -> (String, Value)) {
    let send = async |n| {
        let (route, body) = request(n);
        let reply = server.send(&route, body.to_string()).await;
        assert!(reply.status < 300, "{}", reply.text);
    };
    stream::iter(0..count).for_each_concurrent(CLIENTS, send).await;
}

pub(crate) async fn keyed(plan: &Plan) -> Report {
    let mut report = Report::new("three steps under a concurrency key, 64 clients");
    let build = &plan.builds.all()[0];
    let server = three_steps(build, "add", "", None).await;
    let source =
        server.get("/v1/flows/three").await["source"].as_str().expect("its text").replace("name: three", "name: keyed");
    server.deploy("keyed", &format!("format: 2\nconcurrency: {{ key: '{{input.n}}' }}\n{source}")).await;
    for flow in take_turns(&["three", "keyed"], 5) {
        let path = format!("/v1/flows/{flow}/runs?wait=30s");
        let figures = post_body(&server, &path, r#"{"n":EACH}"#, CLIENTS as u32, plan.full_or_short(4, 2)).await;
        report.add(build, &format!("{flow}, runs/s"), figures.rate);
    }
    assert!(server.runs("status=failed,parked").await.is_empty());
    let [plain, keyed] = ["three", "keyed"].map(|flow| report.median(&format!("{flow}, runs/s")).expect("a row"));
    report.add(build, "over 1,000 keys against none, %", 100.0 * keyed / plain);
    report
}

pub(crate) async fn queues(plan: &Plan) -> Report {
    let mut report = Report::new("draining one key's queue, 32 at a time");
    let build = &plan.builds.all()[0];
    for count in plan.full_or_short([10_000, 100_000], [2000, 20_000]) {
        let server = build.serve("").await;
        server
            .deploy(
                "flow",
                "format: 2\nconcurrency: { limit: 32, maxQueued: 100000 }\nsteps: [{ id: a, set: { n: '{input}' } }]",
            )
            .await;
        server.send("POST /v1/flows/flow/pause", "").await.is(200);
        send_all(&server, count, |n| ("POST /v1/flows/flow/runs".into(), json!(n))).await;
        report.add(build, &format!("{count} queued: the server, MiB"), server.process.memory("VmRSS"));

        let newest = server.get("/v1/runs?limit=1").await["runs"][0]["id"].as_str().expect("an id").to_owned();
        let began = Instant::now();
        server.send("POST /v1/flows/flow/unpause", "").await.is(200);
        has!(server.get(&format!("/v1/runs/{newest}?wait=5m")).await, { "status": "completed" });
        until("the last runs end", async || server.runs("status=queued,running").await.is_empty().then_some(())).await;
        report.add(
            build,
            &format!("{count} queued: each run, µs"),
            1000.0 * milliseconds(began.elapsed()) / count as f64,
        );
    }
    report
}

pub(crate) async fn events(plan: &Plan) -> Report {
    let mut report = Report::new("from publishing an event to the end of the one run that waits for it");
    let build = &plan.builds.all()[0];
    let server = build.serve("[limits]\nunfinished = 2000000\n").await;
    server.deploy("flow", "format: 2\nsteps: [{ id: a, wait: { event: payment, key: '{input}' } }]").await;
    let mut waiting = 0;
    for count in plan.full_or_short([100_000, 1_000_000], [10_000, 50_000]) {
        send_all(&server, count - waiting, |n| ("POST /v1/flows/flow/runs".into(), json!(waiting + n))).await;
        waiting = count;
        for turn in 0..51 {
            let key = format!("{}-{count}", turn * count / 51);
            let id = server.begin("flow", json!(key)).await;
            tokio::time::sleep(Duration::from_millis(20)).await;
            let began = Instant::now();
            server.send("POST /v1/events/payment", json!({ "key": key }).to_string()).await.is(204);
            has!(server.get(&format!("/v1/runs/{id}?wait=1m")).await, { "status": "completed" });
            report.add(build, &format!("among {count}, ms"), milliseconds(began.elapsed()));
        }
        report.add(build, &format!("among {count}: the server, MiB"), server.process.memory("VmRSS"));
    }
    report
}

/// The time that a process has spent on a core, in all its threads.
fn time_on_cores(server: &Server) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.pid().as_raw_nonzero()))
        .expect("its threads")
        .flatten();
    let nanoseconds = |stat: String| stat.split(' ').next()?.parse::<u64>().ok();
    Duration::from_nanos(
        threads.filter_map(|thread| nanoseconds(std::fs::read_to_string(thread.path().join("schedstat")).ok()?)).sum(),
    )
}

pub(crate) async fn schedules(plan: &Plan) -> Report {
    let mut report = Report::new("10,000 schedules that each tick once a day");
    let build = &plan.builds.all()[0];
    let server = build.serve("triggers = { cron = true }\n").await;
    server.deploy("flow", "- { id: a, set: {} }").await;
    let schedule = |n: usize| json!({ "flow": "flow", "cron": format!("{} {} {} * * *", n % 60, n / 60 % 60, n % 24), "input": n });
    send_all(&server, 10_000, |n| (format!("PUT /v1/schedules/customer-{n}"), schedule(n))).await;

    // Threads that have been idle for ten seconds end, and take their count with them.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let (before, idle) = (time_on_cores(&server), Duration::from_secs(plan.full_or_short(35, 10)));
    tokio::time::sleep(idle).await;
    report.add(
        build,
        "idle, % of a core",
        100.0 * time_on_cores(&server).saturating_sub(before).div_duration_f64(idle),
    );
    report.add(build, "the server, MiB", server.process.memory("VmRSS"));
    report
}

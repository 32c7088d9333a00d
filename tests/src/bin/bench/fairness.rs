//! One tenant's short runs, while another does its worst.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use stepbox_tests::{Server, guest_bytes, has};

use crate::Plan;
use crate::builds::{Build, take_turns};
use crate::report::{Report, milliseconds};

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("one-step runs beside 100 endless loops and a Python upload");
    let duration = Duration::from_secs(plan.full_or_short(30, 3));
    for build in take_turns(plan.builds.all(), plan.full_or_short(1, 3)) {
        let latencies = sorted_latencies(build, duration).await;
        for (name, percentile) in [("p50, ms", 50), ("p99, ms", 99), ("worst, ms", 100)] {
            report.add(build, name, milliseconds(latencies[(latencies.len() - 1) * percentile / 100]));
        }
    }
    report
}

async fn sorted_latencies(build: &Build, duration: Duration) -> Vec<Duration> {
    let policy = "[limits]\nfuel = 1_000_000_000_000_000\ntimeout = '1h'\nconcurrency = 100\n";
    let server = Server::with(policy, |cli, serve| {
        // Without the shared cache, the upload is really compiled.
        let mut command = build.stepbox(cli, serve);
        command.env_remove("STEPBOX_CACHE");
        command
    });
    let mut server = server.await;
    server.deploy("one", "- { id: a, uses: add.add-one, with: { n: 1 } }").await;
    server.deploy_as("other-admin", "endless", "- { id: a, uses: probe.spin }").await;
    for started in join_all((0..100).map(|_| server.send_as("other-admin", "POST /v1/flows/endless/runs", ""))).await {
        started.is(202);
    }

    let began = Instant::now();
    let mut latencies = Vec::new();
    let short_runs = async {
        while began.elapsed() < duration {
            let asked = Instant::now();
            has!(server.run("one", json!({})).await, { "status": "completed" });
            latencies.push(asked.elapsed());
        }
    };
    // At the lowest priority, on cores that are never idle, the upload outlasts the measurement.
    let upload = async {
        server.send_as("other-admin", "PUT /v1/components/python", guest_bytes("python")).await.is(200);
        println!("the upload took {:.0?}", began.elapsed());
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = short_runs => {}
        () = upload => {}
    }
    // A killed server would leave its compiler running, beside whatever is measured next.
    server.process.stop(rustix::process::Signal::TERM).await;
    latencies.sort_unstable();
    latencies
}

//! What a `list<u8>` costs in a call.

use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use stepbox_tests::has;

use crate::Plan;
use crate::builds::take_turns;
use crate::report::{Report, milliseconds};

const FLOW: &str = "
input: { bytes: list<u8> }
steps: [{ id: a, uses: work.reverse, with: { bytes: '{input.bytes}' } }]";

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("1 MB as a list<u8>, into a step and out of it");
    let servers = plan.builds.set_up(async |build| build.serve("").await).await;
    for (_, server) in &servers {
        server.deploy("bytes", FLOW).await;
    }
    let input = json!({ "bytes": BASE64_STANDARD.encode(vec![7; 1_000_000]) });
    for (build, server) in take_turns(&servers, 11) {
        let began = Instant::now();
        let run = server.run("bytes", input.clone()).await;
        report.add(build, "the run, ms", milliseconds(began.elapsed()));
        has!(run["steps"][0], { "output": input["bytes"] });
        let attempt = &run["steps"][0]["attempts"][0];
        report.add(build, "its attempt, ms", attempt["ms"].as_f64().expect("a duration"));
    }
    for (build, server) in &servers {
        report.add(build, "the server's peak, MiB", server.process.memory("VmHWM"));
    }
    report
}

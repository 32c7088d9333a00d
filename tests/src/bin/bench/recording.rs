//! What recording attempts costs.
//!
//! Two servers of one build differ by more than that cost. So two tenants of one server take short turns, and then swap policies.

use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use stepbox_tests::{Server, has, tokens};

use crate::Plan;
use crate::load::{POLICY, THREE_STEPS, three_steps};
use crate::report::Report;
use crate::throughput::{LANGUAGES, WORKLOADS};

const CLIENTS: usize = 32;
const RUNS_IN_A_TURN: usize = 128;

pub(crate) async fn recording(plan: &Plan) -> Report {
    let mut report = Report::new("CPU for a run of three steps, with recording against without");
    let build = &plan.builds.all()[0];
    for (workload, guest) in WORKLOADS.into_iter().chain(LANGUAGES) {
        let mut server = three_steps(build, guest, POLICY, None).await;
        server.deploy_as("other-admin", "three", &THREE_STEPS.replace("GUEST", guest)).await;
        for [recorded, plain] in [["acme", "other"], ["other", "acme"]] {
            for (tenant, attempts) in [(recorded, "failed"), (plain, "none")] {
                let policy = format!("{POLICY}recording = {{ attempts = '{attempts}' }}\n{}", tokens(tenant));
                server.cli.write(&format!("policies/{tenant}.toml"), policy);
            }
            server.restart(Signal::TERM).await;
            for warming in [recorded, plain] {
                cpu_for_a_turn(&server, warming).await;
            }
            for _ in 0..plan.full_or_short(100, 40) {
                let with = cpu_for_a_turn(&server, recorded).await;
                let without = cpu_for_a_turn(&server, plain).await;
                report.add(build, &format!("{workload}, %"), 100.0 * with / without);
            }
        }
    }
    report
}

/// In seconds.
async fn cpu_for_a_turn(server: &Server, tenant: &str) -> f64 {
    let token = format!("{tenant}-operator");
    let run = async |_| {
        let reply = server.send_as(&token, "POST /v1/flows/three/runs?wait=30s", r#"{"n":1}"#).await;
        has!(reply.is(200), { "status": "completed", "record": { "n": 4 } });
    };
    let before = server.process.cpu_of_threads();
    stream::iter(0..RUNS_IN_A_TURN).for_each_concurrent(CLIENTS, run).await;
    server.process.cpu_of_threads().as_secs_f64() - before.as_secs_f64()
}

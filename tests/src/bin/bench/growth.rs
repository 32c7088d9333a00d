//! How time grows with the size of the job.

use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Cli, Said, expand, has};

use crate::Plan;
use crate::builds::{Build, take_turns};
use crate::load::POLICY;
use crate::report::{Report, milliseconds};

const FAN_OUT: &str = "- { id: a, forEach: '{input.items}', uses: add-count.add-one, with: { n: '{item}' } }";
const LOOP: &str = "
- { id: a, uses: keys.run, with: { ops: [[add, '{run.id}', 1]] } }
- { id: b, choose: [{ value: '{steps.a.0}', below: '{input.n}', next: a }], else: end }";

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("time and size");
    long_runs(plan, &mut report).await;
    commands(plan, &mut report);
    report
}

async fn long_runs(plan: &Plan, report: &mut Report) {
    let servers = plan.builds.set_up(async |build| build.serve(POLICY).await).await;
    for (flow, steps) in [("fan-out", FAN_OUT), ("loop", LOOP)] {
        for (_, server) in &servers {
            server.deploy(flow, steps).await;
        }
        for size in plan.full_or_short([1000, 10_000], [200, 2000]) {
            for (build, server) in take_turns(&servers, plan.full_or_short(3, 5)) {
                let began = Instant::now();
                has!(server.run(flow, json!({ "items": vec![1; size], "n": size })).await, { "status": "completed" });
                report.add(build, &format!("a key-writing {flow} of {size}, ms"), milliseconds(began.elapsed()));
            }
        }
    }
}

fn commands(plan: &Plan, report: &mut Report) {
    let cli = Cli::default();
    let write = "uses: keys.run, with: { ops: [] }, retry: { count: 3 }";
    let with_fallback = "uses: probe.spin, retry: { count: 3 }, fallback: { uses: probe.spin }".to_owned();
    let with_compensation = format!("{write}, compensate: {{ {write} }}");
    for (name, step) in [("fallbacks", with_fallback), ("compensations", with_compensation)] {
        let steps: String = (0..50).map(|n| format!("- {{ id: s{n}, {step} }}\n")).collect();
        cli.write("flow.yaml", expand("flow", &steps));
        for build in take_turns(plan.builds.all(), 9) {
            let began = Instant::now();
            let output = Said::of(&mut build.stepbox(&cli, &["explore", "flow.yaml", "--json"])).exits(0);
            report.add(build, &format!("exploring 50 steps with {name}, ms"), milliseconds(began.elapsed()));
            has!(output.json(), { "complete": true });
        }
    }

    cli.write("flow.yaml", expand("flow", "- { id: a, uses: stock.echo, with: { text: hi } }"));
    let run_flow = |build: &Build| {
        // The builds may store different formats.
        let data = if build.is_baseline { "baseline" } else { "current" };
        Said::of(&mut build.stepbox(&cli, &["run", "flow.yaml", "--data", data])).exits(0);
    };
    for build in plan.builds.all() {
        run_flow(build);
    }
    for build in take_turns(plan.builds.all(), 5) {
        let began = Instant::now();
        run_flow(build);
        report.add(build, "a second `stepbox run` of a Python step, ms", milliseconds(began.elapsed()));
    }
}

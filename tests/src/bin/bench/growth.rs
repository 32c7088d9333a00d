//! How time grows with the size of the job.

use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Cli, Lab, expand, has};

use crate::median;

pub(crate) async fn run() {
    println!();
    let lab = Lab::local().await;
    lab.deploy("fan-out", "- { id: a, forEach: '{input.items}', uses: add-count.add-one, with: { n: '{item}' } }")
        .await;
    lab.deploy("loop", "[{ id: a, uses: keys.run, with: { ops: [[add, '{run.id}', 1]] } }, { id: b, choose: [{ value: '{steps.a.0}', below: '{input.n}', next: a }], else: end }]").await;
    for flow in ["fan-out", "loop"] {
        let mut times = [Vec::new(), Vec::new()];
        for (size, n) in [(0, 1000), (1, 10_000)].repeat(3) {
            let began = Instant::now();
            has!(lab.finished(&lab.start(flow, json!({ "items": vec![1; n], "n": n })).await).await, { "status": "completed" });
            times[size].push(began.elapsed().as_secs_f64());
        }
        let [small, large] = times.map(median);
        println!(
            "a key-writing {flow}: {small:.2} s for 1,000 and {large:.2} s for 10,000, or {:.1} times as long",
            large / small
        );
    }

    let cli = Cli::default();
    let timed = |args: &[&str]| {
        let began = Instant::now();
        let said = cli.run(args).exits(0);
        (began.elapsed(), said)
    };
    let write = "uses: keys.run, with: { ops: [] }, retry: { count: 3 }";
    for (name, step) in [
        ("with fallbacks", "uses: probe.spin, retry: { count: 3 }, fallback: { uses: probe.spin }".into()),
        ("with compensations", format!("{write}, compensate: {{ {write} }}")),
    ] {
        cli.write(
            "flow.yaml",
            expand("flow", &(0..50).map(|n| format!("- {{ id: s{n}, {step} }}\n")).collect::<String>()),
        );
        let (took, said) = timed(&["explore", "flow.yaml", "--json"]);
        has!(said.json(), { "complete": true });
        println!(
            "exploring 50 steps {name}: {took:.0?} for {} endings",
            said.json()["endings"].as_array().map_or(0, Vec::len)
        );
    }
    cli.write("flow.yaml", expand("flow", "- { id: a, uses: stock.echo, with: { text: hi } }"));
    timed(&["run", "flow.yaml"]);
    println!("a second `stepbox run` of a Python step: {:.0?}", timed(&["run", "flow.yaml"]).0);
}

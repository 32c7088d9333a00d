//! What scripts cost beside their attempts: the time from an edit to a result, and the memory of many.

use std::time::Instant;

use serde_json::json;
use stepbox_tests::{Cli, Said, Server, has};

use crate::Plan;
use crate::builds::Build;
use crate::report::{Report, milliseconds};

const SCRIPTS: u32 = 500;
/// For each language, a file and its text, in which `NUMBER` varies.
const SOURCES: [(&str, &str); 2] = [
    ("ts", "export function run(n: number): number {\n  return n + NUMBER;\n}\n"),
    ("py", "def run(n: float) -> float:\n    return n + NUMBER\n"),
];

fn flow(name: &str, file: &str) -> String {
    let step = format!("{{ id: a, uses: {name}.run, with: {{ n: 0.5 }} }}");
    format!("format: 2\nname: {name}\ncomponents: {{ {name}: {file} }}\nsteps: [{step}]\noutput: '{{steps.a}}'")
}

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("scripts");
    let build = &plan.builds.all()[0];
    for (extension, source) in SOURCES {
        after_edits(build, extension, source, &mut report);

        let server = build.serve("").await;
        upload_and_call(&server, extension, source, 0).await;
        let before = server.process.memory("VmRSS");
        let began = Instant::now();
        for number in 1..=SCRIPTS {
            upload_and_call(&server, extension, source, number).await;
        }
        report.add(
            build,
            &format!(".{extension}: an upload, a deploy and a run, ms"),
            milliseconds(began.elapsed() / SCRIPTS),
        );
        report.add(build, &format!(".{extension}: a server with one script, MiB"), before);
        report.add(
            build,
            &format!(".{extension}: what {SCRIPTS} more add, MiB"),
            server.process.memory("VmRSS") - before,
        );
    }
    report
}

fn after_edits(build: &Build, extension: &str, source: &str, report: &mut Report) {
    let cli = Cli::default();
    let file = format!("s.{extension}");
    cli.write("flow.yaml", flow("s", &file));
    // Numbers that no earlier benchmark has left a snapshot of.
    for (edit, number) in (fastrand::u32(..1 << 30)..).take(8).enumerate() {
        cli.write(&file, source.replace("NUMBER", &number.to_string()));
        let began = Instant::now();
        let said = Said::of(build.stepbox(&cli, &["run", "flow.yaml"]).env("PATH", "")).exits(0);
        // The first compiles and stores the engine.
        if edit > 0 {
            report.add(build, &format!(".{extension}: `stepbox run` after an edit, ms"), milliseconds(began.elapsed()));
        }
        assert_eq!(said.json(), f64::from(number) + 0.5);
    }
}

async fn upload_and_call(server: &Server, extension: &str, source: &str, number: u32) {
    let name = format!("s{number}");
    let file = format!("{name}.{extension}");
    server.send(&format!("PUT /v1/components/{file}"), source.replace("NUMBER", &number.to_string())).await.is(200);
    server.send(&format!("PUT /v1/flows/{name}"), flow(&name, &file)).await.is(200);
    has!(server.run(&name, json!({})).await, { "output": f64::from(number) + 0.5 });
}

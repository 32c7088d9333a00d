//! Local commands: their output and their exit statuses.

use rustix::process::Signal;
use stepbox_tests::{Cli, Process, Said, binary, expand, guest, guest_bytes, has, root, until};

fn flow(steps: &str) -> Cli {
    let cli = Cli::default();
    cli.write("flow.yaml", expand("flow", steps));
    cli
}

#[test]
fn the_demo_shows_its_four_scenes() {
    let said = Said::of(std::process::Command::new(root("guest-examples/demo")).arg(binary())).exits(0);
    assert_eq!(said.out.matches("=== ").count(), 4);
    assert!(said.out.contains("(temporary, fuel)") && said.out.contains("the fallback succeeded"), "{}", said.out);
}

#[test]
fn the_exit_status_says_how_the_run_ended() {
    let cli = flow("- { id: a, uses: probe.flaky, with: { until: 1 } }\n- { id: b, set: { n: '{steps.a}' } }");
    has!(cli.run(&["run", "flow.yaml"]).exits(0).json(), { "n": 1 });
    has!(cli.run(&["run", "flow.yaml", "--fail", "a=permanent", "--json"]).exits(1).json(), { "status": "failed" });
    let parked = cli.run(&["run", "flow.yaml", "--fail", "a=defect", "--json"]).exits(3).json();
    assert!(cli.run(&["run", "flow.yaml", "--fail", "z=defect"]).exits(2).err.contains("no step `z`"));
    has!(cli.run(&["runs", "list", "--json"]).json()["runs"], [{ "status": "parked" }, { "status": "failed" }, { "status": "completed" }]);
    assert_eq!(cli.run(&["runs", "show", parked["id"].as_str().unwrap(), "--json"]).exits(0).json(), parked);
    has!(cli.run(&["runs", "resolve", parked["id"].as_str().unwrap(), "--succeeded", "7"]).exits(0).json(), { "n": 7 });
}

#[test]
fn a_run_that_waits_for_a_signal_goes_on_in_a_later_command() {
    let cli = flow("- { id: a, wait: { signal: go, type: u8 } }\n- { id: b, set: { n: '{steps.a}' } }");
    let run = cli.run(&["run", "flow.yaml", "--json"]).exits(3).json();
    assert!(
        cli.run(&["runs", "signal", run["id"].as_str().unwrap(), "go", "300"]).exits(2).err.contains("out of range")
    );
    has!(cli.run(&["runs", "signal", run["id"].as_str().unwrap(), "go", "3"]).exits(0).json(), { "n": 3 });
}

#[tokio::test]
async fn a_kill_during_backoff_costs_no_attempt_and_repeats_no_write() {
    let cli = flow(
        "- { id: first, uses: keys.run, with: { ops: [[add, first, 1]] } }
- { id: second, uses: keys.run, with: { ops: [[add, second, 1], [before, 3, [fail, temporary]]] }, retry: { count: 2, every: 2s } }
- { id: read, uses: keys.run, with: { ops: [[get, first], [get, second]] } }
- { id: done, set: { counts: '{steps.read}' } }",
    );
    let args = ["run", "flow.yaml", "--key", "k", "--json"];
    let mut process = Process::spawn(&mut cli.command(&args));
    until("it backs off", async || process.log().contains("attempt 2 failed").then_some(())).await;
    process.stop(Signal::KILL).await;
    has!(cli.run(&["runs", "list", "--json"]).json()["runs"], [{ "status": "waiting" }]);
    let run = cli.run(&args).exits(0).json();
    has!(run, { "record": { "counts": ["1", "1"] }, "steps": [{ "attempts": [{}] }, { "attempts": [{}, {}, { "error": null }] }, {}, {}] });
    assert_eq!(cli.run(&args).exits(0).json(), run);
}

#[test]
fn what_is_no_usable_component_is_refused_and_nothing_runs() {
    let whole = guest_bytes("pricing");
    for (bytes, code, words) in [
        (&b"hello"[..], "invalid-component", "~not WebAssembly"),
        (b"", "invalid-component", "~not WebAssembly"),
        (&whole[..whole.len() / 2], "invalid-component", "~truncated"),
        (b"(module (func (export \"f\")))", "invalid-component", "~carries no WIT"),
        (&guest_bytes("ledger"), "unknown-import", "~acme:ledger/post"),
    ] {
        let cli = flow("components: { step: step.wasm }\nsteps: [{ id: a, set: { n: 1 } }]");
        cli.write("step.wasm", bytes);
        has!(cli.run(&["run", "flow.yaml", "--json"]).exits(2).json()["diagnostics"], [{ "code": code, "message": words, "line": 2 }]);
        has!(cli.run(&["inspect", "step.wasm", "--json"]).exits(2).json()["diagnostics"], [{ "code": code }]);
        assert!(!cli.path(".stepbox").exists());
    }
}

#[test]
fn an_input_of_the_wrong_type_is_refused_and_nothing_runs() {
    let cli = flow("input: { order: { count: u8 } }\nsteps: [{ id: a, set: { n: '{input.order.count}' } }]");
    for (input, words) in [
        (r#"{"order": {"count": "x"}}"#, "~order.count"),
        (r#"{"ordre": 1}"#, "~did you mean `order`"),
        ("{a}", "~not JSON"),
    ] {
        has!(cli.run(&["run", "flow.yaml", "--input", input, "--json"]).exits(2).json()["diagnostics"], [{ "message": words }]);
    }
    assert!(!cli.path(".stepbox").exists());
    cli.write("input.json", "\u{feff}{\"order\":\r\n{\"count\": 2}}\r\n");
    has!(cli.run(&["run", "flow.yaml", "--input", "@input.json"]).exits(0).json(), { "n": 2 });
}

#[test]
fn inspect_and_call_serve_an_author() {
    let (cli, path) = (Cli::default(), |name| guest(name).unwrap().display().to_string());
    let info = cli.run(&["inspect", &path("inventory"), "--json"]).exits(0).json();
    has!(info, { "digest": "~sha256:", "class": "writes", "effects": ["kv-read", "kv-write"] });
    has!(info["functions"][0], { "name": "reserve", "params": [{ "name": "sku", "type": "string" }, { "type": "u32" }] });
    let ledger = cli.run(&["inspect", &path("ledger"), "--interface", "acme:ledger/post=reads", "--json"]).exits(0);
    has!(ledger.json(), { "class": "reads", "effects": ["acme:ledger/post"] });

    let call = |input| cli.run(&["call", &path("pricing"), "quote", "--input", input]);
    has!(call(r#"{"sku": "tea", "quantity": 10}"#).exits(0).json(), { "total": 4050 });
    let refused = call(r#"{"sku": "\u001b[2J", "quantity": 1}"#).exits(1).err;
    assert!(refused.contains("unknown-sku") && !refused.contains('\u{1b}'), "{refused}");
    call(r#"{"sku": "tea"}"#).exits(2);
    has!(cli.run(&["call", &path("planner"), "plan", "--input", r#"{"sku": "tea", "quantity": 1}"#, "--json"]).exits(1).json(), { "error": { "code": "denied" } });
    has!(cli.run(&["run", "flow.yaml", "--fail", "a=nope", "--json"]).exits(2).json(), { "diagnostics": [{ "message": "~`nope`" }] });
    assert!(cli.run(&["completions", "bash"]).exits(0).out.contains("resolve"));
}

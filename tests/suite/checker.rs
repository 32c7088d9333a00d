//! The checker, through `stepbox check`.

use serde_json::{Value, json};
use stepbox_core::diagnostic::Code;
use stepbox_tests::{Cli, Said, expand, guest, guest_bytes, has};

const POLICY: &str = "effects = ['kv-read', 'kv-write', 'http-write']";

/// Checks an example of an explanation, which may be just its steps.
fn check_example(example: &str, policy: &str, flags: &[&str]) -> Said {
    let (cli, mut components) = (Cli::default(), Vec::new());
    for name in ["pricing", "list-price", "inventory", "payments", "ledger"] {
        cli.write(&format!("{name}.wasm"), guest_bytes(name));
        components.extend(example.contains(&format!("uses: {name}.")).then(|| format!("{name}: {name}.wasm")));
    }
    let components = if example.contains("components:") {
        String::new()
    } else {
        format!("components: {{ {} }}\n", components.join(", "))
    };
    let steps = if example.starts_with('-') { "steps:\n" } else { "" };
    cli.write("flow.yaml", format!("name: example\n{components}{steps}{example}"))
        .write("step.rs", "fn main() {}")
        .write("import.yaml", "{ format: 2, name: import, concurrency: { limit: 1 }, steps: [{ id: a, set: {} }] }")
        .write("acme.toml", policy);
    cli.run(&[&["check", "flow.yaml", "--policy", "acme.toml"], flags].concat())
}

#[test]
fn every_diagnostic_is_drawn_for_its_wrong_example_and_absent_from_its_right_one() {
    for code in Code::ALL {
        let page = Cli::default().run(&["explain", code.as_str()]).exits(0).out;
        let examples: Vec<_> = page.split("```yaml\n").skip(1).filter_map(|block| block.split("```").next()).collect();
        let policy = if *code == Code::EffectNotGranted { "effects = ['kv-read', 'kv-write']" } else { POLICY };
        let wrong = check_example(examples[0], policy, &["--json"])
            .exits(if code.severity() == stepbox::Severity::Error { 2 } else { 0 });
        has!(wrong.json()["diagnostics"][0], { "code": code, "severity": code.severity() });
        insta::assert_snapshot!(code.as_str(), check_example(examples[0], policy, &[]).err);
        assert_eq!(check_example(examples[1], policy, &["--json"]).json(), json!({ "diagnostics": [] }), "{code}");
    }
}

fn check(text: impl AsRef<[u8]>) -> Value {
    Cli::default().write("flow.yaml", text).run(&["check", "flow.yaml", "--json"]).json()["diagnostics"].take()
}

fn codes(steps: &str) -> Vec<String> {
    check(expand("flow", steps))
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["code"].as_str().unwrap().into())
        .collect()
}

#[test]
fn one_pass_reports_every_problem_with_its_place() {
    let found = check(format!(
        "name: x\ncomponents: {{ pricing: {} }}\nsteps:\n  - id: a\n    uses: pricing.qoute\n  - id: b\n    set: {{ n: '{{steps.c}}' }}\n    nxt: a\n",
        json!(guest("pricing"))
    ));
    has!(found, [
        { "code": "unknown-function", "line": 5, "column": 11, "help": "did you mean `quote`?" },
        { "code": "unknown-step", "line": 7 },
        { "code": "unknown-key", "line": 8, "column": 5, "help": "did you mean `next`?" },
    ]);
}

#[test]
fn what_cannot_work_is_refused() {
    for (steps, code) in [
        ("- { id: a, uses: probe.spin, retry: { count: 1, backoff: .nan } }", "invalid-value"),
        ("- { id: a, uses: probe.spin, retry: { count: 1, backoff: -1 } }", "invalid-value"),
        ("- { id: a, uses: probe.spin, retry: { count: 0 } }", "invalid-value"),
        ("- { id: a, uses: probe.spin, retry: { count: 1, every: 30 } }", "invalid-value"),
        ("- { id: a, uses: probe.spin, fallback: { value: many } }", "type-mismatch"),
        ("- { id: a, uses: probe.spin, classify: { in-doubt: temporary } }", "key-never-fires"),
        (
            "- { id: a, uses: probe.foreign, with: { declined: true }, classify: { declind: defect } }",
            "key-never-fires",
        ),
        ("- { id: a, uses: probe.flaky, with: { until: 4294967296 } }", "type-mismatch"),
        ("- { id: a, uses: probe.flaky }", "type-mismatch"),
        ("- { id: a, set: { n: '${{ input.x }}' } }", "invalid-value"),
        ("- { id: a, set: { n: '{item}' } }", "value-may-be-missing"),
        ("- { id: a, choose: [{ value: '{input.x}', equals: 1, next: end }] }", "invalid-value"),
        ("- { id: a, parallel: { branches: { x: [{ id: b, set: { n: 1 } }] } } }", "invalid-value"),
        ("- { id: a, parallel: { branches: { x: [{ id: b, wait: { for: 1s }, next: a }] } } }", "unknown-step"),
        ("format: 3\nsteps: [{ id: a, set: {} }]", "invalid-value"),
        (
            "allow: [{ code: unreachable-step, owner: me, expires: 2020-01-01 }]\nsteps: [{ id: a, set: {} }]",
            "invalid-allow",
        ),
        ("flows: { self: flow.yaml }\nsteps: [{ id: a, flow: self }]", "invalid-value"),
    ] {
        assert_eq!(codes(steps), [code], "{steps}");
    }
}

#[test]
fn hostile_text_is_refused_by_its_cause() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (text, words) in [
        (format!("a0: &a0 [x]\n{bomb}").into_bytes(), "alias"),
        (format!("name: x\n#{}", "x".repeat(2 << 20)).into_bytes(), "larger than the limit"),
        (format!("name: {}", "[".repeat(100_000)).into_bytes(), "not valid YAML"),
        (b"name: x\nsteps:\n\t- id: a".to_vec(), "not valid YAML"),
        (b"name: x\nname: y".to_vec(), "duplicate"),
        (b"\xff\xfen\0a\0".to_vec(), "UTF-8"),
    ] {
        let found = check(text);
        has!(found, [{ "code": "syntax" }]);
        assert!(found.to_string().contains(words), "{found}");
    }
}

#[test]
fn a_syntax_error_names_its_place() {
    for (text, line, column) in [
        ("name: x # café ☕\nsteps:\n  - id: a: b", 3, 10),
        ("\u{feff}name: x\r\nsteps:\r\n  - id: a: b", 3, 10),
        ("name: x # é\nname: y", 2, 1),
        ("name: x\nsteps: \"open", 2, 8),
    ] {
        has!(check(text), [{ "code": "syntax", "line": line, "column": column }]);
    }
    let help = "line 1 holds the invisible character U+00A0; type a plain space";
    has!(check("name:\u{a0}x\nsteps: []"), [{ "code": "syntax", "help": help }]);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let flow = expand("flow", "- id: a\n  uses: probe.spin\n  retry: { count: 1, every: 1m 30s }\n  nxt: end");
    let place = |text: String| ["line", "column", "code"].map(|key| check(&text)[0][key].clone());
    assert_eq!(place(format!("\u{feff}{}", flow.replace('\n', "\r\n").replace("1m 30s", "PT90S"))), place(flow));
}

#[test]
fn a_policy_error_shows_its_line_and_the_nearest_key() {
    let said =
        check_example("- { id: a, set: {} }", "effects = ['kv-reed']\n[limits]\ntimout = '1s'\n", &["--json"]).exits(2);
    has!(said.json()["diagnostics"], [
        { "line": 1, "help": "did you mean `kv-read`?", "file": "acme.toml" },
        { "line": 3, "help": "did you mean `timeout`?" },
    ]);
}

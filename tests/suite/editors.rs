//! `stepbox schema` and `stepbox types`.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use stepbox_core::diagnostic::Problems;
use stepbox_core::document;
use stepbox_core::types::Type;
use stepbox_tests::{Cli, Said, expand, root};

use crate::docs::{blocks, files, is_test_file};

fn schema(kind: &str) -> Value {
    Cli::default().run(&["schema", kind]).exits(0).json()
}

#[test]
fn every_example_fits_its_schema() {
    let (tests, flows): (Vec<_>, Vec<_>) = blocks("yaml").into_iter().partition(|(_, text)| is_test_file(text));
    let kinds = [
        ("flow", [flows, files("guest-examples/flows", "yaml")].concat()),
        ("test", [tests, files("guest-examples/tests", "yaml")].concat()),
        ("policy", [blocks("toml"), files("policies", "toml")].concat()),
    ];
    for (kind, examples) in kinds {
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.add_resource("urn:schema", schema(kind)).unwrap();
        let index = compiler.compile("urn:schema", &mut schemas).unwrap();
        assert!(schemas.validate(&json!({ "zzqq": 1 }), index).is_err());
        for (path, text) in examples.iter().filter(|(_, text)| !text.contains("[dependencies]")) {
            let node = match kind {
                "policy" => document::parse_toml(text, &mut Problems::default()),
                "flow" => document::parse_yaml(&expand("example", text), &mut Problems::default()),
                _ => document::parse_yaml(text, &mut Problems::default()),
            };
            let value = node.unwrap().to_literal(&Type::Json).to_value();
            schemas.validate(&value, index).unwrap_or_else(|why| panic!("{}: {why:#}\n{text}", path.display()));
        }
    }
}

/// Each puts `KEYS` where a definition of the schema applies. The empty name is its top.
const FLOW_PLACES: &[(&str, &str)] = &[
    ("", "KEYS"),
    ("step", "steps: [{ KEYS }]"),
    ("defaults", "defaults: { KEYS }"),
    ("limits", "defaults: { limits: { KEYS } }"),
    ("retry", "defaults: { retry: { KEYS } }"),
    ("budget", "defaults: { retry: { count: 1, budget: { KEYS } } }"),
    ("cache", "steps: [{ id: a, http: { url: 'http://a' }, cache: { KEYS } }]"),
    ("route", "steps: [{ id: a, http: { url: 'http://a' }, onError: { KEYS } }]"),
    ("fallback", "steps: [{ id: a, http: { url: 'http://a' }, fallback: { KEYS } }]"),
    ("compensation", "steps: [{ id: a, http: { url: 'http://a' }, compensate: { KEYS } }]"),
    ("csv", "steps: [{ id: a, http: { url: 'http://a' }, forEach: { KEYS } }]"),
    ("lines", "steps: [{ id: a, http: { url: 'http://a' }, forEach: { KEYS } }]"),
    ("http", "steps: [{ id: a, http: { KEYS } }]"),
    ("notify", "steps: [{ id: a, notify: { KEYS } }]"),
    ("rule", "steps: [{ id: a, choose: [{ KEYS }] }]"),
    ("wait", "steps: [{ id: a, wait: { KEYS } }]"),
    ("eventWait", "steps: [{ id: a, wait: { KEYS } }]"),
    ("emit", "steps: [{ id: a, emit: { KEYS } }]"),
    ("parallel", "steps: [{ id: a, parallel: { KEYS } }]"),
    ("fail", "steps: [{ id: a, fail: { KEYS } }]"),
    ("cron", "triggers: [{ KEYS }]"),
    ("hook", "triggers: [{ KEYS }]"),
    ("response", "triggers: [{ hook: a, respond: { KEYS } }]"),
    ("jetstream", "triggers: [{ KEYS }]"),
    ("eventTrigger", "triggers: [{ KEYS }]"),
    ("allowance", "allow: [{ KEYS }]"),
    ("plugin", "plugins: { a: { KEYS } }"),
    ("concurrency", "concurrency: { KEYS }"),
    ("debounce", "debounce: { KEYS }"),
];

const POLICY_PLACES: &[(&str, &str)] = &[
    ("", "KEYS"),
    ("limits", "limits = { KEYS }"),
    ("component", "components.a = { KEYS }"),
    ("breaker", "components.a.breaker = { KEYS }"),
    ("http", "http = [{ KEYS }]"),
    ("header", "http = [{ origin = 'https://a', headers = { a = { KEYS } } }]"),
    ("secretName", "proxy = { url = 'http://a', username = 'a', password = { KEYS } }"),
    ("proxy", "proxy = { KEYS }"),
    ("mount", "files.a = { KEYS }"),
    ("mail", "mail = { KEYS }"),
    ("secret", "secrets.a = { KEYS }"),
    ("triggers", "triggers = { KEYS }"),
    ("hook", "triggers.hooks.a = { KEYS }"),
    ("verify", "triggers.hooks.a = { flow = 'a', sha256 = 'a', verify = { KEYS } }"),
    ("nats", "triggers.jetstream.a = { KEYS }"),
    ("token", "tokens = [{ KEYS }]"),
    ("recording", "recording = { KEYS }"),
];

const TEST_PLACES: &[(&str, &str)] = &[
    ("file", "KEYS"),
    ("replay", "KEYS"),
    ("defaults", "defaults: { KEYS }"),
    ("test", "tests: [{ KEYS }]"),
    ("outcome", "defaults: { mock: { a: { KEYS } } }"),
    ("failure", "defaults: { mock: { a: { fail: { KEYS } } } }"),
    ("answer", "defaults: { http: [{ KEYS }] }"),
    ("signal", "tests: [{ signals: [{ KEYS }] }]"),
    ("event", "tests: [{ events: [{ KEYS }] }]"),
    ("cancel", "tests: [{ cancel: { KEYS } }]"),
    ("verdict", "tests: [{ verdicts: [{ KEYS }] }]"),
    ("expect", "tests: [{ expect: { KEYS } }]"),
];

/// The keys that the reader of `kind` says it expects, where `text` has one that it does not know.
fn expected_keys(kind: &str, text: &str) -> BTreeSet<String> {
    let check = |text: &str| stepbox_core::check::check(&format!("format: 2\nname: a\n{text}"), &Default::default());
    let found = match kind {
        "policy" => stepbox_core::policy::Policy::parse(text, "".as_ref()).unwrap_err(),
        "flow" if text.starts_with("steps") => check(text).diagnostics,
        "flow" => check(&format!("{text}\nsteps: [{{ id: a, set: {{}} }}]")).diagnostics,
        _ if text.contains("replay") => stepbox_core::testing::read_replay(text).unwrap_err(),
        _ => {
            let flow = check("steps: [{ id: a, http: { url: 'http://a' } }]").flow.unwrap();
            stepbox_core::testing::read(text, &flow, &Default::default(), &|_| Err(String::new())).unwrap_err()
        }
    };
    let help = found.iter().find(|found| found.message.contains("`zzqq`")).map_or("", |unknown| &unknown.help);
    let keys = help.split('`').skip(1).step_by(2).map(String::from);
    keys.chain(help.contains('…').then(|| "…".into())).collect()
}

#[test]
fn each_map_of_a_schema_has_the_keys_that_the_checker_takes_and_describes_them() {
    let mut differences = Vec::new();
    for (kind, places) in [("flow", FLOW_PLACES), ("policy", POLICY_PLACES), ("test", TEST_PLACES)] {
        let schema = schema(kind);
        let named = BTreeSet::from_iter(places.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()));
        assert_eq!(named, schema["definitions"].as_object().unwrap().keys().map(String::as_str).collect());
        for (name, place) in places {
            let map = if name.is_empty() { &schema } else { &schema["definitions"][name] };
            let properties = map["properties"].as_object().unwrap();
            assert!(properties.values().all(|property| property["description"].is_string()), "{kind}: {name}");

            // Where several kinds of map may stand, a key tells them apart.
            let telling = match *name {
                "eventWait" | "eventTrigger" => "event: a, ",
                "csv" | "lines" | "cron" | "hook" | "jetstream" if kind == "flow" => &format!("{name}: a, "),
                "fail" => "code: a, ",
                "replay" => "replay: a\n",
                _ => "",
            };
            let keys = format!("{telling}zzqq{} 1", if kind == "policy" { " =" } else { ":" });
            let mut expected = expected_keys(kind, &place.replace("KEYS", &keys));
            let described = properties.keys().cloned().collect();
            // A long list is cut.
            let is_in_step =
                if expected.remove("…") { expected.is_subset(&described) } else { expected == described };
            if !is_in_step {
                differences.push(format!("{kind}: {name}: {expected:?} against {described:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_new_project_names_its_schemas() {
    let cli = Cli::default();
    cli.run(&["new", "step", "--script"]).exits(0);
    for (file, kind) in [("flow.yaml", "flow"), ("flow.test.yaml", "test")] {
        let text = std::fs::read_to_string(cli.path("step").join(file)).unwrap();
        let path = text.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=").unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&std::fs::read(cli.path("step").join(path)).unwrap()).unwrap(),
            schema(kind)
        );
    }
}

#[test]
fn a_flows_types_take_what_it_takes_in_both_languages() {
    let cli = Cli::default();
    let flow = "
format: 2
name: my-order
input: { lines: [{ sku: string, class: u64 }], page-size: u32 = 5, file: option<blob> }
steps: [{ id: ask, wait: { signal: approval, type: { approved: bool } } }]
output: { ok: '{steps.ask.approved}' }";
    cli.write("flow.yaml", flow);
    for (language, file) in [("python", "order.py"), ("typescript", "order.ts")] {
        cli.write(file, cli.run(&["types", "flow.yaml", "--lang", language]).exits(0).out);
    }
    let python = r#"from order import MyOrderApprovalSignal, MyOrderInput, MyOrderOutput
a: MyOrderInput = {"lines": [{"sku": "tea", "class": 1}]}
b: MyOrderInput = {"lines": [], "page-size": "many"}  # type: ignore[typeddict-item]
c: MyOrderApprovalSignal = {"approved": True}
d: MyOrderOutput = {"ok": True}
"#;
    let typescript = r#"import type { MyOrderInput, MyOrderOutput } from "./order";
export const a: MyOrderInput = { lines: [{ sku: "tea", class: 1n }] };
// @ts-expect-error
export const b: MyOrderInput = { lines: [], "page-size": "many" };
export const d: MyOrderOutput = { ok: true };
"#;
    cli.write("use.py", python).write("use.ts", typescript);
    let check = |tool: &str, args: &[&str]| {
        Said::of(Command::new(root(tool)).args(args).current_dir(cli.folder.path())).exits(0)
    };
    check(".tools/py/bin/mypy", &["--strict", "--python-version", "3.11", "use.py"]);
    check(
        ".tools/node/node_modules/.bin/tsc",
        &["--strict", "--noEmit", "--target", "esnext", "--moduleResolution", "bundler", "use.ts"],
    );
}

#[test]
fn a_field_is_optional_just_where_json_may_lack_it() {
    let cli = Cli::default();
    let flow = "
format: 2
name: f
input: { a: option<option<u8>>, go: bool }
steps: [{ id: maybe, if: '{input.go}', set: { r: 1 } }]";
    let types = cli.write("flow.yaml", flow).run(&["types", "flow.yaml", "--lang", "typescript"]).exits(0).out;
    assert!(types.contains(" a?: ") && types.contains(" some: ") && types.contains(" r?: "), "{types}");
    let types = cli.run(&["types", "flow.yaml", "--lang", "python"]).exits(0).out;
    assert!(types.contains("\"some\": int") && types.contains("\"r\": NotRequired"), "{types}");
}

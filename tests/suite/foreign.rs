//! Components that were not written for Stepbox.

use serde_json::{Value, json};
use stepbox::{Error, ReplayOptions};
use stepbox_tests::{Lab, has, trapping, with_wit};

async fn runs_as_a_step(program: &str) {
    let lab = Lab::new("limits = { payload = '64KiB' }").await;
    let call = async |form: &str, args: Value| {
        lab.run(&format!("- {{ id: a, uses: {program}.{form}, with: {args} }}")).await["steps"][0].take()
    };
    has!(call("json", json!({ "args": ["a b", "c"], "stdin": "tea" })).await["output"], { "args": ["a b", "c"], "upper": "TEA" });
    has!(call("json", json!({ "stdin": [true, 1] })).await["output"], { "upper": "[TRUE,1]" });
    has!(call("text", json!({})).await, { "output": "~\"upper\"" });
    has!(call("text", json!({ "stdin": "x".repeat(65_520) })).await["error"], { "code": "output-too-large" });

    let large = lab.tenant.upload_blob("text/plain", "x".repeat(500_000).as_bytes()).await.unwrap();
    let flow = format!(
        "format: 2\ninput: {{ file: blob }}\nsteps: [{{ id: a, uses: {program}.blob, with: {{ stdin-blob: '{{input.file}}' }} }}]"
    );
    lab.deploy("blobs", &flow).await;
    let run = lab.finished(&lab.start("blobs", json!({ "file": large })).await).await;
    assert!(run["steps"][0]["output"]["size"].as_u64().is_some_and(|size| size > 500_000), "{run}");
    lab.deploy("blobs", &flow.replace("stdin-blob", "stdin")).await;
    let run = lab.finished(&lab.start("blobs", json!({ "file": large })).await).await;
    has!(run["error"], { "message": "~give it as `stdin-blob`" });

    let run = lab.run(&format!("- {{ id: a, uses: {program}.text, with: {{ args: [fail] }} }}")).await;
    has!(run["error"], { "class": "permanent", "code": "exit-1", "message": "~it was asked to fail" });
    let number = run["steps"][0]["attempts"][0]["recording"].as_u64().unwrap();
    let recording = lab.tenant.recording(run["id"].as_str().unwrap(), number).await.unwrap();
    assert!(lab.tenant.replay(&recording, ReplayOptions::default()).await.unwrap().is_same);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_c_program_runs_as_a_step() {
    runs_as_a_step("stock-c").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stock_go_program_runs_as_a_step() {
    runs_as_a_step("stock-go").await;
    let run = Lab::local().await.run("- { id: a, uses: stock-go.text, with: { args: [panic] } }").await;
    has!(run["error"], { "code": "exit-1", "message": "it exited with a status other than 0: it was asked to panic" });
}

/// It prints its first argument, which is its name, and logs a line.
const NAMED: &str = r#"(module
  (import "wasi_snapshot_preview1" "args_get" (func $args (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi:logging/logging@0.1.0-draft" "log" (func $log (param i32 i32 i32 i32 i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "apihello\40\00\00\00\03\00\00\00")
  (func (export "_start")
    (call $log (i32.const 3) (i32.const 0) (i32.const 3) (i32.const 3) (i32.const 5))
    (drop (call $args (i32.const 32) (i32.const 64)))
    (drop (call $write (i32.const 1) (i32.const 8) (i32.const 1) (i32.const 16)))))"#;

#[tokio::test]
async fn a_command_may_import_more_than_wasi_and_is_cached_under_each_of_its_names() {
    let wit = CONFIGURED_WIT.replace("export api: func() -> option<string>;", "");
    let module = with_wit(NAMED, &wit.replace("import wasi:config/store@0.2.0-draft;", ""));
    let lab = Lab::local().await;
    for name in ["one", "two"] {
        lab.tenant.upload(name, module.clone()).await.unwrap();
        let flow =
            format!("components: {{ {name}: c.wasm }}\nsteps: [{{ id: a, uses: {name}.text, cache: {{ for: 1h }} }}]");
        has!(lab.run(&flow).await["steps"][0], { "output": name, "attempts": [{ "log": "warn: api: hello\n" }] });
    }
}

#[test]
fn an_import_of_wasi_that_the_host_cannot_link_is_unknown() {
    for (import, is_linked) in [
        ("wasi:random/random@0.2.3", true),
        ("wasi:random/random@0.2.0-rc-2023-11-10", false),
        ("wasi:http/types@0.2.0-rc-2023-12-05", false),
        ("wasi:clocks/timezone@0.2.0", false),
    ] {
        let component =
            format!(r#"(component (import "{import}" (instance (export "get-random-u64" (func (result u64))))))"#);
        let signature = stepbox_sandbox::inspect(component.as_bytes(), &Default::default()).unwrap();
        assert_eq!(signature.unknown_imports.is_empty(), is_linked, "{import}");
    }
    let refusal = stepbox_sandbox::describe(br#"(component (import "m" (core module)))"#).unwrap_err();
    assert!(refusal.message.contains("the module or component `m`"), "{refusal}");
}

/// Its function logs a line, and returns what `wasi:config` has under `api`.
const CONFIGURED: &str = r#"(module
  (import "wasi:logging/logging@0.1.0-draft" "log" (func $log (param i32 i32 i32 i32 i32)))
  (import "wasi:config/store@0.2.0-draft" "get" (func $get (param i32 i32 i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "apihello")
  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
  (func (export "api") (result i32)
    (call $log (i32.const 3) (i32.const 0) (i32.const 3) (i32.const 3) (i32.const 5))
    (call $get (i32.const 0) (i32.const 3) (i32.const 16))
    (i32.const 20)))"#;

const CONFIGURED_WIT: &str = "
package test:configured;
world step {
  import wasi:logging/logging@0.1.0-draft;
  import wasi:config/store@0.2.0-draft;
  export api: func() -> option<string>;
}
package wasi:logging@0.1.0-draft {
  interface logging {
    enum level { trace, debug, info, warn, error, critical }
    log: func(level: level, context: string, message: string);
  }
}
package wasi:config@0.2.0-draft {
  interface store {
    variant error { upstream(string), io(string) }
    get: func(key: string) -> result<option<string>, error>;
  }
}";

#[tokio::test]
async fn wasi_logging_goes_to_the_log_and_wasi_config_reads_vars_with_a_grant() {
    let module = with_wit(CONFIGURED, CONFIGURED_WIT);
    let lab = Lab::new("vars = { api = 'here' }").await;
    let uploaded = lab.tenant.upload("c", module).await.unwrap();
    has!(lab.tenant.inspect(&uploaded.digest).await.unwrap(), { "class": "reads", "effects": ["config"] });
    let flow = "components: { c: c.wasm }\nsteps: [{ id: a, uses: c.api }]";
    assert!(lab.try_deploy("flow", flow).await.unwrap_err().to_string().contains("does not grant `config`"));
    lab.set_policy("effects = ['config']\nvars = { api = 'here' }").await;
    has!(lab.run(flow).await["steps"][0], { "output": "here", "attempts": [{ "log": "warn: api: hello\n" }] });
}

#[tokio::test]
async fn inspecting_refuses_what_compiling_would_and_names_the_feature() {
    let cases = [
        (r#"(import "wasi:cli/stdout@0.3.0" (instance (export "f" (func))))"#, "WASI 0.3"),
        ("(core func (canon waitable-set.new))", "async ABI"),
        ("(type (stream u8))", "async ABI"),
        ("(core module (type $t (struct)) (func (drop (struct.new $t))))", "GC"),
        ("(core module (tag $t) (func (throw $t)))", "exceptions"),
        ("(core module (memory 1 1 shared))", "threads"),
        ("(core module (func (result i32)))", "not valid"),
    ];
    for (inside, words) in cases {
        let component = format!("(component {inside})");
        let refusal = stepbox_sandbox::describe(component.as_bytes()).unwrap_err();
        assert!(refusal.message.contains(words), "{inside}: {refusal}");
        assert!(words == "WASI 0.3" || stepbox_sandbox::compile(component.as_bytes()).is_err(), "{inside}");
    }
    let offered = "(component (core module (memory i64 1) (memory 1) (func $f (result v128) (return_call $f))))";
    assert!(
        stepbox_sandbox::describe(offered.as_bytes()).is_ok() && stepbox_sandbox::compile(offered.as_bytes()).is_ok()
    );

    let wit = "package a:b; world w { import wasi:keyvalue/store@0.2.0; } package wasi:keyvalue@0.2.0 { interface store { get: func(); } }";
    let Err(Error::Refused(found)) = Lab::local().await.tenant.upload("c", trapping(wit)).await else {
        panic!("it is taken")
    };
    has!(found, [{ "help": "~stepbox:host/kv-read" }]);
}

#[tokio::test]
async fn inspecting_refuses_what_loading_would() {
    let instances = |count| "(core instance (instantiate 0))".repeat(count);
    let nested = |count| {
        let inner = format!("(component (core module (memory 1)) {})", instances(2));
        inner + &"(instance (instantiate 0))".repeat(count)
    };
    let random = |name: &str, result: &str| {
        format!(r#"(import "wasi:random/random@0.2.0" (instance (export "{name}" (func (result {result})))))"#)
    };
    // Each at a limit, and then past it.
    let cases = [
        (nested(4), nested(5), "10 memories, and the limit is 8"),
        (
            format!("(core module) {}", instances(200)),
            format!("(core module) {}", instances(201)),
            "201 core instances",
        ),
        (
            format!("(core module (table 1 funcref)) {}", instances(32)),
            format!("(core module (table 1 funcref)) {}", instances(33)),
            "33 tables",
        ),
        (
            format!("(core module (table 200000 funcref)) {}", instances(1)),
            format!("(core module (table 200001 funcref)) {}", instances(1)),
            "200001 elements",
        ),
        (
            format!("(core module (memory i64 65536)) {}", instances(1)),
            format!("(core module (memory i64 65537)) {}", instances(1)),
            "65537 pages",
        ),
        (random("get-random-u64", "u64"), random("get-random-u64", "u32"), "do not match the host's"),
        (random("get-random-u64", "u64"), random("get-lucky", "u64"), "get-lucky"),
    ];
    let lab = Lab::local().await;
    for (taken, refused, words) in cases {
        lab.tenant.upload("c", format!("(component {taken})").into_bytes()).await.unwrap();
        let refusal = stepbox_sandbox::describe(format!("(component {refused})").as_bytes()).unwrap_err();
        assert!(refusal.message.contains(words), "{refused}: {refusal}");
    }

    // Modules that share a large table become one.
    let library = |number| {
        format!(
            r#"(core module (import "m" "t" (table 1 funcref))) (core instance (instantiate {number} (with "m" (instance 0))))"#
        )
    };
    let libraries: String = (1..=200).map(library).collect();
    let linked = format!(r#"(component (core module (table (export "t") 1000 funcref)) {} {libraries})"#, instances(1));
    lab.tenant.upload("c", linked.into_bytes()).await.unwrap();
}

#[tokio::test]
async fn wasi_3_is_no_reason_to_refuse_a_component_that_needs_nothing_of_it_from_the_host() {
    let lab = Lab::local().await;
    for inside in [
        r#"(import "wasi:clocks/types@0.3.0" (instance (type u64) (export "duration" (type (eq 0)))))"#,
        r#"(component (import "wasi:cli/stdout@0.3.0" (instance (export "f" (func)))))"#,
    ] {
        lab.tenant.upload("c", format!("(component {inside})").into_bytes()).await.unwrap();
    }
}

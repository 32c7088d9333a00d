//! Hostile guests, and the two locks on fallbacks.

use std::sync::Arc;

use serde_json::{Value, json};
use stepbox::{Class, Error, Interface};
use stepbox_core::flow::Callee;
use stepbox_core::flow::expr::InPlace;
use stepbox_core::kv::{Bytes, Scan};
use stepbox_core::machine::{AttemptSpec, Command, Env, Machine, Start, Storage};
use stepbox_sandbox::{Access, Artifacts, AttemptContext, AttemptHost, Embedded, Interfaces, Sandbox};
use stepbox_tests::{Lab, has};

/// A component that exports `f: func() -> u32`, with `imports` and with `items` in its module.
fn component(imports: &str, items: &str) -> String {
    format!(
        r#"(component {imports}
          (core module $m {items} (func (export "f") (result i32) i32.const 7))
          (core instance $i (instantiate $m))
          (func (export "f") (result u32) (canon lift (core func $i "f"))))"#
    )
}

async fn call_text(text: String, keys: &str) -> Value {
    let lab = Lab::local().await;
    lab.tenant.upload("guest", text).await.unwrap();
    lab.run(&format!("components: {{ guest: '' }}\nsteps: [{{ id: a, uses: guest.f, {keys} }}]")).await["steps"][0]
        .take()
}

#[tokio::test]
async fn a_sleeping_guest_times_out_and_frees_its_slot() {
    let lab = Lab::new("[limits]\nconcurrency = 1").await;
    let slept = lab.call("probe.sleep", json!({ "ms": 3_600_000 }), "limits: { timeout: 200ms }").await;
    has!(slept, { "error": { "class": "temporary", "code": "timeout", "message": "~200ms" } });
    has!(lab.call("probe.sleep", json!({ "ms": 1 }), "").await, { "status": "succeeded" });
}

#[tokio::test]
async fn fuel_stops_the_smallest_call_and_a_start_function() {
    has!(Lab::local().await.call("probe.flaky", json!({ "until": 0 }), "limits: { fuel: 1 }").await["error"], { "code": "fuel" });
    let looping = || component("", "(func $start (loop br 0)) (start $start)");
    has!(call_text(looping(), "limits: { fuel: 100000 }").await, { "attempts": [{ "fuel": 100_000 }], "error": { "code": "fuel" } });
    has!(call_text(looping(), "limits: { timeout: 20ms }").await["error"], { "code": "timeout" });
}

#[tokio::test]
async fn attempts_that_trap_are_charged_to_the_budget() {
    let keys = "classify: { trap: temporary }, retry: { count: 100, every: 1ms, budget: { fuel: 20000000 } }";
    let visit = Lab::local().await.call("probe.crunch", json!({ "rounds": 100_000, "then-trap": true }), keys).await;
    let burned: Vec<_> =
        visit["attempts"].as_array().unwrap().iter().map(|attempt| attempt["fuel"].as_u64().unwrap()).collect();
    assert!((2..10).contains(&burned.len()) && burned.iter().sum::<u64>() == 20_000_000, "{burned:?}");
}

#[tokio::test]
async fn memories_and_tables_count_together() {
    let limit = "limits: { memory: 64MiB }";
    has!(call_text(component("", "(memory 768)"), limit).await, { "output": 7 });
    has!(call_text(component("", "(memory 768) (memory 768)"), limit).await["error"], { "class": "defect", "code": "memory" });
    has!(call_text(component("", "(memory 1020) (table 100000 funcref)"), limit).await["error"], { "code": "memory" });
}

#[tokio::test]
async fn a_full_pool_makes_attempts_wait() {
    let lab = Lab::with("", |builder| builder.slots(16)).await;
    let steps = format!(
        "- {{ id: a, uses: probe.sleep, with: {{ ms: 20 }}, forEach: {}, concurrency: 64 }}",
        json!(vec![0; 64])
    );
    has!(lab.run(&steps).await, { "status": "completed", "stepCount": 64 });
}

#[tokio::test]
async fn a_guest_cannot_make_the_host_hold_without_end() {
    let lab = Lab::local().await;
    has!(lab.call("probe.noise", json!({ "bytes": 1u64 << 40, "times": 1 }), "").await["error"], { "class": "defect" });
    has!(lab.call("probe.hoard-handles", json!({}), "").await["error"], { "class": "defect" });
    has!(lab.script("keys", json!([["flood"]])).await["error"], { "code": "too-large", "message": "~limits.payload" });
    let busy =
        lab.call("probe.noise", json!({ "bytes": 1 << 16, "times": u32::MAX }), "limits: { timeout: 50ms }").await;
    has!(busy["error"], { "code": "timeout" });
}

#[tokio::test]
async fn a_flood_of_output_is_cut_and_the_step_succeeds() {
    let visit = Lab::local().await.call("probe.print", json!({ "mebibytes": 100 }), "").await;
    has!(visit, { "status": "succeeded", "attempts": [{ "log": "~[log cut: 104857600 bytes" }] });
    assert!(visit["attempts"][0]["log"].as_str().unwrap().len() < 66_000);
}

#[tokio::test]
async fn outputs_and_errors_have_limits() {
    let lab = Lab::new("[limits]\npayload = 1000").await;
    has!(lab.call("probe.text", json!({ "bytes": 998 }), "").await, { "status": "succeeded" });
    let over = lab.call("probe.text", json!({ "bytes": 999 }), "retry: { count: 3 }").await;
    has!(over["attempts"], [{ "error": { "code": "output-too-large", "message": "~1001 bytes, and `limits.payload` allows 1000" } }]);
    has!(lab.call("probe.text", json!({ "bytes": 100 << 20 }), "").await["error"], { "code": "output-too-large" });
    let message = &lab.call("probe.complain", json!({ "bytes": 10 << 20 }), "").await["error"]["message"];
    assert!(message.as_str().is_some_and(|text| text.len() < 4200 && text.contains("€… [cut from")), "{message}");
    has!(lab.call("probe.not-json", json!({}), "").await["error"], { "class": "defect", "code": "invalid-output" });
}

#[tokio::test]
async fn versions_of_wasi_mix_and_nothing_of_ours_is_needed() {
    let import = |version| {
        format!(r#"(import "wasi:random/random@{version}" (instance (export "get-random-u64" (func (result u64)))))"#)
    };
    let lab = Lab::local().await;
    let uploaded = lab.tenant.upload("guest", component(&(import("0.2.0") + &import("0.2.9")), "")).await.unwrap();
    assert_eq!(lab.tenant.inspect(&uploaded.digest).await.unwrap().class, Class::Pure);
    let steps =
        "[{ id: a, uses: guest.f }, { id: b, uses: guest.f, limits: { fuel: 1 }, fallback: { uses: guest.f } }]";
    let run = lab.run(&format!("components: {{ guest: '' }}\nsteps: {steps}")).await;
    has!(run["steps"], [{ "output": 7 }, { "status": "degraded", "output": 7 }]);
}

/// Each writing interface, with a component whose only user of it is a nested component. Its function there is made up.
/// The outer component also has `more_imports`.
fn writers(more_imports: &str) -> Vec<(&'static str, Vec<u8>)> {
    let ours = ["kv-write", "http-write", "files-write", "mail", "stages"]
        .map(|name| (name, format!("stepbox:host/{name}@1.1.0")));
    let others = [
        ("http-write", "wasi:http/outgoing-handler@0.2.3".into()),
        ("test:guests/outside", "test:guests/outside".into()),
    ];
    let nested = |import: &str| {
        let ty = r#"(instance $writes (export "write" (func (param "n" u32))))"#;
        let inner = format!(r#"(import "{import}" {ty}) (core func (canon lower (func $writes "write")))"#);
        let inner = component(&inner, "").replacen("component", "component $inner", 1);
        let outer = format!(
            r#"(component (import "{import}" {ty}) {more_imports} {inner}
              (instance $made (instantiate $inner (with "{import}" (instance $writes)))) (export "f" (func $made "f")))"#
        );
        wat::parse_str(outer).unwrap()
    };
    ours.into_iter().chain(others).map(|(effect, import)| (effect, nested(&import))).collect()
}

/// A component that imports all of a real interface, and exports `f`.
fn importing(interface: &str) -> Vec<u8> {
    stepbox_tests::trapping(&format!(
        "package test:guests; interface outside {{ write: func(n: u32); }} world w {{ import {interface}; export f: func() -> u32; }}"
    ))
}

fn outside() -> Interfaces {
    let (mut interfaces, write): (_, stepbox_sandbox::HostFunction) =
        (Interfaces::default(), Arc::new(|_, _| Box::pin(async { Ok(Value::Null.into()) })));
    interfaces
        .register("test:guests/outside", Embedded { class: Class::Writes, functions: [("write".into(), write)].into() })
        .unwrap();
    interfaces
}

#[test]
fn every_writing_interface_is_refused_in_a_fallback_also_when_a_nested_component_uses_it() {
    let mut interfaces = outside();
    let read: stepbox_sandbox::HostFunction = Arc::new(|_, _| Box::pin(async { Ok(Value::Null.into()) }));
    let reader = Embedded { class: Class::Reads, functions: [("read".into(), read)].into() };
    interfaces.register("test:guests/reader", reader).unwrap();
    let inspect = |bytes: &[u8]| Ok(Arc::new(stepbox_sandbox::inspect(bytes, &interfaces).unwrap()));
    // Inspecting leaves the made-up functions to an upload, if a component imports an embedder's interface.
    for (effect, bytes) in writers(r#"(import "test:guests/reader" (instance (export "read" (func))))"#) {
        let components =
            [("pure".into(), inspect(component("", "").as_bytes())), ("writer".into(), inspect(&bytes))].into();
        let context = stepbox_core::check::Context { components, ..Default::default() };
        for (step, fallback, code) in
            [("pure", "writer", "fallback-writes"), ("writer", "pure", "fallback-on-writing-step")]
        {
            let flow = format!(
                "name: x\ncomponents: {{ pure: '', writer: '' }}\nsteps: [{{ id: a, uses: {step}.f, fallback: {{ uses: {fallback}.f }} }}]"
            );
            let found = stepbox_core::check::check(&flow, &context).diagnostics;
            has!(found, [{ "code": code, "message": "~component `writer` imports" }]);
            assert_eq!(context.components["writer"].as_ref().unwrap().effects[0].name(), effect);
        }
    }
}

struct Untouched;

#[async_trait::async_trait]
impl AttemptHost for Untouched {
    async fn get(&self, _: &str) -> Result<Option<Bytes>, stepbox::Failure> {
        panic!("the guest ran")
    }
    async fn keys(&self, _: &Scan) -> Result<Vec<String>, stepbox::Failure> {
        panic!("the guest ran")
    }
    fn has_room(&self) -> bool {
        panic!("the guest ran")
    }
    async fn intend(&self, _: &str, _: &str) -> Result<(), stepbox::Failure> {
        panic!("the guest ran")
    }
    fn withdraw(&self, _: &str, _: &str) {}
}

#[tokio::test]
async fn the_second_lock_holds_with_the_checker_out_of_the_way() {
    let sandbox = Sandbox::new(16, outside()).unwrap();
    let artifacts = Artifacts::new(stepbox_tests::artifacts().join("acme"), &sandbox);
    let interfaces =
        ["kv-write", "http-write", "files-write", "mail", "stages"].map(|name| format!("stepbox:host/{name}@1.1.0"));
    let mut guests: Vec<_> = interfaces.iter().map(|name| (importing(name), "f", &**name)).collect();
    guests.push((importing("outside"), "f", "test:guests/outside"));
    guests.push((stepbox_tests::guest_bytes("webhook"), "forward", "wasi:http/outgoing-handler"));
    for (bytes, function, import) in guests {
        let signature = Arc::new(stepbox_sandbox::inspect(&bytes, &outside()).unwrap());
        if artifacts.load(&sandbox, &signature).is_none() {
            artifacts.store(&signature.digest, &stepbox_sandbox::compile(&bytes).unwrap()).unwrap();
        }
        let loaded = artifacts.load(&sandbox, &signature).unwrap().unwrap();

        // The machine orders it as a step, which is legal, and the order is then passed off as a fallback's.
        let context =
            stepbox_core::check::Context { components: [("g".into(), Ok(signature))].into(), ..Default::default() };
        let flow =
            format!("name: x\ncomponents: {{ g: '' }}\nsteps: [{{ id: a, uses: g.{function}, with: '{{input}}' }}]");
        let input = if function == "f" { json!({}) } else { json!({ "url": "", "title": "", "event": 1 }) };
        let (policy, now) = (Arc::new(stepbox_core::policy::Policy::default()), jiff::Timestamp::now());
        let mut machine =
            Machine::start(stepbox_core::check::check(&flow, &context).flow.unwrap(), input, Start::default(), now);
        let Command::Attempt(spec) = machine
            .advance(&Env { now, policy: &policy, public_url: "", storage: Storage::HasRoom, long_work: &InPlace })
            .commands
            .remove(0)
        else {
            panic!()
        };
        let Callee::Function(export) = &spec.callee else { panic!() };
        let (access, forged) =
            (Access::new("acme".into(), policy, None).into(), AttemptSpec { is_fallback: true, ..(*spec).clone() });
        let context = AttemptContext { access, run: "run".into(), spec: forged.into(), host: Arc::new(Untouched) };
        let outcome = sandbox.call(&loaded, &export.function, context).await;
        has!(outcome.result.unwrap_err(), { "code": "fallback-writes", "message": format!("~{import}") });
        assert_eq!(outcome.fuel, 0);
    }
}

#[tokio::test]
async fn an_import_that_does_not_match_the_hosts_is_refused_at_upload() {
    let lab = Lab::with("", |builder| builder.interface(Interface::new("test:guests/outside", Class::Writes))).await;
    for (_, bytes) in writers("") {
        let Err(Error::Refused(found)) = lab.tenant.upload("guest", bytes).await else { panic!("it was taken") };
        has!(found, [{ "code": "unknown-import", "message": "~write" }]);
    }
}

#[test]
fn types_that_are_vast_or_nest_without_end_are_refused() {
    let inspect = |bytes: &[u8]| stepbox_sandbox::inspect(bytes, &Interfaces::default());
    let nested = [&[1][..], &[0x42, 1, 1].repeat(2_000_000), &[0x42, 0]].concat();
    let length = (0..4).map(|n| (nested.len() >> (7 * n)) as u8 & 0x7f | if n < 3 { 0x80 } else { 0 });
    let binary: Vec<u8> = b"\0asm\x0d\0\x01\0\x07".iter().copied().chain(length).chain(nested.clone()).collect();
    assert!(inspect(&binary).unwrap_err().message.contains("nest too deep"));

    let aliases: String = (1..25_000).map(|n| format!(r#"(import "t{n}" (type $t{n} (eq $t{})))"#, n - 1)).collect();
    assert!(
        inspect(format!("(component (type $t0 u8) {aliases})").as_bytes())
            .unwrap_err()
            .message
            .contains("more than 20000 types")
    );
    let wide = format!("enum e {{ {} }} type t = tuple<{}>;", "a".repeat(60_000), ["e"; 100].join(", "));
    let found = inspect(&stepbox_tests::trapping(&format!("package a:b; world w {{ {wide} export f: func() -> t; }}")))
        .unwrap();
    assert!(found.functions[0].not_callable.as_ref().unwrap().contains("too large"));
}

#[tokio::test]
async fn values_cannot_grow_far_past_their_size() {
    let lab = Lab::new("[limits]\npayload = 100_000").await;
    let fields: Value = (0..100).map(|n| (format!("x{n}"), "option<u8>")).collect();
    let wit = format!(
        "package a:b; world w {{ record r {{ {} }} export f: func(rows: list<r>, files: list<list<u8>>); }}",
        fields.to_string().replace(['"', '{', '}'], "")
    );
    lab.tenant.upload("guest", stepbox_tests::trapping(&wit)).await.unwrap();
    let step = "{ id: a, uses: guest.f, with: { rows: '{input.rows}', files: ['{input.file}', '{input.file}'] } }";
    lab.deploy(
        "flow",
        &format!("components: {{ guest: '' }}\ninput: {{ rows: list<guest.r>, file: list<u8> }}\nsteps: [{step}]"),
    )
    .await;
    let refused = lab.tenant.start("flow", &json!({ "rows": vec![json!({}); 30_000], "file": "" })).await.unwrap_err();
    assert!(refused.to_string().contains("optional fields"), "{refused}");
    let run = lab.finished(&lab.start("flow", json!({ "rows": [], "file": "AAAA".repeat(24_000) })).await).await;
    has!(run["error"], { "code": "output-too-large", "message": "~elements" });

    lab.deploy(
        "deep",
        &format!("input: {}json{}\nsteps: [{{ id: a, set: {{}} }}]", "list<".repeat(27), ">".repeat(27)),
    )
    .await;
    let deep = (0..127).fold(json!(1), |inner, _| json!([inner]));
    assert!(lab.tenant.start("deep", &deep).await.unwrap_err().to_string().contains("nest at most"));
    let rules = json!(vec![json!({ "value": "{input}", "equals": 1, "next": "end" }); 100]);
    lab.deploy("rules", &format!("- {{ id: a, choose: {rules}, else: end }}")).await;
    has!(lab.finished(&lab.start("rules", json!("x".repeat(90_000))).await).await["error"], { "code": "output-too-large" });
}

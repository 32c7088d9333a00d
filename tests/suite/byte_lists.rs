//! A `list<u8>` goes into a call and out of it as one copy.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stepbox_sandbox::{Artifacts, Sandbox, compile, inspect, memory_for_arguments};
use stepbox_tests::{Lab, guest_bytes, has, trapping, with_wit};

const SIZE: usize = 300_000;

/// How many times their size the host holds for a call of `function`, whose arguments `args` makes of some bytes.
fn cost_of_bytes(component: &[u8], function: &str, args: impl Fn(String) -> Value) -> u64 {
    let sandbox = Sandbox::new(8, Default::default()).unwrap();
    let signature = inspect(component, sandbox.interfaces()).unwrap();
    let artifacts = Artifacts::new(stepbox_tests::artifacts().join("byte-lists"), &sandbox);
    if artifacts.find(&signature.digest).is_none() {
        artifacts.store(&signature.digest, &compile(component).unwrap()).unwrap();
    }
    let linked = artifacts.load(&sandbox, &signature).unwrap().unwrap();
    let function = signature.functions.iter().find(|found| found.name == function).unwrap();
    memory_for_arguments(&linked, function, &args(BASE64_STANDARD.encode([7; SIZE])).into()) / SIZE as u64
}

#[test]
fn bytes_cost_a_few_copies_wherever_their_type_is_declared() {
    let in_record = |bytes| json!({ "value": { "bytes": bytes } });
    for guest in ["conformance", "c"] {
        assert_eq!(cost_of_bytes(&guest_bytes(guest), "echo", in_record), 2, "{guest}");
    }
    let file = "record file { bytes: list<u8> }";
    for wit in [
        format!("interface i {{ {file} f: func(value: file); }} world w {{ export i; }}"),
        format!("interface t {{ {file} }} world w {{ use t.{{file}}; export f: func(value: file); }}"),
        format!("world w {{ import stepbox:host/kv-write@1.1.0; {file} export f: func(value: file); }}"),
    ] {
        assert_eq!(cost_of_bytes(&trapping(&format!("package a:b; {wit}")), "f", in_record), 2, "{wit}");
    }
}

#[tokio::test]
async fn bytes_whose_type_an_imported_function_shares_are_passed_one_by_one() {
    let wit = "package a:b; world w { use stepbox:host/http-read@1.1.0.{response};
        export f: func(value: response) -> u32; }";
    let module = r#"(module
        (import "stepbox:host/http-read@1.1.0" "get" (func (param i32 i32 i32 i32 i32)))
        (memory (export "memory") 1)
        (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64))
        (func (export "f") (param i32 i32 i32) (param $body i32) (param $length i32) (result i32)
          (i32.add (local.get $length) (i32.load8_u (local.get $body)))))"#;
    let guest = with_wit(module, wit);
    assert!(cost_of_bytes(&guest, "f", |body| json!({ "value": { "body": body } })) > 40);

    let lab = Lab::new("effects = ['http-read']").await;
    lab.tenant.upload("c", guest).await.unwrap();
    let step = "{ id: a, uses: c.f, with: { value: { status: 200, headers: [], body: [40, 0] } } }";
    has!(lab.run(&format!("components: {{ c: c.wasm }}\nsteps: [{step}]")).await["steps"][0], { "output": 42 });
}

/// `spans` returns the lists whose addresses and lengths it is given. Its memory begins with the bytes 1 to 12.
const SPANS: &str = r#"(module
  (memory (export "memory") 2)
  (data (i32.const 0) "\01\02\03\04\05\06\07\08\09\0a\0b\0c")
  (global $free (mut i32) (i32.const 1024))
  (func (export "cabi_realloc") (param i32 i32 i32) (param $size i32) (result i32)
    (global.get $free)
    (global.set $free (i32.and (i32.add (global.get $free) (i32.add (local.get $size) (i32.const 7))) (i32.const -8))))
  (func $returning (export "spans") (export "echo") (param i32 i32) (result i32)
    (i32.store (i32.const 512) (local.get 0))
    (i32.store (i32.const 516) (local.get 1))
    (i32.const 512))
  (func (export "fail") (param i32 i32) (result i32)
    (drop (call $returning (local.get 0) (local.get 1)))
    (i32.store (i32.const 508) (i32.const 1))
    (i32.const 508))
  (func (export "cabi_post_spans") (export "cabi_post_echo") (param i32) (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536))))"#;

const SPANS_WIT: &str = "package a:b; world w {
  variant part { none, text(string), bytes(option<list<u8>>) }
  export spans: func(spans: list<tuple<u32, u32>>) -> list<list<u8>>;
  export echo: func(parts: list<tuple<u32, part>>) -> list<tuple<u32, part>>;
  export fail: func(why: list<u8>) -> result<_, list<u8>>;
}";

#[tokio::test]
async fn bytes_come_out_as_the_guest_has_them_and_within_the_limit() {
    let lab = Lab::local().await;
    lab.tenant.upload("c", with_wit(SPANS, SPANS_WIT)).await.unwrap();
    let call = async |function: &str, args: Value| {
        let flow = format!("components: {{ c: c.wasm }}\nsteps: [{{ id: a, uses: c.{function}, with: {args} }}]");
        lab.run(&flow).await["steps"][0].take()
    };
    let memory: Vec<u8> = (1..=12).collect();
    let spans = [(0, 3), (8, 4), (7, 5), (0, 12), (3, 0), (1, 1)];
    let expected = spans.map(|(address, length)| BASE64_STANDARD.encode(&memory[address..address + length]));
    assert_eq!(call("spans", json!({ "spans": spans })).await["output"], json!(expected));

    let parts = json!([[1, "none"], [2, { "text": "AAEC" }], [3, { "bytes": "AAEC" }], [4, { "bytes": null }], [5, { "bytes": "" }]]);
    assert_eq!(call("echo", json!({ "parts": parts })).await["output"], parts);
    let whole_memory = call("spans", json!({ "spans": [[0, 2 << 16]] })).await;
    assert!(BASE64_STANDARD.decode(whole_memory["output"][0].as_str().unwrap()).unwrap().starts_with(&memory));
    has!(call("fail", json!({ "why": "AAEC" })).await["error"], { "code": "error", "message": "AAEC" });

    has!(call("spans", json!({ "spans": [[131_000, 100]] })).await["error"], { "class": "defect", "message": "~out of bounds" });
    has!(call("spans", json!({ "spans": vec![[0, 100_000]; 1000] })).await["error"], { "code": "output-too-large", "message": "~100000000 bytes" });
}

#[tokio::test]
async fn a_component_may_have_the_copiers_names_or_as_many_instances_as_are_allowed() {
    let lab = Lab::local().await;
    for (export, instances) in [("stepbox-copy-in", 0), ("stepbox-copy-out", 0), ("other", 199)] {
        let component = format!(
            r#"(component
                (core module (memory (export "m") 1) (data (i32.const 0) "\08\00\00\00\01\00\00\00\07")
                  (func (export "f") (result i32) (i32.const 0)))
                (core instance $i (instantiate 0))
                (core module) {}
                (func (export "f") (result (list u8)) (canon lift (core func $i "f") (memory (core memory $i "m"))))
                (func (export "{export}") (result u32) (canon lift (core func $i "f"))))"#,
            "(core instance (instantiate 1))".repeat(instances)
        );
        lab.tenant.upload("c", component.into_bytes()).await.unwrap();
        has!(lab.run("components: { c: c.wasm }\nsteps: [{ id: a, uses: c.f }]").await["steps"][0], { "output": "Bw==" });
    }
}

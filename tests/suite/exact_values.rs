//! Any JSON comes back as it went in, by every way in and out. Results are compared as text, since a
//! `serde_json::Value` would round both sides.

use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepbox::{CallContext, Class, Interface, Run, RunStatus, StartOptions, Verdict};
use stepbox_core::json::Json;
use stepbox_tests::{Cli, Lab, Process, Reply, Server, expand, free_port, guest, root, until};

/// All that a `Value` would change.
const AWKWARD: &str = r#"{"id":123456789012345678901234567890,"amount":12345678901234567.89,"spelt":[1.10,1E3,-0,1e999,1e-999],"key":{"$serde_json::private::RawValue":"[1]"}}"#;

const PASS_THROUGH: &str = "
    - { id: echo, uses: probe.echo, with: { value: '{input}' } }
    - { id: done, set: { out: '{steps.echo}' } }";

/// What a `RawValue` can hold of that: it refuses the private key.
const NUMBERS: &str = "[123456789012345678901234567890,12345678901234567.89,1.10,1e999]";

async fn run(lab: &Lab, flow: &str, input: &str) -> Run {
    lab.tenant.start_exact(flow, input, StartOptions::default()).await.unwrap().finished().await.unwrap()
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part} is not in {text}");
}

/// Compact JSON text, with numbers of any digits and serde_json's private keys.
fn any_json() -> impl Strategy<Value = String> {
    let text = || {
        let private = "\\$serde_json::private::(RawValue|Number)";
        prop_oneof![vec(any::<char>(), 0..8).prop_map(String::from_iter), private]
            .prop_map(|text| json!(text).to_string())
    };
    let leaf = prop_oneof![
        "null|true|false",
        "-?(0|[1-9][0-9]{0,40})(\\.[0-9]{1,30})?([eE][+-]?[0-9]{1,5})?",
        any::<f64>().prop_map(|float| json!(float).to_string()),
        any::<i64>().prop_map(|integer| integer.to_string()),
        text(),
    ];
    leaf.prop_recursive(3, 60, 20, move |inner| {
        let array = vec(inner.clone(), 0..5).prop_map(|items| format!("[{}]", items.join(",")));
        let object = btree_map(text(), inner, 0..30).prop_map(|entries| {
            let entries: Vec<_> = entries.iter().rev().map(|(key, value)| format!("{key}:{value}")).collect();
            format!("{{{}}}", entries.join(","))
        });
        prop_oneof![array, object]
    })
}

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}

#[test]
fn a_value_prints_as_it_was_read_and_knows_its_size() {
    let checked = seeded(300).run(&any_json(), |text| {
        let value: Json = text.parse().unwrap();
        prop_assert_eq!(&value.to_string(), &text);
        prop_assert_eq!(value.size(), text.len() as u64);
        let indented: Json = serde_json::from_str(&serde_json::to_string_pretty(&value).unwrap()).unwrap();
        prop_assert_eq!(&indented.to_string(), &text);
        prop_assert_eq!(&value.with_sorted_keys(), &value);
        prop_assert!(value.rounds_to(&json!(value)));
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn any_json_comes_back_through_a_guest_the_record_and_the_store() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let lab = runtime.block_on(Lab::local());
    runtime.block_on(lab.deploy("flow", PASS_THROUGH));
    let checked = seeded(60).run(&any_json(), |text| {
        let id = runtime.block_on(run(&lab, "flow", &text)).id;
        let stored = runtime.block_on(lab.tenant.run(&id)).unwrap();
        prop_assert_eq!(&stored.exact_input(), &text);
        prop_assert_eq!(stored.steps[0].exact_with().unwrap(), format!(r#"{{"value":{text}}}"#));
        prop_assert_eq!(stored.exact_record(), format!(r#"{{"out":{text}}}"#));
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn what_is_not_json_is_refused_with_its_cause_and_the_last_duplicate_counts() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for (text, cause) in
        [("[1,]", "trailing comma"), ("01", "invalid number"), (r#""\ud800""#, "surrogate"), (&deep, "nest")]
    {
        assert_holds(&text.parse::<Json>().unwrap_err().to_string(), cause);
    }
    for count in [2, 40] {
        let keys: String = (1..count).map(|n| format!(r#""k{n}":0,"#)).collect();
        let value: Json = format!(r#"{{"a":1,{keys}"\u0061":2}}"#).parse().unwrap();
        assert!(value.to_string().starts_with(r#"{"a":2,"k1":0"#));
        assert_eq!(value.as_object().unwrap().len(), count);
    }
}

#[tokio::test]
async fn placeholders_keep_digits_by_path_in_text_and_in_a_fan_out() {
    let lab = Lab::local().await;
    let steps = "
        - { id: each, uses: probe.echo, forEach: '{input.spelt}', with: { value: '{item}' } }
        - { id: done, set: { id: '{input.id}', text: 'pay {input.amount} {input.key}', each: '{steps.each}' } }";
    lab.deploy("flow", steps).await;
    assert_eq!(
        run(&lab, "flow", AWKWARD).await.exact_record(),
        r#"{"id":123456789012345678901234567890,"text":"pay 12345678901234567.89 {\"$serde_json::private::RawValue\":\"[1]\"}","each":[1.10,1E3,-0,1e999,1e-999]}"#
    );
}

#[tokio::test]
async fn choose_compares_exact_values() {
    let lab = Lab::local().await;
    let steps = "
        - id: test
          choose:
            - { value: '{input.0}', equals: '{input.1}', next: same }
            - { value: '{input.0}', above: '{input.1}', next: above }
          else: below
        - { id: same, set: { is: same }, next: end }
        - { id: above, set: { is: above }, next: end }
        - { id: below, set: { is: below } }";
    lab.deploy("flow", steps).await;
    for (pair, expected) in [
        ("[12345678901234567.89, 12345678901234567.88]", "above"),
        ("[-12345678901234567.89, -12345678901234567.88]", "below"),
        ("[100000000000000000000000000000000000000001, 1e41]", "above"),
        ("[1e999, 2e999]", "below"),
        ("[1e-999, 0]", "above"),
        ("[1e999, \"Infinity\"]", "below"),
        ("[1.10, 0.011e2]", "same"),
        ("[-0, 0.0]", "same"),
        ("[{\"a\": 1.10, \"b\": 2}, {\"b\": 2, \"a\": 1.1}]", "same"),
    ] {
        assert_eq!(run(&lab, "flow", pair).await.record["is"], expected, "{pair}");
    }
}

#[tokio::test]
async fn a_typed_place_takes_a_number_only_if_it_fits() {
    let lab = Lab::local().await;
    lab.deploy("flow", "input: { n: u64, x: f64 }\nsteps: [{ id: a, set: {} }]").await;
    let run = run(&lab, "flow", r#"{"n": 3.0e2, "x": 0.10}"#).await;
    assert_eq!(run.exact_input(), r#"{"n":300,"x":0.1}"#);
    for (input, cause) in
        [(r#"{"n": 1.0000000000000000001, "x": 0}"#, "expected `u64`"), (r#"{"n": 1, "x": 1e999}"#, "out of range")]
    {
        assert_holds(
            &lab.tenant.start_exact("flow", input, StartOptions::default()).await.unwrap_err().to_string(),
            cause,
        );
    }
}

#[tokio::test]
async fn the_cache_and_idempotency_keys_tell_close_numbers_apart() {
    let lab = Lab::local().await;
    lab.deploy("flow", "- { id: a, uses: probe.echo, with: { value: '{input}' }, cache: { for: 1h } }").await;
    let close = AWKWARD.replace("567.89", "567.88");
    for (input, cached) in [(AWKWARD, false), (&close, false), (AWKWARD, true)] {
        let visit = run(&lab, "flow", input).await.steps.remove(0);
        assert_eq!((visit.exact_output().unwrap().as_str(), visit.cached), (input, cached));
    }
    let start = async |input| lab.tenant.start_exact("flow", input, StartOptions::default().key("once")).await;
    assert_eq!(start(AWKWARD).await.unwrap().id(), start(AWKWARD).await.unwrap().id());
    assert_holds(&start(&close).await.unwrap_err().to_string(), "another input");
}

#[tokio::test]
async fn signals_verdicts_events_and_reruns_are_exact_across_a_restart() {
    let lab = Lab::local().await;
    let steps = "
        - { id: broken, uses: probe.not-json }
        - { id: pause, wait: { signal: go } }
        - { id: done, set: { input: '{input.0}', verdict: '{steps.broken}', signal: '{steps.pause}' } }";
    lab.deploy("flow", steps).await;
    // The padding makes the state large enough to be stored row by row.
    let input = format!("[{AWKWARD},\"{}\"]", "x".repeat(10_000));
    let id = run(&lab, "flow", &input).await.id;
    lab.tenant.signal_exact(&id, "go", AWKWARD).await.unwrap();
    let lab = lab.restart().await;
    let mut events = lab.tenant.subscribe();
    lab.tenant.resolve(&id, None, Verdict::succeeded_exact(AWKWARD).unwrap()).await.unwrap();

    let record = lab.tenant.finished(&id).await.unwrap().exact_record();
    assert_eq!(record, format!(r#"{{"input":{AWKWARD},"verdict":{AWKWARD},"signal":{AWKWARD}}}"#));
    let mut published = String::new();
    while !published.contains(r#""status":"completed""#) {
        published += &serde_json::to_string(&events.next().await.unwrap()).unwrap();
    }
    assert_holds(&published, AWKWARD);
    assert_eq!(lab.tenant.rerun(&id).await.unwrap().finished().await.unwrap().exact_input(), input);
}

/// A guest whose `call` hands its text to the one function that `world` imports, and ignores the result.
fn forwarding_guest(world: &str, interface: &str, function: &str) -> Vec<u8> {
    let module = format!(
        r#"(module
            (import "{interface}" "{function}" (func $import (param i32 i32 i32)))
            (memory (export "memory") 1)
            (global $free (mut i32) (i32.const 1024))
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
                (global.get $free)
                (global.set $free (i32.add (global.get $free) (i32.const 4096))))
            (func (export "call") (param i32 i32) (result i32)
                (call $import (local.get 0) (local.get 1) (i32.const 8))
                (i32.const 8)))"#
    );
    stepbox_tests::with_wit(module, world)
}

#[tokio::test]
async fn added_steps_keep_their_digits() {
    let world = "package a:b; world w {
        use stepbox:host/types@1.1.0.{failure, json};
        import stepbox:host/stages@1.1.0;
        export call: func(value: json) -> result<_, failure>;
    }";
    let lab = Lab::local().await;
    lab.tenant.upload("adder", forwarding_guest(world, "stepbox:host/stages@1.1.0", "append")).await.unwrap();
    lab.deploy("flow", "components: { adder: '' }\nsteps: [{ id: a, uses: adder.call, with: { value: '{input}' } }]")
        .await;
    let run = run(&lab, "flow", &format!(r#"[{{"id": "added", "set": {AWKWARD}}}]"#)).await;
    assert_eq!(run.exact_record(), AWKWARD, "{:?}", run.error);
}

#[tokio::test]
async fn raw_values_are_exact_in_a_start_and_in_an_embedders_function() {
    #[derive(Deserialize)]
    struct Arguments {
        value: Box<RawValue>,
    }
    let world = "package a:b;
        interface mirror { use stepbox:host/types@1.1.0.{json}; reflect: func(value: json) -> json; }
        world w { use stepbox:host/types@1.1.0.{json}; import mirror; export call: func(value: json) -> json; }";
    let mirror = Interface::new("a:b/mirror", Class::Pure)
        .function("reflect", |_: CallContext, arguments: Arguments| async move { Ok(arguments.value) });
    let lab = Lab::with("effects = ['a:b/mirror']", |builder| builder.interface(mirror)).await;
    lab.tenant.upload("guest", forwarding_guest(world, "a:b/mirror", "reflect")).await.unwrap();
    lab.deploy("flow", "components: { guest: '' }\nsteps: [{ id: a, uses: guest.call, with: { value: '{input}' } }]")
        .await;
    let input = RawValue::from_string(NUMBERS.into()).unwrap();
    let run = lab.tenant.start("flow", &input).await.unwrap().finished().await.unwrap();
    assert_eq!(run.steps[0].exact_output().unwrap(), NUMBERS);
}

#[tokio::test]
async fn secrets_are_masked_in_the_exact_form() {
    const SECRET: &str = "31415926535897932384626433832795";
    let policy =
        "effects = ['secrets', 'http-read', 'files-read', 'kv-read']\nsecrets.pin = { store = 'a', readable = true }";
    let lab = Lab::with(policy, |builder| builder.secrets(async |_, _| Some(SECRET.to_owned()))).await;
    let steps = "
        - { id: a, uses: reads.run, with: { ops: [[secret, pin]] } }
        - { id: b, set: { text: 'it is {steps.a.0}', given: '{input}' } }";
    lab.deploy("flow", steps).await;
    let run = run(&lab, "flow", &format!("[{SECRET},1.10]")).await;
    assert_eq!(run.exact_record(), r#"{"text":"it is [secret]","given":["[secret]",1.10]}"#);
    assert_eq!(run.record["given"], json!(["[secret]", 1.1]));
    for shown in [serde_json::to_string(&run).unwrap(), format!("{run:?}")] {
        assert!(!shown.contains(&SECRET[..12]), "{shown}");
    }
}

#[tokio::test]
async fn a_run_serializes_exactly_and_still_works_as_plain_data() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Buffered {
        Run(Run),
    }
    let lab = Lab::local().await;
    lab.deploy("flow", PASS_THROUGH).await;
    let mut extreme = run(&lab, "flow", AWKWARD).await;
    let read_back: Run = serde_json::from_str(&serde_json::to_string(&extreme).unwrap()).unwrap();
    assert_eq!(read_back.steps[0].exact_output().unwrap(), AWKWARD);
    assert_eq!(json!(extreme)["input"]["spelt"], json!([1.1, 1000.0, -0.0, f64::MAX, 0.0]));

    Arc::make_mut(&mut extreme.input)["amount"] = json!("redacted");
    assert_holds(&extreme.exact_input(), r#""amount":"redacted""#);
    assert_holds(&serde_json::to_string(&extreme).unwrap(), r#""amount":"redacted""#);

    let id = run(&lab, "flow", "[1.10]").await.id;
    let ordinary = lab.tenant.run(&id).await.unwrap();
    assert_eq!(serde_json::from_value::<Run>(json!(ordinary)).unwrap(), ordinary);
    let Buffered::Run(buffered) = serde_json::from_str(&serde_json::to_string(&ordinary).unwrap()).unwrap();
    assert_eq!(buffered, ordinary);
}

/// `text` without white space. No value here has any inside it.
fn compact(text: &str) -> String {
    text.split_whitespace().collect()
}

fn id_of(reply: &Reply) -> String {
    assert!(matches!(reply.status, 200 | 202), "{}", reply.text);
    serde_json::from_str::<Run>(&reply.text).unwrap().id
}

const ASKS_THREE_TIMES: &str = "
    - { id: broken, uses: probe.not-json }
    - { id: first, wait: { signal: go } }
    - { id: link, set: { url: '{signals.go.url}' } }
    - { id: second, wait: { signal: go } }
    - { id: done, set: { all: ['{input}', '{steps.broken}', '{steps.first}', '{steps.second}'] } }";

#[tokio::test(flavor = "multi_thread")]
async fn the_api_and_the_remote_commands_are_exact() {
    let mut server = Server::start("", &[]).await;
    server.deploy("flow", ASKS_THREE_TIMES).await;
    let all = format!(r#""all":[{}]"#, [AWKWARD; 4].join(","));
    let use_link = async |server: &Server, id: &str| {
        let url = until("the run has made its link", async || {
            let run: Run = serde_json::from_str(&server.send(&format!("GET /v1/runs/{id}"), "").await.text).unwrap();
            run.record["url"].as_str().map(String::from)
        });
        let path = format!("/v1/signals/{}", url.await.rsplit('/').next().unwrap());
        assert_eq!(server.send(&format!("POST {path}"), AWKWARD).await.status, 200);
    };

    let id = id_of(&server.send("POST /v1/flows/flow/runs?wait=2m", AWKWARD).await);
    id_of(&server.send(&format!("POST /v1/runs/{id}/signals/go"), AWKWARD).await);
    server.restart(Signal::KILL).await;
    let verdict = format!(r#"{{"verdict": "succeeded", "output": {AWKWARD}}}"#);
    id_of(&server.send(&format!("POST /v1/runs/{id}/resolve"), verdict).await);
    use_link(&server, &id).await;
    assert_holds(&server.send(&format!("GET /v1/runs/{id}?wait=2m"), "").await.text, &all);
    assert_holds(&server.send(&format!("GET /v1/runs/{id}/steps"), "").await.text, &all);

    let started = server.command(&["start", "flow", "--input", AWKWARD, "--json"]);
    let id = serde_json::from_str::<Run>(&started.out).unwrap().id;
    id_of(&server.send(&format!("GET /v1/runs/{id}?wait=2m"), "").await);
    server.command(&["runs", "signal", &id, "go", AWKWARD]);
    server.command(&["runs", "resolve", &id, "--succeeded", AWKWARD]);
    use_link(&server, &id).await;
    id_of(&server.send(&format!("GET /v1/runs/{id}?wait=2m"), "").await);
    assert_holds(&compact(&server.command(&["runs", "show", &id, "--json"]).out), &all);
    assert_holds(&compact(&server.command(&["runs", "show", &id]).out), &all);
}

#[test]
fn the_local_commands_are_exact() {
    let cli = Cli::default();
    cli.write("flow.yaml", expand("flow", PASS_THROUGH)).write("input.json", AWKWARD);
    let record = format!(r#"{{"out":{AWKWARD}}}"#);
    assert_eq!(compact(&cli.run(&["run", "flow.yaml", "--input", "@input.json"]).exits(0).out), record);
    assert_holds(&compact(&cli.run(&["run", "flow.yaml", "--input", AWKWARD, "--json"]).exits(0).out), &record);
    let probe = guest("probe").unwrap();
    let arguments = format!(r#"{{"value":{AWKWARD}}}"#);
    assert_eq!(
        compact(&cli.run(&["call", probe.to_str().unwrap(), "echo", "--input", &arguments]).exits(0).out),
        AWKWARD
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jetstream_message_is_exact() {
    let folder = tempfile::tempdir().unwrap();
    let port = free_port().to_string();
    let mut command = std::process::Command::new(root(".tools/nats-server"));
    let mut nats = Process::spawn(command.args(["-a", "127.0.0.1", "-p", &port, "-js", "-sd"]).arg(folder.path()));
    nats.says("Server is ready").await;
    let url = format!("nats://127.0.0.1:{port}");
    let bus = async_nats::jetstream::new(async_nats::connect(&url).await.unwrap());
    bus.create_stream("JOBS").await.unwrap();

    let lab = Lab::new(&format!("triggers.jetstream.bus = {{ url = '{url}', streams = ['JOBS'] }}")).await;
    lab.deploy("flow", "triggers: [{ jetstream: bus, stream: JOBS }]\nsteps: [{ id: a, set: {} }]").await;
    bus.publish("JOBS", AWKWARD.into()).await.unwrap().await.unwrap();
    let started = until("a run starts", async || lab.tenant.runs(&Default::default()).await.unwrap().runs.pop()).await;
    let run = lab.tenant.finished(&started.id).await.unwrap();
    assert_eq!((run.status, run.exact_input().as_str()), (RunStatus::Completed, AWKWARD));
}

#[tokio::test]
async fn a_value_with_the_private_key_is_an_ordinary_object() {
    let lab = Lab::local().await;
    lab.deploy("flow", PASS_THROUGH).await;
    let input: Value = json!({ "$serde_json::private::RawValue": "[1]" });
    let id = lab.start("flow", input.clone()).await;
    assert_eq!(lab.finished(&id).await["record"]["out"], input);
}

//! Recordings of attempts, and their replays.

use serde_json::{Value, json};
use stepbox::{CallContext, Class, Error, Interface, Recording, Replay, ReplayOptions};
use stepbox_tests::{Lab, Mock, Server, has, is_on_disk};

use crate::stores::on_both;

on_both! { a_recording_is_kept_of_a_failure_counts_as_storage_and_goes_with_its_run }

/// Runs one step, and gives the run's id and the step's first attempt.
async fn attempt(lab: &Lab, function: &str, args: Value, keys: &str) -> (String, Value) {
    lab.deploy("call", &format!("- {{ id: call, uses: {function}, with: '{{input}}', {keys} }}")).await;
    let id = lab.start("call", args).await;
    let attempt = lab.finished(&id).await["steps"][0]["attempts"][0].take();
    (id, attempt)
}

async fn recording_of(lab: &Lab, id: &str, attempt: &Value) -> Recording {
    let number = attempt["recording"].as_u64().unwrap_or_else(|| panic!("it has no recording: {attempt}"));
    lab.tenant.recording(id, number).await.unwrap()
}

#[track_caller]
fn assert_same(replay: &Replay, attempt: &Value, case: &str) {
    let found = json!([replay.error, replay.log, replay.fuel]);
    assert_eq!(found, json!([attempt["error"], attempt["log"], attempt["fuel"]]), "{case}: {replay:#?}");
    assert!(replay.is_same, "{case}: {replay:#?}");
}

async fn each_replay_equals_its_original(guest: &str) {
    let (mock, folder) = (Mock::start().await, tempfile::tempdir().unwrap());
    let policy =
        format!("{}[files.data]\npath = '{}'\n[recording]\nattempts = 'all'", mock.policy(), folder.path().display());
    let lab = Lab::new(&policy).await;
    let operations = ["get", "add", "fetch", "read", "clock", "random", "key", "sleep"];
    let mut random = fastrand::Rng::with_seed(19);
    let endings = [
        ("key", ""),
        ("fail", ""),
        ("crash", ""),
        ("spin", "limits: { fuel: 300000000 }"),
        ("spin", "limits: { timeout: 1s }"),
    ];
    for (case, (ending, limits)) in endings.into_iter().cycle().take(8).enumerate() {
        let mut ops = Vec::from(operations);
        ops.extend((0..random.usize(..8)).map(|_| operations[random.usize(..8)]));
        random.shuffle(&mut ops);
        ops.push(ending);
        std::fs::write(folder.path().join("file"), format!("contents {case}")).unwrap();
        mock.script_raw("/a", 200 + 100 * random.u16(2..4), &[], format!("answer {}", random.u64(..)).as_bytes());
        let (id, attempt) =
            attempt(&lab, &format!("{guest}.run"), json!({ "ops": ops, "api": mock.at("/a") }), limits).await;
        assert_eq!(attempt["error"].is_null(), ending == "key", "{attempt}");
        assert!(limits.contains("timeout") || attempt["log"].as_str().unwrap().lines().count() >= 7, "{attempt}");

        let requests = mock.seen().len();
        std::fs::remove_file(folder.path().join("file")).unwrap();
        let replay =
            lab.tenant.replay(&recording_of(&lab, &id, &attempt).await, ReplayOptions::default()).await.unwrap();
        assert_same(&replay, &attempt, &format!("{ops:?}"));
        assert_eq!(
            replay.output.map(|output| output.get().to_owned()),
            (ending == "key").then(|| ops.len().to_string())
        );
        assert_eq!(mock.seen().len(), requests);
    }
}

macro_rules! in_each_language {
    ($($name:ident: $guest:literal,)*) => {
        mod each_replay_equals_its_original {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $name() { super::each_replay_equals_its_original($guest).await; }
        )*}
    };
}

in_each_language! {
    rust: "replayed",
    c: "replayed-c",
    go: "replayed-go",
    python: "replayed-python",
    typescript: "replayed-typescript",
    python_script: "py-replayed",
    typescript_script: "ts-replayed",
}

async fn a_recording_is_kept_of_a_failure_counts_as_storage_and_goes_with_its_run(lab: Lab) {
    lab.tenant.keys().set("large", stepbox_tests::incompressible(1, 300_000), None).await.unwrap();
    let (_, succeeded) = attempt(&lab, "keys.run", json!({ "ops": [["keys", ""]] }), "").await;
    assert!(succeeded["recording"].is_null());

    let before = lab.stored().await;
    let (id, failed) = attempt(&lab, "keys.run", json!({ "ops": [["get", "large"], ["fail", "permanent"]] }), "").await;
    let lab = lab.restart().await;
    assert!(lab.stored().await > before + 200_000);
    let recording = recording_of(&lab, &id, &failed).await;
    assert_same(&lab.tenant.replay(&recording, ReplayOptions::default()).await.unwrap(), &failed, "");

    lab.tenant.delete_run(&id).await.unwrap();
    assert!(matches!(lab.tenant.recording(&id, failed["recording"].as_u64().unwrap()).await, Err(Error::NotFound(_))));
    stepbox_tests::until("its storage is freed", async || (lab.stored().await < before + 2000).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_policy_turns_recording_off_and_bounds_it() {
    let lab = Lab::new("effects = ['kv-read', 'kv-write']\nrecording = { attempts = 'none' }").await;
    let ops = json!({ "ops": [["set", "a", "x", 9000], ["get", "a"], ["get", "a"], ["fail", "permanent"]] });
    assert!(attempt(&lab, "keys.run", ops.clone(), "").await.1["recording"].is_null());

    lab.set_policy("effects = ['kv-read', 'kv-write']\nrecording = { limit = '20KiB' }").await;
    let (id, failed) = attempt(&lab, "keys.run", ops, "").await;
    let replay = lab.tenant.replay(&recording_of(&lab, &id, &failed).await, ReplayOptions::default()).await.unwrap();
    has!(replay, { "isSame": false, "error": null, "stopped": "~`recording.limit`" });
}

#[tokio::test(flavor = "multi_thread")]
async fn no_recording_holds_a_secret() {
    const SECRET: &str = "a-value-that-must-not-be-stored";
    let mock = Mock::start().await;
    let policy = format!(
        "{}headers = {{ x-token = {{ secret = 'token' }} }}\n[secrets]\ntoken = {{ store = 'token', readable = true }}\n",
        mock.policy()
    );
    let lab = Lab::with(&policy, |builder| builder.secrets(async |_, _| Some(SECRET.into()))).await;

    mock.script("/echo", 401, json!({ "bad token": SECRET }));
    let (id, echoed) =
        attempt(&lab, "reads.run", json!({ "ops": [["fetch", mock.at("/echo?q=1")], ["fail", "permanent"]] }), "")
            .await;
    has!(echoed["calls"], [{ "effect": "http-read", "target": format!("GET {}", mock.at("/echo")), "status": 401 }]);
    let recording = json!(recording_of(&lab, &id, &echoed).await).to_string();
    assert!(!recording.contains("x-token") && recording.contains(r#""secrets":["token"]"#), "{recording}");

    let reads_it = json!({ "ops": [["secret", "token"], ["fail", "permanent"]] });
    assert!(attempt(&lab, "reads.run", reads_it.clone(), "").await.1["recording"].is_null());
    lab.set_policy(&format!("{policy}[recording]\nsecrets = true")).await;
    let (id, failed) = attempt(&lab, "reads.run", reads_it, "").await;
    let recording = recording_of(&lab, &id, &failed).await;
    assert!(matches!(lab.tenant.replay(&recording, ReplayOptions::default()).await, Err(Error::Invalid(_))));
    let replay = lab.tenant.replay(&recording, ReplayOptions::default().secret("token", SECRET)).await.unwrap();
    assert_same(&replay, &failed, "");
    assert!(!json!([recording, replay]).to_string().contains(SECRET) && !is_on_disk(lab.path(), SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_part_of_a_secret_is_left_and_its_markers_are_bounded() {
    let mock = Mock::start().await;
    let policy = format!("{}[secrets]\ntoken = {{ store = 'token' }}\n[recording]\nlimit = '64KiB'", mock.policy());
    let lab = Lab::with(&policy, |builder| builder.secrets(async |_, _| Some("zzzzzzzz".into()))).await;

    let ops = json!([["value", { "zzzzzzzz": 1 }], ["fetch", format!("{:x<290}zzzzzzzz/more", mock.at("/"))], ["fail", "permanent"]]);
    let (id, failed) = attempt(&lab, "reads.run", json!({ "ops": ops }), "").await;
    assert!(!json!([failed["calls"], recording_of(&lab, &id, &failed).await]).to_string().contains("zz"));

    let flood = json!({ "ops": [["set", "a", "z", 60_000], ["fail", "permanent"]] });
    assert!(attempt(&lab, "keys.run", flood, "").await.1["recording"].is_null());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_replays_up_to_the_call_that_got_no_answer() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let ops = json!({ "ops": [["log", "before"], ["fetch", mock.at("/held")], ["log", "after"]] });
    let (id, timed_out) = attempt(&lab, "reads.run", ops, "limits: { timeout: 1s }").await;
    has!(timed_out, { "error": { "code": "timeout" }, "calls": [{ "error": "no-answer" }] });
    let replay = lab.tenant.replay(&recording_of(&lab, &id, &timed_out).await, ReplayOptions::default()).await.unwrap();
    assert_same(&replay, &timed_out, "");
    has!(replay.calls, [{ "call": "~/held", "answer": "no answer" }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_embedders_function_is_answered_from_the_recording() {
    let (called, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let write = move |_: CallContext, _: Value| {
        called.send(()).unwrap();
        std::future::ready(Ok(()))
    };
    let outside = Interface::new("test:guests/outside", Class::Writes).function("write", write);
    let lab = Lab::with("effects = ['test:guests/outside']\nrecording = { attempts = 'all' }", |builder| {
        builder.interface(outside)
    })
    .await;
    let (id, succeeded) = attempt(&lab, "add-outside.add-one", json!({ "n": 1 }), "").await;
    let replay = lab.tenant.replay(&recording_of(&lab, &id, &succeeded).await, ReplayOptions::default()).await.unwrap();
    assert_same(&replay, &succeeded, "");
    assert!(calls.try_recv().is_ok() && calls.try_recv().is_err());
}

const STEP: &str = r#"
import { fetch } from "stepbox:http-read";
export async function price(api: string): Promise<number> {
  return (await (await fetch(`${api}/price`)).json()).price.cents;
}"#;

#[tokio::test(flavor = "multi_thread")]
async fn the_command_replays_a_servers_failure_tries_a_fix_and_saves_a_test() {
    let mock = Mock::start().await;
    let server = Server::start(&mock.policy(), &[]).await;
    server.send("PUT /v1/components/step.ts", STEP).await.is(200);
    let flow = "name: flow\ncomponents: { step: step.ts }\nsteps: [{ id: price, uses: step.price, with: { api: '{vars.api}' } }]";
    server.send("PUT /v1/flows/flow", flow).await.is(200);
    mock.script("/price", 200, json!({ "cents": 450 }));
    let run = server.run("flow", json!({})).await;
    let id = run["id"].as_str().unwrap();

    let shown = server.command(&["runs", "show", id]).exits(0).out;
    assert!(shown.contains("/price: 200 (") && shown.contains(&format!("stepbox runs replay {id}")), "{shown}");
    let replayed = server.command(&["runs", "replay", id, "--trace", "--save", "bug.test.yaml"]).exits(1).out;
    assert!(replayed.contains(r#"{"cents":450}"#) && replayed.contains("exactly what was recorded"), "{replayed}");

    server
        .cli
        .write("wrong.ts", STEP.replace("/price`", "/prices`"))
        .write("fixed.ts", STEP.replace(".price.cents", ".cents"));
    let wrong = server.command(&["runs", "replay", id, "--component", "wrong.ts", "--json"]).exits(1).json();
    has!(wrong["difference"], { "number": 1, "recorded": "~/price", "made": "~/prices" });
    let fixed = server.command(&[
        "runs",
        "replay",
        id,
        "--step",
        "price",
        "--component",
        "fixed.ts",
        "--save",
        "fix.test.yaml",
        "--json",
    ]);
    has!(fixed.exits(0).json(), { "output": 450.0, "difference": null });
    assert_eq!(mock.seen().len(), 1);

    server.cli.write("mine.test.yaml", "flow: flow.yaml");
    assert!(
        server.command(&["runs", "replay", id, "--save", "mine.test.yaml"]).exits(2).err.contains("holds other tests")
    );
    std::fs::remove_file(server.cli.path("mine.test.yaml")).unwrap();

    let Server { cli, process, .. } = server;
    drop(process);
    has!(cli.run(&["test", "--json"]).exits(0).json(), { "passed": 2 });
    cli.write("fixed.ts", STEP);
    has!(cli.run(&["test", "--json"]).exits(1).json(), { "passed": 1, "failed": 1 });
}

#[tokio::test(flavor = "multi_thread")]
async fn large_values_are_cut_for_people_and_whole_in_json() {
    let echo = |body: &str| format!("export function echo(text: string): string {{ {body} }}");
    let server = Server::start("", &[]).await;
    server.send("PUT /v1/components/step.ts", echo("throw new Error('no');")).await.is(200);
    let flow = "name: flow\ncomponents: { step: step.ts }\ninput: { text: string, rows: list<u32> }\nsteps:
        - { id: keep, set: { text: '{input.text}', rows: '{input.rows}' } }
        - { id: echo, uses: step.echo, with: { text: '{input.text}' } }";
    server.send("PUT /v1/flows/flow", flow).await.is(200);
    let text = "x".repeat(100_000);
    let run = server.run("flow", json!({ "text": text, "rows": Vec::from_iter(0..10_000) })).await;
    let id = run["id"].as_str().unwrap();
    server.cli.write("fixed.ts", echo("return text;"));

    let shown = server.command(&["runs", "show", id]).exits(0).out;
    assert!(shown.len() < 30_000 && shown.contains("[cut from"), "{} bytes", shown.len());
    assert!(server.command(&["runs", "show", id, "--json"]).exits(0).json()["record"]["text"] == text);

    let replay = ["runs", "replay", id, "--trace", "--component", "fixed.ts"];
    let traced = server.command(&replay).exits(0).out;
    assert!(traced.len() < 10_000 && traced.matches("[cut from").count() == 2, "{} bytes", traced.len());
    assert!(server.command(&[&replay[..], &["--json"]].concat()).exits(0).json()["output"] == text);
}

//! Scripts in the library and on a server: their effects, their signatures, their top level and their engines.

use serde_json::{Value, json};
use stepbox::{Error, Policy};
use stepbox_sandbox::{Language, Script};
use stepbox_tests::{Lab, Mock, Server, format_2, has, root};

use crate::stores::on_both;

on_both! {
    a_stored_script_runs_on_its_own_engine_when_none_is_installed
}

/// Uploads `source` as `file`, and gives what the host says of it.
pub(crate) async fn upload(lab: &Lab, file: &str, source: &str) -> Value {
    let component = lab.tenant.upload(file, source).await.unwrap_or_else(|why| panic!("{why}"));
    json!(lab.tenant.inspect(&component.digest).await.unwrap())
}

/// The history entry of a call of the script `s`.
pub(crate) async fn call(lab: &Lab, function: &str, args: Value) -> Value {
    let step = format!("{{ id: a, uses: s.{function}, with: '{{input}}' }}");
    lab.deploy("flow", &format_2(&format!("components: {{ s: s }}\nsteps: [{step}]"))).await;
    lab.finished(&lab.start("flow", args).await).await["steps"][0].take()
}

async fn refusal(lab: &Lab, file: &str, source: impl Into<Vec<u8>>) -> String {
    match lab.tenant.upload(file, source).await {
        Err(refused @ Error::Refused(_)) => refused.to_string(),
        other => panic!("{other:?}"),
    }
}

fn archive(language: Language, files: &[(&str, &str)]) -> Vec<u8> {
    let entry = files[0].0.into();
    let files = files.iter().map(|(path, text)| (path.to_string(), text.as_bytes().into())).collect();
    Script { language, entry, files, engine: None }.to_archive().unwrap()
}

#[tokio::test]
async fn annotations_are_the_signature() {
    let lab = Lab::local().await;
    let typescript = r#"
        import type { u32 } from "stepbox";
        type Line = { unitPrice: number; note?: string };
        export async function totalOf(orderLines: Line[], count: u32, id: bigint, rounds = true): Promise<{ sumTotal: number }> {
          return { sumTotal: orderLines[0].unitPrice * count + Number(id) + Number(rounds) };
        }
        export const wrong = (): string => 1 as never;"#;
    let python = "
from typing import NotRequired, TypedDict
from stepbox import u32
class Line(TypedDict):
    unitPrice: float
    note: NotRequired[str]
class Total(TypedDict):
    sumTotal: float
def total_of(order_lines: list[Line], count: u32, id: int, rounds: bool = True) -> Total:
    return {'sumTotal': order_lines[0]['unitPrice'] * count + id + rounds}
def wrong() -> str:
    return 1
";
    for (file, source) in [("s.ts", typescript), ("s.py", python)] {
        let params = json!([
            { "name": "order-lines", "type": "list<{ unitPrice: f64, note: option<string> }>" },
            { "name": "count", "type": "u32" }, { "name": "id", "type": "s64" }, { "name": "rounds", "type": "option<bool>" },
        ]);
        has!(upload(&lab, file, source).await, {
            "class": "pure",
            "functions": [{ "name": "total-of", "params": params, "output": "{ sumTotal: f64 }" }, { "name": "wrong" }],
        });
        let args = json!({ "order-lines": [{ "unitPrice": 2 }], "count": 3, "id": 10 });
        has!(call(&lab, "total-of", args).await, { "output": { "sumTotal": 17.0 } });
        has!(call(&lab, "wrong", json!({})).await["error"], { "code": "invalid-output", "message": "~annotation" });
    }
}

#[tokio::test]
async fn typescripts_own_types_arrive_as_what_they_say() {
    let lab = Lab::local().await;
    let source = "
        interface Order { at: Date; n: number }
        type Page<T> = { items: T[] };
        export const run = (a: Pick<Order, 'at'>, b: Page<Partial<Order>>, c: Map<string, Date>, d: Record<string, Date>, e: Set<string>) =>
          [a.at, b.items[0].at, c.get('k'), d.k].map((date) => date.getDate()).concat(e.size);";
    upload(&lab, "s.ts", source).await;
    let args = |day: &str| json!({ "a": { "at": day }, "b": { "items": [{ "at": day }] }, "c": { "k": day }, "d": { "k": day }, "e": ["x", "x"] });
    has!(call(&lab, "run", args("2030-02-03T09:00:00Z")).await, { "output": [3, 3, 3, 3, 1] });
    for unclear in ["2030-02-30", "04/03/2030"] {
        has!(call(&lab, "run", args(unclear)).await["error"], { "message": "~is not a date" });
    }
}

#[tokio::test]
async fn no_part_of_a_result_is_lost_on_its_way_out() {
    let lab = Lab::local().await;
    let source = "
        interface Twice { x: number }
        interface Twice { y: number }
        export const merged = (): [Twice, { a: { x: 1 } } & { a: { y: 2 } }] => [{ x: 1, y: 2 }, { a: { x: 1, y: 2 } }];
        export const opaque = () => [Uint8Array.of(1).buffer, new Map([[1, 2]]).values(), new URLSearchParams('a=b')];
        export const invalid = () => new Date(NaN);";
    upload(&lab, "s.ts", source).await;
    has!(call(&lab, "merged", json!({})).await, { "output": [{ "x": 1, "y": 2 }, { "a": { "x": 1, "y": 2 } }] });
    has!(call(&lab, "opaque", json!({})).await, { "output": ["AQ==", [2], [["a", "b"]]] });
    has!(call(&lab, "invalid", json!({})).await["error"], { "message": "~an invalid date" });
}

#[tokio::test]
async fn a_script_reaches_no_effect_that_it_did_not_import() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let typescript = r#"
        const tries = {
          dynamic: async () => (await import("stepbox:" + "kv-write")).set("k", "v"),
          evaluated: async () => (await (0, eval)('import("stepbox:kv-write")')).set("k", "v"),
          fetch: (url: string) => fetch(url),
        };
        export async function attempt(how: string, url: string) { await tries[how](url); }"#;
    // Python has no private names, so here it is the host alone that refuses.
    let python = "
import importlib, requests
from stepbox._host import perform
def attempt(how: str, url: str):
    if how == 'dynamic':
        importlib.import_module('stepbox.kv_write').set('k', 'v')
    elif how == 'evaluated':
        eval('perform')('http-write.send', 'POST', url, [], None)
    else:
        requests.get(url)
";
    for (file, source) in [("s.ts", typescript), ("s.py", python)] {
        has!(upload(&lab, file, source).await, { "class": "pure", "effects": [] });
        for (how, message) in [("dynamic", "~kv-write"), ("evaluated", "~-write"), ("fetch", "~needs the line")] {
            let visit = call(&lab, "attempt", json!({ "how": how, "url": mock.url })).await;
            has!(visit["error"], { "class": "defect", "message": message });
        }
    }
    let reader = "
from stepbox import http_read
from stepbox._host import perform
def post(url: str):
    perform('http-read.send', 'POST', url, [], None)
";
    has!(upload(&lab, "s.py", reader).await, { "class": "reads", "effects": ["http-read"] });
    has!(call(&lab, "post", json!({ "url": mock.url })).await["error"], { "code": "denied" });
    assert_eq!((mock.seen().len(), lab.key("k").await), (0, Value::Null));
}

#[tokio::test]
async fn the_imports_of_local_files_count_and_those_of_packages_do_not() {
    let lab = Lab::local().await;
    let files = [
        ("steps/main.ts", "import { save } from '../lib/save.js'; export const run = () => save();"),
        ("lib/save.ts", "import { add } from 'stepbox:kv-write'; export const save = () => add('n', 2);"),
    ];
    let component = lab.tenant.upload("s", archive(Language::JavaScript, &files)).await.unwrap();
    has!(lab.tenant.inspect(&component.digest).await.unwrap(), { "class": "writes", "effects": ["kv-write"] });
    has!(call(&lab, "run", json!({})).await, { "output": 2 });
    let as_fallback = "components: { s: s }\nsteps: [{ id: a, uses: s.run, fallback: { uses: s.run } }]";
    assert!(lab.try_deploy("flow", as_fallback).await.unwrap_err().to_string().contains("fallback-writes"));

    let files = [
        ("main.py", "import sly\ndef run():\n    sly.kv_write.set('k', 'v')\n"),
        ("site-packages/sly.py", "from stepbox import kv_write\n"),
    ];
    lab.tenant.upload("s", archive(Language::Python, &files)).await.unwrap();
    has!(call(&lab, "run", json!({})).await["error"], { "code": "denied", "message": "~does not import `kv-write`" });
}

#[tokio::test]
async fn every_effect_works_and_an_exception_after_a_write_leaves_doubt() {
    let mock = Mock::start().await;
    let mount = tempfile::tempdir().unwrap();
    std::fs::write(mount.path().join("secret"), "open sesame").unwrap();
    let secret = format!("[secrets]\nword = {{ file = {}, readable = true }}", json!(mount.path().join("secret")));
    let lab =
        Lab::new(&format!("{}[files.m]\npath = {}\nwritable = true\n{secret}", mock.policy(), json!(mount.path())))
            .await;
    let typescript = r#"
        import { context } from "stepbox";
        import * as kv from "stepbox:kv-read";
        import { add, remove, set } from "stepbox:kv-write";
        import { entries, read } from "stepbox:files-read";
        import * as files from "stepbox:files-write";
        import * as secrets from "stepbox:secrets";
        import "stepbox:http-write";
        export async function all(url: string) {
          set("a", "é"); set("b", "x"); remove("b"); remove("n"); files.write("m/f", "text");
          const answer = await (await fetch(url, { method: "POST", body: "hi" })).json();
          const seen = [kv.get("a"), kv.keys(), add("n", 5), read("m/f"), entries("m"), secrets.get("word").length];
          files.remove("m/f");
          return [...seen, answer.id, context.step(), context.attempt()];
        }
        export async function crash(url: string) { await fetch(url, { method: "POST" }); throw new Error("late"); }"#;
    let python = "
import requests
from stepbox import context, files_read, files_write, http_write, kv_read, kv_write, secrets
def all(url: str):
    kv_write.set('a', 'é'); kv_write.set('b', 'x'); kv_write.remove('b'); kv_write.remove('n'); files_write.write('m/f', 'text')
    answer = requests.post(url, data='hi').json()
    seen = [kv_read.get('a'), kv_read.keys(), kv_write.add('n', 5), files_read.read('m/f'), files_read.entries('m'), len(secrets.get('word'))]
    files_write.remove('m/f')
    return [*seen, answer['id'], context.step(), context.attempt()]
def crash(url: str):
    requests.post(url)
    raise ValueError('late')
";
    for (file, source) in [("s.ts", typescript), ("s.py", python)] {
        upload(&lab, file, source).await;
        let args = json!({ "url": mock.url });
        has!(call(&lab, "all", args.clone()).await, { "output": ["é", ["a"], 5, "text", ["f", "secret"], 11, "ch_1", "a", 1] });
        has!(mock.seen().last(), { "method": "POST", "body": "hi", "headers": { "idempotency-key": "~-" } });
        has!(call(&lab, "crash", args).await, { "status": "parked", "error": { "inDoubt": true } });
    }
}

#[tokio::test]
async fn the_top_level_runs_once_and_each_attempt_begins_after_it() {
    let lab = Lab::local().await;
    let typescript = "const drawn = Math.random(); let calls = 0; const large = new Uint8Array(3 << 20).fill(7);
        export const run = () => [drawn, ++calls, large.at(-1), Math.random(), crypto.randomUUID()];";
    let python = "
import os, random, uuid
drawn, calls, large = random.random(), [], bytes([7]) * (3 << 20)
os.path.exists('nothing')
def run():
    calls.append(os.path.exists('nothing'))
    return [drawn, len(calls), large[-1], random.random(), uuid.uuid4()]
";
    for (file, source) in [("s.ts", typescript), ("s.py", python)] {
        upload(&lab, file, source).await;
        let first = call(&lab, "run", json!({})).await["output"].take();
        let second = call(&lab, "run", json!({})).await["output"].take();
        assert_eq!([&second[0], &second[1], &second[2]], [&first[0], &json!(1), &json!(7)]);
        assert!(first[3] != second[3] && first[4] != second[4], "{first} {second}");
    }
}

#[tokio::test]
async fn a_script_that_cannot_load_is_refused_with_its_cause() {
    let lab = Lab::local().await;
    for (file, source, cause) in [
        ("s.ts", "\nexport function f( {", "s.ts:2:"),
        (
            "s.ts",
            "import { get } from 'stepbox:kv-read';\nget('k');",
            "s.ts:2: Failure: `kv-read.get` is not offered here",
        ),
        ("s.js", "import 'stepbox:kv';", "there is no `stepbox:kv`"),
        ("s.js", "import './gone.js';", "no file `./gone.js`"),
        ("s.js", "import 'zod';", "no package `zod`"),
        ("s.js", "import 'node:fs';", "not those of Node.js"),
        ("s.js", "const all = []; for (;;) all.push(new Uint8Array(1 << 24));", "its limit is 256"),
        ("s.js", "export const aB = () => 1, a_b = () => 2;", "two of its functions are called `a-b`"),
        ("s.py", "\ndef f(:", "s.py:2: SyntaxError"),
        ("s.py", "import time\ntime.sleep(1000)", "its top level waits"),
        ("s.py", "def f():\n    import numpy", "s.py:2: No module named 'numpy'"),
        ("s.js", "const kept = new Uint8Array(70 << 20).fill(1);", "the limit is 64"),
        ("s.py", "import os\nos.write(2, b'a')", "opens a stream"),
        ("s.py", "import ctypes", "`_ctypes` is not offered"),
    ] {
        let refused = refusal(&lab, file, source).await;
        assert!(refused.contains(cause), "{source}: {refused}");
    }
    let whole = archive(Language::Python, &[("s.py", &"#".repeat(2000))]);
    assert!(refusal(&lab, "s", &whole[..1000]).await.contains("it ends within `s.py`"));
    assert!(refusal(&lab, "s", archive(Language::Python, &[("notes.txt", "")])).await.contains("its first file"));
    assert!(lab.tenant.components().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_exception_names_the_authors_file_and_line_however_the_file_was_saved() {
    let lab = Lab::local().await;
    let typescript = "\u{feff}interface A {\r\n  b: string\r\n}\r\nconst inner = (a: A) => {\r\n  return a.b.length;\r\n};\r\nexport const run = () => inner({} as A) + 1;";
    let python = "\u{feff}def inner(a):\r\n\r\n\r\n\r\n    return a['b']\r\n\r\ndef run(): return inner({})";
    for (file, source) in [("s.ts", typescript), ("s.py", python)] {
        upload(&lab, file, source).await;
        let error = call(&lab, "run", json!({})).await["error"].take();
        has!(error, { "class": "defect", "code": "trap", "message": format!("~{file}:5: "), "detail": "~inner" });
    }
    for (file, source) in [("s.js", "export const run = () => run() + 1;"), ("s.py", "def run(): return run()")] {
        upload(&lab, file, source).await;
        has!(call(&lab, "run", json!({})).await["error"], { "code": "trap", "message": format!("~{file}:1: R") });
    }
}

async fn a_stored_script_runs_on_its_own_engine_when_none_is_installed(lab: Lab) {
    upload(&lab, "s.js", "export const run = () => 'stored';").await;
    let text = "components: { s: s }\nsteps: [{ id: w, wait: { signal: go } }, { id: a, uses: s.run }]";
    let id = lab.begin(text).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;

    // With no native code and no snapshot either.
    let empty = tempfile::tempdir().unwrap();
    let lab = lab.restart_with(|builder| builder.engine_dir(empty.path()).artifact_dir(empty.path())).await;
    lab.tenant.signal(&id, "go", json!({})).await.unwrap();
    has!(lab.finished(&id).await["steps"][1], { "output": "stored" });
    assert!(refusal(&lab, "t.js", "").await.contains("stepbox engines install javascript"));
}

#[tokio::test]
async fn a_server_loads_scripts_in_its_confined_child_and_counts_no_engine_against_a_tenant() {
    let server = Server::start("limits.storage = '1MiB'\n", &[]).await;
    for (file, source) in
        [("s.ts", "export const run = (n: number) => n + 0.5;"), ("s.py", "def run(n): return n + 0.5")]
    {
        has!(server.send(&format!("PUT /v1/components/{file}"), source).await.is(200), { "name": "s", "class": "pure" });
        let flow = "format: 2\nname: f\ncomponents: { s: s }\nsteps: [{ id: a, uses: s.run, with: { n: 1 } }]";
        server.send("PUT /v1/flows/f", flow).await.is(200);
        has!(server.run("f", json!({})).await["steps"], [{ "output": 1.5 }]);
    }
    let large = "const kept = new Uint8Array(2 << 20).fill(1);";
    assert!(server.send("PUT /v1/components/large.js", large).await.text.contains("limits.storage"));
    let refused = server.send("PUT /v1/components/s.py", "import time\ntime.sleep(9)").await.is(422);
    has!(refused["diagnostics"], [{ "message": "its top level waits" }]);

    // Only a script may import the engines' way to the host.
    let engine = std::fs::read(root("target/engines/javascript.wasm")).unwrap();
    has!(server.send("PUT /v1/components/e", engine).await.is(422)["diagnostics"], [{ "code": "unknown-import" }]);
    let reader =
        stepbox::Host::builder().data_dir(server.cli.path(".stepbox")).read_only().tenant("x", Policy::local());
    assert!(reader.build().await.unwrap().tenants().iter().all(|tenant| !tenant.name().contains("engines")));
}

//! Plug-ins in the library: what is accepted, which code a run takes, and how owners are kept apart.

use serde_json::{Value, json};
use stepbox::{Error, UsageFilter, UsageGroup};
use stepbox_tests::{Lab, Mock, Postgres, guest_bytes, has, trapping};

const ADDS: &str = "
format: 2
components: { add: add.wasm }
plugins:
  rule: { like: add, owner: '{input.owner}', effects: [] }
steps:
  - { id: a, uses: rule.add-one, with: { n: 1 }, limits: { fuel: 5000000 }, fallback: { value: 0 } }
";
const WAITS_BETWEEN: &str = "
format: 2
components: { add: add.wasm }
plugins:
  rule: { like: add, owner: '{input.owner}', effects: [] }
steps:
  - { id: a, uses: rule.add-one, with: { n: 1 } }
  - { id: b, wait: { signal: go } }
  - { id: c, uses: rule.add-one, with: { n: 1 } }
";
const COUNTS: &str = "
format: 2
components: { keys: keys.wasm }
plugins:
  rule: { like: keys, owner: '{input.owner}', effects: [kv-read, kv-write] }
steps:
  - { id: a, uses: rule.run, with: { ops: '{input.ops}' } }
";

fn adding(amount: u32) -> String {
    format!("export function addOne(n: number) {{ return n + {amount}; }}")
}

async fn upload_script(lab: &Lab, owner: &str, text: &str) -> stepbox::Plugin {
    lab.tenant.upload_plugin("rule", owner, Some("ts"), text).await.unwrap()
}

async fn run_as(lab: &Lab, owner: &str) -> Value {
    lab.finished(&lab.start("flow", json!({ "owner": owner })).await).await
}

async fn ops_as(lab: &Lab, owner: &str, ops: Value) -> Value {
    lab.finished(&lab.start("flow", json!({ "owner": owner, "ops": ops })).await).await["steps"][0].take()
}

#[track_caller]
fn diagnostics<T: std::fmt::Debug>(result: stepbox::Result<T>) -> Value {
    match result {
        Err(Error::Refused(diagnostics)) => json!(diagnostics),
        other => panic!("it was not refused: {other:?}"),
    }
}

#[tokio::test]
async fn an_upload_that_does_not_fit_is_refused_in_words_for_its_author() {
    let lab = Lab::local().await;
    let undeclared = lab.tenant.upload_plugin("rule", "1", None, guest_bytes("add")).await;
    assert!(matches!(undeclared, Err(Error::NotFound(_))), "{undeclared:?}");
    lab.deploy("flow", ADDS).await;

    let exporting = |function: &str| trapping(&format!("package a:b; world w {{ export {function}; }}"));
    for (extension, bytes, code, words) in [
        (None, guest_bytes("add-key"), "effect-not-granted", "~kv-write"),
        (None, exporting("add-two: func(n: u32) -> u32"), "unknown-function", "~add-one"),
        (None, exporting("add-one: func(n: u8) -> u32"), "type-mismatch", "~takes `n`"),
        (None, exporting("add-one: func(n: u32) -> string"), "type-mismatch", "~must give"),
        (None, exporting("add-one: func(n: u32, m: u32) -> u32"), "type-mismatch", "~`m`"),
        (Some("ts"), b"export function addOne(n: string) { return 1; }".into(), "type-mismatch", "~takes `n`"),
        (
            Some("ts"),
            b"import 'stepbox:kv-read'; export function addOne(n) {}".into(),
            "effect-not-granted",
            "~kv-read",
        ),
    ] {
        let refused = diagnostics(lab.tenant.upload_plugin("rule", "1", extension, bytes).await);
        has!(refused[0], { "code": code, "message": words });
    }
    assert!(lab.tenant.plugins("rule", None, None).await.unwrap().plugins.is_empty());
    has!(lab.tenant.declared_plugins().await.unwrap(), [{ "name": "rule", "like": "add", "flows": ["flow"], "functions": [{ "name": "add-one" }] }]);
}

#[tokio::test]
async fn the_checker_holds_a_declaration_to_its_effects() {
    let lab = Lab::local().await;
    let flow = |like: &str, rest: &str, step: &str| {
        format!(
            "format: 2\ncomponents: {{ {like}: x }}\nplugins: {{ rule: {{ like: {like}, owner: '{{input.owner}}', {rest} }} }}\nsteps: [{{ id: a, {step} }}]"
        )
    };
    let call = "uses: rule.add-one, with: { n: 1 }";
    let as_fallback = "uses: add.add-one, with: { n: 1 }, fallback: { uses: rule.add-one }";
    for (text, code) in [
        (flow("add-key", "effects: []", call), "effect-not-granted"),
        (flow("add", "effects: [mail]", call), "invalid-value"),
        (flow("add", "effects: [http-read]", call), "effect-not-granted"),
        (flow("add", "effects: [kv-write]", as_fallback), "fallback-writes"),
    ] {
        let refused = diagnostics(lab.try_deploy("flow", &text).await);
        assert!(refused.as_array().unwrap().iter().any(|found| found["code"] == code), "{text}\n{refused}");
    }
    lab.deploy("flow", &flow("add", "effects: []", as_fallback)).await;
    let disagreeing = diagnostics(lab.try_deploy("second", &flow("add", "effects: [kv-read]", call)).await);
    has!(disagreeing, [{ "message": "~flow `flow` declares plug-in `rule` in another way" }]);
}

async fn a_run_keeps_the_version_that_it_first_took(lab: Lab) {
    lab.deploy("flow", WAITS_BETWEEN).await;
    let first = upload_script(&lab, "42", &adding(10)).await;
    let mut waiting = Vec::new();
    for owner in [json!(42), json!("none")] {
        let id = lab.start("flow", json!({ "owner": owner })).await;
        lab.reaches(&id, json!({ "status": "waiting" })).await;
        waiting.push(id);
    }
    upload_script(&lab, "42", &adding(20)).await;
    upload_script(&lab, "none", &adding(30)).await;
    let kept = lab.tenant.delete_plugin("rule", "42", false).await;
    assert!(matches!(&kept, Err(Error::Conflict(why)) if why.contains(&waiting[0])), "{kept:?}");

    let lab = lab.restart().await;
    for id in &waiting {
        lab.tenant.signal(id, "go", json!(null)).await.unwrap();
    }
    has!(lab.finished(&waiting[0]).await, {
        "plugins": [{ "name": "rule", "owner": "42", "version": 1, "digest": first.digest }],
        "steps": [{ "output": 11 }, {}, { "output": 11, "digest": first.digest, "plugin": "rule/42" }],
    });
    has!(lab.finished(&waiting[1]).await, { "plugins": [{ "version": null }], "steps": [{ "output": 2 }, {}, { "output": 2 }] });

    lab.deploy("flow", ADDS).await;
    has!(run_as(&lab, "42").await["steps"], [{ "output": 21 }]);
    has!(lab.tenant.roll_back_plugin("rule", "42", 1).await.unwrap(), { "version": 3, "digest": first.digest });
    has!(run_as(&lab, "42").await["steps"], [{ "output": 11 }]);
    lab.tenant.delete_plugin("rule", "42", false).await.unwrap();
    has!(run_as(&lab, "42").await["steps"], [{ "output": 2 }]);
    has!(lab.tenant.plugins("rule", None, None).await.unwrap(), { "plugins": [{ "owner": "none" }] });
    has!(lab.tenant.components().await.unwrap(), [{ "name": "add" }]);
}

#[tokio::test]
async fn a_run_keeps_the_plugin_that_it_first_took_on_sqlite() {
    a_run_keeps_the_version_that_it_first_took(Lab::local().await).await;
}

#[tokio::test]
async fn a_run_keeps_the_plugin_that_it_first_took_on_postgres() {
    let database = Postgres::start().await;
    a_run_keeps_the_version_that_it_first_took(Lab::on(Some(&database.url)).await).await;
}

#[tokio::test]
async fn no_later_change_makes_an_older_runs_plugin_write() {
    let lab = Lab::local().await;
    let flow = |effects: &str| {
        format!(
            "format: 2\ncomponents: {{ add: x }}\nplugins: {{ rule: {{ like: add, owner: '1', effects: [{effects}] }} }}\nsteps: [{{ id: a, wait: {{ signal: go }} }}, {{ id: b, uses: rule.add-one, with: {{ n: 1 }} }}]"
        )
    };
    lab.deploy("flow", &flow("")).await;
    upload_script(&lab, "1", &adding(10)).await;
    let older = lab.start("flow", json!({})).await;
    lab.deploy("flow", &flow("kv-write")).await;
    lab.tenant.upload_plugin("rule", "1", None, guest_bytes("add-key")).await.unwrap();

    lab.tenant.signal(&older, "go", json!(null)).await.unwrap();
    has!(lab.finished(&older).await, { "plugins": [{ "version": 1 }], "steps": [{}, { "output": 11 }] });
    for refused in [lab.try_deploy("flow", &flow("")).await, lab.tenant.roll_back_flow("flow", 1).await] {
        has!(diagnostics(refused), [{ "message": "~plug-in `rule/1` would no longer fit" }]);
    }
}

#[tokio::test]
async fn bad_output_a_trap_and_a_loop_go_the_steps_usual_way() {
    let lab = Lab::local().await;
    lab.deploy("flow", ADDS).await;
    for (owner, body, code) in [
        ("negative", "return -1;", "invalid-output"),
        ("text", "return 'two';", "invalid-output"),
        ("throws", "throw new Error('no');", "trap"),
        ("loops", "for (;;) {}", "fuel"),
    ] {
        upload_script(&lab, owner, &format!("export function addOne(n) {{ console.log('{owner}'); {body} }}")).await;
        let attempts = json!([{ "error": { "code": code }, "log": format!("~{owner}") }]);
        has!(run_as(&lab, owner).await["steps"], [{ "status": "degraded", "output": 0, "attempts": attempts }]);
        has!(lab.tenant.plugin_attempts("rule", owner, true, None).await.unwrap(), { "attempts": attempts });
    }
    has!(run_as(&lab, "a/b").await["steps"], [{ "error": { "code": "invalid-value" } }]);
}

#[tokio::test]
async fn each_owner_has_its_own_keys_and_a_try_commits_nothing() {
    let lab = Lab::local().await;
    lab.deploy("flow", COUNTS).await;
    lab.tenant.keys().set("n", "the tenant's", None).await.unwrap();
    for owner in ["a", "ab"] {
        lab.tenant.upload_plugin("rule", owner, None, guest_bytes("keys")).await.unwrap();
    }
    // The last has no plug-in, and so runs `like`.
    for owner in ["a", "ab", "c"] {
        has!(ops_as(&lab, owner, json!([["get", "n"], ["keys", ""], ["set", "n", owner]])).await, { "output": [null, [], null] });
        has!(ops_as(&lab, owner, json!([["get", "n"], ["keys", ""]])).await, { "output": [owner, ["n"]] });
    }
    has!(lab.script("keys", json!([["get", "n"], ["keys", ""]])).await, { "output": ["the tenant's", ["n"]] });

    let ops = json!({ "ops": [["get", "n"], ["set", "n", "tried"], ["log", "hello"]] });
    has!(lab.tenant.try_plugin("rule", "a", None, &ops).await.unwrap(), { "output": ["a", null, null], "log": "~hello" });
    let keys_of = |owner| lab.tenant.plugin_keys("rule", owner).unwrap();
    assert_eq!(keys_of("a").get("n").await.unwrap(), b"a");
    lab.tenant.delete_plugin("rule", "a", true).await.unwrap();
    assert!(keys_of("a").list("", None, None).await.unwrap().keys.is_empty());
    assert_eq!(keys_of("ab").get("n").await.unwrap(), b"ab");
}

#[tokio::test]
async fn owners_with_the_same_code_share_no_cache_entry_and_no_breaker() {
    let lab = Lab::new("[components.rule]\nbreaker = { failures = 1, for = '1h' }").await;
    lab.deploy("flow", &ADDS.replace("n: 1 }", "n: '{input.n}' }, cache: { for: 1h }")).await;
    for owner in ["a", "b"] {
        upload_script(&lab, owner, "export function addOne(n) { if (n === 0) throw new Error('no'); return n; }").await;
    }
    let call = async |owner: &str, n: u32| {
        lab.finished(&lab.start("flow", json!({ "owner": owner, "n": n })).await).await["steps"][0].take()
    };
    has!(call("a", 1).await, { "cached": null });
    has!(call("a", 1).await, { "cached": true });
    has!(call("b", 1).await, { "cached": null });

    has!(call("a", 0).await, { "attempts": [{ "error": { "code": "trap" } }] });
    has!(call("a", 2).await, { "attempts": [{ "error": { "code": "breaker-open" } }] });
    has!(call("b", 2).await, { "status": "succeeded", "output": 2 });

    // These two run `like`, which traps.
    let like = trapping("package a:b; world w { export add-one: func(n: u32) -> u32; }");
    lab.tenant.upload("add", like).await.unwrap();
    lab.deploy("flow", ADDS).await;
    for (owner, code) in [("c", "trap"), ("c", "breaker-open"), ("d", "trap")] {
        has!(call(owner, 1).await, { "attempts": [{ "error": { "code": code } }] });
    }
    let mut filter = UsageFilter::default();
    filter.owner = Some("c".into());
    has!(lab.tenant.usage(&filter).await.unwrap().rows, [{ "attempts": 1 }]);
}

#[tokio::test]
async fn a_plugin_reaches_only_its_origins_and_has_none_of_the_tenants_headers() {
    let (listed, unlisted) = (Mock::start().await, Mock::start().await);
    let lab = Lab::new(&format!(
        "{}headers = {{ Authorization = 'tenant' }}\n[[http]]\norigin = '{}'\n",
        listed.policy(),
        unlisted.url
    ))
    .await;
    let flow = format!(
        "format: 2\ncomponents: {{ add: x }}\nplugins: {{ rule: {{ like: add, owner: '{{input.owner}}', effects: [http-write], origins: ['{}'] }} }}\nsteps: [{{ id: a, uses: rule.add-one, with: {{ n: 1 }} }}]",
        listed.url
    );
    lab.deploy("flow", &flow).await;
    let requesting = |method: &str, url: String| {
        format!(
            "import {{ fetch }} from 'stepbox:http-write'; export async function addOne() {{ return (await fetch('{url}', {{ method: '{method}' }})).status; }}"
        )
    };
    upload_script(&lab, "posts", &requesting("POST", listed.at("/order"))).await;
    has!(lab.tenant.try_plugin("rule", "posts", None, &json!({ "n": 1 })).await.unwrap(), { "error": { "code": "denied" } });
    assert!(listed.seen().is_empty());
    has!(run_as(&lab, "posts").await["steps"], [{ "output": 200 }]);
    has!(listed.seen(), [{ "path": "/order", "headers": { "authorization": null } }]);

    for url in [unlisted.at("/"), listed.at(&format!("/redirect?{}", unlisted.url))] {
        upload_script(&lab, "strays", &requesting("GET", url)).await;
        has!(run_as(&lab, "strays").await["steps"], [{ "error": { "code": "denied" } }]);
    }
    assert!(unlisted.seen().is_empty());
}

#[tokio::test]
async fn a_fan_out_takes_a_plugin_for_each_owner_and_usage_is_what_the_histories_say() {
    let lab = Lab::local().await;
    let flow =
        ADDS.replace("{input.owner}", "{item}").replace("id: a,", "id: a, forEach: '{input.owners}', concurrency: 4,");
    lab.deploy("flow", &flow).await;
    upload_script(&lab, "a", &adding(10)).await;
    upload_script(&lab, "b", &adding(20)).await;
    let run = lab.finished(&lab.start("flow", json!({ "owners": ["a", "b", "c", "a"] })).await).await;
    has!(run["steps"], [{ "output": 11 }, { "output": 21 }, { "output": 2 }, { "output": 11 }]);
    lab.tenant.delete_run(run["id"].as_str().unwrap()).await.unwrap();

    let fuel = |item: usize| run["steps"][item]["attempts"][0]["fuel"].as_u64().unwrap();
    let mut filter = UsageFilter::default();
    filter.by = vec![UsageGroup::Component, UsageGroup::Owner];
    has!(lab.tenant.usage(&filter).await.unwrap().rows, [
        { "component": "add", "owner": "c", "attempts": 1, "fuel": fuel(2) },
        { "component": "rule", "owner": "a", "attempts": 2, "fuel": fuel(0) + fuel(3) },
        { "component": "rule", "owner": "b", "attempts": 1, "fuel": fuel(1) },
    ]);
    let now = Some(jiff::Timestamp::now());
    let mut attempts = 0;
    for (since, until) in [(None, now), (now, None)] {
        (filter.since, filter.until) = (since, until);
        attempts += lab.tenant.usage(&filter).await.unwrap().rows.iter().map(|row| row.attempts).sum::<u64>();
    }
    assert_eq!(attempts, 4);
}

#[tokio::test]
async fn old_versions_go_unless_an_unfinished_run_has_them() {
    let lab = Lab::local().await;
    lab.deploy("flow", WAITS_BETWEEN).await;
    upload_script(&lab, "1", &adding(10)).await;
    let id = lab.start("flow", json!({ "owner": 1 })).await;
    lab.reaches(&id, json!({ "status": "waiting" })).await;
    let codes = [guest_bytes("add"), trapping("package a:b; world w { export add-one: func(n: u32) -> u32; }")];
    for code in codes.iter().cycle().take(24) {
        lab.tenant.upload_plugin("rule", "1", None, code.clone()).await.unwrap();
    }
    let versions = lab.tenant.plugin_versions("rule", "1").await.unwrap();
    let expected: Vec<u32> = (6..=25).rev().chain([1]).collect();
    assert_eq!(versions.iter().map(|plugin| plugin.version).collect::<Vec<_>>(), expected);
    lab.tenant.signal(&id, "go", json!(null)).await.unwrap();
    has!(lab.finished(&id).await["steps"], [{}, {}, { "output": 11 }]);
}

#[tokio::test]
async fn a_resume_with_an_upgrade_takes_the_owners_fix() {
    let lab = Lab::local().await;
    lab.deploy("flow", &ADDS.replace(", fallback: { value: 0 }", "")).await;
    upload_script(&lab, "1", "export function addOne() { throw new Error('no'); }").await;
    let id = run_as(&lab, "1").await["id"].as_str().unwrap().to_owned();
    let fix = upload_script(&lab, "1", &adding(10)).await;
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "status": "parked" });
    has!(lab.tenant.resume_dry_run(&id, true).await.unwrap(), [{ "component": "rule/1", "to": fix.digest }]);
    lab.tenant.resume(&id, true).await.unwrap();
    has!(lab.finished(&id).await, { "plugins": [{ "version": 2 }], "steps": [{ "output": 11 }] });
}

#[tokio::test]
async fn an_owner_cannot_fill_the_storage_with_blobs_or_with_the_audit_log() {
    let lab = Lab::new("limits.storage = '64MiB'").await;
    lab.deploy("flow", ADDS).await;
    let hoards = "import { BlobWriter } from 'stepbox';
        export function addOne() { const writer = new BlobWriter(); writer.write(new Uint8Array(2 << 20)); writer.finish(); return 1; }";
    for _ in 0..3 {
        upload_script(&lab, "1", hoards).await;
    }
    has!(run_as(&lab, "1").await["steps"], [{ "attempts": [{ "error": { "code": "too-large" } }] }]);
    has!(lab.tenant.audit_log(None, Some(2)).await.unwrap().entries, [{ "subject": "plugins/rule/1" }, { "action": "deploy" }]);
}

//! Keys, files, mail and secrets, and what a policy puts before a component.

use serde_json::json;
use stepbox_tests::{Helper, Lab, Mock, free_port, has};

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_also_writes_outside_is_never_run_again_for_a_conflict() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let step = "id: a, uses: outside.run, with: { ops: [[add, n, 1], [post, '{vars.api}/slow', '']] }";
    lab.run(&format!("- {{ {step}, forEach: {}, concurrency: 20 }}", json!(vec![0; 40]))).await;
    assert_eq!((lab.key("n").await, mock.seen().len()), (json!("40"), 40));
}

#[tokio::test]
async fn no_path_or_link_leaves_a_mount() {
    let folder = tempfile::tempdir().unwrap();
    let (inside, secret) = (folder.path().join("inside"), folder.path().join("secret"));
    std::fs::create_dir(&inside).and_then(|()| std::fs::write(&secret, "hidden")).unwrap();
    std::os::unix::fs::symlink(&secret, inside.join("link")).unwrap();
    std::os::unix::fs::symlink(folder.path(), inside.join("up")).unwrap();
    let mounts = format!("[files.rw]\npath = {0}\nwritable = true\n[files.ro]\npath = {0}", json!(inside));
    let lab = Lab::new(&(Mock::start().await.policy() + &mounts)).await;

    let ops = json!([
        ["write", "rw/a/b.txt", "text"],
        ["read", "ro/a/b.txt"],
        ["entries", "ro"],
        ["remove", "rw/a/b.txt"],
        ["entries", "ro/a"]
    ]);
    has!(lab.script("outside", ops).await["output"], [null, "text", ["a", "link", "up"], null, []]);
    for path in ["rw/../secret", "rw/up/secret", &format!("rw/{}", secret.display()), secret.to_str().unwrap()] {
        for op in ["read", "write", "remove"] {
            has!(lab.script("outside", json!([[op, path, "x"]])).await["error"], { "code": "denied" });
        }
    }
    has!(lab.script("outside", json!([["read", "rw/link"]])).await["error"], { "code": "denied" });
    has!(lab.script("outside", json!([["write", "ro/x", ""]])).await["error"], { "message": "~files.ro.writable = true" });
    has!(lab.script("outside", json!([["read", "ro/none"]])).await["error"], { "code": "not-found" });
    lab.script("outside", json!([["write", "rw/link", "replaced"]])).await;
    assert_eq!(std::fs::read_to_string(secret).unwrap(), "hidden");
}

#[tokio::test]
async fn secrets_are_offered_by_name_and_masked_wherever_they_show() {
    let policy =
        Mock::start().await.policy() + "[secrets]\nopen = { store = 'a', readable = true }\nclosed = { store = 'b' }";
    let lab =
        Lab::with(&policy, |builder| builder.secrets(async |tenant, key| Some(format!("{tenant}-sesame-{key}")))).await;
    let run = lab
        .run("- { id: a, uses: reads.run, with: { ops: [[secret, open]] } }\n- { id: b, fail: 'it is {steps.a}' }")
        .await;
    has!(run, { "error": { "message": "it is [\"[secret]\"]" }, "steps": [{ "output": ["[secret]"], "attempts": [{ "log": "[secret]\n" }] }, {}] });
    assert!(!json!([run, lab.tenant.runs(&Default::default()).await.unwrap()]).to_string().contains("sesame"));
    has!(lab.script("reads", json!([["secret", "closed"]])).await["error"], { "code": "denied", "message": "~readable = true" });
}

fn relay(port: u16) -> String {
    format!("[mail]\nurl = 'smtp://localhost:{port}'\nfrom = 'orders@example.com'\n")
}

#[tokio::test]
async fn mail_goes_over_tls_with_a_login() {
    for (kind, tls) in [("starttls", "starttls"), ("smtps", "implicit")] {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let server = Helper::start(kind, port, folder.path()).await;
        let login = format!(
            "tls = '{tls}'\nca = {}\nusername = 'orders'\npassword = {{ secret = 'smtp' }}",
            json!(folder.path().join("ca.pem"))
        );
        let policy = format!(
            "effects = ['mail']\nsecrets.smtp.file = {}\n{}{login}",
            json!(folder.path().join("password")),
            relay(port)
        );
        let lab = Lab::new(&policy).await;
        for (password, status) in [("wrong-one", "failed"), ("open-sesame", "completed")] {
            std::fs::write(folder.path().join("password"), password).unwrap();
            has!(lab.run("- { id: a, notify: { to: a@example.com, subject: Grüße, body: hi } }").await, { "status": status });
        }
        has!(server.mail(), [{ "to": ["a@example.com"], "headers": { "subject": "Grüße" }, "body": "~hi" }]);
    }
}

#[tokio::test]
async fn no_text_adds_a_mail_header_and_the_relay_decides_the_class() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (server, lab) = (
        Helper::start("smtp", port, folder.path()).await,
        Lab::new(&(Mock::start().await.policy() + &relay(port))).await,
    );
    lab.script("outside", json!([["mail", "a@example.com", "hi\r\nBcc: b@example.com", "one\r\n.\r\nQUIT\r\n"]])).await;
    has!(lab.script("outside", json!([["mail", "a@example.com\r\nBcc: b@example.com", "", ""]])).await["error"], { "code": "invalid" });
    has!(server.mail(), [{ "to": ["a@example.com"], "headers": { "bcc": null }, "body": "~QUIT" }]);

    let send = async |to| {
        lab.run(&format!(
            "- {{ id: a, notify: {{ to: {to}, subject: s, body: b }}, retry: {{ count: 3, every: 1ms }} }}"
        ))
        .await
    };
    has!(send("busy@example.com").await, { "status": "completed", "steps": [{ "attempts": [{ "error": { "class": "temporary" } }, {}] }] });
    assert_eq!(server.mail()[1]["headers"]["message-id"], server.mail()[2]["headers"]["message-id"]);
    has!(send("unknown@example.com").await, { "unsettled": [], "steps": [{ "attempts": [{ "error": { "class": "permanent", "message": "~550" } }] }] });
}

#[tokio::test]
async fn a_fan_out_of_mail_records_each_outcome_and_starts_a_flow_for_each_failure() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (_server, lab) = (
        Helper::start("smtp", port, folder.path()).await,
        Lab::new(&format!("effects = ['mail']\n{}", relay(port))).await,
    );
    lab.deploy("bounce", "- { id: a, set: { who: '{input.item}', why: '{input.error}' } }").await;
    let step =
        "id: a, forEach: [a@example.com, '', unknown@example.com], notify: { to: '{item}', subject: s, body: b }";
    let run = lab
        .run(&format!("flows: {{ bounce: '' }}\nsteps: [{{ {step}, outcome: sends, onNotifyFailed: bounce }}]"))
        .await;
    has!(run, { "status": "completed", "record": { "sends": ["sent", "skipped", "~failed: "] } });
    let bounce = &lab.tenant.runs(&Default::default()).await.unwrap().runs[0];
    has!(lab.finished(&bounce.id).await, { "flow": "bounce", "origin": run["id"], "record": { "who": "unknown@example.com", "why": "~550" } });
}

#[tokio::test]
async fn a_cache_keeps_successes_only_and_obeys_the_policy_in_force() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let fetch = async |then| {
        lab.call(
            "reads.run",
            json!({ "ops": [["fetch", mock.at("/")], then] }),
            "cache: { for: 1h }, fallback: { value: 0, classes: [permanent] }",
        )
        .await
    };
    for cached in [json!(null), json!(true)] {
        has!(fetch(json!(["value", 1])).await, { "status": "succeeded", "cached": cached });
        has!(fetch(json!(["fail", "permanent"])).await, { "status": "degraded", "cached": null });
    }
    assert_eq!(mock.seen().len(), 3);
    lab.set_policy("").await;
    let run = lab.finished(&lab.start("call", json!({ "ops": [["fetch", mock.at("/")], ["value", 1]] })).await).await;
    has!(run, { "status": "parked", "error": { "code": "denied" } });
}

#[tokio::test]
async fn a_component_has_its_own_grants_breaker_concurrency_and_rate() {
    let rules = "[components.keys]\neffects = []\n[components.reads]\nbreaker = { failures = 2, for = '1h' }\n[components.probe]\nconcurrency = 1\n[components.add]\nrate = '1/1h'";
    let lab = Lab::new(&(Mock::start().await.policy() + rules)).await;
    let refused =
        lab.try_deploy("flow", "- { id: a, uses: keys.run, with: { ops: [] } }").await.unwrap_err().to_string();
    assert!(refused.contains("components.keys.effects"), "{refused}");

    for code in ["asked", "asked", "breaker-open"] {
        has!(lab.script("reads", json!([["fail", "temporary"]])).await["error"], { "code": code });
    }
    let run = lab.run("- { id: a, uses: probe.sleep, with: { ms: 30 }, forEach: [0, 0] }").await;
    let [first, second] = [0, 1].map(|item| {
        run["steps"][item]["attempts"][0]["startedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    });
    assert!(first.duration_until(second).as_millis().abs() >= 30);
    let id = lab.begin("- { id: a, uses: add.add-one, with: { n: 1 }, forEach: [0, 0], concurrency: 1 }").await;
    lab.reaches(&id, json!({ "steps": [{ "status": "succeeded" }, { "status": "running", "attempts": [] }] })).await;
}

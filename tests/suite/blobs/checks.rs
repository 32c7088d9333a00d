//! Only a value of the type `blob` is a handle.

use serde_json::json;
use stepbox::Error;
use stepbox_tests::{Lab, Mock, expand, format_2, has};

use super::{digest_of, run_with, upload};

#[tokio::test]
async fn no_flow_can_make_a_handle_of_a_digest() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let fields = format!("'blob': '{}', 'size': 1, 'type': 'a/b'", digest_of("x"));
    let given = |source: &str| format!("steps: [{{ id: a, uses: blobs.count, with: {{ source: {source} }} }}]");
    for flow in [
        given("'{input.file}'"),
        given(&format!("{{ {fields} }}")),
        given(&format!("\"{{ {{ {fields} }} }}\"")),
        format!("input: {{ text: string }}\n{}", given("'{json.decode(input.text)}'")),
        format!("input: {{ file: option<blob>, any: json }}\n{}", given("'{input.file ?? input.any}'")),
        "steps: [{ id: a, uses: blobs.count, with: '{input}' }]".into(),
        "input: { file: blob }\nsteps: [{ id: a, http: { method: POST, url: '{vars.api}', body: 'Data: {input.file}' } }]".into(),
        "input: { file: blob, any: json }\nsteps: [{ id: a, set: { all: [] } }, { id: b, set: { all: '{record.all + [input.file]}' } },\n  \
          { id: c, set: { all: '{input.any}' } }, { id: d, uses: blobs.count, with: { source: '{record.all[0]}' } }]".into(),
        "steps: [{ id: a, forEach: { lines: '{input.file}' }, http: { url: '{vars.api}' } }]".into(),
        "steps: [{ id: a, http: { url: '{vars.api}', type: { file: blob } } }]".into(),
        format!("input: {{ file: \"blob = {{ {fields} }}\" }}\n{}", given("'{input.file}'")),
        format!(
            "input: {{ file: blob }}\ntriggers: [{{ cron: '0 0 * * *', input: {{ file: {{ {fields} }} }} }}]\n{}",
            given("'{input.file}'")
        ),
        format!("input: {{ file: blob }}\ntriggers: [{{ hook: h }}]\n{}", given("'{input.file}'")),
    ] {
        let Err(Error::Refused(diagnostics)) = lab.try_deploy("flow", &format_2(&flow)).await else { panic!("{flow}") };
        assert!(diagnostics.iter().any(|found| found.to_string().contains("blob")), "{flow}: {diagnostics:?}");
        assert!(diagnostics.iter().all(|found| found.code != "syntax"), "{flow}: {diagnostics:?}");
    }
}

#[tokio::test]
async fn an_attempt_can_use_only_the_blobs_that_it_was_given_or_has_made() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let secret = upload(&lab, "secret").await;
    let named = json!({ "digest": secret["blob"], "size": 6 });
    has!(lab.call("blobs.peek", named.clone(), "").await["error"], { "code": "denied", "message": "~was not given" });
    has!(lab.call("blobs.forge", named, "").await["error"], { "code": "invalid-output", "class": "defect" });
    let nonsense = json!({ "digest": "../../stepbox.db", "size": 6 });
    has!(lab.call("blobs.peek", nonsense.clone(), "").await["error"], { "code": "invalid" });
    has!(lab.call("blobs.forge", nonsense, "").await["error"], { "code": "invalid-output" });
}

#[tokio::test]
async fn a_start_or_a_signal_names_only_a_blob_that_its_tenant_has_and_a_link_names_none() {
    let lab = Lab::local().await;
    let other = lab.host.set_tenant("other", stepbox::Policy::local()).await.unwrap();
    let theirs = json!(other.upload_blob("", &b"theirs"[..]).await.unwrap());
    let ours = upload(&lab, "ours").await;
    let mut wrong_size = ours.clone();
    wrong_size["size"] = json!(5);
    let flow = "
        input: { file: blob }
        steps:
          - { id: ask, set: { link: '{signals.more.url}' } }
          - { id: more, wait: { signal: more, type: blob } }
        output: '{steps.more.size + input.file.size}'";
    lab.deploy("flow", &format_2(flow)).await;
    let id = lab.start("flow", json!({ "file": ours })).await;
    let waiting = lab.reaches(&id, json!({ "status": "waiting" })).await;
    for handle in [theirs, wrong_size] {
        let start = lab.tenant.start("flow", &json!({ "file": handle })).await.map(|_| ());
        for refused in [start, lab.tenant.signal(&id, "more", handle).await] {
            assert!(matches!(&refused, Err(Error::Invalid(why)) if why.contains("has no blob")), "{refused:?}");
        }
    }
    let token = waiting["record"]["link"].as_str().unwrap().rsplit('/').next().unwrap();
    let by_link = lab.host.use_signal_link(token, ours.clone()).await;
    assert!(matches!(&by_link, Err(Error::Invalid(why)) if why.contains("link")), "{by_link:?}");

    lab.tenant.signal(&id, "more", ours).await.unwrap();
    has!(lab.finished(&id).await, { "output": 8 });
}

#[tokio::test(flavor = "multi_thread")]
async fn steps_that_a_guest_adds_to_a_child_cannot_make_a_handle_for_its_parent_or_from_a_signal() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let (secret, own) = (upload(&lab, "secret").await, upload(&lab, "own").await);
    let child = "
        input: { file: blob, added: json }
        steps:
          - { id: keep, set: { file: '{input.file}' } }
          - { id: grow, uses: stages.run, with: { ops: \"{[['append', input.added]]}\" } }
        output: '{record.file}'";
    lab.deploy("child", &expand("child", child).replacen("name:", "format: 2\nname:", 1)).await;
    let parent = "
        flows: { child: child.yaml }
        input: { file: blob, added: json }
        steps:
          - { id: child, flow: child, with: '{input}' }
          - { id: read, uses: blobs.part, with: { source: '{steps.child}', offset: 0, length: 9 } }
          - { id: late, wait: { signal: s, timeout: 1ms, onTimeout: end } }";
    lab.deploy("flow", &format_2(parent)).await;

    let id = lab.start("flow", json!({ "file": own, "added": [{ "id": "x", "set": { "file": secret } }] })).await;
    has!(lab.finished(&id).await["error"], { "code": "invalid-output", "message": "~names a blob" });
    let added = json!([{ "id": "x", "wait": { "signal": "s", "type": "blob" } }, { "id": "y", "set": { "file": "{steps.x}" } }]);
    let id = lab.start("flow", json!({ "file": own, "added": added })).await;
    lab.tenant.signal(&id, "s", secret).await.unwrap();
    has!(lab.finished(&id).await["error"], { "code": "denied" });
}

#[tokio::test(flavor = "multi_thread")]
async fn the_record_keeps_blobs_that_a_loop_gathers_and_a_handle_in_json_is_never_sent_for_its_file() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let steps = "
  - { id: begin, set: { all: [], last: null, named: { name: a.txt, content: '{input.file}' }, any: 0 } }
  - { id: make, uses: blobs.make, with: { text: x, times: '{size(record.all) + 1}' } }
  - { id: add, set: { all: '{record.all + [steps.make]}', last: '{steps.make}', any: '{steps.make}' } }
  - { id: more, choose: [{ when: size(record.all) < 3, next: make }], else: send }
  - { id: send, http: { method: POST, url: '{vars.api}', multipart: { all: '{record.all}', last: '{record.last}', named: '{record.named}' } } }
  - { id: slip, http: { method: POST, url: '{vars.api}', body: '{record.any}' } }";
    let run = run_with(&lab, &upload(&lab, "given").await, steps).await;
    has!(run, { "status": "parked", "error": { "step": "slip", "code": "type-mismatch" } });
    let [sent] = &mock.seen()[..] else { panic!("one request") };
    let contents: Vec<_> = sent.body.split("\r\n\r\n").skip(1).filter_map(|part| part.lines().next()).collect();
    assert_eq!(contents, ["x", "xx", "xxx", "xxx", "given"]);
}

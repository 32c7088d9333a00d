//! Only a value of the type `blob` is a handle.

use serde_json::json;
use stepbox::Error;
use stepbox_tests::{Lab, Mock, format_2, has};

use super::{digest_of, upload};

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

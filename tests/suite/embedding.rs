//! What only the library offers.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use stepbox::{CallContext, Class, Failure, FailureClass, Interface, Policy, RunStatus};
use stepbox_tests::{Lab, guest_bytes, has};

const TRANSFER: &str = "- { id: move, uses: ledger.transfer, with: { payer: a, to: b, cents: 5 }, idempotent: true, retry: { count: 2, every: 1ms } }";

#[tokio::test]
async fn an_embedders_interface_is_granted_classed_and_told_who_calls() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let ledger =
        Interface::new("acme:ledger/post", Class::Writes).function("entry", move |call: CallContext, args: Value| {
            seen.lock().push(json!([call.tenant, call.step, call.attempt, args, call.idempotency_key]));
            async move {
                if call.attempt == 1 {
                    Err(Failure::temporary("locked", "the books are locked"))
                } else {
                    Ok(args["cents"].clone())
                }
            }
        });
    let lab = Lab::with("", |builder| builder.interface(ledger)).await;
    assert!(lab.try_deploy("flow", TRANSFER).await.unwrap_err().to_string().contains("effect-not-granted"));
    lab.set_policy("effects = ['acme:ledger/post']").await;
    has!(lab.run(TRANSFER).await["steps"], [{ "output": 5, "attempts": [{ "error": { "code": "locked" } }, {}] }]);
    let key = calls.lock()[0][4].clone();
    has!(*calls.lock(), [["acme", "move", 1, { "account": "a", "cents": -5 }, key], ["acme", "move", 2, {}, key], ["acme", "move", 2, { "account": "b" }, "~-"]]);

    let fallback = "- { id: a, uses: probe.echo, with: { value: 1 }, fallback: { uses: ledger.transfer, with: { payer: a, to: b, cents: 5 } } }";
    assert!(
        lab.try_deploy("flow", fallback)
            .await
            .unwrap_err()
            .to_string()
            .contains("imports `acme:ledger/post@1.0.0` [fallback-writes]")
    );
}

#[tokio::test]
async fn a_hook_classifies_failures_and_a_subscriber_hears_of_them() {
    let lab = Lab::with("", |builder| {
        builder.classify(|_, failure| (failure.code == "flaky").then_some(FailureClass::Permanent))
    })
    .await;
    let mut events = lab.tenant.subscribe();
    has!(lab.call("probe.flaky", json!({ "until": 2 }), "retry: { count: 3 }").await, { "attempts": [{ "error": { "class": "permanent" } }] });
    while events.next().await.unwrap().run.status != RunStatus::Failed {}
}

#[tokio::test]
async fn tenants_come_and_go_and_share_nothing() {
    let lab = Lab::local().await;
    lab.script("keys", json!([["set", "k", "acme's"]])).await;
    let other = lab.host.set_tenant("other", Policy::local()).await.unwrap();
    assert!(other.components().await.unwrap().is_empty() && other.flows().await.unwrap().is_empty());
    other.upload("keys", guest_bytes("keys")).await.unwrap();
    other
        .deploy(&stepbox_tests::expand(
            "flow",
            "[{ id: a, wait: { signal: go } }, { id: b, uses: keys.run, with: { ops: [[get, k]] } }]",
        ))
        .await
        .unwrap();
    let id = other.start("flow", &()).await.unwrap().id().to_owned();
    assert!(lab.tenant.run(&id).await.is_err() && lab.tenant.cancel(&id).await.is_err());

    lab.host.remove_tenant("other").await.unwrap();
    assert!(lab.host.tenant("other").is_err() && other.start("flow", &()).await.is_err());
    let other = lab.host.set_tenant("other", Policy::local()).await.unwrap();
    other.signal(&id, "go", json!(1)).await.unwrap();
    has!(other.finished(&id).await.unwrap().steps[1], { "output": [null] });
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tenants_queue_does_not_hold_up_another() {
    let lab = Lab::with("[limits]\ntimeout = '1h'\nconcurrency = 1000", |builder| builder.slots(16)).await;
    lab.deploy("slow", "- { id: a, uses: probe.sleep, with: { ms: 3000000 } }").await;
    futures_util::future::join_all((0..1000).map(|_| lab.start("slow", json!({})))).await;
    let other = lab.host.set_tenant("other", Policy::local()).await.unwrap();
    other.upload("add", guest_bytes("add")).await.unwrap();
    other.deploy(&stepbox_tests::expand("quick", "- { id: a, uses: add.add-one, with: { n: 1 } }")).await.unwrap();
    let run = tokio::time::timeout(stepbox_tests::PATIENCE, other.start("quick", &()).await.unwrap().finished()).await;
    has!(run.unwrap().unwrap(), { "status": "completed" });
}

#[tokio::test]
async fn code_that_was_evicted_or_damaged_is_loaded_or_built_again() {
    let artifacts = tempfile::tempdir().unwrap();
    let lab = Lab::with("", |builder| builder.artifact_dir(artifacts.path()).code_memory(1)).await;
    let call = async |function| has!(lab.call(function, json!({ "n": 1 }), "").await, { "output": 2 });
    call("add.add-one").await;
    let artifact = std::fs::read_dir(artifacts.path().join("acme")).unwrap().next().unwrap().unwrap().path();
    let sound = std::fs::read(&artifact).unwrap();
    lab.call("probe.echo", json!({ "value": 1 }), "").await;

    let mut damaged = sound.clone();
    damaged[4096] ^= 1;
    std::fs::remove_file(&artifact).and_then(|()| std::fs::write(&artifact, damaged)).unwrap();
    call("add.add-one").await;
    assert!(std::fs::read(&artifact).unwrap() == sound);
}

#[test]
fn the_example_service_pays_and_refuses_its_ledger_as_a_fallback() {
    let mut example = std::process::Command::new(stepbox_tests::binary().with_file_name("examples/embed"));
    let said = stepbox_tests::Said::of(example.arg("--once").current_dir(stepbox_tests::root(""))).exits(0).out;
    assert!(said.contains(r#"completed: {"balance":450}"#) && said.contains("[fallback-writes]"), "{said}");
}

#[tokio::test]
async fn a_mounted_api_takes_the_embedders_word_but_no_change_from_another_site() {
    let lab = Lab::local().await;
    let api = stepbox_server::router(lab.host.clone())
        .layer(axum::Extension(stepbox_server::Caller::new(lab.tenant.clone(), stepbox::Role::Operator)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/inner/v1/flows/flow/runs", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().nest("/inner", api)).into_future());
    lab.deploy("flow", "- { id: a, set: {} }").await;
    for (site, status) in [("same-origin", 200), ("cross-site", 403)] {
        assert_eq!(
            stepbox_tests::client().post(&url).header("sec-fetch-site", site).send().await.unwrap().status(),
            status
        );
    }
}

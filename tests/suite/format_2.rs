//! `tests/fixtures/format-2` has what format 2 added: doubt, links' endings, operations' keys, reruns, large
//! values, a deleted run, a fan-out in the middle of a blob, labels, places, events and a recording.

use serde_json::{Value, json};
use stepbox::{Error, LinkState, Policy, RunFilter, StartOptions, StepRef, Verdict};
use stepbox_tests::{Cli, Lab, has, root};

#[tokio::test]
async fn a_store_of_format_2_opens_whole_and_its_runs_go_on() {
    let fixture = |name| std::fs::read(root("tests/fixtures/format-2").join(name)).unwrap();
    let cli = Cli::default();
    cli.write("stepbox.db", fixture("stepbox.db"));
    let lab = Lab::open(cli.folder, Policy::local(), |builder| builder).await;
    let runs = fixture("runs.jsonl");
    let runs: Vec<Value> = serde_json::Deserializer::from_slice(&runs).into_iter().map(Result::unwrap).collect();
    let [in_doubt, waiting, failed, rerun] = [0, 1, 2, 3].map(|place| runs[place]["id"].as_str().unwrap());
    for run in &runs {
        has!(lab.tenant.run(run["id"].as_str().unwrap()).await.unwrap(), run);
    }

    let recording = lab
        .tenant
        .recording(in_doubt, runs[0]["steps"][0]["attempts"][0]["recording"].as_u64().unwrap())
        .await
        .unwrap();
    has!(lab.tenant.replay(&recording, Default::default()).await.unwrap(), { "isSame": true, "calls": [{ "call": "~/charges" }] });

    assert!(matches!(lab.tenant.resume(in_doubt, false).await, Err(Error::Conflict(_))));
    lab.tenant.resolve_step(in_doubt, StepRef::new("charge").visit(1), Verdict::Succeeded(json!(200))).await.unwrap();
    has!(lab.finished(in_doubt).await, { "status": "completed", "unsettled": [] });

    let token = |field: &str| runs[1]["record"][field].as_str().unwrap().rsplit('/').next().unwrap();
    lab.tenant.clone().with_idempotency_key("lead").signal(waiting, "approval", json!(true)).await.unwrap();
    assert_eq!(lab.host.signal_link_state(token("lead")).await.unwrap(), LinkState::Answered);
    lab.host.use_signal_link(token("director"), json!("yes")).await.unwrap();
    let approved = lab.tenant.finished(waiting).await.unwrap();
    has!(approved.steps[3], { "output": "yes" });
    assert!(serde_json::to_string(&approved).unwrap().contains(r#""amount":12345678901234567.89"#));

    assert_eq!(lab.tenant.clone().with_idempotency_key("again").rerun(failed).await.unwrap().id(), rerun);
    assert_eq!(lab.tenant.resume_all(&RunFilter::default(), false, true).await.unwrap().resumed, [rerun]);

    let large = runs[4]["id"].as_str().unwrap();
    lab.tenant.cancel(large).await.unwrap();
    assert_eq!(lab.finished(large).await["record"]["amount"], json!(["$0", (0..9000).collect::<Value>()]));
    let again = lab.tenant.start_with("refuse", json!({}), StartOptions::default().key("deleted")).await;
    assert!(matches!(again, Err(Error::Conflict(_))));

    let walking = runs[5]["id"].as_str().unwrap();
    for _ in 0..2 {
        lab.tenant.signal(walking, "go", json!(null)).await.unwrap();
    }
    has!(lab.finished(walking).await["output"], [[{ "n": "a" }, { "n": "b" }], [{ "n": "c" }]]);

    let [holding, queued] = [6, 7].map(|place| runs[place]["id"].as_str().unwrap());
    lab.tenant.publish("payment", "", &2).await.unwrap();
    has!(lab.finished(holding).await, { "output": [1, 2], "labels": { "customer": "42" } });
    lab.tenant.publish("payment", "", &3).await.unwrap();
    has!(lab.finished(queued).await, { "status": "completed", "concurrencyKey": "42" });
}

//! SIGKILL while blobs are being written, read and deleted.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use stepbox_tests::{Postgres, Reply, S3, Server, files_under, format_2, has, until};

use super::digest_of;

const FLOW: &str = "
    input: { text: string }
    steps:
      - { id: make, uses: blobs.make, effects: [], with: { text: '{input.text}', times: 2300 } }
      - { id: upper, uses: blobs.upper, effects: [], with: { source: '{steps.make}' } }
      - { id: walk, forEach: { lines: '{steps.upper}', batch: 200 }, uses: probe.echo, with: { value: '{size(item)}' } }
    output: { blobs: '{[steps.make, steps.upper]}', lines: '{steps.walk.sum()}' }";

/// `STEPBOX_TEST_KILLS` sets how often.
async fn kill_and_count(args: &[&str], s3: Option<&S3>) {
    // No run fails, so `keepFailed` only makes sweeps frequent.
    let policy = format!("effects = {}\n[limits]\nkeepFailed = '200ms'", json!(stepbox_core::effect::GRANTS));
    let mut server = Server::start(&policy, args).await;
    server.deploy("flow", &format_2(FLOW)).await;
    let line = |number: u32| format!("{}{number}\n", "x".repeat(1000));
    let began = std::time::Instant::now();
    has!(server.run("flow", json!({ "text": line(0) })).await, { "status": "completed" });
    let one_run = began.elapsed().min(Duration::from_secs(1));

    let mut random = fastrand::Rng::with_seed(16);
    for _ in 0..std::env::var("STEPBOX_TEST_KILLS").map_or(10, |kills| kills.parse().unwrap()) {
        for _ in 0..2 {
            // Some runs make the same bytes as others, and as those that are being deleted.
            server.begin("flow", json!({ "text": line(random.u32(..12)) })).await;
        }
        if let Some(run) = server.runs("status=completed").await.last() {
            let route = format!("DELETE /v1/runs/{}", run["id"].as_str().unwrap());
            let delay = one_run.mul_f64(random.f64());
            let request = server.request(&route).bearer_auth("acme-admin");
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                Reply::of(request).await
            });
        }
        tokio::time::sleep(one_run.mul_f64(random.f64())).await;
        server.restart(Signal::KILL).await;
    }

    until("all runs have ended", async || {
        // Five crashes in a row park a run.
        server.send("POST /v1/runs/resume?status=parked&code=crash-loop", "").await.is(200);
        assert_eq!(
            server.runs("status=parked,failed").await.iter().find(|run| run["error"]["code"] != "crash-loop"),
            None
        );
        server.runs("status=running,parked").await.is_empty().then_some(())
    })
    .await;
    let mut named = BTreeSet::new();
    for run in server.runs("").await {
        let run = server.get(&format!("/v1/runs/{}", run["id"].as_str().unwrap())).await;
        has!(run, { "status": "completed", "output": { "lines": 2300 } });
        named.extend(
            run["output"]["blobs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|blob: &Value| blob["blob"].as_str().unwrap().to_owned()),
        );
    }
    assert!(named.len() > 4, "hardly any run is left");
    let count_objects = async || match s3 {
        Some(s3) => s3.objects().await.len(),
        None => files_under(&server.cli.path(".stepbox/blobs")).len(),
    };
    // Each blob has two segments.
    until("only what runs name is stored", async || (count_objects().await == 2 * named.len()).then_some(())).await;
    for digest in &named {
        assert_eq!(digest_of(server.send(&format!("GET /v1/blobs/{digest}"), "").await.text), *digest);
    }
    server.send("DELETE /v1/runs?status=completed&limit=1000", "").await.is(200);
    until("nothing is stored", async || (count_objects().await == 0).then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_lose_no_blob_and_leak_none_in_a_folder() {
    kill_and_count(&[], None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_lose_no_blob_and_leak_none_in_s3() {
    let (database, s3) = (Postgres::start().await, S3::start().await);
    kill_and_count(&["--database", &database.url, "--lease", "1s", "--blobs", &s3.url], Some(&s3)).await;
}

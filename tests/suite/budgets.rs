//! What a tenant may take of its host, and that limits hold to the letter.

use futures_util::future::join_all;
use serde_json::{Value, json};
use stepbox::Error;
use stepbox_tests::{Lab, PATIENCE, Reply, Server, has, incompressible, until};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::stores::on_both;

on_both! {
    runs_past_the_memory_budget_wait_in_the_store_and_all_complete
    unfinished_admits_just_so_many_however_many_ask_at_once
}

const HELD: &str = "stepbox_working_memory_bytes";

async fn runs_past_the_memory_budget_wait_in_the_store_and_all_complete(lab: Lab) {
    lab.set_policy("limits = { workingMemory = '1MiB', concurrency = 1 }").await;
    let steps = "
        - { id: a, uses: probe.sleep, with: { ms: 30 } }
        - { id: b, uses: probe.echo, with: { value: '{input}' } }
        - { id: c, set: { text: '{steps.b}' } }";
    lab.deploy("slow", steps).await;
    let inputs: Vec<_> = (0..40).map(|number| incompressible(number, 300_000)).collect();
    let mut ids = Vec::new();
    let mut most_held = 0;
    for input in &inputs {
        ids.push(lab.start("slow", json!(input)).await);
        most_held = most_held.max(lab.metric(HELD).await);
    }
    for (id, input) in ids.iter().zip(&inputs) {
        assert!(lab.finished(id).await["record"]["text"] == *input);
        most_held = most_held.max(lab.metric(HELD).await);
    }
    // The inputs alone are 12 MB. One run, one attempt and one answer may each go past the budget.
    assert!((300_000..6_000_000).contains(&most_held), "{most_held}");
    until("all memory is given back", async || (lab.metric(HELD).await == 0).then_some(())).await;
}

async fn unfinished_admits_just_so_many_however_many_ask_at_once(lab: Lab) {
    lab.set_policy("limits.unfinished = 10").await;
    lab.deploy("waits", "[{ id: a, uses: add.add-one, with: { n: 1 } }, { id: b, wait: { signal: go } }]").await;
    let (started, refused): (Vec<_>, Vec<_>) =
        join_all((0..64).map(|_| lab.tenant.start("waits", &()))).await.into_iter().partition(Result::is_ok);
    assert_eq!(started.len(), 10);
    assert!(refused.iter().all(|result| matches!(result, Err(Error::OverQuota { .. }))));
    assert_eq!(lab.tenant.runs(&Default::default()).await.unwrap().runs.len(), 10);

    let id = started[0].as_ref().unwrap().id();
    lab.tenant.signal(id, "go", json!(1)).await.unwrap();
    lab.finished(id).await;
    lab.start("waits", json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_request_past_the_budget_gets_429_while_small_ones_and_other_tenants_go_on() {
    let server = Server::start("limits.workingMemory = '1MiB'\n", &[]).await;
    for token in ["acme-admin", "other-admin"] {
        server.deploy_as(token, "ends", "- { id: a, set: { n: 1 } }").await;
    }
    // A body that comes slowly enough to outlast the wait of the next, and holds all the budget meanwhile.
    let mut slow = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let head = "POST /v1/flows/ends/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer acme-admin\r\n";
    slow.write_all(format!("{head}Content-Length: 2000000\r\n\r\n{}", " ".repeat(1_900_000)).as_bytes()).await.unwrap();
    let drip = async {
        while slow.write_all(b" ").await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    let large = json!("x".repeat(40_000)).to_string();
    let others = async {
        let is_refused = async || {
            Some(server.send("POST /v1/flows/ends/runs", large.clone()).await).filter(|reply| reply.status == 429)
        };
        let refused = until("a large request is refused", is_refused).await;
        has!(refused.is(429), { "detail": "~workingMemory" });
        assert!(refused.headers.contains_key("retry-after"));
        server.run("ends", json!({})).await;
        server.send_as("other-admin", "POST /v1/flows/ends/runs?wait=1m", large.clone()).await.is(200);
    };
    tokio::select! { () = drip => panic!("the slow body was cut off"), () = others => {} }
    drop(slow);
    server.send("POST /v1/flows/ends/runs?wait=1m", large).await.is(200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_whose_body_takes_the_whole_budget_can_still_read_its_run() {
    let server = Server::start("limits.workingMemory = '1MiB'\n", &[]).await;
    server.deploy("waits", "[{ id: a, wait: { signal: go } }, { id: b, wait: { signal: go } }]").await;
    let large = |seed| json!(incompressible(seed, 400_000)).to_string();
    let start = async || {
        let request = server.request("POST /v1/flows/waits/runs").bearer_auth("acme-admin").timeout(PATIENCE);
        Reply::of(request.header("idempotency-key", "one").body(large(0))).await.unwrap().is(202)["id"].clone()
    };
    let id = start().await;
    assert_eq!(start().await, id);
    for (seed, status) in [(1, "waiting"), (2, "completed")] {
        let signalled = server.send(&format!("POST /v1/runs/{}/signals/go", id.as_str().unwrap()), large(seed)).await;
        assert_eq!(signalled.is(200)["status"], status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fan_out_gathers_no_more_than_its_limit() {
    let lab = Lab::new("limits.payload = '64KiB'").await;
    let steps = "- { id: a, forEach: '{input}', concurrency: 64, uses: probe.text, with: { bytes: 60000 } }";
    lab.deploy("wide", steps).await;
    // All are under way at once, and the results of 17 are just under 16 times the payload.
    has!(lab.finished(&lab.start("wide", json!(vec![0; 17])).await).await["status"], "completed");
    let run = lab.finished(&lab.start("wide", json!(vec![0; 18])).await).await;
    has!([&run["status"], &run["error"]["step"]], ["parked", "a"]);
}

#[tokio::test]
async fn a_request_head_has_64_kib() {
    let server = Server::start("", &[]).await;
    for (size, status) in [(60_000, 200), (66_000, 431), (100_000, 431)] {
        let request = server.request("GET /healthz").header("x-padding", "x".repeat(size));
        assert_eq!(Reply::of(request).await.unwrap().status, status, "{size}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn exploring_children_nested_ten_deep_ends_within_its_bounds() {
    let server = Server::start("effects = ['kv-read', 'kv-write']\n", &[]).await;
    let write = "uses: keys.run, with: { ops: [] }";
    server.deploy("nest0", &format!("- {{ id: a, {write}, compensate: {{ {write} }} }}")).await;
    for depth in 1..=10 {
        let child = format!("nest{}", depth - 1);
        let steps: Value = (0..3).map(|step| json!({ "id": format!("s{step}"), "flow": child })).collect();
        server.deploy(&format!("nest{depth}"), &format!("flows: {{ {child}: {child}.yaml }}\nsteps: {steps}")).await;
    }
    has!(server.get("/v1/flows/nest10/endings").await, { "complete": false });
}

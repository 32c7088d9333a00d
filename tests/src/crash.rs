//! Keeps real servers under load while something harms them, and then holds each run against what the world saw.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{Mock, Reply, Server, has, until};

/// A key-value write, an idempotent write, one that is not, a retry with a fallback, and for some a failure.
const FLOW: &str = r#"
input: { n: u64, fail: bool }
steps:
  - id: take
    uses: keys.run
    with: { ops: [[add, "taken/{input.n}", 1], [add, taken, 1]] }
    compensate: { uses: keys.run, with: { ops: [[add, "taken/{input.n}", -1], [add, taken, -1]] } }
  - id: charge
    uses: outside.run
    with: { ops: [[post, "{vars.api}/slow", "{input.n} charge"]] }
    idempotent: true
    compensate: { uses: outside.run, with: { ops: [[post, "{vars.api}/slow", "{input.n} refund"]] }, idempotent: true }
  - id: quote
    uses: probe.flaky
    with: { until: 9 }
    retry: { count: 2, every: 5ms }
    fallback: { value: 0 }
  - id: ship
    uses: outside.run
    with: { ops: [[post, "{vars.api}/slow", "{input.n} ship"]] }
  - { id: check, choose: [{ value: "{input.fail}", equals: true, next: refuse }], else: end }
  - { id: refuse, fail: refused }
"#;
const CLIENTS: usize = 4;

pub struct Load {
    stop: Arc<AtomicBool>,
    started: Arc<AtomicU64>,
    /// Each gives the ids of the runs that were acknowledged to it.
    clients: Vec<JoinHandle<Vec<String>>>,
}

impl Load {
    /// `servers` share a store, and have the policy of the [`Mock`].
    pub async fn start(servers: &[&Server]) -> Self {
        servers[0].deploy("saga", FLOW).await;
        let (stop, started) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let client = |_| {
            let urls: Vec<_> =
                servers.iter().map(|server| format!("{}/v1/flows/saga/runs?wait=50ms", server.url)).collect();
            let (client, stop, started) = (servers[0].client.clone(), stop.clone(), started.clone());
            tokio::spawn(async move {
                let mut acknowledged = Vec::new();
                while !stop.load(Ordering::SeqCst) {
                    let n = started.fetch_add(1, Ordering::SeqCst);
                    let request = client
                        .post(&urls[n as usize % urls.len()])
                        .bearer_auth("acme-admin")
                        .timeout(Duration::from_secs(1));
                    match Reply::of(request.json(&json!({ "n": n, "fail": n.is_multiple_of(4) }))).await {
                        Ok(reply) if reply.status != 503 => {
                            acknowledged
                                .push(reply.is(reply.status.clamp(200, 202))["id"].as_str().expect("an id").into());
                        }
                        _ => tokio::time::sleep(Duration::from_millis(20)).await,
                    }
                }
                acknowledged
            })
        };
        Self { clients: (0..CLIENTS).map(client).collect(), stop, started }
    }

    /// Waits until `count` more requests have been made.
    pub async fn goes_on(&self, count: u64) {
        let goal = self.started.load(Ordering::SeqCst) + count;
        until("the load goes on", async || (self.started.load(Ordering::SeqCst) >= goal).then_some(())).await;
    }

    /// Stops, lets every run settle, and checks them all. Returns how many there are of each status.
    pub async fn verify(self, server: &Server, world: &Mock) -> BTreeMap<String, usize> {
        self.stop.store(true, Ordering::SeqCst);
        let mut acknowledged = Vec::new();
        for client in self.clients {
            acknowledged.extend(client.await.expect("a client ends"));
        }
        until("every run settles", async || server.runs("status=running,waiting").await.is_empty().then_some(())).await;
        let runs = server.runs("").await;
        let lost: Vec<_> = acknowledged.iter().filter(|id| !runs.iter().any(|run| run["id"] == **id)).collect();
        assert!(lost.is_empty() && !acknowledged.is_empty(), "acknowledged runs are lost: {lost:?}");

        let mut requests = HashMap::<String, Vec<(String, String)>>::new();
        for seen in world.seen() {
            let (n, what) = seen.body.split_once(' ').expect("a number and a word");
            requests.entry(n.into()).or_default().push((what.into(), seen.headers["idempotency-key"].clone()));
        }
        server.deploy("read", "- { id: read, uses: keys.run, with: { ops: [[get, '{input.key}']] } }").await;
        let counter = async |key: String| {
            let run = server.run("read", json!({ "key": key })).await;
            run["steps"][0]["output"][0].as_str().map_or(0, |text| text.parse::<i64>().expect("a counter"))
        };
        let (mut statuses, mut taken) = (BTreeMap::new(), 0);
        for summary in &runs {
            let run = server.get(&format!("/v1/runs/{}", summary["id"].as_str().expect("an id"))).await;
            let n = run["input"]["n"].to_string();
            let standing = i64::from(run["steps"][0]["status"] == "succeeded");
            assert_eq!(counter(format!("taken/{n}")).await, standing, "a key was not written exactly once: {run}");
            check(&run, requests.remove(&n).unwrap_or_default());
            *statuses.entry(run["status"].as_str().expect("a status").into()).or_default() += 1;
            taken += standing;
        }
        assert_eq!(counter("taken".into()).await, taken, "the shared counter is off");
        assert!(requests.is_empty(), "the world saw writes of runs that are not on disk: {requests:?}");
        statuses
    }
}

/// `requests` are the run's writes as the world saw them, each with its idempotency key.
fn check(run: &Value, mut requests: Vec<(String, String)>) {
    assert!(requests.iter().filter(|(what, _)| what == "ship").count() <= 1, "a write was repeated: {run}");
    // A repeat under one key is the same write. One from a host that was frozen may arrive late.
    let mut keys = std::collections::HashSet::new();
    requests.retain(|(_, key)| keys.insert(key.clone()));
    let writes: Vec<_> = requests.iter().map(|(what, _)| &**what).collect();
    match (run["status"].as_str(), run["error"]["code"].as_str()) {
        (Some("parked"), Some("crash-loop")) => return,
        (Some("parked"), _) => {
            has!(run, { "error": { "step": "ship", "code": "in-doubt" }, "unsettled": [{ "step": "ship" }] })
        }
        (Some("completed"), _) => assert_eq!(writes, ["charge", "ship"], "{run}"),
        _ => {
            assert_eq!(writes, ["charge", "ship", "refund"], "{run}");
            let undone = |place: usize| {
                run["steps"][place]["compensation"]["attempts"][0]["startedAt"]
                    .as_str()?
                    .parse::<jiff::Timestamp>()
                    .ok()
            };
            assert!(undone(1).is_some() && undone(1) < undone(0), "compensations ran out of order: {run}");
        }
    }
    has!(run["steps"][2], { "status": "degraded", "attempts": [{}, {}, {}] });
}

/// Kills a server `kills` times, at moments that `seed` picks.
pub async fn kill_repeatedly(kills: u32, seed: u64) -> BTreeMap<String, usize> {
    let (world, mut random) = (Mock::start().await, fastrand::Rng::with_seed(seed));
    let mut server = Server::start(&world.policy(), &[]).await;
    let load = Load::start(&[&server]).await;
    for _ in 0..kills {
        tokio::time::sleep(Duration::from_millis(random.u64(0..400))).await;
        server.restart(Signal::KILL).await;
    }
    load.goes_on(20).await;
    load.verify(&server, &world).await
}

//! Keeps real servers under load while something harms them, and then holds each run against what the world saw.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{Mock, Reply, Server, has, until};

/// Keys that are read and written, an idempotent write, a retry with a fallback, a write that is not idempotent, and
/// for some a failure. `mark`, `remark` and `stamp` write keys without reading any, so their commits can be deferred:
/// past a pause, up to an outside write, and up to the run's end.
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
  - { id: mark, uses: keys.run, with: { ops: [[set, "mark/{input.n}", first], [set, "draft/{input.n}", draft]] } }
  - { id: pause, uses: probe.sleep, with: { ms: 5 } }
  - { id: remark, uses: keys.run, with: { ops: [[set, "mark/{input.n}", second], [delete, "draft/{input.n}"]] } }
  - id: ship
    uses: outside.run
    with: { ops: [[post, "{vars.api}/slow", "{input.n} ship"]] }
  - { id: stamp, uses: keys.run, with: { ops: [[set, "stamp/{input.n}", stamped]] } }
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

#[derive(Clone)]
struct Client {
    http: reqwest::Client,
    urls: Vec<String>,
    stop: Arc<AtomicBool>,
    started: Arc<AtomicU64>,
}

impl Client {
    /// Starts runs until it is stopped, and returns the ids of those that were acknowledged.
    async fn start_runs(self) -> Vec<String> {
        let mut acknowledged = Vec::new();
        while !self.stop.load(Ordering::SeqCst) {
            let n = self.started.fetch_add(1, Ordering::SeqCst);
            let url = &self.urls[n as usize % self.urls.len()];
            let request = self.http.post(url).bearer_auth("acme-admin").timeout(Duration::from_secs(1));
            match Reply::of(request.json(&json!({ "n": n, "fail": n.is_multiple_of(4) }))).await {
                Ok(reply) if reply.status != 503 => {
                    let run = reply.is(reply.status.clamp(200, 202));
                    acknowledged.push(run["id"].as_str().expect("an id").into());
                }
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        acknowledged
    }
}

impl Load {
    /// `servers` share a store, and have the policy of the [`Mock`].
    pub async fn start(servers: &[&Server]) -> Self {
        servers[0].deploy("saga", FLOW).await;
        let stop = Arc::new(AtomicBool::new(false));
        let started = Arc::new(AtomicU64::new(0));
        let client = Client {
            http: servers[0].client.clone(),
            urls: servers.iter().map(|server| format!("{}/v1/flows/saga/runs?wait=50ms", server.url)).collect(),
            stop: stop.clone(),
            started: started.clone(),
        };
        let clients = (0..CLIENTS).map(|_| tokio::spawn(client.clone().start_runs())).collect();
        Self { stop, started, clients }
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
        server.deploy("read", "- { id: read, uses: keys.run, with: { ops: '{input}' } }").await;
        let mut statuses = BTreeMap::new();
        let mut taken = 0;
        let mut stamped = 0;
        for summary in &runs {
            let run = server.get(&format!("/v1/runs/{}", summary["id"].as_str().expect("an id"))).await;
            check_keys(server, &run).await;
            check_outside_writes(&run, requests.remove(&run["input"]["n"].to_string()).unwrap_or_default());
            *statuses.entry(run["status"].as_str().expect("a status").into()).or_default() += 1;
            taken += i64::from(has_succeeded(&run, "take"));
            stamped += i64::from(has_succeeded(&run, "stamp"));
        }
        let [shared_counter] = read_keys(server, ["taken".into()]).await;
        assert_eq!(as_counter(shared_counter), taken, "the shared counter is off");
        assert!(stamped > 0, "no run got through the steps that write keys without reading any");
        assert!(requests.is_empty(), "the world saw writes of runs that are not on disk: {requests:?}");
        statuses
    }
}

/// Whether `step` has succeeded, and has not been compensated.
fn has_succeeded(run: &Value, step: &str) -> bool {
    let visits = run["steps"].as_array().expect("a history");
    visits.iter().any(|visit| visit["id"] == step && visit["status"] == "succeeded")
}

async fn read_keys<const N: usize>(server: &Server, keys: [String; N]) -> [Option<String>; N] {
    let run = server.run("read", keys.iter().map(|key| json!(["get", key])).collect()).await;
    has!(run, { "status": "completed" });
    std::array::from_fn(|index| run["steps"][0]["output"][index].as_str().map(String::from))
}

fn as_counter(text: Option<String>) -> i64 {
    text.map_or(0, |text| text.parse().expect("a counter"))
}

/// A step's keys are stored if its success is, and only then.
async fn check_keys(server: &Server, run: &Value) {
    let keys = ["taken", "mark", "draft", "stamp"].map(|name| format!("{name}/{}", run["input"]["n"]));
    let [taken, mark, draft, stamp] = read_keys(server, keys).await;
    assert_eq!(as_counter(taken), i64::from(has_succeeded(run, "take")), "a key was not written exactly once: {run}");

    let expected = if has_succeeded(run, "remark") {
        [Some("second"), None]
    } else if has_succeeded(run, "mark") {
        [Some("first"), Some("draft")]
    } else {
        [None, None]
    };
    assert_eq!([mark.as_deref(), draft.as_deref()], expected, "deferred writes disagree with the history: {run}");
    assert_eq!(stamp.is_some(), has_succeeded(run, "stamp"), "a deferred write disagrees with the history: {run}");
}

/// `requests` are the run's writes as the world saw them, each with its idempotency key.
fn check_outside_writes(run: &Value, mut requests: Vec<(String, String)>) {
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
    let world = Mock::start().await;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut server = Server::start(&world.policy(), &[]).await;
    let load = Load::start(&[&server]).await;
    for _ in 0..kills {
        tokio::time::sleep(Duration::from_millis(random.u64(0..400))).await;
        server.restart(Signal::KILL).await;
    }
    load.goes_on(20).await;
    load.verify(&server, &world).await
}

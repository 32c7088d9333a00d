//! The tenant `other`, which stays within its policy and does its worst.

use std::time::Duration;

use axum::body::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use stepbox_tests::{Reply, Server, guest_bytes, incompressible, root};
use tokio::time::sleep;

const TOKEN: &str = "other-admin";
const CLIENTS: usize = 32;
/// Just under the default `limits.payload`.
const LARGE: usize = 2_000_000;

const SET_LOOP: &str = "- { id: a, set: { text: '{input.text}' }, next: a }";
const HOG: &str = "
name: NAME
components: { hog: hog.wat }
steps: [{ id: a, uses: hog.NAME, with: { pages: 992 } }]";

#[derive(Clone, Copy)]
pub(super) enum Noise {
    Silence,
    SmallObjects,
    FanOutOverNumbers,
    EarlySignals,
    FailedRuns,
    OneSetLoop,
    CancelledFanOut,
    FillingMemoryOnce,
    LargeOutputs,
    FillingMemoryForEver,
    ManySetLoops,
    LargeKeys,
    NestedEndings,
    Streams,
    Deleting,
    BadReferences,
    MixOfWork,
    MixOfRequests,
}

impl Noise {
    pub(super) const ALL: [Self; 18] = [
        Self::Silence,
        Self::SmallObjects,
        Self::FanOutOverNumbers,
        Self::EarlySignals,
        Self::FailedRuns,
        Self::OneSetLoop,
        Self::CancelledFanOut,
        Self::FillingMemoryOnce,
        Self::LargeOutputs,
        Self::FillingMemoryForEver,
        Self::ManySetLoops,
        Self::LargeKeys,
        Self::NestedEndings,
        Self::Streams,
        Self::Deleting,
        Self::BadReferences,
        Self::MixOfWork,
        Self::MixOfRequests,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Silence => "nothing",
            Self::SmallObjects => "20 starts with 2 MB of small objects",
            Self::FanOutOverNumbers => "a fan-out over 2 MB of numbers",
            Self::EarlySignals => "early signals, under 10 MiB",
            Self::FailedRuns => "failed runs, under 10 MiB",
            Self::OneSetLoop => "a set loop, under 10 MiB",
            Self::CancelledFanOut => "cancelling 256 items with 2 MB arguments",
            Self::FillingMemoryOnce => "300 runs that fill 62 MiB once",
            Self::LargeOutputs => "600 runs with 2 MB outputs",
            Self::FillingMemoryForEver => "8 loops of memory.fill",
            Self::ManySetLoops => "100 set loops",
            Self::LargeKeys => "storing 100 values of 2 MB",
            Self::NestedEndings => "the endings of children nested ten deep",
            Self::Streams => "100 event streams, and readers that stop",
            Self::Deleting => "deleting failed runs of 2 MB",
            Self::BadReferences => "deploys with 10,000 bad references",
            Self::MixOfWork => "a mix: fills, outputs, loops and keys",
            Self::MixOfRequests => "a mix: objects, streams, endings, deploys",
        }
    }

    pub(super) fn policy(self) -> &'static str {
        match self {
            Self::SmallObjects => "effects = ['kv-read', 'kv-write']\nlimits = { concurrency = 1, memory = '16MiB' }",
            Self::EarlySignals | Self::FailedRuns | Self::OneSetLoop => {
                "effects = ['kv-read', 'kv-write']\nlimits = { concurrency = 1, memory = '16MiB', storage = '10MiB' }"
            }
            _ => {
                "effects = ['kv-read', 'kv-write']
                limits = { concurrency = 8, memory = '64MiB', fuel = 1_000_000_000_000_000, visits = 1_000_000 }"
            }
        }
    }
}

pub(super) struct Noisy<'a>(&'a Server);

impl<'a> Noisy<'a> {
    /// Uploads its guests, which is measured elsewhere.
    pub(super) async fn new(server: &'a Server) -> Self {
        let noisy = Self(server);
        for name in ["probe", "keys", "add"] {
            noisy.send(&format!("PUT /v1/components/{name}"), guest_bytes(name)).await.is(200);
        }
        let hog = std::fs::read(root("tests/guests/hog.wat")).expect("the guest");
        noisy.send("PUT /v1/components/hog", hog).await.is(200);
        noisy
    }

    pub(super) async fn make(&self, noise: Noise) {
        match noise {
            Noise::Silence => sleep(Duration::from_secs(2)).await,
            Noise::SmallObjects => self.small_objects().await,
            Noise::FanOutOverNumbers => self.fan_out_over_numbers().await,
            Noise::EarlySignals => self.early_signals().await,
            Noise::FailedRuns => self.failed_runs(1000, usize::MAX).await,
            Noise::OneSetLoop => self.set_loops(1).await,
            Noise::CancelledFanOut => self.cancelled_fan_out().await,
            Noise::FillingMemoryOnce => self.hog("once", 300).await,
            Noise::LargeOutputs => self.large_outputs().await,
            Noise::FillingMemoryForEver => self.hog("churn", 8).await,
            Noise::ManySetLoops => self.set_loops(100).await,
            Noise::LargeKeys => self.large_keys().await,
            Noise::NestedEndings => self.nested_endings().await,
            Noise::Streams => self.streams().await,
            Noise::Deleting => self.deleting().await,
            Noise::BadReferences => self.bad_references().await,
            Noise::MixOfWork => {
                tokio::join!(self.hog("churn", 4), self.large_outputs(), self.set_loops(20), self.large_keys());
            }
            Noise::MixOfRequests => {
                tokio::join!(self.small_objects(), self.streams(), self.nested_endings(), self.bad_references());
            }
        }
    }

    async fn send(&self, route: &str, body: impl Into<reqwest::Body>) -> Reply {
        self.0.send_as(TOKEN, route, body).await
    }

    async fn deploy(&self, name: &str, text: &str) {
        self.send(&format!("PUT /v1/flows/{name}"), stepbox_tests::expand(name, text)).await.is(200);
    }

    async fn begin(&self, flow: &str, input: impl Into<reqwest::Body>) -> String {
        let run = self.send(&format!("POST /v1/flows/{flow}/runs"), input).await.is(202);
        run["id"].as_str().expect("an id").into()
    }

    /// Starts `count` runs, and waits until none of the flow's is under way. Some may be refused with 429.
    async fn run_many(&self, flow: &str, count: usize, input: impl Fn(usize) -> Bytes) {
        let route = format!("POST /v1/flows/{flow}/runs");
        let start = async |number| {
            let reply = self.send(&route, input(number)).await;
            assert!([200, 202, 429].contains(&reply.status), "{}", reply.text);
        };
        stream::iter(0..count).for_each_concurrent(CLIENTS, start).await;
        let under_way = format!("GET /v1/runs?flow={flow}&status=running,waiting&limit=1");
        while self.send(&under_way, "").await.is(200)["runs"] != json!([]) {
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn small_objects(&self) {
        self.deploy(
            "objects",
            "[{ id: a, uses: probe.sleep, with: { ms: 100 } }, { id: b, set: { a: '{input.a.7}' } }]",
        )
        .await;
        let objects = vec![r#"{"a":1}"#; LARGE / 8].join(",");
        self.run_many("objects", 20, |number| format!(r#"{{"n":{number},"a":[{objects},{number}]}}"#).into()).await;
    }

    async fn fan_out_over_numbers(&self) {
        self.deploy("numbers", "- { id: a, forEach: '{input}', uses: add.add-one, with: { n: '{item}' } }").await;
        let input = Bytes::from(format!("[{}]", vec!["7"; LARGE / 2 - 1].join(",")));
        self.run_many("numbers", 1, |_| input.clone()).await;
    }

    async fn early_signals(&self) {
        self.deploy("early", "[{ id: a, wait: { signal: first } }, { id: b, wait: { signal: later } }]").await;
        let route = format!("POST /v1/runs/{}/signals/later", self.begin("early", "").await);
        for number in 0..100 {
            self.send(&route, json!(incompressible(number, 1_400_000)).to_string()).await;
        }
    }

    /// Until there are `count` of them, or the quota is used up.
    async fn failed_runs(&self, size: usize, count: usize) {
        self.deploy("fails", "- { id: a, fail: as planned }").await;
        let run =
            |number| self.send("POST /v1/flows/fails/runs", json!(incompressible(number as u64, size)).to_string());
        let replies = stream::iter(0..count).map(run).buffer_unordered(CLIENTS);
        replies.any(async |reply| reply.status == 429).await;
    }

    async fn deleting(&self) {
        self.failed_runs(LARGE, 60).await;
        self.failed_runs(100, 3000).await;
        while self.send("DELETE /v1/runs?status=failed&limit=1000", "").await.is(200)["deleted"] != json!([]) {}
    }

    async fn set_loops(&self, count: usize) {
        self.deploy("loop", SET_LOOP).await;
        self.run_many("loop", count, |number| json!({ "text": incompressible(number as u64, 200) }).to_string().into())
            .await;
    }

    async fn cancelled_fan_out(&self) {
        let fan_out = "- { id: a, forEach: '{input.items}', concurrency: 256, uses: keys.run,
            with: { ops: [[spin], [value, '{item} {input.text}']] } }";
        self.deploy("wide", fan_out).await;
        let input = json!({ "items": (0..256).collect::<Value>(), "text": incompressible(0, LARGE) });
        let id = self.begin("wide", input.to_string()).await;
        sleep(Duration::from_secs(1)).await;
        assert_eq!(self.send(&format!("POST /v1/runs/{id}/cancel?wait=1m"), "").await.is(200)["status"], "cancelled");
    }

    async fn hog(&self, function: &str, count: usize) {
        self.deploy(function, &HOG.replace("NAME", function)).await;
        self.run_many(function, count, |_| Bytes::new()).await;
    }

    async fn large_outputs(&self) {
        self.deploy("outputs", "- { id: a, uses: probe.text, with: { bytes: '{input}' } }").await;
        self.run_many("outputs", 600, |number| (LARGE - number).to_string().into()).await;
    }

    async fn large_keys(&self) {
        self.deploy("keys", "- { id: a, uses: keys.run, with: { ops: [[set, '{run.id}', '{input}', 20]] } }").await;
        self.run_many("keys", 100, |number| json!(incompressible(number as u64, LARGE / 20)).to_string().into()).await;
    }

    async fn nested_endings(&self) {
        let write = "uses: keys.run, with: { ops: [] }";
        self.deploy("nest0", &format!("- {{ id: a, {write}, retry: {{ count: 2 }}, compensate: {{ {write} }} }}"))
            .await;
        for depth in 1..=10 {
            let child = format!("nest{}", depth - 1);
            let steps: Value = (0..3).map(|step| json!({ "id": format!("s{step}"), "flow": child })).collect();
            self.deploy(&format!("nest{depth}"), &format!("flows: {{ {child}: {child}.yaml }}\nsteps: {steps}")).await;
        }
        for _ in 0..20 {
            let open = || self.send("GET /v1/flows/nest10/endings", "");
            // The callers give up.
            let _ = tokio::time::timeout(Duration::from_millis(500), join_all([open(), open(), open()])).await;
        }
    }

    async fn streams(&self) {
        self.deploy("idle", "- { id: a, wait: { for: 1d } }").await;
        let id = self.begin("idle", json!(incompressible(0, LARGE)).to_string()).await;
        let open = async |path: &str| {
            let request = self.0.request(&format!("GET /v1/runs/{id}{path}")).bearer_auth(TOKEN);
            request.send().await.expect("an answer")
        };
        let follow = async |_| open("/events").await.bytes_stream().count().await;
        let stop_reading = async |_| {
            let _unread = open("").await;
            std::future::pending::<()>().await;
        };
        tokio::join!(join_all((0..100).map(follow)), join_all((0..200).map(stop_reading)));
    }

    async fn bad_references(&self) {
        let fields: String = (0..10_000).map(|number| format!("f{number}: '{{steps.missing{number}}}', ")).collect();
        let flow = Bytes::from(format!("name: bad\nsteps: [{{ id: a, set: {{ {fields} }} }}]"));
        let deploy = async |_| assert_eq!(self.send("PUT /v1/flows/bad", flow.clone()).await.status, 422);
        stream::iter(0..200).for_each_concurrent(8, deploy).await;
    }
}

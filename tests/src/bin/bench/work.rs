//! Workloads that look like use, on Stepbox and on Restate in turn.

use axum::Router;
use axum::extract::Path;
use axum::routing::post;
use serde_json::{Value, json};
use stepbox_tests::{Reply, Server, client, has};
use tokio::net::TcpListener;

use crate::Plan;
use crate::builds::Build;
use crate::clients::{closed_loop, open_loop};
use crate::load::{Figures, THREE_STEPS, post_to};
use crate::report::Report;
use crate::restate::{self, Restate};

const DOCUMENT: &str = "
input: { document: json }
steps:
  - { id: a, uses: work.revise, with: { document: '{input.document}' } }
  - { id: b, uses: work.revise, with: { document: '{steps.a}' } }
  - { id: c, uses: work.revise, with: { document: '{steps.b}' } }
  - { id: d, uses: work.revise, with: { document: '{steps.c}' } }
  - { id: e, uses: work.revise, with: { document: '{steps.d}' } }
output: '{steps.e.n}'";

const CALLS: &str = "
input: { api: string, n: u32 }
steps:
  - { id: a, http: { method: POST, url: '{input.api}/add-one/{input.n}', type: u32 } }
  - { id: b, http: { method: POST, url: '{input.api}/add-one/{steps.a.body}', type: u32 } }
  - { id: c, http: { method: POST, url: '{input.api}/add-one/{steps.b.body}', type: u32 } }
output: '{steps.c.body}'";

const SAGA: &str = "
input: { api: string, n: u32 }
steps:
  - id: reserve
    http: { method: POST, url: '{input.api}/add-one/{input.n}', type: u32 }
    compensate: { http: { method: POST, url: '{input.api}/add-one/{steps.reserve.body}' } }
  - { id: approval, wait: { signal: approval, type: { n: u32 }, timeout: 1d } }
  - { id: charge, http: { method: POST, url: '{input.api}/add-one/{steps.reserve.body + steps.approval.n}', type: u32 } }
output: '{steps.charge.body}'";

const FAN_OUT: &str = "
input: { items: list<u32> }
steps: [{ id: a, forEach: '{input.items}', uses: add.add-one, with: { n: '{item}' } }]
output: '{steps.a.size()}'";

const TOKEN: &str = "acme-operator";
const CLIENTS: u32 = 64;

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("real work");
    let build = &plan.builds.all()[0];
    let api = serve_api().await;
    let seconds = plan.full_or_short(4, 2);
    for _ in 0..plan.full_or_short(3, 1) {
        for name in ["Stepbox", "Restate"] {
            let engine = match name {
                "Stepbox" => Engine::Stepbox(stepbox(build, &api).await.into()),
                _ => Engine::Restate { _process: Restate::start().await },
            };
            for (row, figure) in engine.measure(&api, seconds).await {
                report.add(build, &format!("{name}: {row}"), figure);
            }
        }
    }
    report
}

/// The URL of a server in this process that adds one.
async fn serve_api() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let url = format!("http://{}", listener.local_addr().expect("an address"));
    let add_one = async |Path(n): Path<u32>| (n + 1).to_string();
    tokio::spawn(axum::serve(listener, Router::new().route("/add-one/{n}", post(add_one))).into_future());
    url
}

async fn stepbox(build: &Build, api: &str) -> Server {
    let server =
        build.serve(&format!("effects = ['http-write']\n[[http]]\norigin = '{api}'\neffects = ['http-write']\n")).await;
    let three = THREE_STEPS.replace("GUEST", "add") + "\noutput: '{record.n}'";
    for (name, flow) in [("three", &*three), ("document", DOCUMENT), ("calls", CALLS), ("saga", SAGA), ("fan", FAN_OUT)]
    {
        server.deploy(name, &format!("format: 2{flow}")).await;
    }
    server
}

/// An order of about 10 KB. No two runs get the same one, which the store would keep only once.
fn document() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = |number| {
        let name: String = std::iter::repeat_with(|| random.lowercase()).take(30).collect();
        json!({ "sku": format!("sku-{number}"), "name": name, "quantity": random.u8(1..9), "cents": random.u16(..), "gift": false })
    };
    let mut lines: Vec<_> = (0..100).map(&mut line).collect();
    lines[0]["sku"] = "UNIQUE".into();
    json!({ "document": { "n": 1, "lines": lines } }).to_string()
}

enum Engine {
    Stepbox(Box<Server>),
    Restate { _process: Restate },
}

impl Engine {
    /// Each row's name, and its figure.
    async fn measure(&self, api: &str, seconds: u32) -> Vec<(&'static str, f64)> {
        let http = client();
        let with_api = json!({ "api": api, "n": 1 }).to_string();
        let document = self.load(&http, "document", &document(), 6, seconds).await;
        let calls = self.load(&http, "calls", &with_api, 4, seconds).await;

        let run_saga = async || self.run_saga(&http, &with_api).await;
        closed_loop(CLIENTS, 1, run_saga).await;
        let saga = closed_loop(CLIENTS, seconds, run_saga).await;

        let items = json!({ "items": (0..1000).collect::<Vec<_>>() }).to_string();
        let fan_out = async || assert_eq!(self.output(&http, "fan", &items).await, 1000);
        fan_out().await;
        let fan_out = closed_loop(1, seconds, fan_out).await;

        let peak = self.load(&http, "three", r#"{"n":1}"#, 4, seconds).await;
        let request = request(&http, self.start_url("three"), r#"{"n":1}"#);
        let run_three = move || {
            let request = request.try_clone().expect("its body is text");
            async move { assert_eq!(Reply::of(request).await.expect("an answer").status, 200) }
        };
        let steady = open_loop(peak.rate / 2.0, 2 * seconds, run_three).await;
        vec![
            ("10 KB of JSON through five steps, runs/s", document.rate),
            ("three HTTP calls, runs/s", calls.rate),
            ("a saga with a signal, runs/s", saga.rate),
            ("a fan-out of 1,000, ms", fan_out.p50),
            ("three steps at half the peak, runs/s", steady.rate),
            ("three steps at half the peak, p50 ms", steady.p50),
            ("three steps at half the peak, p99 ms", steady.p99),
        ]
    }

    /// Checks a run's output, warms up, and measures with wrk.
    async fn load(&self, http: &reqwest::Client, flow: &str, input: &str, output: u32, seconds: u32) -> Figures {
        assert_eq!(self.output(http, flow, input).await, output);
        post_to(self.start_url(flow), input, Some(TOKEN), CLIENTS, 2).await;
        let figures = post_to(self.start_url(flow), input, Some(TOKEN), CLIENTS, seconds).await;
        if let Self::Stepbox(server) = self {
            assert!(server.runs("status=waiting,parked,failed,cancelled").await.is_empty());
        }
        figures
    }

    /// A request to it is answered when the run has ended.
    fn start_url(&self, flow: &str) -> String {
        match self {
            Self::Stepbox(server) => format!("{}/v1/flows/{flow}/runs?wait=30s", server.url),
            Self::Restate { .. } => restate::url(&format!("/bench/{flow}")),
        }
    }

    async fn output(&self, http: &reqwest::Client, flow: &str, input: &str) -> Value {
        let mut answer = send(request(http, self.start_url(flow), input)).await;
        match self {
            Self::Stepbox(_) => answer["output"].take(),
            Self::Restate { .. } => answer,
        }
    }

    /// Starts it, signals it, and waits for its end.
    async fn run_saga(&self, http: &reqwest::Client, input: &str) {
        let approval = r#"{"n":1}"#;
        match self {
            Self::Stepbox(server) => {
                let run = send(request(http, format!("{}/v1/flows/saga/runs", server.url), input)).await;
                let url = format!("{}/v1/runs/{}", server.url, run["id"].as_str().expect("an id"));
                send(request(http, format!("{url}/signals/approval"), approval)).await;
                has!(send(http.get(format!("{url}?wait=30s")).bearer_auth(TOKEN)).await, { "output": 4 });
            }
            Self::Restate { .. } => {
                let id = fastrand::u64(..);
                send(request(http, restate::url(&format!("/saga/{id}/run/send")), input)).await;
                send(request(http, restate::url(&format!("/saga/{id}/approval")), approval)).await;
                assert_eq!(send(http.get(restate::url(&format!("/restate/workflow/saga/{id}/attach")))).await, 4);
            }
        }
    }
}

fn request(http: &reqwest::Client, url: String, body: &str) -> reqwest::RequestBuilder {
    http.post(url).bearer_auth(TOKEN).header("content-type", "application/json").body(body.to_owned())
}

async fn send(request: reqwest::RequestBuilder) -> Value {
    let reply = Reply::of(request).await.expect("an answer");
    reply.is(reply.status.clamp(200, 202))
}

//! What large data costs: the example import at two sizes, and moving a gibibyte.

use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::routing::{get, put};
use futures_util::{StreamExt, stream};
use serde_json::json;
use stepbox_tests::{FaultyRelay, S3, Server, customers_csv, format_2, has, root};

use crate::Plan;
use crate::builds::Build;
use crate::report::Report;

const MEBIBYTES: usize = 1024;

const TRANSFER: &str = "
    - { id: download, http: { url: '{vars.api}/large', as: blob } }
    - { id: upload, http: { method: PUT, url: '{vars.api}/customers', body: '{steps.download.body}' } }";

fn large() -> impl futures_util::Stream<Item = std::io::Result<Bytes>> {
    stream::repeat(Bytes::from(vec![7; 1 << 20])).take(MEBIBYTES).map(Ok)
}

/// Serves files of any size and takes any upload, and keeps nothing. Returns its URL.
async fn start_api() -> String {
    let router = Router::new()
        .route("/csv/{megabytes}", get(async |Path(megabytes): Path<usize>| customers_csv(megabytes * 1_000_000)))
        .route("/large", get(async || Body::from_stream(large())))
        .route("/customers", put(async |body: Body| body.into_data_stream().count().await.to_string()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

pub(crate) async fn run(plan: &Plan) -> Report {
    let mut report = Report::new("blobs");
    let build = &plan.builds.all()[0];
    let (api, relay) = (start_api().await, FaultyRelay::start().await);
    let policy = format!(
        "vars = {{ api = '{api}' }}\n{}[[http]]\norigin = '{api}'\neffects = ['http-read', 'http-write']\n",
        relay.policy()
    );
    for megabytes in [20, 200] {
        let server = Server::start(&policy, &[]).await;
        server.command(&["deploy", root("guest-examples/import/import.yaml").to_str().unwrap()]).exits(0);
        let import = async |megabytes: u32| {
            let input = json!({ "url": format!("{api}/csv/{megabytes}"), "notify": "ops@example.com" });
            has!(server.send("POST /v1/flows/import/runs?wait=5m", input.to_string()).await.is(200), { "status": "completed" });
        };
        import(1).await;
        let (seconds, peak) = measure(&server, import(megabytes)).await;
        report.add(build, &format!("importing {megabytes} MB, s"), seconds);
        report.add(build, &format!("importing {megabytes} MB, peak MiB"), peak);
    }
    let policy = format!("{policy}[limits]\ntimeout = '5m'\n");
    transfer(build, "a folder", Server::start(&policy, &[]).await, &mut report).await;
    let s3 = S3::start().await;
    transfer(build, "S3", Server::start(&policy, &["--blobs", &s3.url]).await, &mut report).await;
    report
}

async fn transfer(build: &Build, place: &str, server: Server, report: &mut Report) {
    server.deploy("flow", &format_2(TRANSFER)).await;
    let in_steps = async {
        has!(server.send("POST /v1/flows/flow/runs?wait=5m", "").await.is(200), { "status": "completed" });
    };
    let in_requests = async {
        let handle = server.send("POST /v1/blobs", reqwest::Body::wrap_stream(large())).await.is(200);
        let download =
            server.request(&format!("GET /v1/blobs/{}", handle["blob"].as_str().unwrap())).bearer_auth("acme-admin");
        let chunks = download.send().await.unwrap().bytes_stream();
        assert_eq!(chunks.fold(0, async |size, chunk| size + chunk.unwrap().len()).await, MEBIBYTES << 20);
    };
    let idle = server.process.memory("VmRSS");
    for (way, (seconds, peak)) in
        [("steps", measure(&server, in_steps).await), ("the API", measure(&server, in_requests).await)]
    {
        report.add(build, &format!("1 GiB into {place} and out, by {way}, s"), seconds);
        report.add(build, &format!("1 GiB into {place} and out, by {way}, added MiB"), peak - idle);
    }
}

/// The seconds that `work` takes, and the server's peak memory meanwhile.
async fn measure(server: &Server, work: impl Future<Output = ()>) -> (f64, f64) {
    // This resets the peak.
    std::fs::write(format!("/proc/{}/clear_refs", server.process.pid().as_raw_nonzero()), "5").unwrap();
    let began = Instant::now();
    work.await;
    (began.elapsed().as_secs_f64(), server.process.memory("VmHWM"))
}

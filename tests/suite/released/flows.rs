//! Released flows, with released guests, on a real server.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use stepbox_tests::{Helper, Mock, Nats, Reply, Server, free_port, tokens, until};

use super::{entries, read_json, recorded, releases};

/// How a run is started.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Start {
    Request {
        input: Value,
        /// Names and payloads, sent as soon as the run has started.
        #[serde(default)]
        signals: Vec<(String, Value)>,
    },
    Hook {
        secret: String,
        headers: BTreeMap<String, String>,
        body: String,
    },
    Message {
        subject: String,
        data: Value,
    },
    Tick,
}

/// A server under a release's policy, and the servers that the policy names.
struct Installation {
    server: Server,
    nats: Nats,
    _relay: Helper,
}

impl Installation {
    async fn start(release: &Path) -> Self {
        let web = Mock::start().await;
        let certificates = tempfile::tempdir().unwrap();
        let smtp_port = free_port();
        let relay = Helper::start("smtp", smtp_port, certificates.path()).await;
        let nats = Nats::start().await;
        nats.create_stream("ORDERS", "orders.>").await;
        nats.create_stream("AUDIT", "audit.>").await;
        let policy = std::fs::read_to_string(release.join("flows/policy.toml.in"))
            .unwrap()
            .replace("@HTTP_URL@", &web.url)
            .replace("@SMTP_URL@", &format!("smtp://127.0.0.1:{smtp_port}"))
            .replace("@NATS_URL@", &nats.url);
        let server = Server::with("", |cli, serve| {
            cli.write("policies/acme.toml", policy + &tokens("acme"));
            cli.write("policies/secret.txt", "open-sesame");
            std::fs::create_dir(cli.path("policies/files")).unwrap();
            cli.command(serve)
        });
        Self { server: server.await, nats, _relay: relay }
    }

    /// Returns the new run's id.
    async fn start_run(&self, flow: &str, start: Start) -> String {
        match start {
            Start::Request { input, signals } => {
                let id = self.server.begin(flow, input).await;
                for (name, payload) in signals {
                    self.server.send(&format!("POST /v1/runs/{id}/signals/{name}"), payload.to_string()).await.is(200);
                }
                id
            }
            Start::Hook { secret, headers, body } => {
                let mut request = self.server.request(&format!("POST /v1/hooks/{secret}")).body(body);
                for (name, value) in headers {
                    request = request.header(name, value);
                }
                Reply::of(request).await.unwrap().is(202)["id"].as_str().unwrap().into()
            }
            Start::Message { subject, data } => {
                let earlier = self.server.runs(&format!("flow={flow}")).await.len();
                self.nats.publish(&subject, &data).await;
                self.newest_run(flow, earlier).await
            }
            Start::Tick => self.newest_run(flow, 0).await,
        }
    }

    /// The id of the flow's newest run, once it has more than `earlier` runs.
    async fn newest_run(&self, flow: &str, earlier: usize) -> String {
        until("a trigger starts a run", async || {
            let runs = self.server.runs(&format!("flow={flow}")).await;
            (runs.len() > earlier).then(|| runs[0]["id"].as_str().unwrap().to_owned())
        })
        .await
    }
}

/// What a program can rely on in a run: no times, costs or wording of the host's own.
fn result_of(run: &Value) -> Value {
    let mut steps: Vec<String> = run["steps"].as_array().unwrap().iter().map(describe_visit).collect();
    // Branches and items may be recorded in any order.
    steps.sort();
    let error = &run["error"];
    let mut result = json!({
        "status": run["status"],
        "record": run["record"],
        "error": { "step": error["step"], "class": error["class"], "code": error["code"] },
        "steps": steps,
    });
    for field in ["output", "labels"] {
        if let Some(value) = run.get(field) {
            result[field] = value.clone();
        }
    }
    serde_json::from_str(&result.to_string().replace(run["id"].as_str().unwrap(), "RUN-ID")).unwrap()
}

fn describe_visit(visit: &Value) -> String {
    let item = if visit["item"].is_null() { String::new() } else { format!("[{}]", visit["item"]) };
    let id = visit["id"].as_str().unwrap();
    let status = visit["status"].as_str().unwrap();
    let attempts = visit["attempts"].as_array().unwrap().len();
    format!("{id}{item}, visit {}: {status}, attempts: {attempts}", visit["visit"])
}

#[tokio::test(flavor = "multi_thread")]
async fn each_flow_passes_the_checker_and_runs_to_its_recorded_result() {
    let mut faults = Vec::new();
    for release in releases() {
        let installation = Installation::start(&release).await;
        for file in entries(&release.join("flows")) {
            if !file.extension().is_some_and(|extension| extension == "yaml" || extension == "json") {
                continue;
            }
            let flow = file.file_stem().unwrap().to_str().unwrap();
            let deployed = installation.server.command(&["deploy", file.to_str().unwrap()]);
            if deployed.status != 0 {
                faults.push(format!("`{flow}` is refused:\n{}", deployed.err));
                continue;
            }
            let mut results = Vec::new();
            for start in read_json::<Vec<Start>>(&release.join(format!("runs/{flow}.json"))) {
                let id = installation.start_run(flow, start).await;
                results.push(result_of(&installation.server.get(&format!("/v1/runs/{id}?wait=2m")).await));
            }
            let results = Value::Array(results);
            match recorded(&release.join(format!("results/{flow}.json")), &results) {
                Ok(expected) if expected == results => {}
                Ok(expected) => faults.push(format!("`{flow}` gave\n{results}\nand not\n{expected}")),
                Err(missing) => faults.push(missing),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

//! `stepbox serve` as a child process, and a client for it.

use std::process::Command;

use reqwest::header::HeaderMap;
use rustix::process::Signal;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Cli, Process, Said, expand, free_port, guest_bytes, upload_name};

/// Policy lines for a token of each role, called `TENANT-ROLE`.
pub fn tokens(tenant: &str) -> String {
    let entry = |role| {
        let sha256 = hex::encode(Sha256::digest(format!("{tenant}-{role}")));
        format!("\n[[tokens]]\nname = 'the {role}'\nrole = '{role}'\nsha256 = '{sha256}'\n")
    };
    ["admin", "operator", "author", "viewer"].map(entry).concat()
}

pub fn client() -> reqwest::Client {
    #[expect(deprecated, reason = "it is the provider that the host is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().timeout(5 * crate::PATIENCE).build().expect("a client")
}

pub struct Server {
    pub process: Process,
    pub cli: Cli,
    pub url: String,
    pub client: reqwest::Client,
    command: Command,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn of(request: reqwest::RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    /// Its JSON, if it has any, given that it has `status`.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

impl Server {
    /// With the tenants `acme` and `other`, which both have `policy`.
    pub async fn start(policy: &str, args: &[&str]) -> Self {
        Self::with(policy, |cli, serve| cli.command(&[serve, args].concat())).await
    }

    /// `command` is given the arguments that make `stepbox` serve.
    pub async fn with(policy: &str, command: impl FnOnce(&Cli, &[&str]) -> Command) -> Self {
        let cli = Cli::default();
        let address = format!("127.0.0.1:{}", free_port());
        for tenant in ["acme", "other"] {
            cli.write(&format!("policies/{tenant}.toml"), format!("{policy}{}", tokens(tenant)));
        }
        let mut command = command(&cli, &["serve", "--policies", "policies", "--listen", &address]);
        let mut process = Process::spawn(&mut command);
        process.says("listening").await;

        Self { process, cli, url: format!("http://{address}"), client: client(), command }
    }

    /// Stops it with `signal`, and starts it again at the same address.
    pub async fn restart(&mut self, signal: Signal) {
        self.process.stop(signal).await;
        self.start_again().await;
    }

    pub async fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.command);
        self.process.says("listening").await;
    }

    /// `route` is a method and a path.
    pub fn request(&self, route: &str) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        self.client.request(method.parse().expect("a method"), format!("{}{path}", self.url))
    }

    pub async fn send_as(&self, token: &str, route: &str, body: impl Into<reqwest::Body>) -> Reply {
        Reply::of(self.request(route).bearer_auth(token).body(body)).await.expect("the server answers")
    }

    pub async fn send(&self, route: &str, body: impl Into<reqwest::Body>) -> Reply {
        self.send_as("acme-admin", route, body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").await.is(200)
    }

    /// Uploads the built guests that a flow names, and deploys it. See [`expand`].
    pub async fn deploy_as(&self, token: &str, name: &str, text: &str) {
        let text = expand(name, text);
        for (name, _) in stepbox_core::check::outline(&text).components {
            self.send_as(token, &format!("PUT /v1/components/{}", upload_name(&name)), guest_bytes(&name))
                .await
                .is(200);
        }
        self.send_as(token, &format!("PUT /v1/flows/{name}"), text).await.is(200);
    }

    pub async fn deploy(&self, name: &str, text: &str) {
        self.deploy_as("acme-admin", name, text).await;
    }

    /// The run once it has ended or parked.
    pub async fn run(&self, flow: &str, input: Value) -> Value {
        self.send(&format!("POST /v1/flows/{flow}/runs?wait=2m"), input.to_string()).await.is(200)
    }

    /// The id of a new run.
    pub async fn begin(&self, flow: &str, input: Value) -> String {
        let reply = self.send(&format!("POST /v1/flows/{flow}/runs"), input.to_string()).await;
        reply.is(reply.status.clamp(200, 202))["id"].as_str().expect("an id").into()
    }

    /// Every run that `filters` match.
    pub async fn runs(&self, filters: &str) -> Vec<Value> {
        let mut runs = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(from) = cursor {
            let page = self.get(&format!("/v1/runs?limit=1000&{filters}{from}")).await;
            runs.extend_from_slice(page["runs"].as_array().expect("a page of runs"));
            cursor = page["cursor"].as_str().map(|cursor| format!("&cursor={cursor}"));
        }
        runs
    }

    /// Runs the CLI against it.
    pub fn command(&self, args: &[&str]) -> Said {
        Said::of(self.cli.command(args).env("STEPBOX_SERVER", &self.url).env("STEPBOX_TOKEN", "acme-admin"))
    }
}

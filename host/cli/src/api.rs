//! The HTTP API as the CLI calls it: on a server, or in this process for a data folder.

use std::time::Duration;

use axum::Router;
use axum::http::{Method, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepbox::{Diagnostic, Host, Role, Tenant};
use stepbox_server::Caller;
use tower::ServiceExt;
use url::Url;

use crate::args::Server;
use crate::output::{Refusal, Result};

const DEFAULT_SERVER: &str = "http://127.0.0.1:7420";
/// Above the server's longest wait and longest compilation.
const TIMEOUT: Duration = Duration::from_secs(1800);

pub(crate) enum Api {
    Remote { client: reqwest::Client, url: Url, token: String },
    Local(Router, Caller),
}

pub(crate) struct Call<'a> {
    method: Method,
    path: Vec<&'a str>,
    pub query: Vec<(&'a str, String)>,
    pub key: Option<String>,
    pub body: reqwest::Body,
}

impl<'a> Call<'a> {
    /// `path` is the segments after `/v1`.
    pub(crate) fn new(method: Method, path: &[&'a str]) -> Self {
        Self { method, path: path.into(), query: Vec::new(), key: None, body: "".into() }
    }

    pub(crate) fn query(mut self, key: &'a str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (key, value.to_string())));
        self
    }

    pub(crate) fn body(self, body: impl Into<reqwest::Body>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn url(&self, mut base: Url) -> Url {
        base.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty().push("v1").extend(&self.path));
        base.query_pairs_mut().extend_pairs(&self.query);
        base
    }
}

#[derive(Deserialize)]
struct Problem {
    detail: String,
    diagnostics: Option<Vec<Diagnostic>>,
}

fn default_server() -> Url {
    Url::parse(DEFAULT_SERVER).expect("the constant is a URL")
}

impl Api {
    pub(crate) fn remote(Server { server, token }: &Server) -> Result<Self> {
        let token =
            token.clone().ok_or("give `--token`, or set STEPBOX_TOKEN; `stepbox token` makes one".to_owned())?;
        let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).timeout(TIMEOUT).build();
        Ok(Self::Remote {
            client: client.map_err(|why| why.to_string())?,
            url: server.clone().unwrap_or_else(default_server),
            token,
        })
    }

    pub(crate) fn local(host: &Host, tenant: Tenant) -> Self {
        Self::Local(
            stepbox_server::router(host.clone()),
            Caller::new(tenant.acting_as("the command line"), Role::Admin),
        )
    }

    pub(crate) async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T> {
        let (status, bytes) = self.exchange(call).await.map_err(|why| format!("{why:#}"))?;
        let unexpected =
            |_| Refusal::from(format!("the server answered {status} with something that is not from Stepbox"));
        if status.is_success() {
            return serde_json::from_slice(&bytes).map_err(unexpected);
        }
        let Problem { detail, diagnostics } = serde_json::from_slice(&bytes).map_err(unexpected)?;
        Err(diagnostics.map_or(Refusal::Message(detail), Refusal::of))
    }

    async fn exchange(&self, call: Call<'_>) -> anyhow::Result<(axum::http::StatusCode, axum::body::Bytes)> {
        match self {
            Self::Remote { client, url, token } => {
                let request = client.request(call.method.clone(), call.url(url.clone())).bearer_auth(token.trim());
                let request = call.key.iter().fold(request, |request, key| request.header("idempotency-key", key));
                let response = request.body(call.body).send().await?;
                Ok((response.status(), response.bytes().await?))
            }
            Self::Local(router, caller) => {
                let request = Request::builder()
                    .method(&call.method)
                    .uri(call.url(default_server()).as_str())
                    .extension(caller.clone());
                let response = router.clone().oneshot(request.body(axum::body::Body::new(call.body))?).await?;
                Ok((response.status(), axum::body::to_bytes(response.into_body(), usize::MAX).await?))
            }
        }
    }
}

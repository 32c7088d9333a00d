//! The HTTP API as the CLI calls it: on a server, or in this process for a data folder.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Method, Request, StatusCode};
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
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Api {
    Remote { client: reqwest::Client, url: Url, token: String },
    Local { router: Router, caller: Caller },
}

pub(crate) struct ApiRequest<'a> {
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'a str, String)>,
    idempotency_key: Option<String>,
    body: reqwest::Body,
}

impl<'a> ApiRequest<'a> {
    /// `path` is the segments after `/v1`.
    pub(crate) fn new(method: Method, path: &[&'a str]) -> Self {
        Self { method, path: path.into(), query: Vec::new(), idempotency_key: None, body: "".into() }
    }

    /// Adds a query parameter, unless `value` is `None`.
    pub(crate) fn query(mut self, name: &'a str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.query.push((name, value.to_string()));
        }
        self
    }

    pub(crate) fn idempotency_key(self, idempotency_key: Option<String>) -> Self {
        Self { idempotency_key, ..self }
    }

    pub(crate) fn body(self, body: impl Into<reqwest::Body>) -> Self {
        Self { body: body.into(), ..self }
    }

    fn url(&self, mut base: Url) -> Url {
        // A URL that cannot have a path, such as `localhost:7420`, is left for the HTTP client to refuse.
        if let Ok(mut segments) = base.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(&self.path);
        }
        base.query_pairs_mut().extend_pairs(&self.query);
        base
    }
}

/// The part of the API's problem documents that the CLI shows.
#[derive(Deserialize)]
struct Problem {
    detail: String,
    diagnostics: Option<Vec<Diagnostic>>,
}

fn default_server() -> Url {
    Url::parse(DEFAULT_SERVER).expect("the constant is a URL")
}

impl Api {
    pub(crate) fn remote(args: &Server) -> Result<Self> {
        let Some(token) = args.token.clone() else {
            return Err(Refusal::message("give `--token`, or set STEPBOX_TOKEN; `stepbox token` makes one"));
        };
        let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build();
        let client = client.map_err(Refusal::message)?;
        let url = args.server.clone().unwrap_or_else(default_server);
        Ok(Self::Remote { client, url, token })
    }

    pub(crate) fn local(host: &Host, tenant: Tenant) -> Self {
        let caller = Caller::new(tenant.acting_as("the command line"), Role::Admin);
        Self::Local { router: stepbox_server::router(host.clone()), caller }
    }

    /// Sends a request and reads its JSON response. A problem document becomes a refusal.
    pub(crate) async fn send<T: DeserializeOwned>(&self, request: ApiRequest<'_>) -> Result<T> {
        let (status, bytes) = self.exchange(request).await.map_err(|why| format!("{why:#}"))?;
        let not_ours =
            |_| Refusal::Message(format!("the server answered {status} with something that is not from Stepbox"));
        if status == StatusCode::NO_CONTENT {
            return T::deserialize(serde_json::Value::Null).map_err(not_ours);
        }
        if status.is_success() {
            return serde_json::from_slice(&bytes).map_err(not_ours);
        }
        let problem: Problem = serde_json::from_slice(&bytes).map_err(not_ours)?;
        match problem.diagnostics {
            Some(diagnostics) => Err(Refusal::diagnostics(diagnostics)),
            None => Err(Refusal::Message(problem.detail)),
        }
    }

    async fn exchange(&self, request: ApiRequest<'_>) -> anyhow::Result<(StatusCode, Bytes)> {
        match self {
            Self::Remote { client, url, token } => {
                let url = request.url(url.clone());
                let mut builder = client.request(request.method, url).bearer_auth(token.trim());
                if let Some(key) = request.idempotency_key {
                    builder = builder.header("idempotency-key", key);
                }
                let response = builder.body(request.body).send().await?;
                Ok((response.status(), response.bytes().await?))
            }
            Self::Local { router, caller } => {
                let url = request.url(default_server());
                let mut builder = Request::builder().method(request.method).uri(url.as_str()).extension(caller.clone());
                if let Some(key) = request.idempotency_key {
                    builder = builder.header("idempotency-key", key);
                }
                let response = router.clone().oneshot(builder.body(Body::new(request.body))?).await?;
                Ok((response.status(), axum::body::to_bytes(response.into_body(), usize::MAX).await?))
            }
        }
    }
}

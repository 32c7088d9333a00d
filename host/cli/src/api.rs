//! The HTTP API as the CLI calls it: on a server, or in this process for a data folder.

use std::path::Path;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepbox::{Diagnostic, Host, Role, Tenant};
use stepbox_core::history::{ExactRun, ExactVisit};
use stepbox_server::Caller;
use tower::ServiceExt;
use url::Url;

use crate::args::{DEFAULT_DATA_DIR, IfVersion, SERVER_VARIABLE, Server};
use crate::output::{Refusal, Result, note};

/// The most items that the API gives in one page.
pub(crate) const MAX_PAGE_SIZE: u32 = 1000;
const DEFAULT_SERVER: &str = "http://127.0.0.1:7420";
/// Above the server's longest wait and longest compilation.
const TIMEOUT: Duration = Duration::from_secs(1800);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Api {
    Remote {
        client: reqwest::Client,
        url: Url,
        token: String,
        /// What to say if the server cannot be reached.
        advice: String,
    },
    Local {
        router: Router,
        caller: Caller,
        tenant: String,
    },
}

pub(crate) struct ApiRequest<'a> {
    method: Method,
    path: Vec<&'a str>,
    query: Vec<(&'a str, String)>,
    headers: Vec<(&'a str, String)>,
    body: reqwest::Body,
}

impl<'a> ApiRequest<'a> {
    /// `path` is the segments after `/v1`.
    pub(crate) fn new(method: Method, path: &[&'a str]) -> Self {
        Self { method, path: path.into(), query: Vec::new(), headers: Vec::new(), body: "".into() }
    }

    /// Adds a query parameter, unless `value` is `None`.
    pub(crate) fn query(mut self, name: &'a str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.query.push((name, value.to_string()));
        }
        self
    }

    pub(crate) fn if_version(self, expected: IfVersion) -> Self {
        self.query("ifVersion", expected.newest)
    }

    pub(crate) fn labels(mut self, labels: &[(String, String)]) -> Self {
        self.query.extend(labels.iter().map(|(name, value)| ("label", format!("{name}={value}"))));
        self
    }

    /// Adds a header, unless `value` is `None`.
    pub(crate) fn header(mut self, name: &'a str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(crate) fn idempotency_key(self, key: Option<String>) -> Self {
        self.header("idempotency-key", key)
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
        let advice = if args.server.is_none() {
            format!("Start one with `stepbox serve`, or name another with `--server` or {SERVER_VARIABLE}.")
        } else if args.url_from_flag().is_none() {
            format!("That address is from {SERVER_VARIABLE}.")
        } else {
            "That address is from `--server`.".into()
        };
        Self::connect(args, advice)
    }

    /// For a command that works on a data folder unless a server is named. `policy` is its `--policy`.
    pub(crate) fn remote_in_place_of_folder(args: &Server, policy: Option<&Path>) -> Result<Self> {
        let Some(variable) = args.choosing_variable() else { return Self::remote(args) };
        let advice = format!(
            "This goes to a server because {variable} is set. To use a data folder, add `--data {DEFAULT_DATA_DIR}`."
        );
        // Either is a sign that the variable was left over from earlier work.
        if policy.is_some() || args.token.is_none() {
            note(&advice);
        }
        Self::connect(args, advice)
    }

    fn connect(args: &Server, advice: String) -> Result<Self> {
        let Some(token) = args.token.clone() else {
            return Err(Refusal::message("give `--token`, or set STEPBOX_TOKEN; `stepbox token` makes one"));
        };
        let client = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT).build();
        let client = client.map_err(Refusal::message)?;
        let url = args.server.clone().unwrap_or_else(default_server);
        Ok(Self::Remote { client, url, token, advice })
    }

    pub(crate) fn local(host: &Host, tenant: Tenant) -> Self {
        let name = tenant.name().to_owned();
        let caller = Caller::new(tenant.acting_as("the command line"), Role::Admin);
        Self::Local { router: stepbox_server::router(host.clone()), caller, tenant: name }
    }

    /// Sends a request and reads its JSON response. A problem document becomes a refusal.
    pub(crate) async fn send<T: DeserializeOwned>(&self, request: ApiRequest<'_>) -> Result<T> {
        let response = self.open(request).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return T::deserialize(serde_json::Value::Null).map_err(|_| not_ours(response.status()));
        }
        read_json(response).await
    }

    /// Gives `run` the earlier entries of its history too.
    pub(crate) async fn with_whole_history(&self, mut run: ExactRun) -> Result<ExactRun> {
        #[derive(Deserialize)]
        struct StepPage {
            steps: Vec<ExactVisit>,
        }

        let earlier = (run.step_count as usize).saturating_sub(run.steps.len());
        let mut steps = Vec::new();
        while steps.len() < earlier {
            let request = ApiRequest::new(Method::GET, &["runs", &run.id, "steps"]).query("cursor", Some(steps.len()));
            let page: StepPage = self.send(request).await?;
            if page.steps.is_empty() {
                return Err(format!("the history of run {} is incomplete", run.id).into());
            }
            steps.extend(page.steps);
        }
        run.steps.splice(..0, steps.into_iter().take(earlier));
        Ok(run)
    }

    /// As [`Self::send`], for an answer that is not JSON.
    pub(crate) async fn fetch(&self, request: ApiRequest<'_>) -> Result<Bytes> {
        read_bytes(self.open(request).await?).await
    }

    /// As [`Self::send`], but leaves the body of a success to be read.
    pub(crate) async fn open(&self, request: ApiRequest<'_>) -> Result<Response<Body>> {
        // A policy that is sent to `/v1/tenants` is stored, and so has no file to read again.
        let may_use_policy_file = matches!(self, Self::Remote { .. }) && request.path.first() != Some(&"tenants");
        let response = self.exchange(request).await.map_err(|why| format!("{why:#}"))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let problem: Problem = read_json(response).await?;
        match problem.diagnostics {
            Some(mut diagnostics) => {
                if may_use_policy_file {
                    mention_reload(&mut diagnostics);
                }
                Err(Refusal::diagnostics(diagnostics))
            }
            None => Err(Refusal::Message(problem.detail)),
        }
    }

    async fn exchange(&self, request: ApiRequest<'_>) -> anyhow::Result<Response<Body>> {
        // A URL would drop such a segment, and so name something else.
        if let Some(segment) = request.path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
            anyhow::bail!("`{segment}` cannot be a part of a URL");
        }
        match self {
            Self::Remote { client, url: server, token, advice } => {
                let url = request.url(server.clone());
                let mut builder = client.request(request.method, url).bearer_auth(token.trim());
                for (name, value) in request.headers {
                    builder = builder.header(name, value);
                }
                match builder.body(request.body).send().await {
                    Ok(response) => Ok(Response::from(response).map(Body::new)),
                    Err(why) if why.is_connect() => {
                        let why = anyhow::Error::from(why);
                        let origin = server.origin().ascii_serialization();
                        anyhow::bail!("the server at {origin} cannot be reached: {}. {advice}", why.root_cause())
                    }
                    Err(why) => Err(why.into()),
                }
            }
            Self::Local { router, caller, .. } => {
                let url = request.url(default_server());
                let mut builder = Request::builder().method(request.method).uri(url.as_str()).extension(caller.clone());
                for (name, value) in request.headers {
                    builder = builder.header(name, value);
                }
                Ok(router.clone().oneshot(builder.body(Body::new(request.body))?).await?)
            }
        }
    }
}

/// The policy's file may have what these ask for already, if the server has not read it since.
fn mention_reload(diagnostics: &mut [Diagnostic]) {
    for diagnostic in diagnostics.iter_mut().filter(|diagnostic| diagnostic.help.contains("policy")) {
        diagnostic.help += "; a running server reads a changed policy file only when you send it SIGHUP";
    }
}

fn not_ours(status: StatusCode) -> Refusal {
    Refusal::Message(format!("the server answered {status} with something that is not from Stepbox"))
}

pub(crate) async fn read_json<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    let status = response.status();
    serde_json::from_slice(&read_bytes(response).await?).map_err(|_| not_ours(status))
}

async fn read_bytes(response: Response<Body>) -> Result<Bytes> {
    let bytes = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    Ok(bytes.map_err(|why| format!("{:#}", anyhow::Error::from(why)))?)
}

//! Webhooks: a secret that starts one flow, and can do nothing else.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use stepbox_core::body;
use stepbox_core::coordination::KeyOwner;
use stepbox_core::flow::hook::{Delivery, Intake, Needs, Request, Response};
use stepbox_core::history::RunStatus;
use stepbox_core::json::Json;
use stepbox_core::machine::Start;

use super::host::Host;
use super::start::RunHandle;
use super::tenant::Tenant;
use crate::catalog::flows::LoadedFlow;
use crate::error::{Error, Result};
use crate::runs::start;
use crate::triggers::delivery::{self, Decision, Incoming, NewRun};
use crate::triggers::signature;

/// For the names and values of a request together. It is above what HTTP servers let through.
const MAX_HEADER_BYTES: usize = 512 << 10;

/// A webhook whose secret has been recognised. See [`Host::hook`].
#[derive(Debug, Clone)]
pub struct Hook {
    tenant: Tenant,
    name: String,
    flow: String,
}

/// A request to a hook.
#[derive(Debug, Clone)]
#[must_use]
pub struct HookRequest {
    is_get: bool,
    query: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl HookRequest {
    /// A POST of `body`, byte for byte as it came.
    pub fn post(headers: Vec<(String, String)>, body: impl Into<Vec<u8>>) -> Self {
        Self { is_get: false, query: String::new(), headers, body: body.into() }
    }

    /// A GET, which only a hook with `respond` takes.
    pub fn get(headers: Vec<(String, String)>) -> Self {
        Self { is_get: true, ..Self::post(headers, []) }
    }

    /// The part of the URL after `?`, still encoded.
    pub fn query(self, query: impl Into<String>) -> Self {
        Self { query: query.into(), ..self }
    }
}

/// What the sender of a request is to be told. The body may hold the sender's own text, so serve it with
/// `X-Content-Type-Options: nosniff` and `Content-Security-Policy: sandbox`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct HookAnswer {
    /// The HTTP status.
    pub status: u16,
    /// The body's media type.
    pub content_type: String,
    /// The body.
    pub body: String,
    /// The run that the request, or its first delivery, started. `None` if the trigger passed over it.
    pub run: Option<String>,
}

impl HookAnswer {
    /// For a request that the flow has no response for. The sender learns nothing of the run but its id.
    fn plain(status: u16, run: Option<String>) -> Self {
        let field = run.as_deref().map_or(("ignored", true.into()), |id| ("id", id.into()));
        Self { status, content_type: body::JSON.into(), body: Json::from_iter([field]).to_string(), run }
    }
}

fn no_hook() -> Error {
    Error::NotFound("there is no such hook".into())
}

fn no_trigger() -> Error {
    Error::NotFound("the newest version of this hook's flow has no trigger for it".into())
}

impl Host {
    /// The hook whose URL ends in `secret`.
    pub fn hook(&self, secret: &str) -> Result<Hook> {
        let hash: [u8; 32] = Sha256::digest(secret).into();
        let credentials = self.0.credentials.read();
        let holder = credentials.hooks.get(&hash).ok_or_else(no_hook)?;
        let tenant = self.tenant(&holder.tenant).map_err(|_| no_hook())?;
        Ok(Hook { tenant, name: holder.name.clone(), flow: holder.flow.clone() })
    }
}

impl Hook {
    /// The most bytes that a body may have.
    pub fn body_limit(&self) -> u64 {
        self.tenant.state.env.policy().limits.payload
    }

    /// Its name in the policy.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the flow that it starts.
    pub fn flow(&self) -> &str {
        &self.flow
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub async fn answers_get(&self) -> Result<bool> {
        Ok(delivery::trigger_of(&self.newest_flow().await?.flow, &self.name).is_some_and(delivery::answers_get))
    }

    /// Starts the hook's flow with a POST, and returns the run's id once it is on disk. A repeated delivery gives the
    /// first one's run. For a trigger that has `if` or `respond`, use [`Hook::receive`].
    pub async fn deliver(&self, headers: Vec<(String, String)>, body: &[u8]) -> Result<String> {
        let (loaded, decision, _) = self.decide(HookRequest::post(headers, body)).await?;
        let run = decision.run.ok_or_else(|| Error::Conflict("the trigger's `if` passes over this request".into()))?;
        Ok(self.start(loaded, run).await?.id().into())
    }

    /// Verifies a request, starts a run with it if the trigger says so, and gives the answer to it. That comes once
    /// the run is on disk or, if the response reads the run's output, once the run has completed.
    pub async fn receive(&self, request: HookRequest) -> Result<HookAnswer> {
        let (loaded, Decision { run, response }, unsigned) = self.decide(request).await?;
        let Some((response, request)) = response else {
            let Some(run) = run else { return Ok(HookAnswer::plain(200, None)) };
            return Ok(HookAnswer::plain(202, Some(self.start(loaded, run).await?.id().into())));
        };
        if response.needs == Needs::Request {
            // First, since a request that is refused must have started nothing.
            let answer = self.answer(response, request, None, None).await.map_err(|why| unsigned.unwrap_or(why))?;
            let Some(run) = run else { return Ok(answer) };
            return Ok(HookAnswer { run: Some(self.start(loaded, run).await?.id().into()), ..answer });
        }
        let run = run.expect("a response that needs a run is kept only if there is one");
        self.answer_from_run(response, request, self.start(loaded, run).await?).await
    }

    async fn answer_from_run(&self, response: Response, request: Request, run: RunHandle) -> Result<HookAnswer> {
        let id = run.id().to_owned();
        let mut output = None;
        if response.needs == Needs::Output {
            let run = match run.answer_within(response.timeout).await {
                Ok(run) => run.value,
                // It has been deleted since its first delivery, or the store is away. Either way it was taken.
                Err(_) => return Ok(HookAnswer::plain(202, Some(id))),
            };
            match run.status {
                RunStatus::Completed => output = Some(run.output.unwrap_or(run.record)),
                RunStatus::Failed | RunStatus::Cancelled => return Ok(HookAnswer::plain(500, Some(id))),
                _ => return Ok(HookAnswer::plain(202, Some(id))),
            }
        }
        Ok(self.answer(response, request, Some(id.clone()), output).await.unwrap_or_else(|why| {
            // The run has started, so the sender must not be told that the request was refused.
            tracing::warn!(tenant = &*self.tenant.state.env.name, hook = self.name, %why, "a hook's response failed");
            HookAnswer::plain(202, Some(id))
        }))
    }

    async fn answer(
        &self,
        response: Response,
        request: Request,
        run: Option<String>,
        output: Option<Json>,
    ) -> Result<HookAnswer> {
        let env = &self.tenant.state.env;
        let policy = env.policy();
        let render = move || {
            let delivery =
                Delivery { request: &request, policy: &policy, run_id: run.as_deref(), output: output.as_ref() };
            let reply = delivery.reply(&response).map_err(|failure| Error::Invalid(failure.message))?;
            Ok(HookAnswer { status: reply.status, content_type: reply.content_type, body: reply.body, run })
        };
        env.account.cpu.run(render).await?
    }

    async fn newest_flow(&self) -> Result<Arc<LoadedFlow>> {
        match self.tenant.state.runs.catalog.flows.newest(&self.flow).await {
            Err(Error::NotFound(_)) => Err(Error::NotFound("this hook's flow is not deployed".into())),
            loaded => loaded,
        }
    }

    /// Nothing is stored yet. For an unsigned handshake, it also gives the error that stands for any other.
    async fn decide(&self, request: HookRequest) -> Result<(Arc<LoadedFlow>, Decision, Option<Error>)> {
        let env = &self.tenant.state.env;
        let loaded = self.newest_flow().await?;
        let trigger = delivery::trigger_of(&loaded.flow, &self.name).ok_or_else(no_trigger)?;
        if request.is_get && !delivery::answers_get(trigger) {
            return Err(Error::Invalid("a hook without `respond` takes only POST".into()));
        }
        let is_mapped = matches!(trigger.intake, Intake::Mapped(_));
        let mut incoming = self.within_limits(request)?;
        let size = incoming.body.len() as u64;

        let access = env.access();
        let policy = access.policy().clone();
        let verification = policy.triggers.hooks.get(&self.name).ok_or_else(no_hook)?.verify.clone();
        let keys = match &verification {
            Some(verification) => signature::keys(verification, &access).await?,
            None => Vec::new(),
        };
        let (name, now) = (self.name.clone(), env.clock().now());
        let decide = move || {
            if let Some(verification) = &verification
                && let Err(why) = signature::verify(verification, &keys, &incoming.headers, &incoming.body, now)
            {
                // Senders do not sign their handshakes. Such a request is answered, but can start nothing.
                let is_signed = incoming.headers.get(signature::signature_header(&verification.scheme)).is_some();
                if is_signed || !incoming.is_get {
                    return Err(Error::BadSignature(why));
                }
                incoming.unsigned = Some(Error::BadSignature(why));
            }
            let trigger = delivery::trigger_of(&loaded.flow, &name).ok_or_else(no_trigger)?;
            // A failed expression quotes the flow and its values, which a stranger is not to see.
            let unsigned = incoming.unsigned.clone();
            let decided = delivery::decide(trigger, &loaded.flow, &policy, incoming);
            let mut decision = decided.map_err(|why| unsigned.clone().unwrap_or(why))?;
            if let Some(NewRun { input, key }) = &mut decision.run {
                *input =
                    start::admit_any_size(&loaded, input.clone(), &Start { key: key.clone(), ..Start::default() })?;
            }
            Ok((loaded, decision, unsigned))
        };
        // Expressions can take long however small the request is.
        if is_mapped { env.account.cpu.run(decide).await? } else { env.account.cpu.run_on(size, decide).await? }
    }

    /// The limit is on the body as it was sent. In the input it can be six times as large, with headers beside it.
    fn within_limits(&self, request: HookRequest) -> Result<Incoming> {
        let HookRequest { is_get, query, headers, body } = request;
        self.tenant.state.quotas.check_payload_size("the body", body.len() as u64)?;
        let size =
            query.len() + headers.iter().map(|(name, value)| name.len() + ": ".len() + value.len()).sum::<usize>();
        if size > MAX_HEADER_BYTES {
            return Err(Error::Invalid(format!("the headers are {size} bytes, and a hook takes {MAX_HEADER_BYTES}")));
        }
        Ok(Incoming { is_get, query, headers: body::headers(headers), body, unsigned: None })
    }

    async fn start(&self, loaded: Arc<LoadedFlow>, run: NewRun) -> Result<RunHandle> {
        let start = Start { key: run.key, key_owner: KeyOwner::Trigger, ..Start::default() };
        Ok(RunHandle::of(&self.tenant, start::start(&self.tenant.state.runs, loaded, run.input, start).await?))
    }
}

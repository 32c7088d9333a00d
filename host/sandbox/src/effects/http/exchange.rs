//! One call of a guest's: its request, the redirects that follow, and what became of each write among them.

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode};
use stepbox_core::effect::EffectKind;
use stepbox_core::failure::Failure;
use stepbox_core::policy::{Header, HttpAccess, HttpRule};
use stepbox_core::text::list;
use wasmtime_wasi_http::RequestOptions;

use super::allow_list::find_grant;
use super::client::{AnswerBody, Transport};
use super::request::{Keep, parse_header};
use super::turns::{Turn, take_turn};
use super::{Redirects, Request, response};
use crate::context::Attempt;
use crate::effects::{denied, invalid};
use crate::writes::OutsideWrite;

const MAX_REDIRECTS: usize = 5;
const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The interface through which a request came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interface {
    HttpRead,
    HttpWrite,
    /// `wasi:http`, with the guest's timeouts.
    Wasi(RequestOptions),
}

impl Interface {
    fn timeouts(self) -> RequestOptions {
        match self {
            Self::Wasi(timeouts) => timeouts,
            Self::HttpRead | Self::HttpWrite => RequestOptions::default(),
        }
    }
}

/// Sends `request`, follows redirects, and reads the response whole.
pub(in crate::effects) async fn exchange(
    attempt: &Attempt,
    request: Request,
    interface: Interface,
) -> Result<Response<Bytes>, Failure> {
    let mut call = attempt.outside.begin(request.effect().name(), request.whole_target());
    let result = send_and_follow(attempt, request, interface).await;
    if let Ok(response) = &result {
        call.set_status(response.status().as_u16());
    }
    call.end(result)
}

async fn send_and_follow(
    attempt: &Attempt,
    request: Request,
    interface: Interface,
) -> Result<Response<Bytes>, Failure> {
    attempt.check_payload("the request's body", request.body.len_in_memory())?;
    let mut exchange = Exchange { attempt, interface, completed_write: None };
    let result = exchange.follow_redirects(request).await;

    let Some(completed_write) = exchange.completed_write.take() else { return result };
    match result {
        Ok(response) if response.status().as_u16() < 400 => {
            completed_write.discard_body();
            Ok(response)
        }
        // The write was made, and only the GET of its result failed. The redirect is the write's own answer.
        Ok(_) | Err(_) => Ok(exchange.read_redirect(completed_write).await),
    }
}

struct Exchange<'a> {
    attempt: &'a Attempt,
    interface: Interface,
    /// A write that was answered with a redirect to its result.
    completed_write: Option<Hop<'a>>,
}

/// One request, and its response up to the body.
struct Hop<'a> {
    request: Request,
    response: Response<AnswerBody>,
    /// Absent for a read.
    write: Option<OutsideWrite<'a>>,
    turn: Turn,
}

impl Hop<'_> {
    fn redirect_location(&self) -> Option<&HeaderValue> {
        let is_redirect = matches!(self.response.status().as_u16(), 301..=303 | 307 | 308);
        if is_redirect { self.response.headers().get(header::LOCATION) } else { None }
    }

    /// For a redirect that has been followed.
    fn discard_body(self) {
        if let Some(write) = self.write {
            write.answered();
        }
    }

    /// Following a 301 turns a POST into a GET, which would seem to succeed with no write made.
    fn refuse_moved_post(mut self, next: Option<&Request>) -> Failure {
        if let Some(write) = &mut self.write {
            write.mark_not_made();
        }
        let mut message = format!("{} was answered 301, so the write was not made", self.request.target());
        if let Some(next) = next {
            message += &format!("; the server asks for {}", next.target());
        }
        Failure::permanent("redirected", message)
    }
}

impl<'a> Exchange<'a> {
    async fn follow_redirects(&mut self, mut request: Request) -> Result<Response<Bytes>, Failure> {
        for _ in 0..=MAX_REDIRECTS {
            let hop = self.send(request).await?;
            let Some(location) = hop.redirect_location() else { return self.read_body(hop).await };
            let status = hop.response.status();
            let next = hop.request.redirected(status, location);

            if status == StatusCode::MOVED_PERMANENTLY && hop.request.method == Method::POST {
                return Err(hop.refuse_moved_post(next.as_ref().ok()));
            }
            if hop.request.redirects == Redirects::Return {
                return self.read_body(hop).await;
            }
            if hop.request.is_completed_by(status) {
                // The request that follows may need that turn.
                self.completed_write = Some(Hop { turn: Turn::new(), ..hop });
            } else {
                hop.discard_body();
            }
            request = next?;
        }
        Err(invalid(format!("{} still redirects after {MAX_REDIRECTS} redirects", request.target())))
    }

    /// Checks one request against the policy, sends it, and waits for the head of its response.
    async fn send(&self, request: Request) -> Result<Hop<'a>, Failure> {
        let context = &self.attempt.context;
        let rules = &context.access.policy().http;
        let may_write = self.interface != Interface::HttpRead && context.spec.callee.allows(&EffectKind::HttpWrite);
        if !may_write {
            self.attempt.require(&request.effect())?;
        }
        let plugin = context.spec.callee.plugin();
        if let Some(plugin) = plugin.filter(|plugin| !plugin.may_reach(&request.url)) {
            let origins = list(&plugin.origins);
            return Err(denied(format!(
                "{} is denied: plug-in `{}` may reach only {origins}",
                request.target(),
                plugin.name
            )));
        }
        let grant = find_grant(rules, &request, may_write)?;
        let transport = Transport::for_entry(&context.access, grant.entry).await?;
        let mut wire = request.to_wire(request.body.to_wire(self.attempt).await?)?;
        // They speak for the tenant, and a plug-in is someone else's code.
        if plugin.is_none() {
            self.add_policy_headers(&rules[grant.entry], wire.headers_mut()).await?;
        }
        let turn = self.wait_for_turn(&request).await;
        let timeouts = self.interface.timeouts();

        if grant.access == HttpAccess::Read {
            context.host.before_outside_read().await?;
            let response = transport.send(&request, wire, timeouts, None).await?;
            return Ok(Hop { request, response, write: None, turn });
        }

        if !wire.headers().contains_key(IDEMPOTENCY_KEY) {
            wire.headers_mut().insert(IDEMPOTENCY_KEY, self.idempotency_key(&request)?);
        }
        let mut write = self.attempt.begin_write(EffectKind::HttpWrite.name(), request.target()).await?;
        let response = match transport.send(&request, wire, timeouts, Some(&mut write)).await {
            Ok(response) => response,
            Err(failure) => return Err(write.failed(failure)),
        };
        if response.status() == StatusCode::CONFLICT {
            self.attempt.writes.record_conflict();
        }
        Ok(Hop { request, response, write: Some(write), turn })
    }

    /// It comes before a write's intent, so a request that is still waiting is never in doubt.
    async fn wait_for_turn(&self, request: &Request) -> Turn {
        let limiters: Vec<_> =
            self.attempt.context.access.http_limiters.iter().filter(|limiter| limiter.covers(&request.url)).collect();
        if limiters.is_empty() {
            return Turn::new();
        }
        let _pause = self.attempt.deadline.pause();
        let turn = take_turn(&limiters).await;
        self.attempt.context.host.has_had_turn();
        turn
    }

    /// They replace the guest's headers of the same names.
    async fn add_policy_headers(&self, rule: &HttpRule, headers: &mut header::HeaderMap) -> Result<(), Failure> {
        for (name, header) in &rule.headers {
            let text = match header {
                Header::Text(text) => text.clone(),
                Header::Secret { name, prefix } => {
                    format!("{prefix}{}", self.attempt.context.access.secret(name).await?)
                }
            };
            let Some((name, value)) = parse_header(name, text.as_bytes()) else {
                let message = format!("the policy's header `{name}` has a value that HTTP does not allow");
                return Err(Failure::defect("invalid", message));
            };
            headers.insert(name, value);
        }
        Ok(())
    }

    fn idempotency_key(&self, request: &Request) -> Result<HeaderValue, Failure> {
        let mut parts = vec![request.method.as_str().as_bytes(), request.url.as_str().as_bytes()];
        parts.extend(request.body.identity());
        let key = self.attempt.idempotency_key(&parts)?;
        HeaderValue::try_from(key)
            .map_err(|_| Failure::defect("invalid", "the idempotency key is not valid in a header"))
    }

    /// If this fails for a write, the guest never learns the status. So the answer is lost, although it began.
    async fn read_body(&self, hop: Hop<'a>) -> Result<Response<Bytes>, Failure> {
        let Hop { request, response, write, turn: _until_it_is_read } = hop;
        let status = response.status().as_u16();
        let result = self.read_and_charge(&request, response).await;
        let Some(write) = write else { return result };
        match result {
            Ok(response) => {
                write.answered();
                Ok(response)
            }
            Err(mut failure) => {
                failure.message = format!("the write was answered {status}, but then: {}", failure.message);
                Err(write.failed(failure))
            }
        }
    }

    /// Its status has said that the write was made, so a body that cannot be read is left out.
    async fn read_redirect(&self, hop: Hop<'a>) -> Response<Bytes> {
        let Hop { request, response, write, .. } = hop;
        if let Some(write) = write {
            write.answered();
        }
        let mut without_body = Response::new(Bytes::new());
        *without_body.status_mut() = response.status();
        if let Some(location) = response.headers().get(header::LOCATION) {
            without_body.headers_mut().insert(header::LOCATION, location.clone());
        }
        self.read_and_charge(&request, response).await.unwrap_or(without_body)
    }

    async fn read_and_charge(
        &self,
        request: &Request,
        response: Response<AnswerBody>,
    ) -> Result<Response<Bytes>, Failure> {
        if request.keep == Keep::AsBlob || (request.keep == Keep::SuccessAsBlob && response.status().as_u16() < 400) {
            return Box::pin(response::read_into_blob(self.attempt, request, response)).await;
        }
        let timeout = self.interface.timeouts().between_bytes_timeout;
        let response = response::read_whole(self.attempt, request, response, timeout).await?;
        if let Interface::Wasi(_) = self.interface {
            // The host keeps such a response for as long as the guest leaves it unread.
            let header_bytes: usize =
                response.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
            self.attempt.charge_memory(header_bytes + response.body().len())?;
        }
        Ok(response)
    }
}

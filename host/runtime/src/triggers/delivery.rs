//! Decides what a request to a hook comes to: whether it starts a run, with what, and how it is answered.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use stepbox_core::diagnostic::{Code, diagnostic};
use stepbox_core::failure::Failure;
use stepbox_core::flow::hook::{Delivery, Hook, Intake, Mapping, Needs, Request, Response};
use stepbox_core::flow::{Flow, Trigger};
use stepbox_core::json::Json;
use stepbox_core::policy::Policy;
use stepbox_core::types::Type;
use stepbox_core::value;

use crate::error::{Error, Result};

/// An event's id that is longer than this is hashed, so that the key fits its limit.
const MAX_PLAIN_ID: usize = 160;

/// A request whose signature has been dealt with.
pub(crate) struct Incoming {
    pub is_get: bool,
    pub query: String,
    /// By name in lower case.
    pub headers: Json,
    pub body: Vec<u8>,
    /// For a GET without the signature that the policy asks for, the refusal of all but a handshake.
    pub unsigned: Option<Error>,
}

pub(crate) struct Decision {
    /// `None` if the trigger passes over the request.
    pub run: Option<NewRun>,
    /// The flow's own response, and the request that it is made from.
    pub response: Option<(Response, Request)>,
}

pub(crate) struct NewRun {
    pub input: Json,
    pub key: Option<String>,
}

pub(crate) fn trigger_of<'f>(flow: &'f Flow, name: &str) -> Option<&'f Hook> {
    flow.triggers.iter().find_map(|trigger| match trigger {
        Trigger::Hook(hook) if hook.name == name => Some(hook),
        _ => None,
    })
}

pub(crate) fn answers_get(hook: &Hook) -> bool {
    matches!(&hook.intake, Intake::Mapped(mapping) if !mapping.responses.is_empty())
}

pub(crate) fn decide(hook: &Hook, flow: &Flow, policy: &Policy, incoming: Incoming) -> Result<Decision> {
    match &hook.intake {
        Intake::Whole { dedupe } => {
            let run = whole_request(&hook.name, dedupe.as_deref(), flow, incoming)?;
            Ok(Decision { run: Some(run), response: None })
        }
        Intake::Mapped(mapping) => mapped_request(&hook.name, mapping, flow, policy, incoming),
    }
}

fn whole_request(name: &str, dedupe: Option<&str>, flow: &Flow, incoming: Incoming) -> Result<NewRun> {
    let key = dedupe.map(|header| match incoming.headers[header].as_str() {
        Some(id) if !id.is_empty() => Ok(format!("hook:{name}:{id}")),
        _ => Err(Error::Invalid(format!("the header `{header}` is missing"))),
    });
    let key = key.transpose()?;
    let takes_bytes = flow.input.part("body").is_ok_and(|ty| !Type::String.fits(&ty));
    let body = if takes_bytes {
        BASE64_STANDARD.encode(incoming.body)
    } else {
        String::from_utf8(incoming.body).map_err(|why| Error::Invalid(format!("the body is not UTF-8: {why}")))?
    };
    Ok(NewRun { input: Json::from_iter([("headers", incoming.headers), ("body", body.into())]), key })
}

fn mapped_request(name: &str, mapping: &Mapping, flow: &Flow, policy: &Policy, incoming: Incoming) -> Result<Decision> {
    let Incoming { is_get, query, headers, body, unsigned } = incoming;
    let request = Request::new(if is_get { "GET" } else { "POST" }, &query, headers, body).map_err(Error::Invalid)?;
    let delivery = Delivery { request: &request, policy, run_id: None, output: None };
    let response = delivery.choose(&mapping.responses).map_err(refused)?;

    // A GET is mostly a handshake, or a program that follows links.
    let needs_run = response.is_some_and(|response| response.needs > Needs::Request);
    if let Some(refusal) = unsigned
        && response.is_none_or(|_| needs_run)
    {
        return Err(refusal);
    }
    let starts_run = match &mapping.condition {
        _ if is_get && !needs_run => false,
        condition => delivery.holds(condition.as_ref()).map_err(refused)?,
    };
    let run = if starts_run { Some(new_run(name, mapping, flow, &delivery)?) } else { None };
    let response = response.filter(|_| starts_run || !needs_run).cloned();
    Ok(Decision { run, response: response.map(|response| (response, request)) })
}

fn new_run(name: &str, mapping: &Mapping, flow: &Flow, delivery: &Delivery<'_>) -> Result<NewRun> {
    let id = mapping.dedupe.as_ref().map(|dedupe| delivery.event_id(dedupe)).transpose().map_err(refused)?;
    let key = id.map(|id| {
        if id.len() <= MAX_PLAIN_ID && !id.contains(char::is_control) {
            format!("hook:{name}:{id}")
        } else {
            format!("hook:{name}#{}", hex::encode(Sha256::digest(id)))
        }
    });
    let input = flow.defaults.fill(&delivery.render(&mapping.input).map_err(refused)?);
    let input = value::conform_known_fields(&input, &flow.input).map_err(|why| {
        let message = format!("the request does not fit the input of flow `{}`: {why}", flow.name);
        Error::refused(diagnostic(
            Code::TypeMismatch,
            message,
            "convert its values in the trigger's `input`, as with `int(…)`, or pass over such requests with `if`",
        ))
    })?;
    Ok(NewRun { input, key })
}

fn refused(failure: Failure) -> Error {
    Error::Invalid(failure.message)
}

//! Reads the parts of a request, within limits, and refuses with a problem document.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::header::AsHeaderName;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepbox::Tenant;
use stepbox::serving::{Reservation, Serving};
use stepbox_core::json::check_syntax;
use stepbox_core::{document, label, units};
use tokio::time::Instant;
use url::form_urlencoded;
use utoipa::IntoParams;

use crate::problem::{ApiResult, Problem};

/// The longest pause within a body. The whole body may take this long, plus the time that its size needs at the
/// slowest rate.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: f64 = 32_768.0;
/// A body is held as it came, as text, as a value and as a commit.
const COPIES_OF_A_BODY: u64 = 4;

/// What a large request takes of its tenant's memory. It is to be kept until the request has been carried out.
pub(crate) type Memory = Option<Reservation>;

/// Defines an extractor like axum's of the same name, whose rejection is a problem document.
macro_rules! extractor {
    ($name:ident) => {
        pub(crate) struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
                match axum::extract::$name::from_request_parts(parts, state).await {
                    Ok(axum::extract::$name(value)) => Ok(Self(value)),
                    Err(rejection) => Err(Problem::bad_request(rejection.body_text())),
                }
            }
        }
    };
}

extractor!(Path);
extractor!(Query);

/// As [`Query`], and with each `label=NAME=VALUE`, of which there may be several.
pub(crate) struct Labelled<T>(pub T, pub Vec<(String, String)>);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Labelled<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let mut labels = Vec::new();
        let mut others = form_urlencoded::Serializer::new(String::new());
        for (name, value) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            if name == "label" {
                labels.push(label::parse(&value).map_err(Problem::bad_request)?);
            } else {
                others.append_pair(&name, &value);
            }
        }
        let without_labels =
            if labels.is_empty() { Ok(parts.uri.clone()) } else { format!("/?{}", others.finish()).parse() };
        let without_labels =
            without_labels.map_err(|why| Problem::bad_request(format!("the query cannot be read: {why}")))?;
        match axum::extract::Query::try_from_uri(&without_labels) {
            Ok(axum::extract::Query(value)) => Ok(Self(value, labels)),
            Err(rejection) => Err(Problem::bad_request(rejection.body_text())),
        }
    }
}

/// Describes the parameters that [`Labelled`] reads.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
pub(crate) struct LabelParams {
    /// `NAME=VALUE`. It may be given several times.
    label: Option<Vec<String>>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Paging {
    /// From the page before.
    pub cursor: Option<String>,
    /// 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Erase {
    /// Also remove what it has stored.
    pub erase: Option<bool>,
}

/// Someone who asks for a dry run where there is none must be refused, and not obeyed in part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoOptions {}

/// The parameter `name`: a time, or a duration that means so long ago.
pub(crate) fn parse_time(name: &str, text: &str) -> ApiResult<Timestamp> {
    if let Ok(ago) = units::duration(text)
        && let Ok(time) = Timestamp::now().checked_sub(ago)
    {
        return Ok(time);
    }
    units::time(text).map_err(|why| Problem::bad_request(format!("`{name}`: {why}, nor a duration")))
}

/// A header's value, if it is there and is visible ASCII.
pub(crate) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The `Idempotency-Key` header, if there is one.
pub(crate) fn idempotency_key(headers: &HeaderMap) -> ApiResult<Option<&str>> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = str::from_utf8(value.as_bytes()).map_err(|_| Problem::bad_request("`Idempotency-Key` is not UTF-8"))?;
    Ok(Some(key))
}

/// Reads a body of at most `limit` bytes. A refusal says that `limit_name` sets the limit.
pub(crate) async fn read_body(
    body: Body,
    tenant: &Tenant,
    limit: u64,
    limit_name: &str,
) -> ApiResult<(Vec<u8>, Memory)> {
    read_body_for(Some(tenant), body, limit, limit_name).await
}

/// Only the host's own operator has no tenant to charge.
async fn read_body_for(
    tenant: Option<&Tenant>,
    mut body: Body,
    limit: u64,
    limit_name: &str,
) -> ApiResult<(Vec<u8>, Memory)> {
    let too_large = || {
        let detail = format!("the body is larger than the {limit} bytes that {limit_name} allows");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    };
    if body.size_hint().lower() > limit {
        return Err(too_large());
    }
    let stated_size = body.size_hint().exact();
    let mut began = Instant::now();
    let mut bytes = Vec::new();
    let mut memory: Memory = None;
    loop {
        if let Some(tenant) = tenant
            && memory.is_none()
            && stated_size.unwrap_or(bytes.len() as u64) > Serving::SMALL_BODY
        {
            let waited_from = Instant::now();
            memory = Some(Serving(tenant).reserve(COPIES_OF_A_BODY * stated_size.unwrap_or(limit)).await?);
            began += waited_from.elapsed();
            bytes.reserve(stated_size.unwrap_or(0) as usize);
        }
        let frame = match tokio::time::timeout_at(next_frame_deadline(began, bytes.len()), body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => {
                if let Some(memory) = &mut memory {
                    memory.resize(COPIES_OF_A_BODY * bytes.len() as u64);
                }
                return Ok((bytes, memory));
            }
            Ok(Some(Err(why))) => return Err(Problem::bad_request(format!("the body is broken: {why}"))),
            Err(_elapsed) => return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        };
        // A frame without data holds trailers, which no route uses.
        if let Some(chunk) = frame.data_ref() {
            if (bytes.len() + chunk.len()) as u64 > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(chunk);
        }
    }
}

pub(crate) fn next_frame_deadline(began: Instant, bytes_received: usize) -> Instant {
    let time_earned = Duration::from_secs_f64(bytes_received as f64 / SLOWEST_BYTES_PER_SECOND);
    let for_whole_body = began + BODY_TIMEOUT + time_earned;
    let for_this_pause = Instant::now() + BODY_TIMEOUT;
    for_whole_body.min(for_this_pause)
}

/// Reads a JSON body within the tenant's `limits.payload`. It stays text, so that its numbers keep their digits.
pub(crate) async fn read_json(body: Body, tenant: &Tenant) -> ApiResult<(String, Memory)> {
    let (bytes, memory) = read_payload(body, tenant).await?;
    Ok((Serving(tenant).compute_on(bytes.len(), move || parse_json(&bytes)).await??, memory))
}

/// Reads the text of a flow or a policy. `kind` says which.
pub(crate) async fn read_document(tenant: Option<&Tenant>, body: Body, kind: &str) -> ApiResult<(String, Memory)> {
    let (bytes, memory) =
        read_body_for(tenant, body, document::MAX_BYTES as u64, &format!("a {kind}'s format")).await?;
    let text =
        String::from_utf8(bytes).map_err(|why| Problem::bad_request(format!("the {kind} is not UTF-8: {why}")))?;
    Ok((text, memory))
}

/// Reads a body within the tenant's `limits.component`.
pub(crate) async fn read_component(body: Body, tenant: &Tenant) -> ApiResult<(Vec<u8>, Memory)> {
    read_body(body, tenant, tenant.policy().rules().limits.component, "`limits.component`").await
}

/// Reads a body within the tenant's `limits.payload`.
pub(crate) async fn read_payload(body: Body, tenant: &Tenant) -> ApiResult<(Vec<u8>, Memory)> {
    read_body(body, tenant, tenant.policy().rules().limits.payload, "`limits.payload`").await
}

/// Reads a JSON body of a known shape.
pub(crate) async fn read_options<T: DeserializeOwned + Send + 'static>(
    body: Body,
    tenant: &Tenant,
) -> ApiResult<(T, Memory)> {
    let (json, memory) = read_json(body, tenant).await?;
    let options = Serving(tenant).compute_on(json.len(), move || serde_json::from_str(&json)).await?;
    Ok((options.map_err(|why| Problem::bad_request(format!("the body does not fit: {why}")))?, memory))
}

/// An empty body is `{}`, and a byte order mark is skipped.
pub(crate) fn parse_json(bytes: &[u8]) -> ApiResult<String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    match check_syntax(if bytes.is_empty() { b"{}" } else { bytes }) {
        Ok(json) => Ok(json.0.to_owned()),
        Err(why) => Err(Problem::bad_request(format!("the body is not JSON: {why}"))),
    }
}

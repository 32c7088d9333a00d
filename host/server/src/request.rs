//! Reads the parts of a request, within limits, and refuses with a problem document.

use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stepbox::Tenant;

use crate::problem::{Answer, Problem};

/// A body may take this long, plus the time that its size needs at the slowest rate.
const PATIENCE: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: f64 = 32_768.0;

macro_rules! with_problems {
    ($($name:ident)*) => {$(
        pub(crate) struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                extracted.map(|found| Self(found.0)).map_err(|why| Problem::bad(why.body_text()))
            }
        }
    )*};
}
with_problems!(Path Query);

/// `key` names the limit.
pub(crate) async fn bytes(mut body: Body, limit: u64, key: &str) -> Answer<Vec<u8>> {
    let too_large = || {
        Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the {limit} bytes that {key} allows"),
        )
    };
    if body.size_hint().lower() > limit {
        return Err(too_large());
    }
    let (began, mut bytes) = (Instant::now(), Vec::new());
    loop {
        let by_rate = began + PATIENCE + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let frame = tokio::time::timeout_at(by_rate.min(Instant::now() + PATIENCE).into(), body.frame()).await;
        let frame = frame.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
        let Some(frame) = frame else { return Ok(bytes) };
        let chunk =
            frame.map_err(|why| Problem::bad(format!("the body is broken: {why}")))?.into_data().unwrap_or_default();
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
}

/// A payload as JSON. An empty body is `{}`.
pub(crate) async fn json(body: Body, tenant: &Tenant) -> Answer<Value> {
    parse(&bytes(body, tenant.policy().rules().limits.payload, "`limits.payload`").await?)
}

pub(crate) fn parse(bytes: &[u8]) -> Answer<Value> {
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii() {
        [] => Ok(Value::Object(Default::default())),
        bytes => serde_json::from_slice(bytes).map_err(|why| Problem::bad(format!("the body is not JSON: {why}"))),
    }
}

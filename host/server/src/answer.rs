//! Responses that can be large. They count against their tenant's memory until they have been sent.

use axum::body::Bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use stepbox::Tenant;
use stepbox::serving::{Answer, Reservation, Serving};

use crate::problem::ApiResult;
use crate::redaction::Links;

/// The `Content-Security-Policy` of a response that may hold a stranger's text. It comes from the console's origin, so
/// a browser must run nothing in it.
pub(crate) const RUN_NOTHING: &str = "sandbox; default-src 'none'";

pub(crate) async fn respond<T: Serialize + Send + 'static>(
    status: StatusCode,
    answer: Answer<T>,
    links: Links,
) -> ApiResult {
    let mut json = answer.encode().await?;
    links.redact(json.as_mut());
    Ok(json_response(status, Bytes::from_owner(json)))
}

/// For a value that may quote a run's, and is not an [`Answer`].
pub(crate) async fn respond_with<T: Serialize + Send + 'static>(tenant: &Tenant, value: T, links: Links) -> ApiResult {
    let encode = move || {
        let mut json = serde_json::to_vec(&value).expect("its keys are all text");
        links.redact(&mut json);
        json
    };
    Ok(json_response(StatusCode::OK, charged(tenant, Serving(tenant).compute(encode).await?).await?))
}

fn json_response(status: StatusCode, json: Bytes) -> Response {
    (status, [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], json).into_response()
}

/// Users' bytes, as an attachment that no browser shows as a page.
pub(crate) async fn download(tenant: &Tenant, bytes: Vec<u8>) -> ApiResult {
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, charged(tenant, bytes).await?).into_response())
}

struct Charged {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn charged(tenant: &Tenant, bytes: Vec<u8>) -> ApiResult<Bytes> {
    if bytes.len() as u64 <= Serving::SMALL_BODY {
        return Ok(bytes.into());
    }
    let memory = Serving(tenant).reserve_answer(bytes.len() as u64).await?;
    Ok(Bytes::from_owner(Charged { bytes, _memory: memory }))
}

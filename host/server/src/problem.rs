//! Errors as RFC 9457 problem documents.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use stepbox::{Diagnostic, Error};

/// Why a request was refused.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub(crate) struct Problem {
    /// The name of the status.
    title: &'static str,
    status: u16,
    /// The cause, for a person.
    pub detail: String,
    /// What the checker found.
    #[serde(skip_serializing_if = "Option::is_none")]
    diagnostics: Option<Vec<Diagnostic>>,
    #[serde(skip)]
    retry_after: Option<u64>,
}

pub(crate) type Answer<T = Response> = Result<T, Problem>;

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let retry_after =
            matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE).then_some(1);
        let detail = stepbox_core::text::cut(detail.into(), 4 << 10);
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail,
            diagnostics: None,
            retry_after,
        }
    }

    pub(crate) fn bad(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let with = |status| Self::new(status, error.to_string());
        match &error {
            Error::Refused(diagnostics) => {
                Self { diagnostics: Some(diagnostics.clone()), ..with(StatusCode::UNPROCESSABLE_ENTITY) }
            }
            Error::Invalid(_) => with(StatusCode::BAD_REQUEST),
            Error::NotFound(_) => with(StatusCode::NOT_FOUND),
            Error::Conflict(_) => with(StatusCode::CONFLICT),
            Error::TooLarge(_) => with(StatusCode::PAYLOAD_TOO_LARGE),
            Error::OverQuota { retry_after, .. } => {
                Self { retry_after: Some(retry_after.as_secs() + 1), ..with(StatusCode::TOO_MANY_REQUESTS) }
            }
            Error::Unavailable(_) => with(StatusCode::SERVICE_UNAVAILABLE),
            _ => {
                tracing::error!(%error, "a request failed");
                with(StatusCode::INTERNAL_SERVER_ERROR)
            }
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status(), axum::Json(&self)).into_response();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        headers.extend((self.status == 401).then(|| (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))));
        response
    }
}

//! One-time signal links. A GET changes nothing, since mail scanners follow links.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use serde_json::value::RawValue;
use stepbox::SignalLink;

use crate::ApiState;
use crate::form::{Field, Form};
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Path, header_text};

#[derive(Template)]
#[template(path = "signal.html")]
struct Page {
    title: String,
    note: String,
    /// Absent once there is nothing to fill in.
    fields: Option<Vec<Field>>,
}

impl Page {
    fn form(link: &SignalLink, note: String) -> Self {
        let (payload_type, _) = link.payload();
        Self { title: format!("{}: {}", link.flow, link.signal), note, fields: Some(Form::of(payload_type).fields) }
    }

    fn message(title: &str, note: String) -> Self {
        Self { title: title.into(), note, fields: None }
    }

    fn respond(&self, status: StatusCode) -> Response {
        let headers = [
            (
                header::CONTENT_SECURITY_POLICY,
                "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
            ),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-store"),
        ];
        // Rendering fails only if a field's `Display` does, and these are all strings.
        let html = self.render().unwrap_or_default();
        (status, headers, Html(html)).into_response()
    }
}

/// A refusal is a page for a browser, and a problem document for a program.
fn refusal(problem: Problem, headers: &HeaderMap, link: Option<&SignalLink>) -> Response {
    let is_browser = header_text(headers, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"));
    if !is_browser {
        return problem.into_response();
    }
    let status = problem.status();
    let page = match link {
        // The payload did not fit, so the person gets the form again.
        Some(link) if status == StatusCode::BAD_REQUEST => Page::form(link, problem.detail),
        _ => Page::message("Nothing was sent", problem.detail),
    };
    page.respond(status)
}

/// Show the form of a one-time signal link.
#[utoipa::path(get, path = "/v1/signals/{token}", params(("token" = String, Path)), responses((status = 200, description = "The form.", content_type = "text/html")))]
pub(crate) async fn form(State(api): State<ApiState>, Path(token): Path<String>, headers: HeaderMap) -> Response {
    match api.host.signal_link(&token).await {
        Ok(link) => Page::form(&link, "This link works once.".into()).respond(StatusCode::OK),
        Err(error) => refusal(error.into(), &headers, None),
    }
}

/// Deliver a signal through its one-time link. The body is its payload, as JSON or from the form.
#[utoipa::path(post, path = "/v1/signals/{token}", params(("token" = String, Path)), request_body = Option<Value>, responses((status = 200, description = "It is delivered.", content_type = "text/html")))]
pub(crate) async fn deliver(
    State(api): State<ApiState>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let link = match api.host.signal_link(&token).await {
        Ok(link) => link,
        Err(error) => return refusal(error.into(), &headers, None),
    };
    let payload = match read_payload(&link, &headers, body).await {
        Ok(payload) => payload,
        Err(problem) => return refusal(problem, &headers, Some(&link)),
    };
    match api.host.use_signal_link_exact(&token, &payload).await {
        Ok(()) => Page::message("Sent", "You can close this page.".into()).respond(StatusCode::OK),
        Err(error) => refusal(error.into(), &headers, Some(&link)),
    }
}

async fn read_payload(link: &SignalLink, headers: &HeaderMap, body: Body) -> ApiResult<Box<RawValue>> {
    let (payload_type, limit) = link.payload();
    let bytes = request::read_body(body, limit, "`limits.payload`").await?;
    let is_form = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|content_type| content_type.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    // JSON is tried first: `curl -d` labels JSON as a form, and no form's body is valid JSON.
    match request::parse_json(&bytes) {
        Err(_) if is_form => Ok(Form::of(payload_type).read(&bytes).to_raw()),
        parsed => parsed,
    }
}

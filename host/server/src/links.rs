//! One-time signal links. A GET changes nothing, since mail scanners follow links.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use stepbox::serving::Serving;
use stepbox::{LinkState, SignalLink};

use crate::ApiState;
use crate::form::{Field, Form};
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Memory, Path, header_text};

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
async fn refusal(
    api: &ApiState,
    token: &str,
    problem: Problem,
    headers: &HeaderMap,
    link: Option<&SignalLink>,
) -> Response {
    let is_browser = header_text(headers, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"));
    if !is_browser {
        return problem.into_response();
    }
    let status = problem.status();
    let page = match link {
        // The payload did not fit, so the person gets the form again.
        Some(link) if status == StatusCode::BAD_REQUEST => Page::form(link, problem.detail),
        _ if status == StatusCode::SERVICE_UNAVAILABLE => unsure_page(),
        _ => match api.host.signal_link_state(token).await {
            Ok(LinkState::Answered) => {
                Page::message("Already answered", "This request has its answer. There is nothing more to do.".into())
            }
            Ok(LinkState::Expired) => {
                Page::message("Expired", "This request is no longer open, so it cannot be answered.".into())
            }
            Ok(LinkState::Invalid) => {
                Page::message("Not valid", "This link is not valid. Check that it was copied whole.".into())
            }
            Ok(_) => Page::message("Nothing was sent", problem.detail),
            Err(_) => unsure_page(),
        },
    };
    page.respond(status)
}

/// While the store is away, nobody can say whether an answer arrived.
fn unsure_page() -> Page {
    Page::message("Try again", "The service is not available just now. It is safe to open the link again.".into())
}

/// Show the form of a one-time signal link.
#[utoipa::path(get, path = "/v1/signals/{token}", params(("token" = String, Path)), responses((status = 200, description = "The form.", content_type = "text/html")))]
pub(crate) async fn form(State(api): State<ApiState>, Path(token): Path<String>, headers: HeaderMap) -> Response {
    match api.host.signal_link(&token).await {
        Ok(link) => Page::form(&link, "This link works once.".into()).respond(StatusCode::OK),
        Err(error) => refusal(&api, &token, error.into(), &headers, None).await,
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
        Err(error) => return refusal(&api, &token, error.into(), &headers, None).await,
    };
    let (payload, _memory) = match read_payload(&link, &headers, body).await {
        Ok(payload) => payload,
        Err(problem) => return refusal(&api, &token, problem, &headers, Some(&link)).await,
    };
    match api.host.use_signal_link_exact(&token, &payload).await {
        Ok(()) => Page::message("Sent", "You can close this page.".into()).respond(StatusCode::OK),
        Err(error) => refusal(&api, &token, error.into(), &headers, Some(&link)).await,
    }
}

async fn read_payload(link: &SignalLink, headers: &HeaderMap, body: Body) -> ApiResult<(String, Memory)> {
    let (payload_type, tenant) = link.payload();
    let (bytes, memory) = request::read_payload(body, tenant).await?;
    let is_form = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|content_type| content_type.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    let payload_type = payload_type.clone();
    let size = bytes.len();
    // JSON is tried first: `curl -d` labels JSON as a form, and no form's body is valid JSON.
    let read = move || match request::parse_json(&bytes) {
        Err(_) if is_form => Ok(Form::of(&payload_type).read(&bytes).to_string()),
        parsed => parsed,
    };
    Ok((Serving(tenant).compute_on(size, read).await??, memory))
}

//! One-time signal links. A GET changes nothing, since mail scanners follow links.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use stepbox::SignalLink;

use crate::Api;
use crate::form::{Field, Form};
use crate::problem::{Answer, Problem};
use crate::request::{self, Path};

#[derive(Template, Default)]
#[template(path = "signal.html")]
struct Page {
    title: String,
    note: String,
    /// Absent once there is nothing to fill in.
    fields: Option<Vec<Field>>,
}

fn form_of(link: &SignalLink, note: String) -> Page {
    Page { title: format!("{}: {}", link.flow, link.signal), note, fields: Some(Form::of(link.payload().0).fields) }
}

fn show(status: StatusCode, page: &Page) -> Response {
    let headers = [
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
        ),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (status, headers, Html(page.render().unwrap_or_default())).into_response()
}

/// A refusal is a page for a browser, and a problem document for a program.
fn refused(problem: Problem, headers: &HeaderMap, link: Option<&SignalLink>) -> Response {
    if !headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/html"))
    {
        return problem.into_response();
    }
    let status = problem.status();
    match link.filter(|_| status == StatusCode::BAD_REQUEST) {
        Some(link) => show(status, &form_of(link, problem.detail)),
        None => show(status, &Page { title: "Nothing was sent".into(), note: problem.detail, fields: None }),
    }
}

/// Show the form of a one-time signal link.
#[utoipa::path(get, path = "/v1/signals/{token}", params(("token" = String, Path)), responses((status = 200, description = "The form.", content_type = "text/html")))]
pub(crate) async fn form(State(api): State<Api>, Path(token): Path<String>, headers: HeaderMap) -> Response {
    match api.host.signal_link(&token).await {
        Ok(link) => show(StatusCode::OK, &form_of(&link, "This link works once.".into())),
        Err(error) => refused(error.into(), &headers, None),
    }
}

/// Deliver a signal through its one-time link. The body is its payload, as JSON or from the form.
#[utoipa::path(post, path = "/v1/signals/{token}", params(("token" = String, Path)), request_body = Option<Value>, responses((status = 200, description = "It is delivered.", content_type = "text/html")))]
pub(crate) async fn deliver(
    State(api): State<Api>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let link = match api.host.signal_link(&token).await {
        Ok(link) => link,
        Err(error) => return refused(error.into(), &headers, None),
    };
    let (ty, limit) = link.payload();
    let delivered: Answer<()> = async {
        let bytes = request::bytes(body, limit, "`limits.payload`").await?;
        // `curl -d` calls JSON a form too, and no form's body is JSON.
        let is_form = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|ty| ty.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
        let payload = request::parse(&bytes)
            .or_else(|problem| if is_form { Ok(Form::of(ty).read(&bytes)) } else { Err(problem) })?;
        Ok(api.host.use_signal_link(&token, payload).await?)
    }
    .await;
    match delivered {
        Ok(()) => {
            show(StatusCode::OK, &Page { title: "Sent".into(), note: "You can close this page.".into(), fields: None })
        }
        Err(problem) => refused(problem, &headers, Some(&link)),
    }
}

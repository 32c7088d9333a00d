//! One-time signal links. A GET changes nothing, since mail scanners follow links.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use serde_json::Value;
use stepbox::SignalLink;
use stepbox_core::types::Type;

use crate::Api;
use crate::problem::{Answer, Problem};
use crate::request::{self, Path};

const MAX_FIELDS: usize = 100;

#[derive(Template, Default)]
#[template(path = "signal.html")]
struct Page {
    title: String,
    note: String,
    /// Absent once there is nothing to fill in.
    fields: Option<Vec<Field>>,
}

struct Field {
    name: String,
    /// The values to choose from, with their labels.
    choices: Vec<(String, String)>,
    required: bool,
    hint: String,
}

/// One input for each field of a record, and a single one for any other type.
fn inputs(ty: &Type) -> Vec<(&str, &Type)> {
    match ty {
        Type::Record(fields) if fields.len() <= MAX_FIELDS => fields.iter().map(|(name, ty)| (&**name, ty)).collect(),
        ty => vec![("value", ty)],
    }
}

fn plain(ty: &Type) -> &Type {
    if let Type::Option(inner) = ty { inner } else { ty }
}

fn form_of(link: &SignalLink, note: String) -> Page {
    let fields = inputs(link.payload().0).into_iter().map(|(name, ty)| {
        let (choices, hint) = match plain(ty) {
            Type::Bool => (vec![("true".into(), "Yes".into()), ("false".into(), "No".into())], String::new()),
            Type::Enum(cases) => (cases.iter().map(|case| (case.clone(), case.clone())).collect(), String::new()),
            Type::String | Type::Char => (Vec::new(), String::new()),
            Type::Int(_) | Type::F32 | Type::F64 => (Vec::new(), "a number".into()),
            _ => (Vec::new(), "JSON".into()),
        };
        Field { name: name.into(), choices, required: !matches!(ty, Type::Option(_) | Type::Json | Type::String), hint }
    });
    Page { title: format!("{}: {}", link.flow, link.signal), note, fields: Some(fields.collect()) }
}

fn from_form(ty: &Type, body: &[u8]) -> Value {
    let value = |(name, ty): (&str, &Type)| {
        let text =
            url::form_urlencoded::parse(body).find(|(key, _)| key == name).map(|(_, text)| text).unwrap_or_default();
        match plain(ty) {
            _ if text.is_empty() && *ty != Type::String => Value::Null,
            Type::String | Type::Char | Type::Enum(_) => text.into(),
            // What is no JSON stays text, and the type check says what was expected.
            _ => serde_json::from_str(&text).unwrap_or_else(|_| text.into()),
        }
    };
    match ty {
        Type::Record(fields) if fields.len() <= MAX_FIELDS => {
            inputs(ty).into_iter().map(|input| (input.0.to_owned(), value(input))).collect()
        }
        ty => value(("value", ty)),
    }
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
        let payload =
            request::parse(&bytes).or_else(|problem| if is_form { Ok(from_form(ty, &bytes)) } else { Err(problem) })?;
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

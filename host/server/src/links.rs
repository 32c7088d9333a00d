//! One-time signal links. A GET changes nothing, since mail scanners follow links.

use askama::Template;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use stepbox::serving::Serving;
use stepbox::{LinkState, SignalLink};
use stepbox_core::body::{FORM, media_type};
use stepbox_core::text::quote;

use crate::ApiState;
use crate::link_form::{Control, LinkForm, in_words};
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Memory, Path, header_text};

#[derive(Template)]
#[template(path = "signal.html")]
struct Page {
    title: String,
    /// The wait's prompt, or what has become of the request.
    text: String,
    /// Why the last answer was not taken.
    problem: Option<String>,
    /// Absent once there is nothing to fill in.
    form: Option<LinkForm>,
}

impl Page {
    fn form(link: &SignalLink, form: LinkForm, problem: Option<String>) -> Self {
        let text =
            link.prompt.clone().unwrap_or_else(|| format!("{} is waiting for your answer.", in_words(&link.flow)));
        Self { title: in_words(&link.signal), text, problem, form: Some(form) }
    }

    fn message(title: &str, text: String) -> Self {
        Self { title: title.into(), text, problem: None, form: None }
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
    filled_in: Option<(&SignalLink, LinkForm)>,
) -> Response {
    let is_browser = header_text(headers, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"));
    if !is_browser {
        return problem.into_response();
    }
    let status = problem.status();
    let is_passing = matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS);
    let page = match filled_in {
        Some((link, form)) if status == StatusCode::BAD_REQUEST => {
            let has_marks = form.questions.iter().any(|question| question.mistake.is_some());
            let advice = if has_marks { "Please correct what is marked." } else { &problem.detail };
            Page::form(link, form, Some(format!("Nothing was sent. {advice}")))
        }
        Some((link, form)) if is_passing => {
            Page::form(link, form, Some("The service is not available just now. It is safe to answer again.".into()))
        }
        _ if is_passing => unsure_page(),
        _ => match api.host.signal_link_state(token).await {
            Ok(LinkState::Answered) => Page::message(
                "Already answered",
                "This request has been answered. That answer stands, and no later one is recorded.".into(),
            ),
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
        Ok(link) => Page::form(&link, LinkForm::of(link.payload().0), None).respond(StatusCode::OK),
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
    let Submission { form, payload, _memory } = match Submission::read(&link, &headers, body).await {
        Ok(submission) => submission,
        Err(problem) => return refusal(&api, &token, problem, &headers, None).await,
    };
    let delivered = async { Ok(api.host.use_signal_link_exact(&token, &payload?).await?) };
    match delivered.await {
        Ok(()) => {
            let decision = match form.decision().map(|question| question.answer.as_str()) {
                Some("true") => " It was yes.",
                Some("false") => " It was no.",
                _ => "",
            };
            let text = format!("Thank you. Your answer has been received.{decision} You can close this page.");
            Page::message("Sent", text).respond(StatusCode::OK)
        }
        Err(problem) => refusal(&api, &token, problem, &headers, Some((&link, form))).await,
    }
}

/// The body of a POST to a link.
struct Submission {
    /// With its answers, if it came from the page.
    form: LinkForm,
    /// As JSON text.
    payload: ApiResult<String>,
    _memory: Memory,
}

impl Submission {
    async fn read(link: &SignalLink, headers: &HeaderMap, body: Body) -> ApiResult<Self> {
        let (payload_type, tenant) = link.payload();
        let (bytes, _memory) = request::read_payload(body, tenant).await?;
        let is_form = header_text(headers, header::CONTENT_TYPE).is_some_and(|given| media_type(given) == FORM);
        let mut form = LinkForm::of(payload_type);
        let size = bytes.len();
        let read = move || {
            // JSON is tried first: `curl -d` labels JSON as a form, and no form's body is valid JSON.
            let payload = match request::parse_json(&bytes) {
                Err(_) if is_form => {
                    form.fill_in(&bytes).map(|payload| payload.to_string()).ok_or_else(|| mistakes(&form))
                }
                parsed => parsed,
            };
            Self { form, payload, _memory }
        };
        Ok(Serving(tenant).compute_on(size, read).await?)
    }
}

fn mistakes(form: &LinkForm) -> Problem {
    let marked = form
        .questions
        .iter()
        .filter_map(|question| Some(format!("{}: {}", quote(&question.name), question.mistake.as_ref()?)));
    Problem::bad_request(format!("the payload does not fit. {}", marked.collect::<Vec<_>>().join(" ")))
}

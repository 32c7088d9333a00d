//! Webhooks.

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use stepbox::{Hook, HookRequest};

use crate::ApiState;
use crate::answer::RUN_NOTHING;
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Path};

/// The sender learns nothing of the run but this.
#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct Delivered {
    id: String,
}

/// Start a flow through its hook.
#[utoipa::path(post, path = "/v1/hooks/{token}", params(("token" = String, Path)),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses(
        (status = 202, description = "The run is on disk. A repeated delivery gives the first one's.", body = Delivered),
        (status = 200, description = "What the trigger's `respond` says, or `{\"ignored\": true}` if its `if` does not hold.")))]
pub(crate) async fn hook(
    State(api): State<ApiState>,
    Path(token): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> ApiResult {
    let hook = api.host.hook(&token)?;
    let answered = async {
        let (body, _memory) = request::read_payload(body, hook.tenant()).await?;
        answer(&hook, HookRequest::post(as_pairs(&headers), body).query(query.unwrap_or_default())).await
    };
    answered.await.inspect_err(|problem| api.hook_refusals.note(&hook, &token, problem))
}

/// Answer a sender's handshake, if the hook has `respond`.
#[utoipa::path(get, path = "/v1/hooks/{token}", params(("token" = String, Path)),
    responses((status = 200, description = "What the trigger's `respond` says.")))]
pub(crate) async fn handshake(
    State(api): State<ApiState>,
    Path(token): Path<String>,
    RawQuery(query): RawQuery,
    method: Method,
    headers: HeaderMap,
) -> ApiResult {
    let hook = api.host.hook(&token)?;
    let answered = async {
        if method != Method::GET || !hook.answers_get().await? {
            let detail = "a hook takes POST, and GET if its trigger has `respond`";
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail));
        }
        answer(&hook, HookRequest::get(as_pairs(&headers)).query(query.unwrap_or_default())).await
    };
    answered.await.inspect_err(|problem| api.hook_refusals.note(&hook, &token, problem))
}

fn as_pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

async fn answer(hook: &Hook, request: HookRequest) -> ApiResult {
    let answer = hook.receive(request).await?;
    let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::OK);
    let headers = [
        (header::CONTENT_TYPE, answer.content_type.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, RUN_NOTHING),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((status, headers, answer.body).into_response())
}

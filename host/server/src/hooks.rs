//! Webhooks.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Serialize;

use crate::ApiState;
use crate::problem::ApiResult;
use crate::request::{self, Path};

/// The sender learns nothing of the run but this.
#[derive(Serialize, utoipa::ToSchema)]
pub(crate) struct Delivered {
    id: String,
}

/// Start a flow through its hook. The flow gets the headers and the raw body.
#[utoipa::path(post, path = "/v1/hooks/{token}", params(("token" = String, Path)),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = 202, description = "The run is on disk. A repeated delivery gives the first one's.", body = Delivered)))]
pub(crate) async fn hook(
    State(api): State<ApiState>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<Delivered>)> {
    let hook = api.host.hook(&token)?;
    let (body, _memory) = request::read_payload(body, hook.tenant()).await?;
    let headers = headers
        .iter()
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
        .collect();
    let id = hook.deliver(headers, &body).await?;
    Ok((StatusCode::ACCEPTED, Json(Delivered { id })))
}

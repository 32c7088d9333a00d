//! The recordings of attempts, and the code that replays them. They hold all that a guest was told, so only admins get them.

use axum::extract::State;
use axum::http::StatusCode;
use stepbox::serving::Serving;

use crate::ApiState;
use crate::answer::{download, respond};
use crate::caller::Administer;
use crate::problem::{ApiResult, Problem};
use crate::redaction::Links;
use crate::request::Path;

/// Fetch the recording that an attempt names, for `stepbox runs replay`.
#[utoipa::path(get, path = "/v1/runs/{id}/recordings/{number}", params(("id" = String, Path), ("number" = u64, Path)),
    responses((status = 200, description = "The recording. Its fields are for Stepbox to read.", body = Object)))]
pub(crate) async fn show_recording(
    Administer(tenant): Administer,
    Path((id, number)): Path<(String, u64)>,
) -> ApiResult {
    respond(StatusCode::OK, Serving(&tenant).recording(&id, number).await?, Links::Shown).await
}

/// Download the component, script or plug-in that made a recorded attempt.
#[utoipa::path(get, path = "/v1/runs/{id}/recordings/{number}/code", params(("id" = String, Path), ("number" = u64, Path)),
    responses((status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn download_recorded_code(
    Administer(tenant): Administer,
    State(api): State<ApiState>,
    Path((id, number)): Path<(String, u64)>,
) -> ApiResult {
    let _permit = api.uploads.try_acquire(&tenant)?;
    let code = Serving(&tenant).recording(&id, number).await?.value.code;
    download(&tenant, tenant.download(&code.digest).await?).await
}

/// Download the engine that a recorded script ran on.
#[utoipa::path(get, path = "/v1/runs/{id}/recordings/{number}/engine", params(("id" = String, Path), ("number" = u64, Path)),
    responses((status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn download_recorded_engine(
    Administer(tenant): Administer,
    State(api): State<ApiState>,
    Path((id, number)): Path<(String, u64)>,
) -> ApiResult {
    let _permit = api.uploads.try_acquire(&tenant)?;
    let code = Serving(&tenant).recording(&id, number).await?.value.code;
    let digest =
        code.engine.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the attempt was not that of a script"))?;
    download(&tenant, Serving(&tenant).engine(&digest).await?).await
}

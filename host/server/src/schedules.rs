//! Schedules that are data, and no part of a flow.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use stepbox::{NewSchedule, SchedulePage, StoredSchedule};

use crate::answer::respond_with;
use crate::caller::{Operate, ReadValues};
use crate::problem::ApiResult;
use crate::request::{self, NoOptions, Paging, Path, Query};

/// List the stored schedules, by name.
#[utoipa::path(get, path = "/v1/schedules", params(Paging),
    responses((status = 200, description = "One page.", body = SchedulePage)))]
pub(crate) async fn list_schedules(ReadValues(tenant, links): ReadValues, Query(page): Query<Paging>) -> ApiResult {
    respond_with(&tenant, tenant.schedules(page.cursor.as_deref(), page.limit).await?, links).await
}

/// Add a schedule, or replace the one of this name. A paused one stays paused.
#[utoipa::path(put, path = "/v1/schedules/{name}", params(("name" = String, Path)), request_body = NewSchedule,
    responses((status = 200, description = "It is on disk.", body = StoredSchedule)))]
pub(crate) async fn set_schedule(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    _: Query<NoOptions>,
    body: Body,
) -> ApiResult<Json<StoredSchedule>> {
    let (schedule, _memory) = request::read_options(body, &tenant).await?;
    Ok(Json(tenant.set_schedule(&name, schedule).await?))
}

/// Show a schedule, with its next tick.
#[utoipa::path(get, path = "/v1/schedules/{name}", params(("name" = String, Path)),
    responses((status = 200, description = "The schedule.", body = StoredSchedule)))]
pub(crate) async fn show_schedule(ReadValues(tenant, links): ReadValues, Path(name): Path<String>) -> ApiResult {
    respond_with(&tenant, tenant.schedule(&name).await?, links).await
}

/// Delete a schedule. Its runs go on.
#[utoipa::path(delete, path = "/v1/schedules/{name}", params(("name" = String, Path)),
    responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_schedule(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    _: Query<NoOptions>,
) -> ApiResult<StatusCode> {
    tenant.delete_schedule(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop a schedule's ticks.
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", params(("name" = String, Path)),
    responses((status = 200, description = "It is paused.", body = StoredSchedule)))]
pub(crate) async fn pause_schedule(
    Operate(tenant): Operate,
    Path(name): Path<String>,
) -> ApiResult<Json<StoredSchedule>> {
    Ok(Json(tenant.pause_schedule(&name).await?))
}

/// Let a paused schedule tick again.
#[utoipa::path(post, path = "/v1/schedules/{name}/unpause", params(("name" = String, Path)),
    responses((status = 200, description = "It is not paused.", body = StoredSchedule)))]
pub(crate) async fn unpause_schedule(
    Operate(tenant): Operate,
    Path(name): Path<String>,
) -> ApiResult<Json<StoredSchedule>> {
    Ok(Json(tenant.unpause_schedule(&name).await?))
}

//! Deleting runs.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use stepbox::Deleted;
use utoipa::ToSchema;

use crate::caller::Administer;
use crate::precondition::refuse_if_unchanged;
use crate::problem::ApiResult;
use crate::request::{self, LabelParams, Labelled, NoOptions, Path, Query};
use crate::runs::Filters;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DeleteOptions {
    /// Only say what would be deleted.
    dry_run: Option<bool>,
}

/// Delete a run that has ended. 409 if it has not, or has unsettled writes.
#[utoipa::path(delete, path = "/v1/runs/{id}", params(("id" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_run(
    Administer(tenant): Administer,
    Path(id): Path<String>,
    _: Query<NoOptions>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<StatusCode> {
    refuse_if_unchanged(&headers)?;
    request::read_options::<NoOptions>(body, &tenant).await?;
    tenant.delete_run(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete one page of the ended runs that match. It takes at least one filter.
#[utoipa::path(delete, path = "/v1/runs", params(Filters, LabelParams), request_body = Option<DeleteOptions>,
    responses((status = 200, description = "What became of each.", body = Deleted)))]
pub(crate) async fn delete_runs(
    Administer(tenant): Administer,
    filters: Labelled<Filters>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Deleted>> {
    refuse_if_unchanged(&headers)?;
    let options: DeleteOptions = request::read_options(body, &tenant).await?.0;
    let filter = filters.parse_narrowing("completed,failed,cancelled")?;
    Ok(Json(tenant.delete_runs(&filter, options.dry_run.unwrap_or(false)).await?))
}

//! Tenants, for the holder of the host token.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde::Serialize;
use stepbox::TenantInfo;
use utoipa::ToSchema;

use crate::caller::HostOperator;
use crate::problem::ApiResult;
use crate::request::{self, Erase, NoOptions, Path, Query};

#[derive(Serialize, ToSchema)]
pub(crate) struct TenantList {
    tenants: Vec<String>,
}

/// List the tenants that this host serves.
#[utoipa::path(get, path = "/v1/tenants", responses((status = 200, description = "Their names.", body = TenantList)))]
pub(crate) async fn list_tenants(HostOperator(host): HostOperator) -> Json<TenantList> {
    Json(TenantList { tenants: host.tenants().iter().map(|tenant| tenant.name().into()).collect() })
}

/// Add a tenant or change its policy, for all hosts. The body is the policy's TOML. 409 for a tenant that has a file.
#[utoipa::path(put, path = "/v1/tenants/{name}", params(("name" = String, Path)), request_body(content = String, content_type = "text/plain"),
    responses((status = 200, description = "The tenant.", body = TenantInfo)))]
pub(crate) async fn store_tenant(
    HostOperator(host): HostOperator,
    Path(name): Path<String>,
    _: Query<NoOptions>,
    body: Body,
) -> ApiResult<Json<TenantInfo>> {
    let (policy, _) = request::read_document(None, body, "policy").await?;
    host.store_tenant(&name, &policy).await?;
    Ok(Json(host.tenant_info(&name).await?))
}

/// Show a tenant's stored policy, and how much it has stored.
#[utoipa::path(get, path = "/v1/tenants/{name}", params(("name" = String, Path)), responses((status = 200, description = "The tenant.", body = TenantInfo)))]
pub(crate) async fn show_tenant(
    HostOperator(host): HostOperator,
    Path(name): Path<String>,
) -> ApiResult<Json<TenantInfo>> {
    Ok(Json(host.tenant_info(&name).await?))
}

/// Stop a tenant on all hosts. Its data stays, unless `erase` is given.
#[utoipa::path(delete, path = "/v1/tenants/{name}", params(("name" = String, Path), Erase), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_tenant(
    HostOperator(host): HostOperator,
    Path(name): Path<String>,
    Query(options): Query<Erase>,
) -> ApiResult<StatusCode> {
    match options.erase {
        Some(true) => host.erase_tenant(&name).await?,
        Some(false) | None => host.delete_tenant(&name).await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

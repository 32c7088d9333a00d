//! Components and scripts.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use stepbox::{Component, ComponentInfo, Tenant};
use utoipa::{IntoParams, ToSchema};

use crate::ApiState;
use crate::answer::download;
use crate::caller::{Administer, ReadComponents, Upload};
use crate::problem::ApiResult;
use crate::request::{self, NoOptions, Path, Query};
use crate::versions::{VersionQuery, expecting};

#[derive(Serialize, ToSchema)]
pub(crate) struct ComponentList {
    components: Vec<Component>,
}

/// One upload under a name, and all of them.
#[derive(Serialize, ToSchema)]
pub(crate) struct ComponentDetails {
    name: String,
    version: u32,
    #[serde(flatten)]
    info: ComponentInfo,
    versions: Vec<Component>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub(crate) struct UploadOptions {
    /// It is part of one flow's deploy, so `resume` never upgrades another flow's runs to it.
    for_deploy: Option<bool>,
    /// The upload gets 409 unless this is still the newest version. 0 means that there is none.
    if_version: Option<u32>,
}

/// Unlike [`VersionQuery`] it passes over other parameters, as its route did when it was released.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ShowOptions {
    /// The newest, if it is left out.
    version: Option<u32>,
}

async fn component_details(tenant: &Tenant, component: Component) -> ApiResult<Json<ComponentDetails>> {
    let info = tenant.inspect(&component.digest).await?;
    let versions = tenant.component_versions(&component.name).await?;
    Ok(Json(ComponentDetails { name: component.name, version: component.version, info, versions }))
}

/// List every upload.
#[utoipa::path(get, path = "/v1/components", responses((status = 200, description = "By name, newest first.", body = ComponentList)))]
pub(crate) async fn list_components(ReadComponents(tenant): ReadComponents) -> ApiResult<Json<ComponentList>> {
    Ok(Json(ComponentList { components: tenant.components().await? }))
}

/// Upload a component. No deployed flow changes.
#[utoipa::path(put, path = "/v1/components/{name}", params(("name" = String, Path), UploadOptions), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is compiled and stored.", body = ComponentDetails)))]
pub(crate) async fn upload(
    Upload(tenant): Upload,
    State(api): State<ApiState>,
    Path(name): Path<String>,
    Query(options): Query<UploadOptions>,
    body: Body,
) -> ApiResult<Json<ComponentDetails>> {
    let _permit = api.uploads.try_acquire(&tenant)?;
    let (bytes, _memory) = request::read_component(body, &tenant).await?;
    let tenant = expecting(tenant, options.if_version);
    let component = match options.for_deploy {
        Some(true) => tenant.upload_for_deploy(&name, bytes).await?,
        Some(false) | None => tenant.upload(&name, bytes).await?,
    };
    component_details(&tenant, component).await
}

/// Check a component or a script as an upload does, and describe it. Nothing is stored.
#[utoipa::path(post, path = "/v1/previews/components/{name}", params(("name" = String, Path)), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "Its class, effects and functions.", body = ComponentInfo)))]
pub(crate) async fn preview_component(
    Upload(tenant): Upload,
    State(api): State<ApiState>,
    Path(name): Path<String>,
    _: Query<NoOptions>,
    body: Body,
) -> ApiResult<Json<ComponentInfo>> {
    let _permit = api.uploads.try_acquire(&tenant)?;
    let (bytes, _memory) = request::read_component(body, &tenant).await?;
    Ok(Json(tenant.preview_component(&name, bytes).await?))
}

/// Show a component's class, effects, functions and versions.
#[utoipa::path(get, path = "/v1/components/{name}", params(("name" = String, Path), ShowOptions), responses((status = 200, description = "The component.", body = ComponentDetails)))]
pub(crate) async fn show_component(
    ReadComponents(tenant): ReadComponents,
    Path(name): Path<String>,
    Query(ShowOptions { version }): Query<ShowOptions>,
) -> ApiResult<Json<ComponentDetails>> {
    let versions = tenant.component_versions(&name).await?;
    let component = VersionQuery { version }.choose(versions, |component| component.version)?;
    component_details(&tenant, component).await
}

/// Download a component. A script comes as a tar archive.
#[utoipa::path(get, path = "/v1/components/{name}/code", params(("name" = String, Path), VersionQuery),
    responses((status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn download_component(
    ReadComponents(tenant): ReadComponents,
    State(api): State<ApiState>,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> ApiResult {
    let _permit = api.uploads.try_acquire(&tenant)?;
    let component = query.choose(tenant.component_versions(&name).await?, |component| component.version)?;
    download(&tenant, tenant.download(&component.digest).await?).await
}

/// Delete every version of a component. 409 while a flow pins one.
#[utoipa::path(delete, path = "/v1/components/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_component(
    Administer(tenant): Administer,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    tenant.delete_component(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

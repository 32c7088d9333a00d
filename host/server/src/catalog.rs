//! Components and flows.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{Component, ComponentInfo, FlowInfo, FlowVersion, Pin, Tenant};
use stepbox_core::text::quote;
use utoipa::{IntoParams, ToSchema};

use crate::ApiState;
use crate::answer::download;
use crate::caller::Operate;
use crate::caller::{Administer, Read, ReadComponents, Upload};
use crate::problem::{ApiResult, Problem};
use crate::request::NoOptions;
use crate::request::{self, Path, Query};

#[derive(Serialize, ToSchema)]
pub(crate) struct ComponentList {
    components: Vec<Component>,
}

/// The newest upload under a name, and all of them.
#[derive(Serialize, ToSchema)]
pub(crate) struct ComponentDetails {
    name: String,
    version: u32,
    #[serde(flatten)]
    info: ComponentInfo,
    versions: Vec<Component>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct FlowList {
    flows: Vec<FlowVersion>,
    /// The names of those that are paused.
    paused: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct VersionQuery {
    /// The newest, if it is left out.
    pub version: Option<u32>,
}

impl VersionQuery {
    /// `versions` are newest first.
    pub(crate) fn choose<T>(&self, versions: Vec<T>, number_of: impl Fn(&T) -> u32) -> ApiResult<T> {
        let found = versions.into_iter().find(|version| self.version.is_none_or(|wanted| wanted == number_of(version)));
        found.ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, format!("it has no version {}", self.version.unwrap_or(0)))
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollback {
    /// The version to restore. It must be named, so that a request which comes twice does not undo itself.
    pub version: u32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub(crate) struct UploadOptions {
    /// It is part of one flow's deploy, so `resume` never upgrades another flow's runs to it.
    for_deploy: Option<bool>,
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
    let (bytes, _memory) =
        request::read_body(body, &tenant, tenant.policy().rules().limits.component, "`limits.component`").await?;
    let component = match options.for_deploy {
        Some(true) => tenant.upload_for_deploy(&name, bytes).await?,
        Some(false) | None => tenant.upload(&name, bytes).await?,
    };
    component_details(&tenant, component).await
}

/// Show a component's class, effects, functions and versions.
#[utoipa::path(get, path = "/v1/components/{name}", params(("name" = String, Path)), responses((status = 200, description = "The component.", body = ComponentDetails)))]
pub(crate) async fn show_component(
    ReadComponents(tenant): ReadComponents,
    Path(name): Path<String>,
) -> ApiResult<Json<ComponentDetails>> {
    // An unknown name is an error, so the list is never empty.
    let newest = tenant.component_versions(&name).await?.swap_remove(0);
    component_details(&tenant, newest).await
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

/// List every deployed version.
#[utoipa::path(get, path = "/v1/flows", responses((status = 200, description = "By name, newest first.", body = FlowList)))]
pub(crate) async fn list_flows(Read(tenant): Read) -> ApiResult<Json<FlowList>> {
    Ok(Json(FlowList { flows: tenant.flows().await?, paused: tenant.paused_flows().await? }))
}

/// Check a flow, pin its components and children, and make it the newest version.
#[utoipa::path(put, path = "/v1/flows/{name}", request_body(content = String, content_type = "text/plain"),
    params(("name" = String, Path), ("pin" = Option<Vec<String>>, Query, description = "`NAME=DIGEST`, or `NAME=FLOW@VERSION` for a child.")),
    responses((status = 200, description = "It is deployed.", body = FlowInfo)))]
pub(crate) async fn deploy(
    Administer(tenant): Administer,
    Path(name): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
    body: Body,
) -> ApiResult<Json<FlowInfo>> {
    let pins = parse_pins(&query)?;
    let (bytes, _memory) =
        request::read_body(body, &tenant, stepbox_core::document::MAX_BYTES as u64, "a flow's format").await?;
    let text = String::from_utf8(bytes).map_err(|why| Problem::bad_request(format!("the flow is not UTF-8: {why}")))?;
    if let Some(declared) = declared_name(&tenant, text.clone()).await?
        && declared != name
    {
        let detail = format!("the flow is called {}, but the path says {}", quote(&declared), quote(&name));
        return Err(Problem::bad_request(detail));
    }
    Ok(Json(tenant.deploy_pinned(&text, &pins).await?))
}

/// The `name` in a flow's text. Parsing a large flow takes too long for an async thread.
async fn declared_name(tenant: &Tenant, text: String) -> ApiResult<Option<String>> {
    Ok(Serving(tenant).compute(move || stepbox_core::check::outline(&text).name).await?)
}

fn parse_pins(query: &[(String, String)]) -> ApiResult<Vec<Pin>> {
    let mut pins = Vec::new();
    for (key, value) in query {
        match parse_pin(value) {
            Some(pin) if key == "pin" => pins.push(pin),
            _ => {
                return Err(Problem::bad_request(
                    "the only parameter is `pin=NAME=DIGEST`, or `pin=NAME=FLOW@VERSION`",
                ));
            }
        }
    }
    Ok(pins)
}

/// `NAME=DIGEST`, or `NAME=FLOW@VERSION`.
fn parse_pin(text: &str) -> Option<Pin> {
    let (name, target) = text.split_once('=')?;
    match target.split_once('@') {
        Some((flow, version)) => Some(Pin::Flow(name.into(), flow.into(), version.parse().ok()?)),
        None => Some(Pin::Component(name.into(), target.into())),
    }
}

/// Show a flow's text, pins and class.
#[utoipa::path(get, path = "/v1/flows/{name}", params(("name" = String, Path), VersionQuery), responses((status = 200, description = "The flow.", body = FlowInfo)))]
pub(crate) async fn show_flow(
    Read(tenant): Read,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> ApiResult<Json<FlowInfo>> {
    Ok(Json(tenant.flow(&name, query.version).await?))
}

/// Delete every version of a flow. 409 while a flow pins it or it has unfinished runs.
#[utoipa::path(delete, path = "/v1/flows/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_flow(Administer(tenant): Administer, Path(name): Path<String>) -> ApiResult<StatusCode> {
    tenant.delete_flow(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deploy an earlier version again, with its pins.
#[utoipa::path(post, path = "/v1/flows/{name}/rollback", params(("name" = String, Path), Rollback), responses((status = 200, description = "The newest version.", body = FlowInfo)))]
pub(crate) async fn roll_back_flow(
    Administer(tenant): Administer,
    Path(name): Path<String>,
    Query(to): Query<Rollback>,
) -> ApiResult<Json<FlowInfo>> {
    Ok(Json(tenant.roll_back_flow(&name, to.version).await?))
}

/// Stop a flow's triggers, and queue its starts.
#[utoipa::path(post, path = "/v1/flows/{name}/pause", params(("name" = String, Path)), responses((status = 200, description = "The flow.", body = FlowInfo)))]
pub(crate) async fn pause_flow(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    _: Query<NoOptions>,
) -> ApiResult<Json<FlowInfo>> {
    tenant.pause_flow(&name).await?;
    Ok(Json(tenant.flow(&name, None).await?))
}

/// Let a paused flow's queued runs begin, and its triggers go on.
#[utoipa::path(post, path = "/v1/flows/{name}/unpause", params(("name" = String, Path)), responses((status = 200, description = "The flow.", body = FlowInfo)))]
pub(crate) async fn unpause_flow(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    _: Query<NoOptions>,
) -> ApiResult<Json<FlowInfo>> {
    tenant.unpause_flow(&name).await?;
    Ok(Json(tenant.flow(&name, None).await?))
}

//! Components and flows.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use stepbox::{Component, ComponentInfo, FlowInfo, FlowVersion, Pin, Tenant};
use stepbox_core::text::quote;
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::caller::{Administer, Read, ReadComponents, Upload};
use crate::problem::{Answer, Problem};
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
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Version {
    /// The newest, if it is left out.
    pub version: Option<u32>,
}

async fn details(
    tenant: &Tenant,
    Component { name, version, digest, .. }: Component,
) -> Answer<Json<ComponentDetails>> {
    Ok(Json(ComponentDetails {
        info: tenant.inspect(&digest).await?,
        versions: tenant.component_versions(&name).await?,
        name,
        version,
    }))
}

/// List every upload.
#[utoipa::path(get, path = "/v1/components", responses((status = 200, description = "By name, newest first.", body = ComponentList)))]
pub(crate) async fn list_components(ReadComponents(tenant): ReadComponents) -> Answer<Json<ComponentList>> {
    Ok(Json(ComponentList { components: tenant.components().await? }))
}

/// Upload a component. No deployed flow changes.
#[utoipa::path(put, path = "/v1/components/{name}", params(("name" = String, Path)), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is compiled and stored.", body = ComponentDetails)))]
pub(crate) async fn upload(
    Upload(tenant): Upload,
    State(api): State<Api>,
    Path(name): Path<String>,
    body: Body,
) -> Answer<Json<ComponentDetails>> {
    let _turn = api.uploads.take(&tenant)?;
    let bytes = request::bytes(body, tenant.policy().rules().limits.component, "`limits.component`").await?;
    details(&tenant, tenant.upload(&name, bytes).await?).await
}

/// Show a component's class, effects, functions and versions.
#[utoipa::path(get, path = "/v1/components/{name}", params(("name" = String, Path)), responses((status = 200, description = "The component.", body = ComponentDetails)))]
pub(crate) async fn show_component(
    ReadComponents(tenant): ReadComponents,
    Path(name): Path<String>,
) -> Answer<Json<ComponentDetails>> {
    details(&tenant, tenant.component_versions(&name).await?.swap_remove(0)).await
}

/// Delete every version of a component. 409 while a flow pins one.
#[utoipa::path(delete, path = "/v1/components/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_component(Administer(tenant): Administer, Path(name): Path<String>) -> Answer<StatusCode> {
    tenant.delete_component(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List every deployed version.
#[utoipa::path(get, path = "/v1/flows", responses((status = 200, description = "By name, newest first.", body = FlowList)))]
pub(crate) async fn list_flows(Read(tenant): Read) -> Answer<Json<FlowList>> {
    Ok(Json(FlowList { flows: tenant.flows().await? }))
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
) -> Answer<Json<FlowInfo>> {
    let pins = query.iter().map(|(key, value)| {
        let unknown = || Problem::bad("the only parameter is `pin=NAME=DIGEST`, or `pin=NAME=FLOW@VERSION`");
        pin(value).filter(|_| key == "pin").ok_or_else(unknown)
    });
    let pins = pins.collect::<Answer<Vec<_>>>()?;
    let bytes = request::bytes(body, stepbox_core::document::MAX_BYTES as u64, "a flow's format").await?;
    let text = String::from_utf8(bytes).map_err(|why| Problem::bad(format!("the flow is not UTF-8: {why}")))?;
    let read = tokio::task::spawn_blocking(move || (stepbox_core::check::outline(&text).name, text)).await;
    let (own_name, text) = read.map_err(|why| stepbox::Error::Unavailable(why.to_string()))?;
    if let Some(own_name) = own_name.filter(|own_name| *own_name != name) {
        return Err(Problem::bad(format!(
            "the flow is called {}, but the path says {}",
            quote(&own_name),
            quote(&name)
        )));
    }
    Ok(Json(tenant.deploy_pinned(&text, &pins).await?))
}

fn pin(text: &str) -> Option<Pin> {
    let (name, target) = text.split_once('=')?;
    Some(match target.split_once('@') {
        Some((flow, version)) => Pin::Flow(name.into(), flow.into(), version.parse().ok()?),
        None => Pin::Component(name.into(), target.into()),
    })
}

/// Show a flow's text, pins and class.
#[utoipa::path(get, path = "/v1/flows/{name}", params(("name" = String, Path), Version), responses((status = 200, description = "The flow.", body = FlowInfo)))]
pub(crate) async fn show_flow(
    Read(tenant): Read,
    Path(name): Path<String>,
    Query(query): Query<Version>,
) -> Answer<Json<FlowInfo>> {
    Ok(Json(tenant.flow(&name, query.version).await?))
}

/// Delete every version of a flow. 409 while a flow pins it or it has unfinished runs.
#[utoipa::path(delete, path = "/v1/flows/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_flow(Administer(tenant): Administer, Path(name): Path<String>) -> Answer<StatusCode> {
    tenant.delete_flow(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

//! Deploying, reading and changing flows.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use stepbox::serving::Serving;
use stepbox::{FlowInfo, FlowPreview, FlowVersion, Pin, Tenant};
use stepbox_core::text::quote;
use utoipa::ToSchema;

use crate::ApiState;
use crate::caller::{Administer, Operate, Read};
use crate::problem::{ApiResult, Problem};
use crate::request::{self, NoOptions, Path, Query};
use crate::versions::{IfVersion, Rollback, VersionQuery, expecting};

#[derive(Serialize, ToSchema)]
pub(crate) struct FlowList {
    flows: Vec<FlowVersion>,
    /// The names of those that are paused.
    paused: Vec<String>,
}

/// List every deployed version.
#[utoipa::path(get, path = "/v1/flows", responses((status = 200, description = "By name, newest first.", body = FlowList)))]
pub(crate) async fn list_flows(Read(tenant): Read) -> ApiResult<Json<FlowList>> {
    Ok(Json(FlowList { flows: tenant.flows().await?, paused: tenant.paused_flows().await? }))
}

/// Check a flow, pin its components and children, and make it the newest version.
#[utoipa::path(put, path = "/v1/flows/{name}", request_body(content = String, content_type = "text/plain"),
    params(("name" = String, Path), ("pin" = Option<Vec<String>>, Query, description = "`NAME=DIGEST`, or `NAME=FLOW@VERSION` for a child."), IfVersion),
    responses((status = 200, description = "It is deployed.", body = FlowInfo)))]
pub(crate) async fn deploy(
    Administer(tenant): Administer,
    Path(name): Path<String>,
    Query(mut query): Query<Vec<(String, String)>>,
    body: Body,
) -> ApiResult<Json<FlowInfo>> {
    let tenant = expecting(tenant, take_if_version(&mut query)?);
    let pins = parse_pins(&query)?;
    let (text, _memory) = request::read_document(Some(&tenant), body, "flow").await?;
    if let Some(declared) = declared_name(&tenant, text.clone()).await?
        && declared != name
    {
        let detail = format!("the flow is called {}, but the path says {}", quote(&declared), quote(&name));
        return Err(Problem::bad_request(detail));
    }
    Ok(Json(tenant.deploy_pinned(&text, &pins).await?))
}

/// Check a flow as a deploy does, and say what deploying it would change. Nothing is stored.
#[utoipa::path(post, path = "/v1/previews/flows", request_body(content = String, content_type = "text/plain"),
    params(("pin" = Option<Vec<String>>, Query, description = "As for a deploy.")),
    responses((status = 200, description = "It passes the checker.", body = FlowPreview)))]
pub(crate) async fn preview_flow(
    Administer(tenant): Administer,
    State(api): State<ApiState>,
    Query(query): Query<Vec<(String, String)>>,
    body: Body,
) -> ApiResult<Json<FlowPreview>> {
    let pins = parse_pins(&query)?;
    let (text, _memory) = request::read_document(Some(&tenant), body, "flow").await?;
    let _permit = api.explorations.try_acquire(&tenant)?;
    Ok(Json(tenant.preview_flow(&text, &pins).await?))
}

fn take_if_version(query: &mut Vec<(String, String)>) -> ApiResult<Option<u32>> {
    let Some(position) = query.iter().position(|(name, _)| name == "ifVersion") else { return Ok(None) };
    let (_, text) = query.remove(position);
    let version =
        text.parse().map_err(|_| Problem::bad_request(format!("`ifVersion` is {}, and no version", quote(&text))))?;
    Ok(Some(version))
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
                    "the parameters are `pin=NAME=DIGEST`, `pin=NAME=FLOW@VERSION` and, for a deploy, `ifVersion=N`",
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
    Ok(Json(expecting(tenant, to.if_version).roll_back_flow(&name, to.version).await?))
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

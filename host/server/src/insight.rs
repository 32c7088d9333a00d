//! Views that are worked out: who is asking, what needs a person, and what a flow can come to.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::Serialize;
use stepbox::serving::Serving;
use stepbox::{Attention, Role};
use stepbox_core::explore::graph::Graph;
use stepbox_core::explore::{BUDGET, Exploration, explore_while};
use stepbox_core::flow::FlowEffects;
use utoipa::ToSchema;

use crate::ApiState;
use crate::answer::respond_with;
use crate::caller::ReadValues;
use crate::caller::{AnyRole, Read};
use crate::catalog::VersionQuery;
use crate::form::Form;
use crate::problem::ApiResult;
use crate::request::{Path, Query};

#[derive(Serialize, ToSchema)]
pub(crate) struct Identity {
    tenant: String,
    role: Role,
    /// `plugins/NAME/OWNER`, if the token is for that alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    only: Option<String>,
}

// Generated clients know the schema by its released name.
#[derive(Serialize, ToSchema)]
#[schema(as = Shape)]
pub(crate) struct FlowGraph {
    #[serde(flatten)]
    graph: Graph,
    input: Form,
    signals: BTreeMap<String, Form>,
}

/// Say which tenant and role the token has.
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, description = "The tenant and the role.", body = Identity)))]
pub(crate) async fn whoami(AnyRole(caller): AnyRole) -> Json<Identity> {
    Json(Identity { tenant: caller.tenant.name().into(), role: caller.role, only: caller.only })
}

/// List what needs a person, grouped by cause.
#[utoipa::path(get, path = "/v1/attention", responses((status = 200, description = "The groups.", body = Attention)))]
pub(crate) async fn attention(ReadValues(tenant, links): ReadValues) -> ApiResult {
    respond_with(&tenant, tenant.attention().await?, links).await
}

/// Show a flow's steps and routes, and the forms of its input and signals.
#[utoipa::path(get, path = "/v1/flows/{name}/graph", params(("name" = String, Path), VersionQuery),
    responses((status = 200, description = "The graph.", body = FlowGraph)))]
pub(crate) async fn graph(
    Read(tenant): Read,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> ApiResult {
    let flow = tenant.checked_flow(&name, query.version).await?;
    let policy = tenant.policy();
    let describe = move || {
        let signals = flow.signals.iter().map(|(name, ty)| (name.clone(), Form::of(ty))).collect();
        let graph = Graph::of(&flow, policy.rules());
        Json(FlowGraph { graph, input: Form::of_input(&flow), signals }).into_response()
    };
    Ok(Serving(&tenant).compute(describe).await?)
}

/// Show every way that a run of a flow can end.
#[utoipa::path(get, path = "/v1/flows/{name}/endings", params(("name" = String, Path), VersionQuery),
    responses((status = 200, description = "As `stepbox explore --json` gives them.", body = Exploration)))]
pub(crate) async fn endings(
    Read(tenant): Read,
    State(api): State<ApiState>,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> ApiResult {
    let flow = tenant.checked_flow(&name, query.version).await?;
    let policy = tenant.policy();
    let permit = api.explorations.try_acquire(&tenant)?;
    // It is dropped with this request if the caller hangs up, and the exploration then stops.
    let request = Arc::new(());
    let caller = Arc::downgrade(&request);
    let explore = move || {
        let _permit = permit;
        Json(explore_while(&flow, policy.rules(), BUDGET, &|| caller.strong_count() > 0)).into_response()
    };
    Ok(Serving(&tenant).compute(explore).await?)
}

/// Show a flow's effects, and the class and function of each of its steps.
#[utoipa::path(get, path = "/v1/flows/{name}/effects", params(("name" = String, Path), VersionQuery),
    responses((status = 200, description = "The effects.", body = FlowEffects)))]
pub(crate) async fn effects(
    Read(tenant): Read,
    Path(name): Path<String>,
    Query(query): Query<VersionQuery>,
) -> ApiResult {
    let flow = tenant.checked_flow(&name, query.version).await?;
    Ok(Serving(&tenant).compute(move || Json(flow.effects()).into_response()).await?)
}

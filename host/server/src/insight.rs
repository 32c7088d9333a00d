//! Views that are worked out: who is asking, what needs a person, what a flow can come to, and how runs have gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{Activity, Attention, Role, RunOverview};
use stepbox_core::explore::graph::Graph;
use stepbox_core::explore::{BUDGET, Exploration, explore_while};
use stepbox_core::flow::{Defaults, FlowEffects};
use utoipa::{IntoParams, ToSchema};

use crate::ApiState;
use crate::answer::respond_with;
use crate::caller::{AnyRole, Read, ReadValues};
use crate::form::{Form, FormPart, Forms};
use crate::problem::ApiResult;
use crate::request::{Path, Query, parse_time};
use crate::versions::VersionQuery;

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
    /// What each call gives, for a verdict: by `STEP` or `STEP/STEP`, and that with `.compensate`.
    outputs: BTreeMap<String, FormPart>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct ActivityQuery {
    /// A time, or how long ago. It is `24h` by default.
    since: Option<String>,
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

/// Show a flow's steps and routes, and the forms of its input, its signals and its outputs.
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
        let mut forms = Forms::default();
        let input = forms.of(&flow.input, &flow.defaults);
        let signals =
            flow.signals.iter().map(|(name, ty)| (name.clone(), forms.of(ty, &Defaults::default()))).collect();
        let graph = Graph::of(&flow, policy.rules());
        Json(FlowGraph { graph, input, signals, outputs: forms.of_outputs(&flow) }).into_response()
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

/// Count a flow's runs and failures over time, and say how long the runs took.
#[utoipa::path(get, path = "/v1/flows/{name}/activity", params(("name" = String, Path), ActivityQuery),
    responses((status = 200, description = "Up to 60 periods.", body = Activity)))]
pub(crate) async fn activity(
    Read(tenant): Read,
    State(api): State<ApiState>,
    Path(name): Path<String>,
    Query(query): Query<ActivityQuery>,
) -> ApiResult<Json<Activity>> {
    let since = parse_time("since", query.since.as_deref().unwrap_or("24h"))?;
    let _permit = api.summaries.try_acquire(&tenant)?;
    Ok(Json(tenant.activity(&name, since).await?))
}

/// Sum up a run's whole history by step, and find the entries that have gone wrong.
#[utoipa::path(get, path = "/v1/runs/{id}/overview", params(("id" = String, Path)),
    responses((status = 200, description = "The overview.", body = RunOverview)))]
pub(crate) async fn overview(
    ReadValues(tenant, links): ReadValues,
    State(api): State<ApiState>,
    Path(id): Path<String>,
) -> ApiResult {
    let _permit = api.summaries.try_acquire(&tenant)?;
    respond_with(&tenant, tenant.overview(&id).await?, links).await
}

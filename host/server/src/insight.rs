//! Views that are worked out: who is asking, what needs a person, and what a flow can come to.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use stepbox::{Attention, Role};
use stepbox_core::explore::graph::Graph;
use stepbox_core::explore::{BUDGET, Exploration, explore};
use utoipa::ToSchema;

use crate::Api;
use crate::caller::{Anyone, Read};
use crate::catalog::Version;
use crate::form::Form;
use crate::problem::Answer;
use crate::request::{Path, Query};

#[derive(Serialize, ToSchema)]
pub(crate) struct Identity {
    tenant: String,
    role: Role,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Shape {
    #[serde(flatten)]
    graph: Graph,
    input: Form,
    signals: BTreeMap<String, Form>,
}

/// Say which tenant and role the token has.
#[utoipa::path(get, path = "/v1/whoami", responses((status = 200, description = "They.", body = Identity)))]
pub(crate) async fn whoami(Anyone(tenant, role): Anyone) -> Json<Identity> {
    Json(Identity { tenant: tenant.name().into(), role })
}

/// List what needs a person, grouped by cause.
#[utoipa::path(get, path = "/v1/attention", responses((status = 200, description = "The groups.", body = Attention)))]
pub(crate) async fn attention(Read(tenant): Read) -> Answer<Json<Attention>> {
    Ok(Json(tenant.attention().await?))
}

/// Show a flow's steps and routes, and the forms of its input and signals.
#[utoipa::path(get, path = "/v1/flows/{name}/graph", params(("name" = String, Path), Version),
    responses((status = 200, description = "The graph.", body = Shape)))]
pub(crate) async fn graph(
    Read(tenant): Read,
    Path(name): Path<String>,
    Query(query): Query<Version>,
) -> Answer<Json<Shape>> {
    let flow = tenant.checked_flow(&name, query.version).await?;
    let signals = flow.signals.iter().map(|(name, ty)| (name.clone(), Form::of(ty))).collect();
    Ok(Json(Shape { graph: Graph::of(&flow, tenant.policy().rules()), input: Form::of(&flow.input), signals }))
}

/// Show every way that a run of a flow can end.
#[utoipa::path(get, path = "/v1/flows/{name}/endings", params(("name" = String, Path), Version),
    responses((status = 200, description = "As `stepbox explore --json` gives them.", body = Exploration)))]
pub(crate) async fn endings(
    Read(tenant): Read,
    State(api): State<Api>,
    Path(name): Path<String>,
    Query(query): Query<Version>,
) -> Answer<Json<Exploration>> {
    let (flow, policy) = (tenant.checked_flow(&name, query.version).await?, tenant.policy());
    // The turn goes with the work, which a caller that hangs up does not stop.
    let turn = api.explorations.take(&tenant)?;
    let found = tokio::task::spawn_blocking(move || (explore(&flow, policy.rules(), BUDGET), turn).0).await;
    Ok(Json(found.map_err(|why| stepbox::Error::Unavailable(why.to_string()))?))
}

//! What people do to runs.

use axum::Json;
use axum::body::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stepbox::{Resumed, Run, Tenant, Verdict};
use utoipa::{IntoParams, ToSchema};

use crate::caller::Operate;
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Path, Query};
use crate::runs::{Filters, Wait, run_after_waiting, start_response};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResumeOptions {
    /// First take the newest upload of each component.
    upgrade: Option<bool>,
    /// How long to wait for the run to end or park.
    wait: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct BulkOptions {
    /// First take the newest upload of each component.
    upgrade: Option<bool>,
    /// Only say what would be resumed.
    dry_run: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resolution {
    verdict: VerdictKind,
    /// The step's output, with `succeeded`.
    #[serde(default)]
    #[schema(value_type = Value)]
    output: stepbox_core::json::Json,
    /// Which parked step; the first, if it is left out.
    step: Option<String>,
}

// Generated clients know the schema by its released name.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Word)]
enum VerdictKind {
    Succeeded,
    Failed,
    Retry,
}

async fn read_options<T: DeserializeOwned>(body: Body, tenant: &Tenant) -> ApiResult<T> {
    let json = request::read_json(body, tenant).await?;
    serde_json::from_str(json.get()).map_err(|why| Problem::bad_request(format!("the body does not fit: {why}")))
}

/// Stop a run and unwind it.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", params(("id" = String, Path), Wait), responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn cancel(
    Operate(tenant): Operate,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
) -> ApiResult<Json<Run>> {
    let wait = wait.duration()?;
    tenant.cancel(&id).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Try the step of a parked or failed run again.
#[utoipa::path(post, path = "/v1/runs/{id}/resume", params(("id" = String, Path), ResumeOptions), responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn resume(
    Operate(tenant): Operate,
    Path(id): Path<String>,
    Query(options): Query<ResumeOptions>,
) -> ApiResult<Json<Run>> {
    let wait = Wait { wait: options.wait }.duration()?;
    tenant.resume(&id, options.upgrade.unwrap_or(false)).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Resume one page of the parked and failed runs that match.
#[utoipa::path(post, path = "/v1/runs/resume", params(Filters), request_body = Option<BulkOptions>, responses((status = 200, description = "What became of each.", body = Resumed)))]
pub(crate) async fn resume_all(
    Operate(tenant): Operate,
    Query(filters): Query<Filters>,
    body: Body,
) -> ApiResult<Json<Resumed>> {
    let options: BulkOptions = read_options(body, &tenant).await?;
    let upgrade = options.upgrade.unwrap_or(false);
    let dry_run = options.dry_run.unwrap_or(false);
    Ok(Json(tenant.resume_all(&filters.parse()?, upgrade, dry_run).await?))
}

/// Give a verdict on a parked step or compensation.
#[utoipa::path(post, path = "/v1/runs/{id}/resolve", params(("id" = String, Path), Wait), request_body = Resolution, responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn resolve(
    Operate(tenant): Operate,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
    body: Body,
) -> ApiResult<Json<Run>> {
    let wait = wait.duration()?;
    let Resolution { verdict, output, step } = read_options(body, &tenant).await?;
    let verdict = match verdict {
        VerdictKind::Succeeded => Verdict::SucceededExact(output),
        VerdictKind::Failed => Verdict::Failed,
        VerdictKind::Retry => Verdict::Retry,
    };
    tenant.resolve(&id, step.as_deref(), verdict).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Start a new, linked run with the input of one that has ended.
#[utoipa::path(post, path = "/v1/runs/{id}/rerun", params(("id" = String, Path), Wait),
    responses((status = 200, description = "The new run has ended or parked.", body = Run), (status = 202, description = "It is on disk, and goes on.", body = Run)))]
pub(crate) async fn rerun(Operate(tenant): Operate, Path(id): Path<String>, Query(wait): Query<Wait>) -> ApiResult {
    let wait = wait.duration()?;
    let handle = tenant.rerun(&id).await?;
    start_response(handle, wait).await
}

/// Deliver a signal. The body is its payload.
#[utoipa::path(post, path = "/v1/runs/{id}/signals/{name}", params(("id" = String, Path), ("name" = String, Path), Wait), request_body = Option<Value>,
    responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn signal(
    Operate(tenant): Operate,
    Path((id, name)): Path<(String, String)>,
    Query(wait): Query<Wait>,
    body: Body,
) -> ApiResult<Json<Run>> {
    let wait = wait.duration()?;
    let payload = request::read_json(body, &tenant).await?;
    tenant.signal_exact(&id, &name, &payload).await?;
    run_after_waiting(&tenant, &id, wait).await
}

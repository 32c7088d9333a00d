//! What people do to runs.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{Cancelled, ComponentUpgrade, Resumed, Run, StepRef, Verdict};
use stepbox_core::history::ExactRun;
use utoipa::{IntoParams, ToSchema};

use crate::answer::respond;
use crate::precondition::{IfUnchanged, Once, OnceIfUnchanged};
use crate::problem::{ApiResult, Problem};
use crate::redaction::Links;
use crate::request::{self, LabelParams, Labelled, Path, Query};
use crate::runs::{Filters, Wait, parse_wait, run_after_waiting, start_response};
use crate::versions::expecting;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct ResumeOptions {
    /// First take the newest code for each component.
    upgrade: Option<bool>,
    /// Change nothing. The answer then also has `upgrades`: each component that would be replaced, with both digests.
    #[serde(rename = "dryRun")]
    dry_run: Option<bool>,
    /// How long to wait for the run to end or park.
    wait: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct BulkOptions {
    /// First take the newest code for each component.
    upgrade: Option<bool>,
    /// Only say what would be resumed.
    dry_run: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct CancelOptions {
    /// Only say what would be cancelled.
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
    /// Which visit to `step`. With it, an item and a compensation must be named too.
    visit: Option<u32>,
    /// Which item of a fan-out.
    item: Option<u64>,
    /// Whether the verdict is on the step's compensation.
    #[serde(default)]
    compensation: bool,
    /// The last attempt that the step has made, from 1. The verdict gets 409 once it has made another.
    attempt: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignalOptions {
    /// The wait that the signal is for. It gets 409 unless that wait is open.
    step: Option<String>,
    /// Which visit to `step`.
    visit: Option<u32>,
    /// Which item of a fan-out, for a wait in a child flow.
    item: Option<u64>,
    /// How long to wait for the run to end or park.
    wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RerunOptions {
    /// How long to wait for the run to end or park, such as `30s`. Five minutes at most are waited.
    wait: Option<String>,
    /// The rerun gets 409 unless this is still the flow's newest version.
    if_version: Option<u32>,
}

#[derive(Serialize)]
struct ResumePreview {
    #[serde(flatten)]
    run: ExactRun,
    upgrades: Vec<ComponentUpgrade>,
}

/// Describes the header that [`Once`] reads.
#[derive(IntoParams)]
#[into_params(names("Idempotency-Key"), parameter_in = Header)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
struct IdempotencyKey(
    /// A repeat under one key takes effect once. Another request on the run under that key gets 409.
    Option<String>,
);

fn step_ref(
    step: Option<String>,
    visit: Option<u32>,
    item: Option<u64>,
    compensation: bool,
    attempt: Option<usize>,
) -> ApiResult<Option<StepRef>> {
    let Some(step) = step else {
        if visit.is_some() || item.is_some() || compensation || attempt.is_some() {
            return Err(Problem::bad_request("`visit`, `item`, `compensation` and `attempt` need `step`"));
        }
        return Ok(None);
    };
    let mut named = StepRef::new(step);
    if let Some(visit) = visit {
        named = named.visit(visit);
    }
    if let Some(item) = item {
        named = named.item(item);
    }
    if compensation {
        named = named.compensation();
    }
    if let Some(attempt) = attempt {
        named = named.attempt(attempt);
    }
    Ok(Some(named))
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

/// Stop a run and unwind it.
#[utoipa::path(post, path = "/v1/runs/{id}/cancel", params(("id" = String, Path), Wait, IdempotencyKey, IfUnchanged), responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn cancel(
    OnceIfUnchanged(tenant): OnceIfUnchanged,
    Path(id): Path<String>,
    Query(options): Query<Wait>,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    tenant.cancel(&id).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Cancel one page of the unfinished runs that match. It takes at least one filter.
#[utoipa::path(post, path = "/v1/runs/cancel", params(Filters, LabelParams, IdempotencyKey), request_body = Option<CancelOptions>,
    responses((status = 200, description = "What became of each.", body = Cancelled)))]
pub(crate) async fn cancel_runs(
    Once(tenant): Once,
    filters: Labelled<Filters>,
    body: Body,
) -> ApiResult<Json<Cancelled>> {
    let options: CancelOptions = request::read_options(body, &tenant).await?.0;
    let filter = filters.parse_narrowing("queued,running,waiting,parked")?;
    Ok(Json(tenant.cancel_runs(&filter, options.dry_run.unwrap_or(false)).await?))
}

/// Take a failed run off what needs a person.
#[utoipa::path(post, path = "/v1/runs/{id}/dismiss", params(("id" = String, Path), Wait, IdempotencyKey, IfUnchanged), responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn dismiss(
    OnceIfUnchanged(tenant): OnceIfUnchanged,
    Path(id): Path<String>,
    Query(options): Query<Wait>,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    tenant.dismiss(&id).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Try the step of a parked or failed run again.
#[utoipa::path(post, path = "/v1/runs/{id}/resume", params(("id" = String, Path), ResumeOptions, IdempotencyKey, IfUnchanged), responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn resume(
    OnceIfUnchanged(tenant): OnceIfUnchanged,
    Path(id): Path<String>,
    Query(options): Query<ResumeOptions>,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    let upgrade = options.upgrade.unwrap_or(false);
    if options.dry_run.unwrap_or(false) {
        let upgrades = tenant.resume_dry_run(&id, upgrade).await?;
        let preview = Serving(&tenant).run(&id).await?.map(|run| ResumePreview { run, upgrades }).await?;
        return respond(StatusCode::OK, preview, Links::Shown).await;
    }
    tenant.resume(&id, upgrade).await?;
    run_after_waiting(&tenant, &id, wait).await
}

/// Resume one page of the parked and failed runs that match.
#[utoipa::path(post, path = "/v1/runs/resume", params(Filters, LabelParams, IdempotencyKey), request_body = Option<BulkOptions>, responses((status = 200, description = "What became of each.", body = Resumed)))]
pub(crate) async fn resume_all(Once(tenant): Once, filters: Labelled<Filters>, body: Body) -> ApiResult<Json<Resumed>> {
    let options: BulkOptions = request::read_options(body, &tenant).await?.0;
    let upgrade = options.upgrade.unwrap_or(false);
    let dry_run = options.dry_run.unwrap_or(false);
    Ok(Json(tenant.resume_all(&filters.parse()?, upgrade, dry_run).await?))
}

/// Give a verdict on a parked step or compensation, or settle the writes of a step that is over.
#[utoipa::path(post, path = "/v1/runs/{id}/resolve", params(("id" = String, Path), Wait, IdempotencyKey, IfUnchanged), request_body = Resolution, responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn resolve(
    OnceIfUnchanged(tenant): OnceIfUnchanged,
    Path(id): Path<String>,
    Query(options): Query<Wait>,
    body: Body,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    let (resolution, memory) = request::read_options(body, &tenant).await?;
    let Resolution { verdict, output, step, visit, item, compensation, attempt } = resolution;
    let verdict = match verdict {
        VerdictKind::Succeeded => Verdict::SucceededExact(output),
        VerdictKind::Failed => Verdict::Failed,
        VerdictKind::Retry => Verdict::Retry,
    };
    match step_ref(step, visit, item, compensation, attempt)? {
        Some(step) => tenant.resolve_step(&id, step, verdict).await?,
        None => tenant.resolve(&id, None, verdict).await?,
    }
    drop(memory);
    run_after_waiting(&tenant, &id, wait).await
}

/// Start a new, linked run with the input of one that has ended.
#[utoipa::path(post, path = "/v1/runs/{id}/rerun", params(("id" = String, Path), RerunOptions, IdempotencyKey, IfUnchanged),
    responses((status = 200, description = "The new run has ended or parked.", body = Run), (status = 202, description = "It is on disk, and goes on.", body = Run)))]
pub(crate) async fn rerun(
    OnceIfUnchanged(tenant): OnceIfUnchanged,
    Path(id): Path<String>,
    Query(options): Query<RerunOptions>,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    let handle = expecting(tenant, options.if_version).rerun(&id).await?;
    start_response(handle, wait).await
}

/// Deliver a signal. The body is its payload.
#[utoipa::path(post, path = "/v1/runs/{id}/signals/{name}", params(("id" = String, Path), ("name" = String, Path), SignalOptions, IdempotencyKey), request_body = Option<Value>,
    responses((status = 200, description = "The run after it.", body = Run)))]
pub(crate) async fn signal(
    Once(tenant): Once,
    Path((id, name)): Path<(String, String)>,
    Query(options): Query<SignalOptions>,
    body: Body,
) -> ApiResult {
    let wait = parse_wait(options.wait.as_deref())?;
    let (payload, memory) = request::read_json(body, &tenant).await?;
    match step_ref(options.step, options.visit, options.item, false, None)? {
        Some(step) => Serving(&tenant).signal_step(&id, &name, step, &payload).await?,
        None => tenant.signal_exact(&id, &name, &payload).await?,
    }
    drop((payload, memory));
    run_after_waiting(&tenant, &id, wait).await
}

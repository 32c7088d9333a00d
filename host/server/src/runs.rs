//! Starting and reading runs.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox::{Run, RunFilter, RunHandle, RunPage, RunStatus, StartOptions, Tenant, Visit};
use stepbox_core::units;
use utoipa::{IntoParams, ToSchema};

use crate::caller::{Operate, Read};
use crate::problem::{Answer, Problem};
use crate::request::{self, Path, Query};

const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wait {
    /// How long to wait for the run to end or park, such as `30s`. Five minutes at most are waited.
    pub wait: Option<String>,
}

impl Wait {
    pub(crate) fn duration(&self) -> Answer<Duration> {
        let asked = self.wait.as_deref().map(units::duration).transpose();
        Ok(asked.map_err(|why| Problem::bad(format!("`wait`: {why}")))?.unwrap_or_default().min(LONGEST_WAIT))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filters {
    /// One status, or several with commas between.
    status: Option<String>,
    flow: Option<String>,
    /// The step of the run's error.
    step: Option<String>,
    /// The code of the run's error.
    code: Option<String>,
    /// The idempotency key.
    key: Option<String>,
    /// Started at or after this time, or within this long, such as `2h`.
    since: Option<String>,
    /// Only runs with unsettled writes.
    unsettled: Option<bool>,
    /// From the page before.
    cursor: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

impl Filters {
    pub(crate) fn parse(self) -> Answer<RunFilter> {
        let mut filter = RunFilter::default();
        let statuses = self.status.iter().flat_map(|list| list.split(',')).map(|status| status.trim().parse());
        filter.status = statuses.collect::<Result<_, _>>().map_err(|why| Problem::bad(format!("`status`: {why}")))?;
        let ago = |text| units::duration(text).ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok());
        let since = self.since.as_deref().map(|text| ago(text).map_or_else(|| units::time(text), Ok)).transpose();
        filter.since = since.map_err(|why| Problem::bad(format!("`since`: {why}, nor a duration")))?;
        (filter.flow, filter.step, filter.code, filter.key) = (self.flow, self.step, self.code, self.key);
        (filter.unsettled, filter.cursor, filter.limit) = (self.unsettled.unwrap_or(false), self.cursor, self.limit);
        Ok(filter)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Page {
    /// The place to begin at, from 0.
    cursor: Option<u64>,
    /// 1,000 by default and at most.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StepPage {
    steps: Vec<Visit>,
    /// Where the next page begins, if there is one.
    cursor: Option<u64>,
}

/// The run once it has ended or parked, or else as it stands after `wait`.
pub(crate) async fn after_waiting(tenant: &Tenant, id: &str, wait: Duration) -> Answer<Json<Run>> {
    if !wait.is_zero()
        && let Ok(Ok(run)) = tokio::time::timeout(wait, tenant.finished(id)).await
    {
        return Ok(Json(run));
    }
    Ok(Json(tenant.run(id).await?))
}

pub(crate) async fn started(handle: RunHandle, wait: Duration) -> Answer {
    let run = handle.wait(wait).await?;
    let status =
        if run.status.has_ended() || run.status == RunStatus::Parked { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(run)).into_response())
}

/// Start a run of the flow's newest version. The body is its input.
#[utoipa::path(post, path = "/v1/flows/{name}/runs", request_body = Option<serde_json::Value>,
    params(("name" = String, Path), Wait, ("Idempotency-Key" = Option<String>, Header, description = "Gives the same run again, or 409 with another flow or input.")),
    responses((status = 200, description = "It has ended or parked.", body = Run), (status = 202, description = "It is on disk, and goes on.", body = Run)))]
pub(crate) async fn start(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    Query(wait): Query<Wait>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let (wait, mut options) = (wait.duration()?, StartOptions::default());
    if let Some(key) = headers.get("idempotency-key") {
        options = options
            .key(std::str::from_utf8(key.as_bytes()).map_err(|_| Problem::bad("`Idempotency-Key` is not UTF-8"))?);
    }
    if let Some(traceparent) = headers.get("traceparent").and_then(|value| value.to_str().ok()) {
        options = options.traceparent(traceparent);
    }
    let input = request::json(body, &tenant).await?;
    started(tenant.start_with(&name, input, options).await?, wait).await
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(Filters), responses((status = 200, description = "One page.", body = RunPage)))]
pub(crate) async fn list_runs(Read(tenant): Read, Query(filters): Query<Filters>) -> Answer<Json<RunPage>> {
    Ok(Json(tenant.runs(&filters.parse()?).await?))
}

/// Show a run and the newest of its history.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path), Wait), responses((status = 200, description = "The run.", body = Run)))]
pub(crate) async fn show_run(
    Read(tenant): Read,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
) -> Answer<Json<Run>> {
    after_waiting(&tenant, &id, wait.duration()?).await
}

/// Page through a run's whole history, oldest first.
#[utoipa::path(get, path = "/v1/runs/{id}/steps", params(("id" = String, Path), Page), responses((status = 200, description = "One page.", body = StepPage)))]
pub(crate) async fn steps(
    Read(tenant): Read,
    Path(id): Path<String>,
    Query(page): Query<Page>,
) -> Answer<Json<StepPage>> {
    let from = page.cursor.unwrap_or(0);
    let steps = tenant.steps(&id, from, page.limit.unwrap_or(u32::MAX).max(1)).await?;
    let next = from.saturating_add(steps.len() as u64);
    Ok(Json(StepPage { steps, cursor: (!tenant.steps(&id, next, 1).await?.is_empty()).then_some(next) }))
}

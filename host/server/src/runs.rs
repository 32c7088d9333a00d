//! Starting and reading runs.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{Run, RunFilter, RunHandle, RunPage, RunStatus, StartOptions, Tenant, Visit};
use stepbox_core::history::ExactVisit;
use stepbox_core::units;
use utoipa::{IntoParams, ToSchema};

use crate::answer::respond;
use crate::caller::{Operate, Read};
use crate::problem::{ApiResult, Problem};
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
    pub(crate) fn duration(&self) -> ApiResult<Duration> {
        let Some(text) = &self.wait else { return Ok(Duration::ZERO) };
        let duration = units::duration(text).map_err(|why| Problem::bad_request(format!("`wait`: {why}")))?;
        Ok(duration.min(LONGEST_WAIT))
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
    /// Whether it leaves out any run.
    pub(crate) fn narrows(&self) -> bool {
        let given = [&self.status, &self.flow, &self.step, &self.code, &self.key, &self.since];
        given.iter().any(|filter| filter.is_some()) || self.unsettled == Some(true)
    }

    pub(crate) fn parse(self) -> ApiResult<RunFilter> {
        let mut filter = RunFilter::default();
        if let Some(list) = &self.status {
            filter.status = parse_statuses(list)?;
        }
        if let Some(text) = &self.since {
            filter.since = Some(parse_since(text)?);
        }
        filter.flow = self.flow;
        filter.step = self.step;
        filter.code = self.code;
        filter.key = self.key;
        filter.unsettled = self.unsettled.unwrap_or(false);
        filter.cursor = self.cursor;
        filter.limit = self.limit;
        Ok(filter)
    }
}

fn parse_statuses(list: &str) -> ApiResult<Vec<RunStatus>> {
    list.split(',')
        .map(|status| status.trim().parse().map_err(|why| Problem::bad_request(format!("`status`: {why}"))))
        .collect()
}

/// A time, or a duration that means so long ago.
fn parse_since(text: &str) -> ApiResult<Timestamp> {
    if let Ok(ago) = units::duration(text)
        && let Ok(time) = Timestamp::now().checked_sub(ago)
    {
        return Ok(time);
    }
    units::time(text).map_err(|why| Problem::bad_request(format!("`since`: {why}, nor a duration")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageQuery {
    /// The place to begin at, from 0.
    cursor: Option<u64>,
    /// 1,000 by default and at most.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StepPage {
    #[schema(value_type = Vec<Visit>)]
    steps: Vec<ExactVisit>,
    /// Where the next page begins, if there is one.
    cursor: Option<u64>,
}

/// The run once it has ended or parked, or else as it stands after `wait`.
pub(crate) async fn run_after_waiting(tenant: &Tenant, id: &str, wait: Duration) -> ApiResult {
    if !wait.is_zero() {
        // However the wait ends, the run is read, and that reports what is wrong.
        let _ = tokio::time::timeout(wait, Serving(tenant).until_at_rest(id)).await;
    }
    respond(StatusCode::OK, Serving(tenant).run(id).await?).await
}

/// 200 if the new run ends or parks within `wait`, and 202 if it is still going.
pub(crate) async fn start_response(handle: RunHandle, wait: Duration) -> ApiResult {
    let run = handle.answer_within(wait).await?;
    let is_at_rest = run.value.status.has_ended() || run.value.status == RunStatus::Parked;
    respond(if is_at_rest { StatusCode::OK } else { StatusCode::ACCEPTED }, run).await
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
) -> ApiResult {
    let wait = wait.duration()?;
    let mut options = StartOptions::default();
    if let Some(key) = request::idempotency_key(&headers)? {
        options = options.key(key);
    }
    if let Some(traceparent) = request::header_text(&headers, "traceparent") {
        options = options.traceparent(traceparent);
        for tracestate in headers.get_all("tracestate") {
            // One that is not ASCII is not valid, and a bad trace header must not fail the request.
            if let Ok(tracestate) = tracestate.to_str() {
                options = options.tracestate(tracestate);
            }
        }
    }
    let handle = {
        let (input, _memory) = request::read_json(body, &tenant).await?;
        tenant.start_exact(&name, &input, options).await?
    };
    start_response(handle, wait).await
}

/// List runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(Filters), responses((status = 200, description = "One page.", body = RunPage)))]
pub(crate) async fn list_runs(Read(tenant): Read, Query(filters): Query<Filters>) -> ApiResult {
    respond(StatusCode::OK, Serving(&tenant).runs(&filters.parse()?).await?).await
}

/// Show a run and the newest of its history.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path), Wait), responses((status = 200, description = "The run.", body = Run)))]
pub(crate) async fn show_run(Read(tenant): Read, Path(id): Path<String>, Query(wait): Query<Wait>) -> ApiResult {
    run_after_waiting(&tenant, &id, wait.duration()?).await
}

/// Page through a run's whole history, oldest first.
#[utoipa::path(get, path = "/v1/runs/{id}/steps", params(("id" = String, Path), PageQuery), responses((status = 200, description = "One page.", body = StepPage)))]
pub(crate) async fn steps(Read(tenant): Read, Path(id): Path<String>, Query(page): Query<PageQuery>) -> ApiResult {
    let from = page.cursor.unwrap_or(0);
    let limit = page.limit.unwrap_or(u32::MAX).max(1);
    let steps = Serving(&tenant).steps(&id, from, limit).await?;
    let next = from.saturating_add(steps.value.len() as u64);
    let cursor = Serving(&tenant).has_step(&id, next).await?.then_some(next);
    respond(StatusCode::OK, steps.map(move |steps| StepPage { steps, cursor }).await?).await
}

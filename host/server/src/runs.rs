//! Starting and reading runs.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{Run, RunFilter, RunHandle, RunPage, RunStatus, StartOptions, Tenant, Visit};
use stepbox_core::history::{ExactVisit, is_at_rest};
use stepbox_core::units;
use utoipa::{IntoParams, ToSchema};

use crate::answer::respond;
use crate::caller::{Operate, ReadValues};
use crate::problem::{ApiResult, Problem};
use crate::redaction::Links;
use crate::request::{self, LabelParams, Labelled, Path, Query};
use crate::versions::expecting;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wait {
    /// How long to wait for the run to end or park, such as `30s`. Five minutes at most are waited.
    pub wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct ShowQuery {
    /// How long to wait for the run to end or park, such as `30s`. Five minutes at most are waited.
    wait: Option<String>,
    /// How many of the newest entries of its history to give. 1,000 by default and at most.
    steps: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct StartQuery {
    /// How long to wait for the run to end or park, such as `30s`. Five minutes at most are waited.
    wait: Option<String>,
    /// Puts the run off until this time, or for this long, such as `2h`.
    at: Option<String>,
    /// The start gets 409 unless this is still the flow's newest version.
    if_version: Option<u32>,
}

fn parse_later_time(text: &str) -> ApiResult<Timestamp> {
    match units::duration(text) {
        Ok(duration) => Ok(units::after(Timestamp::now(), duration)),
        // A query reads the `+` of an offset as a space.
        Err(_) => units::time(text).or_else(|why| {
            units::time(&text.trim().replace(' ', "+"))
                .map_err(|_| Problem::bad_request(format!("`at`: {why}, nor a duration")))
        }),
    }
}

/// The parameter `wait`. Without it, nothing is waited for.
pub(crate) fn parse_wait(text: Option<&str>) -> ApiResult<Duration> {
    let Some(text) = text else { return Ok(Duration::ZERO) };
    let duration = units::duration(text).map_err(|why| Problem::bad_request(format!("`wait`: {why}")))?;
    Ok(duration.min(LONGEST_WAIT))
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

impl Labelled<Filters> {
    pub(crate) fn parse(self) -> ApiResult<RunFilter> {
        let mut filter = self.0.parse()?;
        filter.labels = self.1;
        Ok(filter)
    }

    /// A script whose variable was empty must not act on everything. `statuses` are those that do match all.
    pub(crate) fn parse_narrowing(self, statuses: &str) -> ApiResult<RunFilter> {
        let Self(filters, labels) = &self;
        let given = [&filters.status, &filters.flow, &filters.step, &filters.code, &filters.key, &filters.since];
        if given.iter().all(|filter| filter.is_none()) && filters.unsettled != Some(true) && labels.is_empty() {
            return Err(Problem::bad_request(format!("give a filter; `status={statuses}` matches all that it can")));
        }
        self.parse()
    }
}

impl Filters {
    fn parse(self) -> ApiResult<RunFilter> {
        let mut filter = RunFilter::default();
        if let Some(list) = &self.status {
            filter.status = parse_statuses(list)?;
        }
        if let Some(text) = &self.since {
            filter.since = Some(request::parse_time("since", text)?);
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
    wait_until_at_rest(tenant, id, wait).await;
    respond(StatusCode::OK, Serving(tenant).run(id).await?, Links::Shown).await
}

async fn wait_until_at_rest(tenant: &Tenant, id: &str, wait: Duration) {
    if !wait.is_zero() {
        // However the wait ends, the run is read, and that reports what is wrong.
        let _ = tokio::time::timeout(wait, Serving(tenant).until_at_rest(id)).await;
    }
}

/// 200 if the new run ends or parks within `wait`, and 202 if it is still going.
pub(crate) async fn start_response(handle: RunHandle, wait: Duration) -> ApiResult {
    let is_new = handle.is_new();
    let run = handle.answer_within(wait).await?;
    let status = if is_at_rest(run.value.status) { StatusCode::OK } else { StatusCode::ACCEPTED };
    let mut response = respond(status, run, Links::Shown).await?;
    if !is_new {
        response.headers_mut().insert("stepbox-existing-run", HeaderValue::from_static("true"));
    }
    Ok(response)
}

/// Start a run of the flow's newest version. The body is its input. If the request was a repeat, or was debounced or
/// skipped, the answer is another run, and has the header `Stepbox-Existing-Run: true`.
#[utoipa::path(post, path = "/v1/flows/{name}/runs", request_body = Option<serde_json::Value>,
    params(("name" = String, Path), StartQuery, LabelParams, ("Idempotency-Key" = Option<String>, Header, description = "Gives the same run again, or 409 with another flow or input.")),
    responses((status = 200, description = "It has ended or parked.", body = Run), (status = 202, description = "It is on disk, and goes on.", body = Run)))]
pub(crate) async fn start(
    Operate(tenant): Operate,
    Path(name): Path<String>,
    Labelled(StartQuery { wait, at, if_version }, labels): Labelled<StartQuery>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult {
    let tenant = expecting(tenant, if_version);
    let wait = parse_wait(wait.as_deref())?;
    let mut options = StartOptions::default();
    if let Some(text) = at {
        options = options.at(parse_later_time(&text)?);
    }
    for (name, value) in labels {
        options = options.label(name, value);
    }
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
#[utoipa::path(get, path = "/v1/runs", params(Filters, LabelParams), responses((status = 200, description = "One page.", body = RunPage)))]
pub(crate) async fn list_runs(ReadValues(tenant, links): ReadValues, filters: Labelled<Filters>) -> ApiResult {
    respond(StatusCode::OK, Serving(&tenant).runs(&filters.parse()?).await?, links).await
}

/// Show a run and the newest of its history.
#[utoipa::path(get, path = "/v1/runs/{id}", params(("id" = String, Path), ShowQuery), responses((status = 200, description = "The run.", body = Run)))]
pub(crate) async fn show_run(
    ReadValues(tenant, links): ReadValues,
    Path(id): Path<String>,
    Query(ShowQuery { wait, steps }): Query<ShowQuery>,
) -> ApiResult {
    wait_until_at_rest(&tenant, &id, parse_wait(wait.as_deref())?).await;
    respond(StatusCode::OK, Serving(&tenant).run_with_newest(&id, steps.unwrap_or(u32::MAX)).await?, links).await
}

/// Page through a run's whole history, oldest first.
#[utoipa::path(get, path = "/v1/runs/{id}/steps", params(("id" = String, Path), PageQuery), responses((status = 200, description = "One page.", body = StepPage)))]
pub(crate) async fn steps(
    ReadValues(tenant, links): ReadValues,
    Path(id): Path<String>,
    Query(page): Query<PageQuery>,
) -> ApiResult {
    let from = page.cursor.unwrap_or(0);
    let limit = page.limit.unwrap_or(u32::MAX).max(1);
    let steps = Serving(&tenant).steps(&id, from, limit).await?;
    let next = from.saturating_add(steps.value.len() as u64);
    let cursor = Serving(&tenant).has_step(&id, next).await?.then_some(next);
    respond(StatusCode::OK, steps.map(move |steps| StepPage { steps, cursor }).await?, links).await
}

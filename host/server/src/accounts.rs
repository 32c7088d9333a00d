//! What a tenant's attempts have cost, and who has changed what.

use axum::Json;
use serde::Deserialize;
use stepbox::{AuditPage, Usage, UsageFilter, UsageGroup};
use stepbox_core::text::quote;
use utoipa::IntoParams;

use crate::caller::{Administer, Read};
use crate::problem::{ApiResult, Problem};
use crate::request::{Paging, Query, parse_time};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct UsageQuery {
    /// `flow`, `component` or `owner`, or several with commas between. Without it there is one row.
    by: Option<String>,
    /// A time, or how long ago. It is rounded down to a quarter of an hour.
    since: Option<String>,
    /// Likewise.
    until: Option<String>,
    flow: Option<String>,
    component: Option<String>,
    owner: Option<String>,
}

fn parse_group(name: &str) -> ApiResult<UsageGroup> {
    serde_json::from_value(name.trim().into())
        .map_err(|_| Problem::bad_request(format!("`by` is {}; give `flow`, `component` or `owner`", quote(name))))
}

/// Sum the attempts, fuel and time of a period.
#[utoipa::path(get, path = "/v1/usage", params(UsageQuery), responses((status = 200, description = "The sums.", body = Usage)))]
pub(crate) async fn usage(Read(tenant): Read, Query(query): Query<UsageQuery>) -> ApiResult<Json<Usage>> {
    let mut filter = UsageFilter::default();
    filter.by = query.by.iter().flat_map(|list| list.split(',')).map(parse_group).collect::<ApiResult<_>>()?;
    filter.since = query.since.map(|text| parse_time("since", &text)).transpose()?;
    filter.until = query.until.map(|text| parse_time("until", &text)).transpose()?;
    filter.flow = query.flow;
    filter.component = query.component;
    filter.owner = query.owner;
    Ok(Json(tenant.usage(&filter).await?))
}

/// List who has uploaded, deployed, changed or deleted what, newest first.
#[utoipa::path(get, path = "/v1/audit", params(Paging), responses((status = 200, description = "One page.", body = AuditPage)))]
pub(crate) async fn audit(Administer(tenant): Administer, Query(page): Query<Paging>) -> ApiResult<Json<AuditPage>> {
    Ok(Json(tenant.audit_log(page.cursor.as_deref(), page.limit).await?))
}

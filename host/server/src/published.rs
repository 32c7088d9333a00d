//! The events that runs wait for, and that trigger flows.

use axum::body::Body;
use axum::http::StatusCode;
use serde::Deserialize;
use stepbox::EventPage;
use stepbox_core::coordination::key_from;
use stepbox_core::json::Json;
use utoipa::{IntoParams, ToSchema};

use crate::answer::respond_with;
use crate::caller::ReadValues;
use crate::precondition::Once;
use crate::problem::{ApiResult, Problem};
use crate::request::{self, NoOptions, Path, Query};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewEvent {
    /// Text or a number. It is the empty text by default.
    #[serde(default = "empty_key")]
    #[schema(value_type = Option<Value>)]
    key: Json,
    #[serde(default)]
    #[schema(value_type = Option<Value>)]
    payload: Json,
}

fn empty_key() -> Json {
    "".into()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct EventFilters {
    key: Option<String>,
    /// From the page before.
    cursor: Option<String>,
    /// 100 by default, and at most.
    limit: Option<u32>,
}

/// Publish an event. It reaches every run that waits for its name and key, and starts the flows that it triggers.
#[utoipa::path(post, path = "/v1/events/{name}", request_body = NewEvent,
    params(("name" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "Publishes it once, or gives 409 with another event.")),
    responses((status = 204, description = "It is on disk.")))]
pub(crate) async fn publish_event(
    Once(tenant): Once,
    Path(name): Path<String>,
    _: Query<NoOptions>,
    body: Body,
) -> ApiResult<StatusCode> {
    let (NewEvent { key, payload }, _memory) = request::read_options(body, &tenant).await?;
    tenant.publish(&name, &key_from(&key).map_err(Problem::bad_request)?, &payload).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the events of a name that are still kept, newest first.
#[utoipa::path(get, path = "/v1/events/{name}", params(("name" = String, Path), EventFilters),
    responses((status = 200, description = "One page.", body = EventPage)))]
pub(crate) async fn list_events(
    ReadValues(tenant, links): ReadValues,
    Path(name): Path<String>,
    Query(filters): Query<EventFilters>,
) -> ApiResult {
    let page = tenant.events(&name, filters.key.as_deref(), filters.cursor.as_deref(), filters.limit).await?;
    respond_with(&tenant, page, links).await
}

//! The headers by which an operation takes effect once, and only on the run as its sender has seen it.

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use stepbox::Tenant;
use stepbox::serving::Serving;
use stepbox_core::machine::Sighting;
use utoipa::IntoParams;

use crate::ApiState;
use crate::caller::Operate;
use crate::problem::{ApiResult, Problem};
use crate::request::idempotency_key;

const IF_UNCHANGED: &str = "stepbox-if-unchanged";

/// Describes the header that [`OnceIfUnchanged`] reads.
#[derive(IntoParams)]
#[into_params(names("Stepbox-If-Unchanged"), parameter_in = Header)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
pub(crate) struct IfUnchanged(
    /// The run as it was seen, with spaces between: its status, how many of its unsettled writes were in doubt, and the
    /// `at` of its newest action that is no signal, if it had one. The request gets 409 if there has been another such
    /// action or write, or the run has ended, parked or gone on again.
    Option<String>,
);

/// An operator's tenant, whose operations honour the request's `Idempotency-Key`.
pub(crate) struct Once(pub Tenant);

impl FromRequestParts<ApiState> for Once {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let tenant = operator_with_key(parts, api).await?;
        refuse_if_unchanged(&parts.headers)?;
        Ok(Self(tenant))
    }
}

async fn operator_with_key(parts: &mut Parts, api: &ApiState) -> ApiResult<Tenant> {
    let Operate(tenant) = Operate::from_request_parts(parts, api).await?;
    Ok(match idempotency_key(&parts.headers)? {
        Some(key) => tenant.with_idempotency_key(key),
        None => tenant,
    })
}

/// For a route that would not honour the header, although its sender relies on it.
pub(crate) fn refuse_if_unchanged(headers: &HeaderMap) -> ApiResult<()> {
    if headers.contains_key(IF_UNCHANGED) {
        return Err(Problem::bad_request("this route does not take `Stepbox-If-Unchanged`"));
    }
    Ok(())
}

/// As [`Once`], and the operation honours `Stepbox-If-Unchanged` too.
pub(crate) struct OnceIfUnchanged(pub Tenant);

impl FromRequestParts<ApiState> for OnceIfUnchanged {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let tenant = operator_with_key(parts, api).await?;
        let Some(header) = parts.headers.get(IF_UNCHANGED) else { return Ok(Self(tenant)) };
        let seen = header.to_str().ok().and_then(parse_sighting).ok_or_else(|| {
            Problem::bad_request(
                "`Stepbox-If-Unchanged` must be as in `parked 1 TIME`: a status, the writes in doubt, and the time of any last action",
            )
        })?;
        Ok(Self(Serving(&tenant).if_unchanged(seen)))
    }
}

fn parse_sighting(text: &str) -> Option<Sighting> {
    let mut words = text.split_whitespace();
    let status = words.next()?.parse().ok()?;
    let writes_in_doubt = words.next()?.parse().ok()?;
    let last_action = words.next().map(str::parse).transpose().ok()?;
    words.next().is_none().then_some(Sighting { status, writes_in_doubt, last_action })
}

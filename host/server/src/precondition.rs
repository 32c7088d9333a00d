//! Lets an operation say how its sender has seen the run.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use stepbox::Tenant;
use stepbox::serving::Serving;
use stepbox_core::machine::Sighting;
use utoipa::IntoParams;

use crate::ApiState;
use crate::caller::Once;
use crate::problem::{ApiResult, Problem};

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

/// As [`Once`], and the operation honours `Stepbox-If-Unchanged` too.
pub(crate) struct OnceIfUnchanged(pub Tenant);

impl FromRequestParts<ApiState> for OnceIfUnchanged {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let Once(tenant) = Once::from_request_parts(parts, api).await?;
        let Some(header) = parts.headers.get("stepbox-if-unchanged") else { return Ok(Self(tenant)) };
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

//! How a request names a version of a flow, a component or a plug-in.

use axum::http::StatusCode;
use serde::Deserialize;
use stepbox::Tenant;
use utoipa::IntoParams;

use crate::problem::{ApiResult, Problem};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct VersionQuery {
    /// The newest, if it is left out.
    pub version: Option<u32>,
}

impl VersionQuery {
    /// `versions` are newest first.
    pub(crate) fn choose<T>(&self, versions: Vec<T>, number_of: impl Fn(&T) -> u32) -> ApiResult<T> {
        let found = versions.into_iter().find(|version| self.version.is_none_or(|wanted| wanted == number_of(version)));
        found.ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, format!("it has no version {}", self.version.unwrap_or(0)))
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Rollback {
    /// The version to restore. It must be named, so that a request which comes twice does not undo itself.
    pub version: u32,
    /// The rollback gets 409 unless this is still the newest version.
    pub if_version: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct IfVersion {
    /// The request gets 409 unless this is still the newest version. 0 means that there is none.
    pub if_version: Option<u32>,
}

/// `tenant`, held to the request's `ifVersion` if it has one.
pub(crate) fn expecting(tenant: Tenant, version: Option<u32>) -> Tenant {
    match version {
        Some(version) => tenant.if_version(version),
        None => tenant,
    }
}

//! Who is asking, and what their role allows.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use stepbox::{Host, Identity, Role, Tenant};
use stepbox_core::text::{list, quote};

use crate::ApiState;
use crate::problem::{ApiResult, Problem};
use crate::redaction::Links;
use crate::request::header_text;

/// The tenant and the role that a request acts with.
#[derive(Debug, Clone)]
pub struct Caller {
    pub(crate) tenant: Tenant,
    pub(crate) role: Role,
    /// `plugins/NAME/OWNER`.
    pub(crate) only: Option<String>,
    /// Whether it comes from the request's bearer token, and not from an embedder.
    pub(crate) has_token: bool,
}

impl Caller {
    /// [`Tenant::acting_as`] gives the name that the history credits.
    pub fn new(tenant: Tenant, role: Role) -> Self {
        Self { tenant, role, only: None, has_token: false }
    }

    /// The author of one owner's plug-in, who can upload, read and try it, read its attempts, and do nothing else.
    pub fn for_plugin(tenant: Tenant, name: &str, owner: &str) -> Self {
        Self { only: Some(scope_of(name, owner)), ..Self::new(tenant, Role::Author) }
    }

    /// The tenant, if the caller has one of `roles` in all of it.
    pub(crate) fn with_role(self, roles: &[Role]) -> ApiResult<Tenant> {
        if let Some(only) = &self.only {
            return Err(forbidden(format!("this token is only for uploading, reading and trying {}", quote(only))));
        }
        if !roles.contains(&self.role) {
            return Err(forbidden(format!("the role `{}` may not do this; {} may", self.role, list(roles))));
        }
        Ok(self.tenant)
    }

    /// As [`Self::with_role`], but the plug-in's own author may too.
    pub(crate) fn with_role_or_plugin(self, roles: &[Role], name: &str, owner: &str) -> ApiResult<Tenant> {
        if self.only == Some(scope_of(name, owner)) { Ok(self.tenant) } else { self.with_role(roles) }
    }
}

fn scope_of(plugin: &str, owner: &str) -> String {
    format!("plugins/{plugin}/{owner}")
}

fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, detail)
}

/// The caller that an embedder put in the request's extensions, or else the holder of its bearer token.
async fn authenticate(parts: &Parts, host: &Host) -> ApiResult<Caller> {
    if let Some(caller) = parts.extensions.get::<Caller>() {
        // An embedder's sign-in may rest on a cookie, which a browser sends along with another site's request too.
        let is_cross_site = parts.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
        if is_cross_site && !parts.method.is_safe() {
            return Err(forbidden("a request from another site may change nothing"));
        }
        return Ok(caller.clone());
    }
    let token = bearer_token(&parts.headers).unwrap_or_default();
    match host.identify(token).await? {
        Some(Identity { tenant, role, only, .. }) if !token.is_empty() => {
            Ok(Caller { tenant, role, only, has_token: true })
        }
        None if !token.is_empty() && host.is_host_token(token) => {
            Err(forbidden("the host token is only for `/v1/tenants`; use a tenant's token"))
        }
        None if !token.is_empty() => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "this token is not known; it may have been revoked, or its tenant removed",
        )),
        _ => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`, with a token that a tenant's policy lists, or that its admin has made",
        )),
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// An extractor that accepts any authenticated caller. The handler must ask it for its tenant.
pub(crate) struct AnyRole(pub Caller);

impl FromRequestParts<ApiState> for AnyRole {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        authenticate(parts, &api.host).await.map(Self)
    }
}

pub(crate) const READERS: [Role; 3] = [Role::Admin, Role::Operator, Role::Viewer];
pub(crate) const UPLOADERS: [Role; 2] = [Role::Admin, Role::Author];

/// Defines an extractor that accepts only the given roles. It is a handler's first argument, so that nothing else of
/// the request is read before the caller is authorized.
macro_rules! permission {
    ($name:ident, $roles:expr) => {
        pub(crate) struct $name(pub Tenant);

        impl FromRequestParts<ApiState> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
                authenticate(parts, &api.host).await?.with_role(&$roles).map(Self)
            }
        }
    };
}

permission!(Administer, [Role::Admin]);
permission!(Upload, UPLOADERS);
permission!(Operate, [Role::Admin, Role::Operator]);
permission!(Read, READERS);
permission!(ReadComponents, Role::ALL);

/// As [`Read`], for what may quote a run's values.
pub(crate) struct ReadValues(pub Tenant, pub Links);

impl FromRequestParts<ApiState> for ReadValues {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let caller = authenticate(parts, &api.host).await?;
        let links = Links::for_role(caller.role);
        Ok(Self(caller.with_role(&READERS)?, links))
    }
}

/// An extractor that accepts only the host token.
pub(crate) struct HostOperator(pub Host);

impl FromRequestParts<ApiState> for HostOperator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        if bearer_token(&parts.headers).is_some_and(|token| !token.is_empty() && api.host.is_host_token(token)) {
            return Ok(Self(api.host.clone()));
        }
        let is_a_tenants = authenticate(parts, &api.host).await.is_ok();
        let status = if is_a_tenants { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
        Err(Problem::new(status, "this needs the host token, which the host is given in STEPBOX_HOST_TOKEN"))
    }
}

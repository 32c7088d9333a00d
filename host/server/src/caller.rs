//! Who is asking, and what their role allows.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use stepbox::{Role, Tenant};

use crate::ApiState;
use crate::problem::{ApiResult, Problem};
use crate::request::header_text;

/// The tenant and the role that a request acts with.
#[derive(Debug, Clone)]
pub struct Caller {
    tenant: Tenant,
    role: Role,
}

impl Caller {
    /// [`Tenant::acting_as`] gives the name that the history credits.
    pub fn new(tenant: Tenant, role: Role) -> Self {
        Self { tenant, role }
    }
}

/// The caller that an embedder put in the request's extensions, or else the holder of its bearer token.
fn authenticate(parts: &Parts, api: &ApiState) -> ApiResult<Caller> {
    if let Some(caller) = parts.extensions.get::<Caller>() {
        // An embedder's sign-in may rest on a cookie, which a browser sends along with another site's request too.
        let is_cross_site = parts.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site");
        if is_cross_site && !parts.method.is_safe() {
            return Err(Problem::new(StatusCode::FORBIDDEN, "a request from another site may change nothing"));
        }
        return Ok(caller.clone());
    }
    match bearer_token(parts).and_then(|token| api.host.authenticate(token)) {
        Some((tenant, role)) => Ok(Caller { tenant, role }),
        None => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`, with a token that a tenant's policy lists",
        )),
    }
}

fn bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = header_text(&parts.headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// The caller's tenant, if the caller has one of `roles`.
fn authorize(parts: &Parts, api: &ApiState, roles: &[Role]) -> ApiResult<Tenant> {
    let Caller { tenant, role } = authenticate(parts, api)?;
    if !roles.contains(&role) {
        let detail = format!("the role `{role}` may not do this; {} may", stepbox_core::text::list(roles));
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    Ok(tenant)
}

/// An extractor that accepts an authenticated caller of any role.
pub(crate) struct AnyRole(pub Tenant, pub Role);

impl FromRequestParts<ApiState> for AnyRole {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let caller = authenticate(parts, api)?;
        Ok(Self(caller.tenant, caller.role))
    }
}

/// Defines an extractor that accepts only the given roles. It is a handler's first argument, so that nothing else of
/// the request is read before the caller is authorized.
macro_rules! permission {
    ($name:ident, $roles:expr) => {
        pub(crate) struct $name(pub Tenant);

        impl FromRequestParts<ApiState> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
                authorize(parts, api, &$roles).map(Self)
            }
        }
    };
}

permission!(Administer, [Role::Admin]);
permission!(Upload, [Role::Admin, Role::Author]);
permission!(Operate, [Role::Admin, Role::Operator]);
permission!(Read, [Role::Admin, Role::Operator, Role::Viewer]);
permission!(ReadComponents, [Role::Admin, Role::Operator, Role::Viewer, Role::Author]);

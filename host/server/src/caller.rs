//! Who is asking, and what their role allows.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use stepbox::{Role, Tenant};

use crate::Api;
use crate::problem::{Answer, Problem};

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

fn identified(parts: &Parts, api: &Api) -> Answer<Caller> {
    if let Some(caller) = parts.extensions.get::<Caller>() {
        // An embedder's sign-in may rest on a cookie, which a browser sends along with another site's request too.
        if !parts.method.is_safe() && parts.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site") {
            return Err(Problem::new(StatusCode::FORBIDDEN, "a request from another site may change nothing"));
        }
        return Ok(caller.clone());
    }
    let by_token = || {
        let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let (tenant, role) = api.host.authenticate(token.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))?;
        Some(Caller { tenant, role })
    };
    by_token().ok_or_else(|| {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`, with a token that a tenant's policy lists",
        )
    })
}

/// Any caller that is known.
pub(crate) struct Anyone(pub Tenant, pub Role);

impl FromRequestParts<Api> for Anyone {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
        identified(parts, api).map(|caller| Self(caller.tenant, caller.role))
    }
}

fn allowed(parts: &Parts, api: &Api, roles: &[Role]) -> Answer<Tenant> {
    let Caller { tenant, role } = identified(parts, api)?;
    if !roles.contains(&role) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("the role `{role}` may not do this; {} may", stepbox_core::text::list(roles)),
        ));
    }
    Ok(tenant)
}

/// Each is an extractor, and the first argument of its handlers, so that nothing is read before it has passed.
macro_rules! permissions {
    ($($name:ident: $($role:ident)*;)*) => {$(
        pub(crate) struct $name(pub Tenant);

        impl FromRequestParts<Api> for $name {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, api: &Api) -> Answer<Self> {
                allowed(parts, api, &[$(Role::$role),*]).map(Self)
            }
        }
    )*};
}

permissions! {
    Administer: Admin;
    Upload: Admin Author;
    Operate: Admin Operator;
    Read: Admin Operator Viewer;
    ReadComponents: Admin Operator Viewer Author;
}

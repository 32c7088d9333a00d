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

fn allowed(parts: &Parts, api: &Api, roles: &[Role]) -> Answer<Tenant> {
    let by_token = || {
        let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let (tenant, role) = api.host.authenticate(token.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))?;
        Some(Caller { tenant, role })
    };
    let unknown = || {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "send `Authorization: Bearer TOKEN`, with a token that a tenant's policy lists",
        )
    };
    let Caller { tenant, role } = parts.extensions.get::<Caller>().cloned().or_else(by_token).ok_or_else(unknown)?;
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

//! A tenant's stored tokens and secrets.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use stepbox::serving::Serving;
use stepbox::{NewToken, Role, Secret, TokenPage};
use stepbox_sandbox::secret_in_file;
use utoipa::ToSchema;

use crate::caller::Administer;
use crate::problem::{ApiResult, Problem};
use crate::request::{self, NoOptions, Paging, Path, Query};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenRequest {
    role: Role,
    /// What histories and the audit log are to call its holder.
    name: Option<String>,
    /// `plugins/NAME/OWNER`, for an author of that plug-in alone.
    only: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct SecretList {
    secrets: Vec<Secret>,
}

/// Make a token. This answer is the only place where it is shown.
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenRequest, responses((status = 200, description = "The token.", body = NewToken)))]
pub(crate) async fn create_token(Administer(tenant): Administer, _: Query<NoOptions>, body: Body) -> ApiResult {
    let TokenRequest { role, name, only } = request::read_options(body, &tenant).await?.0;
    let token = tenant.create_token(role, name.as_deref(), only.as_deref()).await?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(token)).into_response())
}

/// List the stored tokens.
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = 200, description = "One page.", body = TokenPage)))]
pub(crate) async fn list_tokens(
    Administer(tenant): Administer,
    Query(page): Query<Paging>,
) -> ApiResult<Json<TokenPage>> {
    Ok(Json(tenant.tokens(page.cursor.as_deref(), page.limit).await?))
}

/// Revoke a stored token.
#[utoipa::path(delete, path = "/v1/tokens/{id}", params(("id" = String, Path)), responses((status = 204, description = "It no longer works.")))]
pub(crate) async fn revoke_token(
    Administer(tenant): Administer,
    Path(id): Path<String>,
    _: Query<NoOptions>,
) -> ApiResult<StatusCode> {
    tenant.revoke_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the names of the stored secrets.
#[utoipa::path(get, path = "/v1/secrets", responses((status = 200, description = "By name.", body = SecretList)))]
pub(crate) async fn list_secrets(Administer(tenant): Administer) -> ApiResult<Json<SecretList>> {
    Ok(Json(SecretList { secrets: tenant.secrets().await? }))
}

/// Store a secret. The body is its value, without any last line break. No route gives it back.
#[utoipa::path(put, path = "/v1/secrets/{name}", params(("name" = String, Path)), request_body(content = String, content_type = "text/plain"),
    responses((status = 204, description = "It is stored.")))]
pub(crate) async fn set_secret(
    Administer(tenant): Administer,
    Path(name): Path<String>,
    _: Query<NoOptions>,
    body: Body,
) -> ApiResult<StatusCode> {
    let (bytes, _memory) = request::read_body(body, &tenant, Serving::MAX_SECRET_BYTES, "a secret").await?;
    let text = str::from_utf8(&bytes).map_err(|_| Problem::bad_request("the secret is not UTF-8"))?;
    // It may have been read from a file.
    tenant.set_secret(&name, secret_in_file(text)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a stored secret.
#[utoipa::path(delete, path = "/v1/secrets/{name}", params(("name" = String, Path)), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_secret(
    Administer(tenant): Administer,
    Path(name): Path<String>,
    _: Query<NoOptions>,
) -> ApiResult<StatusCode> {
    tenant.delete_secret(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

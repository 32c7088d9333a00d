//! The keys that steps read and write.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use stepbox::{Error, KeyPage, Keys, Tenant};
use stepbox_core::text::quote;
use stepbox_sandbox::digest;
use utoipa::IntoParams;

use crate::answer::{download, respond_with};
use crate::caller::{Administer, ReadValues};
use crate::problem::{ApiResult, Problem};
use crate::request::{self, Path, Query, header_text};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Whose {
    /// `NAME/OWNER`, for the keys of an owner's plug-in.
    plugin: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyFilters {
    /// `NAME/OWNER`, for the keys of an owner's plug-in.
    plugin: Option<String>,
    prefix: Option<String>,
    /// From the page before.
    cursor: Option<String>,
    /// 100 by default, and 1,000 at most.
    limit: Option<u32>,
}

/// Describes the header that [`expected_value`] reads.
#[derive(IntoParams)]
#[into_params(names("If-Match"), parameter_in = Header)]
#[expect(dead_code, reason = "it is only for the OpenAPI document")]
struct IfMatch(
    /// The `ETag` of a GET. The change gets 412 unless the key still holds that value.
    Option<String>,
);

fn keys_of(tenant: &Tenant, plugin: Option<&str>) -> ApiResult<Keys> {
    let Some(path) = plugin else { return Ok(tenant.keys()) };
    let (name, owner) = path
        .split_once('/')
        .ok_or_else(|| Problem::bad_request(format!("`plugin` is {}, and not `NAME/OWNER`", quote(path))))?;
    Ok(tenant.plugin_keys(name, owner)?)
}

fn tag_of(value: &[u8]) -> String {
    format!("\"{}\"", digest(value))
}

fn has_changed() -> Problem {
    Problem::new(StatusCode::PRECONDITION_FAILED, "the key no longer holds the value that `If-Match` names")
}

/// The value that `If-Match` names, if the request has that header.
async fn expected_value(keys: &Keys, key: &str, headers: &HeaderMap) -> ApiResult<Option<Vec<u8>>> {
    if headers.contains_key(header::IF_NONE_MATCH) {
        return Err(Problem::bad_request("`If-None-Match` is not offered; only `If-Match` is"));
    }
    if !headers.contains_key(header::IF_MATCH) {
        return Ok(None);
    }
    match keys.get(key).await {
        Ok(value) if header_text(headers, header::IF_MATCH) == Some(&tag_of(&value)) => Ok(Some(value)),
        Ok(_) | Err(Error::NotFound(_)) => Err(has_changed()),
        Err(error) => Err(error.into()),
    }
}

fn answer(written: stepbox::Result<()>) -> ApiResult<StatusCode> {
    match written {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(Error::Conflict(_)) => Err(has_changed()),
        Err(error) => Err(error.into()),
    }
}

/// List keys, in the order of their bytes.
#[utoipa::path(get, path = "/v1/keys", params(KeyFilters), responses((status = 200, description = "One page.", body = KeyPage)))]
pub(crate) async fn list_keys(ReadValues(tenant, links): ReadValues, Query(filters): Query<KeyFilters>) -> ApiResult {
    let KeyFilters { plugin, prefix, cursor, limit } = filters;
    if prefix.iter().chain(&cursor).any(|text| links.could_be_probed_by(text)) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "a viewer cannot search within a signal link"));
    }
    let page = keys_of(&tenant, plugin.as_deref())?.list(&prefix.unwrap_or_default(), cursor.as_deref(), limit).await?;
    respond_with(&tenant, page, links).await
}

/// Read a key's value.
#[utoipa::path(get, path = "/v1/keys/{*key}", params(("key" = String, Path), Whose),
    responses((status = 200, description = "Its bytes, with an `ETag`.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn get_key(
    ReadValues(tenant, links): ReadValues,
    Path(key): Path<String>,
    Query(whose): Query<Whose>,
) -> ApiResult {
    let mut value = keys_of(&tenant, whose.plugin.as_deref())?.get(&key).await?;
    links.redact(&mut value);
    let tag = HeaderValue::try_from(tag_of(&value)).expect("a digest is ASCII");
    let mut response = download(&tenant, value).await?;
    response.headers_mut().insert(header::ETAG, tag);
    Ok(response)
}

/// Set a key to the body, serializably with the attempts under way.
#[utoipa::path(put, path = "/v1/keys/{*key}", params(("key" = String, Path), Whose, IfMatch), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 204, description = "It is on disk.")))]
pub(crate) async fn set_key(
    Administer(tenant): Administer,
    Path(key): Path<String>,
    Query(whose): Query<Whose>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<StatusCode> {
    let keys = keys_of(&tenant, whose.plugin.as_deref())?;
    let (value, _memory) = request::read_payload(body, &tenant).await?;
    let expected = expected_value(&keys, &key, &headers).await?;
    answer(keys.set(&key, value, expected.as_deref()).await)
}

/// Delete a key, if it is there.
#[utoipa::path(delete, path = "/v1/keys/{*key}", params(("key" = String, Path), Whose, IfMatch), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_key(
    Administer(tenant): Administer,
    Path(key): Path<String>,
    Query(whose): Query<Whose>,
    headers: HeaderMap,
) -> ApiResult<StatusCode> {
    let keys = keys_of(&tenant, whose.plugin.as_deref())?;
    let expected = expected_value(&keys, &key, &headers).await?;
    answer(keys.delete(&key, expected.as_deref()).await)
}

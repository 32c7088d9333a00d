//! Owners' plug-ins.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stepbox::{ComponentInfo, Plugin, PluginAttemptPage, PluginInfo, PluginPage, Role, Tenant, Trial};
use stepbox_sandbox::{Language, Script};
use utoipa::{IntoParams, ToSchema};

use crate::ApiState;
use crate::answer::{download, respond_with};
use crate::caller::{Administer, AnyRole, READERS, ReadComponents, UPLOADERS, Upload};
use crate::concurrency::Permit;
use crate::problem::{ApiResult, Problem};
use crate::redaction::Links;
use crate::request::{self, Erase, Paging, Path, Query};
use crate::versions::{IfVersion, Rollback, VersionQuery, expecting};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct PluginPath {
    /// What flows declare it as.
    name: String,
    /// Whose it is.
    owner: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct DeclaredPlugins {
    plugins: Vec<PluginInfo>,
}

/// An owner's newest upload, and all of them.
#[derive(Serialize, ToSchema)]
pub(crate) struct PluginDetails {
    name: String,
    owner: String,
    version: u32,
    #[serde(flatten)]
    info: ComponentInfo,
    versions: Vec<Plugin>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct TryOptions {
    /// It may be left out if the flows call only one.
    function: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct AttemptFilters {
    /// Only those that failed.
    failed: Option<bool>,
    /// From the page before.
    cursor: Option<String>,
}

/// The owner's own limit comes first, so that one owner cannot use up the tenant's.
fn admit(api: &ApiState, tenant: &Tenant, owner: &str) -> ApiResult<(Permit, Permit)> {
    Ok((api.owners_requests.try_acquire_for_owner(tenant, owner)?, api.plugin_requests.try_acquire(tenant)?))
}

async fn details(tenant: &Tenant, plugin: Plugin) -> ApiResult<Json<PluginDetails>> {
    let info = tenant.inspect(&plugin.digest).await?;
    let versions = tenant.plugin_versions(&plugin.name, &plugin.owner).await?;
    Ok(Json(PluginDetails { name: plugin.name, owner: plugin.owner, version: plugin.version, info, versions }))
}

/// List the plug-ins that the deployed flows declare, with what they ask of each. An owner's token gets its own.
#[utoipa::path(get, path = "/v1/plugins", responses((status = 200, description = "By name.", body = DeclaredPlugins)))]
pub(crate) async fn list_plugins(AnyRole(caller): AnyRole) -> ApiResult<Json<DeclaredPlugins>> {
    let mut plugins = caller.tenant.declared_plugins().await?;
    if let Some(scope) = &caller.only {
        plugins.retain(|plugin| scope.starts_with(&format!("plugins/{}/", plugin.name)));
        for plugin in &mut plugins {
            plugin.flows.clear();
        }
    }
    Ok(Json(DeclaredPlugins { plugins }))
}

/// List each owner's newest upload of a plug-in.
#[utoipa::path(get, path = "/v1/plugins/{name}", params(("name" = String, Path), Paging), responses((status = 200, description = "One page.", body = PluginPage)))]
pub(crate) async fn list_owners(
    ReadComponents(tenant): ReadComponents,
    Path(name): Path<String>,
    Query(page): Query<Paging>,
) -> ApiResult<Json<PluginPage>> {
    Ok(Json(tenant.plugins(&name, page.cursor.as_deref(), page.limit).await?))
}

/// Upload an owner's plug-in, which runs take from now on. For the text of a script, give the owner its extension, as in `42.ts`.
#[utoipa::path(put, path = "/v1/plugins/{name}/{owner}", params(PluginPath, IfVersion), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "It fits, and is stored.", body = PluginDetails)))]
pub(crate) async fn upload_plugin(
    AnyRole(caller): AnyRole,
    State(api): State<ApiState>,
    Path(path): Path<PluginPath>,
    Query(IfVersion { if_version }): Query<IfVersion>,
    body: Body,
) -> ApiResult<Json<PluginDetails>> {
    let PluginPath { name, owner: segment } = &path;
    let as_script = segment.rsplit_once('.').filter(|_| Language::of_file(segment).is_some());
    let authorize = |owner| caller.clone().with_role_or_plugin(&UPLOADERS, name, owner);
    let stem = as_script.map_or(segment.as_str(), |(owner, _)| owner);
    let tenant = authorize(stem).or_else(|_| authorize(segment))?;

    let policy = tenant.policy();
    let limits = &policy.rules().limits;
    let mut limit = (limits.component, "`limits.component`");
    let mut _upload = None;
    if let Some(scope) = &caller.only {
        _upload = Some(api.owners_uploads.try_acquire_for_owner(&tenant, scope)?);
        api.owners_upload_rate.take(&tenant, scope)?;
        limit = limit.min((limits.working_memory / 8, "an eighth of `limits.workingMemory`"));
    }
    let _permit = api.plugin_requests.try_acquire(&tenant)?;
    let (bytes, _memory) = request::read_body(body, &tenant, limit.0, limit.1).await?;
    // An owner may be called `shop.py`, so only text makes that an extension.
    let as_script = as_script.filter(|_| !bytes.starts_with(b"\0asm") && !Script::is_archive(&bytes));
    let (owner, extension) = as_script.map_or((segment.as_str(), None), |(owner, extension)| (owner, Some(extension)));
    let uploader = expecting(authorize(owner)?, if_version);
    details(&tenant, uploader.upload_plugin(name, owner, extension, bytes).await?).await
}

/// Show an owner's plug-in and its versions.
#[utoipa::path(get, path = "/v1/plugins/{name}/{owner}", params(PluginPath), responses((status = 200, description = "The plug-in.", body = PluginDetails)))]
pub(crate) async fn show_plugin(
    AnyRole(caller): AnyRole,
    Path(PluginPath { name, owner }): Path<PluginPath>,
) -> ApiResult<Json<PluginDetails>> {
    let tenant = caller.with_role_or_plugin(Role::ALL, &name, &owner)?;
    // An owner without one is an error, so the list is never empty.
    details(&tenant, tenant.plugin_versions(&name, &owner).await?.swap_remove(0)).await
}

/// Delete every version of an owner's plug-in, and with `erase` its keys. 409 while an unfinished run has one.
#[utoipa::path(delete, path = "/v1/plugins/{name}/{owner}", params(PluginPath, Erase), responses((status = 204, description = "It is gone.")))]
pub(crate) async fn delete_plugin(
    Administer(tenant): Administer,
    Path(PluginPath { name, owner }): Path<PluginPath>,
    Query(options): Query<Erase>,
) -> ApiResult<StatusCode> {
    tenant.delete_plugin(&name, &owner, options.erase.unwrap_or(false)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download an owner's plug-in. A script comes as a tar archive.
#[utoipa::path(get, path = "/v1/plugins/{name}/{owner}/code", params(PluginPath, VersionQuery),
    responses((status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn download_plugin(
    AnyRole(caller): AnyRole,
    State(api): State<ApiState>,
    Path(PluginPath { name, owner }): Path<PluginPath>,
    Query(query): Query<VersionQuery>,
) -> ApiResult {
    let tenant = caller.with_role_or_plugin(Role::ALL, &name, &owner)?;
    let _permits = admit(&api, &tenant, &owner)?;
    let plugin = query.choose(tenant.plugin_versions(&name, &owner).await?, |plugin| plugin.version)?;
    download(&tenant, tenant.download(&plugin.digest).await?).await
}

/// Make an earlier version of an owner's plug-in the newest again.
#[utoipa::path(post, path = "/v1/plugins/{name}/{owner}/rollback", params(PluginPath, Rollback), responses((status = 200, description = "The plug-in.", body = PluginDetails)))]
pub(crate) async fn roll_back_plugin(
    Upload(tenant): Upload,
    Path(PluginPath { name, owner }): Path<PluginPath>,
    Query(to): Query<Rollback>,
) -> ApiResult<Json<PluginDetails>> {
    let tenant = expecting(tenant, to.if_version);
    details(&tenant, tenant.roll_back_plugin(&name, &owner, to.version).await?).await
}

/// Call an owner's newest plug-in. The body is its arguments. Nothing is committed, and nothing is written outside.
#[utoipa::path(post, path = "/v1/plugins/{name}/{owner}/try", params(PluginPath, TryOptions), request_body = Option<serde_json::Value>,
    responses((status = 200, description = "Its output or its error, and its log.", body = Trial)))]
pub(crate) async fn try_plugin(
    AnyRole(caller): AnyRole,
    State(api): State<ApiState>,
    Path(PluginPath { name, owner }): Path<PluginPath>,
    Query(options): Query<TryOptions>,
    body: Body,
) -> ApiResult {
    let tenant = caller.with_role_or_plugin(&UPLOADERS, &name, &owner)?;
    let _permits = admit(&api, &tenant, &owner)?;
    let (text, _memory) = request::read_json(body, &tenant).await?;
    let arguments =
        RawValue::from_string(text).map_err(|why| Problem::bad_request(format!("the body is not JSON: {why}")))?;
    let trial = tenant.try_plugin(&name, &owner, options.function.as_deref(), &arguments).await?;
    respond_with(&tenant, trial, Links::Shown).await
}

/// List the logs and errors of an owner's plug-in, for 20 runs at a time.
#[utoipa::path(get, path = "/v1/plugins/{name}/{owner}/attempts", params(PluginPath, AttemptFilters), responses((status = 200, description = "One page.", body = PluginAttemptPage)))]
pub(crate) async fn plugin_attempts(
    AnyRole(caller): AnyRole,
    State(api): State<ApiState>,
    Path(PluginPath { name, owner }): Path<PluginPath>,
    Query(filters): Query<AttemptFilters>,
) -> ApiResult {
    let links = Links::for_role(caller.role);
    let tenant = caller.with_role_or_plugin(&READERS, &name, &owner)?;
    let _permits = admit(&api, &tenant, &owner)?;
    let page =
        tenant.plugin_attempts(&name, &owner, filters.failed.unwrap_or(false), filters.cursor.as_deref()).await?;
    respond_with(&tenant, page, links).await
}

//! The HTTP API of Stepbox, as an axum router.
//!
//! By default a request's bearer token is looked up in the tenants' policies and in the store. To use your own
//! authentication, put a [`Caller`] in the request's extensions, and no token is asked for:
//!
//! ```no_run
//! use axum::{Router, extract::Request, middleware};
//! use stepbox::{Host, Role};
//! use stepbox_server::Caller;
//!
//! # fn signed_in_tenant(_: &Request) -> Option<String> { None }
//! # fn example(host: Host) -> Router {
//! let api = stepbox_server::router(host.clone()).layer(middleware::map_request(move |mut request: Request| {
//!     if let Some(tenant) = signed_in_tenant(&request).and_then(|name| host.tenant(&name).ok()) {
//!         request.extensions_mut().insert(Caller::new(tenant, Role::Operator));
//!     }
//!     async { request }
//! }));
//! Router::new().nest("/workflows", api)
//! # }
//! ```

#![warn(missing_docs)]

mod accounts;
mod answer;
mod blobs;
mod caller;
mod components;
mod concurrency;
mod console;
mod credentials;
mod deletion;
mod events;
mod flows;
mod form;
mod hooks;
mod insight;
mod keys;
mod link_form;
mod links;
mod openapi;
mod operations;
mod plugins;
mod precondition;
mod problem;
mod published;
mod recordings;
mod redaction;
mod refusal_log;
mod request;
mod runs;
mod schedules;
mod tenants;
mod versions;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use stepbox::Host;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::caller::Caller;
use self::concurrency::{ConcurrencyLimit, OwnersRate};
use self::problem::Problem;
use self::refusal_log::RefusalLog;

/// What all handlers share.
#[derive(Clone)]
struct ApiState {
    host: Host,
    /// Each upload holds a whole component in memory while it waits for the compiler.
    uploads: Arc<ConcurrencyLimit>,
    /// Each exploration can take a thread for a second.
    explorations: Arc<ConcurrencyLimit>,
    /// Each can read a run's whole history, or count many runs.
    summaries: Arc<ConcurrencyLimit>,
    /// Each has a timer, and hears of each of its run's commits.
    streams: Arc<ConcurrencyLimit>,
    /// Each holds some megabytes of a blob.
    blob_uploads: Arc<ConcurrencyLimit>,
    blob_downloads: Arc<ConcurrencyLimit>,
    /// Uploads, downloads, tries and lists of attempts: of one owner, and of all together.
    owners_requests: Arc<ConcurrencyLimit>,
    plugin_requests: Arc<ConcurrencyLimit>,
    /// For owners' own tokens. An upload holds memory and the compiler, and leaves an entry in the audit log.
    owners_uploads: Arc<ConcurrencyLimit>,
    owners_upload_rate: Arc<OwnersRate>,
    hook_refusals: Arc<RefusalLog>,
}

/// Every route under `/v1`, with `/healthz`, `/readyz`, `/openapi.json` and the console at `/console/`. Metrics are not
/// among them, since they name tenants: serve [`Host::metrics`] where only operators reach it.
pub fn router(host: Host) -> Router {
    let (router, document) = documented_routes().split_for_parts();
    let document = axum::body::Bytes::from(openapi::complete(document));
    let state = ApiState {
        host,
        uploads: ConcurrencyLimit::new("uploads", 8),
        explorations: ConcurrencyLimit::new("explorations", 2),
        summaries: ConcurrencyLimit::new("overviews and charts", 32),
        streams: ConcurrencyLimit::new("event streams", 1000),
        blob_uploads: ConcurrencyLimit::new("uploads of blobs", 32),
        blob_downloads: ConcurrencyLimit::new("downloads of blobs", 128),
        owners_requests: ConcurrencyLimit::new("requests for plug-ins", 4),
        plugin_requests: ConcurrencyLimit::new("requests for plug-ins", 64),
        owners_uploads: ConcurrencyLimit::new("upload", 1),
        owners_upload_rate: OwnersRate::new("uploads", 20),
        hook_refusals: Arc::default(),
    };
    router
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], document)))
        .merge(console::routes())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route; `/openapi.json` lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take this method")
        })
        .with_state(state)
}

fn documented_routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        // The host and its tenants.
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(tenants::list_tenants))
        .routes(routes!(tenants::store_tenant, tenants::show_tenant, tenants::delete_tenant))
        // Tokens, secrets and accounts.
        .routes(routes!(insight::whoami))
        .routes(routes!(credentials::create_token, credentials::list_tokens))
        .routes(routes!(credentials::revoke_token))
        .routes(routes!(credentials::list_secrets))
        .routes(routes!(credentials::set_secret, credentials::delete_secret))
        .routes(routes!(accounts::usage))
        .routes(routes!(accounts::audit))
        // Components and plug-ins.
        .routes(routes!(components::list_components))
        .routes(routes!(components::upload, components::show_component, components::delete_component))
        .routes(routes!(components::preview_component))
        .routes(routes!(components::download_component))
        .routes(routes!(plugins::list_plugins))
        .routes(routes!(plugins::list_owners))
        .routes(routes!(plugins::upload_plugin, plugins::show_plugin, plugins::delete_plugin))
        .routes(routes!(plugins::download_plugin))
        .routes(routes!(plugins::roll_back_plugin))
        .routes(routes!(plugins::try_plugin))
        .routes(routes!(plugins::plugin_attempts))
        // Flows.
        .routes(routes!(flows::list_flows))
        .routes(routes!(flows::deploy, flows::show_flow, flows::delete_flow))
        .routes(routes!(flows::preview_flow))
        .routes(routes!(flows::roll_back_flow))
        .routes(routes!(flows::pause_flow))
        .routes(routes!(flows::unpause_flow))
        .routes(routes!(insight::graph))
        .routes(routes!(insight::endings))
        .routes(routes!(insight::effects))
        .routes(routes!(insight::activity))
        // Runs.
        .routes(routes!(runs::start))
        .routes(routes!(runs::list_runs, deletion::delete_runs))
        .routes(routes!(runs::show_run, deletion::delete_run))
        .routes(routes!(runs::steps))
        .routes(routes!(events::events))
        .routes(routes!(insight::overview))
        .routes(routes!(insight::attention))
        .routes(routes!(recordings::show_recording))
        .routes(routes!(recordings::download_recorded_code))
        .routes(routes!(recordings::download_recorded_engine))
        .routes(routes!(operations::cancel))
        .routes(routes!(operations::resume))
        .routes(routes!(operations::resume_all))
        .routes(routes!(operations::resolve))
        .routes(routes!(operations::rerun))
        .routes(routes!(operations::signal))
        .routes(routes!(operations::cancel_runs))
        .routes(routes!(operations::dismiss))
        // What starts or wakes a run.
        .routes(routes!(hooks::hook, hooks::handshake))
        .routes(routes!(links::form, links::deliver))
        .routes(routes!(published::publish_event, published::list_events))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(schedules::set_schedule, schedules::show_schedule, schedules::delete_schedule))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::unpause_schedule))
        // Steps' data.
        .routes(routes!(keys::list_keys))
        .routes(routes!(keys::get_key, keys::set_key, keys::delete_key))
        .routes(routes!(blobs::upload_blob))
        .routes(routes!(blobs::download_blob))
}

/// Whether the server answers.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It does.", body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether the host can take work: its store answers, and it is not stopping.
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "It can.", body = String), (status = 503, description = "It cannot.", body = String)))]
async fn readiness(State(api): State<ApiState>) -> (StatusCode, &'static str) {
    // The cause may name the database, and this route needs no token.
    match api.host.check_ready().await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the host is stopping, or its store does not answer\n"),
    }
}

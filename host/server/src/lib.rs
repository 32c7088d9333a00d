//! The HTTP API of Stepbox, as an axum router.
//!
//! By default a request's bearer token is looked up in the tenants' policies. To use your own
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

mod answer;
mod blobs;
mod caller;
mod catalog;
mod concurrency;
mod console;
mod deletion;
mod events;
mod form;
mod hooks;
mod insight;
mod links;
mod openapi;
mod operations;
mod problem;
mod request;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use stepbox::Host;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::caller::Caller;
use self::concurrency::ConcurrencyLimit;
use self::problem::Problem;

/// What all handlers share.
#[derive(Clone)]
struct ApiState {
    host: Host,
    /// Each upload holds a whole component in memory while it waits for the compiler.
    uploads: Arc<ConcurrencyLimit>,
    /// Each exploration can take a thread for a second.
    explorations: Arc<ConcurrencyLimit>,
    /// Each has a timer, and hears of each of its run's commits.
    streams: Arc<ConcurrencyLimit>,
    /// Each holds some megabytes of a blob.
    blob_uploads: Arc<ConcurrencyLimit>,
    blob_downloads: Arc<ConcurrencyLimit>,
}

/// Every route under `/v1`, with `/healthz`, `/openapi.json` and the console at `/console/`. Metrics are not
/// among them, since they name tenants: serve [`Host::metrics`] where only operators reach it.
pub fn router(host: Host) -> Router {
    let (router, document) = OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(catalog::list_components))
        .routes(routes!(catalog::upload, catalog::show_component, catalog::delete_component))
        .routes(routes!(catalog::list_flows))
        .routes(routes!(catalog::deploy, catalog::show_flow, catalog::delete_flow))
        .routes(routes!(blobs::upload_blob))
        .routes(routes!(blobs::download_blob))
        .routes(routes!(runs::start))
        .routes(routes!(runs::list_runs, deletion::delete_runs))
        .routes(routes!(runs::show_run, deletion::delete_run))
        .routes(routes!(runs::steps))
        .routes(routes!(events::events))
        .routes(routes!(operations::cancel))
        .routes(routes!(operations::resume))
        .routes(routes!(operations::resume_all))
        .routes(routes!(operations::resolve))
        .routes(routes!(operations::rerun))
        .routes(routes!(operations::signal))
        .routes(routes!(links::form, links::deliver))
        .routes(routes!(hooks::hook, hooks::handshake))
        .routes(routes!(insight::whoami))
        .routes(routes!(insight::attention))
        .routes(routes!(insight::graph))
        .routes(routes!(insight::endings))
        .split_for_parts();
    let document = axum::body::Bytes::from(openapi::complete(document));
    let state = ApiState {
        host,
        uploads: Arc::new(ConcurrencyLimit::new("uploads", 8)),
        explorations: Arc::new(ConcurrencyLimit::new("explorations", 2)),
        streams: Arc::new(ConcurrencyLimit::new("event streams", 1000)),
        blob_uploads: Arc::new(ConcurrencyLimit::new("uploads of blobs", 32)),
        blob_downloads: Arc::new(ConcurrencyLimit::new("downloads of blobs", 128)),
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

/// Whether the server answers.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It does.", body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

//! The console: static files that call the API with the operator's token. No cookie is set, so another site's
//! request carries no authority.

use axum::Router;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

/// Trusted types make the browser refuse any text that a script would pass off as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

/// A file of the console, compiled into the program.
struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        Asset { name: $name, content_type: $content_type, text: include_str!(concat!("../console/", $name)) }
    };
}

const ASSETS: &[Asset] = &[
    asset!("index.html", "text/html; charset=utf-8"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("actions.js", JAVASCRIPT),
    asset!("api.js", JAVASCRIPT),
    asset!("app.js", JAVASCRIPT),
    asset!("attention.js", JAVASCRIPT),
    asset!("components.js", JAVASCRIPT),
    asset!("dom.js", JAVASCRIPT),
    asset!("flows.js", JAVASCRIPT),
    asset!("form.js", JAVASCRIPT),
    asset!("graph.js", JAVASCRIPT),
    asset!("run.js", JAVASCRIPT),
    asset!("runs.js", JAVASCRIPT),
];

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/console", get(Redirect::temporary("console/")));
    for asset in ASSETS {
        let path = match asset.name {
            "index.html" => "/console/".to_owned(),
            name => format!("/console/{name}"),
        };
        let headers = [
            (header::CONTENT_TYPE, asset.content_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router = router.route(&path, get((headers, asset.text)));
    }
    router
}

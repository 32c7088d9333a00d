//! The console: static files that call the API with the operator's token. No cookie is set, so another site's
//! request carries no authority.

use axum::Router;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

/// Trusted types make the browser refuse any text that a script would pass off as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal)*;)*) => { [$($(($name, $kind, include_str!(concat!("../console/", $name))),)*)*] };
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "text/html; charset=utf-8": "index.html";
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "actions.js" "api.js" "app.js" "attention.js" "components.js" "dom.js" "flows.js" "form.js" "graph.js" "run.js" "runs.js";
    };
    files.into_iter().fold(
        Router::new().route("/console", get(Redirect::temporary("console/"))),
        |router, (name, kind, text)| {
            let headers = [
                (header::CONTENT_TYPE, kind),
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "no-referrer"),
                (header::CACHE_CONTROL, "no-cache"),
            ];
            router.route(&format!("/console/{}", name.trim_end_matches("index.html")), get((headers, text)))
        },
    )
}

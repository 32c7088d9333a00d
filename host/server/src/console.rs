//! The console: static files that call the API with the operator's token. No cookie is set, so another site's
//! request carries no authority.

use axum::Router;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

/// Trusted types make the browser refuse any text that a script would pass off as markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The names of files under `console/`, each with its text.
macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "style.css",
    "icon.svg",
    "app.js",
    "flow/changes.js",
    "flow/chart.js",
    "flow/code.js",
    "flow/editor.js",
    "flow/endings.js",
    "flow/graph.js",
    "flow/layout.js",
    "flow/operations.js",
    "flow/start.js",
    "lib/action.js",
    "lib/api.js",
    "lib/change.js",
    "lib/dialog.js",
    "lib/dom.js",
    "lib/drafts.js",
    "lib/form.js",
    "lib/format.js",
    "lib/json.js",
    "lib/load.js",
    "lib/paging.js",
    "lib/read.js",
    "lib/route.js",
    "lib/session.js",
    "lib/toast.js",
    "lib/typed.js",
    "lib/values.js",
    "lib/widgets.js",
    "pages/access.js",
    "pages/attention.js",
    "pages/audit.js",
    "pages/blobs.js",
    "pages/components.js",
    "pages/deploy.js",
    "pages/events.js",
    "pages/flow.js",
    "pages/flows.js",
    "pages/keys.js",
    "pages/owner.js",
    "pages/plugins.js",
    "pages/queues.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "pages/upload.js",
    "pages/usage.js",
    "run/attempt.js",
    "run/bulk.js",
    "run/decisions.js",
    "run/history.js",
    "run/operations.js",
    "run/plan.js",
    "run/words.js",
];

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/console", get(Redirect::temporary("console/")));
    for &(name, text) in FILES {
        let path = match name {
            "index.html" => "/console/".to_owned(),
            name => format!("/console/{name}"),
        };
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router = router.route(&path, get((headers, text)));
    }
    router
}

//! A run's commits as server-sent events.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use stepbox::serving::{Serving, Update};
use stepbox::{Host, Role, Tenant};

use crate::ApiState;
use crate::caller::{AnyRole, READERS, bearer_token};
use crate::problem::ApiResult;
use crate::redaction::Links;
use crate::request::Path;

/// The bytes of one event. They are put together here, and not by axum, which would copy the JSON and so end its
/// charge to the tenant while it waits to be sent. Compact JSON has no line break.
fn frames(update: Update, links: Links) -> Vec<Bytes> {
    let (opening, mut json) = match update {
        Update::Run(json) => ("event: run\ndata: ", json),
        Update::Change(json) => ("event: change\ndata: ", json),
        Update::Nothing => return vec![":\n\n".into()],
    };
    links.redact(json.as_mut());
    vec![opening.into(), Bytes::from_owner(json), "\n\n".into()]
}

/// Follow a run: a `run` event with all of it, a `change` for each commit on this host, and a further `run` after
/// a quiet second in which it has changed, and when it has ended. The stream also ends with its token.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, description = "The stream.", content_type = "text/event-stream")))]
pub(crate) async fn events(
    AnyRole(caller): AnyRole,
    State(api): State<ApiState>,
    Path(id): Path<String>,
    request: HeaderMap,
) -> ApiResult {
    let (role, links) = (caller.role, Links::for_role(caller.role));
    let token = bearer_token(&request).filter(|_| caller.has_token).map(String::from);
    let tenant = caller.with_role(&READERS)?;
    let permit = api.streams.try_acquire(&tenant)?;
    let mut follower = Serving(&tenant).follow(&id)?;
    let first = follower.next().await?;
    let rest = stream::unfold((follower, permit), |(mut follower, permit)| async move {
        // The status line has been sent, so ending the stream is the only way to report a failed read.
        let update = follower.next().await.ok()??;
        Some((update, (follower, permit)))
    });
    let updates = stream::iter(first).chain(rest.take_until(revoked(api.host, tenant, token, role)));
    let body = updates.flat_map(move |update| stream::iter(frames(update, links))).map(Ok::<_, Infallible>);
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(body)).into_response())
}

/// Resolves once `token` no longer has `role` in `tenant`, or that cannot be told.
async fn revoked(host: Host, tenant: Tenant, token: Option<String>, role: Role) {
    let Some(token) = token else { return std::future::pending().await };
    let mut changes = Serving(&tenant).watch_tokens();
    while let Ok(Some(identity)) = host.identify(&token).await
        && identity.tenant.name() == tenant.name()
        && identity.role == role
        && changes.changed().await.is_ok()
    {}
}

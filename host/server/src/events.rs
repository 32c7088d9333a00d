//! A run's commits as server-sent events.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use stepbox::serving::{Serving, Update};

use crate::ApiState;
use crate::caller::Read;
use crate::problem::ApiResult;
use crate::request::Path;

/// The bytes of one event. They are put together here, and not by axum, which would copy the JSON and so end its
/// charge to the tenant while it waits to be sent. Compact JSON has no line break.
fn frames(update: Update) -> Vec<Bytes> {
    let (opening, json) = match update {
        Update::Run(json) => ("event: run\ndata: ", json),
        Update::Change(json) => ("event: change\ndata: ", json),
        Update::Nothing => return vec![":\n\n".into()],
    };
    vec![opening.into(), Bytes::from_owner(json), "\n\n".into()]
}

/// Follow a run: a `run` event with all of it, a `change` for each commit on this host, and a further `run` after
/// a quiet second in which it has changed, and when it has ended.
#[utoipa::path(get, path = "/v1/runs/{id}/events", params(("id" = String, Path)), responses((status = 200, description = "The stream.", content_type = "text/event-stream")))]
pub(crate) async fn events(Read(tenant): Read, State(api): State<ApiState>, Path(id): Path<String>) -> ApiResult {
    let permit = api.streams.try_acquire(&tenant)?;
    let mut follower = Serving(&tenant).follow(&id)?;
    let first = follower.next().await?;
    let rest = stream::unfold((follower, permit), |(mut follower, permit)| async move {
        // The status line has been sent, so ending the stream is the only way to report a failed read.
        let update = follower.next().await.ok()??;
        Some((update, (follower, permit)))
    });
    let body = stream::iter(first).chain(rest).flat_map(|update| stream::iter(frames(update))).map(Ok::<_, Infallible>);
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(body)).into_response())
}

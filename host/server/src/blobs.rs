//! Uploading and downloading blobs, as streams.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Serialize;
use stepbox_core::blob::OCTET_STREAM;
use stepbox_core::body::{FORM, media_type};
use tokio::time::Instant;
use tokio_util::io::StreamReader;
use utoipa::ToSchema;

use crate::ApiState;
use crate::answer::RUN_NOTHING;
use crate::caller::{Operate, Read};
use crate::problem::{ApiResult, Problem};
use crate::request::{Path, header_text, next_frame_deadline};

/// A value of the type `blob`.
#[derive(Serialize, ToSchema)]
pub(crate) struct BlobHandle {
    /// `sha256:` and the hash of the bytes.
    blob: String,
    size: u64,
    #[serde(rename = "type")]
    media_type: String,
}

/// Store the body as a blob, with the request's `Content-Type`. One that no run has used is kept for a day.
#[utoipa::path(post, path = "/v1/blobs", request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is stored. This is its handle.", body = BlobHandle)))]
pub(crate) async fn upload_blob(
    Operate(tenant): Operate,
    State(api): State<ApiState>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<BlobHandle>> {
    let _permit = api.blob_uploads.try_acquire(&tenant)?;
    let limit = tenant.policy().rules().limits.blob;
    if body.size_hint().lower() > limit {
        let detail = format!("the body is larger than the {limit} bytes that `limits.blob` allows");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "a blob is stored as it is sent, so send no `Content-Encoding`",
        ));
    }
    let is_slow = Arc::new(AtomicBool::new(false));
    let contents = StreamReader::new(timed(body, is_slow.clone()));
    let blob = match tenant.upload_blob(&media_type_of(&headers)?, contents).await {
        Err(_) if is_slow.load(Ordering::Relaxed) => {
            return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"));
        }
        uploaded => uploaded?,
    };
    Ok(Json(BlobHandle { blob: blob.digest(), size: blob.size(), media_type: blob.media_type().into() }))
}

fn media_type_of(headers: &HeaderMap) -> ApiResult<String> {
    let content_type = headers.get(header::CONTENT_TYPE).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let content_type = content_type.unwrap_or_default();
    match media_type(&content_type).as_str() {
        "multipart/form-data" => {
            Err(Problem::bad_request("send the file itself as the body, and not a form that has it"))
        }
        // curl sends this unless it is told otherwise.
        FORM => Ok(String::new()),
        _ => Ok(content_type.into()),
    }
}

/// The body, within the times that any other has. The time that the store takes is not held against it.
fn timed(body: Body, is_slow: Arc<AtomicBool>) -> impl Stream<Item = io::Result<Bytes>> + Send {
    let start = (body.into_data_stream(), std::time::Duration::ZERO, 0);
    stream::try_unfold(start, move |(mut chunks, waited, received)| {
        let is_slow = is_slow.clone();
        async move {
            let began = Instant::now() - waited;
            let Ok(chunk) = tokio::time::timeout_at(next_frame_deadline(began, received), chunks.try_next()).await
            else {
                is_slow.store(true, Ordering::Relaxed);
                return Err(io::ErrorKind::TimedOut.into());
            };
            let Some(chunk) = chunk.map_err(io::Error::other)? else { return Ok(None) };
            let received = received + chunk.len();
            Ok(Some((chunk, (chunks, began.elapsed(), received))))
        }
    })
}

/// Download a blob, or one `Range` of it. It comes as an attachment, which no browser shows as a page.
#[utoipa::path(get, path = "/v1/blobs/{digest}", params(("digest" = String, Path)), responses(
    (status = 200, description = "Its bytes.", body = String, content_type = "application/octet-stream"),
    (status = 206, description = "The range that was asked for.", body = String, content_type = "application/octet-stream")))]
pub(crate) async fn download_blob(
    Read(tenant): Read,
    State(api): State<ApiState>,
    Path(digest): Path<String>,
    request: HeaderMap,
) -> ApiResult {
    let permit = api.blob_downloads.try_acquire(&tenant)?;
    let contents = tenant.blob(&digest).await?;
    let size = contents.size();
    let tag = format!("\"{}\"", digest.to_ascii_lowercase());
    let range = match wanted_range(&request, &tag, size) {
        Ok(range) => range,
        Err(problem) => return Ok(([(header::CONTENT_RANGE, format!("bytes */{size}"))], problem).into_response()),
    };
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let content_range = range
        .as_ref()
        .map(|range| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    let range = range.unwrap_or(0..size);
    let headers = [
        (header::CONTENT_TYPE, OCTET_STREAM.to_owned()),
        (header::CONTENT_DISPOSITION, "attachment".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_SECURITY_POLICY, RUN_NOTHING.into()),
        (header::CACHE_CONTROL, "private".into()),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::ETAG, tag),
    ];

    let mut chunks = contents.read(range);
    // A fault at the start can still be told. A later one can only cut the answer short.
    let first = chunks.try_next().await?;
    let rest = chunks.inspect_err(move |error| {
        let _until_the_end = &permit;
        tracing::error!(%error, "a download was cut short");
    });
    Ok((status, headers, content_range, Body::from_stream(stream::iter(first.map(Ok)).chain(rest))).into_response())
}

/// `None` for the whole. RFC 9110 lets a server pass over a `Range` that it cannot read, or that has several.
fn wanted_range(request: &HeaderMap, tag: &str, size: u64) -> ApiResult<Option<Range<u64>>> {
    let is_current = request.get(header::IF_RANGE).is_none_or(|wanted| wanted == tag);
    let asked = header_text(request, header::RANGE).filter(|_| is_current);
    let Some(Ok(ranges)) = asked.map(http_range_header::parse_range_header) else { return Ok(None) };
    match ranges.validate(size).as_deref() {
        Ok([only]) => Ok(Some(*only.start()..only.end() + 1)),
        Err(_) if asked.is_some_and(|text| !text.contains(',')) => {
            Err(Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("the blob has {size} bytes")))
        }
        _ => Ok(None),
    }
}

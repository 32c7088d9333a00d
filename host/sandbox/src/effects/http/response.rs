//! Reads a response, whole or into a blob, and puts it in the form that a guest can use.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{self, HeaderMap, HeaderName};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use stepbox_core::blob::check_media_type;
use stepbox_core::failure::Failure;

use super::Request;
use super::client::AnswerBody;
use super::timeouts::{READ_TIMEOUT, within};
use crate::context::Attempt;
use crate::effects::{run_blocking, unreachable};

/// Decoding makes a piece up to a thousand times as large.
const GZIP_PIECE_BYTES: usize = 1 << 10;

pub(super) async fn read_whole(
    attempt: &Attempt,
    request: &Request,
    response: Response<AnswerBody>,
    between_bytes_timeout: Option<Duration>,
) -> Result<Response<Bytes>, Failure> {
    let (mut head, mut stream) = response.into_parts();
    let what = format!("the answer to {}", request.target());

    let mut body = Vec::new();
    while let Some(frame) = within(between_bytes_timeout, READ_TIMEOUT, request, stream.frame()).await? {
        let frame = frame.map_err(|why| unreachable(&*why, &request.peer()))?;
        if let Some(chunk) = frame.data_ref() {
            attempt.check_payload(&what, body.len() + chunk.len()).map_err(|mut failure| {
                failure.message += "; `as: blob` or `download` keeps a larger one";
                failure
            })?;
            body.extend_from_slice(chunk);
        }
    }

    let must_decode = must_decode(request, &head) && !body.is_empty();
    let mut body = Bytes::from(body);
    // One byte more than is allowed shows that the body is too large.
    if must_decode && let Some(decoded) = gunzip(body.clone(), attempt.payload_limit() + 1).await? {
        attempt.check_payload(&what, decoded.len())?;
        body = decoded.into();
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
    }
    convert_retry_after_to_seconds(&mut head.headers, SystemTime::now());
    Ok(Response::from_parts(head, body))
}

/// The response has the blob among its extensions, and no body.
pub(super) async fn read_into_blob(
    attempt: &Attempt,
    request: &Request,
    response: Response<AnswerBody>,
) -> Result<Response<Bytes>, Failure> {
    let (mut head, mut stream) = response.into_parts();
    let limit = attempt.context.access.policy().limits.blob;
    if stream.size_hint().lower() > limit {
        let message =
            format!("the answer to {} is larger than the {limit} bytes that `limits.blob` allows", request.target());
        return Err(Failure::permanent("too-large", message));
    }
    let media_type =
        head.headers.get(header::CONTENT_TYPE).and_then(|value| check_media_type(value.to_str().ok()?).ok());
    let mut writer = attempt.begin_blob(&media_type.unwrap_or_default())?;
    let mut decoder = (must_decode(request, &head) && !stream.is_end_stream())
        .then(|| flate2::write::MultiGzDecoder::new(Vec::new()));
    let not_gzip =
        |why| Failure::temporary("unreachable", format!("the answer to {} is not valid gzip: {why}", request.target()));

    while let Some(frame) = stream.frame().await {
        let Ok(chunk) = frame.map_err(|why| unreachable(&*why, &request.peer()))?.into_data() else { continue };
        let Some(decoder) = &mut decoder else {
            writer.write(&chunk).await?;
            continue;
        };
        for piece in chunk.chunks(GZIP_PIECE_BYTES) {
            decoder.write_all(piece).map_err(not_gzip)?;
            writer.write(&std::mem::take(decoder.get_mut())).await?;
        }
    }
    if let Some(decoder) = decoder {
        writer.write(&decoder.finish().map_err(not_gzip)?).await?;
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.remove(header::CONTENT_LENGTH);
    }
    head.extensions.insert(attempt.finish_blob(writer).await?);
    convert_retry_after_to_seconds(&mut head.headers, SystemTime::now());
    Ok(Response::from_parts(head, Bytes::new()))
}

/// A guest that chose encodings decodes them itself, and a part of a gzip stream cannot be decoded.
fn must_decode(request: &Request, head: &http::response::Parts) -> bool {
    is_gzip(&head.headers)
        && !request.headers.contains_key(header::ACCEPT_ENCODING)
        && head.status != StatusCode::PARTIAL_CONTENT
}

/// Whether gzip is the body's only encoding.
fn is_gzip(headers: &HeaderMap) -> bool {
    let encodings: Vec<_> = headers.get_all(header::CONTENT_ENCODING).iter().collect();
    let [encoding] = encodings[..] else { return false };
    encoding.as_bytes().eq_ignore_ascii_case(b"gzip") || encoding.as_bytes().eq_ignore_ascii_case(b"x-gzip")
}

/// `None` if it is not valid gzip. That is no failure, since the status may be all that the guest needs.
async fn gunzip(compressed: Bytes, max_bytes: u64) -> Result<Option<Vec<u8>>, Failure> {
    run_blocking(move || {
        let mut decoded = Vec::new();
        let is_valid = MultiGzDecoder::new(&compressed[..]).take(max_bytes).read_to_end(&mut decoded).is_ok();
        Ok(is_valid.then_some(decoded))
    })
    .await
}

/// `Retry-After` is a number of seconds or a date. Guests get seconds, since some have no clock.
fn convert_retry_after_to_seconds(headers: &mut HeaderMap, now: SystemTime) {
    let Some(retry_at) = read_date(headers, &header::RETRY_AFTER) else { return };
    // The date is by the server's clock, which may differ from ours.
    let sent_at = read_date(headers, &header::DATE).unwrap_or(now);
    let wait = retry_at.duration_since(sent_at).unwrap_or(Duration::ZERO);
    let seconds = u32::try_from(wait.as_millis().div_ceil(1000)).unwrap_or(u32::MAX);
    headers.insert(header::RETRY_AFTER, seconds.into());
}

fn read_date(headers: &HeaderMap, name: &HeaderName) -> Option<SystemTime> {
    let text = headers.get(name)?.to_str().ok()?;
    httpdate::parse_http_date(text).ok()
}

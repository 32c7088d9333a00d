//! The `http` step: its arguments to a request, and the response to its output.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use http::header;
use stepbox_core::blob::{Blob, OCTET_STREAM};
use stepbox_core::body;
use stepbox_core::failure::{Failure, class_of_status};
use stepbox_core::flow::http::{BLOB_KEY, BYTES_KEY, HttpCall};
use stepbox_core::json::Json;
use stepbox_core::text::{cut, quote};
use stepbox_core::types::Type;
use stepbox_core::value::{self, MAX_DEPTH};
use url::form_urlencoded::Serializer;

use super::body::{Body, FormValue};
use super::request::Keep;
use super::{Interface, Request, exchange};
use crate::access::Access;
use crate::context::Attempt;
use crate::effects::invalid;

/// How much of a refusal's body its failure keeps.
const MAX_DETAIL_BYTES: usize = 2 << 10;
/// How much of it the message has.
const MAX_REASON_BYTES: usize = 200;

/// The response, if its status counts as a success.
pub(crate) async fn send(call: &HttpCall, attempt: &Attempt) -> Result<Response<Bytes>, Failure> {
    let request = request(call, attempt)?;
    let target = request.target();
    let interface = if call.is_read() { Interface::HttpRead } else { Interface::HttpWrite };
    let mut response = exchange(attempt, request, interface).await?;
    let status = response.status().as_u16();
    if !call.is_read() && matches!(status, 301 | 307 | 308) {
        let message = format!("{target} was answered {status} with no `Location`, so the write was not made");
        return Err(Failure::permanent("redirected", message));
    }
    if status < 400 && call.keeps_blob() {
        super::keep_blob(attempt, &mut response).await?;
    }
    if status < 400 || call.accept.contains(&status) {
        return Ok(response);
    }
    Err(refusal(&target, &response, &attempt.context.access))
}

fn request(call: &HttpCall, attempt: &Attempt) -> Result<Request, Failure> {
    let args = &attempt.context.spec.args;
    let headers = pairs(args, "headers")?;
    let headers = headers.iter().map(|(name, value)| (*name, value.as_bytes()));
    let mut request =
        Request::new(&call.method, args["url"].as_str().unwrap_or_default(), headers, body_of(attempt, args)?)?;
    request.add_to_query(&pairs(args, "query")?)?;
    if call.keeps_blob() {
        request.keep = Keep::SuccessAsBlob;
    }
    Ok(request)
}

fn pairs<'a>(args: &'a Json, key: &str) -> Result<Vec<(&'a str, String)>, Failure> {
    body::pairs(&args[key]).map_err(|why| invalid(format!("in `{key}`: {why}")))
}

fn body_of(attempt: &Attempt, args: &Json) -> Result<Body, Failure> {
    let (media_type, content) = if let Some(json) = args.get("json") {
        (body::JSON, json.to_string().into_bytes())
    } else if args.get("form").is_some() {
        (body::FORM, Serializer::new(String::new()).extend_pairs(pairs(args, "form")?).finish().into_bytes())
    } else if let Some(bytes) = args[BYTES_KEY].as_str() {
        (OCTET_STREAM, BASE64_STANDARD.decode(bytes).map_err(|_| invalid("the body is not bytes"))?)
    } else if let Some(text) = args.get("body") {
        refuse_handle("body", text)?;
        (body::TEXT, value::print(text).into_bytes())
    } else if let Some(handle) = args.get(BLOB_KEY) {
        return Ok(Body::of_blob(attempt.given_blob(handle)?));
    } else if let Some(parts) = args["multipart"].as_array() {
        return multipart(attempt, parts);
    } else {
        return Ok(Body::default());
    };
    let mut body = Body::of_bytes(content);
    body.media_type = Some(media_type.into());
    Ok(body)
}

/// Sending its JSON in place of the file would look like a success.
fn refuse_handle(key: &str, value: &Json) -> Result<(), Failure> {
    let first = value.as_array().and_then(|items| items.first()).unwrap_or(value);
    if Blob::from_json(first).is_ok() {
        let message =
            format!("{} has the type `json`, so it cannot send a blob; declare that value as `blob`", quote(key));
        return Err(Failure::defect("type-mismatch", message));
    }
    Ok(())
}

fn multipart(attempt: &Attempt, parts: &[Json]) -> Result<Body, Failure> {
    let mut fields = Vec::new();
    for part in parts {
        for (name, value) in part["text"].as_object().into_iter().flat_map(|fields| fields.iter()) {
            refuse_handle(name, value)?;
        }
        let texts = body::pairs(&part["text"]).map_err(|why| invalid(format!("in `multipart`: {why}")))?;
        fields.extend(texts.into_iter().map(|(name, text)| (name.to_owned(), FormValue::Text(text))));
        let name = part["name"].as_str().unwrap_or_default();
        let mut files = Vec::new();
        attempt.given_files(&part["files"], name, &mut files)?;
        fields.extend(files.into_iter().map(|file| (name.to_owned(), FormValue::File(file))));
    }
    Ok(Body::of_form(fields))
}

fn refusal(target: &str, response: &Response<Bytes>, access: &Access) -> Failure {
    let status = response.status().as_u16();

    // Masked before it is cut, since half of a secret would not be recognised.
    let mut body = String::from_utf8_lossy(&response.body()[..response.body().len().min(8 * MAX_DETAIL_BYTES)]).into();
    access.mask(&mut body);
    let mut message = format!("{target} was answered {status}");
    let reason = body.split_whitespace().collect::<Vec<_>>().join(" ");
    // A page's first lines say nothing.
    if !reason.is_empty() && !reason.starts_with('<') {
        message += &format!(": {}", cut(reason, MAX_REASON_BYTES));
    }
    let mut failure = Failure::new(class_of_status(status), format!("http-{status}"), message);
    if !body.is_empty() {
        failure = failure.with_detail(cut(body, MAX_DETAIL_BYTES));
    }
    match header_text(response, &header::RETRY_AFTER).and_then(|seconds| seconds.trim().parse().ok()) {
        Some(seconds) => failure.retry_after(Duration::from_secs(seconds)),
        None => failure,
    }
}

fn header_text<'r>(response: &'r Response<Bytes>, name: &header::HeaderName) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

fn content_type(response: &Response<Bytes>) -> &str {
    header_text(response, &header::CONTENT_TYPE).unwrap_or_default()
}

/// An error means that the body is not what the step says it is.
pub(crate) fn output(call: &HttpCall, response: &Response<Bytes>) -> Result<Json, Failure> {
    let status = response.status().as_u16();
    let refuse =
        |why: String| Failure::defect("invalid-output", format!("the answer has the status {status}, but {why}"));
    let body = match &call.body_type {
        None => untyped_body(response),
        Some(_) if call.accept.contains(&status) => Json::Null,
        Some(Type::Blob) => response.extensions().get().map_or(Json::Null, Blob::to_json),
        Some(ty) => typed_body(response, ty).map_err(refuse)?,
    };
    if body.depth() >= MAX_DEPTH {
        return Err(refuse(format!("its body nests deeper than the limit of {}", MAX_DEPTH - 1)));
    }
    if call.gives_only_body {
        return Ok(body);
    }
    let headers = response.headers().iter().map(|(name, value)| (name, String::from_utf8_lossy(value.as_bytes())));
    Ok(Json::from_iter([("status", u64::from(status).into()), ("headers", body::headers(headers)), ("body", body)]))
}

fn untyped_body(response: &Response<Bytes>) -> Json {
    let content = response.body();
    if content.is_empty() {
        return Json::Null;
    }
    let media_type = body::media_type(content_type(response));
    let json = body::may_be_json(&media_type, content).then(|| body::parse_json(content).ok());
    json.flatten().unwrap_or_else(|| body::text(content, content_type(response)))
}

fn typed_body(response: &Response<Bytes>, ty: &Type) -> Result<Json, String> {
    let content = response.body();
    let body = match ty {
        Type::String => return Ok(body::text(content, content_type(response))),
        Type::Bytes => return Ok(BASE64_STANDARD.encode(content).into()),
        _ if content.is_empty() => Json::Null,
        _ => body::parse_json(content).map_err(|why| format!("its body is not JSON: {why}"))?,
    };
    value::conform_known_fields(&body, ty).map_err(|why| format!("its body does not fit `type`: {why}"))
}

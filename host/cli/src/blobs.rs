//! `--file`, and `stepbox blobs`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use axum::body::Body;
use axum::http::Method;
use futures_util::TryStreamExt;
use serde_json::json;
use stepbox::Blob;
use stepbox_core::blob::{OCTET_STREAM, parse_digest};
use stepbox_core::json::Json;
use tokio_util::io::ReaderStream;

use crate::api::{Api, ApiRequest};
use crate::args::{DEFAULT_DATA_DIR, Files, GetBlobArgs, Server};
use crate::local;
use crate::output::{Exit, Output, Refusal, Result};

const CHUNK_BYTES: usize = 128 << 10;

/// `input` with a handle on nothing for each file, so that it can be checked before anything is uploaded.
pub(crate) fn with_stand_ins(input: &Json, files: &Files) -> Result<Json> {
    let stand_in = Blob::new([0; 32], 0, OCTET_STREAM.into()).to_json();
    let mut input = input.clone();
    for (field, path) in &files.fields {
        if std::fs::metadata(path).map_err(|why| unreadable(path, &why))?.is_dir() {
            return Err(unreadable(path, &std::io::ErrorKind::IsADirectory.into()));
        }
        input =
            with_field(&input, field, &stand_in).map_err(|why| format!("`--file {field}=…` cannot be used: {why}"))?;
    }
    Ok(input)
}

/// Uploads the files, and returns `input` with their handles.
pub(crate) async fn with_uploads(api: &Api, input: &Json, files: &Files) -> Result<Json> {
    with_stand_ins(input, files)?;
    let mut input = input.clone();
    for (field, path) in &files.fields {
        input = with_field(&input, field, &upload(api, path).await?.to_json())?;
    }
    Ok(input)
}

fn unreadable(path: &Path, why: &std::io::Error) -> Refusal {
    Refusal::message(format!("`{}` cannot be read: {why}", path.display()))
}

/// `field` is names with dots between them, and may end in `[]`.
fn with_field(value: &Json, field: &str, handle: &Json) -> std::result::Result<Json, String> {
    if field.is_empty() {
        return if value.is_null() {
            Ok(handle.clone())
        } else {
            Err("that field has a value already; `FIELD[]` adds to a list".into())
        };
    }
    if field == "[]" {
        let items = if value.is_null() { &[] } else { value.as_array().ok_or("that field is not a list")? };
        return Ok(items.iter().chain([handle]).cloned().collect());
    }
    if !value.is_null() && value.as_object().is_none() {
        return Err("the input has something there that is not a map".into());
    }
    let (name, rest) =
        field.split_once('.').or(field.strip_suffix("[]").map(|name| (name, "[]"))).unwrap_or((field, ""));
    let others = value.as_object().into_iter().flat_map(|fields| fields.iter()).filter(|(key, _)| &**key != name);
    let others = others.map(|(key, value)| (&**key, value.clone()));
    Ok(others.chain([(name, with_field(&value[name], rest, handle)?)]).collect())
}

async fn upload(api: &Api, path: &Path) -> Result<Blob> {
    let file = tokio::fs::File::open(path).await.map_err(|why| unreadable(path, &why))?;
    let metadata = file.metadata().await.map_err(|why| unreadable(path, &why))?;
    let request = ApiRequest::new(Method::POST, &["blobs"])
        .header("content-type", mime_guess::from_path(path).first_raw())
        // A pipe has no length.
        .header("content-length", metadata.is_file().then_some(metadata.len()))
        .body(reqwest::Body::wrap_stream(ReaderStream::with_capacity(file, CHUNK_BYTES)));
    api.send(request).await
}

pub(crate) async fn put(path: &Path, server: &Server, output: Output) -> Result<Exit> {
    let blob = upload(&Api::remote(server)?, path).await?;
    output.result(&blob, || blob.to_json().to_string());
    Ok(Exit::Success)
}

pub(crate) async fn get(args: GetBlobArgs, output: Output) -> Result<Exit> {
    let digest = serde_json::from_str::<Blob>(&args.digest)
        .map_or(args.digest.trim().trim_matches('"').into(), |blob| blob.digest());
    parse_digest(&digest)?;
    if args.output.is_none() && output.json {
        return Err(Refusal::message("with `--json`, give `--output`"));
    }
    let apis = if args.server.is_named() && args.data.is_none() {
        vec![Api::remote(&args.server)?]
    } else {
        let data = args.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
        let host = local::host_builder(data).read_only().build().await?;
        host.tenants().into_iter().map(|tenant| Api::local(&host, tenant)).collect()
    };
    let body = open_at_any(&apis, &digest).await?;

    let Some(path) = args.output else {
        copy(body, &mut std::io::stdout()).await?;
        return Ok(Exit::Success);
    };
    let unwritable = |why: std::io::Error| format!("`{}` cannot be written: {why}", path.display());
    // The file appears only once it is whole.
    let folder = std::path::absolute(&path).map_err(unwritable)?.with_file_name("");
    let mut file = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(unwritable)?;
    let size = copy(body, &mut file).await?;
    file.persist(&path).map_err(|why| unwritable(why.error))?;
    output.result(&json!({ "file": path, "size": size }), || format!("Wrote {size} bytes to `{}`.", path.display()));
    Ok(Exit::Success)
}

/// Asks each tenant that has the blob in turn.
async fn open_at_any(tenants: &[Api], digest: &str) -> Result<Body> {
    let no_such_blob = format!("there is no blob `{digest}`");
    for api in tenants {
        match api.open(ApiRequest::new(Method::GET, &["blobs", digest])).await {
            Err(Refusal::Message(why)) if why == no_such_blob => {}
            opened => return Ok(opened?.into_body()),
        }
    }
    Err(no_such_blob.into())
}

/// Returns the size.
async fn copy(body: Body, to: &mut impl Write) -> Result<usize> {
    let mut chunks = body.into_data_stream();
    let mut size = 0;
    while let Some(chunk) = chunks.try_next().await.map_err(|why| format!("the download was cut short: {why}"))? {
        to.write_all(&chunk)?;
        size += chunk.len();
    }
    to.flush()?;
    Ok(size)
}

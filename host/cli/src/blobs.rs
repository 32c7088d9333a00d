//! `--file`, and `stepbox blobs`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::http::Method;
use clap::{Args, Subcommand};
use stepbox::Blob;
use stepbox_core::blob::{OCTET_STREAM, parse_digest};
use stepbox_core::json::Json;
use stepbox_core::text::quote;
use tokio_util::io::ReaderStream;

use crate::api::{Api, ApiRequest};
use crate::args::{DEFAULT_DATA_DIR, Server};
use crate::disk::unreadable;
use crate::output::{Exit, LocatedDiagnostic, Output, Refusal, Result};
use crate::{download, local};

const CHUNK_BYTES: usize = 128 << 10;

#[derive(Subcommand)]
pub(crate) enum BlobsCommand {
    /// Write a blob's bytes to standard output, or to a file
    Get(GetBlobArgs),
    /// Upload a file to a server, and print its handle, as for a signal
    Put {
        file: PathBuf,
        #[command(flatten)]
        server: Server,
    },
}

#[derive(Args)]
pub(crate) struct GetBlobArgs {
    /// Its digest, or its whole handle as JSON
    digest: String,
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Use this data folder and no server [default: .stepbox, unless a server is named]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
pub(crate) struct Files {
    /// Give a file as a blob in this field of the input. `a.b` is a nested field, and `a[]` adds to a list
    #[arg(long = "file", value_name = "FIELD=PATH", value_parser = field_and_path)]
    fields: Vec<(String, PathBuf)>,
}

fn field_and_path(text: &str) -> std::result::Result<(String, PathBuf), String> {
    let (field, path) = text.split_once('=').ok_or("expected a field, `=` and a path")?;
    Ok((field.into(), path.into()))
}

/// `input` with a handle on nothing for each file, so that it can be checked before anything is uploaded.
pub(crate) fn with_stand_ins(input: &Json, files: &Files) -> Result<Json> {
    let stand_in = Blob::new([0; 32], 0, OCTET_STREAM.into()).to_json();
    let mut input = input.clone();
    for (field, path) in &files.fields {
        if std::fs::metadata(path).map_err(|why| unreadable(path, why))?.is_dir() {
            return Err(unreadable(path, io::Error::from(ErrorKind::IsADirectory)).into());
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

/// Rewords a refusal of the input if a file was given to a field that takes no blob. The check, which may have been a
/// server's, saw only the file's handle, and calls that a map.
pub(crate) fn blame_files(refusal: impl Into<Refusal>, files: &Files) -> Refusal {
    let mut refusal = refusal.into();
    let Refusal::Diagnostics(found) = &mut refusal else { return refusal };
    for LocatedDiagnostic { diagnostic, .. } in found {
        if let Some(start) = diagnostic.message.strip_suffix("found a map")
            && let Some((field, _)) = files.fields.iter().find(|(field, _)| is_mismatch_at(start, field))
        {
            diagnostic.message = format!("{start}found the blob of `--file {field}=…`");
            diagnostic.help = "`--file` is for a field of the type `blob`; \
                               give any other in `--input`, where a `list<u8>` is base64 text"
                .into();
        }
    }
    refusal
}

/// Whether `message` is about the place that `--file` fills for `field`.
fn is_mismatch_at(message: &str, field: &str) -> bool {
    let Some(list) = field.strip_suffix("[]") else { return message.contains(&format!("at {}: ", quote(field))) };
    let Some((_, rest)) = message.split_once(&format!("at `{list}.")) else { return false };
    rest.split_once("`: ").is_some_and(|(position, _)| position.parse::<usize>().is_ok())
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
    let file = tokio::fs::File::open(path).await.map_err(|why| unreadable(path, why))?;
    let metadata = file.metadata().await.map_err(|why| unreadable(path, why))?;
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
    let apis = if args.server.is_chosen_over(args.data.as_deref()) {
        vec![Api::remote_in_place_of_folder(&args.server, None)?]
    } else {
        let data = args.data.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
        let host = local::host_builder(data).read_only().build().await?;
        host.tenants().into_iter().map(|tenant| Api::local(&host, tenant)).collect()
    };
    let body = open_at_any(&apis, &digest).await?;

    match args.output {
        Some(file) => download::save(body, &file, output).await?,
        None => download::print(body).await?,
    }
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

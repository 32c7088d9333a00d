//! The commands that look after what a tenant has: each module has its arguments, and carries them out through the API.

pub(crate) mod accounts;
pub(crate) mod components;
pub(crate) mod credentials;
pub(crate) mod events;
pub(crate) mod flows;
pub(crate) mod keys;
pub(crate) mod plugins;
pub(crate) mod schedules;
pub(crate) mod tenants;

use std::io::Read;
use std::path::Path;

use axum::http::Method;
use serde_json::{Value, json};

use crate::api::{Api, ApiRequest, MAX_PAGE_SIZE};
use crate::disk::unreadable;
use crate::output::{Output, Refusal, Result, note};

/// Every item under `field`, over all the pages of a list.
async fn all_pages<'a>(api: &Api, field: &str, request: impl Fn() -> ApiRequest<'a>) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    let mut cursor = None;
    loop {
        let page: Value = api.send(request().query("limit", Some(MAX_PAGE_SIZE)).query("cursor", cursor)).await?;
        items.extend_from_slice(list_in(&page, field));
        cursor = page["cursor"].as_str().map(String::from);
        if cursor.is_none() {
            return Ok(items);
        }
    }
}

fn list_in<'v>(document: &'v Value, field: &str) -> &'v [Value] {
    document[field].as_array().map_or(&[], Vec::as_slice)
}

/// Says how to get the next page, if there is one.
fn note_next_page(cursor: Option<&str>) {
    if let Some(cursor) = cursor {
        note(&format!("There are more: add `--cursor {cursor}`."));
    }
}

/// For a request that answers with nothing.
async fn change(api: &Api, request: ApiRequest<'_>, output: Output, done: String) -> Result<()> {
    api.send::<()>(request).await?;
    output.result(&json!({}), || done);
    Ok(())
}

/// Deletes what `collection` has under `name`.
async fn delete(api: &Api, collection: &str, name: &str, output: Output) -> Result<()> {
    change(api, ApiRequest::new(Method::DELETE, &[collection, name]), output, format!("Deleted `{name}`.")).await
}

/// The contents of `file`, or of standard input for `-`.
fn read_file(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if file == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|why| unreadable(file, why))?;
    Ok(bytes)
}

/// The version before the newest of `versions`, which are newest first.
fn previous_version<'v>(versions: impl IntoIterator<Item = &'v Value>) -> Result<u64> {
    let previous = versions.into_iter().nth(1).and_then(|version| version["version"].as_u64());
    previous.ok_or_else(|| Refusal::message("there is no earlier version"))
}

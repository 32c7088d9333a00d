//! `stepbox runs delete`, and `cancel` by filter.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::json;
use stepbox::Cancelled;
use stepbox::Deleted;

use crate::api::{Api, ApiRequest};
use crate::args::Filters;
use crate::output::{Exit, Output, Result};
use crate::runs::{MAX_PAGE_SIZE, with_filters};

/// Deletes the run `id`, or else the runs that match, page by page.
pub(crate) async fn delete(
    api: &Api,
    id: Option<&str>,
    filters: &Filters,
    dry_run: bool,
    output: Output,
) -> Result<Exit> {
    let mut all = Deleted::default();
    match id {
        Some(id) => {
            api.send::<()>(ApiRequest::new(Method::DELETE, &["runs", id])).await?;
            all.deleted.push(id.into());
        }
        None => loop {
            let request = page_request(ApiRequest::new(Method::DELETE, &["runs"]), filters, all.cursor.take(), dry_run);
            let page: Deleted = api.send(request).await?;
            all.deleted.extend(page.deleted);
            all.skipped.extend(page.skipped);
            all.cursor = page.cursor;
            if all.cursor.is_none() {
                break;
            }
        },
    }
    output.result(&all, || describe(["delete", "Deleted"], &all.deleted, &all.skipped, dry_run));
    Ok(Exit::Success)
}

/// Cancels the runs that match, page by page, and returns them.
pub(crate) async fn cancel(
    api: &Api,
    filters: &Filters,
    dry_run: bool,
    key: Option<&str>,
    output: Output,
) -> Result<Vec<String>> {
    let mut all = Cancelled::default();
    loop {
        let request =
            page_request(ApiRequest::new(Method::POST, &["runs", "cancel"]), filters, all.cursor.take(), dry_run);
        let page: Cancelled = api.send(request.idempotency_key(key.map(String::from))).await?;
        all.cancelled.extend(page.cancelled);
        all.skipped.extend(page.skipped);
        all.cursor = page.cursor;
        if all.cursor.is_none() {
            break;
        }
    }
    output.result(&all, || describe(["cancel", "Cancelled"], &all.cancelled, &all.skipped, dry_run));
    Ok(all.cancelled)
}

fn page_request<'a>(
    request: ApiRequest<'a>,
    filters: &Filters,
    cursor: Option<String>,
    dry_run: bool,
) -> ApiRequest<'a> {
    with_filters(request, filters)
        .query("cursor", cursor)
        .query("limit", Some(MAX_PAGE_SIZE))
        .body(json!({ "dryRun": dry_run }).to_string())
}

fn describe([verb, past]: [&str; 2], ids: &[String], skipped: &BTreeMap<String, String>, dry_run: bool) -> String {
    let count = ids.len();
    let mut text = match (dry_run, count) {
        (true, _) => format!("Would {verb} {count}: {}", ids.join(" ")),
        (false, 1) => format!("{past} 1 run."),
        (false, _) => format!("{past} {count} runs."),
    };
    for (id, why) in skipped {
        text += &format!("\n{id} skipped: {why}");
    }
    text
}

//! Deletes, cancels and resumes the runs that match a filter.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::json;
use stepbox::{Cancelled, Deleted, Resumed};

use super::args::{Filters, with_filters};
use crate::api::{Api, ApiRequest, MAX_PAGE_SIZE};
use crate::output::{Exit, Output, Result};

/// Deletes the run `id`, or else the runs that match, page by page.
pub(super) async fn delete(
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
            let request = page_request(Method::DELETE, &["runs"], filters, all.cursor.take())
                .body(json!({ "dryRun": dry_run }).to_string());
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
pub(super) async fn cancel(
    api: &Api,
    filters: &Filters,
    dry_run: bool,
    key: Option<&str>,
    output: Output,
) -> Result<Vec<String>> {
    let mut all = Cancelled::default();
    loop {
        let request = page_request(Method::POST, &["runs", "cancel"], filters, all.cursor.take())
            .idempotency_key(key.map(String::from))
            .body(json!({ "dryRun": dry_run }).to_string());
        let page: Cancelled = api.send(request).await?;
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

/// Resumes the runs that match, page by page.
pub(super) async fn resume(
    api: &Api,
    filters: &Filters,
    upgrade: bool,
    dry_run: bool,
    key: Option<&str>,
) -> Result<Resumed> {
    let mut all = Resumed::default();
    loop {
        let request = page_request(Method::POST, &["runs", "resume"], filters, all.cursor.take())
            .idempotency_key(key.map(String::from))
            .body(json!({ "upgrade": upgrade, "dryRun": dry_run }).to_string());
        let page: Resumed = api.send(request).await?;
        all.resumed.extend(page.resumed);
        all.skipped.extend(page.skipped);
        all.upgrades.extend(page.upgrades);
        all.cursor = page.cursor;
        if all.cursor.is_none() {
            return Ok(all);
        }
    }
}

fn page_request<'a>(method: Method, path: &[&'a str], filters: &Filters, cursor: Option<String>) -> ApiRequest<'a> {
    with_filters(ApiRequest::new(method, path), filters).query("cursor", cursor).query("limit", Some(MAX_PAGE_SIZE))
}

fn describe([verb, past]: [&str; 2], ids: &[String], skipped: &BTreeMap<String, String>, dry_run: bool) -> String {
    let count = ids.len();
    let text = match (dry_run, count) {
        (true, _) => format!("Would {verb} {count}: {}", ids.join(" ")),
        (false, 1) => format!("{past} 1 run."),
        (false, _) => format!("{past} {count} runs."),
    };
    text + &describe_skipped(skipped)
}

/// Each run on a new line, with the reason.
pub(super) fn describe_skipped(skipped: &BTreeMap<String, String>) -> String {
    skipped.iter().map(|(id, why)| format!("\n{id} skipped: {why}")).collect()
}

//! `stepbox runs delete`.

use axum::http::Method;
use serde_json::json;
use stepbox::Deleted;

use crate::api::{Api, ApiRequest};
use crate::args::Filters;
use crate::output::{Exit, Output, Result};
use crate::runs::{MAX_PAGE_SIZE, with_filters};

/// Deletes the run `id`, or else the runs that match, page by page.
pub(crate) async fn run(api: &Api, id: Option<&str>, filters: &Filters, dry_run: bool, output: Output) -> Result<Exit> {
    let mut all = Deleted::default();
    match id {
        Some(id) => {
            api.send::<()>(ApiRequest::new(Method::DELETE, &["runs", id])).await?;
            all.deleted.push(id.into());
        }
        None => loop {
            let request = with_filters(ApiRequest::new(Method::DELETE, &["runs"]), filters)
                .query("cursor", all.cursor.take())
                .query("limit", Some(MAX_PAGE_SIZE))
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
    output.result(&all, || describe(&all, dry_run));
    Ok(Exit::Success)
}

fn describe(all: &Deleted, dry_run: bool) -> String {
    let count = all.deleted.len();
    let mut text = match (dry_run, count) {
        (true, _) => format!("Would delete {count}: {}", all.deleted.join(" ")),
        (false, 1) => "Deleted 1 run.".into(),
        (false, _) => format!("Deleted {count} runs."),
    };
    for (id, why) in &all.skipped {
        text += &format!("\n{id} skipped: {why}");
    }
    text
}

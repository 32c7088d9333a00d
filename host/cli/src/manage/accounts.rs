//! `stepbox usage` and `stepbox audit`.

use axum::http::Method;
use clap::Args;
use serde_json::Value;

use super::{list_in, note_next_page};
use crate::api::ApiRequest;
use crate::output::{Exit, Output, Result, note};
use crate::table::{cell, table};
use crate::target::{Need, Target};

#[derive(Args)]
pub(crate) struct UsageArgs {
    /// flow, component or owner, or several with commas between
    #[arg(long, default_value = "flow")]
    by: String,
    /// A time, or how long ago. It is rounded down to a quarter of an hour
    #[arg(long)]
    since: Option<String>,
    /// Likewise
    #[arg(long)]
    until: Option<String>,
    #[arg(long)]
    flow: Option<String>,
    #[arg(long)]
    component: Option<String>,
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub(crate) struct AuditArgs {
    #[arg(long, default_value_t = 100)]
    limit: u32,
    /// Where the page before ended
    #[arg(long)]
    cursor: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn usage(args: UsageArgs, output: Output) -> Result<Exit> {
    let request = ApiRequest::new(Method::GET, &["usage"])
        .query("by", Some(&args.by))
        .query("since", args.since)
        .query("until", args.until)
        .query("flow", args.flow)
        .query("component", args.component)
        .query("owner", args.owner);
    let columns: Vec<_> = args.by.split(',').map(str::trim).chain(["attempts", "fuel", "ms"]).collect();
    args.target
        .with_api(Need::Reading, async |api| {
            let usage: Value = api.send(request).await?;
            output.result(&usage, || {
                for end in ["since", "until"].into_iter().filter(|end| !usage[end].is_null()) {
                    note(&format!("It counts {end} {}.", cell(&usage[end])));
                }
                table(list_in(&usage, "rows"), &columns)
            });
            Ok(())
        })
        .await
}

pub(crate) async fn audit(args: AuditArgs, output: Output) -> Result<Exit> {
    let request =
        ApiRequest::new(Method::GET, &["audit"]).query("limit", Some(args.limit)).query("cursor", args.cursor);
    args.target
        .with_api(Need::Reading, async |api| {
            let page: Value = api.send(request).await?;
            let mut entries = list_in(&page, "entries").to_vec();
            for entry in entries.iter_mut().filter(|entry| entry["inDoubt"] == true) {
                entry["detail"] = "under way, or cut short".into();
            }
            output.result(&page, || table(&entries, &["at", "by", "action", "subject", "detail"]));
            note_next_page(page["cursor"].as_str());
            Ok(())
        })
        .await
}

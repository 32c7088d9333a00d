//! `stepbox flows`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::Method;
use clap::Subcommand;
use serde_json::{Value, json};
use stepbox::{Activity, ActivityPeriod, Difference, FlowInfo, FlowPreview};
use stepbox_core::units::show_duration;

use super::{delete, list_in, previous_version};
use crate::api::{Api, ApiRequest};
use crate::args::IfVersion;
use crate::output::{Exit, Output, Result, draw_diagnostics, locate};
use crate::table::table;
use crate::target::{Need, Target};
use crate::{project, show};

#[derive(Subcommand)]
pub(crate) enum FlowsCommand {
    /// List the newest version of each flow, or all versions of one
    List { name: Option<String> },
    /// Show a flow's pins and text
    Show {
        name: String,
        /// [default: the newest]
        #[arg(long)]
        version: Option<u32>,
    },
    /// Say what deploying a flow's text would change, with the components and children that are stored now
    Preview { file: PathBuf },
    /// Count a flow's runs and failures over time, and say how long the runs took
    Activity {
        name: String,
        /// A time, or how long ago [default: 24h]
        #[arg(long)]
        since: Option<String>,
    },
    /// Deploy an earlier version again, with its pins
    Rollback {
        name: String,
        /// [default: the one before the newest]
        version: Option<u64>,
        #[command(flatten)]
        if_version: IfVersion,
    },
    /// Stop its triggers, and queue its starts
    Pause { name: String },
    /// Let its queued runs begin, and its triggers go on
    Unpause { name: String },
    /// Delete every version, unless a flow pins it or it has unfinished runs
    Delete { name: String },
}

pub(crate) async fn run(command: FlowsCommand, target: Target, output: Output) -> Result<Exit> {
    let only_reads = matches!(
        command,
        FlowsCommand::List { .. }
            | FlowsCommand::Show { .. }
            | FlowsCommand::Preview { .. }
            | FlowsCommand::Activity { .. }
    );
    let need = if only_reads { Need::Reading } else { Need::Writing };
    target.with_api(need, async |api| carry_out(&command, api, output).await).await
}

async fn carry_out(command: &FlowsCommand, api: &Api, output: Output) -> Result<()> {
    let post = |name, action| ApiRequest::new(Method::POST, &["flows", name, action]);
    match command {
        FlowsCommand::List { name } => {
            let flows = versions(api, name.as_deref()).await?;
            output.result(&json!({ "flows": flows }), || table(&flows, &["name", "version", "deployedAt", "paused"]));
        }
        FlowsCommand::Show { name, version } => {
            let flow: FlowInfo =
                api.send(ApiRequest::new(Method::GET, &["flows", name]).query("version", *version)).await?;
            output.result(&flow, || describe(&flow));
        }
        FlowsCommand::Preview { file } => preview(api, file, output).await?,
        FlowsCommand::Activity { name, since } => {
            let request = ApiRequest::new(Method::GET, &["flows", name, "activity"]).query("since", since.as_ref());
            let activity = api.send(request).await?;
            output.result(&activity, || describe_activity(name, &activity));
        }
        FlowsCommand::Rollback { name, version, if_version } => {
            let version = match version {
                Some(version) => *version,
                None => previous_version(&versions(api, Some(name)).await?)?,
            };
            let request = post(name, "rollback").query("version", Some(version)).if_version(*if_version);
            let flow: FlowInfo = api.send(request).await?;
            output.result(&flow, || {
                format!("Version {} of `{name}` is now what version {version} was.", flow.deployed.version)
            });
        }
        FlowsCommand::Pause { name } => {
            let flow: FlowInfo = api.send(post(name, "pause")).await?;
            output.result(&flow, || format!("Paused `{name}`. Its starts are queued, and runs that have begun go on."));
        }
        FlowsCommand::Unpause { name } => {
            let flow: FlowInfo = api.send(post(name, "unpause")).await?;
            output.result(&flow, || format!("Unpaused `{name}`."));
        }
        FlowsCommand::Delete { name } => delete(api, "flows", name, output).await?,
    }
    Ok(())
}

/// All versions of the flow `name`, or else the newest of each. Each says whether its flow is paused.
async fn versions(api: &Api, name: Option<&str>) -> Result<Vec<Value>> {
    let all: Value = api.send(ApiRequest::new(Method::GET, &["flows"])).await?;
    let mut flows = list_in(&all, "flows").to_vec();
    match name {
        Some(name) => flows.retain(|flow| flow["name"] == name),
        None => flows.dedup_by(|older, newer| older["name"] == newer["name"]),
    }
    if let Some(name) = name.filter(|_| flows.is_empty()) {
        return Err(format!("flow `{name}` is not deployed").into());
    }
    for flow in &mut flows {
        flow["paused"] = list_in(&all, "paused").contains(&flow["name"]).into();
    }
    Ok(flows)
}

fn describe(flow: &FlowInfo) -> String {
    let deployed = &flow.deployed;
    let paused = if flow.paused { " It is paused." } else { "" };
    let mut text = format!(
        "Version {} of `{}`, deployed at {:.0}.{paused}\n",
        deployed.version, deployed.name, deployed.deployed_at
    );
    for (name, digest) in &deployed.components {
        text += &format!("Component `{name}` is {digest}.\n");
    }
    for (name, (child, version)) in &deployed.flows {
        text += &format!("Flow `{name}` is version {version} of `{child}`.\n");
    }
    format!("{text}{}\n{}", show::schedules(&flow.schedules), flow.source)
}

async fn preview(api: &Api, file: &Path, output: Output) -> Result<()> {
    let text = project::read_text(file)?;
    let request = ApiRequest::new(Method::POST, &["previews", "flows"]).body(text.clone());
    let preview: FlowPreview = api.send(request).await.map_err(|why| why.in_file(file, &text))?;
    output.result(&preview, || {
        draw_diagnostics(&locate(preview.diagnostics.clone(), file, &text));
        describe_preview(&preview)
    });
    Ok(())
}

fn describe_preview(preview: &FlowPreview) -> String {
    let mut text = match preview.replaces {
        Some(version) => format!("This would replace version {version} of `{}`.\n", preview.name),
        None => format!("This would be the first version of `{}`.\n", preview.name),
    };
    for (name, digest) in &preview.components {
        text += &format!("Component `{name}` would be {digest}.\n");
    }
    for (name, (child, version)) in &preview.flows {
        text += &format!("Flow `{name}` would be version {version} of `{child}`.\n");
    }
    text += &describe_difference("Effects", &preview.effects);
    text += &describe_difference("Endings", &preview.endings);
    if !preview.endings_are_complete {
        text += "There are too many endings to find them all, so that list may have too many or too few.\n";
    }
    text
}

fn describe_difference(title: &str, difference: &Difference) -> String {
    if difference.added.is_empty() && difference.removed.is_empty() {
        return format!("{title}: no change\n");
    }
    let mut text = format!("{title}:\n");
    for added in &difference.added {
        text += &format!("  + {added}\n");
    }
    for removed in &difference.removed {
        text += &format!("  - {removed}\n");
    }
    text
}

/// A row for each period that has runs.
fn describe_activity(name: &str, activity: &Activity) -> String {
    let since = activity.periods.first().map(|period| format!(" since {:.0}", period.from)).unwrap_or_default();
    let rows: Vec<_> = activity.periods.iter().filter(|period| period.runs > 0).map(period_row).collect();
    if rows.is_empty() {
        return format!("No stored run of `{name}` has started{since}.");
    }
    let length = show_duration(Duration::from_secs(activity.period_seconds));
    format!(
        "Runs of `{name}`{since}, in periods of {length}:\n{}",
        table(&rows, &["from", "runs", "failures", "median"])
    )
}

fn period_row(period: &ActivityPeriod) -> Value {
    let runs = format!("{}{}", period.runs, if period.count_is_capped { "+" } else { "" });
    let median = period.median_ms.map(|ms| format!("{ms:.2} ms"));
    json!({ "from": period.from, "runs": runs, "failures": period.failures, "median": median })
}

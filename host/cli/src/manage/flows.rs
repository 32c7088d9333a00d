//! `stepbox flows`.

use axum::http::Method;
use clap::Subcommand;
use serde_json::{Value, json};
use stepbox::FlowInfo;

use super::{delete, list_in, previous_version, table};
use crate::api::{Api, ApiRequest};
use crate::output::{Exit, Output, Result};
use crate::show;
use crate::target::{Need, Target};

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
    /// Deploy an earlier version again, with its pins
    Rollback {
        name: String,
        /// [default: the one before the newest]
        version: Option<u64>,
    },
    /// Stop its triggers, and queue its starts
    Pause { name: String },
    /// Let its queued runs begin, and its triggers go on
    Unpause { name: String },
    /// Delete every version, unless a flow pins it or it has unfinished runs
    Delete { name: String },
}

pub(crate) async fn run(command: FlowsCommand, target: Target, output: Output) -> Result<Exit> {
    let need = if matches!(command, FlowsCommand::List { .. } | FlowsCommand::Show { .. }) {
        Need::Reading
    } else {
        Need::Writing
    };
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
        FlowsCommand::Rollback { name, version } => {
            let version = match version {
                Some(version) => *version,
                None => previous_version(&versions(api, Some(name)).await?)?,
            };
            let flow: FlowInfo = api.send(post(name, "rollback").query("version", Some(version))).await?;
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

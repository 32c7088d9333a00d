//! `stepbox plugins`.

use std::path::PathBuf;

use axum::http::Method;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use stepbox::{PluginAttemptPage, Trial};

use super::{all_pages, change, components, list_in, note_next_page, previous_version};
use crate::api::{Api, ApiRequest};
use crate::args::{IfVersion, Input};
use crate::output::{Exit, Output, Result, note, pretty};
use crate::table::{cell, table};
use crate::target::{Need, Target};
use crate::watch::Watched;
use crate::{project, show};

#[derive(Args)]
pub(crate) struct PluginOfOwner {
    /// What flows declare the plug-in as
    name: String,
    owner: String,
}

impl PluginOfOwner {
    fn request<'a>(&'a self, method: Method, action: Option<&'a str>) -> ApiRequest<'a> {
        let path: Vec<_> = ["plugins", &self.name, &self.owner].into_iter().chain(action).collect();
        ApiRequest::new(method, &path)
    }
}

#[derive(Subcommand)]
pub(crate) enum PluginsCommand {
    /// List the plug-ins that flows declare, or the owners of one
    List { name: Option<String> },
    /// Upload an owner's component or script, which runs take from now on
    Upload {
        #[command(flatten)]
        plugin: PluginOfOwner,
        file: PathBuf,
        #[command(flatten)]
        if_version: IfVersion,
    },
    /// Show an owner's plug-in and its versions, or download it
    Get {
        #[command(flatten)]
        plugin: PluginOfOwner,
        /// Write its bytes to this file. A script is a tar archive
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// [default: the newest]
        #[arg(long, requires = "output")]
        version: Option<u32>,
    },
    /// Call an owner's newest plug-in. Nothing is committed, and nothing is written outside
    Try {
        #[command(flatten)]
        plugin: PluginOfOwner,
        /// It may be left out if the flows call only one
        function: Option<String>,
        #[command(flatten)]
        input: Input,
    },
    /// Show the logs and errors of its attempts in the newest 20 runs
    Attempts {
        #[command(flatten)]
        plugin: PluginOfOwner,
        /// Only those that failed
        #[arg(long)]
        failed: bool,
        /// Where the page before ended
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Make an earlier version the newest again
    Rollback {
        #[command(flatten)]
        plugin: PluginOfOwner,
        /// [default: the one before the newest]
        version: Option<u64>,
        #[command(flatten)]
        if_version: IfVersion,
    },
    /// Delete every version, so that the owner gets `like` again
    Delete {
        #[command(flatten)]
        plugin: PluginOfOwner,
        /// Delete the owner's keys too
        #[arg(long)]
        erase: bool,
    },
}

pub(crate) async fn run(command: PluginsCommand, target: Target, output: Output) -> Result<Exit> {
    let only_reads =
        matches!(command, PluginsCommand::List { .. } | PluginsCommand::Get { .. } | PluginsCommand::Attempts { .. });
    let mut outcome = Exit::Success;
    let work = async |api: &Api| {
        outcome = carry_out(&command, api, output).await?;
        Ok(())
    };
    let exit = target.with_api(if only_reads { Need::Reading } else { Need::Writing }, work).await?;
    Ok(exit.max(outcome))
}

async fn carry_out(command: &PluginsCommand, api: &Api, output: Output) -> Result<Exit> {
    match command {
        PluginsCommand::List { name: None } => {
            let all: Value = api.send(ApiRequest::new(Method::GET, &["plugins"])).await?;
            output.result(&all, || table(list_in(&all, "plugins"), &["name", "like", "effects", "flows"]));
        }
        PluginsCommand::List { name: Some(name) } => {
            let plugins = all_pages(api, "plugins", || ApiRequest::new(Method::GET, &["plugins", name])).await?;
            output.result(&json!({ "plugins": plugins }), || {
                table(&plugins, &["owner", "version", "size", "uploadedAt", "digest"])
            });
        }
        PluginsCommand::Upload { plugin, file, if_version } => {
            let bytes = project::read_component(file, None, &mut Watched::default())?;
            let request = plugin.request(Method::PUT, None).if_version(*if_version).body(bytes);
            let details = api.send(request).await.map_err(|why| why.in_file(file, ""))?;
            print_newest(&details, output);
        }
        PluginsCommand::Get { plugin, output: file, version } => {
            components::get(api, &["plugins", &plugin.name, &plugin.owner], file.as_deref(), *version, output).await?;
        }
        PluginsCommand::Try { plugin, function, input } => {
            let request = plugin.request(Method::POST, Some("try")).query("function", function.as_ref());
            let trial: Trial = api.send(request.body(project::read_json(&input.text)?.to_string())).await?;
            note(&show::attempt_line(&plugin.name, &format!("version {}", trial.version), &trial.attempt));
            output.result(&trial, || trial.output.as_ref().map(pretty).unwrap_or_default());
            return Ok(if trial.attempt.error.is_some() { Exit::Failed } else { Exit::Success });
        }
        PluginsCommand::Attempts { plugin, failed, cursor } => {
            let request = plugin
                .request(Method::GET, Some("attempts"))
                .query("failed", Some(failed))
                .query("cursor", cursor.as_ref());
            print_attempts(&api.send(request).await?, output);
        }
        PluginsCommand::Rollback { plugin, version, if_version } => {
            let version = match version {
                Some(version) => *version,
                None => previous_version(list_in(&api.send(plugin.request(Method::GET, None)).await?, "versions"))?,
            };
            let request =
                plugin.request(Method::POST, Some("rollback")).query("version", Some(version)).if_version(*if_version);
            print_newest(&api.send(request).await?, output);
        }
        PluginsCommand::Delete { plugin, erase } => {
            let request = plugin.request(Method::DELETE, None).query("erase", Some(erase));
            change(api, request, output, format!("Deleted `{}/{}`.", plugin.name, plugin.owner)).await?;
        }
    }
    Ok(Exit::Success)
}

fn print_newest(details: &Value, output: Output) {
    let [name, owner, version, digest] = ["name", "owner", "version", "digest"].map(|field| cell(&details[field]));
    output.result(details, || format!("`{name}/{owner}` is now version {version}: {digest}"));
}

fn print_attempts(page: &PluginAttemptPage, output: Output) {
    output.result(page, || {
        let lines = page.attempts.iter().map(|found| {
            let label = format!("{:.0} run {} {}", found.attempt.started_at, found.run, found.step);
            show::attempt_line(&label, "the attempt", &found.attempt)
        });
        if page.attempts.is_empty() { "There are none.".into() } else { lines.collect::<Vec<_>>().join("\n") }
    });
    note_next_page(page.cursor.as_deref());
}

//! `stepbox components`.

use std::path::{Path, PathBuf};

use axum::http::Method;
use clap::Subcommand;
use serde_json::{Value, json};

use super::{delete, list_in};
use crate::api::{Api, ApiRequest};
use crate::output::{Exit, Output, Result};
use crate::table::table;
use crate::target::{Need, Target};
use crate::watch::Watched;
use crate::{download, project, show};

#[derive(Subcommand)]
pub(crate) enum ComponentsCommand {
    /// List the newest upload under each name
    List,
    /// Show a component's functions and versions, or download it
    Get {
        name: String,
        /// Write its bytes to this file. A script is a tar archive
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// [default: the newest]
        #[arg(long, requires = "output")]
        version: Option<u32>,
    },
    /// Check a component or a script as an upload does, and describe it. Nothing is stored
    Preview {
        file: PathBuf,
        /// The name that flows would use for it [default: the file's stem]
        #[arg(long)]
        name: Option<String>,
    },
    /// Delete every version, unless a flow pins one
    Delete { name: String },
}

pub(crate) async fn run(command: ComponentsCommand, target: Target, output: Output) -> Result<Exit> {
    let need = match command {
        ComponentsCommand::List | ComponentsCommand::Get { .. } => Need::Reading,
        // A script needs its engine in the store.
        ComponentsCommand::Preview { .. } | ComponentsCommand::Delete { .. } => Need::Writing,
    };
    target.with_api(need, async |api| carry_out(&command, api, output).await).await
}

async fn carry_out(command: &ComponentsCommand, api: &Api, output: Output) -> Result<()> {
    match command {
        ComponentsCommand::List => {
            let all: Value = api.send(ApiRequest::new(Method::GET, &["components"])).await?;
            let mut newest = list_in(&all, "components").to_vec();
            newest.dedup_by(|older, newer| older["name"] == newer["name"]);
            output.result(&json!({ "components": newest }), || {
                table(&newest, &["name", "version", "size", "uploadedAt", "digest"])
            });
            Ok(())
        }
        ComponentsCommand::Get { name, output: file, version } => {
            get(api, &["components", name], file.as_deref(), *version, output).await
        }
        ComponentsCommand::Preview { file, name } => {
            let name = name.clone().unwrap_or_else(|| project::stem(file));
            let bytes = project::read_component(file, None, &mut Watched::default())?;
            let request = ApiRequest::new(Method::POST, &["previews", "components", &name]).body(bytes);
            let info = api.send(request).await.map_err(|why| why.in_file(file, ""))?;
            output.result(&info, || show::component(&info));
            Ok(())
        }
        ComponentsCommand::Delete { name } => delete(api, "components", name, output).await,
    }
}

/// Shows the component or plug-in at `path`, or else saves it to `file`.
pub(super) async fn get(
    api: &Api,
    path: &[&str],
    file: Option<&Path>,
    version: Option<u32>,
    output: Output,
) -> Result<()> {
    if let Some(file) = file {
        let request = ApiRequest::new(Method::GET, &[path, &["code"]].concat()).query("version", version);
        return download::save(api.open(request).await?.into_body(), file, output).await;
    }
    let details: Value = api.send(ApiRequest::new(Method::GET, path)).await?;
    let info =
        serde_json::from_value(details.clone()).map_err(|why| format!("the server's answer cannot be read: {why}"))?;
    output.result(&details, || {
        let versions = table(list_in(&details, "versions"), &["version", "size", "uploadedAt", "digest"]);
        format!("{}\n\n{versions}", show::component(&info))
    });
    Ok(())
}

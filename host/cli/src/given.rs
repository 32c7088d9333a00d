//! `--plugin`: code that a local command is given in place of an owner's stored plug-in.

use std::path::PathBuf;

use clap::Args;
use stepbox::Tenant;
use stepbox_core::flow::Flow;
use stepbox_core::text::{quote, suggest};

use crate::output::{Refusal, Result};
use crate::project::{self, Inspector};
use crate::watch::Watched;

#[derive(Args)]
pub(crate) struct GivenPlugins {
    /// Use this component or script as a plug-in: for one owner, or else for any
    #[arg(long = "plugin", value_name = "NAME[/OWNER]=FILE", value_parser = path_and_file)]
    pub files: Vec<(String, PathBuf)>,
}

fn path_and_file(text: &str) -> std::result::Result<(String, PathBuf), String> {
    let (path, file) = text.split_once('=').ok_or("expected a plug-in, `=` and a file")?;
    Ok((path.into(), file.into()))
}

/// One that fits the flow.
pub(crate) struct GivenPlugin {
    /// `NAME` or `NAME/OWNER`.
    path: String,
    bytes: Vec<u8>,
}

impl GivenPlugins {
    /// Refuses each that an upload would.
    pub(crate) fn check(&self, flow: &Flow, inspector: &mut Inspector, seen: &mut Watched) -> Result<Vec<GivenPlugin>> {
        let mut given = Vec::new();
        for (path, file) in &self.files {
            let name = path.split('/').next().unwrap_or_default();
            if flow.contracts_of(name).next().is_none() {
                let help = suggest(name, flow.contracts.iter().map(|contract| &contract.plugin.name));
                return Err(format!("the flow has no plug-in {}; {help}", quote(name)).into());
            }
            let bytes = project::read_component(file, None, seen)?;
            let signature = inspector.signature(file, &bytes)?;
            let problems: Vec<_> = flow.contracts_of(name).flat_map(|contract| contract.problems(&signature)).collect();
            if !problems.is_empty() {
                return Err(Refusal::diagnostics(problems).in_file(file, ""));
            }
            given.push(GivenPlugin { path: path.clone(), bytes });
        }
        Ok(given)
    }
}

/// They are stored as components, so that a later command without the flag does not find them.
pub(crate) async fn give(tenant: &Tenant, plugins: Vec<GivenPlugin>) -> Result<()> {
    for GivenPlugin { path, bytes } in plugins {
        let uploaded = tenant.upload_for_deploy("given-plugin", bytes).await?;
        tenant.give_plugin(&path, &uploaded.digest);
    }
    Ok(())
}

//! `stepbox tenants`, for the holder of the host token.

use std::path::PathBuf;

use axum::http::Method;
use clap::{Args, Subcommand};
use serde_json::Value;
use stepbox::TenantInfo;
use stepbox_core::units::show_size;

use super::{change, list_in, read_file};
use crate::api::{Api, ApiRequest};
use crate::args::{SERVER_VARIABLE, Server};
use crate::output::{Exit, Output, Result};
use crate::table::cell;

#[derive(Args)]
pub(crate) struct TenantsArgs {
    #[command(subcommand)]
    command: TenantsCommand,
    /// The server's URL
    #[arg(long, value_name = "URL", env = SERVER_VARIABLE, global = true)]
    server: Option<url::Url>,
    #[arg(long, env = "STEPBOX_HOST_TOKEN", hide_env_values = true, global = true)]
    host_token: Option<String>,
}

#[derive(Subcommand)]
enum TenantsCommand {
    /// List the tenants that the server has
    List,
    /// Add a tenant or change its policy, for all hosts
    Set {
        name: String,
        /// Its TOML, or - for standard input
        policy: PathBuf,
    },
    /// Print a tenant's stored policy
    Show { name: String },
    /// Stop a tenant on all hosts. Its data stays
    Delete {
        name: String,
        /// Remove all that it has stored too
        #[arg(long)]
        erase: bool,
    },
}

pub(crate) async fn run(args: TenantsArgs, output: Output) -> Result<Exit> {
    let token = args.host_token.ok_or("give `--host-token`, or set STEPBOX_HOST_TOKEN".to_owned())?;
    let api = Api::remote(&Server { server: args.server, token: Some(token) })?;
    match args.command {
        TenantsCommand::List => {
            let all: Value = api.send(ApiRequest::new(Method::GET, &["tenants"])).await?;
            output.result(&all, || list_in(&all, "tenants").iter().map(cell).collect::<Vec<_>>().join("\n"));
        }
        TenantsCommand::Set { name, policy } => {
            let text =
                String::from_utf8(read_file(&policy)?).map_err(|why| format!("the policy is not UTF-8: {why}"))?;
            let stored = api.send(ApiRequest::new(Method::PUT, &["tenants", &name]).body(text.clone())).await;
            let tenant: TenantInfo = stored.map_err(|why| why.in_file(&policy, &text))?;
            output.result(&tenant, || format!("Tenant `{name}` has that policy now."));
        }
        TenantsCommand::Show { name } => {
            let tenant: TenantInfo = api.send(ApiRequest::new(Method::GET, &["tenants", &name])).await?;
            let policy = tenant.policy.as_deref().unwrap_or("# Its policy is in a file.");
            output.result(&tenant, || format!("# `{name}` has stored {}.\n{policy}", show_size(tenant.storage)));
        }
        TenantsCommand::Delete { name, erase } => {
            let done = if erase { format!("Erased `{name}`.") } else { format!("Stopped `{name}`. Its data stays.") };
            let request = ApiRequest::new(Method::DELETE, &["tenants", &name]).query("erase", Some(erase));
            change(&api, request, output, done).await?;
        }
    }
    Ok(Exit::Success)
}

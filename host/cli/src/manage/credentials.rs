//! `stepbox tokens` and `stepbox secrets`.

use std::path::PathBuf;

use axum::http::Method;
use clap::Subcommand;
use serde_json::{Value, json};
use stepbox::{NewToken, Role};

use super::{all_pages, change, delete, list_in, read_file};
use crate::api::{Api, ApiRequest};
use crate::args::Server;
use crate::output::{Exit, Output, Result, note};
use crate::table::table;

#[derive(Subcommand)]
pub(crate) enum TokensCommand {
    /// Make a token, and print it this once
    Create {
        /// admin, operator, author or viewer
        #[arg(long)]
        role: Role,
        /// What histories and the audit log call its holder
        #[arg(long)]
        name: Option<String>,
        /// For an author of one plug-in alone
        #[arg(long, value_name = "plugins/NAME/OWNER")]
        only: Option<String>,
    },
    /// List the stored tokens
    List,
    /// Revoke a token by its id
    Revoke { id: String },
}

#[derive(Subcommand)]
pub(crate) enum SecretsCommand {
    /// Store a secret, which is read from standard input
    Set {
        name: String,
        /// Read it from this file
        #[arg(long, default_value = "-")]
        file: PathBuf,
    },
    /// List the names of the stored secrets
    List,
    /// Delete a stored secret
    Delete { name: String },
}

pub(crate) async fn tokens(command: TokensCommand, server: &Server, output: Output) -> Result<Exit> {
    let api = Api::remote(server)?;
    match command {
        TokensCommand::Create { role, name, only } => {
            let body = json!({ "role": role, "name": name, "only": only }).to_string();
            let made: NewToken = api.send(ApiRequest::new(Method::POST, &["tokens"]).body(body)).await?;
            output.result(&made, || {
                note(&format!(
                    "The token is shown only now. Its id, for `stepbox tokens revoke`, is {}.",
                    made.info.id
                ));
                made.token.clone()
            });
        }
        TokensCommand::List => {
            let tokens = all_pages(&api, "tokens", || ApiRequest::new(Method::GET, &["tokens"])).await?;
            output
                .result(&json!({ "tokens": tokens }), || table(&tokens, &["id", "name", "role", "only", "createdAt"]));
        }
        TokensCommand::Revoke { id } => {
            change(&api, ApiRequest::new(Method::DELETE, &["tokens", &id]), output, format!("Revoked {id}.")).await?
        }
    }
    Ok(Exit::Success)
}

pub(crate) async fn secrets(command: SecretsCommand, server: &Server, output: Output) -> Result<Exit> {
    let api = Api::remote(server)?;
    match command {
        SecretsCommand::Set { name, file } => {
            let request = ApiRequest::new(Method::PUT, &["secrets", &name]).body(read_file(&file)?);
            change(&api, request, output, format!("Stored `{name}`.")).await?;
        }
        SecretsCommand::List => {
            let all: Value = api.send(ApiRequest::new(Method::GET, &["secrets"])).await?;
            output.result(&all, || table(list_in(&all, "secrets"), &["name", "updatedAt"]));
        }
        SecretsCommand::Delete { name } => delete(&api, "secrets", &name, output).await?,
    }
    Ok(Exit::Success)
}

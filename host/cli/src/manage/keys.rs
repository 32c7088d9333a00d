//! `stepbox keys`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Subcommand;
use serde_json::{Value, json};
use stepbox_core::text::quote;

use super::{all_pages, change, read_file};
use crate::api::{Api, ApiRequest};
use crate::output::{Exit, Output, Result};
use crate::target::{Need, Target};

#[derive(Subcommand)]
pub(crate) enum KeysCommand {
    /// List the keys, or those that begin with a prefix
    List { prefix: Option<String> },
    /// Write a key's value to standard output
    Get { key: String },
    /// Set a key, serializably with the attempts under way
    Set {
        key: String,
        #[arg(required_unless_present = "file", allow_negative_numbers = true)]
        value: Option<String>,
        /// Take the value from this file, or from standard input for -
        #[arg(long, conflicts_with = "value")]
        file: Option<PathBuf>,
    },
    /// Delete a key
    Delete { key: String },
}

pub(crate) async fn run(command: KeysCommand, plugin: Option<String>, target: Target, output: Output) -> Result<Exit> {
    let need = if matches!(command, KeysCommand::List { .. } | KeysCommand::Get { .. }) {
        Need::Reading
    } else {
        Need::Writing
    };
    target.with_api(need, async |api| carry_out(&command, plugin.as_deref(), api, output).await).await
}

async fn carry_out(command: &KeysCommand, plugin: Option<&str>, api: &Api, output: Output) -> Result<()> {
    let request = |method, key| ApiRequest::new(method, &["keys", key]).query("plugin", plugin);
    match command {
        KeysCommand::List { prefix } => {
            let list =
                || ApiRequest::new(Method::GET, &["keys"]).query("plugin", plugin).query("prefix", prefix.as_ref());
            let keys = all_pages(api, "keys", list).await?;
            output.result(&json!({ "keys": keys }), || {
                keys.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
            });
            Ok(())
        }
        KeysCommand::Get { key } => {
            let value = api.fetch(request(Method::GET, key)).await?;
            let text = str::from_utf8(&value).ok();
            if output.json || (text.is_some() && std::io::stdout().is_terminal()) {
                let document = json!({ "key": key, "text": text, "base64": BASE64_STANDARD.encode(&value) });
                output.result(&document, || text.unwrap_or_default().into());
                return Ok(());
            }
            Ok(std::io::stdout().write_all(&value)?)
        }
        KeysCommand::Set { key, value, file } => {
            let value = match file {
                Some(file) => read_file(file)?,
                None => value.clone().unwrap_or_default().into_bytes(),
            };
            change(api, request(Method::PUT, key).body(value), output, format!("Set {}.", quote(key))).await
        }
        KeysCommand::Delete { key } => {
            change(api, request(Method::DELETE, key), output, format!("Deleted {}.", quote(key))).await
        }
    }
}

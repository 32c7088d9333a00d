//! The arguments that several commands share. A command's own are in its module.

use std::path::Path;
use std::str::FromStr;

use clap::Args;
use stepbox::Class;

pub(crate) const DEFAULT_DATA_DIR: &str = ".stepbox";
pub(crate) const SERVER_VARIABLE: &str = "STEPBOX_SERVER";
pub(crate) const TOKEN_VARIABLE: &str = "STEPBOX_TOKEN";

/// Parses `NAME=CLASS`.
pub(crate) fn name_and_class<T: FromStr<Err = String>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected a name, `=` and a class")?;
    Ok((name.into(), value.parse()?))
}

#[derive(Args, Default)]
pub(crate) struct Interfaces {
    /// An interface that an embedder offers: pure, reads or writes
    #[arg(long = "interface", value_name = "NAME=CLASS", value_parser = name_and_class::<Class>)]
    pub classes: Vec<(String, Class)>,
}

#[derive(Args)]
pub(crate) struct Input {
    /// JSON, or @FILE, or @- for standard input
    #[arg(long = "input", value_name = "JSON|@FILE", default_value = "{}", allow_hyphen_values = true)]
    pub text: String,
}

#[derive(Args)]
pub(crate) struct Labels {
    /// A label by which the run can be found
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = stepbox_core::label::parse)]
    pub pairs: Vec<(String, String)>,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct IfVersion {
    /// Refuse unless N is still the newest version. 0 means that there is none yet
    #[arg(long = "if-version", value_name = "N")]
    pub newest: Option<u32>,
}

impl IfVersion {
    pub(crate) const ANY: Self = Self { newest: None };
}

#[derive(Args)]
pub(crate) struct BlobLocation {
    /// Where blobs are kept: a folder, or s3://BUCKET/PREFIX [default: `blobs` in the data folder]
    #[arg(long = "blobs", value_name = "DIR|URL", env = "STEPBOX_BLOBS", hide_env_values = true)]
    pub location: Option<String>,
}

#[derive(Args)]
pub(crate) struct Server {
    /// The server's URL
    #[arg(long, value_name = "URL", env = SERVER_VARIABLE, global = true)]
    pub server: Option<url::Url>,
    #[arg(long, env = TOKEN_VARIABLE, hide_env_values = true, global = true)]
    pub token: Option<String>,
}

impl Server {
    /// Whether a command that also works on a data folder goes to the server. `data` is its `--data`.
    pub(crate) fn is_chosen_over(&self, data: Option<&Path>) -> bool {
        data.is_none() && (self.server.is_some() || self.token.is_some())
    }

    /// The URL, if it was given as `--server` and the environment would not give the same.
    pub(crate) fn url_from_flag(&self) -> Option<&url::Url> {
        let in_environment = std::env::var(SERVER_VARIABLE).ok().and_then(|text| url::Url::parse(&text).ok());
        self.server.as_ref().filter(|url| Some(*url) != in_environment.as_ref())
    }

    /// Likewise, whether the token was given as `--token`.
    pub(crate) fn has_token_from_flag(&self) -> bool {
        self.token.is_some() && self.token != std::env::var(TOKEN_VARIABLE).ok()
    }

    /// The variable that has chosen the server, if no flag has.
    pub(crate) fn choosing_variable(&self) -> Option<&'static str> {
        if self.url_from_flag().is_some() {
            None
        } else if self.server.is_some() {
            Some(SERVER_VARIABLE)
        } else if self.has_token_from_flag() {
            None
        } else {
            Some(TOKEN_VARIABLE)
        }
    }
}

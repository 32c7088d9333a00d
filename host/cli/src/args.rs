//! The arguments that several commands share. A command's own are in its module.

use std::path::Path;
use std::str::FromStr;

use clap::Args;
use stepbox::Class;

pub(crate) const DEFAULT_DATA_DIR: &str = ".stepbox";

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

#[derive(Args)]
pub(crate) struct BlobLocation {
    /// Where blobs are kept: a folder, or s3://BUCKET/PREFIX [default: `blobs` in the data folder]
    #[arg(long = "blobs", value_name = "DIR|URL", env = "STEPBOX_BLOBS", hide_env_values = true)]
    pub location: Option<String>,
}

#[derive(Args)]
pub(crate) struct Server {
    /// The server's URL
    #[arg(long, value_name = "URL", env = "STEPBOX_SERVER", global = true)]
    pub server: Option<url::Url>,
    #[arg(long, env = "STEPBOX_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
}

impl Server {
    /// Whether a command that also works on a data folder goes to the server. `data` is its `--data`.
    pub(crate) fn is_chosen_over(&self, data: Option<&Path>) -> bool {
        data.is_none() && (self.server.is_some() || self.token.is_some())
    }
}

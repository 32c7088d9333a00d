//! `stepbox engines install`: builds the engines for a binary that came without them.

use std::path::PathBuf;
use std::process::Command;

use clap::{Subcommand, ValueEnum};
use include_dir::{Dir, include_dir};
use serde_json::json;
use stepbox_sandbox::{Language, users_engine_dir};

use super::user_cache;
use crate::output::{Exit, Output, Result, note};

pub(crate) static SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/engines");

#[derive(Subcommand)]
pub(crate) enum EnginesCommand {
    /// Build them from registry packages, for a binary that came without them
    Install {
        /// [default: both]
        engine: Option<Engine>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Engine {
    Javascript,
    Python,
}

pub(crate) fn install(only: Option<Engine>, output: Output) -> Result<Exit> {
    let named = std::env::var_os("STEPBOX_ENGINES").map(PathBuf::from);
    let folder = named.or_else(users_engine_dir).ok_or_else(|| "name a folder in `STEPBOX_ENGINES`".to_owned())?;
    let languages: &[Language] = match only {
        Some(Engine::Javascript) => &[Language::JavaScript],
        Some(Engine::Python) => &[Language::Python],
        None => &Language::ALL,
    };
    let sources = tempfile::tempdir()?;
    SOURCES.extract(sources.path())?;
    for language in languages {
        note(&format!("Building the {} engine from registry packages. This takes a few minutes.", language.name()));
        let mut build = Command::new("bash");
        build.arg(sources.path().join("build")).arg(language.name()).arg(user_cache().join(".tools")).arg(&folder);
        let status = build.stdout(std::io::stderr()).status().map_err(|why| format!("`bash` cannot be run: {why}"))?;
        if !status.success() {
            return Err(format!("the {} engine could not be built", language.name()).into());
        }
    }
    output.result(&json!({ "folder": folder }), || format!("Installed into `{}`.", folder.display()));
    Ok(Exit::Success)
}

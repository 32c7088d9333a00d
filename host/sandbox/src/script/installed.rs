//! Finds the engines that came with this release.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use stepbox_core::diagnostic::Diagnostic;

use super::archive::Language;
use crate::binary::invalid_component;

/// Where `stepbox engines install` puts them. Each release has its own.
pub fn users_engine_dir() -> Option<PathBuf> {
    let data = etcetera::choose_base_strategy().ok()?.data_dir();
    Some(data.join("stepbox/engines").join(env!("CARGO_PKG_VERSION")))
}

/// Beside the program is where the release archive has them, and beside its folder is where `make` builds them.
fn usual_folders() -> Vec<PathBuf> {
    if let Some(folder) = std::env::var_os("STEPBOX_ENGINES") {
        return vec![folder.into()];
    }
    let program = std::env::current_exe().unwrap_or_default();
    let near_the_program = program.ancestors().skip(1).take(2).map(|folder| folder.join("engines"));
    near_the_program.chain(users_engine_dir()).collect()
}

/// The file of the engine of `language`: in `folder` if one is given, and else in the usual places.
pub fn engine_file(language: Language, folder: Option<&Path>) -> Option<PathBuf> {
    let folders = folder.map_or_else(usual_folders, |folder| vec![folder.into()]);
    folders.iter().map(|folder| folder.join(format!("{}.wasm", language.name()))).find(|file| file.is_file())
}

/// The contents of [`engine_file`].
pub fn find_engine(language: Language, folder: Option<&Path>) -> Result<Vec<u8>, Diagnostic> {
    let name = language.name();
    let help = format!("run `stepbox engines install {name}` where the host runs");
    let Some(file) = engine_file(language, folder) else {
        return Err(invalid_component(format!("the {name} engine is not installed"), &help));
    };
    std::fs::read(file).map_err(|why| invalid_component(format!("the {name} engine cannot be read: {why}"), &help))
}

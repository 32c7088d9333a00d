//! `stepbox new`: a step project from the templates inside the binary.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::args::Language;
use crate::output::{Exit, Output, Result};

/// The path and the text of each named file in one folder of templates.
macro_rules! files {
    ($folder:literal: $($path:literal),*) => {
        &[$(($path, include_str!(concat!("../templates/", $folder, "/", $path)))),*]
    };
}

/// `.in` keeps tools from taking a template for a file of this package, and is dropped.
const COMMON: &[(&str, &str)] = files!("common": "wit/world.wit", "flow.yaml", "README.md", ".gitignore.in");

fn language_files(language: Language) -> &'static [(&'static str, &'static str)] {
    match language {
        Language::Rust => files!("rust": "Makefile", "Cargo.toml.in", "src/lib.rs", "src/failures.rs"),
        Language::Python => files!("python": "Makefile", "app.py", "helpers.py", "pyrightconfig.json"),
        Language::Typescript => {
            files!("typescript": "Makefile", "package.json", "tsconfig.json", "src/step.ts", "src/failures.ts")
        }
        Language::C => files!("c": "Makefile", "step.c", "failures.h", "compile_flags.txt"),
    }
}

pub(crate) fn new(folder: &Path, language: Language, output: Output) -> Result<Exit> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    if !stepbox_core::text::is_name(&name) || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(format!(
            "`{name}` cannot name a step: use up to 64 letters, digits, `-` and `_`, beginning with a letter"
        )
        .into());
    }
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!("`{}` is not empty", folder.display()).into());
    }
    let contract = ("wit/deps/stepbox-host/host.wit", stepbox_sandbox::WIT);
    for (path, text) in COMMON.iter().chain(language_files(language)).chain([&contract]) {
        let path = folder.join(path.trim_end_matches(".in"));
        write_file(&path, &text.replace("STEP-NAME", &name))
            .map_err(|why| format!("`{}` cannot be written: {why}", path.display()))?;
    }
    output.result(&json!({ "folder": folder, "build": "make" }), || {
        format!(
            "Created `{0}`. Next:\n\n    cd {0}\n    make\n    stepbox run flow.yaml --input '{{\"name\": \"Ada\"}}'",
            folder.display()
        )
    });
    Ok(Exit::Success)
}

fn write_file(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, text)
}

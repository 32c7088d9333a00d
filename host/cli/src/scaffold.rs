//! `stepbox new`: a step project from the templates inside the binary.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::args::Language;
use crate::output::{Exit, Out, Result};

macro_rules! files {
    ($folder:literal: $($path:literal),*) => {
        &[$(($path, include_str!(concat!("../templates/", $folder, "/", $path)))),*]
    };
}

/// `.in` keeps tools from taking a template for a file of this package, and is dropped.
const COMMON: &[(&str, &str)] = files!("common": "wit/world.wit", "flow.yaml", "README.md", ".gitignore.in");

fn files(language: Language) -> &'static [(&'static str, &'static str)] {
    match language {
        Language::Rust => files!("rust": "Makefile", "Cargo.toml.in", "src/lib.rs", "src/failures.rs"),
        Language::Python => files!("python": "Makefile", "app.py", "helpers.py", "pyrightconfig.json"),
        Language::Typescript => {
            files!("typescript": "Makefile", "package.json", "tsconfig.json", "src/step.ts", "src/failures.ts")
        }
        Language::C => files!("c": "Makefile", "step.c", "failures.h", "compile_flags.txt"),
    }
}

pub(crate) fn new(folder: &Path, language: Language, out: Out) -> Result<Exit> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    if !stepbox_core::text::is_name(&name) || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(format!(
            "`{name}` cannot name a step: use up to 64 letters, digits, `-` and `_`, beginning with a letter"
        )
        .into());
    } else if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!("`{}` is not empty", folder.display()).into());
    }
    let contract = ("wit/deps/stepbox-host/host.wit", stepbox_sandbox::WIT);
    for (path, text) in COMMON.iter().chain(files(language)).chain([&contract]) {
        let path = folder.join(path.trim_end_matches(".in"));
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text.replace("STEP-NAME", &name)));
        written.map_err(|why| format!("`{}` cannot be written: {why}", path.display()))?;
    }
    out.result(&json!({ "folder": folder, "build": "make" }), || {
        format!(
            "Created `{0}`. Next:\n\n    cd {0}\n    make\n    stepbox run flow.yaml --input '{{\"name\": \"Ada\"}}'",
            folder.display()
        )
    });
    Ok(Exit::Success)
}

//! `stepbox new`: a step project from the templates inside the binary.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::args::Language;
use crate::output::{Exit, Output, Result};
use crate::scripts::ENGINE_SOURCES;

/// The path and the text of each named file in one folder of templates.
macro_rules! files {
    ($folder:literal: $($path:literal),*) => {
        &[$(($path, include_str!(concat!("../templates/", $folder, "/", $path)))),*]
    };
}

/// `.in` keeps tools from taking a template for a file of this package, and is dropped.
const COMMON: &[(&str, &str)] = files!("common": "wit/world.wit", "flow.yaml", "README.md", ".gitignore.in");

/// What a built Python component needs just as the engine of scripts does.
const FROM_PYTHON_ENGINE: &[(&str, &str)] = &[
    ("runtime/event_loop.py", include_str!("../engines/python/stepbox_engine/event_loop.py")),
    ("runtime/http_clients.py", include_str!("../engines/python/stepbox_engine/http_clients.py")),
];

fn language_files(language: Language) -> &'static [(&'static str, &'static str)] {
    match language {
        Language::Rust => files!("rust": "Makefile", "Cargo.toml.in", "src/lib.rs", "src/blobs.rs", "src/failures.rs"),
        Language::Python => files!("python":
            "Makefile", "app.py", "helpers.py", "runtime/__init__.py", "runtime/transport.py", "requirements.txt", "pyrightconfig.json"
        ),
        Language::Typescript => files!("typescript":
            "Makefile", "package.json", "tsconfig.json", "add-lines.js", "src/step.ts", "src/failures.ts", "src/missing.ts"
        ),
        Language::C => files!("c": "Makefile", "step.c", "failures.h", "compile_flags.txt"),
    }
}

fn component_project(language: Language) -> Vec<(String, &'static str)> {
    let contract = ("wit/deps/stepbox-host/host.wit", stepbox_sandbox::WIT);
    let shared = if language == Language::Python { FROM_PYTHON_ENGINE } else { &[] };
    let files = COMMON.iter().chain(language_files(language)).chain(shared).copied().chain([contract]);
    files.map(|(path, text)| (path.into(), text)).collect()
}

/// With the types of the `stepbox` modules, where editors look for them.
fn script_project(language: Language) -> Result<Vec<(String, &'static str)>> {
    let (templates, types, types_folder): (&[(&str, &str)], _, _) = match language {
        Language::Typescript => {
            (files!("typescript-script": "flow.yaml", "step.ts", "tsconfig.json"), "javascript/types", "types")
        }
        Language::Python => (files!("python-script": "flow.yaml", "step.py"), "python/stepbox", "typings/stepbox"),
        Language::Rust | Language::C => return Err("a script is in `typescript` or `python`".to_owned().into()),
    };
    let mut files: Vec<_> = templates.iter().map(|(path, text)| (path.to_string(), *text)).collect();
    files.push((".gitignore".into(), ".stepbox/\n.venv/\nnode_modules/\n"));
    for file in ENGINE_SOURCES.get_dir(types).iter().flat_map(|folder| folder.files()) {
        let name = file.path().file_name().unwrap_or_default().to_string_lossy();
        let name = if name.ends_with(".py") { format!("{name}i") } else { name.into() };
        files.push((format!("{types_folder}/{name}"), file.contents_utf8().unwrap_or_default()));
    }
    Ok(files)
}

pub(crate) fn new(folder: &Path, language: Language, is_script: bool, output: Output) -> Result<Exit> {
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
    for (path, text) in if is_script { script_project(language)? } else { component_project(language) } {
        let path = folder.join(path.trim_end_matches(".in"));
        write_file(&path, &text.replace("STEP-NAME", &name))
            .map_err(|why| format!("`{}` cannot be written: {why}", path.display()))?;
    }
    let build = if is_script { None } else { Some("make") };
    output.result(&json!({ "folder": folder, "build": build }), || {
        let run = if is_script { "stepbox run --watch" } else { "make\n    stepbox run" };
        format!(
            "Created `{0}`. Next:\n\n    cd {0}\n    {run} flow.yaml --input '{{\"name\": \"Ada\"}}'",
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

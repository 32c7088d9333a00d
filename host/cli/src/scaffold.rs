//! `stepbox new`: a step project from the templates inside the binary.

use std::fs;
use std::path::Path;

use clap::ValueEnum;
use serde_json::json;

use crate::output::{Exit, Output, Refusal, Result};
use crate::project::{self, Inspector};
use crate::schema::Schema;
use crate::scripts::ENGINE_SOURCES;
use crate::watch::Watched;
use crate::{disk, like};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Language {
    Rust,
    Python,
    Typescript,
    C,
    Go,
}

/// The path and the text of each named file in one folder of templates.
macro_rules! files {
    ($folder:literal: $($path:literal),*) => {
        &[$(($path, include_str!(concat!("../templates/", $folder, "/", $path)))),*]
    };
}

/// `.in` keeps tools from taking a template for a file of this package, and is dropped.
const COMMON: &[(&str, &str)] =
    files!("common": "wit/world.wit", "flow.yaml", "flow.test.yaml", "README.md", ".gitignore.in");

/// What a built Python component needs just as the engine of scripts does.
const FROM_PYTHON_ENGINE: &[(&str, &str)] = &[
    ("runtime/event_loop.py", include_str!("../engines/python/stepbox_engine/event_loop.py")),
    ("runtime/http_clients.py", include_str!("../engines/python/stepbox_engine/http_clients.py")),
];

fn language_files(language: Language) -> &'static [(&'static str, &'static str)] {
    match language {
        Language::Rust => {
            files!("rust": "Makefile", "Cargo.toml.in", "src/lib.rs", "src/blobs.rs", "src/failures.rs", "src/heap.rs")
        }
        Language::Python => files!("python":
            "Makefile", "app.py", "helpers.py", "runtime/__init__.py", "runtime/transport.py",
            "requirements.txt", "pyrightconfig.json"
        ),
        Language::Typescript => files!("typescript":
            "Makefile", "package.json", "tsconfig.json", "add-lines.js",
            "src/step.ts", "src/failures.ts", "src/missing.ts"
        ),
        Language::C => files!("c": "Makefile", "step.c", "failures.h", "compile_flags.txt"),
        Language::Go => files!("go":
            "Makefile", "go.mod", "main.go", "realloc.go", "export_wit_world/step.go",
            "failures/failures.go", "addwit/main.go"
        ),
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
        Language::Typescript => (
            files!("typescript-script": "flow.yaml", "flow.test.yaml", "step.ts", "tsconfig.json"),
            "javascript/types",
            "types",
        ),
        Language::Python => {
            (files!("python-script": "flow.yaml", "flow.test.yaml", "step.py"), "python/stepbox", "typings/stepbox")
        }
        Language::Rust | Language::C | Language::Go => {
            return Err(Refusal::message("a script is in `typescript` or `python`"));
        }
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

fn write_project<T: AsRef<str>>(folder: &Path, files: Vec<(String, T)>) -> Result<()> {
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
    for (path, text) in files {
        let path = folder.join(path.trim_end_matches(".in"));
        write_file(&path, &text.as_ref().replace("STEP-NAME", &name)).map_err(|why| disk::unwritable(&path, why))?;
    }
    Ok(())
}

/// A project whose functions are those of `like`, with their types, and no bodies yet.
pub(crate) fn new_plugin(folder: &Path, language: Language, like: &Path, output: Output) -> Result<Exit> {
    let bytes = project::read_component(like, None, &mut Watched::default())?;
    let signature = Inspector::offering(&Default::default())?.signature(like, &bytes)?;
    let functions: Vec<_> = signature
        .functions
        .iter()
        .filter(|function| function.not_callable.is_none())
        .map(|function| &**function)
        .collect();
    if functions.is_empty() {
        return Err(format!("`{}` has no function that a step can call", like.display()).into());
    }
    let (usual, own, code) = match language {
        Language::Typescript => {
            (script_project(language)?, vec![("step.ts", like::typescript::source(&functions))], "step.ts".into())
        }
        Language::Python => {
            (script_project(language)?, vec![("step.py", like::python::source(&functions))], "step.py".into())
        }
        Language::Rust => {
            let (world, source) = like::rust::world_and_source(&functions)?;
            let built = format!("{}.wasm", folder.file_name().unwrap_or_default().display());
            (component_project(language), vec![("wit/world.wit", world), ("src/lib.rs", source)], built)
        }
        Language::C | Language::Go => {
            return Err(Refusal::message("`--like` begins a plug-in in `typescript`, `python` or `rust`"));
        }
    };
    let is_kept = |path: &str| {
        !["flow.yaml", "flow.test.yaml", "README.md"].contains(&path)
            && !own.iter().any(|(replaced, _)| *replaced == path)
    };
    let mut files: Vec<_> =
        usual.into_iter().filter(|(path, _)| is_kept(path)).map(|(path, text)| (path, text.to_owned())).collect();
    files.extend(own.into_iter().map(|(path, text)| (path.to_owned(), text)));
    write_project(folder, files)?;

    let build = (language == Language::Rust).then_some("make");
    output.result(&json!({ "folder": folder, "build": build, "code": code }), || {
        let folder = folder.display();
        let build = build.map(|command| format!("    {command}\n")).unwrap_or_default();
        let call = format!("stepbox call {code} {} --input JSON", functions[0].name);
        let upload = format!("stepbox plugins upload NAME OWNER {code}");
        format!("Created `{folder}`. Fill its functions in. Then:\n\n    cd {folder}\n{build}    {call}\n    {upload}")
    });
    Ok(Exit::Success)
}

pub(crate) fn new(folder: &Path, language: Language, is_script: bool, output: Output) -> Result<Exit> {
    let mut files = if is_script { script_project(language)? } else { component_project(language) };
    files.push(("schemas/flow.json".into(), Schema::Flow.text()));
    files.push(("schemas/test.json".into(), Schema::Test.text()));
    write_project(folder, files)?;
    let build = if is_script { None } else { Some("make") };
    output.result(&json!({ "folder": folder, "build": build }), || {
        let run = if is_script { "stepbox run --watch" } else { "make\n    stepbox run" };
        format!(
            "Created `{0}`. Next:\n\n    cd {0}\n    {run} flow.yaml --input '{{\"name\": \"Ada\"}}'\n    stepbox test",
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

//! Gathers a Python script.

use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use regex_lite::Regex;
use stepbox_core::diagnostic::Diagnostic;
use stepbox_sandbox::{Language, Script};

use super::packages::{self, run_tool};
use super::{Files, Sources, unusable};

/// The folder of the packages in a script's archive.
const PACKAGES: &str = "site-packages";

static COMMENT_OR_STRING: LazyLock<Regex> = LazyLock::new(|| {
    let long = r#""""(?s:\\.|.)*?"""|'''(?s:\\.|.)*?'''"#;
    Regex::new(&format!(r#"#.*|{long}|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\(?s:.)|[^'\\\n])*'"#)).expect("it is valid")
});
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:\bfrom[ \t]+(\.*)([^\s.]\S*)?[ \t]+)?\bimport\b[ \t]*(\([^)]*\)|(?:\\\r?\n|[^\n#;])*)")
        .expect("it is valid")
});

/// The entry's path in the archive, and all files.
pub(super) fn gather(path: &Path, sources: &mut Sources<'_>) -> Result<(String, Files), Diagnostic> {
    let folder = path.parent().unwrap_or(path);
    let entry = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut files = Files::from([(entry.clone(), sources.read(path)?)]);
    let mut unread = vec![entry.clone()];
    while let Some(file) = unread.pop() {
        for module in imported_modules(&file, &String::from_utf8_lossy(&files[&file])) {
            for imported in files_of_module(&module) {
                if !files.contains_key(&imported) && sources.has(&folder.join(&imported)) {
                    files.insert(imported.clone(), sources.read(&folder.join(&imported))?);
                    unread.push(imported);
                }
            }
        }
    }
    let requirements = folder.join("requirements.txt");
    if sources.has(&requirements) {
        files.extend(installed_packages(folder, sources.read(&requirements)?)?);
    }
    Ok((entry, files))
}

/// Each as the parts of its name. In `from a import b`, `b` may be a module too.
fn imported_modules(file: &str, text: &str) -> Vec<Vec<String>> {
    let mut modules = Vec::new();
    for import in IMPORT.captures_iter(&COMMENT_OR_STRING.replace_all(text, "")) {
        let levels_up = import.get(1).map_or(0, |dots| dots.len());
        let mut base: Vec<&str> = if levels_up > 0 { file.split('/').collect() } else { Vec::new() };
        base.truncate(base.len().saturating_sub(levels_up));
        base.extend(import.get(2).iter().flat_map(|name| name.as_str().split('.')));
        let is_in_a_name = |character: char| character.is_alphanumeric() || matches!(character, '_' | '.');
        let names = import[3].split(|character| !is_in_a_name(character)).filter(|name| !name.is_empty());
        for name in names.chain([""]) {
            let parts = base.iter().copied().chain(name.split('.')).filter(|part| !part.is_empty());
            modules.push(parts.map(String::from).collect());
        }
    }
    modules
}

/// The files that importing `a.b` would run, if they are there.
fn files_of_module(parts: &[String]) -> Vec<String> {
    let is_identifier = |part: &String| part.chars().all(|character| character.is_alphanumeric() || character == '_');
    if !parts.iter().all(is_identifier) {
        return Vec::new();
    }
    let stems = (1..=parts.len()).map(|count| parts[..count].join("/"));
    stems.flat_map(|stem| [format!("{stem}/__init__.py"), format!("{stem}.py")]).collect()
}

fn installed_packages(folder: &Path, requirements: Vec<u8>) -> Result<Files, Diagnostic> {
    let is_local = |line: &str| {
        let names_a_file = [".", "/", "-r", "-c", "-e", "--requirement", "--constraint", "--editable"];
        names_a_file.iter().any(|start| line.trim_start().starts_with(start)) || line.contains("file:")
    };
    // Nothing tells when a package in a folder of the author's, or another file of requirements, has changed.
    let archive = if String::from_utf8_lossy(&requirements).lines().any(is_local) {
        install(folder)?
    } else {
        packages::cached(|| vec![PACKAGES.into(), requirements.clone()], || install(folder))?
    };
    let mut files = Script::from_archive(&archive)?.files;
    files.retain(|path, _| path.starts_with(PACKAGES));
    Ok(files)
}

/// The packages, in the archive of a script that is empty.
fn install(folder: &Path) -> Result<Vec<u8>, Diagnostic> {
    let _progress = crate::progress::announce("installing packages with pip");
    let cannot_read = |why: io::Error| unusable(format!("the packages cannot be read: {why}"), "try again");
    let target = tempfile::tempdir().map_err(cannot_read)?;
    let folder = std::path::absolute(folder.join(".")).map_err(cannot_read)?;
    let environment = folder.join(".venv/bin");
    let mut pip =
        Command::new(if environment.join("pip").exists() { environment.join("python") } else { "python3".into() });
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
        "-r",
        "requirements.txt",
    ]);
    pip.arg("--target").arg(target.path()).current_dir(&folder);
    run_tool(pip, "")?;

    let entry = "empty.py".to_owned();
    let mut files = Files::from([(entry.clone(), Vec::new())]);
    read_folder(target.path(), PACKAGES, &mut files).map_err(cannot_read)?;
    Script { language: Language::Python, entry, files, engine: None }.to_archive()
}

fn read_folder(folder: &Path, prefix: &str, files: &mut Files) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = format!("{prefix}/{name}");
        if entry.file_type()?.is_dir() {
            // Commands, and libraries that only native modules use.
            if path != format!("{PACKAGES}/bin") && !name.ends_with(".libs") {
                read_folder(&entry.path(), &path, files)?;
            }
        } else if let Some((module, _)) = name.split_once('.').filter(|_| name.ends_with(".so")) {
            // The engine only needs to know that the module is native. Many packages then use Python code in its place.
            files.insert(format!("{prefix}/{module}.so"), Vec::new());
        } else if !name.ends_with(".pyi") && name != "RECORD" {
            files.insert(path, std::fs::read(entry.path())?);
        }
    }
    Ok(())
}

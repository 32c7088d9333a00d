//! Gathers a JavaScript or TypeScript script.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};
use stepbox_core::diagnostic::Diagnostic;

use super::packages::{self, run_tool};
use super::{Files, Sources, unusable};

const ESBUILD: &str = "esbuild@0.28.2";
/// One CommonJS module that has each package under the name that imports it.
const PACKAGES: &str = "node_modules/index.js";

/// An import, or a comment or a string, which is matched so that nothing within it passes for one.
static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
    let passed_over = r#"//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\(?s:.)|[^`\\])*`"#;
    let of_types = r#"\b(?:import|export)\s+type\s[^"';=]*?\bfrom"#;
    Regex::new(&format!(r#"(?:({of_types})|\bfrom|\bimport\s*\(?)\s*["']([^"'\n]+)["']|{passed_over}"#))
        .expect("it is valid")
});

/// The entry's path in the archive, and all files.
pub(super) fn gather(path: &Path, sources: &mut Sources<'_>) -> Result<(String, Files), Diagnostic> {
    let contents = sources.read(path)?;
    let entry = normalize(&std::path::absolute(path).unwrap_or_else(|_| path.into()));
    let mut found = BTreeMap::from([(entry.clone(), contents)]);
    let mut unread = vec![entry.clone()];
    let mut imported_packages = BTreeSet::new();
    while let Some(file) = unread.pop() {
        let text = String::from_utf8_lossy(&found[&file]).into_owned();
        for import in IMPORT.captures_iter(&text) {
            let Some(specifier) = import.get(2).map(|found| found.as_str()) else { continue };
            if !matches!(specifier.split('/').next(), Some("." | "..")) {
                if import.get(1).is_none() {
                    imported_packages.insert(specifier.to_owned());
                }
            } else if let Some(imported) = resolve(&file, specifier, sources)
                && !found.contains_key(&imported)
            {
                found.insert(imported.clone(), sources.read(&imported)?);
                unread.push(imported);
            }
        }
    }

    let root = entry.ancestors().skip(1).find(|folder| found.keys().all(|file| file.starts_with(folder)));
    let relative = |file: &Path| file.strip_prefix(root.unwrap_or(file)).unwrap_or(file).to_string_lossy().into_owned();
    let mut files: Files = found.iter().map(|(file, contents)| (relative(file), contents.clone())).collect();
    if let Some(bundle) = bundle_packages(entry.parent().unwrap_or(&entry), imported_packages, sources)? {
        files.insert(PACKAGES.into(), bundle);
    }
    Ok((relative(&entry), files))
}

/// By the rules of the engine's `resolveFile`.
fn resolve(importer: &Path, specifier: &str, sources: &mut Sources<'_>) -> Option<PathBuf> {
    let path = normalize(&importer.parent()?.join(specifier)).to_str()?.to_owned();
    let as_typescript = path.strip_suffix(".js").map(|stem| format!("{stem}.ts"));
    let as_typescript = as_typescript.or_else(|| path.strip_suffix(".mjs").map(|stem| format!("{stem}.mts")));
    let completed = [".ts", ".js", "/index.ts", "/index.js"].map(|ending| format!("{path}{ending}"));
    let candidates = [path].into_iter().chain(as_typescript).chain(completed).map(PathBuf::from);
    // Only code and JSON can be imported, so nothing else leaves this machine.
    let is_module = |file: &PathBuf| {
        file.extension()
            .is_some_and(|extension| ["js", "mjs", "ts", "mts", "json"].iter().any(|known| extension == *known))
    };
    candidates.filter(is_module).find(|file| sources.has(file))
}

/// Without `.` and `..`, and without following links, as the engine sees a path.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(part);
        }
    }
    normal
}

/// `@scope/name` or `name`, without a path within it.
fn package_of(specifier: &str) -> &str {
    let slashes_in_name = usize::from(specifier.starts_with('@'));
    specifier.match_indices('/').nth(slashes_in_name).map_or(specifier, |(end, _)| &specifier[..end])
}

/// `None` if the script imports none of the packages of a `package.json` in `folder`.
fn bundle_packages(
    folder: &Path,
    mut specifiers: BTreeSet<String>,
    sources: &mut Sources<'_>,
) -> Result<Option<Vec<u8>>, Diagnostic> {
    let manifest_file = folder.join("package.json");
    if specifiers.is_empty() || !sources.has(&manifest_file) {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&sources.read(&manifest_file)?).into_owned();
    let manifest: Value = serde_json::from_str(stepbox_core::document::source(&text))
        .map_err(|why| unusable(format!("`{}` is not JSON: {why}", manifest_file.display()), "fix the file"))?;
    let version_of = |specifier: &str| {
        ["dependencies", "devDependencies"].iter().find_map(|key| manifest[key][package_of(specifier)].as_str())
    };
    specifiers.retain(|specifier| version_of(specifier).is_some());
    if specifiers.is_empty() {
        return Ok(None);
    }
    let entries = specifiers.iter().map(|specifier| json!(specifier));
    let lines =
        entries.enumerate().map(|(n, name)| format!("import * as p{n} from {name}; export {{ p{n} as {name} }};\n"));
    let index: String = lines.collect();

    let lock = || std::fs::read(folder.join("package-lock.json")).unwrap_or_default();
    let key = || vec![ESBUILD.into(), index.clone().into(), text.clone().into(), lock()];
    let is_local = |version: &str| version.starts_with(['.', '/']) || version.starts_with("file:");
    let bundle = || install_and_bundle(folder, &index);
    // Nothing tells when a package in a folder of the author's has changed.
    let has_links = String::from_utf8_lossy(&lock()).contains(r#""link": true"#);
    if has_links || specifiers.iter().filter_map(|specifier| version_of(specifier)).any(is_local) {
        return bundle().map(Some);
    }
    packages::cached(key, bundle).map(Some)
}

fn install_and_bundle(folder: &Path, index: &str) -> Result<Vec<u8>, Diagnostic> {
    let _progress = crate::progress::announce("installing and bundling packages with npm");
    let npm = |args: &[&str]| {
        let mut command = Command::new("npm");
        command.args(args).current_dir(folder);
        command
    };
    run_tool(npm(&["install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]), "")?;
    let mut esbuild = npm(&["exec", "--yes", "--loglevel=error", &format!("--package={ESBUILD}"), "--", "esbuild"]);
    esbuild.args(["--bundle", "--format=cjs", "--platform=browser", "--conditions=worker,module", "--log-level=error"]);
    esbuild.args(["--minify-whitespace", "--minify-syntax", "--line-limit=200", "--legal-comments=none"]);
    esbuild.args(["--external:stepbox", "--external:stepbox:*", "--define:global=globalThis"]);
    run_tool(esbuild, index).map_err(|refusal| name_the_package(refusal, folder))
}

/// Says which package cannot be bundled, if that is because it is not pure.
fn name_the_package(refusal: Diagnostic, folder: &Path) -> Diagnostic {
    let place = Regex::new(r"node_modules/((?:@[^/\s]+/)?[^/\s]+)/[^\s:]*:\d").expect("it is valid");
    let Some(package) = place.captures(&refusal.message).map(|found| found[1].to_owned()) else { return refusal };
    let help =
        &format!("choose a package that also works in a browser; `npm explain {package}` says which brings it in");
    if refusal.message.contains(".node\"") || folder.join("node_modules").join(&package).join("binding.gyp").exists() {
        unusable(format!("the package `{package}` is native"), help)
    } else if refusal.message.contains("built into node") {
        let module = refusal.message.split('"').nth(1).unwrap_or_default();
        unusable(format!("the package `{package}` needs `{module}` of Node.js"), help)
    } else {
        refusal
    }
}

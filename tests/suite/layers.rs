//! The modules of the runtime and of the store form layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use stepbox_tests::root;

/// A module's path within its package.
type Module = Vec<String>;

/// Adds the source of each module under `folder`, without its comments and its tests.
fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = [parent, &[name.to_owned()]].concat();
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().unwrap() == "rs" && name != "tests" {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            modules.insert(if matches!(name, "mod" | "lib") { parent.to_vec() } else { module }, code);
        }
    }
}

/// The paths in `code` that begin with `crate`, `super` or `self`. One that ends in braces counts for each name there.
fn paths_in(code: &str) -> Vec<Vec<&str>> {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut paths = Vec::new();
    let mut rest = code;
    while let Some(start) = rest.find(is_in_path) {
        let (word, after) =
            rest[start..].split_at(rest[start..].find(|c| !is_in_path(c)).unwrap_or(rest.len() - start));
        rest = after;
        let path: Vec<_> = word.split("::").collect();
        if path.len() < 2 || !matches!(path[0], "crate" | "super" | "self") {
            continue;
        }
        match after.strip_prefix('{').and_then(|names| names.split('}').next()) {
            Some(names) => {
                let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
                paths.extend(names.map(|name| [&path[..path.len() - 1], &[name]].concat()));
            }
            None => paths.push(path),
        }
    }
    paths
}

/// The deepest module that `path` leads through, when it is written in `from`.
fn resolve(from: &Module, path: &[&str], modules: &BTreeMap<Module, String>) -> Module {
    let mut module = from.clone();
    for part in path {
        match *part {
            "crate" => module.clear(),
            "super" => _ = module.pop(),
            "self" => {}
            name => module.push(name.into()),
        }
    }
    while !modules.contains_key(&module) {
        module.pop();
    }
    module
}

/// Removes modules that import no other until none is left. What stays holds a circle.
fn circles(mut imports: BTreeMap<Module, BTreeSet<Module>>) -> BTreeMap<Module, BTreeSet<Module>> {
    while let Some(leaf) = imports.iter().find(|(_, used)| used.is_empty()).map(|(module, _)| module.clone()) {
        imports.remove(&leaf);
        for used in imports.values_mut() {
            used.remove(&leaf);
        }
    }
    imports
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for package in ["runtime", "store"] {
        let mut modules = BTreeMap::new();
        read_modules(&root(&format!("host/{package}/src")), &[], &mut modules);
        // Among files, and then among the top-level modules that hold them.
        for depth in [usize::MAX, 1] {
            let cut = |module: &Module| module[..module.len().min(depth)].to_vec();
            let mut imports = BTreeMap::<Module, BTreeSet<Module>>::new();
            for (module, code) in &modules {
                let used = paths_in(code).into_iter().map(|path| cut(&resolve(module, &path, &modules)));
                imports.entry(cut(module)).or_default().extend(used.filter(|used| *used != cut(module)));
            }
            assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 10, "the imports of {package} were not found");
            assert_eq!(circles(imports), BTreeMap::new(), "in {package}");
        }
    }
}

#[test]
fn the_manual_lists_the_runtimes_parts_in_the_order_of_their_layers() {
    let page = std::fs::read_to_string(root("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("The runtime's parts")).unwrap();
    let first_cells = section.lines().filter_map(|line| line.split('|').nth(1));
    let listed: Vec<_> = first_cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(|part| part.trim_end_matches('/'))
        .collect();
    let place =
        |part: &String| listed.iter().position(|name| name == part).unwrap_or_else(|| panic!("{part} is not listed"));

    let mut modules = BTreeMap::new();
    read_modules(&root("host/runtime/src"), &[], &mut modules);
    for (module, code) in &modules {
        let Some(part) = module.first() else { continue };
        for used in paths_in(code).iter().filter_map(|path| resolve(module, path, &modules).first().cloned()) {
            assert!(place(&used) <= place(part), "{part} imports {used}");
        }
    }
    assert!(listed.iter().all(|part| modules.contains_key(&vec![part.to_string()])), "{listed:?}");
}

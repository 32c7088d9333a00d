//! Each promise in the manual names its tests, and those exist.

use std::path::Path;

use stepbox_tests::root;

fn append_rust_sources(folder: &Path, sources: &mut String) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            append_rust_sources(&path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            *sources += &std::fs::read_to_string(path).unwrap();
        }
    }
}

/// The part of a page between two headings.
fn section(page: &str, from: &str, to: &str) -> String {
    let text = std::fs::read_to_string(root(page)).unwrap();
    text[text.find(from).unwrap()..text.find(to).unwrap()].to_owned()
}

#[test]
fn every_promise_names_tests_that_exist() {
    let mut sources = String::new();
    for folder in ["tests/suite", "host/core/src", "host/runtime/src"] {
        append_rust_sources(&root(folder), &mut sources);
    }
    let guarantees = section("docs/guarantees.md", "## Runs", "## How these are tested");
    let limits = section("README.md", "## Limits", "## Manual");
    let promises: Vec<_> = [&guarantees, &limits].iter().flat_map(|text| text.split("\n- ").skip(1)).collect();
    assert!(promises.len() > 20);
    for promise in promises {
        let (_, names) = promise.split_once("<!-- tests:").unwrap_or_else(|| panic!("no test is named for {promise}"));
        for name in names.split("-->").next().unwrap().split(',').map(str::trim) {
            assert!(sources.contains(&format!("fn {name}(")), "there is no test `{name}`");
        }
    }
}

//! Holds today's code to what each release promised. See `tests/fixtures/released/README.md`.

mod cli;
mod flows;
mod openapi;
mod wit;

// The program may never be edited, so no formatter and no lint may ask for that.
#[rustfmt::skip]
#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]
#[path = "../../fixtures/released/0.1.0/program.rs"]
mod program_0_1_0;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::{Digest, Sha256};
use stepbox::Policy;
use stepbox_tests::{artifacts, binary, root};

const FIXTURES: &str = "tests/fixtures/released";

/// What is in `folder`, by name. It is never empty, so that no loop over it passes by doing nothing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths.sort();
    paths
}

/// The folder of each release.
fn releases() -> Vec<PathBuf> {
    let releases: Vec<_> = entries(&root(FIXTURES)).into_iter().filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(folder) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files
}

fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    let text = std::fs::read_to_string(path).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
    serde_json::from_str(&text).unwrap_or_else(|why| panic!("{}: {why}", path.display()))
}

/// What is recorded at `path`. If nothing is, `actual` is written there and the error says so.
fn recorded(path: &Path, actual: &Value) -> Result<Value, String> {
    if path.exists() {
        return Ok(read_json(path));
    }
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, format!("{actual:#}\n")).unwrap();
    Err(format!("{} was missing, and is now recorded: read it before you commit it", path.display()))
}

#[test]
fn no_fixture_has_been_edited_and_each_is_listed() {
    let list = std::fs::read_to_string(root(FIXTURES).join("SHA256SUMS")).unwrap();
    let mut listed = BTreeMap::new();
    for line in list.lines() {
        let (checksum, name) = line.split_once("  ").unwrap();
        assert!(listed.insert(root(FIXTURES).join(name), checksum).is_none(), "{name} is listed twice");
    }
    for file in releases().iter().flat_map(|release| files_under(release)) {
        let checksum = hex::encode(Sha256::digest(std::fs::read(&file).unwrap()));
        assert_eq!(listed.remove(&file), Some(checksum.as_str()), "{} is edited, or not in SHA256SUMS", file.display());
    }
    assert!(listed.is_empty(), "these fixtures are gone: {listed:?}");
}

#[test]
fn each_policy_loads() {
    for file in releases().iter().flat_map(|release| files_under(&release.join("policies"))) {
        if let Err(why) = Policy::from_file(&file) {
            panic!("{}: {why}", file.display());
        }
        // The binary loads it too, which is how a new fixture is confirmed against its release.
        let flow = "name: empty\nsteps: [{ id: a, set: {} }]";
        let cli = stepbox_tests::Cli::default();
        cli.write("flow.yaml", flow).run(&["check", "flow.yaml", "--policy", file.to_str().unwrap()]).exits(0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_program_written_against_0_1_0_runs() {
    let folder = tempfile::tempdir().unwrap();
    program_0_1_0::main(folder.path(), &artifacts(), &binary()).await.unwrap();
}

//! The README, the tutorial and the guides, followed as a reader would.

use std::path::PathBuf;
use std::process::Command;

use stepbox_tests::{Said, artifacts, binary, root};

use crate::docs::files;

fn follow(pages: impl IntoIterator<Item = PathBuf>) {
    // One guide uses the Python client.
    let mut runner = Command::new(root(".tools/clients/py/bin/python"));
    runner.arg(root("tests/manual/run.py")).arg(binary()).args(pages);
    runner.env("STEPBOX_CACHE", artifacts()).env("STEPBOX_ENGINES", root("target/engines"));
    Said::of(&mut runner).exits(0);
}

#[test]
fn the_readme_and_the_tutorial_work_as_they_are_written() {
    follow(["README.md", "docs/tutorial.md"].map(root));
}

#[test]
fn every_guide_works_as_it_is_written() {
    let guides = files("docs/guides", "md");
    assert!(!guides.is_empty());
    follow(guides.into_iter().map(|(path, _)| path));
}

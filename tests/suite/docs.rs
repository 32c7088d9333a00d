//! Every flow and policy that the manual shows or the project ships.

use std::path::PathBuf;

use stepbox::Policy;
use stepbox_tests::{Lab, format_2, root};

pub(crate) fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let mut paths: Vec<_> = std::fs::read_dir(root(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    [files("", "md"), files("docs", "md")].concat()
}

pub(crate) fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let of = |(path, text): (PathBuf, String)| {
        let fence = format!("```{language}\n");
        let blocks = text.split(&fence).skip(1).filter_map(|rest| rest.split("```").next());
        blocks.map(|block| (path.clone(), block.to_owned())).collect::<Vec<_>>()
    };
    // Its blocks build on one another, so `manual.rs` follows it instead.
    pages().into_iter().filter(|(path, _)| !path.ends_with("tutorial.md")).flat_map(of).collect()
}

#[test]
fn every_policy_is_valid() {
    let policies = [blocks("toml"), files("policies", "toml")].concat();
    assert!(policies.len() > 6);
    // A block of Cargo's is no policy.
    for (path, text) in policies.iter().filter(|(_, text)| !text.contains("[dependencies]")) {
        Policy::from_toml(text).unwrap_or_else(|why| panic!("{}: {why}\n{text}", path.display()));
    }
}

/// A flow that says `# refused: CODE` must be, and any other must pass without a warning.
#[tokio::test]
async fn every_flow_passes_the_checker_or_says_why_not() {
    let triggers = blocks("toml").into_iter().find(|(path, _)| path.ends_with("triggers.md")).unwrap().1;
    let policy = std::fs::read_to_string(root("policies/development.toml")).unwrap().replace("[secrets]", &triggers);
    let stripe = format!("[triggers.hooks.stripe]\nflow = 'payment'\nsha256 = '{}'\n", "0".repeat(64));
    let lab = Lab::new(&(policy + &stripe)).await;
    // A child's file sorts before its parent's.
    let mut flows = [blocks("yaml"), files("guest-examples/flows", "yaml")].concat();
    flows.retain(|(_, text)| !is_test_file(text));
    assert!(flows.len() > 20);
    for (path, text) in flows {
        let expected: Vec<_> = text.split("# refused: ").skip(1).filter_map(|rest| rest.lines().next()).collect();
        let text = if text.contains("format: 2\n") { text.clone() } else { format_2(&text) };
        let found = match lab.try_deploy("example", &text).await {
            Ok(deployed) => deployed.diagnostics,
            Err(stepbox::Error::Refused(found)) => found,
            Err(other) => panic!("{other}"),
        };
        assert!(found.iter().map(|found| &found.code).eq(&expected), "{}: {found:?}\n{text}", path.display());
    }
}

pub(crate) fn is_test_file(text: &str) -> bool {
    text.starts_with("flow: ")
}

/// Their paths start at the examples' tests.
#[test]
fn every_test_file_passes() {
    let cli = stepbox_tests::Cli::default();
    for (number, (_, text)) in blocks("yaml").iter().filter(|(_, text)| is_test_file(text)).enumerate() {
        let from_examples = format!(": {}/../", root("guest-examples/tests").display());
        cli.write(&format!("{number}.test.yaml"), text.replace(": ../", &from_examples));
    }
    cli.run(&["test"]).exits(0);
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    let is_kept = |character: &char| character.is_alphanumeric() || "-_ ".contains(*character);
    headings
        .map(|heading| heading.to_lowercase().chars().filter(is_kept).collect::<String>().replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, text) in [pages(), files("docs/guides", "md")].concat() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            if !anchor.is_empty() {
                let headings = anchors(&std::fs::read_to_string(target).unwrap());
                assert!(headings.iter().any(|heading| heading == anchor), "{}: {link}", path.display());
            }
        }
    }
}

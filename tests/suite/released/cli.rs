//! Released commands, flags, exit statuses and JSON fields.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stepbox_tests::Cli;

use super::{files_under, read_json, recorded, releases};

/// Adds the help of `command`, and of all the commands under it, to `pages`.
fn collect_help(cli: &Cli, command: &[&str], pages: &mut BTreeMap<String, Vec<String>>) {
    let help = cli.run(&[command, &["-h"]].concat()).exits(0).out;
    let subcommands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in subcommands.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        collect_help(cli, &[command, &[name]].concat(), pages);
    }
    pages.insert([&["stepbox"], command].concat().join(" "), help.lines().map(String::from).collect());
}

/// What a script can rely on in a page of help: each flag, with its variable, default and possible values.
fn promises(page: &[String]) -> BTreeSet<String> {
    let mut promises = BTreeSet::new();
    let mut argument = "";
    for line in page.iter().skip_while(|line| !line.starts_with("Usage:")).skip(1) {
        let mut words = line.split_whitespace();
        if line.trim_start().starts_with('-') {
            argument = words.find(|word| word.starts_with("--")).unwrap();
            promises.insert(argument.to_owned());
        } else if line.starts_with("  <") || line.starts_with("  [") {
            argument = "a positional argument";
        }
        if let Some(variable) = bracketed(line, "env") {
            promises.insert(format!("{argument} is read from {variable}"));
        }
        // A default of several words is prose, which may be reworded.
        if let Some(default) = bracketed(line, "default").filter(|default| !default.contains(' ')) {
            promises.insert(format!("{argument} is {default} by default"));
        }
        for value in bracketed(line, "possible values").iter().flat_map(|values| values.split(", ")) {
            promises.insert(format!("{argument} takes {value}"));
        }
    }
    promises
}

/// The value in `[label: value]`.
fn bracketed<'a>(line: &'a str, label: &str) -> Option<&'a str> {
    let (_, rest) = line.split_once(&format!("[{label}: "))?;
    rest.split([']', '=']).next()
}

#[test]
fn each_command_has_its_released_flags() {
    let mut today = BTreeMap::new();
    collect_help(&Cli::default(), &[], &mut today);
    for release in releases() {
        let released = recorded(&release.join("cli/help.json"), &json!(today)).unwrap();
        for (command, page) in serde_json::from_value::<BTreeMap<String, Vec<String>>>(released).unwrap() {
            let kept = promises(today.get(&command).unwrap_or_else(|| panic!("`{command}` is gone")));
            let promised = promises(&page);
            assert!(promised.contains("--json"), "the help of `{command}` was not understood");
            let broken: Vec<_> = promised.difference(&kept).collect();
            assert!(broken.is_empty(), "`{command}` has lost {broken:?}");
        }
    }
}

/// Adds the path and the kind of each value within `value`, such as `.steps[].id: text`.
fn collect_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "text",
        Value::Array(items) => {
            for item in items {
                collect_fields(&format!("{path}[]"), item, fields);
            }
            "list"
        }
        Value::Object(map) => {
            for (key, item) in map {
                collect_fields(&format!("{path}.{key}"), item, fields);
            }
            "object"
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

#[test]
fn each_command_exits_as_it_did_and_prints_its_released_fields() {
    for release in releases() {
        let cli = Cli::default();
        for file in [release.join("flows"), release.join("guests")].iter().flat_map(|folder| files_under(folder)) {
            cli.write(file.strip_prefix(&release).unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
        }
        cli.write("policy.toml", format!("effects = {}\nvars.api = ''", json!(stepbox_core::effect::GRANTS)));

        let mut today = serde_json::Map::new();
        for command in read_json::<Vec<Vec<String>>>(&release.join("cli/commands.json")) {
            let args: Vec<&str> = command.iter().map(String::as_str).chain(["--json"]).collect();
            let output = cli.run(&args);
            let mut fields = BTreeSet::new();
            collect_fields("", &output.json(), &mut fields);
            today.insert(command.join(" "), json!({ "status": output.status, "fields": fields }));
        }
        let today = Value::Object(today);
        let released = recorded(&release.join("results/commands.json"), &today).unwrap();
        for (command, expected) in released.as_object().unwrap() {
            assert_eq!(today[command]["status"], expected["status"], "the exit status of `{command}`");
            for field in expected["fields"].as_array().unwrap() {
                assert!(today[command]["fields"].as_array().unwrap().contains(field), "`{command}` has lost {field}");
            }
        }
    }
}

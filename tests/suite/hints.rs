//! What the command line says of a run, and the commands that it suggests.

use serde_json::json;
use stepbox_tests::{Cli, Said, Server, binary, format_2, free_port, has};

const WAIT: &str = "- { id: ask, wait: { signal: go } }";

fn folder_with(flow: &str) -> Cli {
    let cli = Cli::default();
    cli.write("flow.yaml", format_2(flow)).write("shop.toml", "");
    cli
}

/// The commands that `text` suggests.
fn hints(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| Some(line.split_once(": stepbox ")?.1)).collect()
}

/// A shell that runs `hint`, with its placeholders filled in.
fn pasted(cli: &Cli, hint: &str) -> std::process::Command {
    let hint = hint.replace(" JSON", " '{}'").replace(" [--upgrade]", "").replace(" TOKEN", " acme-admin");
    cli.command_of("sh".as_ref(), &["-c", &format!("'{}' {hint}", binary().display())])
}

fn id_in(said: &Said) -> String {
    said.json()["id"].as_str().unwrap().into()
}

#[test]
fn a_hint_has_the_policy_and_the_folder_of_its_run() {
    let cli = folder_with(WAIT);
    let waiting = cli.run(&["run", "flow.yaml", "--policy", "shop.toml", "--data", "my data", "--json"]).exits(3);
    let shown = cli.run(&["runs", "show", &id_in(&waiting), "--data", "my data"]).exits(0);
    assert_eq!(hints(&shown.out), hints(&waiting.err));
    Said::of(&mut pasted(&cli, hints(&waiting.err)[0])).exits(0);

    let cli = folder_with("- { id: a, wait: { event: paid, key: \"it's\" } }");
    let waiting = cli.run(&["run", "flow.yaml", "--policy", "shop.toml"]).exits(3);
    Said::of(&mut pasted(&cli, hints(&waiting.err)[0])).exits(0);

    let cli = folder_with("- { id: a, uses: probe.flaky, with: { until: 1 } }");
    let parked = cli.run(&["run", "flow.yaml", "--policy", "shop.toml", "--fail", "a=defect"]).exits(3);
    let resumed = Said::of(&mut pasted(&cli, hints(&parked.err)[0]));
    assert_ne!(resumed.status, 2, "{resumed:?}");
}

#[tokio::test]
async fn a_hint_names_a_server_that_was_given_by_flag_but_never_its_token() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", WAIT).await;
    let start = ["start", "flow", "--wait", "1s"];
    assert!(hints(&server.command(&start).exits(3).err)[0].ends_with("--visit 1"));
    let waiting = server.cli.run(&[&start[..], &["--server", &server.url, "--token", "acme-admin"]].concat()).exits(3);
    assert!(!waiting.err.contains("acme-admin"));
    Said::of(&mut pasted(&server.cli, hints(&waiting.err)[0])).exits(0);

    server.cli.write("flow.yaml", format_2(WAIT));
    let beside = server.cli.run(&["run", "flow.yaml"]).exits(2).err;
    assert!(beside.contains("`stepbox start`") && beside.contains("`--data DIR`"), "{beside}");
}

#[test]
fn a_leftover_server_variable_is_named() {
    let cli = folder_with(WAIT);
    let url = format!("http://127.0.0.1:{}", free_port());
    let with_variables = |mut command: std::process::Command| {
        Said::of(command.env("STEPBOX_SERVER", &url).env("STEPBOX_TOKEN", "old").env("no_proxy", "*"))
    };
    let refused = with_variables(cli.command(&["runs", "list"])).exits(2).err;
    assert!(refused.contains("STEPBOX_SERVER is set") && refused.contains("--data .stepbox"), "{refused}");
    let refused = with_variables(cli.command(&["flows", "list", "--policy", "shop.toml"])).exits(2).err;
    assert!(refused.starts_with("This goes to a server because STEPBOX_SERVER is set"), "{refused}");
    let refused = with_variables(cli.command(&["start", "flow"])).exits(2).err;
    assert!(refused.contains("STEPBOX_SERVER") && !refused.contains("--data"), "{refused}");

    let waiting = with_variables(cli.command(&["run", "flow.yaml", "--policy", "shop.toml"])).exits(3);
    with_variables(pasted(&cli, hints(&waiting.err)[0])).exits(0);
}

#[test]
fn each_of_several_waits_gets_its_own_hint() {
    let cli = folder_with(
        "flows: { child: child.yaml }
steps:
  - id: both
    parallel:
      branches:
        one: [{ id: first, wait: { signal: stop } }]
        two: [{ id: each, forEach: [1, 2], flow: child }]",
    );
    cli.write("child.yaml", format!("name: child\nsteps:\n{WAIT}"));
    let waiting = cli.run(&["run", "flow.yaml"]).exits(3);
    let suggested = hints(&waiting.err);
    has!(suggested, ["~--item 0", "~--item 1", "~stop JSON --step first --visit 1"]);
    let rest = Said::of(&mut pasted(&cli, suggested[1])).exits(3);
    assert_eq!(hints(&rest.err), [suggested[0], suggested[2]]);
    Said::of(&mut pasted(&cli, suggested[1])).exits(2);
}

#[test]
fn a_prompt_is_shown_as_inert_text_without_secrets() {
    let cli = folder_with("- { id: ask, wait: { signal: go, prompt: 'Ship {input.what}?' } }");
    cli.write("shop.toml", "secrets.key = { file = 'key' }").write("key", "a-secret-of-the-shop");
    let input = json!({ "what": "tea\u{1b}[2J\n✓ ask a-secret-of-the-shop" }).to_string();
    let waiting = cli.run(&["run", "flow.yaml", "--policy", "shop.toml", "--input", &input, "--json"]).exits(3);
    let shown = cli.run(&["runs", "show", &id_in(&waiting), "--policy", "shop.toml"]).exits(0);
    for text in [waiting.err, shown.out] {
        assert!(text.contains("\n    ? Ship tea\u{fffd}[2J\n    ? ✓ ask "), "{text}");
        assert!(!text.contains('\u{1b}') && !text.contains("a-secret-of-the-shop"), "{text}");
    }
}

#[tokio::test]
async fn a_timeout_and_a_failed_compensation_are_called_what_they_are() {
    let mut server = Server::start("effects = ['kv-read', 'kv-write']", &[]).await;
    let flow = "- { id: late, wait: { signal: go, timeout: 1ms, onTimeout: hotel } }
- id: hotel
  uses: keys.run
  with: { ops: [[add, rooms, 1]] }
  compensate: { uses: keys.run, with: { ops: [[fail, permanent]] } }
- { id: stop, fail: { code: full, message: full } }";
    server.deploy("flow", &format_2(flow)).await;
    let run = server.run("flow", json!({})).await;
    let id = run["id"].as_str().unwrap();

    let shown = server.command(&["runs", "show", id]).exits(0).out;
    assert!(shown.contains("is parked at the compensation of step `hotel`"), "{shown}");
    assert!(shown.contains("! late: timed out") && !shown.contains("✓ late"), "{shown}");
    assert!(server.command(&["runs", "list"]).exits(0).out.contains("compensation of hotel: "));
    assert!(server.process.says("run parked").await.contains("compensation=true"));
}

#[test]
fn the_help_lists_every_status_that_exits_with_3() {
    assert!(Cli::default().run(&["--help"]).exits(0).out.contains("parked, waiting or queued"));
}

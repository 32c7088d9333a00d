//! The commands that look before a change or sum up afterwards, and `--if-version`.

use serde_json::json;
use stepbox_tests::{Cli, Server, format_2, guest, has, root};

const PLAIN: &str = "- { id: a, set: { n: 1 } }";

fn path_of(name: &str) -> String {
    guest(name).unwrap().display().to_string()
}

#[tokio::test]
async fn a_preview_says_what_would_change_and_stores_nothing() {
    let server = Server::start("effects = ['kv-read', 'kv-write']", &[]).await;
    let described = server.command(&["components", "preview", &path_of("keys")]).exits(0).out;
    assert!(described.contains("class    writes"), "{described}");
    server.cli.write("junk.wasm", "hello");
    assert!(server.command(&["components", "preview", "junk.wasm"]).exits(2).err.contains("not WebAssembly"));
    has!(server.get("/v1/components").await, { "components": [] });

    server.cli.write("flow.yaml", format_2(PLAIN));
    assert!(server.command(&["flows", "preview", "flow.yaml"]).exits(0).out.contains("the first version of `flow`"));
    server.command(&["deploy", "flow.yaml"]).exits(0);
    assert!(server.command(&["flows", "preview", "flow.yaml"]).exits(0).out.contains("Endings: no change"));

    server.cli.write("flow.yaml", format_2("- { id: a, uses: keys.run, with: { ops: [] } }"));
    assert!(server.command(&["flows", "preview", "flow.yaml"]).exits(2).err.contains("flow.yaml:"));
    server.command(&["upload", &path_of("keys")]).exits(0);
    let preview = server.command(&["flows", "preview", "flow.yaml"]).exits(0).out;
    assert!(preview.contains("replace version 1") && preview.contains("  + kv-write"), "{preview}");
    has!(server.get("/v1/flows").await, { "flows": [{ "version": 1 }] });
}

#[test]
fn previews_and_summaries_work_on_a_data_folder() {
    let cli = Cli::default();
    cli.write("flow.yaml", format_2("- { id: a, uses: probe.flaky, with: { until: 1 } }"));
    let run = cli.run(&["run", "flow.yaml", "--json"]).exits(0).json();
    has!(cli.run(&["flows", "preview", "flow.yaml", "--json"]).exits(0).json(), { "replaces": 1 });
    has!(cli.run(&["components", "preview", &path_of("pricing"), "--json"]).exits(0).json(), { "class": "pure" });
    has!(cli.run(&["runs", "overview", run["id"].as_str().unwrap(), "--json"]).exits(0).json(), { "steps": [{ "id": "a" }] });
    assert!(cli.run(&["flows", "activity", "flow"]).exits(0).out.contains(" ms"));
}

#[tokio::test]
async fn activity_and_an_overview_count_what_has_happened() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &format_2(&format!("{PLAIN}\n- {{ id: b, fail: {{ code: x, message: no tea }} }}"))).await;
    assert!(server.command(&["flows", "activity", "flow"]).exits(0).out.starts_with("No stored run of `flow`"));
    let run = server.run("flow", json!({})).await;

    let words = |args: &[&str]| server.command(args).exits(0).out.split_whitespace().collect::<Vec<_>>().join(" ");
    let activity = words(&["flows", "activity", "flow", "--since", "10m"]);
    assert!(
        activity.contains("in periods of 1m: FROM RUNS FAILURES MEDIAN") && activity.ends_with("Z 1 1"),
        "{activity}"
    );
    let overview = words(&["runs", "overview", run["id"].as_str().unwrap()]);
    assert!(overview.contains("a 1 succeeded b 1 failed") && overview.ends_with("b 1 failed no tea"), "{overview}");
    server.command(&["flows", "activity", "other"]).exits(2);
}

#[tokio::test]
async fn if_version_refuses_a_change_unless_that_version_is_the_newest() {
    let server = Server::start("", &[]).await;
    let needs = |newest: u32, args: &[&str]| {
        let (stale, newest) = ((newest + 1).to_string(), newest.to_string());
        let refused = server.command(&[args, &["--if-version", &stale]].concat()).exits(2);
        assert!(refused.err.contains("newest") || refused.out.contains("newest"), "{refused:?}");
        server.command(&[args, &["--if-version", &newest]].concat()).exits(0)
    };
    needs(0, &["upload", &path_of("pricing")]);
    server.cli.write("flow.yaml", format_2(PLAIN));
    needs(0, &["deploy", "flow.yaml"]);
    let run = needs(1, &["start", "flow", "--wait", "--json"]).json();
    needs(1, &["runs", "rerun", run["id"].as_str().unwrap()]);

    // The version is that of the parent, and a refusal leaves the child undeployed.
    server.cli.write("child.yaml", format!("name: child\nsteps:\n{PLAIN}"));
    server.cli.write("flow.yaml", format_2("flows: { child: child.yaml }\nsteps: [{ id: a, flow: child }]"));
    server.command(&["deploy", "flow.yaml", "--if-version", "0"]).exits(2);
    has!(server.get("/v1/flows").await, { "flows": [{ "name": "flow" }] });
    needs(1, &["deploy", "flow.yaml"]);
    needs(2, &["flows", "rollback", "flow"]);

    server.command(&["deploy", root("guest-examples/plugins/checkout.yaml").to_str().unwrap()]).exits(0);
    needs(0, &["plugins", "upload", "discount", "42", &path_of("standard-discount")]);
    needs(1, &["plugins", "upload", "discount", "42", &path_of("tiered-discount")]);
    needs(2, &["plugins", "rollback", "discount", "42"]);
}

//! Plug-ins through the API and the command line, and the example that onboards 500 customers.

use std::process::Command;

use serde_json::json;
use stepbox_tests::{Cli, HOST_TOKEN, Postgres, Said, Server, guest, has, root};

fn example(file: &str) -> String {
    root(&format!("guest-examples/plugins/{file}")).display().to_string()
}

async fn onboard_500_customers(args: &[&str]) {
    let server = Server::start("", &[&["--host-token", HOST_TOKEN], args].concat()).await;
    let mut script = Command::new(root(".tools/py/bin/python"));
    script.args([&example("onboard.py"), &server.url]).env("STEPBOX_HOST_TOKEN", HOST_TOKEN).env("no_proxy", "*");
    let said = tokio::task::spawn_blocking(move || Said::of(&mut script)).await.unwrap().exits(0);
    let (report, admin) = said.out.trim_end().rsplit_once("export STEPBOX_TOKEN=").unwrap();
    for line in [
        "62 times: nosy_discount.wasm is refused: it imports `stepbox:host/kv-read",
        "62 times: chatty.py is refused: it imports `mail`",
        "63 times: with tiered_discount.wasm, pays 16000\n",
        "63 times: with percent.ts, pays 19000\n",
        "63 times: with voucher.py, pays 19500\n",
        "63 times: with careless_discount.wasm, pays 20000, by the fallback after `trap`\n",
        "62 times: with endless.ts, pays 20000, by the fallback after `fuel`\n",
        "62 times: with negative.py, pays 20000, by the fallback after `invalid-output`\n",
        "62 times: with nosy_discount.wasm, pays 20000\n",
        "62 times: with chatty.py, pays 20000\n",
        "376 customers are billed",
    ] {
        assert!(report.contains(line), "it lacks {line:?}:\n{report}");
    }
    let get = async |path: &str| server.send_as(admin, &format!("GET /v1/{path}"), "").await.is(200);
    has!(get("runs?status=completed&limit=1").await, { "count": 500 });
    has!(get("runs?label=customer=42").await, { "count": 1, "runs": [{ "labels": { "customer": "42" } }] });
    has!(get("flows").await, { "flows": [{ "version": 1 }] });
}

#[tokio::test]
async fn the_example_onboards_500_customers_on_sqlite() {
    onboard_500_customers(&[]).await;
}

#[tokio::test]
async fn the_example_onboards_500_customers_on_postgres() {
    let database = Postgres::start().await;
    onboard_500_customers(&["--database", &database.url]).await;
}

#[tokio::test]
async fn a_customer_works_on_its_plugin_with_its_own_token() {
    let server = Server::start("", &[]).await;
    server.command(&["deploy", &example("checkout.yaml")]).exits(0);
    let create =
        ["tokens", "create", "--json", "--role", "author", "--name", "shop 42", "--only", "plugins/discount/42"];
    let made = server.command(&create).exits(0).json();
    let as_customer = |args: &[&str]| server.command(&[args, &["--token", made["token"].as_str().unwrap()]].concat());
    let upload = |file: &str| as_customer(&["plugins", "upload", "discount", "42", &example(file)]);
    let total =
        async || server.run("checkout", json!({ "customer": 42, "cents": 1000 })).await["output"]["total"].take();

    assert!(upload("scripts/chatty.py").exits(2).err.contains("this plug-in may have no effects"));
    upload("scripts/percent.ts").exits(0);
    assert_eq!(as_customer(&["plugins", "try", "discount", "42", "--input", r#"{"cents": 100}"#]).exits(0).json(), 95);
    upload("scripts/endless.ts").exits(0);
    assert_eq!(total().await, 1000);
    let failed = as_customer(&["plugins", "attempts", "discount", "42", "--failed", "--json"]).exits(0).json();
    has!(failed, { "attempts": [{ "step": "off", "error": { "code": "fuel" }, "with": null }] });

    server.command(&["plugins", "rollback", "discount", "42"]).exits(0);
    assert_eq!(total().await, 950);
    as_customer(&["plugins", "get", "discount", "42", "-o", "mine.tar"]).exits(0);
    server.command(&["plugins", "upload", "discount", "43", "mine.tar"]).exits(0);
    let listed = server.command(&["plugins", "list", "discount", "--json"]).exits(0).json();
    has!(listed["plugins"], [{ "owner": "42", "version": 3 }, { "owner": "43", "digest": listed["plugins"][0]["digest"] }]);
    assert!(server.command(&["audit"]).exits(0).out.contains("shop 42"));
    has!(server.command(&["usage", "--by", "owner", "--owner", "42", "--json"]).exits(0).json(), { "rows": [{ "attempts": 2 }] });

    server.command(&["tokens", "revoke", made["id"].as_str().unwrap()]).exits(0);
    upload("scripts/percent.ts").exits(2);
    server.command(&["plugins", "delete", "discount", "42"]).exits(0);
    assert_eq!(total().await, 1000);
}

#[test]
fn local_commands_can_be_given_a_plugin() {
    let cli = Cli::default();
    let flow = example("checkout.yaml");
    let run = |given: &str| cli.run(&["run", &flow, "--input", r#"{"customer": 1, "cents": 1000}"#, "--plugin", given]);
    let voucher = example("scripts/voucher.py");
    has!(run(&format!("discount={voucher}")).exits(0).json(), { "total": 500 });
    has!(run(&format!("discount/2={voucher}")).exits(0).json(), { "total": 1000 });
    let nosy = format!("discount={}", guest("nosy-discount").unwrap().display());
    assert!(run(&nosy).exits(2).err.contains("kv-read"));
    assert!(cli.run(&["check", &flow, "--plugin", &nosy]).exits(2).err.contains("kv-read"));
}

#[test]
fn a_new_script_fits_the_component_that_it_is_like() {
    let cli = Cli::default();
    let like = guest("conformance").unwrap().display().to_string();
    let steps = "[{ id: a, uses: rule.echo, with: '{input}' }, { id: b, uses: rule.act, with: { what: x } }]";
    let plugins = "{ rule: { like: like, owner: '1', effects: [kv-read] } }";
    cli.write(
        "flow.yaml",
        format!("format: 2\nname: flow\ncomponents: {{ like: {like} }}\nplugins: {plugins}\nsteps: {steps}"),
    );
    for (language, file) in [("typescript", "step.ts"), ("python", "step.py")] {
        let folder = format!("{language}/rule");
        cli.run(&["new", &folder, "--like", &like, "--lang", language]).exits(0);
        cli.run(&["check", "flow.yaml", "--plugin", &format!("rule={folder}/{file}")]).exits(0);
    }
}

//! Scripts on the command line: their files, their packages, `new --script` and `--watch`.

use rustix::process::Signal;
use serde_json::json;
use stepbox_tests::{Cli, Mock, Process, Said, Server, has, root};

const FLOW: &str =
    "format: 2\nname: f\ncomponents: { s: app/main.EXTENSION }\nsteps: [{ id: a, uses: s.run }]\noutput: '{steps.a}'";

#[test]
fn a_new_script_runs_with_no_toolchain() {
    for (language, file) in [("typescript", "step.ts"), ("python", "step.py")] {
        let cli = Cli::default();
        cli.run(&["new", "greeter", "--script", "--lang", language]).exits(0);
        let run = |args: &[&str]| Said::of(cli.command(args).current_dir(cli.path("greeter")).env("PATH", ""));
        has!(run(&["run", "flow.yaml", "--input", r#"{"name": "Ada"}"#]).exits(0).json(), { "greeting": "Hello, Ada!" });
        assert!(run(&["call", file, "greet", "--input", r#"{"name": ""}"#]).exits(1).err.contains("no-name"));
        assert!(run(&["inspect", file]).exits(0).out.contains("greet(name: string)"));
        run(&["check", "flow.yaml"]).exits(0);
        assert!(
            cli.path("greeter/types/stepbox.d.ts").exists() || cli.path("greeter/typings/stepbox/kv_read.pyi").exists()
        );
    }
}

#[test]
fn a_missing_engine_names_the_command_that_installs_it() {
    let cli = Cli::default();
    cli.write("a.py", "");
    let said = Said::of(cli.command(&["inspect", "a.py"]).env("STEPBOX_ENGINES", cli.path("none"))).exits(2);
    assert!(said.err.contains("stepbox engines install python"), "{}", said.err);
}

#[tokio::test]
async fn a_deploy_takes_a_scripts_local_files_and_no_others() {
    let server = Server::start("", &[]).await;
    let cli = &server.cli;
    cli.write(
        "app/main.ts",
        "import { n } from '../lib';\nimport data from './data.json';\nexport const run = () => n + data.n;",
    );
    cli.write("lib/index.ts", "// import './key.json'\nexport const n: number = 1;")
        .write("app/data.json", r#"{"n": 2}"#);
    cli.write("app/main.py", "from pkg import (\n    a,\n)\ndef run():\n    import lone\n    return a.n + lone.n");
    cli.write("app/pkg/__init__.py", "")
        .write("app/pkg/a.py", "from .b import n")
        .write("app/pkg/b.py", "'''\nimport unused\n'''\nn = 1");
    cli.write("app/lone.py", "n = 2");
    for unused in ["lib/key.json", "app/unused.py"] {
        cli.write(unused, "# ".repeat(500_000));
    }
    for extension in ["ts", "py"] {
        cli.write("flow.yaml", FLOW.replace("EXTENSION", extension));
        server.command(&["deploy", "flow.yaml"]).exits(0);
        has!(server.run("f", json!({})).await, { "output": 3 });
        assert!(server.get("/v1/components/s").await["versions"][0]["size"].as_u64().unwrap() < 1_000_000);
    }
}

#[tokio::test]
async fn watch_runs_again_on_each_save_also_after_a_mistake() {
    let cli = Cli::default();
    cli.write("flow.yaml", FLOW.replace("EXTENSION", "ts"));
    cli.write("app/main.ts", "import { word } from './word';\nexport function run() { console.log(word); }");
    let mut watching = Process::spawn(&mut cli.command(&["run", "flow.yaml", "--watch"]));
    watching.says("no file `./word`").await;
    for word in ["first", "second"] {
        cli.write("app/word.ts", format!("export const word = '{word} save';"));
        watching.says(&format!("{word} save")).await;
    }
    watching.stop(Signal::INT).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_uses_packages_of_npm_and_pip() {
    let mock = Mock::start().await;
    let cli = Cli::default();
    for file in ["remind.yaml", "invoices.ts", "package.json", "letters.py", "requirements.txt"] {
        cli.write(file, std::fs::read(root(&format!("guest-examples/scripts/{file}"))).unwrap());
    }
    cli.write("shop.toml", mock.policy());
    let run = |invoice: serde_json::Value| {
        cli.run(&["run", "remind.yaml", "--policy", "shop.toml", "--input", &json!({ "invoice": invoice }).to_string()])
    };
    mock.script("/customers/7", 200, json!({ "name": "Ada & Co" }));
    let letter = "<p>Dear Ada &amp; Co, €1,234.50 was due on 4 February 2030. Please pay by 4 March 2030.</p>";
    has!(run(json!({ "customer": "7", "cents": 123450, "issued": "2030-01-21" })).exits(0).json(), { "letter": letter });
    let refused = run(json!({ "customer": "7", "cents": -1, "issued": "2030-01-21" })).exits(1);
    assert!(refused.err.contains("bad-invoice") && refused.err.contains("cents"), "{}", refused.err);
}

#[test]
fn a_native_package_is_refused_by_name_before_a_run() {
    let cli = Cli::default();
    cli.write("package.json", r#"{ "dependencies": { "graceful-fs": "4.2.11" } }"#);
    cli.write("a.ts", "import 'graceful-fs';");
    cli.write("requirements.txt", "ujson").write("a.py", "def run():\n    import ujson");
    for (file, name) in [("a.ts", "`graceful-fs` needs `"), ("a.py", "`ujson` is native")] {
        has!(cli.run(&["inspect", file, "--json"]).exits(2).json()["diagnostics"], [{ "message": format!("~{name}") }]);
    }
}

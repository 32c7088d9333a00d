//! One suite for the guests of all five languages and for scripts, and `stepbox new` for each.

use std::process::Command;

use serde_json::json;
use stepbox_tests::{Cli, Lab, Said, has, root};

async fn conforms(guest: &str) {
    let lab = Lab::local().await;
    let sample = json!({
        "big": u64::MAX, "small": -128, "text": "héllo \u{1f600}\0", "bytes": "AP8=", "tags": ["a", ""], "maybe": false,
        "colour": "dark-blue", "shape": { "circle": 0.1 }, "extra": { "any": [9007199254740993u64, null] },
    });
    assert_eq!(lab.call(&format!("{guest}.echo"), json!({ "value": sample }), "").await["output"], sample);

    let act = async |what, keys| lab.call(&format!("{guest}.act"), json!({ "what": what }), keys).await;
    for (class, attempts, status) in [("temporary", 2, "failed"), ("defect", 1, "parked"), ("permanent", 1, "failed")] {
        let visit = act(class, "retry: { count: 1, every: 1ms }").await;
        has!(visit, { "status": status, "error": { "class": class, "code": "asked", "message": "as asked" } });
        assert_eq!(visit["attempts"].as_array().unwrap().len(), attempts);
    }
    has!(act("throw", "").await["error"], { "class": "defect", "code": "trap", "message": "~the sky fell" });
    has!(act("busy", "").await["error"], { "class": "temporary", "code": "http-429", "retryAfterMs": 2000 });
    has!(act("spin", "limits: { fuel: 50000000 }").await["error"], { "code": "fuel" });
    has!(act("spin", "limits: { timeout: 50ms }").await["error"], { "code": "timeout" });
    has!(act("hog", "limits: { memory: 64MiB }").await["error"], { "class": "defect", "code": "memory" });
    has!(act("log", "").await, { "output": "done", "attempts": [{ "log": "a line for the log\n" }] });
    lab.script("keys", json!([["set", "greeting", "hello"]])).await;
    has!(act("read", "").await, { "output": "hello" });

    let keys = format!("limits: {{ fuel: 1000 }}, fallback: {{ uses: {guest}.add-one, with: {{ n: 41 }} }}");
    has!(lab.call("probe.spin", json!({}), &keys).await, { "status": "degraded", "output": 42 });
}

/// Does what `stepbox new` says to do next. The toolchains are the ones that `make test` installed.
fn scaffolds(language: &str) {
    let cli = Cli::default();
    assert!(cli.run(&["new", "my-step", "--lang", language]).exits(0).out.contains("make"));
    let folder = cli.path("my-step");
    let trial = add_trial(language, &folder);
    std::os::unix::fs::symlink(root(".tools/node/node_modules"), folder.join("node_modules")).unwrap();
    let path = format!(
        "{}:{}:{}",
        root(".tools/py/bin").display(),
        root(".tools/cargo/bin").display(),
        std::env::var("PATH").unwrap()
    );
    let toolchain = if language == "go" { ".ci/guest-go" } else { ".ci/guest-cargo" };
    Said::of(Command::new(root(toolchain)).arg("make").env("PATH", path).current_dir(&folder)).exits(0);

    has!(cli.run(&["inspect", "my-step/my-step.wasm", "--json"]).json(), { "class": "pure" });
    let run = |input| {
        Said::of(cli.command(&["run", "flow.yaml", "--input", input]).env_remove("STEPBOX_CACHE").current_dir(&folder))
    };
    let [first, second] = [0, 1].map(|_| run(r#"{"name": "Ada"}"#).exits(0).json());
    has!(first, { "greeting": "Hello, Ada!" });
    assert_ne!(first["id"], second["id"]);
    assert!(run(r#"{"name": ""}"#).exits(1).err.contains("no-name"));
    for expected in trial {
        let failed = Said::of(
            cli.command(&["call", "my-step.wasm", "greet", "--input", r#"{"name": "?"}"#, "--json"])
                .env_remove("STEPBOX_CACHE")
                .current_dir(&folder),
        );
        assert!(failed.out.contains(expected), "{}", failed.out);
    }
}

/// Makes the new step use what its template adds to the language, for the name `?`. Gives parts of how it then fails.
fn add_trial(language: &str, folder: &std::path::Path) -> &'static [&'static str] {
    let insert = |file: &str, before: &str, line: &str| {
        let text = std::fs::read_to_string(folder.join(file)).unwrap();
        std::fs::write(folder.join(file), text.replace(before, &format!("{line}\n{before}"))).unwrap();
    };
    match language {
        "python" => {
            insert("requirements.txt", "tzdata", "requests");
            insert("app.py", "class WitWorld", "import asyncio, datetime, zoneinfo, requests");
            let trial = "        if name == '?':
            day = datetime.datetime.strptime(b'2030'.decode('utf-8-sig'), '%Y').replace(tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo'))
            requests.request(asyncio.run(asyncio.sleep(0, f'AT{day:%z}')), 'http://127.0.0.1')";
            insert("app.py", "        if not name.strip()", trial);
            &["to send a AT+0900, import `stepbox:host/http-write`"]
        }
        "typescript" => {
            insert("src/step.ts", "  if (!name.trim())", r#"  if (name === "?") (1).toLocaleString("de");"#);
            &["`toLocaleString` is not offered", "src/step.ts:7"]
        }
        "go" => {
            // So many results from the host that the garbage collector falls due while one is being allocated.
            let trial = r#"if name == "?" { for range 150000 { context.IdempotencyKey() }; panic("the sky fell") }"#;
            insert("export_wit_world/step.go", "\tif strings.TrimSpace", trial);
            &["the guest crashed: the sky fell"]
        }
        _ => &[],
    }
}

macro_rules! languages {
    ($($language:ident: $guest:literal, $tool:literal;)*) => {$(
        mod $language {
            use super::*;

            #[tokio::test]
            async fn its_guest_conforms() {
                conforms($guest).await;
            }

            #[test]
            fn a_new_project_builds_and_runs() {
                scaffolds(stringify!($language));
            }

            #[test]
            fn a_missing_toolchain_is_named() {
                let cli = Cli::default();
                cli.run(&["new", "step", "--lang", stringify!($language)]).exits(0);
                let said = Said::of(Command::new("make").args(["-C", "step", "PATH=/nowhere"]).current_dir(cli.folder.path())).exits(2);
                assert!(said.err.contains($tool) && said.err.contains("is missing"), "{}", said.err);
            }
        }
    )*};
}

languages! {
    rust: "conformance", "rustup.rs";
    python: "python", "python.org";
    typescript: "typescript", "nodejs.org";
    c: "c", "ziglang.org";
    go: "go", "go.dev";
}

#[tokio::test]
async fn a_typescript_script_conforms() {
    conforms("ts-script").await;
}

#[tokio::test]
async fn a_python_script_conforms() {
    conforms("py-script").await;
}

#[tokio::test]
async fn stock_python_is_pure_and_its_wasi_leads_nowhere() {
    let (lab, listener) = (Lab::local().await, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let keys = "limits: { fuel: 1 }, fallback: { uses: stock.echo }";
    has!(lab.call("stock.echo", json!({ "text": "hi" }), keys).await, { "status": "degraded", "output": "hi" });
    let args = json!({ "path": lab.path().join("stepbox.db"), "port": listener.local_addr().unwrap().port() });
    let escaped = lab.call("stock.escape", args, "").await;
    has!(escaped, { "output": ["refused", "refused", "no environment"] });
    has!(lab.tenant.inspect(escaped["digest"].as_str().unwrap()).await.unwrap(), { "class": "pure", "functions": [{}, {}] });
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

//! What the store promises: backups, a full disk, and formats.

use std::process::Command;

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;
use stepbox::{Host, Policy};
use stepbox_tests::{Cli, Lab, Server, binary, has, root, until};

const COUNT: &str = "- { id: a, uses: keys.run, with: { ops: [[add, n, 1]] } }";

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_restores_whole() {
    let server = Server::start("effects = ['kv-read', 'kv-write']\n", &[]).await;
    server
        .deploy("count", &format!("{COUNT}\n- {{ id: b, wait: {{ for: 20ms }} }}\n{}", COUNT.replace("id: a", "id: c")))
        .await;
    let before = server.run("count", json!({})).await;
    let (folder, mut backup) = (tempfile::tempdir().unwrap(), server.cli.command(&["backup"]));
    backup.arg(folder.path().join("stepbox.db"));
    let load = futures_util::future::join_all((0..8).map(async |_| {
        loop {
            server.run("count", json!({})).await;
        }
    }));
    let backed_up = async {
        until("there is load", async || (server.runs("").await.len() > 20).then_some(())).await;
        tokio::task::spawn_blocking(move || backup.output().unwrap()).await.unwrap()
    };
    tokio::select! { _ = load => {}, output = backed_up => assert!(output.status.success(), "{output:?}") }

    let paused = Lab::open(folder, Policy::local(), stepbox::HostBuilder::paused).await;
    assert_eq!(json!(paused.tenant.run(before["id"].as_str().unwrap()).await.unwrap()), before);
    let held = paused.start("count", json!({})).await;
    has!(paused.tenant.run(&held).await.unwrap().steps, [{ "attempts": [] }]);
    let (lab, mut all) = (paused.restart().await, stepbox::RunFilter::default());
    all.limit = Some(1000);
    let runs = lab.tenant.runs(&all).await.unwrap().runs;
    for run in &runs {
        has!(lab.finished(&run.id).await, { "status": "completed" });
    }
    assert_eq!(lab.key("n").await, (2 * runs.len()).to_string());
}

/// A limit on the size of files makes writes fail as a full disk does, and needs no privilege.
#[tokio::test(flavor = "multi_thread")]
async fn with_the_disk_full_starts_are_refused_and_work_goes_on_once_there_is_room() {
    let server = Server::with("effects = ['kv-read', 'kv-write']\n", |cli, serve| {
        let mut command = Command::new("sh");
        command
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
            .arg(binary())
            .args(serve)
            .current_dir(cli.folder.path());
        command
    })
    .await;
    server.deploy("count", &format!("- {{ id: pause, wait: {{ for: 300ms }} }}\n{COUNT}")).await;
    let limit =
        |current| prlimit(Some(server.process.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(std::fs::metadata(server.cli.path(".stepbox/stepbox.db-wal")).unwrap().len() + 200_000));
    let mut acknowledged = 0;
    loop {
        let reply = server.send("POST /v1/flows/count/runs", "").await;
        if reply.status != 202 {
            has!(reply.is(503), { "detail": "~disk" });
            break;
        }
        acknowledged += 1;
    }
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    assert!(acknowledged > 0 && server.runs("").await.len() == acknowledged);
    limit(None);
    until("all complete", async || (server.runs("status=completed").await.len() == acknowledged).then_some(())).await;
    has!(server.run("count", json!({})).await["steps"][1], { "output": [acknowledged + 1] });
}

#[tokio::test]
async fn a_newer_store_and_a_foreign_file_are_refused_untouched() {
    let lab = Lab::local().await;
    lab.host.shutdown().await;
    let file = lab.path().join("stepbox.db");
    rusqlite::Connection::open(&file).unwrap().pragma_update(None, "user_version", stepbox_store::FORMAT + 1).unwrap();
    for (bytes, words) in [(std::fs::read(&file).unwrap(), "a newer Stepbox"), (vec![7; 8192], "not a database")] {
        std::fs::write(&file, &bytes).unwrap();
        let refused = Host::builder().data_dir(lab.path()).build().await.unwrap_err().to_string();
        assert!(refused.contains(words) && std::fs::read(&file).unwrap() == bytes, "{refused}");
    }
}

/// `tests/fixtures/format-1` is never made again: every later version must open it as it is.
#[tokio::test]
async fn a_store_of_format_1_opens_whole_and_its_runs_go_on() {
    let (cli, fixture) = (Cli::default(), |name| std::fs::read(root("tests/fixtures/format-1").join(name)).unwrap());
    cli.write("stepbox.db", fixture("stepbox.db"));
    let lab = Lab::open(cli.folder, Policy::local(), |builder| builder).await;
    let runs: Vec<serde_json::Value> = serde_json::from_slice(&fixture("runs.json")).unwrap();
    for run in &runs {
        let id = run["id"].as_str().unwrap();
        has!(lab.tenant.run(id).await.unwrap(), run);
        match run["status"].as_str().unwrap() {
            "waiting" => lab.tenant.signal(id, "go", json!(false)).await.unwrap(),
            "parked" => lab.tenant.resolve(id, None, stepbox::Verdict::Failed).await.unwrap(),
            _ => continue,
        }
        let ended = lab.finished(id).await;
        assert!(ended["status"] == "failed" && ended["steps"][0]["status"] == "compensated", "{ended}");
    }
    has!(lab.tenant.start("stock", &()).await.unwrap().finished().await.unwrap().record, { "left": 99 });
}

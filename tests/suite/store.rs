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

async fn that_can_fill_its_disk(policy: &str) -> Server {
    Server::with(policy, |cli, serve| {
        let mut command = Command::new("sh");
        command
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
            .arg(binary())
            .args(serve)
            .current_dir(cli.folder.path());
        command
    })
    .await
}

/// A limit on the size of files makes writes fail as a full disk does, and needs no privilege.
fn limit_files(server: &Server, current: Option<u64>) {
    prlimit(Some(server.process.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_disk_full_starts_are_refused_and_work_goes_on_once_there_is_room() {
    let server = that_can_fill_its_disk("effects = ['kv-read', 'kv-write']\n").await;
    server.deploy("count", &format!("- {{ id: pause, wait: {{ for: 300ms }} }}\n{COUNT}")).await;
    let limit = |current| limit_files(&server, current);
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

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_that_times_out_on_a_full_disk_before_its_write_is_made_again() {
    let world = stepbox_tests::Mock::start().await;
    let server = that_can_fill_its_disk(&world.policy()).await;
    let ops = "[[fetch, '{vars.api}/held'], [post, '{vars.api}/write', '']]";
    server
        .deploy("flow", &format!("- {{ id: a, uses: outside.run, with: {{ ops: {ops} }}, limits: {{ timeout: 2s }} }}"))
        .await;
    let id = server.begin("flow", json!({})).await;
    world.has_seen("/held").await;
    limit_files(&server, Some(1));
    world.release();
    until("it is made again", async || (world.paths() == ["/held", "/held"]).then_some(())).await;
    limit_files(&server, None);
    has!(server.get(&format!("/v1/runs/{id}?wait=1m")).await, { "status": "completed", "steps": [{ "attempts": [{}] }] });
    assert_eq!(world.paths().iter().filter(|path| *path == "/write").count(), 1);
}

#[tokio::test]
async fn a_run_whose_flow_is_gone_parks_and_can_be_cancelled() {
    let lab = Lab::local().await;
    let id = lab.begin("- { id: a, wait: { signal: go } }").await;
    lab.host.shutdown().await;
    rusqlite::Connection::open(lab.path().join("stepbox.db"))
        .unwrap()
        .execute("UPDATE flows SET source = NULL", [])
        .unwrap();
    let lab = lab.restart().await;
    lab.tenant.signal(&id, "go", json!(1)).await.unwrap_err();
    has!(lab.finished(&id).await, { "status": "parked", "error": { "code": "flow-unavailable" } });
    lab.tenant.cancel(&id).await.unwrap();
    has!(lab.finished(&id).await, { "status": "cancelled", "actions": [{ "action": "~nothing compensated" }] });
}

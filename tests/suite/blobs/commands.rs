//! Blobs in the HTTP API and on the command line.

use serde_json::json;
use stepbox_tests::{Cli, Postgres, Reply, S3, Server, format_2, has, incompressible};

use super::digest_of;

const FLOW: &str = "
    input: { file: blob, more: { files: [blob] } }
    steps: [{ id: a, set: {} }]
    output: '{[input.file] + input.more.files}'";

#[tokio::test(flavor = "multi_thread")]
async fn a_blob_is_uploaded_and_downloaded_in_ranges_by_its_own_tenant_and_never_as_a_page() {
    let server = Server::start("[limits]\nblob = '1KiB'", &[]).await;
    let page = "<script>alert(1)</script>";
    let upload =
        server.request("POST /v1/blobs").bearer_auth("acme-operator").header("content-type", "text/html").body(page);
    let digest = digest_of(page);
    assert_eq!(Reply::of(upload).await.unwrap().is(200), json!({ "blob": digest, "size": 25, "type": "text/html" }));

    let route = format!("GET /v1/blobs/{digest}");
    let whole = server.send_as("acme-viewer", &route, "").await;
    assert_eq!(whole.text, page);
    for (name, value) in [
        ("content-type", "application/octet-stream"),
        ("content-disposition", "attachment"),
        ("x-content-type-options", "nosniff"),
    ] {
        assert_eq!(whole.headers[name], value);
    }
    for (range, status, text, stated) in [
        ("bytes=1-6", 206, "script", "bytes 1-6/25"),
        ("bytes=-2", 206, "t>", "bytes 23-24/25"),
        ("bytes=24-99", 206, ">", "bytes 24-24/25"),
        ("bytes=25-", 416, "25 bytes", "bytes */25"),
        ("bytes=0-0,2-3", 200, page, ""),
        ("lines=1", 200, page, ""),
    ] {
        let reply = Reply::of(server.request(&route).bearer_auth("acme-viewer").header("range", range)).await.unwrap();
        assert_eq!(
            (reply.status, reply.headers.get("content-range").map_or("", |value| value.to_str().unwrap())),
            (status, stated)
        );
        assert!(reply.text == text || (status == 416 && reply.text.contains(text)), "{range}: {}", reply.text);
    }
    server.send_as("other-admin", &route, "").await.is(404);
    server.send_as("acme-author", &route, "").await.is(403);
    server.send_as("acme-viewer", "POST /v1/blobs", "x").await.is(403);
    server.send("GET /v1/blobs/sha256:12", "").await.is(400);
    server.send("POST /v1/blobs", vec![0; 1025]).await.is(413);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_go_into_a_run_and_come_back_locally_and_on_a_server() {
    let server = Server::start("", &[]).await;
    server.deploy("flow", &format_2(FLOW)).await;
    let cli = &server.cli;
    cli.write("flow.yaml", format_2(FLOW)).write("a.csv", "a").write("b", "b");
    let files = ["--file", "file=a.csv", "--file", "more.files[]=b", "--file", "more.files[]=a.csv"];
    let handles =
        json!([{ "blob": digest_of("a"), "type": "text/csv" }, { "size": 1, "type": "application/octet-stream" }, {}]);

    let output = cli.run(&[&["run", "flow.yaml", "--data", "local"], &files[..]].concat()).exits(0).json();
    has!(output, handles);
    assert_eq!(cli.run(&["blobs", "get", &output[1].to_string(), "--data", "local"]).exits(0).out, "b");
    has!(server.command(&[&["start", "flow", "--wait", "1m"], &files[..]].concat()).exits(0).json(), handles);
    has!(server.command(&["blobs", "put", "a.csv"]).exits(0).json(), handles[0]);
    server.command(&["blobs", "get", &digest_of("a"), "-o", "out.csv"]).exits(0);
    assert_eq!(std::fs::read(cli.path("out.csv")).unwrap(), b"a");
    assert!(
        server.command(&["blobs", "get", &digest_of("c"), "-o", "none"]).exits(2).err.contains("no blob")
            && !cli.path("none").exists()
    );
    assert!(server.command(&["start", "flow", "--file", "file=gone.csv"]).exits(2).err.contains("gone.csv"));

    cli.write("s.py", "from stepbox import Blob\ndef read(files: list[Blob], end: str = '') -> str:\n    return files[0].read_text() + end\n");
    assert_eq!(
        cli.run(&["call", "s.py", "read", "--file", "files[]=b", "--input", r#"{"end": "!"}"#]).exits(0).json(),
        "b!"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_for_a_field_that_takes_no_blob_is_refused_as_a_file() {
    let flow = format_2("input: { data: list<u8>, names: [string] }\nsteps: [{ id: a, set: {} }]");
    let server = Server::start("", &[]).await;
    server.deploy("flow", &flow).await;
    let script = "export function size(data: Uint8Array, names: string[]): number { return data.length; }";
    server.cli.write("flow.yaml", &flow).write("s.ts", script).write("a.bin", "a");

    for command in [&["run", "flow.yaml", "--data", "local"][..], &["call", "s.ts", "size"], &["start", "flow"]] {
        let refusal = |file: &str, input: &str| {
            let args = [command, &["--json", "--file", file, "--input", input]].concat();
            server.command(&args).exits(2).json()["diagnostics"][0].take()
        };
        let expected = "~expected `list<u8>`, found the blob of `--file data=…`";
        has!(refusal("data=a.bin", r#"{"names": []}"#), { "message": expected, "help": "~base64" });
        has!(refusal("names[]=a.bin", r#"{"data": ""}"#), { "message": "~found the blob of `--file names[]=…`" });
        has!(refusal("names[]=a.bin", r#"{"data": {}}"#), { "message": "~found a map" });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_and_a_move_to_a_cluster_take_the_blobs_along() {
    let cli = Cli::default();
    let text = incompressible(2, 3 << 20);
    cli.write("flow.yaml", "{ name: f, input: { file: blob }, steps: [{ id: a, set: {} }] }")
        .write("a.txt", &text)
        .write("acme.toml", "");
    cli.run(&["run", "flow.yaml", "--policy", "acme.toml", "--file", "file=a.txt"]).exits(0);
    std::fs::create_dir(cli.path("restored")).unwrap();
    assert!(cli.run(&["backup", "restored/stepbox.db", "--blobs", "elsewhere"]).exits(2).err.contains("is not there"));
    cli.run(&["backup", "restored/stepbox.db"]).exits(0);
    assert!(cli.run(&["blobs", "get", &digest_of(&text), "--data", "restored"]).exits(2).err.contains("still packed"));
    std::fs::remove_dir_all(cli.path(".stepbox")).unwrap();

    let (database, s3) = (Postgres::start().await, S3::start().await);
    cli.run(&["migrate", "--data", "restored", "--database", &database.url, "--blobs", &s3.url]).exits(0);
    assert!(cli.run(&["blobs", "get", &digest_of(&text), "--data", "restored"]).exits(0).out == text);
    assert!(std::fs::metadata(cli.path("restored/stepbox.db")).unwrap().len() < 1 << 20);
    let server = Server::start("", &["--database", &database.url, "--blobs", &s3.url]).await;
    assert!(server.command(&["blobs", "get", &digest_of(&text)]).exits(0).out == text);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_by_s3_is_no_outage_and_tells_the_tenant_nothing_of_the_bucket() {
    let mock = stepbox_tests::Mock::start().await;
    mock.answer_with(400);
    let settings = "access_key_id=KEY&secret_access_key=SECRET";
    let url = format!("s3://hidden/?endpoint={}&allow_http=true&{settings}", mock.url);
    let lab = stepbox_tests::Lab::with(&mock.policy(), |builder| builder.blobs(url)).await;
    let step = lab.call("blobs.make", json!({ "text": "x", "times": 1 }), "").await;
    has!(step, { "status": "parked", "error": { "message": "~the host's log has the cause" } });
    assert!(!step.to_string().contains("hidden"));

    for url in [
        format!("s3:/b?{settings}"),
        format!("s3://b?endpoint={}&{settings}", mock.url),
        format!("s3://b?{settings}&SECRET"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let refusal =
            stepbox::Host::builder().data_dir(folder.path()).blobs(url).build().await.unwrap_err().to_string();
        assert!(refusal.contains("cannot be used") && !refusal.contains("SECRET"), "{refusal}");
    }
}

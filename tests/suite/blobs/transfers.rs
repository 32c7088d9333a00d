//! The bytes that the host moves for `http` and `notify` steps.

use std::io::Write;

use serde_json::json;
use stepbox_tests::{Cli, FaultyRelay, Lab, Mock, customers_csv, has, root};

use super::{attachment, contents, digest_of, has_objects, objects, policy_with_both, run_with, upload};

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_is_kept_as_a_blob_decoded_and_within_its_limit() {
    let mock = Mock::start().await;
    let lab = Lab::new(&(mock.policy() + "[limits]\nblob = '4MiB'")).await;
    let gzipped = |size: usize| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&vec![b'x'; size]).unwrap();
        encoder.finish().unwrap()
    };
    let headers = [("content-encoding", "gzip"), ("content-type", "text/csv; charset=utf-8")];
    mock.script_raw("/packed", 200, &headers, &gzipped(3 << 20));
    mock.script_raw("/bomb", 200, &headers, &gzipped(5 << 20));
    mock.script_raw("/cut", 200, &headers, &gzipped(3 << 20)[..1000]);
    mock.script("/gone", 404, json!("no such export"));
    mock.script("/gone", 404, json!("no such export"));
    let fetch = async |path: &str, keys: &str| {
        let step = format!("- {{ id: a, http: {{ url: '{{vars.api}}{path}', as: blob, {keys} }} }}");
        lab.run(&stepbox_tests::format_2(&step)).await["steps"][0].take()
    };

    let digest = digest_of(vec![b'x'; 3 << 20]);
    has!(fetch("/big", "").await["output"]["body"], { "blob": digest, "size": 3 << 20 });
    let packed = fetch("/packed", "").await["output"]["body"].take();
    has!(packed, { "blob": digest, "type": "text/csv; charset=utf-8" });
    has!(fetch("/bomb", "").await["error"], { "code": "too-large", "message": "~limits.blob" });
    has!(fetch("/cut", "").await["error"], { "class": "temporary", "message": "~gzip" });
    has!(fetch("/gone", "").await["error"], { "code": "http-404", "message": "~no such export" });
    has!(fetch("/gone", "accept: 404").await["output"], { "status": 404, "body": null });
    has_objects(&lab, 2).await;
    assert_eq!(digest_of(contents(&lab, &packed).await), digest);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blob_is_sent_alone_in_a_form_or_as_an_attachment_and_a_retry_sends_the_same() {
    let (mock, relay) = (Mock::start().await, FaultyRelay::start().await);
    let lab = Lab::new(&policy_with_both(&mock, &relay)).await;
    mock.script("/form", 503, json!(null));
    let bytes: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    let steps = r#"
  - { id: put, http: { method: PUT, url: '{vars.api}/alone', body: '{input.file}' } }
  - id: form
    http:
      method: POST
      url: '{vars.api}/form'
      multipart: { note: 0x10, none: null, data: '{input.file}', named: { name: "a\"\r\n.bin", content: '{input.file}' } }
    idempotent: true
    retry: { count: 1, every: 1ms }
  - id: mail
    notify: { to: ops@example.com, subject: s, body: b, attachments: ['{input.file}', { name: b.bin, content: '{input.file}' }] }"#;
    has!(run_with(&lab, &upload(&lab, &bytes).await, steps).await, { "status": "completed" });

    let seen = mock.seen();
    assert!(seen[0].bytes == bytes);
    assert!(seen[1].bytes == seen[2].bytes && seen[1].headers == seen[2].headers);
    let boundary = seen[1].headers["content-type"].strip_prefix("multipart/form-data; boundary=").unwrap();
    let head = |rest: &str| format!("--{boundary}\r\nContent-Disposition: form-data; {rest}\r\n\r\n").into_bytes();
    let form = [
        &head("name=\"note\"")[..],
        b"0x10\r\n",
        &head("name=\"data\"; filename=\"data.txt\"\r\nContent-Type: text/plain"),
        &bytes,
        b"\r\n",
        &head("name=\"named\"; filename=\"a%22%0D%0A.bin\"\r\nContent-Type: text/plain"),
        &bytes,
        format!("\r\n--{boundary}--\r\n").as_bytes(),
    ]
    .concat();
    assert!(seen[1].bytes == form, "{:.400}", seen[1].body);
    for name in ["attachment.txt", "b.bin"] {
        assert!(attachment(&relay.mails()[0], name) == bytes, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_blob_parks_a_write_before_it_begins() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let file = upload(&lab, "x").await;
    std::fs::remove_file(&objects(&lab)[0]).unwrap();
    let run =
        run_with(&lab, &file, "- { id: a, http: { method: PUT, url: '{vars.api}', body: '{input.file}' } }").await;
    has!(run, { "status": "parked", "error": { "code": "blob-missing" }, "unsettled": [] });
    assert!(mock.seen().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_imports_a_file_above_the_payload_limit_and_mails_its_rejects() {
    let (mock, relay, cli) = (Mock::start().await, FaultyRelay::start().await, Cli::default());
    let csv = customers_csv(2_500_000);
    mock.script_raw("/export.csv", 200, &[("content-type", "text/csv")], csv.as_bytes());
    mock.script("/customers", 503, json!(null));
    cli.write("acme.toml", policy_with_both(&mock, &relay));
    let flow = root("guest-examples/import/import.yaml");
    let input = json!({ "url": mock.at("/export.csv?<b>"), "notify": "ops@example.com" }).to_string();
    let said = tokio::task::block_in_place(|| {
        cli.run(&["run", flow.to_str().unwrap(), "--policy", "acme.toml", "--input", &input])
    });

    let rows = csv.lines().count() - 1;
    has!(said.exits(0).json(), { "imported": rows - rows / 100, "rejected": rows / 100 });
    let batches = mock.seen().into_iter().filter(|seen| seen.method == "PUT");
    let upserts = batches.flat_map(|seen| serde_json::from_str::<Vec<serde_json::Value>>(&seen.body).unwrap());
    let ids: std::collections::BTreeSet<_> = upserts.map(|row| row["id"].to_string()).collect();
    assert_eq!(ids.len(), rows - rows / 100);
    let mail = &relay.mails()[0];
    assert!(mail.lines.contains(&"Content-Type: text/html; charset=utf-8".into()));
    let rejects = String::from_utf8(attachment(mail, "rejects.csv")).unwrap();
    assert_eq!(rejects.lines().count(), 1 + rows / 100);
    assert!(rejects.lines().nth(2).unwrap().starts_with("200,\"Customer 00000200, Sons"), "{rejects:.300}");
}

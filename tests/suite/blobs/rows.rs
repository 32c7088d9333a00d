//! A fan-out over the lines or the CSV rows of a blob.

use serde_json::{Value, json};
use stepbox_tests::{Lab, Mock, format_2, has};

use super::{objects, run_with, upload};

async fn walk(lab: &Lab, bytes: impl AsRef<[u8]>, for_each: &str, keys: &str) -> Value {
    let for_each = for_each.replacen("FILE", "'{input.file}'", 1);
    let step =
        format!("- {{ id: a, forEach: {{ {for_each} }}, uses: probe.echo, with: {{ value: '{{item}}' }}, {keys} }}");
    run_with(lab, &upload(lab, bytes).await, &format!("{step}\noutput: '{{steps.a}}'")).await
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_csv_file_gives_the_same_rows_however_it_was_saved() {
    let lab = Lab::local().await;
    let clean = "id,name\n1,Zoë\n2,\"a \"\"b\"\"\nc\"\n3,\n";
    let rows =
        json!([[{ "id": "1", "name": "Zoë" }, { "id": "2", "name": "a \"b\"\nc" }], [{ "id": "3", "name": "" }]]);
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let saved: [(Vec<u8>, &str); 13] = [
        (format!("Customers \"2030\n\n{clean}").into(), "skip: 1"),
        (clean.into(), ""),
        (marked.clone().into(), ""),
        (clean.replace('\n', "\r").into(), ""),
        (clean.trim_end().into(), ""),
        ("\n id , name,,\n1,Zoë,,\n\n2,\"a \"\"b\"\"\nc\",,\n3,,,\n,,,\n\n".into(), ""),
        (utf16(&marked, u16::to_le_bytes), ""),
        (utf16(&marked, u16::to_be_bytes), "encoding: latin-1"),
        (utf16(clean, u16::to_le_bytes), "encoding: utf-16le"),
        (clean.chars().map(|character| character as u8).collect(), "encoding: cp1252"),
        (clean.replace(',', ";").into(), "delimiter: ';'"),
        (clean.replace(',', "\t").into(), "delimiter: tab"),
        (format!("sep=;\r\n{}", clean.replace(',', ";")).into(), ""),
    ];
    for (bytes, keys) in saved {
        let run = walk(&lab, &bytes, &format!("csv: FILE, batch: 2, {keys}"), "").await;
        assert_eq!(run["output"], rows, "{:?}: {}", String::from_utf8_lossy(&bytes), run["error"]);
    }
    has!(walk(&lab, "a,,,b\n1,,x,2", "csv: FILE", "").await["output"], [{ "column-3": "x", "b": "2" }]);
    for empty in ["", "\u{feff}", "id,name", "id,name\r\n\r\n"] {
        has!(walk(&lab, empty, "csv: FILE", "").await, { "output": [] });
    }
    has!(walk(&lab, "\u{feff}a\r\n\nb", "lines: FILE", "").await, { "output": ["a", "", "b"] });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_row_is_named_by_its_line_and_only_a_fault_that_ends_with_it_is_tolerated() {
    let lab = Lab::local().await;
    let cases: [(&[u8], &str, bool); 10] = [
        (b"a,b\n1,2\n\"Big\" Al,2\n4,5", "line 3 has text after a closing quote", true),
        (b"a,b\n1,\"x\n2,y\n3,\"z\"\n4,5", "line 2 has a quote that is not closed before the quote in line 4", false),
        (b"a;b, net\n1;2,50", "has ';' in a name", false),
        (b"a,b\n\"1\n\",2\n3\n4,5", "line 4 has 1 field, and the header has 2", true),
        (b"a,b\n1,2\n3,4,5\n4,5", "line 3 has 3 fields", true),
        (b"a,b\n1,2\n\xe9,2\n4,5", "line 3 is not UTF-8; set `encoding`", true),
        (b"a,b\n1,2\n3,\"4\n5,6\n", "line 3 has a quote that is never closed", false),
        (b"a;b\n1;2", "line 1 is the header, and has ';'", false),
        (b"a,a\n1,2", "two columns called `a`", false),
        (b"a\0,\0b\0\n\0", "UTF-16", false),
    ];
    for (bytes, message, is_tolerated) in cases {
        let error = json!({ "code": "invalid-row", "class": "permanent", "message": format!("~{message}") });
        has!(walk(&lab, bytes, "csv: FILE", "").await, { "status": "failed", "error": error });
        let run = walk(&lab, bytes, "csv: FILE", "tolerate: 100%").await;
        if is_tolerated {
            has!(run["output"], [{}, { "err": error }, { "ok": { "a": "4" } }]);
        } else {
            has!(run, { "status": "failed", "error": error });
        }
    }
    let one_bad_in_four = "a,b\n1,2\n3\n4,5\n6,7";
    let run = walk(&lab, one_bad_in_four, "csv: FILE, batch: 10", "tolerate: 1").await;
    has!(run["output"], [{ "ok": [{ "a": "1" }] }, { "err": { "message": "~line 3" } }, { "ok": [{ "a": "4" }, { "a": "6" }] }]);
    has!(walk(&lab, one_bad_in_four, "csv: FILE", "tolerate: 25%").await, { "status": "completed" });
    has!(walk(&lab, one_bad_in_four, "csv: FILE", "tolerate: 24%").await, { "status": "failed" });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_ends_before_the_payload_limit_and_one_row_above_it_parks() {
    let lab = Lab::new("[limits]\npayload = 400").await;
    let run = walk(&lab, format!("{}\n", "x".repeat(150)).repeat(5), "lines: FILE, batch: 1000", "").await;
    let lengths: Vec<_> =
        run["output"].as_array().unwrap().iter().map(|batch| batch.as_array().unwrap().len()).collect();
    assert_eq!(lengths, [2, 2, 1]);

    let run = walk(&lab, format!("a\nb\n{}\nc", "x".repeat(500)), "lines: FILE", "tolerate: 5").await;
    has!(run, { "status": "parked", "error": { "code": "too-large", "message": "~line 3" } });
    lab.set_policy("").await;
    lab.tenant.resume(run["id"].as_str().unwrap(), false).await.unwrap();
    has!(lab.finished(run["id"].as_str().unwrap()).await["output"], [{ "ok": "a" }, { "ok": "b" }, {}, { "ok": "c" }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_stay_out_of_the_store_and_a_restart_goes_on_from_where_it_was() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let lines: Vec<_> = (0..3000).map(|line| stepbox_tests::incompressible(line, 1000)).collect();
    for status in [200, 200, 503] {
        mock.script("/rows", status, json!(null));
    }
    let flow = "
        input: { file: blob }
        steps:
          - id: a
            forEach: { lines: '{input.file}', batch: 500 }
            concurrency: 1
            http: { method: PUT, url: '{vars.api}/rows', json: '{item}' }
            idempotent: true
            classify: { http-503: defect }";
    lab.deploy("flow", &format_2(flow)).await;
    let file = upload(&lab, lines.join("\r\n")).await;
    let stored_before = lab.metric("stepbox_storage_bytes").await;
    let id = lab.start("flow", json!({ "file": file })).await;
    has!(lab.finished(&id).await["steps"][2], { "status": "parked", "with": { "blob": file["blob"], "line": 1001, "rows": 500 } });

    let lab = lab.restart().await;
    lab.tenant.resume(&id, false).await.unwrap();
    has!(lab.finished(&id).await, { "status": "completed" });
    let mut sent: Vec<Vec<String>> = mock.seen().iter().map(|seen| serde_json::from_str(&seen.body).unwrap()).collect();
    assert!(sent.remove(2) == sent[2] && sent.concat() == lines);
    assert!(lab.metric("stepbox_storage_bytes").await - stored_before < 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fan_out_over_a_lost_blob_parks_and_can_be_cancelled() {
    let lab = Lab::local().await;
    let file = upload(&lab, "a\nb").await;
    std::fs::remove_file(&objects(&lab)[0]).unwrap();
    let step = "- { id: a, forEach: { lines: '{input.file}' }, tolerate: 100%, uses: probe.echo, with: { value: 1 } }";
    let run = run_with(&lab, &file, step).await;
    has!(run, { "status": "parked", "error": { "code": "blob-missing", "step": "a" } });
    lab.tenant.cancel(run["id"].as_str().unwrap()).await.unwrap();
    has!(lab.finished(run["id"].as_str().unwrap()).await, { "status": "cancelled" });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mail_merge_skips_an_empty_address_and_fails_a_column_that_is_not_there() {
    let relay = stepbox_tests::FaultyRelay::start().await;
    let lab = Lab::new(&relay.policy()).await;
    let file = upload(&lab, "email,name\nada@example.com,Ada\n,Bob").await;
    for (column, results) in
        [("email", json!(["sent", "skipped"])), ("Email", json!(["~did you mean `email`", "~failed"]))]
    {
        let step = format!(
            "- {{ id: a, forEach: {{ csv: '{{input.file}}' }}, notify: {{ to: '{{item.{column}}}', subject: s, body: b }}, outcome: sends }}"
        );
        has!(run_with(&lab, &file, &step).await["record"]["sends"], results);
    }
}

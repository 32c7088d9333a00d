//! Blobs in Rust, TypeScript and Python.

use serde_json::json;
use stepbox_tests::{FaultyRelay, Lab, Mock, has};

use super::{attachment, contents, digest_of, objects, policy_with_both, run_with, upload};

const GUESTS: [&str; 3] = ["blobs", "ts-blobs", "py-blobs"];

#[tokio::test(flavor = "multi_thread")]
async fn every_language_writes_in_pieces_and_reads_streams_and_ranges() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let line = format!("{}é\n", "abcdefghij".repeat(100));
    let text = line.repeat(2500);
    for guest in GUESTS {
        let steps = format!(
            r#"
  - {{ id: make, uses: {guest}.make, with: {{ text: {}, times: 2500 }} }}
  - {{ id: upper, uses: {guest}.upper, with: {{ source: '{{steps.make}}' }} }}
  - {{ id: part, uses: {guest}.part, with: {{ source: '{{steps.upper}}', offset: 2097147, length: 10 }} }}
  - {{ id: count, uses: {guest}.count, with: {{ source: '{{steps.upper}}' }} }}
  - {{ id: none, uses: {guest}.upper, with: {{ source: '{{input.file}}' }} }}"#,
            json!(line)
        );
        let run = run_with(&lab, &upload(&lab, "").await, &steps).await;
        let upper = text.to_uppercase();
        has!(run["steps"], [
            { "output": { "blob": digest_of(&text), "size": text.len(), "type": "text/plain" } },
            { "output": { "blob": digest_of(&upper) } },
            { "output": upper[2_097_147..][..10] },
            { "status": "succeeded" },
            { "output": { "blob": digest_of(""), "size": 0 } }
        ]);
        assert_eq!(run["steps"][3]["output"].as_f64(), Some(text.len() as f64), "{guest}");
        assert!(contents(&lab, &run["steps"][1]["output"]).await == upper.as_bytes(), "{guest}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_language_moves_blobs_through_http_mail_and_mounts() {
    for guest in GUESTS {
        let (mock, relay, mount) = (Mock::start().await, FaultyRelay::start().await, tempfile::tempdir().unwrap());
        let files = format!("[files.m]\npath = {:?}\nwritable = true\n", mount.path());
        let lab = Lab::new(&(policy_with_both(&mock, &relay) + &files)).await;
        let large = vec![b'x'; 3 << 20];
        std::fs::write(mount.path().join("in.csv"), &large).unwrap();
        let steps = format!(
            "
  - {{ id: download, uses: {guest}.download, with: {{ url: '{{vars.api}}/big' }} }}
  - {{ id: copy, uses: {guest}.copy, with: {{ origin: m/in.csv, target: m/new/out.csv }} }}
  - {{ id: send, uses: {guest}.send, with: {{ url: '{{vars.api}}/files', source: '{{input.file}}' }} }}"
        );
        let run = run_with(&lab, &upload(&lab, "one\ntwo").await, &steps).await;
        let digest = digest_of(&large);
        has!(run["steps"], [{ "output": { "blob": digest } }, { "output": { "blob": digest, "type": "text/csv" } }, { "status": "succeeded" }]);
        assert!(std::fs::read(mount.path().join("new/out.csv")).unwrap() == large, "{guest}");
        has!(mock.seen()[1..], [
            { "method": "PUT", "body": "one\ntwo", "headers": { "content-type": "text/plain", "content-length": "7" } },
            { "headers": { "content-type": "~multipart/form-data; boundary=" }, "body": "~filename=\"a.txt\"\r\nContent-Type: text/plain\r\n\r\none\ntwo\r\n--" }
        ]);
        assert_eq!(attachment(&relay.mails()[0], "a.txt"), b"one\ntwo", "{guest}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_or_damaged_blob_parks_the_step_whatever_the_guest_makes_of_it_and_an_upload_mends_it() {
    type Harm = fn(&std::path::Path);
    let harms: [(&str, Harm); 3] = [
        ("blob-missing", |file| std::fs::remove_file(file).unwrap()),
        ("blob-damaged", |file| std::fs::write(file, "0123456780xxxx").unwrap()),
        ("blob-damaged", |file| std::fs::write(file, "").unwrap()),
    ];
    for (guest, (code, harm)) in GUESTS.into_iter().zip(harms) {
        let lab = Lab::new(&Mock::start().await.policy()).await;
        let file = upload(&lab, "0123456789").await;
        harm(&objects(&lab)[0]);
        let run =
            run_with(&lab, &file, &format!("- {{ id: a, uses: {guest}.count, with: {{ source: '{{input.file}}' }} }}"))
                .await;
        has!(run, { "status": "parked", "error": { "code": code, "message": format!("~{}", digest_of("0123456789")) } });

        upload(&lab, "0123456789").await;
        let id = run["id"].as_str().unwrap();
        lab.tenant.resume(id, false).await.unwrap();
        assert_eq!(lab.finished(id).await["steps"][0]["output"].as_f64(), Some(10.0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_that_only_uses_blobs_is_pure_and_must_declare_those_that_it_returns() {
    let lab = Lab::new(&Mock::start().await.policy()).await;
    let script = "from stepbox import Blob\ndef f() -> Blob:\n    return Blob.of('x')\n";
    let uploaded = lab.tenant.upload("pure.py", script).await.unwrap();
    assert_eq!(lab.tenant.inspect(&uploaded.digest).await.unwrap().class, stepbox::Class::Pure);
    for guest in &GUESTS[1..] {
        has!(lab.call(&format!("{guest}.unannotated"), json!({}), "").await["error"], { "class": "defect", "message": "~must name" });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn python_honours_a_charset_loses_no_late_write_and_is_in_doubt_if_a_blob_is_lost_after_a_write() {
    let mock = Mock::start().await;
    let lab = Lab::new(&mock.policy()).await;
    let script = "
import io, requests
from stepbox import Blob, BlobWriter, http_write
def charset() -> list[str]:
    blob = Blob.of('Zoë', 'text/csv; charset=windows-1252')
    return [blob.read_bytes().hex(), blob.read_text(), Blob.of('Zoë'.encode('utf-16')).open().read()]
def unflushed() -> Blob:
    writer = BlobWriter()
    text = io.TextIOWrapper(writer, 'utf-8')
    text.write('lost')
    return writer.finish()
def charge(url: str, file: Blob) -> str:
    requests.post(url)
    return file.read_text()";
    lab.tenant.upload("s.py", script).await.unwrap();
    let file = upload(&lab, "x").await;
    std::fs::remove_file(&objects(&lab)[0]).unwrap();
    let call = async |keys: &str| {
        run_with(&lab, &file, &format!("- {{ id: a, uses: {keys} }}\ncomponents: {{ s: s.py }}")).await
    };
    has!(call("s.charset").await["steps"][0]["output"], ["5a6feb", "Zoë", "Zoë"]);
    has!(call("s.unflushed").await["error"], { "message": "~after `finish()`" });
    has!(call("s.charge, with: { url: '{vars.api}', file: '{input.file}' }").await["error"], { "inDoubt": true });
}

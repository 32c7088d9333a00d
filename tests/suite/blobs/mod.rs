//! Blobs.

mod checks;
mod commands;
mod crashes;
mod guests;
mod rows;
mod storage;
mod transfers;

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stepbox_tests::{FaultyRelay, Lab, Mock, RelayedMail, files_under, format_2, until};

fn digest_of(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

async fn upload(lab: &Lab, bytes: impl AsRef<[u8]>) -> Value {
    json!(lab.tenant.upload_blob("text/plain", bytes.as_ref()).await.unwrap())
}

async fn contents(lab: &Lab, handle: &Value) -> Vec<u8> {
    let blob = lab.tenant.blob(handle["blob"].as_str().unwrap_or_else(|| panic!("{handle}"))).await.unwrap();
    blob.read(..).try_collect::<Vec<_>>().await.unwrap().concat()
}

/// Runs `steps` with a blob as `input.file`.
async fn run_with(lab: &Lab, file: &Value, steps: &str) -> Value {
    lab.deploy("flow", &format_2(&format!("input: {{ file: blob }}\nsteps:\n{steps}"))).await;
    lab.finished(&lab.start("flow", json!({ "file": file })).await).await
}

fn objects(lab: &Lab) -> Vec<PathBuf> {
    files_under(&lab.path().join("blobs"))
}

async fn has_objects(lab: &Lab, count: usize) {
    until(&format!("{count} objects are stored"), async || (objects(lab).len() == count).then_some(())).await;
}

fn policy_with_both(mock: &Mock, relay: &FaultyRelay) -> String {
    format!("{}{}", mock.policy(), relay.policy().split_once('\n').unwrap().1)
}

/// The bytes of the attachment called `name`.
fn attachment(mail: &RelayedMail, name: &str) -> Vec<u8> {
    let from_name = mail.lines.iter().skip_while(|line| !line.contains(&format!("filename=\"{name}\"")));
    let body = from_name.skip_while(|line| !line.is_empty()).take_while(|line| !line.starts_with("--"));
    BASE64_STANDARD.decode(body.map(String::as_str).collect::<String>()).unwrap()
}

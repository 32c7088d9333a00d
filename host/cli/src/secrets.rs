//! `token` and `hook`. The policy's lines go to standard output and the secret to standard error, so
//! `>> acme.toml` does the right thing.

use serde_json::json;
use sha2::{Digest, Sha256};
use stepbox::Role;
use stepbox_core::text::{NAME_RULE, is_name, quote};

use crate::output::{Exit, Output, Result, note};

const POLICY_NOTE: &str = "The policy gets just its hash, and a running server needs SIGHUP to read it.";

/// A new secret, and its hash.
fn new_secret(prefix: &str) -> (String, String) {
    let secret = format!("{prefix}_{}", hex::encode(rand::random::<[u8; 32]>()));
    let sha256 = hex::encode(Sha256::digest(&secret));
    (secret, sha256)
}

pub(crate) fn token(role: Role, name: Option<String>, output: Output) -> Exit {
    let (token, sha256) = new_secret("sbx");
    output.result(&json!({ "token": token, "sha256": sha256, "role": role, "name": name }), || {
        note(&format!("The token is shown only now. {POLICY_NOTE}\n\n    export STEPBOX_TOKEN={token}"));
        let name_line = match &name {
            Some(name) => format!("name = {}\n", json!(name)),
            None => String::new(),
        };
        format!("\n[[tokens]]\n{name_line}sha256 = \"{sha256}\"\nrole = \"{role}\"")
    });
    Exit::Success
}

pub(crate) fn hook(name: &str, flow: &str, output: Output) -> Result<Exit> {
    if let Some(bad) = [name, flow].into_iter().find(|name| !is_name(name)) {
        return Err(format!("{} is not a name: {NAME_RULE}", quote(bad)).into());
    }
    let (secret, sha256) = new_secret("hook");
    let path = format!("/v1/hooks/{secret}");
    output.result(&json!({ "path": path, "sha256": sha256, "name": name, "flow": flow }), || {
        note(&format!("The URL is shown only now. {POLICY_NOTE}\n\n    POST {path}"));
        format!("\n[triggers.hooks.{name}]\nflow = \"{flow}\"\nsha256 = \"{sha256}\"")
    });
    Ok(Exit::Success)
}

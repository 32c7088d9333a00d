//! SeaweedFS as an S3 server of a test's own, on free loopback ports. It checks signatures.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::{Process, client, free_port, root, until};

pub struct S3 {
    /// For `--blobs`.
    pub url: String,
    /// Of the filer, which lists the bucket without a signature.
    listing: String,
    pub process: Process,
    _folder: TempDir,
}

impl S3 {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let credentials = [json!({ "accessKey": "test", "secretKey": "test-secret" })];
        let identities =
            json!({ "identities": [{ "name": "test", "credentials": credentials, "actions": ["Admin"] }] });
        std::fs::write(folder.path().join("s3.json"), identities.to_string()).expect("a file");

        let mut command = Command::new(root(".tools/weed"));
        command.current_dir(folder.path()).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-s3.config=s3.json",
        ]);
        command.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=1000",
            "-volume.max=20",
            "-s3.port.iceberg=0",
        ]);
        let [filer, s3] = [free_port(), free_port()];
        for (part, port) in [("master", free_port()), ("volume", free_port()), ("filer", filer), ("s3", s3)] {
            command.arg(format!("-{part}.port={port}")).arg(format!("-{part}.port.grpc={}", free_port()));
        }
        let process = Process::spawn(&mut command);

        let endpoint = format!("http://127.0.0.1:{s3}");
        let bucket = format!("http://127.0.0.1:{filer}/buckets/blobs/");
        until("the bucket is made", async || client().post(&bucket).send().await.ok()?.error_for_status().ok()).await;
        until("S3 answers", async || client().get(&endpoint).send().await.ok()).await;
        let url = format!(
            "s3://blobs/stepbox?endpoint={endpoint}&allow_http=true&access_key_id=test&secret_access_key=test-secret"
        );
        Self { url, listing: format!("{bucket}stepbox"), process, _folder: folder }
    }

    /// The size of each object.
    pub async fn objects(&self) -> Vec<u64> {
        let mut sizes = Vec::new();
        let mut folders = vec![self.listing.clone()];
        while let Some(folder) = folders.pop() {
            let request = client().get(format!("{folder}/?limit=100000")).header("accept", "application/json");
            let listing: serde_json::Value = request.send().await.expect("a listing").json().await.unwrap_or_default();
            for entry in listing["Entries"].as_array().into_iter().flatten() {
                let name = entry["FullPath"].as_str().and_then(|path| path.rsplit('/').next()).expect("a name");
                // Go marks a folder with the mode's top bit.
                if entry["Mode"].as_u64() >= Some(1 << 31) {
                    folders.push(format!("{folder}/{name}"));
                } else {
                    sizes.push(entry["FileSize"].as_u64().expect("a size"));
                }
            }
        }
        sizes
    }
}

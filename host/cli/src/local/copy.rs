//! `stepbox backup` and `stepbox migrate`, which copy a data folder's store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use stepbox_store::Database;

use super::host_builder;
use crate::output::{Exit, Output, Refusal, Result, note};

pub(crate) async fn backup(data: PathBuf, blobs: Option<String>, file: PathBuf, output: Output) -> Result<Exit> {
    let host = host_builder(&data).blobs(blobs.unwrap_or_default()).read_only().build().await?;
    host.backup(&file).await?;
    output.result(&json!({ "file": file }), || {
        format!("Wrote `{}`. To restore it, copy it to `stepbox.db` in an empty data folder.", file.display())
    });
    Ok(Exit::Success)
}

pub(crate) async fn migrate(data: &Path, url: String, blobs: Option<&str>, output: Output) -> Result<Exit> {
    let database = Database { url, lease: Duration::from_secs(60) };
    let runs = stepbox_store::migrate(data, &database, blobs).await.map_err(Refusal::message)?;
    if blobs.is_none() && data.join("blobs").exists() {
        note(&format!(
            "Its blobs stay in `{0}`. Every host needs `--blobs {0}`, or a copy of that folder in S3.",
            data.join("blobs").display()
        ));
    }
    output.result(&json!({ "runs": runs }), || {
        format!(
            "Copied the store, with its {runs} runs. Serve with `--database` from now on: \
             a host on `{}` would repeat their work.",
            data.display()
        )
    });
    Ok(Exit::Success)
}

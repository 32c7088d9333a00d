//! Components in OCI registries. The first pull pins a reference in a lock file beside its flow, and later ones take just those bytes.

mod registry;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use oci_client::Reference;
use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_sandbox::{describe, digest};

use crate::disk::{self, Readers};
use crate::output::pretty;
use crate::progress::announce;
use crate::scripts::user_cache;

pub(crate) const SCHEME: &str = "oci://";
const LOCK_FILE: &str = "stepbox.lock";
const PULL_HELP: &str = "check the reference, that the registry is up, and `docker login`";
const MAX_PULL: Duration = Duration::from_mins(10);

/// By reference.
type Lock = BTreeMap<String, Pin>;

#[derive(Clone, Serialize, Deserialize)]
struct Pin {
    manifest: String,
    /// That of its one layer.
    component: String,
}

/// Reads what the lock file in `folder`, which is that of a flow, has for `url`, or else pulls and pins it.
/// The component may have up to `limit` bytes.
pub(crate) fn read_pinned(url: &str, folder: &Path, limit: u64) -> Result<Vec<u8>, Diagnostic> {
    let lock_file = folder.join(LOCK_FILE);
    let unusable_lock = |why| refusal(url, why, "mend that file, or remove it to pin each reference anew");
    let Some(pin) = read_lock(&lock_file).map_err(unusable_lock)?.remove(url) else {
        let (pin, bytes) = pull(url, None, limit).map_err(|why| refusal(url, why, PULL_HELP))?;
        // A pin on what cannot be used would outlast the push that mends it.
        if describe(&bytes).is_ok() {
            add_pin(&lock_file, url, pin).map_err(unusable_lock)?;
        }
        return Ok(bytes);
    };
    if let Some((_, digest)) = url.rsplit_once('@')
        && digest != pin.manifest
    {
        return Err(unusable_lock(anyhow!("`{LOCK_FILE}` pins it to {}", pin.manifest)));
    }
    if let Ok(bytes) = std::fs::read(cached_file(&pin.component))
        && digest(&bytes) == pin.component
        && bytes.len() as u64 <= limit
    {
        return Ok(bytes);
    }
    let help = format!("{PULL_HELP}; if it no longer has the pinned bytes, remove the reference from `{LOCK_FILE}`");
    let (_, bytes) = pull(url, Some(&pin), limit).map_err(|why| refusal(url, why, &help))?;
    Ok(bytes)
}

/// Pulls what `url` means now, for a command that is given it in place of a file.
pub(crate) fn read_unpinned(url: &str, limit: u64) -> Result<Vec<u8>, Diagnostic> {
    let (_, bytes) = pull(url, None, limit).map_err(|why| refusal(url, why, PULL_HELP))?;
    Ok(bytes)
}

fn refusal(url: &str, why: anyhow::Error, help: &str) -> Diagnostic {
    diagnostic(Code::InvalidComponent, format!("`{url}` cannot be pulled: {why:#}"), help)
}

fn pull(url: &str, expected: Option<&Pin>, limit: u64) -> anyhow::Result<(Pin, Vec<u8>)> {
    let _progress = announce(&format!("pulling {url}"));
    let mut reference: Reference = url.trim_start_matches(SCHEME).parse()?;
    if let Some(pin) = expected {
        reference = reference.clone_with_digest(pin.manifest.clone());
    }
    let downloading = tokio::time::timeout(MAX_PULL, registry::download(&reference, limit));
    let downloaded = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(downloading));
    let (manifest, bytes) = downloaded.context("it takes more than ten minutes")??;
    let component = digest(&bytes);
    if let Some(pin) = expected {
        ensure!(pin.component == component, "it is {component}, and `{LOCK_FILE}` has {}", pin.component);
    }
    // Without a cache, it is pulled each time.
    let _ = disk::write_whole(&cached_file(&component), &bytes, Readers::ByUmask);
    Ok((Pin { manifest, component }, bytes))
}

fn add_pin(lock_file: &Path, url: &str, pin: Pin) -> anyhow::Result<()> {
    let mut lock = read_lock(lock_file)?;
    lock.insert(url.into(), pin);
    let text = pretty(&lock) + "\n";
    disk::write_whole(lock_file, text.as_bytes(), Readers::ByUmask)
        .map_err(|why| anyhow!(disk::unwritable(lock_file, why)))
}

fn read_lock(file: &Path) -> anyhow::Result<Lock> {
    let read = || match std::fs::read_to_string(file) {
        Err(why) if why.kind() == std::io::ErrorKind::NotFound => anyhow::Ok(Lock::new()),
        text => Ok(serde_json::from_str(stepbox_core::document::source(&text?))?),
    };
    read().with_context(|| format!("`{}` cannot be read", file.display()))
}

fn cached_file(digest: &str) -> PathBuf {
    user_cache().join(".oci").join(digest.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

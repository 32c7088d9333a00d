//! Components in OCI registries. The first pull pins a reference in a lock file beside its flow, and later ones take just those bytes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_core::text::quote;
use stepbox_sandbox::{describe, digest};

use crate::disk::{self, Readers};
use crate::output::pretty;
use crate::progress::announce;
use crate::scripts::user_cache;

pub(crate) const SCHEME: &str = "oci://";
const LOCK_FILE: &str = "stepbox.lock";
/// The CNCF's layout for WebAssembly has the first, and older tools the others.
const LAYER_TYPES: [&str; 3] = [
    "application/wasm",
    "application/vnd.wasm.content.layer.v1+wasm",
    "application/vnd.module.wasm.content.layer.v1+wasm",
];
const PULL_HELP: &str = "check the reference, that the registry is up, and `docker login`";
const MAX_PULL: Duration = Duration::from_mins(10);
const TIMEOUT: Duration = Duration::from_secs(60);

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
    let cause = match why.downcast_ref() {
        Some(OciDistributionError::RegistryError { envelope, .. }) => {
            let messages = Vec::from_iter(envelope.errors.iter().map(|error| error.message.as_str()));
            format!("the registry says {}", quote(&messages.join("; ")))
        }
        _ => format!("{why:#}"),
    };
    diagnostic(Code::InvalidComponent, format!("`{url}` cannot be pulled: {cause}"), help)
}

fn pull(url: &str, expected: Option<&Pin>, limit: u64) -> anyhow::Result<(Pin, Vec<u8>)> {
    let _progress = announce(&format!("pulling {url}"));
    let mut reference: Reference = url.trim_start_matches(SCHEME).parse()?;
    if let Some(pin) = expected {
        reference = reference.clone_with_digest(pin.manifest.clone());
    }
    let downloading = tokio::time::timeout(MAX_PULL, download(&reference, limit));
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

/// The digest of the manifest, and the component. The client verifies the manifest against a digest in `reference`.
async fn download(reference: &Reference, limit: u64) -> anyhow::Result<(String, Vec<u8>)> {
    let protocol = if is_loopback(reference.registry()) { ClientProtocol::Http } else { ClientProtocol::Https };
    let config = ClientConfig {
        protocol,
        connect_timeout: Some(TIMEOUT),
        read_timeout: Some(TIMEOUT),
        ..ClientConfig::default()
    };
    let client = Client::try_from(config)?;
    let (manifest, manifest_digest) = client.pull_image_manifest(reference, &credentials(reference)?).await?;

    let layers = Vec::from_iter(manifest.layers.iter().filter(|layer| LAYER_TYPES.contains(&&*layer.media_type)));
    let [layer] = layers[..] else { bail!("it has {} layers of WebAssembly, and a component has one", layers.len()) };
    ensure!(layer.size as u64 <= limit, "it has {} bytes, and `limits.component` allows {limit}", layer.size);
    // By its digest alone, so that a manifest cannot send the request to another URL.
    let mut chunks = client.pull_blob_stream(reference, layer.digest.as_str()).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        bytes.extend(chunk);
        ensure!(bytes.len() as u64 <= limit, "the registry sends more than its manifest says");
    }
    ensure!(digest(&bytes) == layer.digest, "its bytes do not have the digest that its manifest gives");
    Ok((manifest_digest, bytes))
}

/// As with Docker, only such a registry is reached without TLS.
fn is_loopback(registry: &str) -> bool {
    url::Url::parse(&format!("http://{registry}")).is_ok_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    })
}

fn credentials(reference: &Reference) -> anyhow::Result<RegistryAuth> {
    // Docker keeps those of its own registry under this name.
    let server = if reference.registry() == "docker.io" { "https://index.docker.io/v1/" } else { reference.registry() };
    Ok(match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(name, password)) => RegistryAuth::Basic(name, password),
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("Docker has an identity token for it, and a user name and password are needed")
        }
        // A helper also fails for a registry that it does not know.
        Err(
            CredentialRetrievalError::ConfigNotFound
            | CredentialRetrievalError::ConfigReadError
            | CredentialRetrievalError::NoCredentialConfigured
            | CredentialRetrievalError::HelperFailure { .. },
        ) => RegistryAuth::Anonymous,
        Err(why) => bail!("Docker's credentials cannot be read: {why}"),
    })
}

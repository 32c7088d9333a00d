//! Components in OCI registries. The first pull pins a reference in a lock file beside its flow, and later ones take just those bytes.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::{Deserialize, Serialize};
use stepbox_core::diagnostic::{Code, Diagnostic, diagnostic};
use stepbox_sandbox::digest;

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
const TIMEOUT: Duration = Duration::from_secs(60);

/// By reference.
type Lock = BTreeMap<String, Pin>;

#[derive(Clone, Serialize, Deserialize)]
struct Pin {
    manifest: String,
    /// That of its one layer.
    component: String,
}

/// `folder` is that of the flow which names `url`. The component may have up to `limit` bytes.
pub(crate) fn read(url: &str, folder: &Path, limit: u64) -> Result<Vec<u8>, Diagnostic> {
    read_pinned(url, &folder.join(LOCK_FILE), limit).map_err(|why| {
        let help = format!(
            "check the reference and `docker login`; to take what its tag means now, remove it from `{LOCK_FILE}`"
        );
        diagnostic(Code::InvalidComponent, format!("`{url}` cannot be pulled: {why:#}"), help)
    })
}

fn read_pinned(url: &str, lock_file: &Path, limit: u64) -> anyhow::Result<Vec<u8>> {
    let reference: Reference = url.trim_start_matches(SCHEME).parse()?;
    let pin = read_lock(lock_file)?.remove(url);
    if let Some(pin) = &pin
        && let Ok(bytes) = std::fs::read(cached_file(&pin.component))
        && digest(&bytes) == pin.component
        && bytes.len() as u64 <= limit
    {
        return Ok(bytes);
    }

    let _progress = announce(&format!("pulling {url}"));
    let pinned = pin.as_ref().map_or(reference.clone(), |pin| reference.clone_with_digest(pin.manifest.clone()));
    let pulling = pull(&pinned, limit);
    let (manifest, bytes) = tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(pulling))?;
    let component = digest(&bytes);
    match pin {
        Some(pin) => ensure!(pin.component == component, "it is {component}, and `{LOCK_FILE}` has {}", pin.component),
        None => {
            let mut lock = read_lock(lock_file)?;
            lock.insert(url.into(), Pin { manifest, component: component.clone() });
            write_whole(lock_file, (pretty(&lock) + "\n").as_bytes())?;
        }
    }
    write_whole(&cached_file(&component), &bytes)?;
    Ok(bytes)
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

/// No reader sees a part of it.
fn write_whole(file: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let folder = std::path::absolute(file)?.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        draft.write_all(bytes)?;
        draft.persist(file)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("`{}` cannot be written", file.display()))
}

/// The digest of the manifest, and the component. The client verifies the manifest against a digest in `reference`.
async fn pull(reference: &Reference, limit: u64) -> anyhow::Result<(String, Vec<u8>)> {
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

//! Downloads a component from a registry, and verifies it.
//!
//! `oci_client` would read each answer whole, whatever its size. So only its types are used, and the requests are made here.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http_auth::{ChallengeParser, ChallengeRef};
use oci_client::Reference;
use oci_client::client::current_platform_resolver;
use oci_client::errors::OciEnvelope;
use oci_client::manifest::{self, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use sha2::{Digest, Sha384, Sha512};
use stepbox_core::policy::is_loopback;
use stepbox_core::text::quote;
use stepbox_core::units::show_size;
use stepbox_sandbox::digest;

/// The CNCF's layout for WebAssembly has the first, and older tools the others.
const LAYER_TYPES: [&str; 3] = [
    "application/wasm",
    "application/vnd.wasm.content.layer.v1+wasm",
    "application/vnd.module.wasm.content.layer.v1+wasm",
];
const MANIFEST_TYPES: [&str; 4] = [
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
];
/// A component's manifest has about a kilobyte.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// Of a token service. A token has a few kilobytes.
const MAX_GRANT_BYTES: u64 = 1 << 20;
const MAX_REFUSAL_BYTES: u64 = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);

/// The digest of the manifest, and the component, which may have up to `limit` bytes.
pub(super) async fn download(reference: &Reference, limit: u64) -> Result<(String, Vec<u8>)> {
    let repository = Repository::open(reference).await?;
    let (manifest, manifest_digest) = repository.image_manifest(reference).await?;

    let layers = Vec::from_iter(manifest.layers.iter().filter(|layer| LAYER_TYPES.contains(&&*layer.media_type)));
    let [layer] = layers[..] else { bail!("it has {} layers of WebAssembly, and a component has one", layers.len()) };
    ensure!(layer.size as u64 <= limit, "it has {} bytes, and `limits.component` allows {limit}", layer.size);
    // By its digest alone, so that a manifest cannot send the request to another URL.
    let response = repository.get(&format!("blobs/{}", layer.digest)).await?;
    let bytes = read_at_most(response, limit).await?.context("the registry sends more than its manifest says")?;
    ensure!(digest(&bytes) == layer.digest, "its bytes do not have the digest that its manifest gives");
    Ok((manifest_digest, bytes))
}

/// One repository of a registry.
struct Repository {
    client: reqwest::Client,
    url: String,
    /// What each request carries.
    auth: RegistryAuth,
}

impl Repository {
    async fn open(reference: &Reference) -> Result<Self> {
        let scheme = if is_on_this_machine(reference.registry()) { "http" } else { "https" };
        let api = format!("{scheme}://{}/v2/", reference.resolve_registry());
        let client =
            reqwest::Client::builder().user_agent("stepbox").connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build()?;

        let credentials = credentials(reference)?;
        let greeting = client.get(&api).send().await?;
        let auth = match greeting.headers().get(WWW_AUTHENTICATE) {
            Some(header) => log_in(&client, header.to_str().unwrap_or_default(), reference, credentials).await?,
            None => RegistryAuth::Anonymous,
        };
        Ok(Self { client, url: format!("{api}{}", reference.repository()), auth })
    }

    /// The manifest and its digest. Of an index, it is the one for this machine's platform.
    async fn image_manifest(&self, reference: &Reference) -> Result<(OciImageManifest, String)> {
        let mut found = self.manifest(reference).await?;
        if let (OciManifest::ImageIndex(index), _) = &found {
            let entry =
                current_platform_resolver(&index.manifests).context("its index has no entry for this platform")?;
            found = self.manifest(&reference.clone_with_digest(entry)).await?;
        }
        let (OciManifest::Image(manifest), digest) = found else { bail!("its index leads to another index") };
        ensure!(manifest.schema_version == 2, "its manifest has the version {}, and not 2", manifest.schema_version);
        Ok((manifest, digest))
    }

    /// The manifest and its digest, which is verified if `reference` has one.
    async fn manifest(&self, reference: &Reference) -> Result<(OciManifest, String)> {
        let name = reference.digest().or(reference.tag()).unwrap_or("latest");
        let response = self.get(&format!("manifests/{name}")).await?;
        let Some(bytes) = read_at_most(response, MAX_MANIFEST_BYTES).await? else {
            bail!("its manifest is larger than the limit of {}", show_size(MAX_MANIFEST_BYTES));
        };
        let manifest_digest = match reference.digest() {
            Some(expected) if has_digest(&bytes, expected) => expected.to_owned(),
            Some(expected) => bail!("its manifest does not have the digest {}", quote(expected)),
            None => digest(&bytes),
        };
        Ok((serde_json::from_slice(&bytes).context("its manifest cannot be read")?, manifest_digest))
    }

    /// Follows redirects. reqwest takes no credentials along to another origin.
    async fn get(&self, path: &str) -> Result<Response> {
        let request = self.client.get(format!("{}/{path}", self.url)).header(ACCEPT, MANIFEST_TYPES.join(", "));
        let response = with_auth(request, &self.auth).send().await?;
        if response.status() != StatusCode::OK {
            return Err(explain_refusal(response).await);
        }
        Ok(response)
    }
}

fn with_auth(request: RequestBuilder, auth: &RegistryAuth) -> RequestBuilder {
    match auth {
        RegistryAuth::Anonymous => request,
        RegistryAuth::Basic(name, password) => request.basic_auth(name, Some(password)),
        RegistryAuth::Bearer(token) => request.bearer_auth(token),
    }
}

/// The answer of a token service. It has either name for the token, or both.
#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// Answers a registry's `challenges`: with a token if it names a token service, and otherwise with the `credentials`.
async fn log_in(
    client: &reqwest::Client,
    challenges: &str,
    reference: &Reference,
    credentials: RegistryAuth,
) -> Result<RegistryAuth> {
    let is_bearer = |challenge: &ChallengeRef<'_>| challenge.scheme.eq_ignore_ascii_case("bearer");
    let Some(challenge) = ChallengeParser::new(challenges).map_while(Result::ok).find(is_bearer) else {
        return Ok(credentials);
    };
    let realm = parameter(&challenge, "realm").context("the registry asks for a token, and names no token service")?;
    let mut query = vec![("scope", format!("repository:{}:pull", reference.repository()))];
    if let Some(service) = parameter(&challenge, "service") {
        query.push(("service", service));
    }

    let response = with_auth(client.get(realm).query(&query), &credentials).send().await?;
    if response.status() != StatusCode::OK {
        // The repository may be public. If it is not, the registry refuses the next request.
        return Ok(RegistryAuth::Anonymous);
    }
    let Some(bytes) = read_at_most(response, MAX_GRANT_BYTES).await? else {
        bail!("the answer of its token service is larger than the limit of {}", show_size(MAX_GRANT_BYTES));
    };
    let grant: Grant = serde_json::from_slice(&bytes).context("the answer of its token service cannot be read")?;
    let token = grant.token.or(grant.access_token).context("its token service gives no token")?;
    Ok(RegistryAuth::Bearer(token))
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let (_, value) = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

/// `None` as soon as the body proves larger than `limit`.
async fn read_at_most(mut response: Response, limit: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Ok(None);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(bytes))
}

/// In the registry's own words, if they can be read.
async fn explain_refusal(response: Response) -> anyhow::Error {
    let status = response.status();
    if let Ok(Some(body)) = read_at_most(response, MAX_REFUSAL_BYTES).await
        && let Ok(envelope) = serde_json::from_slice::<OciEnvelope>(&body)
    {
        let messages = Vec::from_iter(envelope.errors.iter().map(|error| error.message.as_str()));
        return anyhow!("the registry says {}", quote(&messages.join("; ")));
    }
    anyhow!("the registry answers {status}")
}

fn has_digest(bytes: &[u8], expected: &str) -> bool {
    match expected.split_once(':') {
        Some(("sha384", digits)) => hex::encode(Sha384::digest(bytes)) == digits,
        Some(("sha512", digits)) => hex::encode(Sha512::digest(bytes)) == digits,
        _ => digest(bytes) == expected,
    }
}

/// As with Docker, only such a registry is reached without TLS.
fn is_on_this_machine(registry: &str) -> bool {
    url::Url::parse(&format!("http://{registry}")).is_ok_and(|url| url.host_str().is_some_and(is_loopback))
}

fn credentials(reference: &Reference) -> Result<RegistryAuth> {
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

//! Which servers are trusted.

use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The certificates in the PEM file that a policy's `ca` names.
pub(crate) fn extra_roots(ca: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Some(path) = ca else { return Ok(Vec::new()) };
    let roots = CertificateDer::pem_file_iter(path).and_then(|certificates| certificates.collect());
    roots.map_err(|why| anyhow::anyhow!("the file of trusted certificates cannot be read: {why}"))
}

/// Trusts the system's roots and `ca`. It names its own provider, so the embedder's process needs no default one.
pub fn client_config(ca: Option<&Path>) -> Result<ClientConfig, String> {
    build_config(ca).map_err(|why| why.to_string())
}

fn build_config(ca: Option<&Path>) -> anyhow::Result<ClientConfig> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and needs no CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(extra_roots(ca)?, provider.clone())?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    // rustls calls any verifier but its own dangerous. This one makes the platform's full check.
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

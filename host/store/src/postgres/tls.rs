//! Which servers a host trusts, and the certificate that it shows them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;

/// What a URL says of TLS, beyond whether to use it.
#[derive(Default)]
pub(super) struct TlsOptions {
    /// `sslrootcert`: authorities to trust besides the system's, or the server's own certificate.
    pub trusted: Option<PathBuf>,
    /// `sslcert`
    pub certificate: Option<PathBuf>,
    /// `sslkey`
    pub key: Option<PathBuf>,
    /// `sslmode=verify-full`: even a pinned certificate must name the host.
    pub verify_full: bool,
}

impl TlsOptions {
    pub(super) fn client_config(&self) -> Result<ClientConfig, String> {
        // It names its own provider, so the embedder's process needs no default one.
        #[expect(deprecated, reason = "it is the provider that the rest of the host is built with")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trusted = match &self.trusted {
            Some(file) => certificates("sslrootcert", file)?,
            None => Vec::new(),
        };
        let authorities = rustls_platform_verifier::Verifier::new_with_extra_roots(trusted.clone(), provider.clone())
            .map_err(|why| format!("the trusted certificates cannot be used: {why}"))?;
        let verifier = Verifier { authorities, pinned: trusted, verify_full: self.verify_full };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|why| why.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.certificate, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|why| format!("`sslkey` must name a PEM file with an unencrypted key: {why}"))?;
                builder
                    .with_client_auth_cert(certificates("sslcert", certificate)?, key)
                    .map_err(|why| format!("`sslcert` and `sslkey` cannot be used together: {why}"))
            }
            _ => Err("`sslcert` and `sslkey` must both be given".into()),
        }
    }
}

fn certificates(parameter: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("the file that `{parameter}` names has no certificate"))
        }
        Ok(certificates) => Ok(certificates),
        Err(why) => Err(format!("the file that `{parameter}` names cannot be read: {why}")),
    }
}

/// Accepts what an authority has signed, and also the very certificates in `sslrootcert`. A self-signed one, as OpenSSL
/// makes it, calls itself an authority, and the rules of the web refuse that for a server.
#[derive(Debug)]
struct Verifier {
    authorities: rustls_platform_verifier::Verifier,
    pinned: Vec<CertificateDer<'static>>,
    verify_full: bool,
}

impl Verifier {
    fn verify_pinned(
        &self,
        der: &CertificateDer<'_>,
        host: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let certificate = Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?;
        let validity = &certificate.tbs_certificate.validity;
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired.into())
        } else if !self.verify_full || has_only_the_common_name(&certificate, host) {
            Ok(())
        } else {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(der)?, host)
        }
    }
}

/// PostgreSQL's manual makes certificates that name their host only in the subject, and libpq accepts those.
fn has_only_the_common_name(certificate: &Certificate, host: &ServerName<'_>) -> bool {
    let certificate = &certificate.tbs_certificate;
    let host = host.to_str();
    let mut subject = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    matches!(certificate.get::<SubjectAltName>(), Ok(None))
        && subject.any(|name| name.oid == COMMON_NAME && name.value.value().eq_ignore_ascii_case(host.as_bytes()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.pinned.iter().any(|pinned| **pinned == **end_entity) {
            return self.authorities.verify_server_cert(end_entity, intermediates, host, ocsp_response, now);
        }
        // The handshake's signature, which is checked below, proves that the server has this certificate's key.
        self.verify_pinned(end_entity, host, now)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authorities.supported_verify_schemes()
    }
}

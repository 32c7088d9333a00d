//! Verifies the signature of a request to a hook, by its sender's scheme.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use ring::hmac;
use stepbox_core::json::Json;
use stepbox_core::policy::{Algorithm, Encoding, PlainHmac, Scheme, Verification};
use stepbox_core::units::show_duration;
use stepbox_sandbox::Access;
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};

/// What a request claims.
struct Claim {
    /// What is signed before the body.
    prefix: String,
    /// In seconds since 1970, if the scheme signs a time.
    signed_at: Option<i64>,
    /// A sender that is changing its secret signs with both.
    signatures: Vec<Vec<u8>>,
}

/// The header that holds the signature.
pub(crate) fn signature_header(scheme: &Scheme) -> &str {
    match scheme {
        Scheme::Plain(plain) => &plain.header,
        Scheme::Stripe => "stripe-signature",
        Scheme::Slack => "x-slack-signature",
        Scheme::StandardWebhooks => "webhook-signature",
    }
}

/// The keys of those secrets that have a value. While one is being replaced, the other may have none.
pub(crate) async fn keys(verification: &Verification, access: &Access) -> Result<Vec<hmac::Key>> {
    let mut keys = Vec::new();
    for name in &verification.secrets {
        let secret = access.secret(name).await.map_err(|failure| failure.message);
        match secret.and_then(|secret| key(&verification.scheme, &secret)) {
            Ok(key) => keys.push(key),
            Err(why) => tracing::warn!(secret = name, why, "a hook's secret cannot be used"),
        }
    }
    if keys.is_empty() {
        return Err(Error::Unavailable("the hook has no secret to verify with; the host's log has the cause".into()));
    }
    Ok(keys)
}

fn key(scheme: &Scheme, secret: &str) -> Result<hmac::Key, String> {
    let bytes = match scheme {
        Scheme::StandardWebhooks => {
            let encoded = secret.trim_start_matches("whsec_");
            BASE64_STANDARD.decode(encoded).map_err(|_| "it is not `whsec_` and base64")?
        }
        _ => secret.into(),
    };
    if bytes.is_empty() {
        return Err("it is empty, so anyone could sign".into());
    }
    let algorithm = match scheme {
        Scheme::Plain(PlainHmac { algorithm: Algorithm::Sha1, .. }) => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        Scheme::Plain(PlainHmac { algorithm: Algorithm::Sha512, .. }) => hmac::HMAC_SHA512,
        _ => hmac::HMAC_SHA256,
    };
    Ok(hmac::Key::new(algorithm, &bytes))
}

/// `headers` has their names in lower case. The error says what is wrong, and nothing of the right signature.
pub(crate) fn verify(
    verification: &Verification,
    keys: &[hmac::Key],
    headers: &Json,
    body: &[u8],
    now: Timestamp,
) -> Result<(), String> {
    let claim = read_claim(&verification.scheme, headers)?;
    let has_signed = |key: &hmac::Key| {
        let mut context = hmac::Context::with_key(key);
        context.update(claim.prefix.as_bytes());
        context.update(body);
        let expected = context.sign();
        claim.signatures.iter().any(|signature| signature.ct_eq(expected.as_ref()).into())
    };
    if !keys.iter().any(has_signed) {
        return Err(format!("the signature in `{}` does not match", signature_header(&verification.scheme)));
    }
    if claim.signed_at.is_some_and(|signed_at| signed_at.abs_diff(now.as_second()) > verification.tolerance.as_secs()) {
        return Err(format!("the request was signed more than {} from now", show_duration(verification.tolerance)));
    }
    Ok(())
}

fn read_claim(scheme: &Scheme, headers: &Json) -> Result<Claim, String> {
    let header =
        |name: &str| headers[name].as_str().map(str::trim).ok_or_else(|| format!("the header `{name}` is missing"));
    let seconds = |text: &str| text.parse().map(Some).map_err(|_| "the time of the signature is not a number");
    let signature = header(signature_header(scheme))?;
    Ok(match scheme {
        Scheme::Plain(plain) => {
            let signatures = decode([signature], &plain.prefix, plain.encoding);
            Claim { prefix: String::new(), signed_at: None, signatures }
        }
        Scheme::Stripe => {
            let entries = || signature.split(',').map(str::trim);
            let time = entries().find_map(|entry| entry.strip_prefix("t=")).ok_or("the signature has no `t=`")?;
            Claim {
                prefix: format!("{time}."),
                signed_at: seconds(time)?,
                signatures: decode(entries(), "v1=", Encoding::Hex),
            }
        }
        Scheme::Slack => {
            let time = header("x-slack-request-timestamp")?;
            let signatures = decode([signature], "v0=", Encoding::Hex);
            Claim { prefix: format!("v0:{time}:"), signed_at: seconds(time)?, signatures }
        }
        Scheme::StandardWebhooks => {
            let time = header("webhook-timestamp")?;
            let signatures = decode(signature.split(' '), "v1,", Encoding::Base64);
            Claim { prefix: format!("{}.{time}.", header("webhook-id")?), signed_at: seconds(time)?, signatures }
        }
    })
}

/// Those entries that have `prefix` and then a signature. Others are of versions that are not known, and do not count.
fn decode<'a>(entries: impl IntoIterator<Item = &'a str>, prefix: &str, encoding: Encoding) -> Vec<Vec<u8>> {
    let decode_one = |entry: &str| match (entry.strip_prefix(prefix)?, encoding) {
        (text, Encoding::Hex) => hex::decode(text).ok(),
        (text, Encoding::Base64) => BASE64_STANDARD.decode(text).ok(),
    };
    entries.into_iter().filter_map(decode_one).collect()
}

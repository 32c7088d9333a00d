//! `verify`: how a hook's sender signs its requests.

use std::time::Duration;

use crate::text::named_enum;

#[derive(Debug, Clone)]
pub struct Verification {
    pub scheme: Scheme,
    /// The names of the secrets. A signature by any of them counts, so that one can replace another.
    pub secrets: Vec<String>,
    /// How far from now the time in a signature may be.
    pub tolerance: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Scheme {
    /// An HMAC of the body alone, as GitHub and Shopify send.
    Plain(PlainHmac),
    Stripe,
    Slack,
    StandardWebhooks,
}

#[derive(Debug, Clone, PartialEq)]
pub struct PlainHmac {
    /// In lower case.
    pub header: String,
    /// What comes before the signature in the header.
    pub prefix: String,
    pub algorithm: Algorithm,
    pub encoding: Encoding,
}

named_enum! {
    pub enum Algorithm {
        Sha1 = "sha1",
        Sha256 = "sha256",
        Sha512 = "sha512",
    }
}

named_enum! {
    pub enum Encoding {
        Hex = "hex",
        Base64 = "base64",
    }
}

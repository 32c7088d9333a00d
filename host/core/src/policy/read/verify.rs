//! `verify` in `[triggers.hooks.NAME]`.

use std::time::Duration;

use super::Reader;
use crate::diagnostic::{Code, Problems};
use crate::document::{Fields, Node};
use crate::policy::{Algorithm, Encoding, PlainHmac, Scheme, Verification};
use crate::text::{quote, suggest};

const SCHEMES: &[&str] = &["github", "stripe", "slack", "shopify", "standard-webhooks", "hmac"];
/// Only the scheme `hmac` has these.
const HMAC_KEYS: &[&str] = &["header", "prefix", "algorithm", "encoding"];
/// What the libraries of Stripe, Slack and Standard Webhooks allow.
const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);
const MAX_SECRETS: usize = 4;

impl Reader<'_> {
    pub(super) fn verification(&mut self, node: &Node) -> Option<Verification> {
        let fields = self.problems.fields(node, &[&["scheme", "secret", "tolerance"], HMAC_KEYS].concat())?;
        let secrets = self.signing_secrets(fields);
        let tolerance = self.problems.optional(fields, "tolerance", Problems::period).unwrap_or(DEFAULT_TOLERANCE);
        let name = self.problems.needed(fields, "scheme", Problems::text)?;
        let scheme = self.scheme(name, fields)?;

        let of_hmac = HMAC_KEYS.iter().filter(|_| name != "hmac");
        let of_signed_times = ["tolerance"].iter().filter(|_| matches!(scheme, Scheme::Plain(_)));
        for key in of_hmac.chain(of_signed_times).filter(|key| fields.has(key)) {
            let message = format!("`{key}` does nothing in the scheme `{name}`");
            self.problems.add(Code::KeyNeverFires, fields.span(key), message, "remove it");
        }
        Some(Verification { scheme, secrets: secrets?, tolerance })
    }

    /// `secret`: one name, or a list of them.
    fn signing_secrets(&mut self, fields: Fields<'_>) -> Option<Vec<String>> {
        let node = self.problems.required(fields, "secret")?;
        let names = self.problems.text_or_list(node);
        if !(1..=MAX_SECRETS).contains(&names.len()) {
            let message = format!("`secret` names 1 to {MAX_SECRETS} secrets");
            return self.problems.invalid(node.span, message, "write `secret = \"NAME\"`, or `[\"NEW\", \"OLD\"]`");
        }
        names.iter().map(|name| self.known_secret(name)).collect()
    }

    fn scheme(&mut self, name: &str, fields: Fields<'_>) -> Option<Scheme> {
        let of_body = |header: &str, prefix: &str, encoding| {
            Scheme::Plain(PlainHmac {
                header: header.into(),
                prefix: prefix.into(),
                algorithm: Algorithm::Sha256,
                encoding,
            })
        };
        Some(match name {
            "github" => of_body("x-hub-signature-256", "sha256=", Encoding::Hex),
            "shopify" => of_body("x-shopify-hmac-sha256", "", Encoding::Base64),
            "stripe" => Scheme::Stripe,
            "slack" => Scheme::Slack,
            "standard-webhooks" => Scheme::StandardWebhooks,
            "hmac" => Scheme::Plain(self.plain_hmac(fields)?),
            _ => {
                let message = format!("{} is not a scheme", quote(name));
                return self.problems.invalid(fields.get("scheme")?.span, message, suggest(name, SCHEMES));
            }
        })
    }

    fn plain_hmac(&mut self, fields: Fields<'_>) -> Option<PlainHmac> {
        let header = self.problems.required(fields, "header")?;
        let header = self.problems.header_name(header, "name the header that holds the signature");
        Some(PlainHmac {
            prefix: self.text(fields, "prefix").unwrap_or_default(),
            algorithm: self.problems.optional(fields, "algorithm", Problems::choice).unwrap_or(Algorithm::Sha256),
            encoding: self.problems.optional(fields, "encoding", Problems::choice).unwrap_or(Encoding::Hex),
            header: header?,
        })
    }
}

//! `[mail]`.

use serde_json::Value;
use url::Host;

use super::Reader;
use crate::diagnostic::Problems;
use crate::document::Node;
use crate::policy::{Relay, Tls, is_loopback};
use crate::text::quote;

const MAX_DOMAIN_BYTES: usize = 253;

impl Reader<'_> {
    pub(super) fn relay(&mut self, node: &Node) -> Option<Relay> {
        let fields = self.problems.fields(node, &["url", "from", "username", "password", "tls", "ca", "ehlo"])?;
        let from = self.problems.needed(fields, "from", sender);
        let login = self.login(fields);
        let chosen_tls = self.problems.optional(fields, "tls", tls_mode);
        let ehlo = self.problems.optional(fields, "ehlo", ehlo_name);
        let help = "write `smtp://HOST:PORT` or `smtps://HOST`; a login goes in `username` and `password`";
        let url = self.server_url(fields, &["smtp", "smtps"], "a relay", help)?;

        let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
        let default_tls = if is_loopback(&host) { Tls::None } else { Tls::StartTls };
        let tls = if url.scheme() == "smtps" { Tls::Implicit } else { chosen_tls.unwrap_or(default_tls) };
        let default_port = match tls {
            Tls::None => 25,
            Tls::StartTls => 587,
            Tls::Implicit => 465,
        };
        let port = url.port().unwrap_or(default_port);
        Some(Relay { host, port, tls, from: from?, login, ca: self.path(fields, "ca"), ehlo })
    }
}

fn sender(problems: &mut Problems, node: &Node) -> Option<String> {
    problems.parsed(node, "write `orders@example.com` or `Orders <orders@example.com>`", |text| {
        if text.contains('@') { Ok(text.to_owned()) } else { Err("this is not a mail address".into()) }
    })
}

fn tls_mode(problems: &mut Problems, node: &Node) -> Option<Tls> {
    match node.scalar().and_then(Value::as_bool) {
        Some(true) => Some(Tls::StartTls),
        Some(false) => Some(Tls::None),
        None => problems.choice(node),
    }
}

/// A domain in its ASCII form, or an address in brackets, as SMTP writes them.
fn ehlo_name(problems: &mut Problems, node: &Node) -> Option<String> {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let text = problems.text(node)?;
    match Host::parse(text) {
        Ok(Host::Domain(name)) if name.len() <= MAX_DOMAIN_BYTES && name.split('.').all(is_label) => Some(name),
        Ok(Host::Ipv4(address)) => Some(format!("[{address}]")),
        Ok(Host::Ipv6(address)) => Some(format!("[IPv6:{address}]")),
        _ => {
            let help = "write this host's public name, such as `app.example.com`";
            problems.invalid(node.span, format!("{} is not a host name", quote(text)), help)
        }
    }
}

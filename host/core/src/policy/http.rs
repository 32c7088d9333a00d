//! The allow-list for outgoing HTTP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use url::{Host, Url};

use super::Login;
use crate::text::quote;
use crate::units::Rate;

/// Some servers decode or drop these before they resolve `..`, which would lead out of an allowed prefix.
const PATH_ESCAPES: &[&str] = &["%2f", "%5c", "%25", "..;", "%2e"];

/// One `[[http]]` entry.
#[derive(Debug, Clone)]
pub struct HttpRule {
    pub origin: Origin,
    pub read: bool,
    pub write: bool,
    /// Empty means any.
    pub methods: Vec<String>,
    /// Prefixes that end at a segment. Empty means any.
    pub paths: Vec<String>,
    pub private: bool,
    pub headers: Vec<(String, Header)>,
    pub ca: Option<PathBuf>,
    /// Whether its requests go through the policy's proxy.
    pub uses_proxy: bool,
    /// These two hold every request to the origin, whichever entry allows it.
    pub rate: Option<Rate>,
    pub concurrency: Option<u32>,
}

/// `[proxy]`: an HTTP proxy, through which connections are tunnelled with `CONNECT`.
#[derive(Debug, Clone)]
pub struct Proxy {
    pub url: Url,
    pub login: Option<Login>,
}

/// The effect under which a request is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpAccess {
    Read,
    Write,
}

/// The key of an `[[http]]` entry that refuses a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpRefusal {
    Effects,
    Methods,
    Paths,
}

/// The value of a header that the host adds.
#[derive(Debug, Clone)]
pub enum Header {
    Text(String),
    Secret { name: String, prefix: String },
}

/// A scheme, a host and a port, or all the subdomains of one.
#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    /// For a wildcard, without its `*.`.
    pub url: Url,
    pub subdomains: bool,
}

impl Origin {
    /// Reads `https://api.example.com` or `https://*.example.com`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let not_an_origin = || format!("{} is not an origin", quote(text));
        let is_wildcard = text.contains("://*.");
        let url = Url::parse(&text.replacen("://*.", "://", 1)).map_err(|_| not_an_origin())?;

        let is_http = matches!(url.scheme(), "http" | "https");
        let is_only_an_origin = url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
        let is_named = matches!(url.host(), Some(Host::Domain(_)));
        let has_misplaced_wildcard = url.as_str().contains('*') || (is_wildcard && !is_named);
        if !is_http || !is_only_an_origin || has_misplaced_wildcard {
            return Err(not_an_origin());
        }
        Ok(Self { url, subdomains: is_wildcard })
    }

    pub fn covers(&self, url: &Url) -> bool {
        let host_matches = match (url.host(), self.url.host()) {
            (Some(Host::Domain(name)), Some(Host::Domain(parent))) if self.subdomains => {
                name.strip_suffix(parent).is_some_and(|front| front.len() > 1 && front.ends_with('.'))
            }
            (host, allowed) => host == allowed,
        };
        host_matches
            && url.scheme() == self.url.scheme()
            && url.port_or_known_default() == self.url.port_or_known_default()
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        f.write_str(&if self.subdomains { origin.replacen("://", "://*.", 1) } else { origin })
    }
}

impl HttpRule {
    /// Checks a request to this entry's origin.
    pub fn check(&self, access: HttpAccess, method: &str, url: &Url) -> Result<(), HttpRefusal> {
        let has_effect = match access {
            HttpAccess::Read => self.read,
            HttpAccess::Write => self.write,
        };
        if !has_effect {
            return Err(HttpRefusal::Effects);
        }
        if !self.methods.is_empty() && !self.methods.iter().any(|allowed| allowed == method) {
            return Err(HttpRefusal::Methods);
        }
        if !self.paths.is_empty() && !self.has_path(url.path()) {
            return Err(HttpRefusal::Paths);
        }
        Ok(())
    }

    fn has_path(&self, path: &str) -> bool {
        let lowercase = path.to_ascii_lowercase();
        if PATH_ESCAPES.iter().any(|escape| lowercase.contains(escape)) {
            return false;
        }
        self.paths.iter().any(|prefix| {
            let rest = path.strip_prefix(prefix.trim_end_matches(['*', '/']));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }

    /// Whether its name may resolve to an address that is not public.
    pub fn allows_private(&self) -> bool {
        self.private || (!self.origin.subdomains && self.origin.url.host_str() == Some("localhost"))
    }
}

/// Whether the host of a URL is this machine by its very name, so that it may be reached without TLS.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether `address` is on the public internet, going by the IANA special-purpose registries.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    match address.octets() {
        // This network, loopback, and multicast with all above it.
        [0 | 127 | 224.., ..] => false,
        // Private networks, and carrier-grade NAT.
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => false,
        // Link-local, protocol assignments, and benchmarking.
        [169, 254, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => false,
        // Documentation.
        [192, 0, 2, _] | [198, 51, 100, _] | [203, 0, 113, _] => false,
        _ => true,
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 and 6to4 carry an IPv4 address, which is where the packets end up.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        // Protocol assignments, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] => false,
        // Global unicast is 2000::/3.
        [first, ..] => first & 0xe000 == 0x2000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    fn rule(lines: &str) -> HttpRule {
        Policy::parse(&format!("[[http]]\n{lines}"), "".as_ref()).unwrap().http.remove(0)
    }

    #[test]
    fn addresses_that_are_not_public() {
        let private = "127.0.0.1 ::ffff:127.0.0.1 ::1 :: 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.0.9 100.64.0.1 \
                       fe80::1 fd00::1 64:ff9b::7f00:1 2002:a00:1:: 2001::1 ::7f00:1 255.255.255.255 ff02::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["93.184.216.34", "172.32.0.1", "2606:4700::1", "::ffff:93.184.216.34"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_wildcard_covers_subdomains_only() {
        let rule = rule("origin = 'https://*.example.com'");
        let covers = |url: &str| rule.origin.covers(&url.parse().unwrap());
        assert!(covers("https://a.b.EXAMPLE.com:443/x"));
        for url in ["https://example.com", "https://badexample.com", "http://a.example.com", "https://a.example.com:1"]
        {
            assert!(!covers(url), "{url}");
        }
        assert!(!covers("https://a.example.com@other.test"));
    }

    #[test]
    fn paths_end_at_a_segment_and_cannot_be_left() {
        let rule = rule("origin = 'https://example.com'\npaths = ['/v1/rates']");
        let check =
            |path: &str| rule.check(HttpAccess::Read, "GET", &format!("https://example.com{path}").parse().unwrap());
        assert_eq!(check("/v1/rates/eur?x=%2f"), Ok(()));
        for path in
            ["/v1/rates2", "/v1/rates/../admin", "/v1/rates/%2e%2e/admin", "/v1/rates/..%2Fadmin", "/v1/rates/..;/a"]
        {
            assert_eq!(check(path), Err(HttpRefusal::Paths), "{path}");
        }
    }
}

//! The allow-list for outgoing HTTP.

use std::net::IpAddr;
use std::path::PathBuf;

use url::{Host, Url};

use crate::text::quote;

/// One `[[http]]` entry.
#[derive(Debug, Clone)]
pub struct HttpRule {
    /// For a wildcard, the origin without its `*.`.
    pub origin: Url,
    pub subdomains: bool,
    pub read: bool,
    pub write: bool,
    /// Empty means any.
    pub methods: Vec<String>,
    /// Prefixes that end at a segment. Empty means any.
    pub paths: Vec<String>,
    pub private: bool,
    pub headers: Vec<(String, Header)>,
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub enum Header {
    Text(String),
    Secret { name: String, prefix: String },
}

impl HttpRule {
    /// Reads `https://api.example.com` or `https://*.example.com`, and says whether it was a wildcard.
    pub(super) fn parse_origin(text: &str) -> Result<(Url, bool), String> {
        let subdomains = text.contains("://*.");
        let url = Url::parse(&text.replacen("://*.", "://", 1)).ok().filter(|url| {
            let bare = url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
            let named = matches!(url.host(), Some(Host::Domain(_)));
            bare && matches!(url.scheme(), "http" | "https") && !url.as_str().contains('*') && (named || !subdomains)
        });
        url.map(|url| (url, subdomains)).ok_or_else(|| format!("{} is not an origin", quote(text)))
    }

    pub fn has_origin(&self, url: &Url) -> bool {
        let host = match (url.host(), self.origin.host()) {
            (Some(Host::Domain(name)), Some(Host::Domain(parent))) if self.subdomains => {
                name.strip_suffix(parent).is_some_and(|front| front.len() > 1 && front.ends_with('.'))
            }
            (host, allowed) => host == allowed,
        };
        host && url.scheme() == self.origin.scheme()
            && url.port_or_known_default() == self.origin.port_or_known_default()
    }

    /// The key of this entry that refuses the request, if one does.
    pub fn refuses(&self, writing: bool, method: &str, url: &Url) -> Option<&'static str> {
        let path = url.path();
        let under = |prefix: &String| {
            path.strip_prefix(prefix.trim_end_matches(['*', '/']))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // Some servers decode or drop these before they resolve `..`, which would lead out of the prefix.
        let evasive =
            || ["%2f", "%5c", "%25", "..;", "%2e"].iter().any(|part| path.to_ascii_lowercase().contains(part));
        if !(if writing { self.write } else { self.read }) {
            Some("effects")
        } else if !self.methods.is_empty() && !self.methods.iter().any(|allowed| allowed == method) {
            Some("methods")
        } else if !self.paths.is_empty() && (!self.paths.iter().any(under) || evasive()) {
            Some("paths")
        } else {
            None
        }
    }

    /// Whether its name may resolve to an address that is not public.
    pub fn allows_private(&self) -> bool {
        self.private || (!self.subdomains && self.origin.host_str() == Some("localhost"))
    }
}

/// Whether `address` is on the public internet, going by the IANA special-purpose registries.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !matches!(
            v4.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0 | 2, _]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
        ),
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address, which is where the packets end up.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(IpAddr::V4((u32::from(high) << 16 | u32::from(low)).into()))
            }
            [0x2001, 0..0x200 | 0xdb8, ..] => false,
            [first, ..] => first & 0xe000 == 0x2000,
        },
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
        let covers = |url: &str| rule.has_origin(&url.parse().unwrap());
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
        let refuses = |path: &str| rule.refuses(false, "GET", &format!("https://example.com{path}").parse().unwrap());
        assert_eq!(refuses("/v1/rates/eur?x=%2f"), None);
        for path in
            ["/v1/rates2", "/v1/rates/../admin", "/v1/rates/%2e%2e/admin", "/v1/rates/..%2Fadmin", "/v1/rates/..;/a"]
        {
            assert_eq!(refuses(path), Some("paths"), "{path}");
        }
    }
}

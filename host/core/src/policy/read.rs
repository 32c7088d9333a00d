//! Reads a policy file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use url::Url;

use super::*;
use crate::diagnostic::{Diagnostic, Problems};
use crate::document::{self, Fields, Node};
use crate::effect::GRANTS;
use crate::text::{is_token, quote, suggest};

/// A 32-bit guest cannot address more.
const MAX_MEMORY: u64 = 4 << 30;
const MAX_PAYLOAD: u64 = 32 << 20;

impl Policy {
    /// Reads `text`, in which relative paths start at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Vec<Diagnostic>> {
        let text = document::source(text);
        let mut reader = Reader { p: Problems::default(), folder, secrets: BTreeMap::new() };
        let policy = document::parse_toml(text, &mut reader.p).and_then(|root| reader.policy(&root));
        policy.filter(|_| !reader.p.has_errors()).ok_or_else(|| reader.p.locate(text))
    }
}

impl Narrower {
    pub(crate) const KEYS: &[&str] = &["fuel", "timeout", "memory"];

    pub(crate) fn read(p: &mut Problems, fields: Fields<'_>) -> Self {
        Self {
            fuel: p.optional(fields, "fuel", |p, node| p.count(node, 1..=u64::MAX)),
            timeout: p.optional(fields, "timeout", Problems::period),
            memory: p.optional(fields, "memory", |p, node| p.size(node, 64 << 10..=MAX_MEMORY)),
        }
    }
}

struct Reader<'a> {
    p: Problems,
    folder: &'a Path,
    secrets: BTreeMap<String, Secret>,
}

impl Reader<'_> {
    fn policy(&mut self, root: &Node) -> Option<Policy> {
        let keys =
            ["effects", "limits", "components", "vars", "http", "files", "mail", "secrets", "triggers", "tokens"];
        let top = self.p.fields(root, &keys)?;
        self.secrets = self.table(top.get("secrets"), Self::secret);
        let effects = self.effects(top.get("effects"), None);
        Some(Policy {
            limits: top.get("limits").and_then(|node| self.limits(node)).unwrap_or_default(),
            components: self.table(top.get("components"), |this, node| this.component(node, &effects)),
            vars: self.p.named(top.get("vars")).iter().map(|var| (var.key.clone(), var.value.to_json())).collect(),
            http: self.p.list(top.get("http")).iter().filter_map(|node| self.http(node)).collect(),
            files: self.table(top.get("files"), Self::mount),
            mail: top.get("mail").and_then(|node| self.relay(node)),
            tokens: self.p.list(top.get("tokens")).iter().filter_map(|node| self.token(node)).collect(),
            triggers: top.get("triggers").and_then(|node| self.triggers(node)).unwrap_or_default(),
            secrets: std::mem::take(&mut self.secrets),
            effects,
        })
    }

    fn table<T>(&mut self, node: Option<&Node>, read: impl Fn(&mut Self, &Node) -> Option<T>) -> BTreeMap<String, T> {
        self.p
            .named(node)
            .into_iter()
            .filter_map(|entry| Some((entry.key.clone(), read(self, &entry.value)?)))
            .collect()
    }

    fn path(&mut self, fields: Fields<'_>, key: &str) -> Option<PathBuf> {
        self.p.optional(fields, key, Problems::text).map(|path| self.folder.join(path))
    }

    /// A list of effects, each of which must be in `within` if that is given.
    fn effects(&mut self, node: Option<&Node>, within: Option<&BTreeSet<String>>) -> BTreeSet<String> {
        let items = self.p.list(node);
        let effect = |node: &Node| match (self.p.text(node)?, within) {
            (name, Some(within)) if !within.contains(name) => {
                self.p.invalid(node.span, format!("{} cannot be granted here", quote(name)), suggest(name, within))
            }
            (name, _) if GRANTS.contains(&name) || (name.contains(':') && name.contains('/')) => Some(name.to_owned()),
            (name, _) => self.p.invalid(node.span, format!("{} is not an effect", quote(name)), suggest(name, GRANTS)),
        };
        items.iter().filter_map(effect).collect()
    }

    fn limits(&mut self, node: &Node) -> Option<Limits> {
        let own = [
            "payload",
            "log",
            "retries",
            "visits",
            "concurrency",
            "unfinished",
            "storage",
            "component",
            "keep",
            "rate",
        ];
        let p = &mut self.p;
        let fields = p.fields(node, &[Narrower::KEYS, &own].concat())?;
        let (given, default) = (Narrower::read(p, fields), Limits::default());
        let count = |p: &mut Problems, key, range| p.optional(fields, key, |p, node| p.count(node, range));
        let size = |p: &mut Problems, key, range| p.optional(fields, key, |p, node| p.size(node, range));
        Some(Limits {
            attempt: AttemptLimits {
                fuel: given.fuel.unwrap_or(default.attempt.fuel),
                timeout: given.timeout.unwrap_or(default.attempt.timeout),
                memory: given.memory.unwrap_or(default.attempt.memory),
            },
            payload: size(p, "payload", 1..=MAX_PAYLOAD).unwrap_or(default.payload),
            log: size(p, "log", 0..=MAX_PAYLOAD).unwrap_or(default.log),
            retries: count(p, "retries", 0..=1_000_000).map_or(default.retries, |n| n as u32),
            visits: count(p, "visits", 1..=1_000_000_000).unwrap_or(default.visits),
            concurrency: count(p, "concurrency", 1..=100_000).map_or(default.concurrency, |n| n as u32),
            unfinished: count(p, "unfinished", 1..=u64::MAX).unwrap_or(default.unfinished),
            storage: size(p, "storage", 1..=1 << 60).unwrap_or(default.storage),
            component: size(p, "component", 1..=512 << 20).unwrap_or(default.component),
            keep: p.optional(fields, "keep", Problems::period).unwrap_or(default.keep),
            rate: p.optional(fields, "rate", Problems::rate),
        })
    }

    fn component(&mut self, node: &Node, granted: &BTreeSet<String>) -> Option<ComponentRules> {
        let fields = self.p.fields(node, &[&["effects", "concurrency", "rate", "breaker"], Narrower::KEYS].concat())?;
        let small_count = |p: &mut Problems, node: &Node| p.count(node, 1..=100_000).map(|n| n as u32);
        Some(ComponentRules {
            effects: fields.get("effects").map(|node| self.effects(Some(node), Some(granted))),
            limits: Narrower::read(&mut self.p, fields),
            concurrency: self.p.optional(fields, "concurrency", small_count),
            rate: self.p.optional(fields, "rate", Problems::rate),
            breaker: self.p.optional(fields, "breaker", |p, node| {
                let fields = p.fields(node, &["failures", "for"])?;
                let (failures, open_for) =
                    (p.needed(fields, "failures", small_count), p.needed(fields, "for", Problems::period));
                Some(Breaker { failures: failures?, open_for: open_for? })
            }),
        })
    }

    fn secret(&mut self, node: &Node) -> Option<Secret> {
        let fields = self.p.fields(node, &["env", "file", "store", "readable"])?;
        let mut text = |key| self.p.optional(fields, key, Problems::text).map(String::from);
        let source = match (text("env"), text("store"), self.path(fields, "file")) {
            (Some(name), None, None) => SecretSource::Env(name),
            (None, Some(key), None) => SecretSource::Store(key),
            (None, None, Some(path)) => SecretSource::File(path),
            _ => return self.p.invalid(node.span, "a secret needs one source", "give `env`, `file` or `store`"),
        };
        Some(Secret { source, readable: self.p.optional(fields, "readable", Problems::flag).unwrap_or(false) })
    }

    /// The name under the key `secret`, which `[secrets]` must hold.
    fn secret_name(&mut self, fields: Fields<'_>) -> Option<String> {
        let node = self.p.required(fields, "secret")?;
        match self.p.text(node)? {
            name if self.secrets.contains_key(name) => Some(name.into()),
            name => self.p.invalid(
                node.span,
                format!("`[secrets]` has no {}", quote(name)),
                suggest(name, self.secrets.keys()),
            ),
        }
    }

    fn http(&mut self, node: &Node) -> Option<HttpRule> {
        let fields = self.p.fields(node, &["origin", "effects", "methods", "paths", "private", "headers", "ca"])?;
        let both = ["http-read", "http-write"].map(String::from).into();
        let effects = fields.get("effects").map(|node| self.effects(Some(node), Some(&both)));
        let mut each = |key, help: &str, read: fn(&str) -> Option<String>| -> Vec<String> {
            let parse = |text: &str| read(text).ok_or_else(|| format!("{} is not valid in `{key}`", quote(text)));
            self.p.list(fields.get(key)).iter().filter_map(|node| self.p.parsed(node, help, parse)).collect()
        };
        let methods =
            each("methods", "write a method such as `POST`", |text| is_token(text).then(|| text.to_uppercase()));
        let paths = each("paths", "write a prefix such as `/v1/orders`", |text| {
            (text.starts_with('/') && !text.trim_end_matches("/*").contains(['*', '?'])).then(|| text.into())
        });
        for key in ["methods", "paths"] {
            if fields.get(key).is_some_and(|node| node.to_json() == Value::Array(Vec::new())) {
                self.p.invalid::<()>(fields.span(key), format!("`{key}` is empty"), "leave it out to allow any");
            }
        }
        let headers = self.p.map(fields.get("headers")).iter().filter_map(|entry| self.header(entry)).collect();
        let private = self.p.optional(fields, "private", Problems::flag).unwrap_or(false);
        let ca = self.path(fields, "ca");
        let help = "write a scheme, a host and an optional port, as in `https://*.example.com`; narrow it with `paths`";
        let (origin, subdomains) =
            self.p.needed(fields, "origin", |p, node| p.parsed(node, help, HttpRule::parse_origin))?;
        let read = effects.as_ref().is_none_or(|effects| effects.contains("http-read"));
        let write = effects.is_some_and(|effects| effects.contains("http-write"));
        Some(HttpRule { origin, subdomains, read, write, methods, paths, private, headers, ca })
    }

    fn header(&mut self, entry: &document::Entry) -> Option<(String, Header)> {
        if !is_token(&entry.key) {
            return self.p.invalid(
                entry.key_span,
                format!("{} is not a header name", quote(&entry.key)),
                "use letters, digits and `-`",
            );
        }
        let header = match entry.value.as_str() {
            Some(text) => Header::Text(text.into()),
            None => {
                let fields = self.p.fields(&entry.value, &["secret", "prefix"])?;
                let prefix = self.p.optional(fields, "prefix", Problems::text).unwrap_or_default().into();
                Header::Secret { name: self.secret_name(fields)?, prefix }
            }
        };
        Some((entry.key.clone(), header))
    }

    fn mount(&mut self, node: &Node) -> Option<Mount> {
        let fields = self.p.fields(node, &["path", "writable"])?;
        let writable = self.p.optional(fields, "writable", Problems::flag).unwrap_or(false);
        self.p.required(fields, "path")?;
        Some(Mount { path: self.path(fields, "path")?, writable })
    }

    fn relay(&mut self, node: &Node) -> Option<Relay> {
        let fields = self.p.fields(node, &["url", "from", "username", "password", "tls", "ca"])?;
        let from = self.p.needed(fields, "from", |p, node| {
            let address =
                |text: &str| text.contains('@').then(|| text.to_owned()).ok_or("this is not a mail address".into());
            p.parsed(node, "write `orders@example.com` or `Orders <orders@example.com>`", address)
        });
        let login = (fields.has("username") || fields.has("password")).then(|| {
            let user = self.p.needed(fields, "username", Problems::text);
            let password = self.p.needed(fields, "password", |p, node| p.fields(node, &["secret"]))?;
            Some((user?.to_owned(), self.secret_name(password)?))
        });
        let tls = self.p.optional(fields, "tls", |p, node| match node.scalar().and_then(Value::as_bool) {
            Some(on) => Some(if on { Tls::StartTls } else { Tls::None }),
            None => p.choice(node),
        });
        let url = self.p.needed(fields, "url", |p, node| {
            p.parsed(
                node,
                "write `smtp://HOST:PORT` or `smtps://HOST`; a login goes in `username` and `password`",
                |text| {
                    let plain = |url: &Url| {
                        matches!(url.scheme(), "smtp" | "smtps") && url.has_host() && url.username().is_empty()
                    };
                    Url::parse(text).ok().filter(plain).ok_or("this is not the address of a relay".into())
                },
            )
        })?;
        let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
        let loopback = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let tls = match (url.scheme(), tls) {
            ("smtps", _) => Tls::Implicit,
            (_, Some(tls)) => tls,
            _ if loopback => Tls::None,
            _ => Tls::StartTls,
        };
        let port = url.port().unwrap_or(match tls {
            Tls::None => 25,
            Tls::StartTls => 587,
            Tls::Implicit => 465,
        });
        Some(Relay { host, port, tls, from: from?, login: login.flatten(), ca: self.path(fields, "ca") })
    }

    /// `command` is the one that makes it.
    fn sha256(&mut self, fields: Fields<'_>, command: &str) -> Option<[u8; 32]> {
        let hash = |text: &str| hex::FromHex::from_hex(text).map_err(|_| "this is not 64 hex digits".into());
        self.p
            .needed(fields, "sha256", |p, node| p.parsed(node, &format!("`stepbox {command}` prints this entry"), hash))
    }

    fn triggers(&mut self, node: &Node) -> Option<Triggers> {
        let fields = self.p.fields(node, &["cron", "hooks", "jetstream"])?;
        let hook = |this: &mut Self, node: &Node| {
            let fields = this.p.fields(node, &["flow", "sha256"])?;
            let (flow, sha256) = (this.p.needed(fields, "flow", Problems::name), this.sha256(fields, "hook"));
            Some(HookGrant { flow: flow?.into(), sha256: sha256? })
        };
        Some(Triggers {
            cron: self.p.optional(fields, "cron", Problems::flag).unwrap_or(false),
            hooks: self.table(fields.get("hooks"), hook),
            jetstream: self.table(fields.get("jetstream"), Self::nats),
        })
    }

    fn nats(&mut self, node: &Node) -> Option<Nats> {
        let fields = self.p.fields(node, &["url", "streams", "token", "username", "password", "credentials", "ca"])?;
        let mut secret = |key| {
            self.p
                .optional(fields, key, |p, node| p.fields(node, &["secret"]))
                .and_then(|fields| self.secret_name(fields))
        };
        let (token, password, credentials) = (secret("token"), secret("password"), secret("credentials"));
        let login =
            password.and_then(|password| Some((self.p.needed(fields, "username", Problems::text)?.into(), password)));
        let streams = self.p.required(fields, "streams");
        let streams = self.p.list(streams).iter().filter_map(|node| self.p.name(node)).map(String::from).collect();
        let url = self.p.needed(fields, "url", |p, node| {
            let plain =
                |url: &Url| matches!(url.scheme(), "nats" | "tls") && url.has_host() && url.username().is_empty();
            let help = "write `nats://HOST:PORT` or `tls://HOST:PORT`; a login has keys of its own";
            p.parsed(node, help, |text| {
                Url::parse(text).ok().filter(plain).ok_or("this is not the address of a NATS server".into())
            })
        });
        Some(Nats { url: url?.into(), streams, token, login, credentials, ca: self.path(fields, "ca") })
    }

    fn token(&mut self, node: &Node) -> Option<Token> {
        let fields = self.p.fields(node, &["sha256", "role", "name"])?;
        let role = self.p.needed(fields, "role", Problems::choice);
        let name = self.p.optional(fields, "name", Problems::text);
        let sha256 = self.sha256(fields, "token")?;
        let name = name.map_or_else(|| format!("token {}", hex::encode(&sha256[..4])), String::from);
        Some(Token { sha256, role: role?, name })
    }
}

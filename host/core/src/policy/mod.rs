//! A tenant's policy. Whatever it does not grant is denied.

mod http;
mod read;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

pub use self::http::{Header, HttpAccess, HttpRefusal, HttpRule, Origin, Proxy, is_loopback, is_public};
pub use self::verify::{Algorithm, Encoding, PlainHmac, Scheme, Verification};
use crate::json::Object;
use crate::text::named_enum;
use crate::units::Rate;

/// The most that `limits.payload` can be set to.
pub const MAX_PAYLOAD: u64 = 32 << 20;

#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub effects: BTreeSet<String>,
    pub limits: Limits,
    pub components: BTreeMap<String, ComponentRules>,
    pub vars: Object,
    pub http: Vec<HttpRule>,
    pub proxy: Option<Proxy>,
    pub files: BTreeMap<String, Mount>,
    pub mail: Option<Relay>,
    pub secrets: BTreeMap<String, Secret>,
    pub triggers: Triggers,
    pub tokens: Vec<Token>,
    pub recording: crate::recording::Rules,
}

/// `[triggers]`.
#[derive(Debug, Clone, Default)]
pub struct Triggers {
    pub cron: bool,
    pub hooks: BTreeMap<String, HookGrant>,
    pub jetstream: BTreeMap<String, Nats>,
}

/// `[triggers.hooks.NAME]`.
#[derive(Debug, Clone)]
pub struct HookGrant {
    pub flow: String,
    /// Of the secret in its URL.
    pub sha256: [u8; 32],
    pub verify: Option<Verification>,
}

/// `[triggers.jetstream.NAME]`: a connection to NATS.
#[derive(Debug, Clone)]
pub struct Nats {
    pub url: String,
    pub streams: Vec<String>,
    /// The name of a secret.
    pub token: Option<String>,
    /// The user name, and the name of the secret that holds the password.
    pub login: Option<(String, String)>,
    /// The name of a secret.
    pub credentials: Option<String>,
    pub ca: Option<PathBuf>,
}

/// `[limits]`. Sizes are in bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Limits {
    pub attempt: AttemptLimits,
    pub payload: u64,
    pub log: u64,
    pub retries: u32,
    pub visits: u64,
    pub concurrency: u32,
    pub unfinished: u64,
    pub working_memory: u64,
    pub storage: u64,
    pub component: u64,
    pub blob: u64,
    pub keep: Duration,
    /// `None` keeps failed runs for ever.
    pub keep_failed: Option<Duration>,
    pub keep_events: Duration,
    pub rate: Option<Rate>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempt: AttemptLimits { fuel: 10_000_000_000, timeout: Duration::from_secs(30), memory: 256 << 20 },
            payload: 2 << 20,
            log: 64 << 10,
            retries: 100,
            visits: 100_000,
            concurrency: 64,
            unfinished: 1_000_000,
            working_memory: 256 << 20,
            storage: 10 << 30,
            component: 100 << 20,
            blob: 1 << 30,
            keep: Duration::from_secs(30 * 86_400),
            keep_failed: None,
            keep_events: Duration::from_secs(86_400),
            rate: None,
        }
    }
}

impl Limits {
    /// The limit on values that are put together from payloads: a step's arguments, the record, a
    /// fan-out's results, and the arguments of all registered compensations.
    pub fn gathered(&self) -> u64 {
        self.payload.saturating_mul(16)
    }
}

/// What one attempt may use.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AttemptLimits {
    pub fuel: u64,
    pub timeout: Duration,
    pub memory: u64,
}

/// Lower limits that a step or a component asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Narrower {
    pub fuel: Option<u64>,
    pub timeout: Option<Duration>,
    pub memory: Option<u64>,
}

impl AttemptLimits {
    #[must_use]
    pub fn narrowed(self, by: Narrower) -> Self {
        Self {
            fuel: self.fuel.min(by.fuel.unwrap_or(u64::MAX)),
            timeout: self.timeout.min(by.timeout.unwrap_or(Duration::MAX)),
            memory: self.memory.min(by.memory.unwrap_or(u64::MAX)),
        }
    }
}

/// `[components.NAME]`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ComponentRules {
    pub effects: Option<BTreeSet<String>>,
    pub limits: Narrower,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub breaker: Option<Breaker>,
}

/// A circuit breaker, which opens after this many failures in a row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Breaker {
    pub failures: u32,
    pub open_for: Duration,
}

/// `[files.NAME]`.
#[derive(Debug, Clone)]
pub struct Mount {
    pub path: PathBuf,
    pub writable: bool,
}

/// `[mail]`: the SMTP relay.
#[derive(Debug, Clone)]
pub struct Relay {
    pub host: String,
    pub port: u16,
    pub tls: Tls,
    pub from: String,
    pub login: Option<Login>,
    pub ca: Option<PathBuf>,
    /// What the host calls itself when it greets the relay. By default it is the domain of `from`.
    pub ehlo: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub username: String,
    /// The name of the secret that holds the password.
    pub password_secret: String,
}

named_enum! {
    pub enum Tls {
        None = "none",
        StartTls = "starttls",
        Implicit = "implicit",
    }
}

/// `[secrets.NAME]`.
#[derive(Debug, Clone)]
pub struct Secret {
    pub source: SecretSource,
    /// Whether guests may read its value.
    pub readable: bool,
}

#[derive(Debug, Clone)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    /// A key in the embedder's own store, or else in the host's.
    Store(String),
}

/// One `[[tokens]]` entry.
#[derive(Debug, Clone)]
pub struct Token {
    pub sha256: [u8; 32],
    pub role: Role,
    /// What the history calls its holder.
    pub name: String,
}

named_enum! {
    /// What the holder of a token may do.
    #[non_exhaustive]
    pub enum Role {
        /// Everything.
        Admin = "admin",
        /// Reads everything, and starts, signals and recovers runs.
        Operator = "operator",
        /// Uploads and reads components.
        Author = "author",
        /// Reads everything.
        Viewer = "viewer",
    }
}

impl Policy {
    /// The hash of each token and of each hook's secret.
    pub fn hashes(&self) -> impl Iterator<Item = &[u8; 32]> {
        let of_tokens = self.tokens.iter().map(|token| &token.sha256);
        let of_hooks = self.triggers.hooks.values().map(|hook| &hook.sha256);
        of_tokens.chain(of_hooks)
    }

    /// What local commands use when they are given no policy.
    pub fn local() -> Self {
        Self { effects: ["kv-read", "kv-write", "stages"].map(String::from).into(), ..Self::default() }
    }

    /// The policy key that keeps `effect` from `component`, if one does.
    pub fn denies(&self, component: Option<&str>, effect: &str) -> Option<String> {
        if !self.effects.contains(effect) {
            return Some("effects".into());
        }
        let component = component?;
        let granted = self.components.get(component)?.effects.as_ref()?;
        if granted.contains(effect) { None } else { Some(format!("components.{component}.effects")) }
    }

    /// The default, and the ceiling, for an attempt of `component`.
    pub fn ceiling(&self, component: Option<&str>) -> AttemptLimits {
        match component.and_then(|name| self.components.get(name)) {
            Some(rules) => self.limits.attempt.narrowed(rules.limits),
            None => self.limits.attempt,
        }
    }
}

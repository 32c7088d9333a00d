//! Reads a policy file. Each reader reports what is wrong and goes on, so that one pass finds every problem.

mod http;
mod limits;
mod mail;
mod triggers;
mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use url::Url;

use super::{Login, Mount, Policy, Secret, SecretSource, Token};
use crate::diagnostic::{Code, Diagnostic, Problems};
use crate::document::{self, Fields, Node};
use crate::effect::GRANTS;
use crate::text::{quote, suggest};

const TOP_LEVEL_KEYS: &[&str] = &[
    "effects",
    "limits",
    "components",
    "vars",
    "http",
    "proxy",
    "files",
    "mail",
    "secrets",
    "triggers",
    "tokens",
    "recording",
];

impl Policy {
    /// Reads `text`, in which relative paths start at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Vec<Diagnostic>> {
        let text = document::source(text);
        let mut reader = Reader { problems: Problems::default(), folder, secrets: BTreeMap::new() };
        let root = document::parse_toml(text, &mut reader.problems);
        match root.and_then(|root| reader.policy(&root)) {
            Some(policy) if !reader.problems.has_errors() => Ok(policy),
            _ => {
                let mut found = reader.problems.locate(text);
                for problem in &mut found {
                    if let Some(key) = misplaced_key(problem, text) {
                        problem.help = format!(
                            "the policy's own `{key}` belongs at the top of the file, before the first `[table]`; \
                             here TOML counts it as a part of the table above"
                        );
                    }
                }
                Err(found)
            }
        }
    }
}

/// The top-level key that `problem` is about, if the problem is that the key was written under a table.
fn misplaced_key<'t>(problem: &Diagnostic, text: &'t str) -> Option<&'t str> {
    let lines_before = problem.line? - 1;
    let (key, _) = text.lines().nth(lines_before)?.split_once('=')?;
    let key = key.trim();
    let is_under_table = text.lines().take(lines_before).any(|line| line.trim_start().starts_with('['));
    if !is_under_table || !TOP_LEVEL_KEYS.contains(&key) {
        return None;
    }
    let is_unknown = problem.code == Code::UnknownKey.as_str()
        && text.get(problem.span.clone()?) == Some(key)
        && !problem.help.starts_with("did you mean");
    // Some tables take any name as a key, and others have an `effects` of their own.
    let is_taken_for_another = key == "effects"
        && (problem.message.starts_with("expected a map") || problem.message.contains("duplicate key"));
    (is_unknown || is_taken_for_another).then_some(key)
}

struct Reader<'a> {
    problems: Problems,
    folder: &'a Path,
    /// Read first, since other tables name them.
    secrets: BTreeMap<String, Secret>,
}

impl Reader<'_> {
    fn policy(&mut self, root: &Node) -> Option<Policy> {
        let top = self.problems.fields(root, TOP_LEVEL_KEYS)?;
        self.secrets = self.table(top.get("secrets"), Self::secret);
        let effects = self.effects(top.get("effects"), None);
        let vars = self.problems.named(top.get("vars"));
        Some(Policy {
            limits: top.get("limits").and_then(|node| self.limits(node)).unwrap_or_default(),
            components: self.table(top.get("components"), |reader, node| reader.component(node, &effects)),
            vars: vars.iter().map(|var| (&*var.key, var.value.to_json().into())).collect(),
            http: self.list(top.get("http"), |reader, node| reader.http_rule(node, top.has("proxy"))),
            proxy: top.get("proxy").and_then(|node| self.proxy(node)),
            files: self.table(top.get("files"), Self::mount),
            mail: top.get("mail").and_then(|node| self.relay(node)),
            tokens: self.list(top.get("tokens"), Self::token),
            triggers: top.get("triggers").and_then(|node| self.triggers(node)).unwrap_or_default(),
            recording: top.get("recording").and_then(|node| self.recording(node)).unwrap_or_default(),
            secrets: std::mem::take(&mut self.secrets),
            effects,
        })
    }

    /// A table whose keys are names, without the entries that `read` refuses.
    fn table<T>(&mut self, node: Option<&Node>, read: impl Fn(&mut Self, &Node) -> Option<T>) -> BTreeMap<String, T> {
        let mut table = BTreeMap::new();
        for entry in self.problems.named(node) {
            if let Some(value) = read(self, &entry.value) {
                table.insert(entry.key.clone(), value);
            }
        }
        table
    }

    /// A list, without the items that `read` refuses.
    fn list<T>(&mut self, node: Option<&Node>, read: impl Fn(&mut Self, &Node) -> Option<T>) -> Vec<T> {
        let items = self.problems.list(node);
        items.iter().filter_map(|item| read(self, item)).collect()
    }

    fn text(&mut self, fields: Fields<'_>, key: &str) -> Option<String> {
        self.problems.optional(fields, key, Problems::text).map(String::from)
    }

    /// False unless it is given.
    fn flag(&mut self, fields: Fields<'_>, key: &str) -> bool {
        self.problems.optional(fields, key, Problems::flag).unwrap_or(false)
    }

    fn path(&mut self, fields: Fields<'_>, key: &str) -> Option<PathBuf> {
        let path = self.text(fields, key)?;
        Some(self.folder.join(path))
    }

    /// The key `url`, which has one of `schemes`, a host and no login. `what` is the kind of server.
    fn server_url(&mut self, fields: Fields<'_>, schemes: &[&str], what: &str, help: &str) -> Option<Url> {
        let node = self.problems.required(fields, "url")?;
        self.problems.parsed(node, help, |text| match Url::parse(text) {
            Ok(url) if schemes.contains(&url.scheme()) && url.has_host() && url.username().is_empty() => Ok(url),
            _ => Err(format!("this is not the address of {what}")),
        })
    }

    /// A list of effects, each of which must be in `within` if that is given.
    fn effects(&mut self, node: Option<&Node>, within: Option<&BTreeSet<String>>) -> BTreeSet<String> {
        self.list(node, |reader, item| reader.effect(item, within)).into_iter().collect()
    }

    fn effect(&mut self, node: &Node, within: Option<&BTreeSet<String>>) -> Option<String> {
        let name = self.problems.text(node)?;
        if let Some(within) = within
            && !within.contains(name)
        {
            let message = format!("{} cannot be granted here", quote(name));
            return self.problems.invalid(node.span, message, suggest(name, within));
        }
        let is_an_embedders = name.contains(':') && name.contains('/');
        if !GRANTS.contains(&name) && !is_an_embedders {
            let message = format!("{} is not an effect", quote(name));
            return self.problems.invalid(node.span, message, suggest(name, GRANTS));
        }
        Some(name.to_owned())
    }

    fn secret(&mut self, node: &Node) -> Option<Secret> {
        let fields = self.problems.fields(node, &["env", "file", "store", "readable"])?;
        let source = match (self.text(fields, "env"), self.text(fields, "store"), self.path(fields, "file")) {
            (Some(variable), None, None) => SecretSource::Env(variable),
            (None, Some(key), None) => SecretSource::Store(key),
            (None, None, Some(path)) => SecretSource::File(path),
            _ => return self.problems.invalid(node.span, "a secret needs one source", "give `env`, `file` or `store`"),
        };
        Some(Secret { source, readable: self.flag(fields, "readable") })
    }

    /// The name in `{ secret = "NAME" }`.
    fn secret_reference(&mut self, node: &Node) -> Option<String> {
        let fields = self.problems.fields(node, &["secret"])?;
        self.secret_name(fields)
    }

    /// The name under the key `secret`, which `[secrets]` must hold.
    fn secret_name(&mut self, fields: Fields<'_>) -> Option<String> {
        let node = self.problems.required(fields, "secret")?;
        self.known_secret(node)
    }

    fn known_secret(&mut self, node: &Node) -> Option<String> {
        let name = self.problems.text(node)?;
        if !self.secrets.contains_key(name) {
            let message = format!("`[secrets]` has no {}", quote(name));
            return self.problems.invalid(node.span, message, suggest(name, self.secrets.keys()));
        }
        Some(name.into())
    }

    /// The keys `username` and `password`, of which both or neither must be given.
    fn login(&mut self, fields: Fields<'_>) -> Option<Login> {
        if !fields.has("username") && !fields.has("password") {
            return None;
        }
        let username = self.problems.needed(fields, "username", Problems::text);
        let password = self.problems.required(fields, "password")?;
        let password_secret = self.secret_reference(password)?;
        Some(Login { username: username?.into(), password_secret })
    }

    fn mount(&mut self, node: &Node) -> Option<Mount> {
        let fields = self.problems.fields(node, &["path", "writable"])?;
        let writable = self.flag(fields, "writable");
        let path = self.problems.needed(fields, "path", Problems::text)?;
        Some(Mount { path: self.folder.join(path), writable })
    }

    /// The key `sha256`. `command` is the subcommand that prints it.
    fn sha256(&mut self, fields: Fields<'_>, command: &str) -> Option<[u8; 32]> {
        let node = self.problems.required(fields, "sha256")?;
        let help = format!("`stepbox {command}` prints this entry");
        let parse = |text: &str| hex::FromHex::from_hex(text).map_err(|_| "this is not 64 hex digits".into());
        self.problems.parsed(node, &help, parse)
    }

    fn token(&mut self, node: &Node) -> Option<Token> {
        let fields = self.problems.fields(node, &["sha256", "role", "name"])?;
        let role = self.problems.needed(fields, "role", Problems::choice);
        let name = self.text(fields, "name");
        let sha256 = self.sha256(fields, "token")?;
        let name = name.unwrap_or_else(|| format!("token {}", hex::encode(&sha256[..4])));
        Some(Token { sha256, role: role?, name })
    }
}

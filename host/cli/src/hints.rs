//! What a suggested command needs so that it reaches the same run when it is pasted.

use std::fmt;
use std::path::Path;

use crate::args::{DEFAULT_DATA_DIR, SERVER_VARIABLE, Server, TOKEN_VARIABLE};

/// The flags that say where a run is, each after a space.
#[derive(Clone, Default)]
pub(crate) struct TargetFlags(String);

impl TargetFlags {
    pub(crate) fn of_server(server: &Server) -> Self {
        let mut flags = Self::default();
        if let Some(url) = server.url_from_flag() {
            flags.add("--server", url.as_str().trim_end_matches('/'));
        }
        // The token itself must not end up in a log.
        if server.has_token_from_flag() {
            flags.add("--token", "TOKEN");
        }
        flags
    }

    pub(crate) fn of_folder(data: &Path, policy: Option<&Path>) -> Self {
        let mut flags = Self::default();
        let would_go_to_server = [SERVER_VARIABLE, TOKEN_VARIABLE].iter().any(|name| std::env::var_os(name).is_some());
        if would_go_to_server || data != Path::new(DEFAULT_DATA_DIR) {
            flags.add("--data", &data.to_string_lossy());
        }
        if let Some(policy) = policy {
            flags.add("--policy", &policy.to_string_lossy());
        }
        flags
    }

    fn add(&mut self, flag: &str, value: &str) {
        self.0 += &format!(" {flag} {}", shell_word(value));
    }
}

impl fmt::Display for TargetFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `text` as one word of a POSIX shell, in quotes if it needs them.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

//! What a suggested command needs so that it reaches the same run when it is pasted.

use std::fmt;
use std::path::Path;

use url::Url;

use crate::args::{DEFAULT_DATA_DIR, SERVER_VARIABLE, Server, TOKEN_VARIABLE};

/// The flags that say where a run is, each after a space.
#[derive(Clone, Default)]
pub(crate) struct TargetFlags(String);

impl TargetFlags {
    pub(crate) fn of_server(server: &Server) -> Self {
        let mut flags = Self::default();
        if let Some(url) = server.url_from_flag() {
            flags.add("--server", without_login(url).as_str().trim_end_matches('/'));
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

    fn add(&mut self, name: &str, value: &str) {
        self.0 += &flag(name, value);
    }
}

impl fmt::Display for TargetFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `url` with placeholders for any user name and password, which must not end up in a log.
fn without_login(url: &Url) -> Url {
    let mut shown = url.clone();
    // These fail only for a URL that can have no login.
    if !url.username().is_empty() {
        let _ = shown.set_username("USER");
    }
    if url.password().is_some() {
        let _ = shown.set_password(Some("PASSWORD"));
    }
    shown
}

/// A flag and its value, after a space. A value that would pass for a flag is joined to its own with `=`.
pub(crate) fn flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" {name}{separator}{}", shell_word(value))
}

/// `text` as one word of a POSIX shell, in quotes if it needs them.
fn shell_word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_has_no_login_of_the_servers_url() {
        let server = Server { server: "https://ada:sesame@example.com/flows/".parse().ok(), token: None };
        assert_eq!(TargetFlags::of_server(&server).to_string(), " --server https://USER:PASSWORD@example.com/flows");
    }

    #[test]
    fn a_value_with_a_leading_hyphen_is_not_taken_for_a_flag() {
        assert_eq!(flag("--key", "-5"), " --key=-5");
        assert_eq!(flag("--key", "a b"), " --key 'a b'");
    }
}

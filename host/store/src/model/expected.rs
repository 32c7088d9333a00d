//! Optimistic concurrency for the catalog: a request can say which version its sender has seen.

use super::error::{Error, Result};
use super::rows::PLUGIN_MARK;

/// The version that must be the newest. 0 stands for none.
#[derive(Debug, Clone, Copy)]
pub struct ExpectedVersion(pub Option<u32>);

impl ExpectedVersion {
    pub const ANY: Self = Self(None);

    /// `newest` is that of `name`, if it has any.
    pub fn check(self, name: &str, newest: Option<u32>) -> Result<()> {
        let Some(expected) = self.0 else { return Ok(()) };
        // Plug-ins are stored with this before their paths.
        let name = name.trim_start_matches(PLUGIN_MARK);
        let message = match newest {
            _ if newest.unwrap_or(0) == expected => return Ok(()),
            None => format!("`{name}` has no version, so version {expected} is not its newest"),
            Some(newest) if expected == 0 => format!("`{name}` exists already, at version {newest}"),
            Some(newest) => format!("the newest version of `{name}` is {newest}, and not {expected}"),
        };
        Err(Error::Conflict(message.into()))
    }
}

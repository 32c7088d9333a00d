//! A tenant's policy.

use std::path::Path;
use std::sync::Arc;

use stepbox_core::document::MAX_BYTES;

use crate::error::{Error, Result};

/// What a tenant's steps may do and use. Whatever it does not grant is denied.
///
/// ```
/// let policy = stepbox::Policy::from_toml("effects = ['kv-read']\n[limits]\ntimeout = '2s'");
/// assert!(policy.is_ok());
/// let error = stepbox::Policy::from_toml("efects = []").unwrap_err();
/// assert!(error.to_string().contains("did you mean `effects`?"));
/// ```
#[derive(Debug, Clone)]
pub struct Policy(pub(crate) Arc<stepbox_core::policy::Policy>);

impl Policy {
    /// Reads a policy file. Its relative paths start at its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let text = std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, MAX_BYTES as u64 + 1))?;
            Ok((text, std::path::absolute(path)?))
        };
        let (text, path) = read()
            .map_err(|why: std::io::Error| Error::Invalid(format!("`{}` cannot be read: {why}", path.display())))?;
        Self::parse(&text, path.parent().unwrap_or(&path))
    }

    /// Reads a policy's text. Its relative paths start at the current folder.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::parse(text, Path::new(""))
    }

    fn parse(text: &str, folder: &Path) -> Result<Self> {
        stepbox_core::policy::Policy::parse(text, folder).map(|policy| Self(policy.into())).map_err(Error::Refused)
    }

    /// The default limits, with `kv-read`, `kv-write` and `stages` granted: nothing that reaches outside
    /// the data folder.
    pub fn local() -> Self {
        Self(stepbox_core::policy::Policy::local().into())
    }

    /// For Stepbox's own packages. It is no part of the stable API.
    #[doc(hidden)]
    pub fn rules(&self) -> &stepbox_core::policy::Policy {
        &self.0
    }
}

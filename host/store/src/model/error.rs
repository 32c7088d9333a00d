//! Why a store could not do what it was asked.

use std::fmt;
use std::sync::Arc;

/// The version of the tables, and of the JSON in them.
pub const FORMAT: i64 = 2;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub enum Error {
    /// An outage, such as a full disk or a database that is away. The same call may work later.
    Unavailable(Cause),
    /// A corrupt file, a broken constraint or an unreadable row. Trying again cannot help.
    Damaged(Cause),
    /// The store is not set up in a way that this host can use.
    Unusable(Cause),
    /// A change of the catalog was refused, because of what else is in it. Nothing was changed.
    Conflict(Cause),
}

impl Error {
    /// Whether it is worth trying again.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    fn cause(&self) -> &Cause {
        match self {
            Self::Unavailable(cause) | Self::Damaged(cause) | Self::Unusable(cause) | Self::Conflict(cause) => cause,
        }
    }

    pub(crate) fn closed() -> Self {
        Self::Unavailable("it is closed, or open for reading only".into())
    }

    pub(crate) fn changed_meanwhile() -> Self {
        Self::Conflict("another request has changed it meanwhile; try again".into())
    }

    pub(crate) fn no_lease() -> Self {
        Self::Unavailable("this host's lease has run out".into())
    }

    pub(crate) fn newer(format: i64) -> Self {
        let message =
            format!("the store has format {format}, which a newer Stepbox wrote; this one reads up to format {FORMAT}");
        Self::Unusable(message.into())
    }

    pub(crate) fn unreadable(why: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Damaged(Cause::new(format!("it holds something unreadable: {why}"), why))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(cause) => write!(f, "the store is unavailable: {cause}"),
            Self::Damaged(cause) => write!(f, "the store is damaged: {cause}"),
            Self::Unusable(cause) | Self::Conflict(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let source = self.cause().source.as_deref()?;
        Some(source)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::unreadable(error)
    }
}

/// A message that is complete by itself, and the error behind it if there is one.
#[derive(Debug, Clone)]
pub struct Cause {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Cause {
    pub(crate) fn new(message: String, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message, source: Some(Arc::new(source)) }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self { message, source: None }
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

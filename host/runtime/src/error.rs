//! What can go wrong in a call to the library. A run that fails is not an error: its [`crate::Run`] says so.

use std::time::Duration;

use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::machine::Rejection;

/// The result of a call to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call changed nothing.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A flow, policy, component or input was refused. Warnings are among the diagnostics too.
    #[error("{}", .0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<Diagnostic>),
    /// An argument is not valid.
    #[error("{0}")]
    Invalid(String),
    /// There is no such thing, for this tenant.
    #[error("{0}")]
    NotFound(String),
    /// Things are in no state for it.
    #[error("{0}")]
    Conflict(String),
    /// Something is larger than the policy allows.
    #[error("{0}")]
    TooLarge(String),
    /// The tenant is over a quota.
    #[error("{message}")]
    #[non_exhaustive]
    OverQuota {
        /// Which quota.
        message: String,
        /// When it is worth trying again.
        retry_after: Duration,
    },
    /// The host cannot do it now: its disk is full, say, or it is shutting down.
    #[error("{0}")]
    Unavailable(String),
    /// The data folder, or the host's own set-up, cannot be used.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub(crate) fn store(error: stepbox_store::Error) -> Self {
        match error {
            stepbox_store::Error::Unavailable(_) => Self::Unavailable(error.to_string()),
            stepbox_store::Error::Damaged(_) | stepbox_store::Error::Unusable(_) => Self::Setup(error.to_string()),
        }
    }

    pub(crate) fn rejected(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Conflict(message) => Self::Conflict(message),
            Rejection::Invalid(message) => Self::Invalid(message),
            Rejection::NotFound(message) => Self::NotFound(message),
        }
    }

    pub(crate) fn refused(diagnostic: Diagnostic) -> Self {
        Self::Refused(vec![diagnostic])
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the host is shutting down, or the tenant was removed".into())
    }

    pub(crate) fn unreadable(error: serde_json::Error) -> Self {
        Self::store(error.into())
    }
}

/// Runs CPU-heavy work off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|why| Error::Unavailable(why.to_string()))
}

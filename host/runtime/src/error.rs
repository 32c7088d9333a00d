//! What can go wrong in a call to the library. A run that fails is not an error: its [`crate::Run`] says so.

use std::sync::Arc;
use std::time::Duration;

use stepbox_core::diagnostic::Diagnostic;
use stepbox_core::machine::Rejection;
use stepbox_core::text::{NAME_RULE, is_name, quote};
use stepbox_store::CommitError;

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
    /// A request to a hook lacks the signature that the policy asks for.
    #[error("{0}")]
    BadSignature(String),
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
    /// The store holds something that cannot be read, or refuses what it should take. Trying again will not help.
    #[error("{message}")]
    #[non_exhaustive]
    Damaged {
        /// What is wrong.
        message: String,
        /// The store's own error.
        #[source]
        source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    },
}

impl Error {
    pub(crate) fn store(error: stepbox_store::Error) -> Self {
        let message = error.to_string();
        match error {
            stepbox_store::Error::Unavailable(..) => Self::Unavailable(message),
            stepbox_store::Error::Damaged(..) => Self::Damaged { message, source: Some(Arc::new(error)) },
            stepbox_store::Error::Unusable(..) => Self::Setup(message),
            stepbox_store::Error::Conflict(..) => Self::Conflict(message),
        }
    }

    pub(crate) fn commit(error: CommitError) -> Self {
        match error {
            CommitError::Store(error) => Self::store(error),
            CommitError::Conflict | CommitError::Duplicate => Self::Conflict("another run got there first".into()),
            CommitError::TooManyUnfinished => Self::too_many_unfinished(),
            CommitError::KeyIsFull(_) | CommitError::FlowIsFull | CommitError::AlreadyDebounced => {
                Self::Conflict(error.to_string())
            }
            CommitError::QueueIsFull => {
                Self::OverQuota { message: error.to_string(), retry_after: Duration::from_secs(1) }
            }
            CommitError::BlobIsMissing { .. } => Self::Invalid(error.to_string()),
            CommitError::PieceIsMissing | CommitError::Fenced | CommitError::Unknown => {
                Self::Unavailable(error.to_string())
            }
        }
    }

    pub(crate) fn rejected(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Conflict(message) => Self::Conflict(message),
            Rejection::Invalid(message) => Self::Invalid(message),
            Rejection::NotFound(message) => Self::NotFound(message),
            Rejection::StorageIsFull => Self::OverQuota {
                message: "the tenant's storage is full, so a signal is taken only once a step waits for it".into(),
                retry_after: Duration::from_secs(60),
            },
        }
    }

    pub(crate) fn too_many_unfinished() -> Self {
        let message = "the tenant has as many unfinished runs as `limits.unfinished` allows".into();
        Self::OverQuota { message, retry_after: Duration::from_secs(1) }
    }

    pub(crate) fn refused(diagnostic: Diagnostic) -> Self {
        Self::Refused(vec![diagnostic])
    }

    pub(crate) fn cannot_cache(why: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("native code cannot be cached: {why}"))
    }

    pub(crate) fn cache_does_not_read_back() -> Self {
        Self::cannot_cache("it does not read back")
    }

    pub(crate) fn no_tenant(name: &str) -> Self {
        Self::NotFound(format!("there is no tenant {}", quote(name)))
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the host is shutting down, or the tenant was removed".into())
    }

    pub(crate) fn unreadable(error: serde_json::Error) -> Self {
        Self::store(error.into())
    }
}

/// `what` is the kind of thing that `name` is to name, with its article.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if !is_name(name) {
        return Err(Error::Invalid(format!("{} cannot name {what}: {NAME_RULE}", quote(name))));
    }
    Ok(())
}

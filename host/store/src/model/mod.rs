//! What goes into a store and comes out of it, whatever the backend.

mod admin;
mod blob;
mod commit;
mod coordination;
mod error;
mod expected;
mod id;
mod layout;
mod notice;
mod piece;
mod receipt;
mod rows;
pub(crate) mod run_key;

pub use self::admin::{CostQuery, CostRow, Dimension, Registry};
pub(crate) use self::admin::{ENTRY_OVERHEAD, registered_size};
pub(crate) use self::blob::{BLOB_OVERHEAD, BlobHold, UNUSED_BLOBS_STAY};
pub use self::blob::{CopyId, Holder, StoredBlob};
pub use self::commit::{Commit, RunWrite};
pub(crate) use self::commit::{CostTotals, MAX_PIECES, Staging};
pub use self::coordination::{Blocker, EventStage, InLine, Line, Rival, StoredAlias};
pub(crate) use self::coordination::{DEBOUNCED, HOLDING, size_of_event};
pub use self::error::{Cause, Error, FORMAT, Result};
pub use self::expected::ExpectedVersion;
pub use self::id::RunId;
pub(crate) use self::layout::Layout;
pub use self::notice::Notice;
pub use self::piece::{Assembly, Piece};
pub use self::receipt::{CommitError, Receipt, Usage};
pub(crate) use self::receipt::{CommitResult, Reply};
pub(crate) use self::rows::Details;
pub use self::rows::{
    ComponentRow, Filter, FlowRow, Installation, Outstanding, PLUGIN_MARK, Retention, StoredRun, StoredVisit,
};
pub(crate) use self::rows::{MAX_CAUSES, MAX_HISTORY_BYTES, MAX_RUNS_IN_CAUSES, MAX_SWEPT};

/// In place of a tenant, the owner of the components that are engines of scripts. No tenant can have this name.
pub const ENGINES: &str = ".engines";

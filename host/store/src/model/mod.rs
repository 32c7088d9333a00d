//! What goes into a store and comes out of it, whatever the backend.

mod commit;
mod error;
mod id;
mod notice;
mod rows;
pub(crate) mod run_key;

pub use self::commit::{Cached, Commit, CommitError, Receipt, RunWrite, Usage};
pub(crate) use self::commit::{CommitResult, Reply};
pub use self::error::{Cause, Error, FORMAT, Result};
pub use self::id::RunId;
pub use self::notice::Notice;
pub use self::rows::{ComponentRow, Filter, FlowRow, Installation, StoredRun};
pub(crate) use self::rows::{MAX_CAUSES, MAX_HISTORY_BYTES, MAX_RUNS_IN_CAUSES, MAX_SWEPT, parse_visit};

//! What a SQL database must supply: ways to run statements, and the statements that depend on how it is shared.

use jiff::Timestamp;

use super::row::Rows;
use super::value::Query;
use crate::model::{Commit, Notice, Receipt, Result, RunId};

/// Adds `?2` bytes and `?3` unfinished runs to the usage of tenant `?1`.
pub(crate) const ADD_USAGE: &str = "INSERT INTO usage VALUES (?1, ?2, ?3) ON CONFLICT (tenant) DO UPDATE \
    SET bytes = usage.bytes + excluded.bytes, unfinished = usage.unfinished + excluded.unfinished";

pub(crate) trait Backend: Send + Sync {
    /// Hands a commit to the writer.
    fn queue(&self, commit: Commit) -> Receipt;

    /// Runs a look-up by key, which is quick enough for the caller's thread.
    fn find(&self, query: Query) -> impl Future<Output = Result<Rows>> + Send;

    fn read(&self, query: Query) -> impl Future<Output = Result<Rows>> + Send;

    /// Runs `queries` on one snapshot, and returns the rows of each.
    fn read_all(&self, queries: Vec<Query>) -> impl Future<Output = Result<Vec<Rows>>> + Send;

    /// Runs `queries` in one transaction. If that commits, all hosts hear `notice`.
    fn write(&self, queries: Vec<Query>, notice: Option<Notice>) -> impl Future<Output = Result<()>> + Send;

    /// The table `runs` in a `FROM` clause that should go through `index`.
    fn runs_through(index: &str) -> String;

    /// Selects a run's state, its revision, and whether another live host holds it.
    fn state_query(&self, tenant: &str, id: RunId) -> Query;

    fn next_wake_query(&self, tenant: &str) -> Query;

    fn claim_due_query(&self, tenant: &str, now: Timestamp, limit: u32) -> Query;

    fn abandoned_query(&self, tenant: &str) -> Query;

    /// Removes what `sweep` selects, and takes its size off the tenant's usage.
    fn sweep_queries(sweep: &Sweep) -> Vec<Query>;
}

/// What one sweep removes. In both queries, `?1` is the tenant.
pub(crate) struct Sweep {
    /// Selects the ids of runs.
    pub runs: Query,
    /// Selects the keys of cache entries.
    pub cache: Query,
}

impl Sweep {
    /// A statement that takes the sum of `bytes` over `rows` off the usage of the tenant.
    pub(crate) fn free(bytes: &str, rows: &str) -> String {
        format!("UPDATE usage SET bytes = bytes - (SELECT coalesce(sum({bytes}), 0) FROM {rows}) WHERE tenant = ?1")
    }
}

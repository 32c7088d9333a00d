//! What a SQL database must supply: ways to run statements, and the statements that depend on how it is shared.

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::row::Rows;
use super::value::Query;
use crate::model::{Commit, Error, Layout, Notice, Receipt, Result, RunId};

/// Adds `?2` bytes and `?3` unfinished runs to the usage of tenant `?1`.
pub(crate) const ADD_USAGE: &str = "INSERT INTO usage VALUES (?1, ?2, ?3) ON CONFLICT (tenant) DO UPDATE \
    SET bytes = usage.bytes + excluded.bytes, unfinished = usage.unfinished + excluded.unfinished";

pub(crate) trait Backend: Send + Sync {
    /// Selects the ids of up to `?5` runs of tenant `?1` and status `?2` that ended before `?4`, and that have no
    /// unsettled writes. A run starts before it ends, so only ids below `?3` need be looked at. It must not walk past
    /// the runs that retention keeps, since those can pile up without end.
    const OLD_RUNS: &str;

    /// Ends a selection of runs that are about to be changed, to leave out those that a commit has locked.
    const SKIP_LOCKED: &str;

    /// A run's revision, as a column of `runs`.
    const REVISION: &str;

    const LAYOUT: Layout;

    /// Hands a commit to the writer.
    fn queue(&self, commit: Commit) -> Receipt;

    /// Runs a look-up by key, which is quick enough for the caller's thread.
    fn find(&self, query: Query) -> impl Future<Output = Result<Rows>> + Send;

    fn read(&self, query: Query) -> impl Future<Output = Result<Rows>> + Send;

    /// Runs `queries` on one snapshot, and returns the rows of each.
    fn read_all(&self, queries: Vec<Query>) -> impl Future<Output = Result<Vec<Rows>>> + Send;

    /// Runs `queries` in one transaction.
    fn write(&self, queries: Vec<Query>) -> impl Future<Output = Result<()>> + Send;

    /// Runs `queries`, which free room, in one transaction, and returns the rows of each. Meanwhile no host changes
    /// the tenant's pieces or removes anything else of its.
    fn remove(&self, tenant: &str, queries: Vec<Query>) -> impl Future<Output = Result<Vec<Rows>>> + Send;

    /// Runs `queries` in one transaction, and returns the rows of each. Meanwhile no host changes the tenant's blobs or
    /// their holds.
    fn change_blobs(&self, tenant: &str, queries: Vec<Query>) -> impl Future<Output = Result<Vec<Rows>>> + Send;

    /// The number under which this host holds drafts and attempts' blobs.
    fn blob_host(&self) -> i64;

    /// Selects the numbers of the hosts that are alive.
    fn live_hosts(&self) -> String;

    /// Runs `reads`, and writes what `decide` makes of their answers. No host changes the tenant's catalog in between.
    fn change_catalog(
        &self,
        tenant: &str,
        reads: Vec<Query>,
        decide: impl FnOnce(Vec<Rows>) -> Result<CatalogChange> + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// A column of `runs` that format 1 lacks, or null in a store that is being read in that format.
    fn newer_column(&self, name: &'static str) -> &'static str {
        name
    }

    /// The table `runs` in a `FROM` clause that should go through `index`.
    fn runs_through(index: &str) -> String;

    /// Selects a run's state, its revision, and whether another live host holds it.
    fn state_query(&self, tenant: &str, id: RunId) -> Query;

    fn next_wake_query(&self, tenant: &str) -> Query;

    fn claim_due_query(&self, tenant: &str, now: Timestamp, limit: u32) -> Query;

    fn abandoned_query(&self, tenant: &str) -> Query;

    /// Removes the runs that `ids` selects, and takes their size off the usage of tenant `?1`.
    fn remove_runs(ids: &Query) -> Vec<Query>;

    /// Likewise for the cache entries that `keys` selects.
    fn remove_cached(keys: &Query) -> Vec<Query>;
}

#[derive(Default)]
pub(crate) struct CatalogChange {
    pub writes: Vec<Query>,
    /// What the hosts that share the store hear once the writes are committed.
    pub notice: Option<Notice>,
}

/// One kind of row that a sweep removes.
pub(super) struct Sweep {
    /// Finds whether there are any.
    pub search: Query,
    /// Remove some, in one transaction.
    pub removals: Vec<Query>,
}

/// A statement that takes the sum of `bytes` over `rows` off the usage of tenant `?1`.
pub(crate) fn free_usage(bytes: &str, rows: &str) -> String {
    format!("UPDATE usage SET bytes = bytes - (SELECT coalesce(sum({bytes}), 0) FROM {rows}) WHERE tenant = ?1")
}

/// Deletes `rows`, which is a table with a `WHERE` clause, and takes the sum of their `bytes` off the usage of tenant
/// `?1`. Both statements have the parameters of `params_of`.
pub(crate) fn delete_and_free(params_of: &Query, bytes: &str, rows: &str) -> Vec<Query> {
    vec![params_of.with_sql(free_usage(bytes, rows)), params_of.with_sql(format!("DELETE FROM {rows}"))]
}

/// For a read that holds what all tenants share, such as a connection. Its caller may have to wait long for its next
/// turn on a thread, and must not hold that meanwhile. The read ends if its caller leaves.
pub(crate) async fn in_own_task<T: Send + 'static>(
    read: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    AbortOnDropHandle::new(tokio::spawn(read)).await.map_err(|_| Error::closed())?
}
